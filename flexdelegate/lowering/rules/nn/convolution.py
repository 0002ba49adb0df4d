"""Convolutions of every layout and rank, as CONV_2D and DEPTHWISE_CONV_2D."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.values import is_quantized
from flexdelegate.lowering.builtins.limits import advice_for
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import windows as nn
from flexdelegate.lowering.rules.helpers.hidden_sizes import with_channels
from flexdelegate.lowering.rules.helpers.terms import from_half
from flexdelegate.lowering.rules.helpers.windows import Axis, Ints
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dims, is_known
from subgraphs import Tensor


def stored_weights(weights: Tensor) -> Tensor | None:
    """The constant that holds a filter: itself, or the float16 or integers that a DEQUANTIZE widens."""
    op = weights.producer
    stored = op.inputs[0] if op and op.name == "DEQUANTIZE" else weights
    return stored if stored.data is not None and not stored.sparsity and not stored.is_variable else None


def rearranged(b: Builder, weights: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change(weights)`, which only moves values. Narrow weights are moved before their DEQUANTIZE, so they fold."""
    stored = stored_weights(weights)
    if stored is None or stored is weights or (is_quantized(stored) and len(stored.quantization.scale) > 1):
        return change(weights)
    array = stored.array()
    if (moved := b.value(change(b.constant(array.astype(np.float32))))) is None:
        return change(weights)
    narrow = Tensor.constant(moved.astype(array.dtype))
    narrow.quantization = stored.quantization
    return b.op("DEQUANTIZE", b.adopt(narrow))


def group_count(b: Builder, channels: int, filter_shape: Dims, depthwise: bool) -> int:
    """How many groups of channels a filter [*size, depth, outputs] keeps apart."""
    depth, outputs = b.static(filter_shape[-2], "the filter's depth"), filter_shape[-1]
    nn.require_elements(filter_shape)
    groups = (channels if is_known(channels) else depth) // depth
    if depthwise and groups == 1 and (not is_known(channels) or channels == depth):
        return depth
    if not is_known(channels):
        raise Declined("the number of channels is dynamic; --shape would fix it")
    if depthwise or channels % depth or (groups > 1 and b.static(outputs, "the number of filters") % groups):
        raise Declined("the filter does not suit the channels")
    return groups


def _may_be_filled(axes: Sequence[Axis]) -> bool:
    """Whether a dynamic image may turn out as small as a window that has SAME padding only behind it."""
    is_dynamic = not all(is_known(axis.length) for axis in axes)
    is_small = all(axis.size <= 2 and axis.dilation == 1 for axis in axes)
    return is_dynamic and is_small and any((axis.size, axis.stride) == (2, 1) for axis in axes)


def conv_2d(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    axes: Sequence[Axis],
    padding: str,
    bias: Tensor | None = None,
    activation: int = 0,
) -> Tensor:
    """The filter is [height, width, channels of one group, outputs of all groups]."""
    channels, (*_, depth, outputs) = b.shape(x)[-1], b.shape(weights)
    is_pointwise = depth != 1 and all(axis.size == 1 for axis in axes)
    is_fixed = all(map(is_known, b.shape(weights)[:2]))
    asked = padding
    if padding == "SAME" and is_fixed and not is_pointwise and any(axis.stride > axis.size for axis in axes):
        padding = "EXPLICIT"  # XNNPACK on tflite-runtime mispads other filters that are smaller than their stride.
    if padding == "SAME" and _may_be_filled(axes):
        padding = "EXPLICIT"  # Without XNNPACK, tflite-runtime would then write one pixel only.
    options: dict[str, Any] = nn.window_options(axes, padding) | {"fusedActivationFunction": activation}
    options |= {"dilationHFactor": axes[0].dilation, "dilationWFactor": axes[1].dilation}
    if padding == "EXPLICIT":
        x = nn.padded(b, x, axes)
    # The builtins need a bias, and XNNPACK a constant one.
    bias = bias or (b.constant(np.zeros(outputs, np.float32)) if is_known(outputs) else b.zeros([outputs], "float32"))
    if depth == 1 and channels != 1:
        multiplier = b.static(outputs, "the number of filters") // b.static(channels, "the number of channels")
        weights = rearranged(b, weights, lambda w: b.transpose(w, [2, 0, 1, 3]))
        out = b.op("DEPTHWISE_CONV_2D", x, weights, bias, depthMultiplier=multiplier, **options)
    else:
        out = b.op("CONV_2D", x, rearranged(b, weights, lambda w: b.transpose(w, [3, 0, 1, 2])), bias, **options)
    return nn.trimmed(b, out, axes, asked)


def _as_product(b: Builder, x: Tensor, weights: Tensor, axes: Sequence[Axis], groups: int) -> Tensor:
    """A static 2-D convolution of stride 1, in ops that XNNPACK takes even if the filter is computed.

    With channels first, copies shifted along the width make one matrix for each group. Its product with the filter
    has a layer for each of the filter's rows, and those are shifted and summed. Far less moves than for whole patches.
    """
    (down, across), (batch, *_, channels) = axes, b.shape(x)
    depth, outputs = channels // groups, b.shape(weights)[3] // groups
    planes = b.transpose(nn.padded(b, x, axes), [3, 0, 1, 2])
    shifted = [b.reshape(tap, [channels, 1, -1]) for tap in nn.taps(b, planes, across._replace(position=3))]
    columns = b.reshape(b.concat(shifted, 1), [groups, depth * across.size, -1])
    weights = b.transpose(b.reshape(weights, [down.size, across.size, depth, groups, outputs]), [3, 0, 4, 2, 1])
    layers = b.op("BATCH_MATMUL", b.reshape(weights, [groups, -1, depth * across.size]), columns)
    layers = b.reshape(layers, [groups, down.size, outputs * batch, -1])
    height, width = b.all_static([down.output, across.output], "the size of the result")
    size = [groups, 1, outputs * batch, height * width]
    terms = [b.op("SLICE", layers, [0, i, 0, row * width], size) for i, row in enumerate(down.starts)]
    return b.transpose(b.reshape(nn.total(b, terms), [-1, batch, down.output, across.output]), [1, 2, 3, 0])


def conv_3d(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    axes: Sequence[Axis],
    padding: str,
    bias: Tensor | None = None,
    activation: int = 0,
) -> Tensor:
    """Depth joins the batch. Its taps become more channels, or terms of a sum if that moves less data."""
    along, plane = axes[0], nn.in_plane(axes)
    batch, channels = b.shape(x)[0], b.shape(x)[-1]
    count, height, width, depth, outputs = (b.static(dim, "the filter's shape") for dim in b.shape(weights))
    x = nn.padded(b, x, [along])
    # Both forms slice the input. One then copies the slices again, and the other reads two results to write a third.
    joined, summed = 2 * count * depth * plane[0].stride * plane[1].stride, 3 * (count - 1) * outputs
    if count == 1 or (depth == channels and joined <= 2 * summed):

        def join(w: Tensor) -> Tensor:
            return b.reshape(b.transpose(w, [1, 2, 0, 3, 4]), [height, width, count * depth, outputs])

        images = nn.frames(b, nn.taps_as_channels(b, x, along))
        out = conv_2d(b, images, rearranged(b, weights, join), plane, padding, bias, activation)
    else:

        def layer(i: int, w: Tensor) -> Tensor:
            return b.reshape(b.narrow(w, 0, i, 1), [height, width, depth, outputs])

        terms = [
            conv_2d(
                b, nn.frames(b, tap), rearranged(b, weights, partial(layer, i)), plane, padding, None if i else bias
            )
            for i, tap in enumerate(nn.taps(b, x, along))
        ]
        out = b.op("ADD", nn.total(b, terms[:-1]), terms[-1], fusedActivationFunction=activation)
    return b.reshape(out, [batch, along.output, *b.shape(out)[1:]])


@rule("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolve(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    *,
    op: str,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints | None,
    explicit_paddings: Ints = (),
) -> Tensor:
    shape, depthwise = b.shape(weights), op == "DepthwiseConv2dNative"
    if len(shape) != (5 if op == "Conv3D" else 4):
        raise Declined("the filter has the wrong rank")
    # The 2-D builtins read the window's size from the filter when they run.
    size = [dim if is_known(dim) else 1 for dim in shape[:-2]]
    window = nn.geometry(b.shape(x), size, strides, padding, data_format, dilations, explicit_paddings)
    x = nn.channels_last(b, x, data_format)
    if not depthwise:
        x = with_channels(b, x)
    groups = group_count(b, b.shape(x)[-1], shape, depthwise)
    if x.dtype not in ("float32", "float16"):
        raise Declined(f"builtins do not convolve {x.dtype}{advice_for(x.dtype)}")
    dtype, x, weights = x.dtype, from_half(b, x), from_half(b, weights)
    if depthwise:
        x = b.reshape(x, [*b.shape(x)[:-1], groups])
        grouped = [*shape[:2], 1, groups * b.static(shape[3], "the depth multiplier")]
        weights = rearranged(b, weights, lambda w: b.reshape(w, grouped))
    x, axes = nn.forward_axes(b, x, window, padding)
    if stored_weights(weights) is None:
        # XNNPACK convolves only with constant filters, and multiplies computed matrices only in LiteRT.
        if b.target.costs.xnnpack_is_recent and x.is_static and weights.is_static and window.strides == (1, 1):
            return b.cast(nn.in_format(b, _as_product(b, x, weights, axes, groups), data_format), dtype)
        b.prefer_kernel()
    out = (conv_3d if op == "Conv3D" else conv_2d)(b, x, weights, axes, padding)
    return b.cast(nn.in_format(b, out, data_format), dtype)
