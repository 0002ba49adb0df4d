"""Slices and pads, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from flexdelegate.kernels.array.slicing import strided_index
from flexdelegate.lowering.build import row_ops
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.array.indexing import overwritten, scattered
from flexdelegate.lowering.rules.array.shapes import broadcast, filled, scalar
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import at_least, checked, fitted, in_range
from flexdelegate.lowering.rules.helpers.operands import entries, margins_of, ranked, vector_of
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor


class Selection(NamedTuple):
    """A StridedSlice, with its masks spelled out."""

    slices: dict[int, slice]
    indices: dict[int, Size]
    """Where one entry of an axis is picked, and the axis dropped."""
    new_axes: list[int]
    """Positions in the result."""


def _selection(b: Builder, shape: Sequence[Size], bounds: Sequence[Tensor], masks: Sequence[int]) -> Selection:
    if any(b.rank(bound) != 1 for bound in bounds):
        raise Declined("its bounds are not vectors")
    vectors: list[Any] = [entries(b, bound, "a bound") for bound in bounds]
    begin, end, strides = vectors
    strides = [
        step if is_known(step) else checked(b, b.size(step), b.op("EQUAL", b.size(step), 0), "a stride is zero")
        for step in strides
    ]
    names = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    # The kernel's parser compares strides with zero, so it gets 1 for those that are not known.
    index: Any = strided_index(
        begin, end, [step if is_known(step) else 1 for step in strides], **dict(zip(names, masks))
    )
    spare = len(shape) - sum(item is not None and item is not ... for item in index)
    if spare < 0:
        raise Declined(f"it has more indices than the input's {len(shape)} axes")
    found, axis = Selection({}, {}, []), 0
    for item, step in zip(index, strides):
        if item is None:
            found.new_axes.append(axis - len(found.indices) + len(found.new_axes))
        elif type(item) is slice:
            found.slices[axis] = slice(item.start, item.stop, step)
        elif item is not ...:
            if is_known(item) and is_known(size := shape[axis]):
                item = ranks.axis_of(item, size)
            found.indices[axis] = item
        if item is not None:
            axis += spare if item is ... else 1
    return found


def _from_start(b: Builder, index: Size, size: Size) -> Size:
    """An index that may count from the end."""
    if is_known(index):
        return index if index >= 0 else b.calc("ADD", size, index)
    index = b.size(index)
    return b.op("SELECT_V2", b.op("LESS", index, 0), b.calc("ADD", index, size), index)


def _selected(b: Builder, x: Tensor, selection: Selection) -> Tensor:
    shape, windows = b.shape(x), dict[int, tuple[Size, Size]]()
    for axis, index in selection.indices.items():
        if is_known(index) and is_known(shape[axis]):
            windows[axis] = (index, 1)
        elif x.dtype == "string":
            windows[axis] = (in_range(b, row_ops.scalar(b, _from_start(b, index, shape[axis])), shape[axis]), 1)
        else:  # SLICE would read beyond the ends, where GATHER raises.
            x = ranks.gather(b, x, b.vector([_from_start(b, index, shape[axis])]), axis)
    x = b.squeeze(ranks.strided(b, ranks.narrow(b, x, windows), selection.slices), *selection.indices)
    for axis in selection.new_axes:
        x = b.expand(x, axis)
    return x


def _positions(b: Builder, shape: Sequence[Size], selection: Selection) -> Tensor:
    """Where each element of the slice lies in the flattened whole."""
    return _selected(b, b.reshape(b.arange(ranks.count(b, shape)), shape), selection)


@rule("StridedSlice")
def strided_slice(
    b: Builder,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    selection = _selection(b, b.shape(x), (begin, end, strides), masks)
    return _selected(b, checked(b, x, b.op("EQUAL", strides, 0), "a stride is zero"), selection)


@rule("StridedSliceGrad")
def strided_slice_grad(
    b: Builder,
    shape: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    dy: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    sizes = vector_of(b, shape, "the shape")
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    selection = _selection(b, sizes, (begin, end, strides), masks)
    positions = _positions(b, sizes, selection)
    if 0 in b.shape(dy):  # Nothing would read it, so the check guards the result.
        return fitted(b, filled(b, sizes, scalar(b, 0, dy.dtype)), b.shape(dy), b.shape(positions), "the gradient")
    dy = fitted(b, dy, b.shape(dy), b.shape(positions), "the gradient")
    if any(part.step != 1 for part in selection.slices.values()):
        b.prefer_kernel()
        flat = [ranks.merged(b, x) for x in (positions, dy)]
        total = ranks.count(b, sizes)
        return b.reshape(ranks.carried(b, "SCATTER_ND", lambda dy: scattered(b, flat[0], dy, total), flat[1]), sizes)
    dy = b.squeeze(dy, *selection.new_axes)
    starts = {axis: _from_start(b, index, sizes[axis]) for axis, index in selection.indices.items()}
    for axis in starts:
        dy = b.expand(dy, axis)
    for axis, part in selection.slices.items():
        if part.start or part.stop is not None:
            start = b.calc("MAXIMUM", _from_start(b, part.start or 0, sizes[axis]), 0)
            starts[axis] = start and b.calc("MINIMUM", start, sizes[axis])
    margins = {axis: (start, b.calc("SUB", sizes[axis], b.shape(dy)[axis], start)) for axis, start in starts.items()}
    return ranks.pad(b, dy, margins)


@rule("TensorStridedSliceUpdate")
def tensor_strided_slice_update(
    b: Builder,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    value: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    b.prefer_kernel()
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    positions = _positions(b, b.shape(x), _selection(b, b.shape(x), (begin, end, strides), masks))
    if 0 in b.shape(positions):
        return x
    shape = (1,) * (b.rank(value) - b.rank(positions)) + b.shape(positions)
    updates = ranks.merged(b, broadcast(b, value, shape))
    return b.reshape(overwritten(b, ranks.merged(b, x), ranks.merged(b, positions), updates), b.shape(x))


@rule("Slice")
def slice_(b: Builder, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    x = ranked(b, x, begin)
    shape = b.shape(x)
    b.require_rank(1, size)
    starts, counts = vector_of(b, begin, "the start", len(shape)), entries(b, size, "the size", len(shape))
    windows: dict[int, Any] = dict(enumerate(zip(starts, counts)))
    for axis, (start, count) in windows.items():
        if all(map(is_known, (start, count, shape[axis]))):
            windows[axis] = (start, shape[axis] - start if count == -1 else count)
            if not start <= sum(windows[axis]) <= shape[axis]:
                raise Declined(f"the slice does not fit in axis {axis}")
        elif windows[axis] not in ((0, -1), (0, shape[axis])):
            # The builtin does not check a window if it knows the shape of the result.
            overhangs = b.op("GREATER", b.calc("ADD", start, b.calc("MAXIMUM", count, 0)), b.size(shape[axis]))
            if is_known(start) and is_known(count):
                x = checked(b, x, overhangs, "the slice does not fit")
            else:
                windows[axis] = (checked(b, row_ops.scalar(b, start), overhangs, "the slice does not fit"), count)
    return ranks.narrow(b, x, windows)


@rule("Pad", "PadV2")
def pad(b: Builder, x: Tensor, paddings: Tensor, constant_values: Tensor | None = None) -> Tensor:
    b.require_rank(0, constant_values)
    x, value = ranked(b, x, paddings), b.value(constant_values)
    is_zero = value is not None and not any(value.tobytes())
    return ranks.pad(b, x, margins_of(b, paddings, b.rank(x)), None if is_zero else constant_values)


def _mirror_skip(mode: str) -> int:
    """How many entries at an edge the mirror leaves out."""
    if mode not in ("SYMMETRIC", "REFLECT"):
        raise Declined(f"it has no mode {mode!r}")
    return 1 if mode == "REFLECT" else 0


def _mirrored(b: Builder, x: Tensor, sizes: Sequence[Size], margins: dict[int, tuple[Size, Size]], skip: int) -> Tensor:
    """`x`, if these sizes have enough to mirror. The builtin would read beyond them."""
    for size, pair in zip(sizes, margins.values()):
        if any(pair) or is_known(size):
            is_wide = b.op("GREATER", b.calc("ADD", b.calc("MAXIMUM", *pair), skip), b.size(size))
            x = checked(b, x, is_wide, "the paddings are too wide")
    return x


@rule("MirrorPad")
def mirror_pad(b: Builder, x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    margins = margins_of(b, paddings, b.rank(x))
    skip = _mirror_skip(mode)
    x = _mirrored(b, x, b.shape(x), margins, skip)
    if not any(map(any, margins.values())):
        return x
    b.prefer_kernel()  # The builtin works out the source of each element apart.
    table = ranks.margin_table(b, margins, b.rank(x))
    return ranks.carried(b, "MIRROR_PAD", lambda x: b.op("MIRROR_PAD", x, table, mode=1 - skip), x)


@rule("MirrorPadGrad")
def mirror_pad_grad(b: Builder, dy: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    b.prefer_kernel()
    margins = margins_of(b, paddings, b.rank(dy))
    sizes = [b.calc("SUB", size, *margins[axis]) for axis, size in enumerate(b.shape(dy))]
    sizes, skip = [at_least(b, size, 0, "the paddings are too wide") for size in sizes], _mirror_skip(mode)
    dy = _mirrored(b, dy, sizes, margins, skip)
    for axis, (before, after) in margins.items():
        size, terms = sizes[axis], []
        for start, width, at_end in ((0, before, False), (b.calc("ADD", before, size), after, True)):
            if width != 0:
                edge = ranks.reverse(b, ranks.narrow(b, dy, {axis: (start, width)}), [axis])
                around = (skip, b.calc("SUB", size, width, skip))
                terms.append(ranks.pad(b, edge, {axis: around[::-1] if at_end else around}))
        if terms:
            dy = ranks.narrow(b, dy, {axis: (before, size)})
            flat = [ranks.merged(b, term) for term in (dy, *terms)]
            dy = b.reshape(reduce(partial(b.op, "ADD"), flat), b.shape(dy))
    return dy
