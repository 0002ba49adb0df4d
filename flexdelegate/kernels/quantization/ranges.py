"""The float range that a quantized tensor stands for, and the ways between the two.

TensorFlow converts single values in float64 and whole tensors in float32, and the two can differ by a level, so both
are here. The order and precision of each step decide the last bit.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.image.interpolation import round_half_away
from flexdelegate.kernels.values import Array

Quantized = tuple[Array, Array, Array]
"""Levels, and the floats that the lowest and the highest level stand for."""

_BELOW_INT32_MAX = 2147483520.0  # The last float32 that an int32 holds.


def level_bounds(dtype: Any) -> tuple[float, float]:
    """The lowest and the highest level. They are floats because NumPy 1 widens float32 that meets a large int."""
    if np.dtype(dtype).kind not in "iu":
        raise UnimplementedError(f"{np.dtype(dtype)} is not a quantized type")
    info = np.iinfo(np.dtype(dtype))
    return float(info.min), float(info.max)


def require_dtype(dtype: Any, wanted: type, name: str) -> None:
    if np.dtype(dtype) != wanted:
        raise UnimplementedError(f"{name} must be q{np.dtype(wanted)}, not q{np.dtype(dtype)}")


class Range(NamedTuple):
    """Neither bound is 0-D, since NumPy 1 would widen it to float64 on meeting a Python number."""

    low: Array
    high: Array

    @staticmethod
    def of(low: Array, high: Array) -> Range:
        if low.size != 1 or high.size != 1:
            raise InvalidArgumentError(
                f"a range needs two scalars, not shapes {list(low.shape)} and {list(high.shape)}"
            )
        return Range(low.reshape(1), high.reshape(1))

    @staticmethod
    def along(x: Array, axis: int, low: Array, high: Array) -> Range:
        """A range for each slice of `x` along an axis, which broadcasts against it. Axis -1 means one for all."""
        if axis == -1:
            return Range.of(low, high)
        if not 0 <= axis < x.ndim or not low.shape == high.shape == (x.shape[axis],):
            raise InvalidArgumentError(
                f"ranges of shapes {list(low.shape)} and {list(high.shape)} do not match axis {axis} of {list(x.shape)}"
            )
        shape = low.shape + (1,) * (x.ndim - axis - 1)
        return Range(low.reshape(shape), high.reshape(shape))

    @staticmethod
    def around_zero(*ranges: Range, headroom: float = 1.0) -> Range:
        """The symmetric range that holds the others, `headroom` times over."""
        reach = np.abs(ranges).max(axis=(0, 1)) * headroom
        return Range(-reach, reach)

    def ordered(self) -> Range:
        if (self.low > self.high).any():
            raise InvalidArgumentError(f"the minimum {self.low.ravel()} is above the maximum {self.high.ravel()}")
        return self

    def with_levels(self, levels: Array) -> Quantized:
        return levels, self.low.reshape(()), self.high.reshape(())

    def _width(self) -> Array:
        return (self.high - self.low).astype(np.float64)

    def step(self, dtype: Any) -> Array:
        """The distance from one level to the next."""
        bottom, top = level_bounds(dtype)
        return (self._width() / (top - bottom)).astype(np.float32)

    def dequantize(self, levels: Array) -> Array:
        step = self.step(levels.dtype)
        start = np.where(self.low == self.high, self.low, round_half_away(self.low / step) * step)
        start -= level_bounds(levels.dtype)[0] * step
        return (start + levels.astype(np.float32) * step).reshape(levels.shape)

    def quantize(self, x: Array, dtype: Any) -> Array:
        bottom, top = level_bounds(dtype)
        scale = np.where(self.low == self.high, 0, (top - bottom) / self._width()).astype(np.float32)
        levels = round_half_away(x * scale) - (round_half_away(self.low * scale) - bottom)
        return np.fmin(np.fmax(levels, bottom), min(top, _BELOW_INT32_MAX)).astype(dtype).reshape(x.shape)

    def _padded_width(self, dtype: Any) -> tuple[float, Array]:
        """The number of levels, and the width of that many steps."""
        bottom, top = level_bounds(dtype)
        return top - bottom + 1, self._width() * ((top - bottom + 1) / (top - bottom))

    def value_of(self, levels: Array) -> Array:
        """`dequantize` in float64. The result is at least 1-D."""
        count, width = self._padded_width(levels.dtype)
        step = (width / count).astype(np.float32)
        above = (as_int64(levels) - level_bounds(levels.dtype)[0]) * (width / count)
        values = round_half_away(self.low / step) * step + above
        return np.where(self.low == self.high, self.low, values).astype(np.float32)

    def unclamped_level_of(self, x: Array | float, dtype: Any) -> Array:
        """`quantize` in float64, to int64 levels that may lie outside the type. The result is at least 1-D."""
        count, width = self._padded_width(dtype)
        scale = count / width
        above = round_half_away(x * scale) - round_half_away(self.low * scale)
        return (np.where(self.low == self.high, 0, above) + level_bounds(dtype)[0]).astype(np.int64)

    def level_of(self, x: Array | float, dtype: Any) -> Array:
        return saturated(self.unclamped_level_of(x, dtype), dtype)


def as_int64(levels: Array) -> Array:
    """TensorFlow's qint32 widens only by way of float32, which rounds it."""
    return levels.astype(np.float32).astype(np.int64)


def saturated(levels: Array, dtype: Any) -> Array:
    return np.clip(levels, *level_bounds(dtype)).astype(dtype)


def scale_to_fit(span: Range, bottom: float, top: float) -> tuple[Array, Array]:
    """For each end of a range, the factor that takes it to the last level on its side of zero, or a huge one."""
    huge = np.finfo(span.low.dtype).max
    return np.where(bottom * span.low > 0, bottom / span.low, huge), np.where(
        top * span.high > 0, top / span.high, huge
    )
