"""Matrix products, convolutions and pools."""

from __future__ import annotations

from typing import NamedTuple

from flexdelegate.lowering.builtins.shapes import SAME
from flexdelegate.native import nests, tensors
from flexdelegate.native.ints import Int, Ints, guess, product
from flexdelegate.native.numbers import Num
from flexdelegate.native.rows.elementwise import activated, has_known_activation
from flexdelegate.native.rows.joining import agreeing, padded
from flexdelegate.native.rows.reductions import read_twice
from flexdelegate.native.table import FLOATS, row
from flexdelegate.native.tensors import Lazy, Uniform, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator, Tensor

# `benchmarks/thresholds.py` times this beside other values.
# With no more rows than this, transposing the right operand would cost more than the product.
_MOST_ROWS_BY_DOTS = 2


def _multiplied(t: Translator, left: Lazy, right: Lazy, source: Tensor, depth_rank: int = 1) -> Lazy:
    """[*rows, *depth] by [*depth, columns], or by one of those for each row. `source` is what `right` shows."""
    own_rank = depth_rank + 1
    left = agreeing(t, left, (*left.shape[:-depth_rank], *right.shape[-own_rank:-1]))
    shape, everything = (*left.shape, right.shape[-1]), range(len(left.shape))
    is_shared = len(right.shape) == own_rank
    is_packed = is_shared and isinstance(right, View) and right.buffer and right.buffer.constant is not None
    is_packed = is_packed and not right.shift and isinstance(right.offset, int) and is_fixed(right)  # type: ignore[union-attr,arg-type]
    has_rows = not isinstance(right, View) or not right.buffer or bool(right.shift) or right.strides[-1] != 1
    rows = product(left.shape[:-depth_rank]) if is_shared else left.shape[-2]
    is_thin = has_rows and not is_packed and guess(rows) <= _MOST_ROWS_BY_DOTS and not t.products.in_loop
    if shape[-1] == 1 or is_thin:
        terms = t.map(Num.__mul__, tensors.arranged(left, [*everything, None]), t.broadcast(right, shape))
        sums = t.reduce(nests.SUM, terms, everything[-depth_rank:])
        return tensors.arranged(sums, [*everything[:-depth_rank], len(everything)])
    if has_rows and not is_packed:
        right = t.stored_ahead(source, right.shape, right) if is_shared else t.stored(right)
    return t.products.multiply(t.in_memory(left), t.broadcast(right, shape), depth_rank, bool(is_packed))


def is_fixed(view: View) -> bool:
    return all(isinstance(n, int) for n in (*view.shape, *view.strides))


def _finished(t: Translator, op: Operator, x: Lazy, bias_position: int = 2) -> Lazy:
    if any(op.inputs[bias_position : bias_position + 1]):
        x = t.map(Num.__add__, x, t.reshape(t[op.inputs[bias_position]], x.shape[-1:]))
    return activated(t, op, x)


def _rounded_to_bytes(t: Translator, x: Lazy, is_asymmetric: bool) -> Lazy:
    """Beside quantized weights a runtime quantizes each row too, which is part of the model's results."""
    x, last = read_twice(t, x), [len(x.shape) - 1]
    low, high = t.reduce(nests.LEAST_NUMBER, x, last), t.reduce(nests.GREATEST_NUMBER, x, last)

    def step(low: Num, high: Num) -> Num:
        span = (high.at_least(0) - low.at_most(0)) / 255 if is_asymmetric else high.maximum(-low) / 127
        return span.equals(0).where(1, span)

    def rounded(value: Num, step: Num, inverse: Num, low: Num) -> Num:
        steps = (value * inverse).call("rint")
        if is_asymmetric:
            least = (low.at_most(0) * inverse).call("rint")
            steps = steps.at_least(least).at_most(least + 255)
        return steps * step

    steps = t.stored(t.map(step, low, high, cost=8))
    return t.map(rounded, x, steps, t.map(lambda step: 1 / step, steps, cost=6), low, cost=8)


def _is_dense_layer(op: Operator) -> bool:
    return has_known_activation(op) and not op.options.get("weightsFormat") and len(op.inputs[1].shape) == 2


@row("FULLY_CONNECTED", FLOATS, when=_is_dense_layer, narrow_weights=True)
def fully_connected(t: Translator, op: Operator) -> Lazy:
    x, weights = t[op.inputs[0]], t[op.inputs[1]]
    depth = weights.shape[1]
    if op.options.get("keepNumDims") or (len(x.shape) == 2 and x.shape[1] == depth):
        t.code.require(bool(x.shape), "its input is a scalar")
    else:
        rows = t.code.divide(product(x.shape), t.code.most(depth, 1))
        x = t.reshape(x, (t.fit(op.outputs[0], (rows, weights.shape[0]))[0], depth))
    if op.inputs[1].is_quantized:
        x = _rounded_to_bytes(t, x, op.options.get("asymmetricQuantizeInputs", False))
    return _finished(t, op, _multiplied(t, x, tensors.arranged(weights, [1, 0]), op.inputs[1]))


def _swapped(x: Lazy) -> Lazy:
    rank = len(x.shape)
    return tensors.arranged(x, [*range(rank - 2), rank - 1, rank - 2])


@row("BATCH_MATMUL", FLOATS, when=lambda op: all(len(x.shape) >= 2 for x in op.inputs))
def batch_matmul(t: Translator, op: Operator) -> Lazy:
    left, right = t[op.inputs[0]], t[op.inputs[1]]
    left, right = (
        _swapped(left) if op.options.get("adjX") else left,
        _swapped(right) if op.options.get("adjY") else right,
    )
    batch, rank = t.common_shape(left.shape[:-2], right.shape[:-2]), len(right.shape)
    left = t.broadcast(t.in_memory(left), (*batch, *left.shape[-2:]))
    if product(right.shape[:-2]) == 1:
        return _multiplied(t, left, tensors.arranged(right, [rank - 2, rank - 1]), op.inputs[1])
    return _multiplied(t, left, tensors.arranged(right, [*range(rank - 2), None, rank - 2, rank - 1]), op.inputs[1])


class _Axis(NamedTuple):
    windows: Int
    size: Int
    step: int
    gap: int
    before: Int
    after: Int


def _axes(t: Translator, op: Operator, lengths: Ints, window: Ints) -> list[_Axis]:
    code, found = t.code, []
    for name, length, size in zip("DHW"[-len(window) :], lengths, window):
        step, gap = op.options[f"stride{name}"], op.options.get(f"dilation{name}Factor", 1)
        code.require(step > 0 and gap > 0, "a stride is not positive")
        code.require_below(size - 1, 1 << 31, "its window is empty")
        reach = (size - 1) * gap + 1
        if op.options.get("padding", SAME) == SAME:
            count = length if step == 1 else code.divide(length + step - 1, step)
            margin = code.most((count - 1) * step + reach - length, 0)
        else:
            code.require_below(length - reach + step, 1 << 31, "its input is smaller than its window")
            count, margin = code.divide(length - reach + step, step), 0
        before = code.divide(margin, 2)
        found.append(_Axis(code.settled(count), size, step, gap, before, code.settled(margin - before)))
    return found


def _windows(t: Translator, x: Lazy, axes: list[_Axis], fill: object = 0) -> Lazy:
    x = padded(t, x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)], fill)
    counts, sizes, steps, gaps, *_ = zip(*axes)
    is_tiling = all(axis.size == axis.step for axis in axes) and tensors.cost(x) < 8
    return tensors.windows(x if is_tiling else t.in_memory(x), counts, sizes, steps, gaps)


def _is_convolution(op: Operator) -> bool:
    """Not a grouped one."""
    x, weights = (tensor.shape for tensor in op.inputs[:2])
    rank, channels = (5, -2) if op.name == "CONV_3D" else (4, -1)
    if len(x) != rank or len(weights) != rank or not has_known_activation(op):
        return False
    return x[-1] == weights[channels] or type(x[-1]) is not int or type(weights[channels]) is not int


@row("CONV_2D CONV_3D", FLOATS, when=_is_convolution)
def convolution(t: Translator, op: Operator) -> Lazy:
    x, weights = t[op.inputs[0]], t[op.inputs[1]]
    if op.name == "CONV_2D":
        weights = tensors.arranged(weights, [1, 2, 3, 0])
    axes = _axes(t, op, x.shape[1:-1], weights.shape[:-2])
    x = x if any(axis.before or axis.after for axis in axes) else t.in_memory(x)
    return _finished(t, op, _multiplied(t, _windows(t, x, axes), weights, op.inputs[1], len(axes) + 1))


def _has_images(op: Operator) -> bool:
    return has_known_activation(op) and all(len(x.shape) == 4 for x in op.inputs[:2])


@row("DEPTHWISE_CONV_2D", FLOATS, when=_has_images)
def depthwise_convolution(t: Translator, op: Operator) -> Lazy:
    x, weights = t[op.inputs[0]], t.in_memory(t[op.inputs[1]])
    channels, window = x.shape[3], weights.shape[1:3]
    multiplier = t.code.divide(weights.shape[3], t.code.most(channels, 1))
    patches = tensors.arranged(_windows(t, x, _axes(t, op, x.shape[1:3], window)), [*range(6), None])
    sums = t.reduce(nests.SUM, t.map(Num.__mul__, patches, t.reshape(weights, (*window, channels, multiplier))), [3, 4])
    return _finished(t, op, t.reshape(sums, (*sums.shape[:3], weights.shape[3])))


@row("MAX_POOL_2D AVERAGE_POOL_2D", FLOATS, when=_has_images)
def pool(t: Translator, op: Operator) -> Lazy:
    x = t[op.inputs[0]]
    axes = _axes(t, op, x.shape[1:3], (op.options["filterHeight"], op.options["filterWidth"]))
    how = nests.GREATEST_NUMBER.from_finite() if op.name == "MAX_POOL_2D" else nests.SUM
    result: Lazy = t.reduce(how, _windows(t, x, axes, how.neutral(x.dtype)), [3, 4])
    if op.name == "AVERAGE_POOL_2D":
        counts = t.reduce(how, _windows(t, Uniform(x.dtype, (1, *x.shape[1:3], 1), 1), axes), [3, 4])
        result = t.map(Num.__mul__, result, t.map(lambda count: 1 / count, counts, cost=6))
    return activated(t, op, tensors.arranged(result, [0, 1, 2, 5]))


def _is_transposed_convolution(op: Operator) -> bool:
    images = op.inputs[1:3]
    return has_known_activation(op) and all(x.dtype in FLOATS and len(x.shape) == 4 for x in images)


@row("TRANSPOSE_CONV", sizes=[0], when=_is_transposed_convolution)
def transposed_convolution(t: Translator, op: Operator) -> Lazy:
    shape, weights, x = t.fit(op.outputs[0], t.ints(op.inputs[0])), t[op.inputs[1]], t[op.inputs[2]]
    t.code.require_equal(shape[3], weights.shape[0])
    down, across = axes = _axes(t, op, shape[1:3], weights.shape[1:3])
    x = agreeing(t, x, (shape[0], down.windows, across.windows, weights.shape[3]))
    if down.step == across.step == 1:
        flipped = tensors.sliced(weights, (0, down.size - 1, across.size - 1, 0), weights.shape, (1, -1, -1, 1))
        wide = [_Axis(n, a.size, 1, 1, a.size - 1 - a.before, a.size - 1 - a.after) for n, a in zip(shape[1:3], axes)]
        patches = _windows(t, t.in_memory(x), wide)
        return _finished(t, op, _multiplied(t, patches, tensors.arranged(flipped, [1, 2, 3, 0]), op.inputs[1], 3), 3)
    # Each tap's product is added where it lands, so that no zeros are multiplied.
    margins = [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)]
    canvas = t.stored(Uniform(x.dtype, tuple(n + sum(margin) for n, margin in zip(shape, margins)), 0))
    taps, x = t.stored(tensors.arranged(weights, [1, 2, 3, 0])), t.in_memory(x)
    with t.memory.repeated(), t.code.loops((down.size, across.size)) as (i, j):
        place = tensors.sliced(canvas, (0, i, j, 0), (*x.shape[:3], shape[3]), (1, down.step, across.step, 1))
        t.assign(place, t.map(Num.__add__, place, _multiplied(t, x, tensors.at(taps, (i, j)), op.inputs[1])))
    return _finished(t, op, tensors.sliced(canvas, (0, down.before, across.before, 0), shape), 3)
