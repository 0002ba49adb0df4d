"""Moving blocks between the batch, space and depth axes."""

from __future__ import annotations

from collections.abc import Sequence

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import at_least
from flexdelegate.lowering.rules.helpers.operands import margins_of, vector_of
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor


def _share(b: Builder, size: Size, parts: Size) -> Size:
    if is_known(size) and is_known(parts) and (parts < 1 or size % parts):
        raise Declined(f"a block of {parts} does not divide {size}")
    return b.calc("FLOOR_DIV", size, parts)


def _shuffled(b: Builder, x: Tensor, tiles: Sequence[Size], order: Sequence[int], shape: Sequence[Size]) -> Tensor:
    return b.reshape(ranks.transpose(b, b.reshape(x, tiles), order), shape)


def _blocks(b: Builder, x: Tensor, block_shape: Tensor) -> list[Size]:
    blocks = vector_of(b, block_shape, "the block shape")
    if b.rank(x) <= len(blocks) or 0 in blocks:
        raise Declined("the block shape does not suit the input")
    return blocks


def _square_block(b: Builder, x: Tensor, block_size: int) -> Tensor:
    if b.rank(x) != 4 or block_size < 2:
        raise Declined("it needs an input of rank 4 and a block size of 2 or more")
    return b.constant([block_size] * 2)


@rule("SpaceToBatchND")
def space_to_batch_nd(b: Builder, x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    blocks = _blocks(b, x, block_shape)
    count = len(blocks)
    x = ranks.pad(b, x, margins_of(b, paddings, count, 1))
    batch, *sizes = b.shape(x)
    space, rest = [_share(b, size, block) for size, block in zip(sizes, blocks)], sizes[count:]
    tiles = [batch, *[size for pair in zip(space, blocks) for size in pair], ranks.count(b, rest)]
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return _shuffled(b, x, tiles, order, [ranks.count(b, [batch, *blocks]), *space, *rest])


@rule("BatchToSpaceND")
def batch_to_space_nd(b: Builder, x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks = _blocks(b, x, block_shape)
    count, (stacked, *sizes) = len(blocks), b.shape(x)
    batch, rest = _share(b, stacked, ranks.count(b, blocks)), sizes[count:]
    space = [ranks.count(b, pair) for pair in zip(sizes, blocks)]
    windows = {}
    for axis, (before, after) in margins_of(b, crops, count, 1).items():
        if before or after:
            left = b.calc("SUB", space[axis - 1], before, after)
            windows[axis] = (before, at_least(b, left, 0, "it crops more than there is"))
    tiles = [*blocks, batch, *sizes[:count], ranks.count(b, rest)]
    order = [count, *[axis for dim in range(count) for axis in (count + 1 + dim, dim)], 2 * count + 1]
    return ranks.narrow(b, _shuffled(b, x, tiles, order, [batch, *space, *rest]), windows)


@rule("SpaceToBatch")
def space_to_batch(b: Builder, x: Tensor, paddings: Tensor, *, block_size: int) -> Tensor:
    return space_to_batch_nd(b, x, _square_block(b, x, block_size), paddings)


@rule("BatchToSpace")
def batch_to_space(b: Builder, x: Tensor, crops: Tensor, *, block_size: int) -> Tensor:
    return batch_to_space_nd(b, x, _square_block(b, x, block_size), crops)


@rule("SpaceToDepth", "DepthToSpace")
def space_and_depth(b: Builder, x: Tensor, *, op: str, block_size: int, data_format: str) -> Tensor:
    _square_block(b, x, block_size)
    if data_format not in ("NHWC", "NCHW"):
        raise Declined(f"builtins have no layout {data_format}")
    if data_format == "NCHW":
        x = space_and_depth(b, ranks.transpose(b, x, [0, 2, 3, 1]), op=op, block_size=block_size, data_format="NHWC")
        return ranks.transpose(b, x, [0, 3, 1, 2])
    n, h, w, c = b.shape(x)
    if op == "SpaceToDepth":
        h, w = _share(b, h, block_size), _share(b, w, block_size)
        shape = [n, h, w, ranks.count(b, [c, block_size, block_size])]
    else:
        c = _share(b, c, block_size**2)
        shape = [n, ranks.count(b, [h, block_size]), ranks.count(b, [w, block_size]), c]
    name = "SPACE_TO_DEPTH" if op == "SpaceToDepth" else "DEPTH_TO_SPACE"
    if 0 in shape:
        return b.reshape(x, shape)
    return ranks.carried(b, name, lambda x: b.op(name, x, blockSize=block_size), x)
