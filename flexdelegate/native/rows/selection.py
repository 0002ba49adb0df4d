"""Ops that choose some elements by their values."""

from __future__ import annotations

from flexdelegate.native import nests, tensors
from flexdelegate.native.ints import Int, guess, product
from flexdelegate.native.numbers import Num
from flexdelegate.native.rows.indexing import gathered
from flexdelegate.native.table import NUMBERS, row
from flexdelegate.native.tensors import Lazy, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator

_FLAGS_AT_ONCE = 32


def _true_places(t: Translator, flags: Lazy, dtype: str) -> View:
    """The coordinates of those that are set, a row for each."""
    code, flags = t.code, t.stored(flags)
    places, count = t.new((product(flags.shape), len(flags.shape)), dtype), code.variable(0)
    with t.memory.repeated(), code.loops(flags.shape[:-1]) as outer:
        t.use(flags)
        for point in t.along(outer, flags.shape[-1], _FLAGS_AT_ONCE, may_narrow=False):
            some = t.read(flags, point) if point.mask is None else t.read(flags, point) & point.mask
            left = code.variable(some.made(f"bitcast {some} to i{_FLAGS_AT_ONCE}", "int32", 1), "int32")
            with code.forever() as go_on_if:
                bits, number = left.get(), count.get()
                go_on_if(bits.differs(0))
                lowest = Num(
                    code.text, code.text.call("i32", "llvm.cttz.i32", [str(bits), "i1 true"]), "int32"
                ).as_int()
                for axis, index in enumerate((*outer, point.indices[-1] + lowest)):
                    t.set_element(places, (number.as_int(), axis), index)
                left.set(bits & (bits - 1))
                count.set(number + 1)
    return tensors.narrowed(places, 0, 0, count.get().as_int())


@row("WHERE", when=lambda op: op.inputs[0].shape)
def where(t: Translator, op: Operator) -> Lazy:
    x = t[op.inputs[0]]
    return _true_places(t, x if x.dtype == "bool" else t.map(lambda value: value.to("bool"), x, dtype="bool"), "int64")


def _comes_first(x: Num, y: Num) -> Num:
    return (x > y) | (x.is_nan() & ~y.is_nan()) if x.is_float else x > y


def _sorted_prefix(t: Translator, x: View, count: Int) -> View:
    """The positions of a vector's greatest elements, by a merge sort whose runs are cut at `count`. It is stable."""
    code, size = t.code, x.shape[0]
    runs = t.stored(tensors.positions((2, size), 1))
    side, width = code.variable(0), code.variable(1)
    with t.memory.repeated(), code.forever() as go_on_if:
        half, source = width.get().as_int(), side.get().as_int()
        go_on_if(code.number(half) < size)
        with code.loop(code.divide(size + 2 * half - 1, 2 * half)) as pair:
            start = pair * 2 * half
            middle = code.least(start + half, size)
            ends = [code.least(first + code.least(half, count), size) for first in (start, middle)]
            left, right = code.variable(start), code.variable(middle)
            with code.loop(code.least(ends[0] - start + ends[1] - middle, count)) as step:
                i, j = left.get(), right.get()
                first, second = (t.element(runs, source, at.at_most(end - 1).as_int()) for at, end in zip((i, j), ends))
                is_better = _comes_first(t.element(x, second.as_int()), t.element(x, first.as_int()))
                takes_right = (i >= ends[0]) | ((j < ends[1]) & is_better)
                t.set_element(runs, (1 - source, start + step), takes_right.where(second, first))
                left.set(i + (~takes_right).to("int64"))
                right.set(j + takes_right.to("int64"))
        side.set(1 - source)
        width.set(2 * half)
    return tensors.narrowed(tensors.at(runs, [side.get().as_int()]), 0, 0, count)


def _greatest(t: Translator, x: View, count: Int) -> Lazy:
    """The positions. If the vector is cut in `count` parts, none of them is below the least of the parts' maxima."""
    size = x.shape[0]
    if not isinstance(count, int) or count == 0 or guess(size) < 8 * count:
        return _sorted_prefix(t, x, count)
    parts = tensors.restrided(
        x, (t.code.divide(size, count), count), lambda strides: ([strides[0] * count, *strides], 0)
    )
    bound = t.total(nests.MINIMUM, t.reduce(nests.MAXIMUM, parts, [0]))
    places = tensors.picked(_true_places(t, t.map(lambda value: ~(value < bound), x, dtype="bool"), "int32"), 1, 0)
    return gathered(t, places, _sorted_prefix(t, t.stored(gathered(t, x, places, 0)), count), 0)


@row("TOPK_V2", NUMBERS, sizes=[1], when=lambda op: op.inputs[0].shape and op.outputs[1].dtype == "int32")
def top_k(t: Translator, op: Operator) -> list[Lazy]:
    x, [count] = t.in_memory(t[op.inputs[0]]), t.ints(op.inputs[1])
    t.code.require_below(count, x.shape[-1] + 1, "it asks for more elements than there are")
    indices = t.new(t.fit(op.outputs[0], (*x.shape[:-1], count)), "int32")
    with t.memory.repeated(), t.code.loops(x.shape[:-1]) as outer:
        t.assign(tensors.at(indices, outer), _greatest(t, tensors.at(x, outer), indices.shape[-1]))
    last = len(x.shape) - 1
    return [gathered(t, x, indices, last, last), indices]
