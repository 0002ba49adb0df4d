"""Resizing batches of images, and the gradients of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.image import interpolation
from flexdelegate.kernels.image.interpolation import Taps
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given, shaped
from flexdelegate.kernels.values import Array, require_rank, widened
from flexdelegate.ops.shapes import resized


def height_and_width(size: Array, name: str) -> tuple[int, int]:
    if size.shape != (2,) or min(pair := size.tolist()) <= 0:
        raise InvalidArgumentError(f"{name} must be a positive height and width, but is {size.tolist()}")
    return pair[0], pair[1]


def _axes(images: Array, size: Array) -> list[tuple[int, int]]:
    """The old and the new size, for the rows and for the columns."""
    require_rank(images, 4, "images")
    batch, height, width, channels = images.shape
    new_height, new_width = height_and_width(size, "size")
    if not height * width * channels:
        raise InvalidArgumentError(f"images of shape {list(images.shape)} have no pixels to resize")
    # This also bounds what lies between the two passes.
    limits.checked_shape((max(batch, 1), new_height, max(width, new_width), channels), max(images.itemsize, 4))
    return [(height, new_height), (width, new_width)]


def _gradient_axes(grads: Array, original: Array) -> list[tuple[int, int]]:
    require_rank(original, 4, "original_image")
    return [(size, new_size) for new_size, size in _axes(grads, np.array(original.shape[1:3]))]


def _tap_by_tap(x: Array, taps: Taps, axis: int, *, backward: bool = False) -> Array:
    """Apply the taps, or their transpose. Unlike a matrix product, this keeps a NaN to the pixels that it reaches."""
    outputs, inputs = np.nonzero(taps.used)[0], taps.indices[taps.used]
    sources, targets, size = (outputs, inputs, taps.size) if backward else (inputs, outputs, len(taps.indices))
    lines = np.moveaxis(x, axis, 0)
    total = np.zeros((size, *lines.shape[1:]), x.dtype)
    np.add.at(total, targets, lines[sources] * taps.weights[taps.used].reshape(-1, 1, 1, 1))
    return np.moveaxis(total, 0, axis)


def resample(images: Array, rows: Taps, columns: Taps) -> Array:
    """Apply taps along both axes, as products with the bands of their matrices."""
    batch, height, width, channels = images.shape
    new_height, new_width = len(rows.indices), len(columns.indices)
    x = images.astype(np.float32, order="C", copy=False)
    lines = x.reshape(batch, height, width * channels)
    # The first pass writes its result transposed, so that the second also works on long lines, however few channels.
    turned = np.empty((batch, width * channels, new_height), np.float32)
    for outputs, inputs, block in rows.bands:
        np.matmul(lines[:, inputs].swapaxes(1, 2), block.T, out=turned[:, :, outputs])
    lines = turned.reshape(batch, width, channels * new_height)
    resized = np.empty((batch, new_width, channels * new_height), np.float32)
    for outputs, inputs, block in columns.bands:
        np.matmul(block, lines[:, inputs], out=resized[:, outputs])
    if images.dtype.kind not in "iu" and not math.isfinite(resized.sum()):
        return _tap_by_tap(_tap_by_tap(x, rows, 1), columns, 2)
    return resized.reshape(batch, new_width, channels, new_height).transpose(0, 3, 1, 2)


def _resample_gradient(grads: Array, original: Array, rows: Taps, columns: Taps) -> Array:
    x = grads.astype(np.promote_types(widened(original[:0]).dtype, np.float32), copy=False)
    if not math.isfinite(x.sum()):
        x = _tap_by_tap(_tap_by_tap(x, columns, 2, backward=True), rows, 1, backward=True)
        return x.astype(original.dtype, copy=False)
    for taps in (columns, rows):
        x = x.swapaxes(1, 2)
        batch, size, across, channels = x.shape
        lines = x.reshape(batch, size, across * channels)
        total = np.zeros((batch, taps.size, across * channels), x.dtype)
        for outputs, inputs, block in taps.bands:
            total[:, inputs] += block.T @ lines[:, outputs]
        x = total.reshape(batch, taps.size, across, channels)
    return x.astype(original.dtype, copy=False)


def lerp(low: Array, high: Array, fraction: Array) -> Array:
    """Overwrites `high`. In this form, unlike a weighted sum, a flat region keeps its exact value."""
    high -= low
    high *= fraction
    high += low
    return high


@kernel("ResizeBilinear", shape=resized)
def resize_bilinear(images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    axes = _axes(images, size)
    rows, columns = (interpolation.bilinear_taps(*axis, align_corners, half_pixel_centers) for axis in axes)
    (height, new_height), (width, new_width) = axes
    if (height, width) == (new_height, new_width):
        return images.astype(np.float32, copy=False)
    batch, channels = len(images), images.shape[3]
    pairs = rows.indices.T
    if height > 2 * new_height:  # Most rows are not read.
        images, pairs = images.take(pairs.ravel(), 1), np.arange(pairs.size).reshape(pairs.shape)
    left, right = (
        images.take(side, 2).astype(np.float32, copy=False).reshape(batch, images.shape[1], new_width * channels)
        for side in columns.indices.T
    )
    lines = lerp(left, right, columns.weights[:, 1].repeat(channels))
    resized = lerp(lines.take(pairs[0], 1), lines.take(pairs[1], 1), rows.weights[:, 1:])
    return resized.reshape(batch, new_height, new_width, channels)


@kernel("ResizeBicubic", shape=resized, uses_blas=True)
def resize_bicubic(images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    taps = (interpolation.bicubic_taps(*axis, align_corners, half_pixel_centers) for axis in _axes(images, size))
    return resample(images, *taps)


def resize_grad(
    table: Callable[..., Taps], grads: Array, original: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    taps = (table(*axis, align_corners, half_pixel_centers) for axis in _gradient_axes(grads, original))
    return _resample_gradient(grads, original, *taps)


kernel("ResizeBilinearGrad", shape=shaped(1), uses_blas=True)(partial(resize_grad, interpolation.bilinear_taps))
kernel("ResizeBicubicGrad", shape=shaped(1), uses_blas=True)(partial(resize_grad, interpolation.bicubic_taps))


@kernel("ResizeArea", shape=resized, uses_blas=True)
def resize_area(images: Array, size: Array, *, align_corners: bool) -> Array:
    return resample(images, *(interpolation.area_taps(*axis, align_corners) for axis in _axes(images, size)))


@kernel("ResizeNearestNeighbor", shape=resized)
def resize_nearest_neighbor(images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    axes = _axes(images, size)
    rows, columns = (interpolation.nearest_indices(*axis, align_corners, half_pixel_centers) for axis in axes)
    # Taking columns costs more for each pixel, so it is done where there are fewer rows.
    if len(rows) < images.shape[1]:
        return images.take(rows, 1).take(columns, 2)
    return images.take(columns, 2).take(rows, 1)


@kernel("ResizeNearestNeighborGrad", shape=resized)
def resize_nearest_neighbor_grad(grads: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    x = widened(grads)
    for axis, (new_size, old_size) in enumerate(_axes(grads, size), 1):
        indices = interpolation.nearest_indices(old_size, new_size, align_corners, half_pixel_centers)
        targets, starts = np.unique(indices, return_index=True)
        total = np.zeros((*x.shape[:axis], old_size, *x.shape[axis + 1 :]), x.dtype)
        total.swapaxes(0, axis)[targets] = np.add.reduceat(x, starts, axis, x.dtype).swapaxes(0, axis)
        x = total
    return x.astype(grads.dtype, copy=False)


def _filters(axes: list[tuple[int, int]], scale: Array, translation: Array, name: str, antialias: bool) -> list[Taps]:
    if scale.shape != (2,) or translation.shape != (2,):
        shapes = f"{list(scale.shape)} and {list(translation.shape)}"
        raise InvalidArgumentError(f"scale and translation must have shape [2], but have {shapes}")
    return [
        interpolation.filter_taps(*axis, factor, shift, name, antialias)
        for axis, factor, shift in zip(axes, scale.tolist(), translation.tolist())
    ]


@kernel("ScaleAndTranslate", shape=given("size", "scale"), uses_blas=True)
def scale_and_translate(
    images: Array, size: Array, scale: Array, translation: Array, *, kernel_type: str, antialias: bool
) -> Array:
    return resample(images, *_filters(_axes(images, size), scale, translation, kernel_type, antialias))


@kernel("ScaleAndTranslateGrad", shape=shaped(1), uses_blas=True)
def scale_and_translate_grad(
    grads: Array, original: Array, scale: Array, translation: Array, *, kernel_type: str, antialias: bool
) -> Array:
    taps = _filters(_gradient_axes(grads, original), scale, translation, kernel_type, antialias)
    return _resample_gradient(grads, original, *taps)
