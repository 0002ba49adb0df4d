"""Padding, and the ops that move blocks between the batch, space and depth dimensions."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.array.arguments import int_list
from flexdelegate.kernels.array.creation import filled
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.values import Array, require_rank, zeros
from flexdelegate.ops.shapes import padded

Margins = list[list[int]]


def _margins(value: Array, count: int, name: str) -> Margins:
    if value.shape != (count, 2):
        raise InvalidArgumentError(f"{name} must have shape [{count}, 2], but has {list(value.shape)}")
    margins = value.tolist()
    if count and min(map(min, margins)) < 0:
        raise InvalidArgumentError(f"{name} {margins} must not be negative")
    return margins


def _padded(x: Array, margins: Margins, value: Array | None = None) -> Array:
    if not any(map(any, margins)):
        return x
    shape = [before + size + after for size, (before, after) in zip(x.shape, margins)]
    out = filled(shape, zeros((), x.dtype) if value is None else value)
    out[tuple([slice(before, before + size) for size, (before, _) in zip(x.shape, margins)])] = x
    return out


@kernel("Pad", "PadV2", shape=padded)
def pad(x: Array, paddings: Array, constant_values: Array | None = None) -> Array:
    if constant_values is not None:
        require_rank(constant_values, 0, "constant_values")
    return _padded(x, _margins(paddings, x.ndim, "paddings"), constant_values)


def _mirrored_edges(dim: int, size: int, before: int, after: int, mode: str) -> list[tuple[slice, ...]]:
    """The indices of the two parts of an unpadded tensor that the margins of one dimension show backwards."""
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise InvalidArgumentError(f"mode must be REFLECT or SYMMETRIC, not {mode!r}")
    skip = int(mode == "REFLECT")
    if max(before, after) > size - skip:
        raise InvalidArgumentError(f"{mode} paddings {[before, after]} are too wide for a dimension of size {size}")
    leading = (slice(None),) * dim
    return [(*leading, slice(skip, skip + before)), (*leading, slice(size - skip - after, size - skip))]


@kernel("MirrorPad", shape=padded)
def mirror_pad(x: Array, paddings: Array, *, mode: str) -> Array:
    margins = _margins(paddings, x.ndim, "paddings")
    for dim in reversed(range(x.ndim)):
        before, after = margins[dim]
        head, tail = _mirrored_edges(dim, x.shape[dim], before, after, mode)
        if before or after:
            backwards = (*head[:-1], slice(None, None, -1))
            x = np.concatenate((x[head][backwards], x, x[tail][backwards]), dim)
    return x


@kernel("MirrorPadGrad", shape=given("paddings"))
def mirror_pad_grad(dy: Array, paddings: Array, *, mode: str) -> Array:
    for dim, (before, after) in enumerate(_margins(paddings, dy.ndim, "paddings")):
        size = dy.shape[dim] - before - after
        head, tail = _mirrored_edges(dim, size, before, after, mode)
        if before or after:
            leading = head[:-1]
            backwards = (*leading, slice(None, None, -1))
            inner = dy[(*leading, slice(before, before + size))].copy()
            inner[head] += dy[(*leading, slice(before))][backwards]
            inner[tail] += dy[(*leading, slice(before + size, None))][backwards]
            dy = inner
    return dy


def _blocks(x: Array, block_shape: Array) -> list[int]:
    blocks = int_list(block_shape, "block_shape")
    if x.ndim <= len(blocks) or min(blocks, default=1) < 1:
        raise InvalidArgumentError(f"block_shape {blocks} must be positive and fit in shape {list(x.shape[1:])}")
    return blocks


def _square_block(x: Array, block_size: int) -> Array:
    require_rank(x, 4, "input")
    if block_size < 2:
        raise InvalidArgumentError(f"block_size must be at least 2, but is {block_size}")
    return np.array([block_size, block_size])


@kernel("SpaceToBatchND", shape=given("block_shape", "paddings"))
def space_to_batch_nd(x: Array, block_shape: Array, paddings: Array) -> Array:
    blocks = _blocks(x, block_shape)
    count, rest = len(blocks), x.shape[len(blocks) + 1 :]
    x = _padded(x, [[0, 0], *_margins(paddings, count, "paddings"), *[[0, 0]] * len(rest)])
    if any(size % block for size, block in zip(x.shape[1:], blocks)):
        raise InvalidArgumentError(f"block_shape {blocks} does not divide the padded shape {list(x.shape[1:])}")
    space = [size // block for size, block in zip(x.shape[1:], blocks)]
    tiles = x.reshape(len(x), *[size for pair in zip(space, blocks) for size in pair], math.prod(rest))
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return tiles.transpose(order).reshape(len(x) * math.prod(blocks), *space, *rest)


@kernel("BatchToSpaceND", shape=given("block_shape", "crops"))
def batch_to_space_nd(x: Array, block_shape: Array, crops: Array) -> Array:
    blocks = _blocks(x, block_shape)
    count, margins = len(blocks), _margins(crops, len(blocks), "crops")
    batch, remainder = divmod(len(x), math.prod(blocks))
    space, rest = [size * block for size, block in zip(x.shape[1:], blocks)], x.shape[count + 1 :]
    if remainder or any(sum(margin) > size for margin, size in zip(margins, space)):
        raise InvalidArgumentError(f"block_shape {blocks} and crops {margins} do not suit shape {list(x.shape)}")
    tiles = x.reshape(*blocks, batch, *x.shape[1 : count + 1], math.prod(rest))
    order = [count, *[axis for dim in range(count) for axis in (count + 1 + dim, dim)], 2 * count + 1]
    kept = [slice(before, size - after) for size, (before, after) in zip(space, margins)]
    return tiles.transpose(order).reshape(batch, *space, *rest)[(slice(None), *kept)]


@kernel("SpaceToBatch", shape=given("paddings"))
def space_to_batch(x: Array, paddings: Array, *, block_size: int) -> Array:
    return space_to_batch_nd(x, _square_block(x, block_size), paddings)


@kernel("BatchToSpace", shape=given("crops"))
def batch_to_space(x: Array, crops: Array, *, block_size: int) -> Array:
    return batch_to_space_nd(x, _square_block(x, block_size), crops)


def _channels_last(x: Array, block_size: int, data_format: str) -> bool:
    if data_format not in ("NHWC", "NCHW"):
        raise UnimplementedError(f"data_format {data_format!r} is not supported")
    _square_block(x, block_size)
    return data_format == "NHWC"


@kernel("SpaceToDepth", shape=given())
def space_to_depth(x: Array, *, block_size: int, data_format: str) -> Array:
    last, b = _channels_last(x, block_size, data_format), block_size
    n, h, w, c = x.shape if last else (x.shape[0], *x.shape[2:], x.shape[1])
    if h % b or w % b:
        raise InvalidArgumentError(f"block_size {b} does not divide height {h} and width {w}")
    h, w = h // b, w // b
    if last:
        return x.reshape(n, h, b, w, b * c).swapaxes(2, 3).reshape(n, h, w, b * b * c)
    return x.reshape(n, c, h, b, w, b).transpose(0, 3, 5, 1, 2, 4).reshape(n, b * b * c, h, w)


@kernel("DepthToSpace", shape=given())
def depth_to_space(x: Array, *, block_size: int, data_format: str) -> Array:
    last, b = _channels_last(x, block_size, data_format), block_size
    n, h, w, depth = x.shape if last else (x.shape[0], *x.shape[2:], x.shape[1])
    c, remainder = divmod(depth, b * b)
    if remainder:
        raise InvalidArgumentError(f"the square of block_size {b} does not divide depth {depth}")
    if last:
        return x.reshape(n, h, w, b, b * c).swapaxes(2, 3).reshape(n, h * b, w * b, c)
    return x.reshape(n, b, b, c, h, w).transpose(0, 3, 4, 1, 5, 2).reshape(n, c, h * b, w * b)
