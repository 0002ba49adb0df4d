"""Which input positions, with which weights, make each output position along one axis of a resize.

The tables are pure functions of sizes and attributes. They are cached, so callers must not write to them.
Coordinates are computed in float32, as TensorFlow computes them: float64 would now and then choose other pixels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.values import Array

_BAND_OUTPUTS = 16
BICUBIC_STEPS = 1024
_table = lru_cache(maxsize=64)


@dataclass(frozen=True, eq=False)
class Taps:
    """Output i is the sum over k of `weights[i, k] * input[indices[i, k]]`, where `used[i, k]`.

    Every index is in range, and an unused tap has weight 0.
    """

    size: int
    indices: Array
    weights: Array
    used: Array

    def matrix(self, outputs: slice = slice(None), start: int = 0, stop: int | None = None) -> Array:
        """The weights as an [outputs, inputs] matrix, or the part of it that holds all taps of some outputs."""
        indices = self.indices[outputs] - start
        dense = np.zeros((len(indices), (self.size if stop is None else stop) - start), np.float32)
        np.add.at(dense, (np.arange(len(indices))[:, None], indices), self.weights[outputs])
        return dense

    @cached_property
    def bands(self) -> list[tuple[slice, slice, Array]]:
        """The matrix without most of its zeros: (outputs, inputs, block) for each run of outputs."""
        bands = []
        for first in range(0, len(self.indices), _BAND_OUTPUTS):
            outputs = slice(first, first + _BAND_OUTPUTS)
            start, stop = int(self.indices[outputs].min()), int(self.indices[outputs].max()) + 1
            bands.append((outputs, slice(start, stop), self.matrix(outputs, start, stop)))
        return bands


def _taps(size: int, indices: Array, weights: Array, used: Array | bool = True) -> Taps:
    clamped = np.clip(indices, 0, size - 1).astype(np.intp)
    return Taps(size, clamped, np.where(used, weights, 0).astype(np.float32), np.broadcast_to(used, indices.shape))


def _runs(first: Array, length: int) -> Array:
    limits.checked_shape((len(first), length), 8)
    return first[:, None] + np.arange(length, dtype=np.float32)


def _normalized(weights: Array) -> Array:
    total = weights.sum(axis=1, keepdims=True)
    return np.divide(weights, total, out=np.zeros_like(weights), where=abs(total) >= 1000 * np.finfo(np.float32).tiny)


def _step(size: int, new_size: int, align_corners: bool, half_pixel_centers: bool = False) -> np.float32:
    if align_corners and half_pixel_centers:
        raise InvalidArgumentError("align_corners and half_pixel_centers cannot both be true")
    ends = int(align_corners and min(size, new_size) > 1)
    return np.float32(size - ends) / np.float32(new_size - ends)


def _sources(size: int, new_size: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    step = _step(size, new_size, align_corners, half_pixel_centers)
    positions = np.arange(new_size, dtype=np.float32)
    return (positions + 0.5) * step - 0.5 if half_pixel_centers else positions * step


def round_half_away(x: Array) -> Array:
    """C's `round`; NumPy's takes halves to the even neighbour."""
    whole = np.trunc(x)
    return whole + np.trunc((x - whole) * 2)


@_table
def nearest_indices(size: int, new_size: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    positions = np.arange(new_size, dtype=np.float32) + (0.5 if half_pixel_centers else 0)
    sources = positions * _step(size, new_size, align_corners, half_pixel_centers)
    return np.minimum((round_half_away(sources) if align_corners else sources).astype(np.intp), size - 1)


@_table
def bilinear_taps(size: int, new_size: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    sources = _sources(size, new_size, align_corners, half_pixel_centers)
    below = np.floor(sources)
    fraction = sources - below
    return _taps(size, np.stack([below, np.ceil(sources)], 1), np.stack([1 - fraction, fraction], 1))


def _cubic(a: float, x: Array) -> Array:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))


@_table
def bicubic_taps(size: int, new_size: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    sources = _sources(size, new_size, align_corners, half_pixel_centers)
    below = np.floor(sources)
    # TensorFlow reads its weights from a table, which rounds the position.
    fraction = np.rint((sources - below) * BICUBIC_STEPS) / BICUBIC_STEPS
    indices = _runs(below - 1, 4)
    distances = abs(np.arange(-1, 3) - fraction[:, None])
    if half_pixel_centers:
        return _taps(size, indices, _normalized(_cubic(-0.5, distances) * ((indices >= 0) & (indices < size))))
    return _taps(size, indices, _cubic(-0.75, distances))


@_table
def area_taps(size: int, new_size: int, align_corners: bool) -> Taps:
    step = _step(size, new_size, align_corners)
    edges = np.arange(new_size + 1, dtype=np.float32) * step
    start, stop = edges[:-1, None], edges[1:, None]
    indices = _runs(np.floor(edges[:-1]), math.ceil(step) + 2)
    covered = np.minimum(indices + 1, stop) - np.maximum(indices, start)
    covered = np.where((indices < start) & (indices + 1 > stop), step, covered)
    return _taps(size, indices, covered / step, indices < stop)


def _lanczos(radius: int, x: Array) -> Array:
    return np.where(x > radius, 0, np.where(x <= 1e-3, 1, np.sinc(x) * np.sinc(x / radius)))


def _mitchell(x: Array) -> Array:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, near, np.where(x < 2, far, 0))


# The radius of each filter, and its weight at a distance.
_FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "lanczos1": (1, partial(_lanczos, 1)),
    "lanczos3": (3, partial(_lanczos, 3)),
    "lanczos5": (5, partial(_lanczos, 5)),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (np.sign(0.5 - x) + 1) / 2),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, partial(_cubic, -0.5)),
    "mitchellcubic": (2, _mitchell),
}


@_table
def filter_taps(size: int, new_size: int, scale: float, translation: float, kernel_type: str, antialias: bool) -> Taps:
    """The taps of ScaleAndTranslate."""
    if kernel_type.lower() not in _FILTERS:
        raise InvalidArgumentError(f"kernel_type {kernel_type!r} is not one of {', '.join(_FILTERS)}")
    if not (0 < scale < math.inf and math.isfinite(translation)):
        raise InvalidArgumentError(f"scale {scale} must be positive, and it and translation {translation} finite")
    radius, weigh = _FILTERS[kernel_type.lower()]
    step = np.float32(1 / scale)
    stretch = np.float32(max(1 / scale, 1) if antialias else 1)
    reach = np.float32(radius) * stretch
    centres = (np.arange(new_size, dtype=np.float32) + 0.5) * step - step * np.float32(translation)
    first = np.clip(np.ceil(centres - reach - 0.5), 0, size - 1)
    last = np.clip(np.floor(centres + reach - 0.5), 0, size - 1)
    indices = _runs(first, int(np.minimum(2 * np.ceil(reach) + 1, size)))
    used = (indices <= last[:, None]) & ((centres >= 0) & (centres <= size))[:, None]
    distances = abs((indices + 0.5 - centres[:, None]) * (np.float32(1) / stretch))
    return _taps(size, indices, _normalized(np.where(used, weigh(distances), 0)), used)
