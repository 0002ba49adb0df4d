"""The gradients of convolutions, as matrix products with patches."""

from __future__ import annotations

import math
from typing import NamedTuple

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers import windows as nn
from flexdelegate.lowering.rules.helpers.windows import Axis, Ints
from flexdelegate.lowering.rules.math.products import product_keeping_nan
from flexdelegate.lowering.rules.nn.convolution import group_count, rearranged, stored_weights
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dims, is_known
from subgraphs import Tensor


class _Layout(NamedTuple):
    axes: list[Axis]
    taps: int
    groups: int
    depth: int
    """The input channels of one group."""
    outputs: int
    """The output channels of one group."""

    @classmethod
    def of(cls, b: Builder, op: str, shape: Dims, filter_shape: Dims, grad: Tensor, axes: list[Axis]) -> _Layout:
        """`shape` and `grad` have their channels last."""
        depthwise = op.startswith("Depthwise")
        groups = group_count(b, shape[-1], filter_shape, depthwise)
        *size, depth, outputs = filter_shape
        depth, outputs = (1, outputs) if depthwise else (depth, outputs // groups)
        nn.require_shape(b, grad, [shape[0], *(axis.output for axis in axes), groups * outputs], "out_backprop")
        return cls(axes, math.prod(size), groups, depth, outputs)

    def is_elementwise(self, b: Builder) -> bool:
        """Whether each channel keeps to itself, for generated code, which then needs no products of single columns."""
        return bool(b.target.generator) and self.depth == self.outputs == 1 and len(self.axes) == 2

    def by_group(self, b: Builder, x: Tensor) -> Tensor:
        """A filter or a gradient as [group, all leading axes, the group's outputs]."""
        return b.transpose(b.reshape(x, [-1, self.groups, self.outputs]), [1, 0, 2])


def _static_filter(b: Builder, op: str, shape: Dims) -> Dims:
    if len(shape) != (5 if "3D" in op else 4):
        raise Declined("the filter has the wrong rank")
    return tuple(b.static(dim, "the filter's shape") for dim in shape)


@rule("Conv2DBackpropInput", "Conv3DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def backprop_input(
    b: Builder,
    sizes: Tensor,
    weights: Tensor,
    grad: Tensor,
    *,
    op: str,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Tensor:
    filter_shape = _static_filter(b, op, b.shape(weights))
    asked = b.shape(sizes) if op == "Conv3DBackpropInput" else nn.requested_shape(b, sizes)
    if len(asked) == 2 and op == "Conv2DBackpropInput":
        batch, depth = b.shape(grad, 4)[0], filter_shape[2]
        asked = (batch, depth, *asked) if data_format == "NCHW" else (batch, *asked, depth)
    window = nn.geometry(asked, filter_shape[:-2], strides, padding, data_format, dilations, explicit_paddings)
    wanted, grad = nn.dims_channels_last(asked, data_format), nn.channels_last(b, grad, data_format)
    # TensorFlow's CPU kernels have no groups here. If dynamic sizes ask for some, the last reshape fails.
    shape = wanted if is_known(wanted[-1]) else (*wanted[:-1], filter_shape[-2])
    layout = _Layout.of(b, op, shape, filter_shape, grad, nn.axes_of(b, shape, window, padding))
    axes, taps, groups, depth, _ = layout
    grad = nn.with_shape(b, grad, [shape[0], *(axis.output for axis in axes), None], "out_backprop")
    is_plain = all(axis.dilation == 1 and axis.stride <= axis.size for axis in axes) and padding != "EXPLICIT"
    if is_plain and op == "Conv2DBackpropInput" and groups == 1:
        if stored_weights(weights) is None:
            b.prefer_kernel()
        weights = rearranged(b, weights, lambda w: b.transpose(w, [2, 0, 1, 3]))
        out = b.op("TRANSPOSE_CONV", b.vector(shape), weights, grad, **nn.window_options(axes, padding))
    elif layout.is_elementwise(b) and all(axis.stride == axis.dilation == 1 for axis in axes) and padding != "EXPLICIT":
        margins = [
            a._replace(before=b.calc("SUB", a.size - 1, a.before), after=b.calc("SUB", a.size - 1, a.after))
            for a in axes
        ]
        flipped = b.reshape(b.op("REVERSE_V2", b.reshape(weights, [taps, groups]), [0]), [1, *filter_shape[:2], groups])
        options = nn.window_options(axes, "VALID")
        out = b.op("DEPTHWISE_CONV_2D", nn.padded(b, grad, margins), flipped, None, depthMultiplier=1, **options)
    elif layout.is_elementwise(b):
        shares = b.op("MUL", b.reshape(grad, [-1, 1, groups]), b.reshape(weights, [taps, groups]))
        out = nn.unpatched(b, shares, shape[0], axes, groups)
    else:
        b.prefer_kernel()
        matrices = rearranged(b, weights, lambda w: b.transpose(layout.by_group(b, w), [0, 2, 1]))
        shares = product_keeping_nan(b, layout.by_group(b, grad), matrices)
        shares = b.transpose(b.reshape(shares, [groups, -1, taps, depth]), [1, 2, 0, 3])
        out = nn.unpatched(b, shares, shape[0], axes, groups * depth)
    return nn.in_format(b, out if shape is wanted else b.reshape(out, b.vector(wanted)), data_format)


@rule("Conv2DBackpropFilter", "Conv3DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def backprop_filter(
    b: Builder,
    x: Tensor,
    sizes: Tensor,
    grad: Tensor,
    *,
    op: str,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Tensor:
    b.prefer_kernel()
    filter_shape = _static_filter(
        b, op, b.shape(sizes) if op == "Conv3DBackpropFilter" else nn.requested_shape(b, sizes)
    )
    window = nn.geometry(b.shape(x), filter_shape[:-2], strides, padding, data_format, dilations, explicit_paddings)
    x, grad = nn.channels_last(b, x, data_format), nn.channels_last(b, grad, data_format)
    layout = _Layout.of(b, op, b.shape(x), filter_shape, grad, nn.axes_of(b, b.shape(x), window, padding))
    axes, taps, groups, depth, _ = layout
    if layout.is_elementwise(b):
        seen = [tap for line in nn.taps(b, nn.padded(b, x, axes), axes[0]) for tap in nn.taps(b, line, axes[1])]
        return b.reshape(
            b.concat([b.reduce("SUM", b.op("MUL", tap, grad), [0, 1, 2]) for tap in seen], 0), filter_shape
        )
    rows = b.reshape(nn.patches(b, x, axes), [-1, taps, groups, depth])
    columns = b.reshape(b.transpose(rows, [2, 1, 3, 0]), [groups, taps * depth, -1])
    grad = layout.by_group(b, grad)
    if not x.is_static:  # A product over no terms leaves its result unwritten.
        columns, grad = ranks.pad(b, columns, {2: (0, 1)}), ranks.pad(b, grad, {1: (0, 1)})
    return b.reshape(b.transpose(product_keeping_nan(b, columns, grad), [1, 0, 2]), filter_shape)
