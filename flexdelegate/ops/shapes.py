"""Shape rules of the ops that only rearrange dimensions, and the steps that other rules share.

Each takes `Operand`s by position, flat, and attributes by keyword, as `kernels.shape_rules` describes.
"""

from __future__ import annotations

from collections.abc import Sequence

from flexdelegate.ops.dims import Dim, Dims, broadcast, firmest, is_known, product, quotient, total
from flexdelegate.ops.operands import Operand, Unknown, known, require


def common(*dims: Dim) -> Dim:
    """The size of several that must be equal."""
    require(len(set(filter(is_known, dims))) <= 1)
    return firmest([dim for dim in dims if dim is not None] or [None])


def common_shape(*shapes: Dims) -> Dims:
    require(len(set(map(len, shapes))) == 1)
    return tuple(map(common, *shapes))


def broadcast_shape(*shapes: Dims) -> Dims:
    """Like `broadcast`, but it refuses known sizes that do not fit."""
    require(bool(shapes))
    longest = max(shapes, key=len)
    if all(shape == longest[len(longest) - len(shape) :] for shape in shapes):
        return longest
    result = broadcast(*shapes)
    for shape in shapes:
        for dim, size in zip(shape[::-1], result[::-1]):
            require(dim in (1, size) or not is_known(dim))
    return result


def from_partial(shape: Sequence[Dim] | None) -> Dims:
    """From TensorFlow's way to write a shape, where -1 is an unknown size and None an unknown rank."""
    if shape is None:
        raise Unknown
    return tuple(None if dim == -1 else dim for dim in shape)


def axis_of(axis: Operand | int, rank: int) -> int:
    [number] = [axis] if isinstance(axis, int) else axis.ints(1)
    require(-rank <= number < rank)
    return number % rank


def replaced(shape: Dims, axis: int, *dims: Dim) -> Dims:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def inserted(shape: Dims, axis: int, dim: Dim) -> Dims:
    return (*shape[:axis], dim, *shape[axis:])


def reshaped(x: Operand, shape: Operand) -> Dims:
    dims = shape.elements()
    open_axes = [axis for axis, dim in enumerate(dims) if dim in (None, -1)]
    if len(open_axes) == 1 and x.known_shape is not None:
        dims = replaced(dims, open_axes[0], quotient(x.shape, replaced(dims, open_axes[0])))
    dims = from_partial(dims)
    if x.known_shape is not None:
        common(product(x.shape), product(dims))
    return dims


def expanded(x: Operand, axis: Operand) -> Dims:
    return inserted(x.shape, axis_of(axis, x.rank + 1), 1)


def squeezed(x: Operand, *, squeeze_dims: Sequence[int]) -> Dims:
    if not squeeze_dims:
        return tuple(size for size in known(x.shape) if size != 1)
    axes = [axis_of(axis, x.rank) for axis in squeeze_dims]
    common(1, *[x.shape[axis] for axis in axes])
    return tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes)


def transposed(x: Operand, perm: Operand) -> Dims:
    order = perm.elements(x.rank)
    return tuple(x.shape[axis_of(axis, x.rank)] if is_known(axis) else None for axis in order)


def tiled(x: Operand, multiples: Operand) -> Dims:
    return tuple(map(product, zip(x.shape, multiples.elements(x.rank))))


def padded(x: Operand, paddings: Operand, *_: Operand) -> Dims:
    amounts = paddings.elements(2 * x.rank)
    return tuple(map(total, zip(x.shape, amounts[::2], amounts[1::2])))


def concatenated(*inputs: Operand) -> Dims:
    """The axis comes last."""
    require(len(inputs) > 1)
    *parts, last = inputs
    axis = axis_of(last, parts[0].rank)
    shapes = [part.of_rank(parts[0].rank) for part in parts]
    rest = common_shape(*[replaced(shape, axis) for shape in shapes])
    return inserted(rest, axis, total([shape[axis] for shape in shapes]))


def packed(*parts: Operand, axis: int) -> Dims:
    shape = common_shape(*[part.shape for part in parts])
    return inserted(shape, axis_of(axis, len(shape) + 1), len(parts))


def unpacked(x: Operand, *, axis: int) -> Dims:
    return replaced(x.shape, axis_of(axis, x.rank))


def split_evenly(axis: Operand, x: Operand, *, num_split: int) -> Dims:
    dim = axis_of(axis, x.rank)
    return replaced(x.shape, dim, quotient([x.shape[dim]], [num_split]))


def split_by_sizes(x: Operand, size_splits: Operand, axis: Operand, *, num_split: int) -> list[Dims]:
    dim, sizes = axis_of(axis, x.rank), size_splits.elements(num_split)
    rest = total([x.shape[dim], *[-size if is_known(size) else None for size in sizes if size != -1]])
    return [replaced(x.shape, dim, rest if size == -1 else size) for size in sizes]


def gathered(params: Operand, indices: Operand, axis: Operand | int = 0, *, batch_dims: int = 0) -> Dims:
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    return replaced(params.shape, axis_of(axis, params.rank), *indices.shape[batch:])


def gathered_by_coordinates(params: Operand, indices: Operand) -> Dims:
    [depth] = known(indices.of_min_rank(1)[-1:])
    return (*indices.shape[:-1], *params.of_min_rank(depth)[depth:])


def sliced(x: Operand, begin: Operand, size: Operand) -> Dims:
    rows = zip(x.shape, begin.elements(x.rank), size.elements(x.rank))
    return tuple(
        total([dim, -start if is_known(start) else None]) if count == -1 else count for dim, start, count in rows
    )


def strided(
    x: Operand,
    begin: Operand,
    end: Operand,
    strides: Operand,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Dims:
    steps = strides.elements()
    bits = [1 << i for i in range(len(steps))]
    named = sum(not (ellipsis_mask | new_axis_mask) & bit for bit in bits)
    require(named <= x.rank and not ellipsis_mask & (ellipsis_mask - 1))
    source, dims = list(x.shape), list[Dim]()
    for bit, start, stop, step in zip(bits, begin.elements(len(bits)), end.elements(len(bits)), steps):
        if ellipsis_mask & bit:
            dims += source[: x.rank - named]
            del source[: x.rank - named]
        elif new_axis_mask & bit:
            dims.append(1)
        elif shrink_axis_mask & bit:
            del source[0]
        else:
            dims.append(stretch(source.pop(0), start, stop, step, bool(begin_mask & bit), bool(end_mask & bit)))
    return (*dims, *source)


def stretch(dim: Dim, start: Dim, stop: Dim, step: Dim, from_edge: bool, to_edge: bool) -> Dim:
    """How many of `dim` entries one slice takes."""
    require(step != 0)
    if to_edge and ((from_edge and step in (1, -1)) or (start, step) == (0, 1)):
        return dim
    if not (is_known(dim) and is_known(step) and (from_edge or is_known(start)) and (to_edge or is_known(stop))):
        return None
    return len(range(*slice(None if from_edge else start, None if to_edge else stop, step).indices(dim)))


def reduced(x: Operand, axes: Operand, *, keep_dims: bool) -> Dims:
    if keep_dims and axes.value is None:
        return tuple(1 if dim == 1 else None for dim in x.shape)
    gone = [axis_of(axis, x.rank) for axis in axes.ints()]
    return tuple(1 if axis in gone else dim for axis, dim in enumerate(x.shape) if keep_dims or axis not in gone)


def resized(images: Operand, size: Operand) -> Dims:
    batch, _, _, channels = images.of_rank(4)
    return (batch, *size.elements(2), channels)
