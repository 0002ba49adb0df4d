"""Ops that look inside each window: argmax pooling, dilation, and the gradients of pooling."""

from __future__ import annotations

import math
from typing import Any

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers import windows as nn
from flexdelegate.lowering.rules.helpers.guards import in_range
from flexdelegate.lowering.rules.helpers.windows import Ints
from flexdelegate.lowering.rules.nn.pooling import LOWEST, window_attrs
from flexdelegate.lowering.target import Declined
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor, schema


class _Windows:
    """The windows of a float32 input side by side, as [window, tap, channel]."""

    def __init__(
        self,
        b: Builder,
        x: Tensor,
        size: Ints,
        strides: Ints,
        padding: str,
        data_format: str = "NHWC",
        rates: Ints | None = None,
        explicit_paddings: Ints = (),
    ) -> None:
        b.prefer_kernel()
        if x.dtype != "float32":
            raise Declined(f"builtins do not pool {x.dtype}")
        window = nn.geometry(b.shape(x), size, strides, padding, data_format, rates, explicit_paddings)
        if padding == "EXPLICIT" and any(max(pads) >= n for n, *pads in zip(size, window.before, window.after)):
            raise Declined("the padding is as long as the window")
        self.b, self.data_format, self.x = b, data_format, nn.channels_last(b, x, data_format)
        self.axes = nn.axes_of(b, b.shape(self.x), window, padding)
        self.batch, self.taps = b.shape(x)[0], math.prod(size)
        self.channels = b.static(b.shape(self.x)[-1], "the number of channels")
        self.output = [self.batch, *(axis.output for axis in self.axes), self.channels]

    def rows(self, images: Tensor, fill: float) -> Tensor:
        return self.b.reshape(nn.patches(self.b, images, self.axes, fill), [-1, self.taps, self.channels])

    def values(self) -> Tensor:
        """Padding must lose even to the lowest finite value."""
        return self.rows(self.x, -math.inf)

    def per_window(self, value: Tensor) -> Tensor:
        """A tensor of the forward op's output shape, as [window, 1, channel]."""
        value = nn.with_shape(self.b, nn.channels_last(self.b, value, self.data_format), self.output, "an input")
        return self.b.reshape(value, [-1, 1, self.channels])

    def argmax(self, rows: Tensor) -> Tensor:
        """[window, channel]: the first tap with the maximum, which is TensorFlow's rule for ties."""
        return self.b.op("ARG_MAX", rows, 1, outputType=schema.TYPE_NUMBERS["int32"])

    def at_maximum(self, rows: Tensor, values: Tensor) -> Tensor:
        """`values` at the first maximum of each window, and zero at the other taps."""
        is_first = self.b.op("ONE_HOT", self.argmax(rows), self.taps, True, False, axis=1)
        return self.b.op("SELECT_V2", is_first, values, 0)

    def as_input(self, shares: Tensor) -> Tensor:
        return nn.in_format(
            self.b, nn.unpatched(self.b, shares, self.batch, self.axes, self.channels), self.data_format
        )

    def as_output(self, values: Tensor) -> Tensor:
        return nn.in_format(self.b, self.b.reshape(values, self.output), self.data_format)


def _image_starts(b: Builder, x: Tensor) -> Tensor:
    batch, *rest = b.shape(x)
    return nn.along(b, b.op("MUL", b.arange(batch), b.size(ranks.count(b, rest))), 3)


@rule("MaxPoolWithArgmax")
def max_pool_with_argmax(
    b: Builder, x: Tensor, *, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool, Targmax: DType
) -> list[Tensor]:
    found = _Windows(b, x, nn.pool_size(ksize, "NHWC"), strides, padding)
    down, across = found.axes
    flat, starts = ranks.merged(b, x), _image_starts(b, x)

    def index_of(tap: Size) -> Tensor:
        row = b.op("ADD", b.op("FLOOR_DIV", tap, across.size), nn.along(b, nn.window_starts(b, down), 2))
        column = b.op("ADD", b.op("FLOOR_MOD", tap, across.size), nn.along(b, nn.window_starts(b, across), 1))
        # The first tap may be padding. A window of nothing but minus infinity picks it.
        row, column = b.op("MAXIMUM", row, 0), b.op("MAXIMUM", column, 0)
        pixel = b.op("ADD", b.op("MUL", row, b.size(across.length)), column)
        return b.op("ADD", b.op("ADD", b.op("MUL", pixel, found.channels), b.arange(found.channels)), starts)

    # As in TensorFlow, nothing displaces a NaN that comes first, and any other is passed over.
    first = b.gather(flat, index_of(0))
    best = index_of(found.as_output(found.argmax(found.values())))
    best = b.op("SELECT_V2", b.op("EQUAL", first, first), best, index_of(0))
    index = best if include_batch_in_index else b.op("SUB", best, starts)
    return [b.gather(flat, best), b.cast(index, str(Targmax))]


@rule("MaxPoolGradWithArgmax")
def max_pool_grad_with_argmax(
    b: Builder,
    x: Tensor,
    grad: Tensor,
    argmax: Tensor,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    include_batch_in_index: bool,
) -> Tensor:
    found = _Windows(b, x, nn.pool_size(ksize, "NHWC"), strides, padding)
    grad, argmax = (nn.with_shape(b, value, found.output, "an input") for value in (grad, argmax))
    starts = _image_starts(b, x)
    within = b.op("SUB", argmax, b.cast(starts, argmax.dtype)) if include_batch_in_index else argmax
    index = b.op("ADD", in_range(b, within, ranks.count(b, b.shape(x)[1:])), starts)
    size = b.vector([ranks.count(b, b.shape(x))])
    return b.reshape(b.op("SCATTER_ND", b.reshape(index, [-1, 1]), b.reshape(grad, [-1]), size), b.shape(x))


@rule("MaxPoolGrad", "MaxPool3DGrad", "MaxPoolGradGrad", "MaxPool3DGradGrad")
def max_pool_grad(
    b: Builder,
    x: Tensor,
    pooled: Tensor,
    grad: Tensor,
    *,
    op: str,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit_paddings: Ints = (),
) -> Tensor:
    found = _Windows(b, x, nn.pool_size(ksize, data_format), strides, padding, data_format, None, explicit_paddings)
    rows, pooled = found.values(), found.per_window(pooled)
    if op == "MaxPoolGrad":
        return found.as_input(found.at_maximum(rows, found.per_window(grad)))
    if op == "MaxPool3DGrad":  # Every input that is as good as equal to the maximum gets the whole gradient.
        is_close = b.op("LESS", b.op("ABS", b.op("SUB", found.rows(found.x, 0), pooled)), 1e-5)
        return found.as_input(b.op("MUL", b.cast(is_close, "float32"), found.per_window(grad)))
    grad = nn.channels_last(b, nn.with_shape(b, grad, b.shape(x), "grad"), data_format)
    matches = b.op("EQUAL", rows, pooled)
    candidates = b.op("SELECT_V2", matches, found.rows(grad, 0), 0)
    return found.as_output(b.reduce("SUM", found.at_maximum(b.cast(matches, "float32"), candidates), [1]))


@rule("MaxPoolGradV2", "MaxPoolGradGradV2")
def max_pool_grad_v2(b: Builder, *inputs: Tensor, op: str, padding: str, data_format: str) -> Tensor:
    attrs: dict[str, Any] = window_attrs(b, *inputs[3:])
    return max_pool_grad(b, *inputs[:3], op=op.removesuffix("V2"), padding=padding, data_format=data_format, **attrs)


@rule("AvgPoolGrad", "AvgPool3DGrad")
def avg_pool_grad(
    b: Builder, sizes: Tensor, grad: Tensor, *, ksize: Ints, strides: Ints, padding: str, data_format: str
) -> Tensor:
    b.prefer_kernel()
    asked = nn.requested_shape(b, sizes)
    window = nn.geometry(asked, nn.pool_size(ksize, data_format), strides, padding, data_format)
    shape, share = nn.dims_channels_last(asked, data_format), nn.channels_last(b, grad, data_format)
    axes = nn.axes_of(b, shape, window, padding)
    expected: list[Size] = [shape[0], *(axis.output for axis in axes), shape[-1]]
    share = nn.with_shape(b, share, expected, "grad")
    if grad.dtype != "float32":
        raise Declined(f"builtins do not pool {grad.dtype}")
    for axis in axes:
        share = b.op("DIV", share, nn.window_counts(b, axis, len(shape)))
        share = nn.spread(b, [share] * axis.size, axis)
    return nn.in_format(b, share, data_format)


@rule("Dilation2D", "Dilation2DBackpropInput", "Dilation2DBackpropFilter")
def dilation(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    grad: Tensor | None = None,
    *,
    op: str,
    strides: Ints,
    rates: Ints,
    padding: str,
) -> Tensor:
    height, width, _ = shape = [b.static(dim, "the filter's shape") for dim in b.shape(weights, 3)]
    found = _Windows(b, x, [height, width], strides, padding, rates=rates)
    nn.require_shape(b, weights, [height, width, found.channels], "the filter")
    sums = b.op("ADD", found.values(), b.reshape(weights, [found.taps, found.channels]))
    # TensorFlow starts from the lowest finite value, and passes over NaN.
    sums = b.op("SELECT_V2", b.op("GREATER", sums, LOWEST), sums, LOWEST)
    if grad is None:
        return found.as_output(b.reduce("REDUCE_MAX", sums, [1]))
    shares = found.at_maximum(sums, found.per_window(grad))
    if op == "Dilation2DBackpropFilter":
        return b.reshape(b.reduce("SUM", shares, [0]), shape)
    if padding == "SAME" and max(rates) > 1:
        raise Declined("a dilated window may hold nothing but padding")
    return found.as_input(shares)
