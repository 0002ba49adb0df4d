"""Colour adjustments and conversions.

NumPy is slow along an axis of three, so the work is done on one plane for each channel.
"""

from __future__ import annotations

import math

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.kernels.values import Array, require_rank, widened

_FEW_CHANNELS = 4
_PRIMARIES = np.array([[0], [1 / 3], [2 / 3]])
"""The hues of red, green and blue."""


def _planes(images: Array, min_rank: int) -> Array:
    if images.ndim < min_rank or images.shape[-1] != 3:
        raise InvalidArgumentError(
            f"images must have rank {min_rank} or more and 3 channels, but have shape {list(images.shape)}"
        )
    return widened(np.ascontiguousarray(images.reshape(-1, 3).T))


def _like(images: Array, planes: Array) -> Array:
    if len(planes) > _FEW_CHANNELS:
        return planes.astype(images.dtype, copy=False).T.reshape(images.shape)
    # A transposing copy would run along the channels, which is several times slower.
    return np.stack(list(planes.astype(images.dtype, copy=False)), 1).reshape(images.shape)


def _number(value: Array, name: str) -> float:
    require_rank(value, 0, name)
    return float(value)


def _extremes(rgb: Array) -> tuple[Array, Array, Array]:
    """The least and the greatest channel of each pixel, and their difference."""
    low, high = rgb.min(0), rgb.max(0)
    return low, high, high - low


def _signed_hue(rgb: Array, low: Array, high: Array, spread: Array) -> Array:
    """The hue in [-1/2, 1/2], and 0 for grey."""
    # The distance from red along the edge of the colour hexagon: one sum serves all six sides, with no branches.
    red, green, blue = rgb
    hue = high - red
    hue += green - low
    hue += blue - low
    hue /= spread * 6
    np.fmax(hue, 0, out=hue)
    return np.copysign(hue, green - blue, out=hue)


def _pure_colours(distances: Array) -> Array:
    """The planes of the saturated colour whose hue lies at these distances from the primaries. Overwrites them."""
    np.abs(distances, out=distances)
    distances *= -6
    distances += 2
    return distances.clip(0, 1, out=distances)


@kernel("RGBToHSV", shape=SAME)
def rgb_to_hsv(images: Array) -> Array:
    rgb = _planes(images, 1)
    low, high, spread = _extremes(rgb)
    hue = _signed_hue(rgb, low, high, spread)
    hsv = np.empty_like(rgb)
    np.subtract(hue, np.floor(hue), out=hsv[0])
    np.divide(spread, high, out=hsv[1])
    hsv[1][high <= 0] = 0
    hsv[2] = high
    return _like(images, hsv)


@kernel("HSVToRGB", shape=SAME)
def hsv_to_rgb(images: Array) -> Array:
    hue, saturation, value = _planes(images, 1)
    distances = hue - _PRIMARIES.astype(hue.dtype)
    # A hue outside [0, 1] is not wrapped: it is red.
    np.minimum(hue, 1 - hue, out=distances[0])
    np.maximum(distances[0], 0, out=distances[0])
    rgb = _pure_colours(distances)
    rgb *= saturation
    rgb += 1 - saturation
    rgb *= value
    return _like(images, rgb)


@kernel("AdjustHue", shape=SAME)
def adjust_hue(images: Array, delta: Array) -> Array:
    rgb = _planes(images, 3)
    low, high, spread = _extremes(rgb)
    distances = _signed_hue(rgb, low, high, spread) + (_number(delta, "delta") % 1 - _PRIMARIES).astype(rgb.dtype)
    distances -= np.rint(distances)
    rgb = _pure_colours(distances)
    rgb *= spread
    rgb += low
    return _like(images, rgb)


@kernel("AdjustSaturation", shape=SAME)
def adjust_saturation(images: Array, scale: Array) -> Array:
    rgb = _planes(images, 3)
    _, high, spread = _extremes(rgb)
    # Hue and value stay, so each channel's distance below the greatest is scaled, at most until the least is 0.
    factor = np.fmax(high / spread, 0).clip(0, max(_number(scale, "scale"), 0))
    rgb = rgb - high
    rgb *= factor
    rgb += high
    return _like(images, rgb)


@kernel("AdjustContrastv2", shape=SAME)
def adjust_contrast(images: Array, contrast_factor: Array) -> Array:
    if images.ndim < 3:
        raise InvalidArgumentError(f"images must have rank 3 or more, but have shape {list(images.shape)}")
    factor = _number(contrast_factor, "contrast_factor")
    if not images.size:
        return images
    pixels = math.prod(images.shape[-3:-1])
    planes = images.reshape(-1, pixels, images.shape[-1]).transpose(2, 0, 1).astype(np.float32, order="C")
    means = planes.sum(2, keepdims=True) / np.float32(pixels)
    planes -= means
    planes *= factor
    planes += means
    return _like(images, planes.reshape(len(planes), -1))


@kernel("AdjustContrast", shape=SAME)
def adjust_contrast_within(images: Array, contrast_factor: Array, min_value: Array, max_value: Array) -> Array:
    adjusted = adjust_contrast(images.astype(np.float32, copy=False), contrast_factor)
    return np.maximum(np.minimum(adjusted, _number(max_value, "max_value")), _number(min_value, "min_value"))
