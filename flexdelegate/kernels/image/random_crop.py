"""SampleDistortedBoundingBox: a random crop that covers enough of some object."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.random import philox
from flexdelegate.kernels.random.distributions import to_uniform
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType

Crop = tuple[Array, Array, Array]
f32 = np.float32  # Rounding decides how many words an attempt takes, so it has to be TensorFlow's.


def _words(stream: philox.Stream) -> Iterator[int]:
    for first in count(0, 8):
        yield from stream.blocks(np.arange(first, first + 8)).ravel().tolist()


def _attempt(words: Iterator[int], full: list[int], ratios: Array, areas: Array) -> list[int] | None:
    """Top, left, bottom and right of a crop with a random aspect ratio, or None if none of that ratio fits."""
    full_height, full_width = full
    ratio = to_uniform(np.array([next(words)], np.uint32), DType.FLOAT32)[0] * (ratios[1] - ratios[0]) + ratios[0]
    if areas[0] > areas[1] or not full_height * full_width or ratio <= 0:
        return None

    def width_for(height: int) -> int:
        return round(float(f32(height) * ratio))

    least, most = bounds = areas * f32(full_width) * f32(full_height)
    height, tallest = map(round, np.sqrt(bounds / ratio).clip(max=2**31).tolist())
    if width_for(tallest) > full_width:
        tallest = int((full_width + 0.5 - 1e-7) / float(ratio))
        if width_for(tallest) > full_width:
            tallest -= 1
    tallest = min(tallest, full_height)
    height = height + next(words) % (tallest - height + 1) if height < tallest else tallest
    height += int(f32(height * width_for(height)) < least)
    height -= int(f32(height * width_for(height)) > most)
    width = width_for(height)
    if not (least <= f32(height * width) <= most and 0 < height <= full_height and 0 < width <= full_width):
        return None
    top, left = (next(words) % slack if slack else 0 for slack in (full_height - height, full_width - width))
    return [top, left, top + height, left + width]


def _covers(crop: list[int], objects: Array, share: float) -> bool:
    areas = (objects[:, 2:] - objects[:, :2]).prod(1).astype(f32)
    shared = (np.minimum(objects[:, 2:], crop[2:]) - np.maximum(objects[:, :2], crop[:2])).clip(0).prod(1).astype(f32)
    return bool(((areas >= 1) & (shared / areas >= f32(share))).any())


def _sample(
    stream: philox.Stream,
    image_size: Array,
    boxes: Array,
    min_object_covered: Array,
    aspect_ratio_range: Sequence[float],
    area_range: Sequence[float],
    max_attempts: int,
    use_image: bool,
) -> Crop:
    ratios, areas, full = np.array(aspect_ratio_range, f32), np.array(area_range, f32), image_size.ravel()[:2].tolist()
    require_rank(min_object_covered, 0, "min_object_covered")
    for holds, rule in (
        (
            ratios.shape == (2,) and 0 < ratios.min() <= ratios.max() < np.inf,
            "aspect_ratio_range must be two positives",
        ),
        (areas.shape == (2,) and 0 < areas.min() <= areas.max() <= 1, "area_range must be two numbers in (0, 1]"),
        (max_attempts > 0, "max_attempts must be positive"),
        (min_object_covered >= 0, "min_object_covered must not be negative"),
        (image_size.shape == (3,) and 0 <= min(full) <= max(full) < 2**31 - 1, "image_size must be three sizes"),
        (boxes.ndim == 3 and boxes.shape[2] == 4, "bounding_boxes must have shape [batch, n, 4]"),
        (((boxes >= 0) & (boxes <= 1)).all(), "bounding_boxes must lie in [0, 1]"),
        (boxes.size or use_image, "bounding_boxes is empty, and use_image_if_no_bounding_boxes is not set"),
    ):
        if not holds:
            raise InvalidArgumentError(rule)

    crop, scale = [0, 0, *full], np.array(full * 2, f32)
    objects = (boxes.reshape(-1, 4) * scale).astype(np.int64) if boxes.size else np.array([crop])
    words = _words(stream)
    for _ in range(limits.checked_length(max_attempts)):
        if (found := _attempt(words, full, ratios, areas)) and _covers(found, objects, float(min_object_covered)):
            crop = found
            break
    top, left, bottom, right = crop
    begin, size = np.array([[top, left, 0], [bottom - top, right - left, -1]]).astype(image_size.dtype)
    return begin, size, (np.array(crop, f32) / scale).reshape(1, 1, 4)


@kernel("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", effects=Effect.RANDOM)
def sample_distorted_bounding_box(
    image_size: Array,
    boxes: Array,
    covered: Array | None = None,
    *,
    aspect_ratio_range: Sequence[float],
    area_range: Sequence[float],
    max_attempts: int,
    use_image_if_no_bounding_boxes: bool,
    seed: int,
    seed2: int,
    state: dict[str, Any],
    min_object_covered: float | None = None,
) -> Crop:
    stream = philox.reserve(state, seed, seed2, max_attempts)
    share = np.array(min_object_covered, f32) if covered is None else covered
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    return _sample(stream, image_size, boxes, share, *options)


@kernel("StatelessSampleDistortedBoundingBox", shape=given(), effects=Effect.SEEDED)
def seeded_distorted_bounding_box(
    image_size: Array,
    boxes: Array,
    covered: Array,
    seed: Array,
    *,
    aspect_ratio_range: Sequence[float],
    area_range: Sequence[float],
    max_attempts: int,
    use_image_if_no_bounding_boxes: bool,
) -> Crop:
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    return _sample(philox.from_seed(seed), image_size, boxes, covered, *options)
