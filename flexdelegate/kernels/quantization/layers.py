"""Ops whose result has the quantized type of their input."""

from __future__ import annotations

from functools import partial

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.joining import concat
from flexdelegate.kernels.array.shapes import reshape
from flexdelegate.kernels.image.interpolation import bilinear_taps
from flexdelegate.kernels.image.resize import height_and_width, resize_bilinear
from flexdelegate.kernels.math.elementwise import truncating_divide
from flexdelegate.kernels.nn.pooling import max_pool, window_counts
from flexdelegate.kernels.nn.sliding import reduce_windows
from flexdelegate.kernels.nn.windows import pool_window
from flexdelegate.kernels.quantization.ranges import Quantized, Range, as_int64, require_dtype
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given, shaped
from flexdelegate.kernels.values import Array, plain, require_rank
from flexdelegate.protos.dtypes import DType


def relu(x: Array, low: Array, high: Array, *, cap: float | None, out_type: DType) -> Quantized:
    require_dtype(out_type, x.dtype.type, "out_type")
    span = Range.of(low, high)
    out = np.maximum(x, span.level_of(0, x.dtype)[0])
    return span.with_levels(out if cap is None else np.minimum(out, span.level_of(cap, x.dtype)[0]))


kernel("QuantizedRelu", shape=given())(partial(relu, cap=None))
kernel("QuantizedRelu6", shape=given())(partial(relu, cap=6))


@kernel("QuantizedReshape", shape=given("shape"))
def quantized_reshape(x: Array, shape: Array, low: Array, high: Array) -> Quantized:
    return Range.of(low, high).with_levels(plain(reshape(x, shape)))


@kernel("QuantizedConcat", shape=given("axis"))
def quantized_concat(axis: Array, values: list[Array], lows: list[Array], highs: list[Array]) -> Quantized:
    ranges = [Range.of(low, high) for low, high in zip(lows, highs)]
    span = Range(np.min([old.low for old in ranges], axis=0, initial=0), np.max([old.high for old in ranges], axis=0))
    if values[0].dtype.kind == "i":
        span = Range.around_zero(span)
    parts = [x if old == span else span.quantize(old.dequantize(x), x.dtype) for x, old in zip(values, ranges)]
    return span.with_levels(concat(axis, parts))


@kernel("QuantizedMaxPool", shape=given())
def quantized_max_pool(
    x: Array, low: Array, high: Array, *, ksize: list[int], strides: list[int], padding: str
) -> Quantized:
    return Range.of(low, high).with_levels(
        max_pool(x, ksize=ksize, strides=strides, padding=padding, data_format="NHWC")
    )


@kernel("QuantizedAvgPool", shape=given())
def quantized_avg_pool(
    x: Array, low: Array, high: Array, *, ksize: list[int], strides: list[int], padding: str
) -> Quantized:
    window = pool_window(x.shape, ksize, strides, padding)
    total = reduce_windows(x.astype(np.int64), window, np.add, 0)
    return Range.of(low, high).with_levels(truncating_divide(total, np.asarray(window_counts(window))).astype(x.dtype))


@kernel("QuantizedInstanceNorm", shape=shaped(0, (), ()))
def instance_norm(
    x: Array,
    low: Array,
    high: Array,
    *,
    output_range_given: bool,
    given_y_min: float,
    given_y_max: float,
    variance_epsilon: float,
    min_separation: float,
) -> Quantized:
    require_rank(x, 4, "x")
    span = Range.of(low, high)
    if not span.low < span.high or (output_range_given and not given_y_min < given_y_max):
        raise InvalidArgumentError("x_min must be less than x_max, and given_y_min less than given_y_max")
    count = x.shape[1] * x.shape[2]
    y = x.astype(np.float32)
    y = (y - y.sum((1, 2), keepdims=True) / float(count)) * span.step(x.dtype)
    y *= 1 / np.sqrt((y * y).sum((1, 2), keepdims=True) / float(count) + variance_epsilon)
    ends = (given_y_min, given_y_max) if output_range_given else (y.min(initial=np.inf), y.max(initial=-np.inf))
    low, high = np.array(ends, np.float32).reshape(2, 1)
    span = Range(low, low + min_separation if high - low < min_separation else high)
    return span.with_levels(span.quantize(y, x.dtype))


@kernel("QuantizedResizeBilinear", shape=given("size"))
def quantized_resize(
    x: Array, size: Array, low: Array, high: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Quantized:
    span = Range.of(low, high)
    if x.dtype.kind == "f":
        return span.with_levels(
            resize_bilinear(x, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)
        )
    require_rank(x, 4, "images")
    if 0 in x.shape[1:]:
        raise InvalidArgumentError(f"images of shape {list(x.shape)} have no pixels to resize")
    new_size = height_and_width(size, "size")
    limits.checked_shape((max(len(x), 1), *map(max, new_size, x.shape[1:]), x.shape[3]), 8)
    rows, columns = (bilinear_taps(*axis, align_corners, half_pixel_centers) for axis in zip(x.shape[1:], new_size))
    if new_size == x.shape[1:3]:
        return span.with_levels(x)
    # TensorFlow interpolates levels in fixed point, with the most fraction bits that its integers can spare.
    one = np.array(1 << (7 if x.itemsize == 1 else 30))
    down, across = ((taps.weights[:, 1:].astype(np.float64) * one).astype(np.int64) for taps in (rows, columns))
    left, right = (as_int64(x.take(side, 2)) for side in columns.indices.T)
    lines = left * one + (right - left) * across
    top, bottom = (lines.take(side, 1) for side in rows.indices.T)
    fixed = top + truncating_divide(bottom - top, one) * down[..., None]
    return span.with_levels(truncating_divide(fixed + one // 2, one).astype(x.dtype))
