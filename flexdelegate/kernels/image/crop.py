"""CropAndResize and its gradients."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.image.interpolation import round_half_away
from flexdelegate.kernels.image.resize import height_and_width, lerp
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given, sized_by
from flexdelegate.kernels.values import Array, Shape, require_rank
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.shapes import resized
from flexdelegate.protos.dtypes import DType

_CACHED_VALUES = 1 << 15
"""How many output values are made at a time, so that their four corners stay in the processor's cache."""
_MOST_PRODUCTS = 72
"""Up to this many multiplications for each output value, two matrix products are quicker than gathering corners."""


class _Axis(NamedTuple):
    """For each box and position along one axis of the crop."""

    neighbours: Array
    """[2, boxes, positions]: the pixel before and the pixel after; [1, boxes, positions] for the nearest."""
    fraction: Array
    inside: Array

    @property
    def weights(self) -> Array:
        return np.stack([1 - self.fraction, self.fraction])

    def matrix(self, size: int) -> Array:
        """[boxes, positions, size]: the weight of every pixel."""
        matrix = np.zeros((self.fraction.size, size), np.float32)
        positions, fraction = np.arange(len(matrix)), self.fraction.ravel()
        matrix[positions, self.neighbours[1].ravel()] = fraction
        matrix[positions, self.neighbours[0].ravel()] = 1 - fraction
        return matrix.reshape(*self.fraction.shape, size)


def _axis(start: Array, stop: Array, size: int, count: int, nearest: bool) -> _Axis:
    last = np.float32(size - 1)
    if count > 1:
        sources = start * last + np.arange(count, dtype=np.float32) * ((stop - start) * last / np.float32(count - 1))
    else:
        sources = (start + stop) * np.float32(0.5) * last
    inside = (sources >= 0) & (sources <= last)
    sources[~inside] = 0
    below = np.floor(sources)
    neighbours = [round_half_away(sources)] if nearest else [below, np.ceil(sources)]
    return _Axis(np.array(neighbours, np.intp), sources - below, inside)


def _axes(shape: Shape, boxes: Array, box_ind: Array, crop: Shape, method: str) -> tuple[_Axis, _Axis]:
    if method not in ("bilinear", "nearest"):
        raise InvalidArgumentError(f"method must be 'bilinear' or 'nearest', but is {method!r}")
    if len(shape) != 4 or min(*shape[1:3], *crop) <= 0:
        raise InvalidArgumentError(f"cannot take crops of size {list(crop)} from images of shape {list(shape)}")
    batch, height, width, channels = shape
    if not boxes.size and not box_ind.size:
        boxes, box_ind = boxes.reshape(0, 4), box_ind.reshape(0)
    if box_ind.ndim != 1 or boxes.shape != (len(box_ind), 4):
        shapes = f"{list(boxes.shape)} and {list(box_ind.shape)}"
        raise InvalidArgumentError(f"boxes and box_ind must have shapes [n, 4] and [n], but have {shapes}")
    if box_ind.size and not 0 <= box_ind.min() <= box_ind.max() < batch:
        raise InvalidArgumentError(f"box_ind has values outside [0, {batch})")
    limits.checked_shape((max(len(boxes), 1), *crop), max(4 * channels, 32))
    rows = _axis(boxes[:, 0:1], boxes[:, 2:3], height, crop[0], method == "nearest")
    columns = _axis(boxes[:, 1:2], boxes[:, 3:4], width, crop[1], method == "nearest")
    return rows, columns


def _corners(shape: Shape, box_ind: Array, rows: _Axis, columns: _Axis) -> Array:
    """The flat pixel numbers [y neighbour, x neighbour, box, y, x]."""
    line_starts = (box_ind.astype(np.intp).reshape(-1, 1) * shape[1] + rows.neighbours) * shape[2]
    return line_starts[:, None, :, :, None] + columns.neighbours[:, :, None, :]


def _inside(rows: _Axis, columns: _Axis) -> Array:
    return rows.inside[:, :, None] & columns.inside[:, None, :]


def _pixels(image: Array) -> Array:
    return image.reshape(image.shape[0] * image.shape[1] * image.shape[2], image.shape[3])


def _crops_shape(image: Operand, boxes: Operand, box_ind: Operand, crop_size: Operand) -> Dims:
    # With no boxes, the kernel does not look at their rank.
    return (None if boxes.known_shape is None else boxes.of_min_rank(1)[0], *resized(image, crop_size)[1:])


@kernel("CropAndResize", shape=_crops_shape, uses_blas=True)
def crop_and_resize(
    image: Array, boxes: Array, box_ind: Array, crop_size: Array, *, method: str, extrapolation_value: float
) -> Array:
    height, width = height_and_width(crop_size, "crop_size")
    rows, columns = _axes(image.shape, boxes, box_ind, (height, width), method)
    if not np.isfinite(boxes).all():
        raise InvalidArgumentError("boxes has a value that is not finite")
    pixels, count, channels = np.ascontiguousarray(_pixels(image)), len(rows.inside), image.shape[3]
    is_small = len(image) == 1 and image.shape[1] * (1 + image.shape[2] / height) <= _MOST_PRODUCTS
    if method == "nearest":
        crops = pixels.take(_corners(image.shape, box_ind, rows, columns)[0, 0], 0).astype(np.float32, copy=False)
    elif is_small and image.dtype == np.float32 and count * channels and np.isfinite(pixels.sum()):
        lines = columns.matrix(image.shape[2]).reshape(count * width, -1) @ image[0]
        crops = rows.matrix(image.shape[1]) @ lines.reshape(-1, count, width * channels).swapaxes(0, 1)
        crops = crops.reshape(count, height, width, channels)
    else:
        corners = _corners(image.shape, box_ind, rows, columns)
        crops = np.empty((count, height, width, channels), np.float32)
        lines = crops.reshape(count, height, width * channels)
        across, down = columns.fraction.repeat(channels, 1)[:, None], rows.fraction[:, :, None]
        step = _CACHED_VALUES // (height * width * channels + 1) + 1
        for first in range(0, count, step):
            part = slice(first, first + step)
            values = pixels.take(corners[:, :, part], 0).astype(np.float32, copy=False)
            values = values.reshape(2, 2, *lines[part].shape)
            top, bottom = (lerp(left, right, across[part]) for left, right in values)
            lines[part] = lerp(top, bottom, down[part])
    if not (rows.inside.all() and columns.inside.all()):
        crops[~_inside(rows, columns)] = extrapolation_value
    return crops


def _check_grads(grads: Array, boxes: int, channels: int) -> None:
    if (len(grads), grads.shape[3]) != (boxes, channels):
        raise InvalidArgumentError(f"grads of shape {list(grads.shape)} do not fit {boxes} boxes, {channels} channels")


@kernel("CropAndResizeGradImage", shape=sized_by(3, rank=4))
def crop_and_resize_grad_image(
    grads: Array, boxes: Array, box_ind: Array, image_size: Array, *, T: DType, method: str
) -> Array:
    require_rank(grads, 4, "grads")
    require_rank(image_size, 1, "image_size")
    shape = limits.checked_shape(image_size, 8)
    rows, columns = _axes(shape, boxes, box_ind, grads.shape[1:3], method)
    corners = _corners(shape, box_ind, rows, columns)
    _check_grads(grads, corners.shape[2], shape[3])
    inside = _inside(rows, columns)
    values = grads[inside]
    if method == "bilinear":
        weights = rows.weights[:, None, :, :, None] * columns.weights[:, :, None, :]
        values = weights[:, :, inside, None] * values
    targets = corners[:, :, inside, None] * shape[3] + np.arange(shape[3])
    return np.bincount(targets.ravel(), values.ravel(), np.prod(shape)).reshape(shape).astype(T)


@kernel("CropAndResizeGradBoxes", shape=given(), uses_blas=True)
def crop_and_resize_grad_boxes(grads: Array, image: Array, boxes: Array, box_ind: Array) -> Array:
    require_rank(grads, 4, "grads")
    rows, columns = _axes(image.shape, boxes, box_ind, grads.shape[1:3], "bilinear")
    corners = _corners(image.shape, box_ind, rows, columns)
    _check_grads(grads, corners.shape[2], image.shape[3])
    values = _pixels(image).take(corners, 0).astype(np.float32, copy=False)
    slopes = (
        ((values[1] - values[0]) * columns.weights[:, :, None, :, None]).sum(0),
        ((values[:, 1] - values[:, 0]) * rows.weights[:, :, :, None, None]).sum(0),
    )
    inside = _inside(rows, columns)
    result = np.empty((len(grads), 4), np.float32)
    for axis, slope in enumerate(slopes):
        count = grads.shape[axis + 1]
        # How far each position is from the box's first corner to its second.
        share = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        pulls = np.where(inside, (slope * grads).sum(3), 0).sum(2 - axis) * (image.shape[axis + 1] - 1)
        result[:, axis], result[:, axis + 2] = pulls @ (1 - share), pulls @ share
    return result
