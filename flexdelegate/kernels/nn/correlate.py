"""Grouped cross-correlation at any rank, and its two gradients.

Images are [batch, *spatial, channel]. A filter is [*size, channels of one group, outputs of all groups].
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from flexdelegate import limits
from flexdelegate.kernels.nn.sliding import Index, offsets, patches
from flexdelegate.kernels.nn.windows import Window
from flexdelegate.kernels.values import Array, Shape

# Patches are copied out for BLAS about this many elements at a time, which bounds memory and keeps them in cache.
BLOCK_ELEMENTS = 1 << 18


def correlate(x: Array, weights: Array, window: Window) -> Array:
    depth, outputs = weights.shape[-2:]
    groups = x.shape[-1] // depth
    shape = limits.checked_shape((len(x), *window.output, outputs), x.itemsize)
    if not x.size or 0 in shape:
        return np.zeros(shape, x.dtype)
    if depth == 1 and groups > 1:
        axes = "ijk"[: len(window.size)]
        view = patches(_repeated(x, outputs), window)
        return np.einsum(f"...{axes}c,{axes}c->...c", view, weights[..., 0, :])
    out = np.empty(shape, x.dtype)
    matrices = _by_group(weights, groups)
    for block, rows in _patch_matrices(x, window, groups):
        np.matmul(rows, matrices, out=_by_group(out[block], groups))
    return out


def filter_gradient(x: Array, grad: Array, shape: Shape, window: Window) -> Array:
    depth, outputs = shape[-2:]
    groups = x.shape[-1] // depth
    out = np.zeros(shape, x.dtype)
    if not x.size or not grad.size:
        return out
    if depth == 1 and groups > 1:
        places, axes = "xyz"[: len(window.size)], "ijk"[: len(window.size)]
        view = patches(_repeated(x, outputs), window)
        return np.einsum(f"n{places}{axes}c,n{places}c->{axes}c", view, grad).reshape(shape)
    total = _by_group(out, groups)
    for block, rows in _patch_matrices(x, window, groups):
        total += rows.swapaxes(1, 2) @ _by_group(grad[block], groups)
    return out


def input_gradient(grad: Array, weights: Array, channels: int, window: Window) -> Array:
    depth = weights.shape[-2]
    groups = channels // depth
    out = np.zeros((len(grad), *window.input, channels), grad.dtype)
    if not out.size or not grad.size:
        return out
    if weights.shape[-1] == groups == channels:
        for offset, outputs, inputs in offsets(window):
            out[inputs] += grad[outputs] * weights[offset]
        return out
    rows = _by_group(grad, groups)
    share = np.empty((*grad.shape[:-1], channels), grad.dtype)
    share_by_group = _by_group(share, groups)
    for offset, outputs, inputs in offsets(window):
        np.matmul(rows, _by_group(weights[offset], groups).swapaxes(1, 2), out=share_by_group)
        out[inputs] += share[outputs]
    return out


def _repeated(x: Array, channels: int) -> Array:
    """Each channel once for every output of a depthwise filter that reads it."""
    if x.shape[-1] == channels:
        return x
    limits.checked_shape((*x.shape[:-1], channels), x.itemsize)
    return x.repeat(channels // x.shape[-1], axis=-1)


def _by_group(x: Array, groups: int) -> Array:
    """[group, all leading axes, the group's part of the last axis]; a view if `x` is contiguous."""
    return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def _patch_matrices(x: Array, window: Window, groups: int) -> Iterator[tuple[Index, Array]]:
    """Contiguous blocks of the output, each with its patches as [group, position, element of the patch]."""
    view = patches(x, window)
    depth = x.shape[-1] // groups
    view = view.reshape(*view.shape[:-1], groups, depth)
    rank = len(window.size)
    place, element = range(rank + 1), (*range(rank + 1, 2 * rank + 1), -1)
    width = math.prod(window.size) * depth
    # A copy is as quick as its innermost run is long. With few channels that run lies along the image, not the patch.
    run = depth * (window.size[-1] if groups == 1 and window.dilations[-1] == 1 else 1)
    transposed = run < min(window.output[-1], 8) and width > depth
    for block in _blocks((len(x), *window.output), max(BLOCK_ELEMENTS // (width * groups), 64)):
        part = view[block]
        limits.checked_shape((part.size,), x.itemsize)
        if transposed:
            yield block, part.transpose(-2, *element, *place).copy().reshape(groups, width, -1).swapaxes(1, 2)
        else:
            yield block, np.ascontiguousarray(part.transpose(-2, *place, *element)).reshape(groups, -1, width)


def _blocks(shape: Shape, limit: int) -> Iterator[Index]:
    """Indices that split an array into contiguous parts of at most `limit` elements."""
    inner = math.prod(shape[1:])
    step = max(limit // inner, 1)
    for start in range(0, shape[0], step):
        for rest in _blocks(shape[1:], limit) if inner > limit else [()]:
            yield (slice(start, start + step), *rest)
