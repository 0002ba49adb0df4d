"""Sums and products of quint8 tensors, which give qint32."""

from __future__ import annotations

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.elementwise import truncating_divide
from flexdelegate.kernels.math.matmul import mat_mul
from flexdelegate.kernels.nn.convolution import convolve
from flexdelegate.kernels.nn.normalization import bias_add, require_per_channel
from flexdelegate.kernels.nn.windows import centred
from flexdelegate.kernels.quantization.ranges import Quantized, Range, level_bounds, require_dtype, saturated
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.protos.dtypes import DType


def _ranges(x: Array, y: Array, bounds: tuple[Array, ...], out_type: DType) -> tuple[Range, Range]:
    require_dtype(x.dtype, np.uint8, "the first operand")
    require_dtype(y.dtype, np.uint8, "the second operand")
    require_dtype(out_type, np.int32, "the output")
    return Range.of(*bounds[:2]), Range.of(*bounds[2:])


def _factors(x: Array, y: Array, bounds: tuple[Array, ...], out_type: DType) -> tuple[Array, Array, Range]:
    """Each operand less the level of zero, and the range of their product. In float64, BLAS is exact on them."""
    x_range, y_range = _ranges(x, y, bounds, out_type)
    step = x_range.step(x.dtype) * y_range.step(y.dtype)
    bottom, top = level_bounds(np.int32)
    x_zero, y_zero = (span.unclamped_level_of(0, np.uint8).item() for span in (x_range, y_range))
    return x.astype(np.float64) - x_zero, y.astype(np.float64) - y_zero, Range(step * bottom, step * top)


def _wrapped(total: Array) -> Array:
    return total.astype(np.int64).astype(np.int32)


def _require_broadcast(x: Array, y: Array) -> None:
    if any(a != b and 1 not in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1])):
        raise InvalidArgumentError(f"shapes {list(x.shape)} and {list(y.shape)} do not broadcast")


@kernel("QuantizedMul", shape=given())
def multiply(x: Array, y: Array, *bounds: Array, Toutput: DType) -> Quantized:
    _require_broadcast(x, y)
    x, y, span = _factors(x, y, bounds, Toutput)
    return span.with_levels(_wrapped(x * y))


@kernel("QuantizedMatMul", shape=given(), ignores=("Tactivation",), uses_blas=True)
def matmul(a: Array, b: Array, *bounds: Array, Toutput: DType, transpose_a: bool, transpose_b: bool) -> Quantized:
    a, b, span = _factors(a, b, bounds, Toutput)
    return span.with_levels(_wrapped(mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)))


@kernel("QuantizedConv2D", shape=given(), uses_blas=True)
def conv(
    x: Array, weights: Array, *bounds: Array, out_type: DType, strides: list[int], padding: str, dilations: list[int]
) -> Quantized:
    x, weights, span = _factors(x, weights, bounds, out_type)
    return span.with_levels(
        _wrapped(convolve(x, weights, rank=4, strides=strides, padding=padding, dilations=dilations, place=centred))
    )


def _stretched(levels: Array, old: Range, new: Range) -> Array:
    """From quint8 to qint32, along the line through the first two levels."""
    first, second = new.unclamped_level_of(old.value_of(np.array([0, 1], np.uint8)), np.int32)
    return saturated(first + np.arange(256) * (second - first), np.int32).take(levels)


@kernel("QuantizedAdd", shape=given())
def add(x: Array, y: Array, *bounds: Array, Toutput: DType) -> Quantized:
    _require_broadcast(x, y)
    ranges = _ranges(x, y, bounds, Toutput)
    span = Range.around_zero(*ranges, headroom=2.0**14)
    terms = [_stretched(levels, old, span) for levels, old in zip((x, y), ranges)]
    if x.size == 1 or y.size == 1:  # TensorFlow converts a lone operand exactly.
        which = int(x.size != 1)
        lone = (x, y)[which]
        terms[which] = span.level_of(ranges[which].value_of(lone), np.int32).reshape(lone.shape)
    return span.with_levels(np.add(*terms))


@kernel("QuantizedBiasAdd", shape=given())
def add_bias(x: Array, bias: Array, *bounds: Array, out_type: DType) -> Quantized:
    require_dtype(out_type, np.int32, "the output")
    ranges = Range.of(*bounds[:2]), Range.of(*bounds[2:])
    span = Range.around_zero(*ranges, headroom=2.0**17)
    x, bias = (span.quantize(old.dequantize(levels), np.int32) for levels, old in zip((x, bias), ranges))
    return span.with_levels(bias_add(x, bias + span.level_of(0, np.int32)))


@kernel("QuantizedBatchNormWithGlobalNormalization", shape=given())
def batch_norm(*inputs: Array, out_type: DType, variance_epsilon: float, scale_after_normalization: bool) -> Quantized:
    """The inputs are t, m, v, beta and gamma, each followed by its range."""
    require_dtype(out_type, np.int32, "the output")
    require_rank(inputs[0], 4, "t")
    require_per_channel(inputs[0], **dict(zip(("m", "v", "beta", "gamma"), inputs[3::3])))
    x, mean, variance, beta, gamma = (
        Range.of(low, high).value_of(levels) for levels, low, high in zip(inputs[::3], inputs[1::3], inputs[2::3])
    )
    scale = 1 / np.sqrt(variance + variance_epsilon) * (gamma if scale_after_normalization else 1)
    span = Range(*np.array([[-(1 << 20)], [1 << 20]], np.float32))
    x, scale, offset, one = (span.level_of(values, np.int32) for values in (x, scale, beta - mean * scale, 1))
    return span.with_levels(truncating_divide(x * scale, one) + offset)
