"""Moving data at any rank and of any type: axes are merged, and types are carried as integers, to suit a builtin."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Tensor

_SAME_WIDTH = {
    **dict.fromkeys(["float64", "complex64", "uint64"], "int64"),
    **dict.fromkeys(["float16", "uint16"], "int16"),
    "uint32": "int32",
}
_NARROW = ("bool", "uint8", "int8", "int16")


def bitcast(b: Builder, x: Tensor, dtype: str) -> Tensor:
    """To a type of the same width."""
    if (value := b.value(x)) is not None:
        return b.constant(value.view(dtype))
    if (inner := b.producer(x, "BITCAST")) and inner.inputs[0].dtype == dtype:
        return inner.inputs[0]
    return b.emit(Operator("BITCAST", [x], []), like=[b.tensor(dtype, b.shape(x))])[0]


def carried(b: Builder, name: str, move: Callable[..., Tensor], *values: Tensor) -> Tensor:
    """`move(*values)`, which only copies elements and zeros, in a type that the builtin `name` takes."""
    dtype = values[0].dtype
    if b.target.supports(name, dtype) or not (dtype in _NARROW or dtype in _SAME_WIDTH):
        return move(*values)
    if dtype in _NARROW:
        return b.cast(carried(b, name, move, *[b.cast(x, "int32") for x in values]), dtype)
    b.prefer_kernel()  # The ops around it are kernels too.
    return bitcast(b, carried(b, name, move, *[bitcast(b, x, _SAME_WIDTH[dtype]) for x in values]), dtype)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Declined(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def count(b: Builder, sizes: Sequence[Size]) -> Size:
    """The product of sizes. A lone symbol stays one."""
    known, rest = math.prod(filter(is_known, sizes)), [size for size in sizes if not is_known(size)]
    if not rest or known == 0:
        return known
    return rest[0] if known == 1 and len(rest) == 1 else b.calc("MUL", *rest, known)


def merged(b: Builder, x: Tensor, *cuts: int) -> Tensor:
    """`x` with one axis for each stretch of axes between the cuts: (1, 3) makes [a, b, c, d] into [a, b * c, d]."""
    shape = b.shape(x)
    return b.reshape(x, [count(b, shape[start:stop]) for start, stop in pairwise([0, *cuts, len(shape)])])


def on_axes(b: Builder, x: Tensor, changes: Mapping[int, Any], top_rank: int, apply: Callable[..., Tensor]) -> Tensor:
    """`apply(view, changes)` for an op that treats each axis apart, on views of `x` that stay within `top_rank`.

    Axes without a change are merged, and if that is not enough the changes are made a few at a time.
    """
    shape = list(b.shape(x))
    if not changes or len(shape) <= top_rank:
        return apply(x, changes) if changes else x
    now = sorted(changes)
    while len(cuts := sorted({cut for axis in now for cut in (axis, axis + 1)} - {0, len(shape)})) >= top_rank:
        now.pop()
    places = {axis: [0, *cuts].index(axis) for axis in now}
    view = apply(merged(b, x, *cuts), {place: changes[axis] for axis, place in places.items()})
    for axis, place in places.items():
        shape[axis] = b.shape(view)[place]
    later = {axis: change for axis, change in changes.items() if axis not in places}
    return on_axes(b, b.reshape(view, shape), later, top_rank, apply)


def transpose(b: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    shape, top_rank = b.shape(x), b.target.top_rank("TRANSPOSE")
    if sorted(order) != list(range(len(shape))):
        raise Declined(f"{list(order)} is not a permutation of {len(shape)} axes")
    if list(order) == sorted(order):
        return x
    if 0 in shape:
        return b.reshape(x, [shape[axis] for axis in order])
    if len(shape) <= top_rank:
        return carried(b, "TRANSPOSE", lambda x: b.transpose(x, order), x)
    # Axes of size 1 go anywhere, and axes that stay neighbours move as one.
    wide = [axis for axis, size in enumerate(shape) if size != 1]
    wanted = [wide.index(axis) for axis in order if axis in wide]
    heads = [axis for i, axis in enumerate(wanted) if i == 0 or axis != wanted[i - 1] + 1]
    starts = sorted(heads)
    view, blocks = merged(b, x, *[wide[start] for start in starts[1:]]), [starts.index(head) for head in heads]
    if len(blocks) > top_rank:
        # Bringing two blocks to the front is a transpose of rank 5 at most, after which they move as one.
        step = [*blocks[:2], *sorted(blocks[2:])]
        view, blocks = transpose(b, view, step), [step.index(block) for block in blocks]
    return b.reshape(transpose(b, view, blocks or [0]), [shape[axis] for axis in order])


def narrow(b: Builder, x: Tensor, windows: Mapping[int, tuple[Size, Size]]) -> Tensor:
    """For each axis that is named, the (start, count) to keep. A count of -1 reaches to the end."""

    def apply(view: Tensor, windows: Mapping[int, tuple[Size, Size]]) -> Tensor:
        whole = [(0, size if is_known(size) else -1) for size in b.shape(view)]
        starts, counts = zip(*[windows.get(axis, default) for axis, default in enumerate(whole)])
        return b.op("SLICE", view, b.vector(starts), b.vector(counts))

    shape = b.shape(x)
    cut = {axis: window for axis, window in windows.items() if window not in ((0, -1), (0, shape[axis]))}
    return carried(b, "SLICE", lambda x: on_axes(b, x, cut, b.target.top_rank("SLICE"), apply), x) if cut else x


def strided(b: Builder, x: Tensor, slices: Mapping[int, slice]) -> Tensor:
    """Python's slices, by axis. Their bounds and steps are None or sizes."""

    def apply(view: Tensor, slices: Mapping[int, slice]) -> Tensor:
        parts = [slices.get(axis, slice(None)) for axis in range(b.rank(view))]
        return b.op(
            "STRIDED_SLICE",
            view,
            b.vector([part.start or 0 for part in parts]),
            b.vector([part.stop or 0 for part in parts]),
            b.vector([part.step or 1 for part in parts]),
            beginMask=sum(1 << axis for axis, part in enumerate(parts) if part.start is None),
            endMask=sum(1 << axis for axis, part in enumerate(parts) if part.stop is None),
        )

    # XNNPACK and GPUs take a plain SLICE more readily.
    shape, windows, rest = b.shape(x), dict[int, tuple[Size, Size]](), dict[int, slice]()
    for axis, part in slices.items():
        if all(is_known(size) for size in (shape[axis], part.start or 0, part.stop or 0, part.step or 1)):
            picked = range(shape[axis])[part]
            if len(picked) < 2 or picked.step == 1:
                windows[axis] = (picked.start if picked else 0, len(picked))
            else:
                rest[axis] = slice(picked.start, None if picked.stop < 0 else picked.stop, picked.step)
        elif part.stop == 0 and is_known(part.step or 1) and (part.step or 1) > 0:
            windows[axis] = (0, 0)  # XNNPACK would take an end of 0 for the end of the axis.
        elif part.start or part.stop is not None or part.step not in (None, 1):
            rest[axis] = part
    x, top_rank = narrow(b, x, windows), b.target.top_rank("STRIDED_SLICE")
    return carried(b, "STRIDED_SLICE", lambda x: on_axes(b, x, rest, top_rank, apply), x) if rest else x


def margin_table(b: Builder, margins: Mapping[int, Sequence[Size]], rank: int) -> Tensor:
    return b.reshape(b.vector([size for axis in range(rank) for size in margins.get(axis, (0, 0))]), [rank, 2])


def pad(b: Builder, x: Tensor, margins: Mapping[int, Sequence[Size]], value: Tensor | None = None) -> Tensor:
    """(before, after) by axis, filled with a scalar or with zeros."""

    def move(x: Tensor, *fill: Tensor) -> Tensor:
        def apply(view: Tensor, margins: Mapping[int, Sequence[Size]]) -> Tensor:
            return b.op("PADV2" if fill else "PAD", view, margin_table(b, margins, b.rank(view)), *fill)

        return on_axes(b, x, wide, b.target.top_rank("PAD"), apply)

    wide = {axis: margin for axis, margin in margins.items() if any(margin)}
    return carried(b, "PAD", move, x, *filter(None, [value])) if wide else x


def concat(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(b.shape(parts[0]))
    axis = axis_of(axis, len(shape))
    if any(b.rank(part) != len(shape) for part in parts):
        raise Declined("the ranks of its inputs differ")
    parts = [part for part in parts if b.shape(part)[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if len(shape) <= b.target.top_rank("CONCATENATION"):
        return carried(b, "CONCATENATION", lambda *parts: b.concat(parts, axis), *parts)
    view = concat(b, [merged(b, part, axis, axis + 1) for part in parts], 1)
    shape[axis] = b.shape(view)[1]
    return b.reshape(view, shape)


def gather(b: Builder, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if x.dtype == "string" and axis == 0:
        return b.op("GATHER_ND", x, b.expand(indices, b.rank(indices)))
    return carried(b, "GATHER", lambda x: b.gather(x, indices, axis), x)


def reverse(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return strided(b, x, dict.fromkeys(axes, slice(None, None, -1)))
