"""Ops that report a shape, change one, or compute with shapes."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import int_list, loose_int_list
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, SCALAR, sized_by
from flexdelegate.kernels.values import Array, Shape, Value, normalize_axis, strings
from flexdelegate.ops.dims import Dims, is_known
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.shapes import expanded, reshaped, squeezed
from flexdelegate.protos.convert import fits
from flexdelegate.protos.dtypes import DType


def as_array(x: Value) -> Array:
    """A tensor as it is, and a bare variant as a tensor of rank 0."""
    return x if isinstance(x, np.ndarray) else strings([x], ())


@kernel("Shape", shape=lambda x: (x.rank,), reads_only_shapes=True)
def shape_of(x: Value, *, out_type: DType) -> Array:
    return np.array(x.shape, out_type.dtype)


def _ranks(*inputs: Operand) -> list[Dims]:
    return [(x.rank,) for x in inputs]


@kernel("ShapeN", shape=_ranks, reads_only_shapes=True)
def shapes_of(values: list[Value], *, out_type: DType) -> list[Array]:
    return [np.array(x.shape, out_type.dtype) for x in values]


@kernel("Rank", shape=SCALAR, reads_only_shapes=True)
def rank_of(x: Value) -> Array:
    return np.array(len(x.shape), np.int32)


@kernel("Size", shape=SCALAR, reads_only_shapes=True)
def size_of(x: Value, *, out_type: DType) -> Array:
    return np.array(math.prod(x.shape), out_type.dtype)


@kernel("EnsureShape", shape=SAME)
def ensure_shape(x: Value, *, shape: Shape | None) -> Value:
    if shape is not None and not fits(x.shape, shape):
        raise InvalidArgumentError(f"shape {list(x.shape)} is not compatible with the expected shape {list(shape)}")
    return x


def resolved_shape(old: Shape, new: list[int]) -> list[int]:
    """`new` with its -1, if it has one, replaced by the size that keeps the element count of `old`."""
    if new.count(-1) > 1 or min(new, default=0) < -1:
        raise InvalidArgumentError(f"shape {new} may have one -1 and no other negative size")
    dims = new
    if -1 in new:
        # Where both shapes hold a zero, TensorFlow infers the size from the other dimensions.
        count = math.prod(filter(None, old) if 0 in new else old)
        missing = count // math.prod(size for size in new if size > 0)
        dims = [missing if size == -1 else size for size in new]
    if math.prod(dims) != math.prod(old):
        raise InvalidArgumentError(f"a tensor of shape {list(old)} cannot take the shape {new}")
    return dims


@kernel("Reshape", shape=reshaped)
def reshape(x: Value, shape: Array) -> Value:
    dims = loose_int_list(shape, "shape")
    x = as_array(x)
    try:
        out = x.reshape(dims if min(dims, default=0) >= -1 else resolved_shape(x.shape, dims))
    except ValueError:  # A mistake, or a -1 beside a zero, which NumPy does not resolve.
        out = x.reshape(resolved_shape(x.shape, dims))
    return out if dims else out[()]


@kernel("ExpandDims", shape=expanded)
def expand_dims(x: Value, dim: Array) -> Array:
    shape = x.shape
    axis = normalize_axis(dim, len(shape) + 1)
    return as_array(x).reshape((*shape[:axis], 1, *shape[axis:]))


@kernel("Squeeze", shape=squeezed)
def squeeze(x: Array, *, squeeze_dims: list[int]) -> Value:
    axes = {normalize_axis(axis, x.ndim) for axis in squeeze_dims}
    if any(x.shape[axis] != 1 for axis in axes):
        raise InvalidArgumentError(f"cannot squeeze dimensions {list(squeeze_dims)} of shape {list(x.shape)}")
    out = x.squeeze(tuple(axes) or None)
    return out if out.ndim else out[()]


@kernel("BroadcastTo", shape=sized_by(1))
def broadcast_to(x: Array, shape: Array) -> Array:
    dims = limits.checked_shape(loose_int_list(shape, "shape"), x.itemsize)
    if dims == x.shape:
        return x
    if x.ndim > len(dims) or any(have not in (1, want) for have, want in zip(x.shape[::-1], dims[::-1])):
        raise InvalidArgumentError(f"cannot broadcast shape {list(x.shape)} to {list(dims)}")
    out = np.empty(dims, x.dtype)
    out[...] = x
    return out


def _aligned(s0: Array, s1: Array) -> list[tuple[int, int]]:
    """The sizes of two shapes, paired as broadcasting pairs them."""
    a, b = int_list(s0, "s0"), int_list(s1, "s1")
    pairs = list(zip([1] * (len(b) - len(a)) + a, [1] * (len(a) - len(b)) + b))
    if any(x != y and x != 1 and y != 1 for x, y in pairs):
        raise InvalidArgumentError(f"incompatible shapes: {a} and {b}")
    return pairs


def _broadcast_rank(s0: Operand, s1: Operand) -> Dims:
    [a], [b] = s0.of_rank(1), s1.of_rank(1)
    return (max(a, b) if is_known(a) and is_known(b) else None,)


@kernel("BroadcastArgs", shape=_broadcast_rank)
def broadcast_args(s0: Array, s1: Array) -> Array:
    return np.array([y if x == 1 else x for x, y in _aligned(s0, s1)], s0.dtype)


def _reduced_axis_counts(s0: Operand, s1: Operand) -> Dims | list[Dims]:
    if s0.value is None or s1.value is None:
        return (None,)
    return [axes.shape for axes in broadcast_gradient_args(s0.value, s1.value)]


@kernel("BroadcastGradientArgs", shape=_reduced_axis_counts)
def broadcast_gradient_args(s0: Array, s1: Array) -> tuple[Array, Array]:
    # Equal shapes need no reduction; otherwise a dimension that is 1 in both counts for both.
    pairs = [] if s0.tolist() == s1.tolist() and s0.ndim == 1 else _aligned(s0, s1)
    return (
        np.array([axis for axis, (x, _) in enumerate(pairs) if x == 1], s0.dtype),
        np.array([axis for axis, (_, y) in enumerate(pairs) if y == 1], s0.dtype),
    )


def _check_formats(source: str, target: str) -> None:
    if len(source) not in (4, 5) or len(set(source)) != len(source) or sorted(source) != sorted(target):
        raise InvalidArgumentError(f"formats {source!r} and {target!r} must order the same 4 or 5 distinct letters")


@kernel("DataFormatDimMap", shape=SAME)
def data_format_dim_map(x: Array, *, src_format: str, dst_format: str) -> Array:
    _check_formats(src_format, dst_format)
    return np.array([dst_format.index(letter) for letter in src_format], x.dtype)[x % len(src_format)]


@kernel("DataFormatVecPermute", shape=SAME)
def data_format_vec_permute(x: Array, *, src_format: str, dst_format: str) -> Array:
    _check_formats(src_format, dst_format)
    rank = len(src_format)
    if x.shape not in ((rank,), (rank, 2), (rank - 2,), (rank - 2, 2)):
        raise InvalidArgumentError(f"x must hold {rank} or {rank - 2} values or pairs, but has shape {list(x.shape)}")
    kept = src_format if len(x) == rank else [letter for letter in src_format if letter in "DHW"]
    if len(kept) != len(x):
        raise InvalidArgumentError(f"format {src_format!r} does not name {len(x)} spatial dimensions")
    return x[[kept.index(letter) for letter in dst_format if letter in kept]]
