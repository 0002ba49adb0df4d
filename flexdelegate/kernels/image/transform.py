"""Projective transforms of images."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.image.interpolation import round_half_away
from flexdelegate.kernels.image.resize import height_and_width
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.values import Array, require_rank, scalar
from flexdelegate.protos.dtypes import DType


def _reflect(x: Array, size: int) -> Array:
    period = np.float32(2 * size)
    x = x - period * np.trunc(x / period)
    before = np.where(x < -size, x + period, -x - 1)
    return np.where(x < 0, before, np.where(x >= size, period - x - 1, x))


def _wrap(x: Array, size: int) -> Array:
    # TensorFlow counts the laps in steps of size - 1, but takes them away in steps of size.
    laps = np.trunc(x / np.float32(max(size - 1, 1)))
    return x - np.float32(size) * np.where(x < 0, laps - 1, laps * (x > size - 1))


_FOLDS: dict[str, Callable[[Array, int], Array]] = {"REFLECT": _reflect, "WRAP": _wrap, "NEAREST": lambda x, size: x}


@kernel("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", shape=given("output_shape"))
def image_projective_transform(
    images: Array,
    transforms: Array,
    output_shape: Array,
    fill_value: Array | None = None,
    *,
    dtype: DType,
    interpolation: str,
    fill_mode: str,
) -> Array:
    require_rank(images, 4, "images")
    batch, height, width, channels = images.shape
    if transforms.shape not in ((1, 8), (batch, 8)):
        raise InvalidArgumentError(f"transforms must have shape [1 or {batch}, 8], but has {list(transforms.shape)}")
    if interpolation not in ("NEAREST", "BILINEAR") or fill_mode not in ("CONSTANT", *_FOLDS):
        raise InvalidArgumentError(f"interpolation {interpolation!r} or fill_mode {fill_mode!r} is unknown")
    size = height_and_width(output_shape, "output_shape")
    limits.checked_shape((max(batch, 1), *size, max(channels, 1)), 8)
    fill = np.float32(0 if fill_value is None else scalar(fill_value, "fill_value")).astype(dtype)

    t = transforms.T[:, :, None, None]
    across, down = np.arange(size[1], dtype=np.float32), np.arange(size[0], dtype=np.float32)[:, None]
    projection = t[6] * across + t[7] * down + 1
    x, y = ((t[i] * across + t[i + 1] * down + t[i + 2]) / projection for i in (0, 3))
    if fold := _FOLDS.get(fill_mode):
        x, y = np.clip(fold(x, width), 0, width - 1), np.clip(fold(y, height), 0, height - 1)

    # With a border of the fill value, clamping does the work of a test for every pixel read.
    padded = np.full((batch, height + 2, width + 2, channels), fill, dtype)
    padded[:, 1:-1, 1:-1] = images
    pixels = padded.reshape(batch * (height + 2) * (width + 2), channels)
    origins = (np.arange(batch) * (height + 2) * (width + 2) + width + 3)[:, None, None]

    def read(row: Array, column: Array) -> Array:
        row, column = (np.fmin(np.fmax(at, -1), end).astype(np.intp) for at, end in ((row, height), (column, width)))
        return pixels.take(origins + row * (width + 2) + column, 0)

    def blend(at: Array, value_at: Callable[[Array], Array]) -> Array:
        below = np.floor(at)
        low, high = (value_at(side).astype(np.float32, copy=False) for side in (below, below + 1))
        return (below + 1 - at)[..., None] * low + (at - below)[..., None] * high

    if interpolation == "NEAREST":
        result = read(round_half_away(y), round_half_away(x))
    else:
        result = blend(y, lambda row: blend(x, lambda column: read(row, column))).astype(dtype, copy=False)
    if not projection.all():
        result[np.broadcast_to(projection == 0, result.shape[:3])] = fill
    return result
