"""From floats to quantized tensors and back, and from 32 bits to 8."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.image.interpolation import round_half_away
from flexdelegate.kernels.quantization.ranges import (
    Quantized,
    Range,
    as_int64,
    level_bounds,
    require_dtype,
    saturated,
    scale_to_fit,
)
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given
from flexdelegate.kernels.values import Array
from flexdelegate.protos.dtypes import DType

_ROUNDING: dict[str, Callable[[Array], Array]] = {"HALF_AWAY_FROM_ZERO": round_half_away, "HALF_TO_EVEN": np.rint}
_FRACTION_BITS = 16


def _unknown(mode: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"mode must be MIN_COMBINED, MIN_FIRST or SCALED, not {mode!r}")


@kernel("QuantizeV2", shape=given())
def quantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> Quantized:
    if round_mode not in _ROUNDING or (round_mode == "HALF_TO_EVEN" and mode != "SCALED"):
        raise InvalidArgumentError(f"round_mode {round_mode!r} cannot be used with mode {mode!r}")
    low, high = Range.along(x, axis, low, high).ordered()
    least = np.maximum(np.maximum(abs(low), abs(high)), 1) * ensure_minimum_range
    low = np.minimum(low, 0)
    high = np.maximum(np.maximum(high, low + least), 0)
    bottom, top = level_bounds(T)
    if mode == "MIN_FIRST":
        levels = Range(low, high).quantize(x, T)
    elif mode == "MIN_COMBINED":
        scale = ((top - bottom) / (high - low).astype(np.float64)).astype(np.float32)
        above = (np.clip(x, low, high) - low) * scale
        levels = round_half_away(above + bottom) if bottom else np.trunc(above + 0.5)
    elif mode == "SCALED":
        bottom += narrow_range
        scale = np.minimum(*scale_to_fit(Range(low, high), bottom, top))
        low, high = bottom / scale, top / scale
        levels = _ROUNDING[round_mode](np.clip(x, low, high) * scale)
    else:
        raise _unknown(mode)
    shape = () if low.size == 1 else (-1,)
    return saturated(levels.astype(np.float64), T).reshape(x.shape), low.reshape(shape), high.reshape(shape)


@kernel("Dequantize", shape=SAME)
def dequantize(
    levels: Array, low: Array, high: Array, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Array:
    low, high = span = Range.along(levels, axis, low, high)
    bottom, top = level_bounds(levels.dtype)
    if mode == "MIN_FIRST":
        x = span.dequantize(levels)
    elif mode == "MIN_COMBINED":
        x = (np.atleast_1d(levels).astype(np.float32) - bottom) * ((high - low) / (top - bottom)) + low
    elif mode == "SCALED":
        lowest = bottom + 1 if narrow_range else bottom
        x = levels.astype(np.float32) * (np.maximum(low / lowest, high / top) if bottom else high / top)
    else:
        raise _unknown(mode)
    return x.reshape(levels.shape).astype(dtype, copy=False)


def _narrowed(levels: Array, old: Range, new: Range, out_type: DType) -> Quantized:
    """From qint32 to quint8, in TensorFlow's fixed-point arithmetic."""
    require_dtype(levels.dtype, np.int32, "the input")
    require_dtype(out_type, np.uint8, "out_type")
    one = 2.0**_FRACTION_BITS
    width = (new.high - new.low).astype(np.float64)
    if not width:
        return new.with_levels(np.zeros(levels.shape, np.uint8))
    factor = (255 * one * (old.high - old.low).astype(np.float64) / width).astype(np.int64)
    centre = ((old.low + old.high) / 2 * (255 / width).astype(np.float32) * one).astype(np.int64)
    start = round_half_away(one * 255 * new.low.astype(np.float64) / width).astype(np.int64)
    fixed = (as_int64(levels) * factor >> 32) + (centre - start + int(one / 2))
    return new.with_levels(saturated(fixed >> _FRACTION_BITS, np.uint8).reshape(levels.shape))


@kernel("Requantize", shape=given())
def requantize(
    levels: Array, low: Array, high: Array, new_low: Array, new_high: Array, *, out_type: DType
) -> Quantized:
    new = Range.of(new_low, new_high).ordered()
    if new.low > 0:
        raise InvalidArgumentError(f"requested_output_min must not be positive, but is {new_low}")
    return _narrowed(levels, Range.of(low, high), new, out_type)


def _used_range(levels: Array, span: Range) -> Range:
    """The part of a range that the levels take up, stretched down to zero."""
    bottom, top = level_bounds(levels.dtype)
    low, high = span.value_of(np.array([[levels.min(initial=int(top))], [levels.max(initial=int(bottom))]]))
    return Range(np.minimum(low, 0), high)


@kernel("RequantizationRange", shape=given())
def requantization_range(levels: Array, low: Array, high: Array) -> tuple[Array, ...]:
    return _used_range(levels, Range.of(low, high)).with_levels(levels)[1:]


@kernel("QuantizeDownAndShrinkRange", shape=given())
def quantize_down(levels: Array, low: Array, high: Array, *, out_type: DType) -> Quantized:
    span = Range.of(low, high)
    return _narrowed(levels, span, _used_range(levels, span), out_type)
