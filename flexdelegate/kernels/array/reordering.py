"""Transposing, reversing, rolling and repeating."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import check_indices, int_list, loose_int_list, require_min_rank
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given
from flexdelegate.kernels.values import Array, Value, normalize_axis, require_rank
from flexdelegate.ops.shapes import tiled, transposed


@kernel("Transpose", shape=transposed)
def transpose(x: Array, perm: Array) -> Array:
    axes = int_list(perm, "perm", x.ndim)
    try:
        return x.transpose(axes)
    except ValueError:
        raise InvalidArgumentError(f"perm {axes} is not a permutation of {x.ndim} axes") from None


@kernel("ConjugateTranspose", shape=transposed)
def conjugate_transpose(x: Array, perm: Array) -> Array:
    return transpose(np.asarray(x.conj()) if x.dtype.kind == "c" else x, perm)


@kernel("InvertPermutation", shape=SAME)
def invert_permutation(x: Array) -> Array:
    require_rank(x, 1, "x")
    check_indices(x, len(x), "x")
    out = np.full(len(x), -1, x.dtype)
    out[x] = np.arange(len(x))
    if len(x) and out[out.argmin()] < 0:
        raise InvalidArgumentError(f"x is not a permutation: it lacks {out.argmin()}")
    return out


@kernel("Reverse", shape=SAME)
def reverse(x: Array, dims: Array) -> Value:
    if not x.ndim:
        return x
    return x[tuple(slice(None, None, -1 if flag else 1) for flag in int_list(dims, "dims", x.ndim))]


@kernel("ReverseV2", shape=SAME)
def reverse_v2(x: Array, axis: Array) -> Value:
    if not (x.ndim and x.size):
        return x
    index = [slice(None)] * x.ndim
    for dim in int_list(axis, "axis"):
        if index[normalize_axis(dim, x.ndim)].step:
            raise InvalidArgumentError(f"axis {axis.tolist()} names dimension {dim} more than once")
        index[dim] = slice(None, None, -1)
    return x[tuple(index)]


@kernel("ReverseSequence", shape=SAME)
def reverse_sequence(x: Array, seq_lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    if seq_dim == batch_dim or not (0 <= seq_dim < x.ndim and 0 <= batch_dim < x.ndim):
        raise InvalidArgumentError(f"seq_dim {seq_dim} and batch_dim {batch_dim} must be two axes in [0, {x.ndim})")
    if seq_lengths.shape != (x.shape[batch_dim],):
        raise InvalidArgumentError(f"seq_lengths must have shape [{x.shape[batch_dim]}], not {list(seq_lengths.shape)}")
    check_indices(seq_lengths, x.shape[seq_dim] + 1, "seq_lengths")
    steps = np.arange(x.shape[seq_dim])
    mirrored = seq_lengths[:, None] - 1 - steps
    order = [batch_dim, seq_dim, *(dim for dim in range(x.ndim) if dim not in (batch_dim, seq_dim))]
    out = x.transpose(order)[np.arange(len(seq_lengths))[:, None], np.where(mirrored < 0, steps, mirrored)]
    return out.transpose([order.index(dim) for dim in range(x.ndim)])


@kernel("Roll", shape=SAME)
def roll(x: Array, shift: Array, axis: Array) -> Array:
    require_min_rank(x, 1, "input")
    if shift.shape != axis.shape:
        raise InvalidArgumentError(f"shift has shape {list(shift.shape)}, but axis has {list(axis.shape)}")
    for step, named in zip(loose_int_list(shift, "shift"), loose_int_list(axis, "axis")):
        dim = normalize_axis(named, x.ndim)
        if x.size and (cut := -step % x.shape[dim]):
            before = (slice(None),) * dim
            x = np.concatenate((x[(*before, slice(cut, None))], x[(*before, slice(cut))]), dim)
    return x


@kernel("Tile", shape=tiled)
def tile(x: Array, multiples: Array) -> Array:
    counts = int_list(multiples, "multiples", x.ndim)
    if min(counts, default=0) < 0:
        raise InvalidArgumentError(f"multiples {counts} must not be negative")
    shape = limits.checked_shape([count * size for count, size in zip(counts, x.shape)], x.itemsize)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    for dim in reversed(range(x.ndim)):
        if counts[dim] != 1:
            x = x.reshape(math.prod(x.shape[:dim]), -1).repeat(counts[dim], 0).reshape(*x.shape[:dim], *shape[dim:])
    return x


@kernel("TileGrad", shape=given("multiples"))
def tile_grad(x: Array, multiples: Array) -> Array:
    counts = int_list(multiples, "multiples", x.ndim)
    if any(count < 1 or size % count for count, size in zip(counts, x.shape)):
        raise InvalidArgumentError(f"multiples {counts} must be positive and divide shape {list(x.shape)}")
    tiles = x.reshape([part for count, size in zip(counts, x.shape) for part in (count, size // count)])
    return tiles.sum(tuple(range(0, tiles.ndim, 2)), x.dtype)
