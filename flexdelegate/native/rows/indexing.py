"""Ops that read or write at positions that come from data. Every such position is checked first."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from flexdelegate.native import nests, tensors
from flexdelegate.native.ints import Int, Ints
from flexdelegate.native.nests import Reduction
from flexdelegate.native.numbers import Num
from flexdelegate.native.rows.elementwise import require_none
from flexdelegate.native.rows.joining import agreeing
from flexdelegate.native.rows.views import axis_of
from flexdelegate.native.table import NUMBERS, row
from flexdelegate.native.tensors import Lazy, Map, Uniform, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator

_INDICES = frozenset(["int32", "int64"])
_SEGMENTS = {"SUM": nests.SUM, "PROD": nests.PRODUCT, "MAX": nests.MAXIMUM, "MIN": nests.MINIMUM}


def _checked(t: Translator, indices: Lazy, size: Int) -> Lazy:
    """They are stored first, so that what is used is what was checked."""
    indices = t.stored(indices) if isinstance(indices, Map) else indices
    require_none(t, indices, lambda index: (index < 0) | (index >= size), "an index is out of range")
    return indices


def _looked_up(t: Translator, view: View, indices: list[tuple[Lazy, Int]]) -> View:
    """The view, with each element moved by each index times its stride."""

    def moved(index: Lazy, stride: Int) -> Lazy:
        return t.map(lambda x: x.to("int64") * stride, t.broadcast(index, view.shape), dtype="int64", cost=0)

    return replace(
        view, shift=reduce(lambda x, y: t.map(Num.__add__, x, y, cost=0), [moved(*pair) for pair in indices])
    )


def gathered(t: Translator, x: Lazy, indices: Lazy, axis: int, batch_rank: int = 0) -> Lazy:
    """The indices are in range."""
    if indices.shape == () and not batch_rank:
        return tensors.picked(x, axis, t.element(indices).as_int())
    x, picks, after = t.in_memory(x), len(indices.shape) - batch_rank, range(axis + 1, len(x.shape))
    indices = agreeing(t, indices, (*x.shape[:batch_rank], *indices.shape[batch_rank:]))
    shape = (*x.shape[:axis], *indices.shape[batch_rank:], *x.shape[axis + 1 :])
    spread = [*range(batch_rank), *[None] * (axis - batch_rank), *range(batch_rank, len(indices.shape))]
    view = tensors.arranged(x, [*range(axis), *[None] * picks, *after], shape)
    return _looked_up(t, view, [(tensors.arranged(indices, spread + [None] * len(after)), x.strides[axis])])


@row("GATHER", when=lambda op: op.inputs[1].dtype in _INDICES)
def gather(t: Translator, op: Operator) -> Lazy:
    x, indices = t[op.inputs[0]], t[op.inputs[1]]
    axis, batch_rank = axis_of(t, op.options.get("axis", 0), len(x.shape)), op.options.get("batchDims", 0)
    batch_rank += len(indices.shape) if batch_rank < 0 else 0
    t.code.require(0 <= batch_rank <= min(axis, len(indices.shape)), "it has too many batch axes")
    return gathered(t, x, _checked(t, indices, x.shape[axis]), axis, batch_rank)


@row("EMBEDDING_LOOKUP", _INDICES)
def embedding_lookup(t: Translator, op: Operator) -> Lazy:
    table = t[op.inputs[1]]
    return gathered(t, table, _checked(t, t[op.inputs[0]], table.shape[0]), 0)


def _has_coordinates(position: int) -> Callable[[Operator], bool]:
    def test(op: Operator) -> bool:
        indices = op.inputs[position]
        return (
            indices.dtype in _INDICES
            and bool(indices.shape)
            and type(indices.shape[-1]) is int
            and indices.shape[-1] > 0
        )

    return test


def _coordinates(t: Translator, indices: Lazy, shape: Ints) -> list[Lazy]:
    indices, count = t.in_memory(indices), indices.shape[-1]
    assert isinstance(count, int)
    t.code.require(count <= len(shape), "its indices are too long")
    return [_checked(t, tensors.picked(indices, len(indices.shape) - 1, i), shape[i]) for i in range(count)]


@row("GATHER_ND", when=_has_coordinates(1))
def gather_nd(t: Translator, op: Operator) -> Lazy:
    x = t.in_memory(t[op.inputs[0]])
    coordinates = _coordinates(t, t[op.inputs[1]], x.shape)
    outer, rest = coordinates[0].shape, range(len(coordinates), len(x.shape))
    view = tensors.arranged(x, [*[None] * len(outer), *rest], (*outer, *x.shape[len(coordinates) :]))
    spread = [*range(len(outer)), *[None] * len(rest)]
    return _looked_up(t, view, [(tensors.arranged(c, spread), step) for c, step in zip(coordinates, x.strides)])


def _along(t: Translator, x: View, axis: int, positions: Lazy) -> View:
    """Each element is x's at another position along one axis."""
    view = tensors.arranged(x, [None if i == axis else i for i in range(len(x.shape))], positions.shape)
    return _looked_up(t, view, [(positions, x.strides[axis])])


@row("REVERSE_SEQUENCE", when=lambda op: op.inputs[1].dtype in _INDICES and len(op.inputs[1].shape) == 1)
def reverse_sequence(t: Translator, op: Operator) -> Lazy:
    x = t.in_memory(t[op.inputs[0]])
    axis, batch = (axis_of(t, op.options[name], len(x.shape)) for name in ("seqDim", "batchDim"))
    lengths = _checked(t, agreeing(t, t[op.inputs[1]], x.shape[batch : batch + 1]), x.shape[axis] + 1)
    lengths = tensors.arranged(lengths, [0 if i == batch else None for i in range(len(x.shape))])
    steps = tensors.positions(x.shape, axis, lengths.dtype)
    return _along(
        t, x, axis, t.map(lambda step, length: (step < length).where(length - 1 - step, step), steps, lengths)
    )


@row("MIRROR_PAD", constants=[1])
def mirror_pad(t: Translator, op: Operator) -> Lazy:
    x, amounts, repeats = t[op.inputs[0]], t.known(op.inputs[1]), op.options.get("mode", 0)
    t.code.require(len(amounts) == 2 * len(x.shape), "it needs two margins for each axis")
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2])):
        if before or after:
            size = x.shape[axis]
            for amount in before, after:
                t.code.require_below(amount, size + repeats, "a margin is wider than what it mirrors")

            def source(place: Num, before: int = before, size: Int = size) -> Num:
                place = place - before
                return (place < 0).where(
                    -repeats - place, (place >= size).where(-place + (2 * size - 2 + repeats), place)
                )

            x = gathered(t, x, t.stored(t.map(source, tensors.positions((before + size + after,), 0))), axis)
    return x


@row("ONE_HOT", _INDICES, sizes=[1], when=lambda op: all(x.is_static for x in op.inputs[2:]))
def one_hot(t: Translator, op: Operator) -> Lazy:
    indices, [depth] = t[op.inputs[0]], t.ints(op.inputs[1])
    rank = len(indices.shape)
    axis = axis_of(t, op.options.get("axis", 0), rank + 1)
    shape = t.fit(op.outputs[0], (*indices.shape[:axis], depth, *indices.shape[axis:]))
    on, off = (t.element(t[x]) for x in op.inputs[2:])
    indices = tensors.arranged(indices, [*range(axis), None, *range(axis, rank)])
    places = tensors.positions(shape, axis, indices.dtype)
    return t.map(lambda index, place: index.equals(place).where(on, off), indices, places, dtype=on.dtype)


@row("MATRIX_DIAG", when=lambda op: op.inputs[0].shape)
def matrix_diag(t: Translator, op: Operator) -> Lazy:
    x = t[op.inputs[0]]
    rank, shape = len(x.shape), (*x.shape, x.shape[-1])
    rows, columns = tensors.positions(shape, rank - 1), tensors.positions(shape, rank)
    return t.map(
        lambda value, i, j: i.equals(j).where(value, 0), tensors.arranged(x, [*range(rank), None]), rows, columns
    )


def _scatter(t: Translator, result: View, coordinates: list[Lazy], updates: Lazy, how: Reduction) -> None:
    """A negative coordinate, which only segment ops allow, drops its update."""
    outer = coordinates[0].shape
    updates = agreeing(t, updates, (*outer, *result.shape[len(coordinates) :]))
    with t.memory.repeated(), t.code.loops(outer) as where:
        found = [t.element(coordinate, *where) for coordinate in coordinates]
        with t.code.when(found[0] >= 0):
            place = tensors.at(result, [index.as_int() for index in found])
            t.assign(place, t.map(how.combine, place, tensors.at(updates, where)))


@row("SCATTER_ND", _INDICES, sizes=[2], when=_has_coordinates(0))
def scatter_nd(t: Translator, op: Operator) -> Lazy:
    updates = t[op.inputs[1]]
    result = t.stored(Uniform(updates.dtype, t.fit(op.outputs[0], t.ints(op.inputs[2])), 0))
    how = nests.MAXIMUM if updates.dtype == "bool" else nests.SUM
    _scatter(t, result, _coordinates(t, t[op.inputs[0]], result.shape), updates, how)
    return result


@row(" ".join(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENTS), NUMBERS, sizes=[2])
def segments(t: Translator, op: Operator) -> Lazy:
    x, ids, [count] = t[op.inputs[0]], t.in_memory(t[op.inputs[1]]), t.ints(op.inputs[2])
    how = _SEGMENTS[op.name.removeprefix("UNSORTED_SEGMENT_")]
    require_none(t, ids, lambda segment: segment >= count, "a segment id is out of range")
    shape = t.fit(op.outputs[0], (count, *x.shape[len(ids.shape) :]))
    result = t.stored(Uniform(x.dtype, shape, how.from_finite().neutral(x.dtype)))
    _scatter(t, result, [ids], x, how)
    return result


@row("SPARSE_TO_DENSE", _INDICES, sizes=[1], when=lambda op: len(op.inputs[0].shape) == 2 and _has_coordinates(0)(op))
def sparse_to_dense(t: Translator, op: Operator) -> Lazy:
    values, shape = t[op.inputs[2]], t.fit(op.outputs[0], t.ints(op.inputs[1]))
    result = t.stored(t.broadcast(t.reshape(t[op.inputs[3]], ()), shape))
    coordinates = _coordinates(t, t[op.inputs[0]], shape)
    _scatter(t, result, coordinates, t.broadcast(values, coordinates[0].shape), Reduction(lambda _, new: new, str))
    return result
