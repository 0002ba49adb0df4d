"""Ops that combine the elements along some axes."""

from __future__ import annotations

from flexdelegate.native import maths, nests, tensors
from flexdelegate.native.ints import product
from flexdelegate.native.numbers import Num
from flexdelegate.native.rows.elementwise import require_none
from flexdelegate.native.rows.views import axis_of
from flexdelegate.native.table import ANY, FLOATS, NUMBERS, row
from flexdelegate.native.tensors import Lazy, Map, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator

_REDUCTIONS = {
    "SUM": nests.SUM,
    "MEAN": nests.SUM,
    "REDUCE_PROD": nests.PRODUCT,
    "REDUCE_MAX": nests.MAXIMUM,
    "REDUCE_MIN": nests.MINIMUM,
    "REDUCE_ANY": nests.MAXIMUM,
    "REDUCE_ALL": nests.MINIMUM,
}


def _has_usable_axes(op: Operator) -> bool:
    axes, keeps_rank = op.inputs[1], op.options.get("keepDims", False)
    return axes.data is not None or (op.name == "SUM" and keeps_rank and len(axes.shape) == 1)


def _summed_over_unknown_axes(t: Translator, x: Lazy, axes: Lazy) -> Lazy:
    """The gradient of a loop finds out at run time which operands were broadcast. Mostly none were."""
    code, rank = t.code, len(x.shape)
    require_none(t, axes, lambda axis: (axis < -rank) | (axis >= rank), "there is no such axis")
    # The sum of nothing has one element.
    room = t.new([code.most(size, 1) for size in x.shape], x.dtype)
    t.assign(View.of(room.buffer, x.dtype, x.shape), x)
    shape = list(x.shape)
    for axis in range(rank):
        is_named = t.total(nests.MAXIMUM, t.map(lambda n, i=axis: n.equals(i) | n.equals(i - rank), axes, dtype="bool"))
        with code.when(is_named):
            sums = t.reduce(nests.SUM, View.of(room.buffer, x.dtype, tuple(shape)), [axis])
            t.assign(View.of(room.buffer, x.dtype, sums.shape), sums)
        shape[axis] = code.choose(is_named, 1, shape[axis])
    return View.of(room.buffer, x.dtype, tuple(shape))


@row("SUM REDUCE_PROD", NUMBERS, when=_has_usable_axes)
@row("MEAN", FLOATS, constants=[1])
@row("REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", ANY, constants=[1])
def reduction(t: Translator, op: Operator) -> Lazy:
    x = t[op.inputs[0]]
    if op.inputs[1].data is None:
        return _summed_over_unknown_axes(t, x, t[op.inputs[1]])
    axes = {axis_of(t, axis, len(x.shape)) for axis in t.known(op.inputs[1])} if x.shape else set()
    result: Lazy = t.reduce(_REDUCTIONS[op.name], x, sorted(axes))
    if op.name == "MEAN":
        count = t.code.number(product(x.shape[axis] for axis in axes), x.dtype)
        result = t.map(lambda total: total / count, result, cost=3)
    if op.options.get("keepDims"):
        return result
    return tensors.arranged(result, [axis for axis in range(len(x.shape)) if axis not in axes])


def read_twice(t: Translator, x: Lazy) -> Lazy:
    return t.stored(x) if isinstance(x, Map) else x


@row("ARG_MAX ARG_MIN", constants=[1])
def arg_reduction(t: Translator, op: Operator) -> Lazy:
    """The first of the extreme ones. NaN is passed over, unless there is nothing else."""
    x, dtype = read_twice(t, t[op.inputs[0]]), op.outputs[0].dtype
    axis = axis_of(t, t.known(op.inputs[1])[0], len(x.shape))
    size = x.shape[axis]
    t.code.require(t.code.less(0, size), "it reduces over nothing")
    best = t.reduce(nests.GREATEST_NUMBER if op.name == "ARG_MAX" else nests.LEAST_NUMBER, x, [axis])
    places = t.map(lambda place, a, b: a.equals(b).where(place, size), tensors.positions(x.shape, axis), x, best)
    first = tensors.picked(t.reduce(nests.MINIMUM, places, [axis]), axis, 0)
    return t.map(lambda place: place.equals(size).where(0, place).to(dtype), first, dtype=dtype)


@row("SOFTMAX LOG_SOFTMAX", FLOATS, when=lambda op: op.inputs[0].shape and op.options.get("beta", 1) > 0)
def softmax(t: Translator, op: Operator) -> Lazy:
    x, beta = read_twice(t, t[op.inputs[0]]), op.options.get("beta", 1)
    last = [len(x.shape) - 1]
    # A NaN need not be the greatest, since it spoils the sum.
    greatest = t.reduce(nests.GREATEST_NUMBER, x, last)
    shifted = t.map(lambda a, b: a - b if beta == 1 else (a - b) * beta, x, greatest)
    powers = t.map(maths.exp, shifted, cost=20)
    if op.name == "LOG_SOFTMAX":
        return t.map(Num.__sub__, shifted, t.map(maths.log, t.reduce(nests.SUM, powers, last), cost=20))
    stored = t.stored(powers)
    return t.map(Num.__mul__, stored, t.map(lambda total: 1 / total, t.reduce(nests.SUM, stored, last), cost=6))


@row("L2_NORMALIZATION", FLOATS, when=lambda op: op.inputs[0].shape and not op.options.get("fusedActivationFunction"))
def normalize(t: Translator, op: Operator) -> Lazy:
    x = read_twice(t, t[op.inputs[0]])
    squares = t.reduce(nests.SUM, t.map(lambda value: value * value, x), [len(x.shape) - 1])
    return t.map(Num.__mul__, x, t.map(lambda total: 1 / total.call("sqrt").at_least(1e-6), squares, cost=12))


@row("CUMSUM", NUMBERS, constants=[1])
def cumsum(t: Translator, op: Operator) -> Lazy:
    x = t[op.inputs[0]]
    axis = axis_of(t, t.known(op.inputs[1])[0], len(x.shape))
    size = x.shape[axis]
    # One entry longer, for the zeros that it starts from.
    sums = t.new((*x.shape[:axis], size + 1, *x.shape[axis + 1 :]), x.dtype)
    is_reversed = op.options.get("reverse", False)
    first = tensors.picked(sums, axis, size if is_reversed else 0)
    t.assign(first, tensors.Uniform(x.dtype, first.shape, 0))
    with t.memory.repeated(), t.code.loop(size) as step:
        place = size - 1 - step if is_reversed else step
        before, after = (place + 1, place) if is_reversed else (place, place + 1)
        total = t.map(Num.__add__, tensors.picked(sums, axis, before), tensors.picked(x, axis, place))
        t.assign(tensors.picked(sums, axis, after), total)
    return tensors.narrowed(sums, axis, 1 if is_reversed == op.options.get("exclusive", False) else 0, size)
