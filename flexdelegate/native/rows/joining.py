"""Ops that write their operands into parts of one buffer."""

from __future__ import annotations

from collections.abc import Sequence

from flexdelegate.native import tensors
from flexdelegate.native.ints import Int, Ints, product
from flexdelegate.native.numbers import SIZES
from flexdelegate.native.rows.elementwise import activated, has_known_activation
from flexdelegate.native.rows.views import axis_of
from flexdelegate.native.table import row
from flexdelegate.native.tensors import Lazy, Uniform, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator


def agreeing(t: Translator, x: Lazy, shape: Ints) -> Lazy:
    """With its shape in these terms, once that is checked."""
    t.code.require(len(x.shape) == len(shape), "its operands' ranks differ")
    for ours, wanted in zip(x.shape, shape):
        t.code.require_equal(ours, wanted)
    return tensors.sliced(x, (), shape)


def _joined(t: Translator, parts: list[Lazy], axis: int, op: Operator) -> Lazy:
    first = parts[0].shape
    t.code.require(all(len(part.shape) == len(first) for part in parts), "its operands' ranks differ")
    shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
    result, start = t.new(t.fit(op.outputs[0], shape), parts[0].dtype), 0
    for part in parts:
        place = tensors.narrowed(result, axis, start, part.shape[axis])
        t.assign(place, agreeing(t, part, place.shape))
        start += part.shape[axis]  # type: ignore[assignment]
    return result


@row("CONCATENATION", when=has_known_activation)
def concatenation(t: Translator, op: Operator) -> Lazy:
    parts = [t[x] for x in op.inputs]
    return activated(t, op, _joined(t, parts, axis_of(t, op.options.get("axis", 0), len(parts[0].shape)), op))


@row("PACK")
def pack(t: Translator, op: Operator) -> Lazy:
    rank = len(t[op.inputs[0]].shape)
    axis = axis_of(t, op.options.get("axis", 0), rank + 1)
    t.code.require(all(len(t[x].shape) == rank for x in op.inputs), "its operands' ranks differ")
    return _joined(t, [tensors.arranged(t[x], [*range(axis), None, *range(axis, rank)]) for x in op.inputs], axis, op)


def padded(t: Translator, x: Lazy, margins: Sequence[tuple[Int, Int]], value: object = 0) -> Lazy:
    if all(margin == (0, 0) for margin in margins):
        return x
    result = t.new([before + size + after for size, (before, after) in zip(x.shape, margins)], x.dtype)
    inner = result
    for axis, (before, after) in enumerate(margins):
        for start, size in (0, before), (before + x.shape[axis], after):
            margin = tensors.narrowed(inner, axis, start, size)
            t.assign(margin, Uniform(x.dtype, margin.shape, value))
        inner = tensors.narrowed(inner, axis, before, x.shape[axis])
    t.assign(inner, x)
    return result


@row("PAD PADV2", sizes=[1], when=lambda op: all(x is None or x.is_static for x in op.inputs[2:]))
def pad(t: Translator, op: Operator) -> Lazy:
    x, amounts = t[op.inputs[0]], t.ints(op.inputs[1])
    t.code.require(len(amounts) == 2 * len(x.shape), "it needs two margins for each axis")
    for amount in amounts:
        t.code.require_below(amount, 1 << 31, "a margin is negative")
    value = t.element(t[op.inputs[2]]) if any(op.inputs[2:]) else 0
    return padded(t, x, list(zip(amounts[::2], amounts[1::2])), value)


@row("DYNAMIC_UPDATE_SLICE", sizes=[2])
def update_slice(t: Translator, op: Operator) -> Lazy:
    code, result = t.code, t.writable(op.inputs[0])
    update, starts = t[op.inputs[1]], t.ints(op.inputs[2])
    code.require(len(starts) == len(update.shape) == len(result.shape), "its operands' ranks differ")
    room = [size - part for size, part in zip(result.shape, update.shape)]
    for spare in room:
        code.require_below(spare, 1 << 31, "the update is larger than what it goes into")
    starts = [spare and code.least(code.most(start, 0), spare) for start, spare in zip(starts, room)]
    t.assign(tensors.sliced(result, starts, update.shape), update)
    return result


@row("SET_ROW", sizes=[1])
def set_row(t: Translator, op: Operator) -> Lazy:
    rows, [index] = t.writable(op.inputs[0]), t.ints(op.inputs[1])
    t.code.require_below(index, rows.shape[0], "an index is outside its list")
    t.assign(tensors.at(rows, [index]), agreeing(t, t[op.inputs[2]], rows.shape[1:]))
    return rows


@row("GROW", sizes=[1])
def grow(t: Translator, op: Operator) -> Lazy:
    rows, [count] = t.writable(op.inputs[0]), t.ints(op.inputs[1])
    have = rows.shape[0]
    shape = t.fit(op.outputs[0], (t.code.most(have, count), *rows.shape[1:]))
    assert rows.buffer
    if not rows.buffer.slot:
        return padded(t, rows, [(0, shape[0] - have), *[(0, 0)] * (len(shape) - 1)])
    t.use(rows)
    t.memory.resize(rows.buffer, shape, rows.dtype, kept_bytes=product(rows.shape) * SIZES[rows.dtype])
    grown = View.of(rows.buffer, rows.dtype, shape)
    added = tensors.narrowed(grown, 0, have, shape[0] - have)
    t.assign(added, Uniform(rows.dtype, added.shape, 0))
    return grown
