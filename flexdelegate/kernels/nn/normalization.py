"""Ops with a parameter for each channel: bias, batch normalization and local response normalization."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.nn.sliding import channels_last, in_format, require_shape
from flexdelegate.kernels.nn.windows import channel_count, channels_first
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given, shaped
from flexdelegate.kernels.values import Array, require_rank, widened
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand


def _channel_sums(x: Array) -> Array:
    """Sums over all axes but the last."""
    if x.dtype.kind != "f" or not x.flags.c_contiguous or not x.size:
        return x.sum(tuple(range(x.ndim - 1)), x.dtype)
    rows = x.reshape(-1, x.shape[-1])
    return np.ones(len(rows), x.dtype) @ rows  # NumPy's own sum pays for a call on each short row.


def require_per_channel(x: Array, **vectors: Array) -> None:
    for name, vector in vectors.items():
        require_shape(vector, x.shape[-1:], name)


def _require_channels(x: Array) -> None:
    if x.ndim < 2:
        raise InvalidArgumentError(f"the input must have rank 2 or more, but has shape {list(x.shape)}")


@kernel("BiasAdd", "BiasAddV1", shape=SAME)
def bias_add(x: Array, bias: Array, *, data_format: str = "NHWC") -> Array:
    _require_channels(x)
    if channels_first(data_format):
        require_shape(bias, x.shape[1:2], "bias")
        return x + bias.reshape(bias.shape + (1,) * (x.ndim - 2))
    require_shape(bias, x.shape[-1:], "bias")
    return x + bias


def _bias_shape(grad: Operand, *, data_format: str) -> Dims:
    return (channel_count(grad.of_min_rank(2), data_format),)


@kernel("BiasAddGrad", shape=_bias_shape, uses_blas=True)
def bias_add_grad(grad: Array, *, data_format: str) -> Array:
    _require_channels(grad)
    return _channel_sums(channels_last(widened(grad), data_format)).astype(grad.dtype, copy=False)


def _images(x: Array, data_format: str) -> Array:
    if x.ndim not in (4, 5):
        raise InvalidArgumentError(f"x must have rank 4 or 5, but has shape {list(x.shape)}")
    return channels_last(widened(x), data_format)


def _inverse_deviation(variance: Array, epsilon: float) -> Array:
    return np.reciprocal(np.sqrt(variance + epsilon))


def fused_batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    outputs: int,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> tuple[Array, ...]:
    """y, the running mean and variance, and for the gradient the mean and variance that normalized x."""
    images = _images(x, data_format)
    require_per_channel(images, scale=scale, offset=offset)
    if not is_training or exponential_avg_factor != 1:
        require_per_channel(images, mean=mean, variance=variance)
    if not is_training and x.size:  # An empty batch has NaN for its statistics in either mode.
        used_mean, used_variance = mean, variance
        y = images - mean
    else:
        count = math.prod(images.shape[:-1])
        used_mean = _channel_sums(images) / float(count)
        y = images - used_mean
        used_variance = _channel_sums(y * y) / float(count)
        unbiased = used_variance * (count / max(count - 1, 1))
        if exponential_avg_factor == 1:
            mean, variance = used_mean, unbiased
        else:
            mean = (1 - exponential_avg_factor) * mean + exponential_avg_factor * used_mean
            variance = (1 - exponential_avg_factor) * variance + exponential_avg_factor * unbiased
    y *= _inverse_deviation(used_variance, epsilon) * scale
    y += offset
    reserve = np.zeros((), scale.dtype)
    return (in_format(y, data_format, x.dtype), mean, variance, used_mean, used_variance, reserve)[:outputs]


kernel("FusedBatchNorm", "FusedBatchNormV2", shape=shaped(0, 1, 1, 1, 1), uses_blas=True)(
    partial(fused_batch_norm, outputs=5)
)
kernel("FusedBatchNormV3", shape=shaped(0, 1, 1, 1, 1, ()), uses_blas=True)(partial(fused_batch_norm, outputs=6))


@kernel(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    "FusedBatchNormGradV3",
    shape=shaped(0, 2, 2, (0,), (0,)),
    uses_blas=True,
)
def fused_batch_norm_grad(
    grad: Array,
    x: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    reserve: Array | None = None,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> tuple[Array, ...]:
    require_shape(grad, x.shape, "y_backprop")
    images, grad = _images(x, data_format), _images(grad, data_format)
    require_per_channel(images, scale=scale, reserve_space_1=mean, reserve_space_2=variance)
    inverse = _inverse_deviation(variance, epsilon)
    centered = images - mean
    d_offset = _channel_sums(grad)
    d_scale = _channel_sums(grad * centered) * inverse
    if is_training:
        count = float(math.prod(images.shape[:-1]))
        centered *= d_scale * inverse / count
        centered += d_offset / count
        grad = grad - centered
    unused = np.zeros(0, scale.dtype)
    return in_format(grad * (scale * inverse), data_format, x.dtype), d_scale, d_offset, unused, unused


@kernel("BatchNormWithGlobalNormalization", shape=SAME)
def global_batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    beta: Array,
    gamma: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    require_rank(x, 4, "t")
    require_per_channel(x, m=mean, v=variance, beta=beta, gamma=gamma)
    factor = _inverse_deviation(widened(variance), variance_epsilon) * (gamma if scale_after_normalization else 1)
    return ((widened(x) - mean) * factor + beta).astype(x.dtype, copy=False)


@kernel("BatchNormWithGlobalNormalizationGrad", shape=given(), uses_blas=True)
def global_batch_norm_grad(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array,
    grad: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> tuple[Array, ...]:
    require_rank(x, 4, "t")
    require_shape(grad, x.shape, "backprop")
    require_per_channel(x, m=mean, v=variance, gamma=gamma)
    grad = widened(grad)
    inverse = _inverse_deviation(widened(variance), variance_epsilon)
    factor = inverse * gamma if scale_after_normalization else inverse
    d_beta = _channel_sums(grad)
    moment = _channel_sums(grad * (widened(x) - mean))
    d_variance = moment * factor * inverse * inverse * -0.5
    d_gamma = moment * inverse if scale_after_normalization else np.zeros_like(moment)
    return tuple(d.astype(x.dtype, copy=False) for d in (grad * factor, -d_beta * factor, d_variance, d_beta, d_gamma))


def _neighbour_sums(x: Array, radius: int) -> Array:
    """For each channel, the sum over those within `radius` of it."""
    require_rank(x, 4, "input")
    if radius < 0:
        raise InvalidArgumentError(f"depth_radius must not be negative, but is {radius}")
    total = x.copy()
    for shift in range(1, min(radius + 1, x.shape[-1])):
        total[..., shift:] += x[..., :-shift]
        total[..., :-shift] += x[..., shift:]
    return total


@kernel("LRN", shape=SAME)
def lrn(x: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Array:
    wide = widened(x)
    norm = _neighbour_sums(wide * wide, depth_radius) * alpha + bias
    return (wide / norm**beta).astype(x.dtype, copy=False)


@kernel("LRNGrad", shape=SAME)
def lrn_grad(grad: Array, x: Array, y: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Array:
    require_shape(grad, x.shape, "input_grads")
    require_shape(y, x.shape, "output_image")
    wide, grad = widened(x), widened(grad)
    norm = _neighbour_sums(wide * wide, depth_radius) * alpha + bias
    shared = _neighbour_sums(grad * widened(y) / norm, depth_radius)
    return (grad / norm**beta - 2 * alpha * beta * wide * shared).astype(x.dtype, copy=False)
