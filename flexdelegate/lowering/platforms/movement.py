"""Substitutes for builtins that move values."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.lowering.platforms.gaps import MOST_JOINED, SIZE_OPERANDS
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Tensor

stands_in = Peepholes()


def _has_computed_sizes(op: Operator) -> bool:
    return any(x.data is None for i, x in enumerate(op.inputs) if i in SIZE_OPERANDS[op.name])


def _entry(b: Builder, vector: Tensor, i: int) -> Size:
    known = b.elements(vector)[i] if vector.is_static else None
    return known if is_known(known) else b.size(b.narrow(vector, 0, i, 1))


@stands_in("RESHAPE", "BROADCAST_TO", "FILL")
def with_constant_sizes(b: Builder, op: Operator) -> Tensor | None:
    if not _has_computed_sizes(op):
        return None
    sizes = b.vector(b.all_static(b.shape(op.outputs[0]), "its result"))
    return b.op("FILL", sizes, op.inputs[1]) if op.name == "FILL" else b.op(op.name, op.inputs[0], sizes)


@stands_in("EXPAND_DIMS")
def as_a_reshape(b: Builder, op: Operator) -> Tensor:
    return b.reshape(op.inputs[0], b.shape(op.outputs[0]))


@stands_in("GATHER")
def without_a_check(b: Builder, op: Operator) -> Tensor | None:
    """Our checks gather from one constant. Micro never stops at a bad index, so there they could only do harm."""
    value = b.value(op.inputs[0])
    if value is None or value.shape != (1,) or not (b.target.platform and b.target.platform.is_micro):
        return None
    return b.constant(np.full(b.all_static(b.shape(op.outputs[0]), "its result"), value[0]))


@stands_in("SLICE")
def slice_by_gathering(b: Builder, op: Operator) -> Tensor | None:
    x, shape = op.inputs[0], b.all_static(b.shape(op.outputs[0]), "its result")
    if not _has_computed_sizes(op):
        return None
    for axis, count in enumerate(shape):
        if count != b.shape(x)[axis]:
            x = b.gather(x, b.op("ADD", b.arange(count), _entry(b, op.inputs[1], axis)), axis)
    return x


@stands_in("STRIDED_SLICE")
def strided_slice_in_parts(b: Builder, op: Operator) -> Tensor | None:
    """Indices that are computed become gathers, and the rest plain slices."""
    from flexdelegate.kernels.array.slicing import strided_index

    x, shape = op.inputs[0], b.shape(op.outputs[0])
    keys = {"begin": "begin", "end": "end", "ellipsis": "ellipsis", "new_axis": "newAxis", "shrink_axis": "shrinkAxis"}
    masks = {f"{name}_mask": op.options.get(f"{key}Mask", 0) for name, key in keys.items()}
    count = len(steps := b.known(op.inputs[3], "the strides").tolist())
    begin, end = ([_entry(b, bound, i) for i in range(count)] for bound in op.inputs[1:3])
    if op.options.get("offset"):
        end = [b.calc("ADD", first, length) for first, length in zip(begin, end)]
    picks = [pick for pick in strided_index(begin, end, steps, **masks) if pick is not None]  # type: ignore[arg-type]
    at = picks.index(...) if ... in picks else len(picks)
    picks[at : at + 1] = [slice(None)] * (b.rank(x) - sum(pick is not ... for pick in picks))
    for axis, pick in enumerate(picks):
        size = b.static(b.shape(x)[axis], "an axis")
        if not isinstance(pick, slice):
            index = b.calc("FLOOR_MOD", pick, size)
            x = b.narrow(x, axis, index, 1) if is_known(index) else b.gather(x, b.reshape(index, [1]), axis)
        elif len(places := range(size)[_known(pick)]) != size or places.step != 1:
            is_run = places.step == 1 or len(places) == 1
            x = (
                ranks.narrow(b, x, {axis: (places.start, len(places))})
                if is_run
                else b.gather(x, np.array(places), axis)
            )
    return b.reshape(x, shape)


def _known(pick: slice) -> slice:
    if not all(bound is None or is_known(bound) for bound in (pick.start, pick.stop)):
        raise Declined("a bound is computed")
    return pick


def _updated(b: Builder, x: Tensor, update: Tensor, starts: Tensor, axis: int) -> Tensor:
    """They agree in the axes before this one."""
    if axis == b.rank(x):
        return update
    size, count = b.shape(x)[axis], b.shape(update)[axis]
    if size == count:
        return _updated(b, x, update, starts, axis + 1)
    start = b.calc("MAXIMUM", b.calc("MINIMUM", _entry(b, starts, axis), b.calc("SUB", size, count)), 0)
    if b.shape(x)[axis + 1 :] != b.shape(update)[axis + 1 :]:
        update = _updated(b, b.gather(x, b.op("ADD", b.arange(count), start), axis), update, starts, axis + 1)
    places, stop = b.arange(size), b.calc("ADD", start, count)
    is_inside = b.op("LOGICAL_AND", b.op("GREATER_EQUAL", places, start), b.op("LESS", places, stop))
    shift = b.op("MUL", b.cast(is_inside, "int32"), b.calc("SUB", size, start))
    return b.gather(b.concat([x, update], axis), b.op("ADD", places, shift), axis)


@stands_in("DYNAMIC_UPDATE_SLICE")
def update_by_gathering(b: Builder, op: Operator) -> Tensor:
    x, update, starts = op.inputs
    return _updated(b, x, update, starts, 0)


@stands_in("TRANSPOSE")
def transpose_in_steps(b: Builder, op: Operator) -> Tensor | None:
    if b.rank(op.inputs[0]) < 6:
        return None
    target = b.target
    b.target = replace(
        target, builtins={**target.builtins, "TRANSPOSE": target.builtins["TRANSPOSE"]._replace(top_rank=5)}
    )
    try:
        return ranks.transpose(b, op.inputs[0], b.known(op.inputs[1], "the order").tolist())
    finally:
        b.target = target


@stands_in("CONCATENATION")
def joined_in_groups(b: Builder, op: Operator) -> Tensor | None:
    if len(op.inputs) <= MOST_JOINED:
        return None
    axis, parts = op.options.get("axis", 0), op.inputs
    groups = [b.concat(parts[i : i + MOST_JOINED], axis) for i in range(0, len(parts), MOST_JOINED)]
    return b.op("CONCATENATION", *groups, **op.options)


@stands_in("TILE")
def tile_by_broadcasting(b: Builder, op: Operator) -> Tensor:
    x = op.inputs[0]
    for axis, times in enumerate(b.known(op.inputs[1], "the multiples").tolist()):
        if times != 1:
            shape, rows = list(b.shape(x)), b.expand(ranks.merged(b, x, axis), 1)
            shape[axis] = b.calc("MUL", shape[axis], times)
            x = b.reshape(b.broadcast_to(rows, [b.shape(rows)[0], times, b.shape(rows)[2]]), shape)
    return x


@stands_in("BROADCAST_TO")
def broadcast_an_axis_at_a_time(b: Builder, op: Operator) -> Tensor | None:
    shape = b.all_static(b.shape(op.outputs[0]), "its result")
    sizes = [1] * (len(shape) - b.rank(op.inputs[0])) + list(op.inputs[0].initial_shape)
    if len(shape) < 6:
        return None
    return b.op("TILE", b.reshape(op.inputs[0], sizes), [wanted // size for wanted, size in zip(shape, sizes)])


@stands_in("REVERSE_SEQUENCE")
def reverse_by_gathering(b: Builder, op: Operator) -> Tensor:
    x, lengths = op.inputs[0], b.expand(b.cast(op.inputs[1], "int32"), 1)
    front = [op.options["batchDim"], op.options["seqDim"]]
    order = [*front, *(axis for axis in range(b.rank(x)) if axis not in front)]
    x = b.transpose(x, order)
    batch, count = b.shape(x)[:2]
    steps, starts = b.arange(count), b.expand(b.op("MUL", b.arange(batch), b.size(count)), 1)
    places = b.op("SELECT_V2", b.op("LESS", steps, lengths), b.op("SUB", b.op("SUB", lengths, 1), steps), steps)
    rows = b.gather(ranks.merged(b, x, 2), b.op("ADD", places, starts))
    return b.transpose(b.reshape(rows, b.shape(x)), np.argsort(order).tolist())


@stands_in("SELECT")
def select_by_broadcasting(b: Builder, op: Operator) -> Tensor:
    flags, x, y = op.inputs
    if x is y:
        return x  # A check, which `without_a_check` has emptied.
    if b.rank(flags) == 1:
        flags = b.reshape(flags, [*b.shape(flags), *[1] * (b.rank(x) - 1)])
    return b.op("SELECT_V2", flags, x, y)


@stands_in("ONE_HOT")
def one_hot_by_comparing(b: Builder, op: Operator) -> Tensor:
    indices, depth, on, off = op.inputs
    rank = b.rank(indices) + 1
    axis = op.options.get("axis", 0) % rank
    places = b.reshape(b.arange(b.size(depth)), [-1, *[1] * (rank - 1 - axis)])
    return b.op("SELECT_V2", b.op("EQUAL", b.expand(indices, axis), b.cast(places, indices.dtype)), on, off)


@stands_in("MATRIX_DIAG", "MATRIX_SET_DIAG")
def diagonal_by_selecting(b: Builder, op: Operator) -> Tensor:
    rows, columns = b.all_static(b.shape(op.outputs[0])[-2:], "its matrices")
    diagonal = ranks.pad(b, op.inputs[-1], {b.rank(op.inputs[-1]) - 1: (0, max(rows - columns, 0))})
    rest = op.inputs[0] if op.name == "MATRIX_SET_DIAG" else 0
    return b.op("SELECT_V2", np.eye(rows, columns, dtype=bool), b.expand(diagonal, b.rank(diagonal)), rest)


@stands_in("WHERE")
def where_of_flags(b: Builder, op: Operator) -> Tensor | None:
    return None if op.inputs[0].dtype == "bool" else b.op("WHERE", b.op("NOT_EQUAL", op.inputs[0], 0))


@stands_in("RANGE")
def range_by_arithmetic(b: Builder, op: Operator) -> Tensor | None:
    start, limit, step = op.inputs
    if not is_known(count := b.shape(op.outputs[0])[0]):
        if start.dtype != "int64":
            return None
        offsets = b.op("RANGE", 0, b.cast(b.op("SUB", limit, start), "int32"), b.cast(step, "int32"))
        return b.op("ADD", b.cast(offsets, "int64"), start)
    return b.op("ADD", b.op("MUL", np.arange(count, dtype=start.dtype), step), start)
