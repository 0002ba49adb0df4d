"""Floats rounded to the levels that quantization would leave, as used in training."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.image.interpolation import round_half_away
from flexdelegate.kernels.nn.sliding import require_shape
from flexdelegate.kernels.quantization.ranges import Range, scale_to_fit
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given
from flexdelegate.kernels.values import Array, scalar, widened


def nudged(span: Range, num_bits: int, narrow_range: bool) -> tuple[Range, Array, Array]:
    """The range shifted so that zero is a level, the step between levels, and the step's inverse."""
    if not 2 <= num_bits <= 16:
        raise InvalidArgumentError(f"num_bits must be from 2 to 16, not {num_bits}")
    bottom, top = int(narrow_range), (1 << num_bits) - 1
    width = span.high - span.low
    step = width / (top - bottom)
    zero = round_half_away(np.minimum(np.maximum(bottom - span.low / step, bottom), top))
    return Range((bottom - zero) * step, (top - zero) * step), step, (top - bottom) / width


def _attr_range(low: float, high: float) -> Range:
    if not low < high:
        raise InvalidArgumentError(f"min {low} must be less than max {high}")
    return Range(*np.array([[low], [high]], np.float32))


def _input_range(x: Array, low: Array, high: Array, per_channel: bool) -> Range:
    return Range.along(x, max(x.ndim - 1, 0) if per_channel else -1, low, high)


def _is_unset(span: Range) -> Array:
    """A range of [0, 0] marks variables that training has not yet set."""
    return (span.low == 0) & (span.high == 0)


def _fake_quantize(x: Array, span: Range, num_bits: int, narrow_range: bool, divides: bool = False) -> Array:
    (low, high), step, inverse = nudged(span, num_bits, narrow_range)
    out = np.minimum(x, high)
    np.maximum(out, low, out=out)
    out -= low
    if divides:  # Only FakeQuantWithMinMaxVars does, and it shows in how halves are rounded.
        out /= step
    else:
        out *= inverse
    out -= np.floor(0.5 - low * inverse)
    out += 0.5
    np.floor(out, out=out)
    out *= step
    if (unset := _is_unset(span)).any():
        np.copyto(out, 0, where=unset)
    return out.reshape(x.shape)


def _fake_gradients(grad: Array, x: Array, span: Range, num_bits: int, narrow_range: bool) -> list[Array]:
    """`grad` where `x` is within the range, where it is below, and where it is above."""
    require_shape(grad, x.shape, "gradients")
    (low, high), _, _ = nudged(span, num_bits, narrow_range)
    within = (x >= low) & (x <= high) | _is_unset(span)
    return [(grad * mask).reshape(x.shape) for mask in (within, x < low, x > high)]


@kernel("FakeQuantWithMinMaxArgs", shape=SAME)
def fake_quant_with_args(x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Array:
    return _fake_quantize(x, _attr_range(min, max), num_bits, narrow_range)


@kernel("FakeQuantWithMinMaxArgsGradient", shape=SAME)
def fake_quant_with_args_grad(
    grad: Array, x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Array:
    return _fake_gradients(grad, x, _attr_range(min, max), num_bits, narrow_range)[0]


def fake_quant(x: Array, low: Array, high: Array, *, per_channel: bool, num_bits: int, narrow_range: bool) -> Array:
    return _fake_quantize(x, _input_range(x, low, high, per_channel), num_bits, narrow_range, divides=not per_channel)


def fake_quant_grad(
    grad: Array, x: Array, low: Array, high: Array, *, per_channel: bool, num_bits: int, narrow_range: bool
) -> tuple[Array, Array, Array]:
    within, below, above = _fake_gradients(grad, x, _input_range(x, low, high, per_channel), num_bits, narrow_range)
    axes = tuple(range(x.ndim - 1 if per_channel else x.ndim))
    return within, below.sum(axes), above.sum(axes)


kernel("FakeQuantWithMinMaxVars", shape=SAME)(partial(fake_quant, per_channel=False))
kernel("FakeQuantWithMinMaxVarsPerChannel", shape=SAME)(partial(fake_quant, per_channel=True))
kernel("FakeQuantWithMinMaxVarsGradient", shape=given())(partial(fake_quant_grad, per_channel=False))
kernel("FakeQuantWithMinMaxVarsPerChannelGradient", shape=given())(partial(fake_quant_grad, per_channel=True))


def _round_half_up(x: Array) -> Array:
    whole = np.floor(x)
    return whole + (x - whole >= 0.5)


_ROUNDING: dict[str, Callable[[Array], Array]] = {"HALF_TO_EVEN": np.rint, "HALF_UP": _round_half_up}


def _range_of_values(x: Array, axis: int) -> Range:
    if not -1 <= axis < x.ndim:
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {x.ndim}")
    axes = tuple(other for other in range(x.ndim) if other != axis)
    return Range.along(x, axis, x.min(axes, initial=np.inf), x.max(axes, initial=-np.inf))


@kernel("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", shape=SAME)
def quantize_and_dequantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Array:
    if not 0 < num_bits < (62 if signed_input else 63):
        raise InvalidArgumentError(f"num_bits {num_bits} is out of range")
    if round_mode not in _ROUNDING:
        raise InvalidArgumentError(f"round_mode must be HALF_TO_EVEN or HALF_UP, not {round_mode!r}")
    wide = widened(x)
    span = Range.along(x, axis, widened(low), widened(high)).ordered() if range_given else _range_of_values(wide, axis)
    if signed_input:
        top = 2.0 ** (num_bits - 1) - 1
        bottom = -top if narrow_range else -top - 1
    else:
        top, bottom = 2.0**num_bits - 1, 0
    from_low, from_high = scale_to_fit(span, bottom, top)
    low_decides = from_low < from_high
    step = np.where(low_decides, span.low / bottom, span.high / top)
    if range_given:
        wide = np.minimum(wide, np.where(low_decides, top * step, span.high))
        wide = np.maximum(wide, np.where(low_decides, span.low, bottom * step))
    levels = _ROUNDING[round_mode](wide * np.minimum(from_low, from_high))
    return (levels * step).reshape(x.shape).astype(x.dtype, copy=False)


@kernel("QuantizeAndDequantizeV3", shape=SAME)
def quantize_and_dequantize_v3(
    x: Array,
    low: Array,
    high: Array,
    num_bits: Array,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
) -> Array:
    return quantize_and_dequantize(
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=scalar(num_bits, "num_bits"),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


@kernel("QuantizeAndDequantize", shape=SAME)
def quantize_and_dequantize_v1(
    x: Array, *, signed_input: bool, num_bits: int, range_given: bool, input_min: float, input_max: float
) -> Array:
    low, high = np.array(input_min, x.dtype), np.array(input_max, x.dtype)
    return quantize_and_dequantize(x, low, high, signed_input=signed_input, num_bits=num_bits, range_given=range_given)


@kernel("QuantizeAndDequantizeV4Grad", shape=given())
def quantize_and_dequantize_grad(grad: Array, x: Array, low: Array, high: Array, *, axis: int) -> tuple[Array, ...]:
    require_shape(grad, x.shape, "gradients")
    span = Range.along(x, axis, low, high)
    within = ((x >= span.low) & (x <= span.high)).reshape(x.shape)
    return grad * within.astype(grad.dtype), np.zeros_like(low), np.zeros_like(high)
