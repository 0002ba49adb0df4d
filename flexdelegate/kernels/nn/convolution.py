"""The convolution ops. Dense, grouped and depthwise forms differ only in how they describe the filter."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.nn import windows
from flexdelegate.kernels.nn.correlate import correlate, filter_gradient, input_gradient
from flexdelegate.kernels.nn.sliding import channels_last, in_format, output_like, stand_in
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given, shaped, sized_by
from flexdelegate.kernels.values import Array, Shape, require_rank, widened
from flexdelegate.ops.dims import Dims, is_known, product
from flexdelegate.ops.operands import Operand


def grouped_filter_shape(shape: Shape, channels: int, depthwise: bool) -> Shape:
    """A filter's shape as [*size, channels of one group, outputs of all groups], if it suits the input's channels."""
    *size, depth, outputs = shape
    if depthwise and depth == channels:
        return (*size, 1, depth * outputs)
    if depthwise or not depth or channels % depth or outputs % (channels // depth or 1):
        raise InvalidArgumentError(f"a filter of shape {list(shape)} does not suit an input with {channels} channels")
    return shape


def convolve(
    x: Array,
    weights: Array,
    *,
    rank: int,
    depthwise: bool = False,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] | None = None,
    explicit_paddings: Sequence[int] = (),
    place: Callable[[windows.Window, str], windows.Window] = windows.forward_window,
) -> Array:
    require_rank(weights, rank, "filter")
    window = windows.window(x.shape, weights.shape[:-2], strides, padding, data_format, dilations, explicit_paddings)
    images = channels_last(widened(x), data_format)
    grouped = widened(weights).reshape(grouped_filter_shape(weights.shape, images.shape[-1], depthwise))
    return in_format(correlate(images, grouped, place(window, padding)), data_format, x.dtype)


def backprop_input(
    sizes: Array,
    weights: Array,
    grad: Array,
    *,
    rank: int,
    sized: bool,
    depthwise: bool = False,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Array:
    """`sizes` is the input's shape if `sized`, and otherwise the input itself."""
    require_rank(weights, rank, "filter")
    require_rank(grad, rank, "out_backprop")
    x = stand_in(sizes, "input_sizes") if sized else sizes
    if sized and x.ndim == 2 and rank == 4 and not depthwise:  # Conv2DBackpropInput also takes just height and width.
        x = stand_in(np.array([len(grad), *x.shape, weights.shape[2]]), "input_sizes")
        x = in_format(x, data_format, x.dtype)
    window = windows.window(x.shape, weights.shape[:-2], strides, padding, data_format, dilations, explicit_paddings)
    channels = channels_last(x, data_format).shape[-1]
    shape = grouped_filter_shape(weights.shape, channels, depthwise)
    images = output_like(widened(grad), window, len(x), shape[-1], data_format, "out_backprop")
    return in_format(input_gradient(images, widened(weights).reshape(shape), channels, window), data_format, grad.dtype)


def backprop_filter(
    x: Array,
    sizes: Array,
    grad: Array,
    *,
    rank: int,
    sized: bool,
    depthwise: bool = False,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Array:
    """`sizes` is the filter's shape if `sized`, and otherwise the filter itself."""
    weights = stand_in(sizes, "filter_sizes") if sized else sizes
    require_rank(weights, rank, "filter")
    window = windows.window(x.shape, weights.shape[:-2], strides, padding, data_format, dilations, explicit_paddings)
    images = channels_last(widened(x), data_format)
    shape = grouped_filter_shape(weights.shape, images.shape[-1], depthwise)
    grad = output_like(widened(grad), window, len(x), shape[-1], data_format, "out_backprop")
    return filter_gradient(images, grad, shape, window).reshape(weights.shape).astype(x.dtype, copy=False)


def _convolved_shape(
    x: Operand,
    weights: Operand,
    *,
    depthwise: bool = False,
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Dims:
    *size, depth, outputs = weights.of_min_rank(3)
    channels = windows.channel_count(x.of_rank(weights.rank), data_format)
    if is_known(channels) and is_known(depth) and is_known(outputs):
        grouped_filter_shape((depth, outputs), channels, depthwise)
    count = product([depth, outputs]) if depthwise else outputs
    return windows.output_shape(x.shape, count, size, strides, padding, data_format, dilations, explicit_paddings)


def _input_shape(sizes: Operand, weights: Operand, grad: Operand, *, data_format: str) -> Dims:
    if len(dims := sizes.elements()) != 2:
        return dims
    batch, depth = grad.of_rank(4)[0], weights.of_rank(4)[2]
    return (batch, depth, *dims) if windows.channels_first(data_format) else (batch, *dims, depth)


kernel("Conv2D", shape=_convolved_shape, uses_blas=True)(partial(convolve, rank=4))
kernel("Conv3D", shape=_convolved_shape, uses_blas=True)(partial(convolve, rank=5))
kernel("DepthwiseConv2dNative", shape=partial(_convolved_shape, depthwise=True), uses_blas=True)(
    partial(convolve, rank=4, depthwise=True)
)

kernel("Conv2DBackpropInput", shape=_input_shape, uses_blas=True)(partial(backprop_input, rank=4, sized=True))
kernel("Conv2DBackpropInputV2", shape=SAME, uses_blas=True)(partial(backprop_input, rank=4, sized=False))
kernel("Conv3DBackpropInput", shape=SAME, uses_blas=True)(partial(backprop_input, rank=5, sized=False))
kernel("Conv3DBackpropInputV2", shape=sized_by(0, rank=5), uses_blas=True)(partial(backprop_input, rank=5, sized=True))
kernel("DepthwiseConv2dNativeBackpropInput", shape=sized_by(0, rank=4), uses_blas=True)(
    partial(backprop_input, rank=4, sized=True, depthwise=True)
)

kernel("Conv2DBackpropFilter", shape=sized_by(1, rank=4), uses_blas=True)(partial(backprop_filter, rank=4, sized=True))
kernel("Conv2DBackpropFilterV2", shape=shaped(1), uses_blas=True)(partial(backprop_filter, rank=4, sized=False))
kernel("Conv3DBackpropFilter", shape=shaped(1), uses_blas=True)(partial(backprop_filter, rank=5, sized=False))
kernel("Conv3DBackpropFilterV2", shape=sized_by(1, rank=5), uses_blas=True)(
    partial(backprop_filter, rank=5, sized=True)
)
kernel("DepthwiseConv2dNativeBackpropFilter", shape=sized_by(1, rank=4), uses_blas=True)(
    partial(backprop_filter, rank=4, sized=True, depthwise=True)
)


@kernel("Conv", shape=given(), uses_blas=True)
def conv(
    x: Array,
    weights: Array,
    *,
    strides: list[int],
    padding: str,
    explicit_paddings: list[int],
    data_format: str,
    dilations: list[int],
    batch_dims: int,
    groups: int,
) -> Array:
    """Any number of batch dimensions, and one to three spatial ones."""
    rank = x.ndim - batch_dims + 1
    if batch_dims < 0 or not 3 <= rank <= 5:
        raise InvalidArgumentError(f"shape {list(x.shape)} with {batch_dims} batch dimensions has no 1-D to 3-D images")
    require_rank(weights, rank, "filter")
    data_format = {"CHANNELS_FIRST": "NCHW", "CHANNELS_LAST": "NHWC"}.get(data_format, data_format)
    batch = x.shape[:batch_dims]
    images = x.reshape(math.prod(batch), *x.shape[batch_dims:])
    if groups != 1 and groups * weights.shape[-2] != channels_last(images, data_format).shape[-1]:
        raise InvalidArgumentError(
            f"input {list(x.shape)} and filter {list(weights.shape)} do not make {groups} groups"
        )
    out = convolve(
        images,
        weights,
        rank=rank,
        strides=strides,
        padding=padding,
        data_format=data_format,
        dilations=dilations or None,
        explicit_paddings=explicit_paddings,
    )
    return out.reshape(*batch, *out.shape[1:])
