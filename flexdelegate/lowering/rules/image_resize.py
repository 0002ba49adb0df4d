"""Resizing images, and the gradients of it, an axis at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from flexdelegate import limits
from flexdelegate.kernels.image import interpolation
from flexdelegate.kernels.values import Array
from flexdelegate.lowering.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor

_SMALL_MATRIX = 1 << 12
"""A larger matrix is stored as its band."""
_FAR = float(1 << 30)

Axis = tuple[int, Size, Size]
"""An axis, with its old and its new size."""


def pair_of_sizes(b: Builder, size: Tensor) -> list[Size]:
    sizes = [b.size(b.gather(size, i)) for i in range(2)]
    if (
        b.rank(size) != 1
        or any(is_known(n) and n != 2 for n in b.shape(size))
        or any(is_known(n) and n < 1 for n in sizes)
    ):
        raise Declined("its size is not a positive height and width")
    return sizes


def as_float(b: Builder, size: Size) -> Tensor:
    size = b.size(size)
    return b.constant(float(size)) if is_known(size) else b.cast(size, "float32")


def _axes(b: Builder, images: Tensor, sizes: list[Size], align_corners: bool = False, half: bool = False) -> list[Axis]:
    if b.rank(images) != 4 or 0 in b.shape(images) or (align_corners and half):
        raise Declined("its images are empty, or its attributes invalid")
    return [(axis, b.shape(images)[axis], size) for axis, size in enumerate(sizes, 1)]


def _static(b: Builder, axes: list[Axis]) -> list[tuple[int, int, int]]:
    return [(axis, b.static(old, "the image's size"), b.static(new, "the new size")) for axis, old, new in axes]


def _along(b: Builder, x: Tensor, axis: int, product: Callable[[Tensor], Tensor]) -> Tensor:
    order = [0, 3, 2, 1] if axis == 1 else [0, 1, 3, 2]
    return b.transpose(product(b.transpose(x, order)), order)


def _weighted(b: Builder, x: Tensor, axis: int, indices: Tensor, weights: Tensor) -> Tensor:
    """The sum over taps. Indices and weights are [taps, outputs]."""
    total = None
    for tap in range(b.shape(indices)[0]):
        share = b.reshape(b.gather(weights, tap), [-1, *[1] * (3 - axis)])
        term = b.op("MUL", b.gather(x, b.gather(indices, tap), axis), share)
        total = b.op("ADD", total, term) if total else term
    assert total
    return total


def _by_matrix(b: Builder, x: Tensor, axis: int, matrix: Array) -> Tensor:
    """`matrix` is [outputs, inputs]."""
    used, size = matrix != 0, matrix.shape[1]
    first, stop = used.argmax(1), size - used[:, ::-1].argmax(1)
    taps = int(np.max(stop - first, where=used.any(1), initial=1))
    if matrix.size <= _SMALL_MATRIX or 4 * taps > size:
        weights = np.ascontiguousarray(matrix)
        return _along(b, x, axis, lambda lines: b.op("FULLY_CONNECTED", lines, weights, None, keepNumDims=True))
    indices = np.minimum(first, size - taps) + np.arange(taps)[:, None]
    return _weighted(b, x, axis, b.constant(indices, "int32"), b.constant(matrix[np.arange(len(matrix)), indices]))


def _matrix(table: Callable[..., interpolation.Taps], size: int, new_size: int, *attributes: object) -> Array:
    limits.checked_shape((size, new_size), 4)
    return table(size, new_size, *attributes).matrix()


def _step(b: Builder, size: Size, new_size: Size, align_corners: bool) -> Tensor:
    ends = b.calc("SUB", b.calc("MINIMUM", size, new_size, 2), 1) if align_corners else 0
    return b.op("DIV", as_float(b, b.calc("SUB", size, ends)), as_float(b, b.calc("SUB", new_size, ends)))


def _positions(b: Builder, count: Size) -> Tensor:
    return b.cast(b.arange(count), "float32")


@rule("ResizeBilinear")
def resize_bilinear(
    b: Builder, images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    b.prefer_kernel()
    _axes(b, images, pair_of_sizes(b, size), align_corners, half_pixel_centers)
    x, size = b.cast(images, "float32"), b.op("RESHAPE", size, [2])
    return b.op("RESIZE_BILINEAR", x, size, alignCorners=align_corners, halfPixelCenters=half_pixel_centers)


@rule("ResizeNearestNeighbor")
def resize_nearest(
    b: Builder, images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    b.prefer_kernel()
    axes = _axes(b, images, pair_of_sizes(b, size), align_corners, half_pixel_centers)
    resize = partial(b.op, "RESIZE_NEAREST_NEIGHBOR", alignCorners=align_corners, halfPixelCenters=half_pixel_centers)
    if images.dtype == "float32":
        return resize(images, b.op("RESHAPE", size, [2]))
    # For integers the builtin rounds positions otherwise, so it only resizes a line of indices.
    for axis, old, new in axes:
        line = resize(b.reshape(_positions(b, old), [1, -1, 1, 1]), b.vector([new, 1]))
        images = b.gather(images, b.cast(b.reshape(line, [-1]), "int32"), axis)
    return images


def _cubic(b: Builder, a: float, x: Tensor) -> Tensor:
    def polynomial(*coefficients: float) -> Tensor:
        total = b.constant(coefficients[0])
        for coefficient in coefficients[1:]:
            total = b.op("ADD", b.op("MUL", total, x), coefficient)
        return total

    near, far = polynomial(a + 2, -(a + 3), 0.0, 1.0), polynomial(a, -5 * a, 8 * a, -4 * a)
    return b.op("SELECT_V2", b.op("LESS", x, 1.0), near, far)


def _bicubic_taps(b: Builder, size: Size, new_size: Size, align_corners: bool, half: bool) -> tuple[Tensor, Tensor]:
    """`interpolation.bicubic_taps` at run time."""
    shift, offsets = 0.5 * half, np.arange(-1, 3, dtype=np.float32)[:, None]
    centres = b.op("MUL", b.op("ADD", _positions(b, new_size), shift), _step(b, size, new_size, align_corners))
    sources = b.op("SUB", centres, shift)
    below, steps = b.op("FLOOR", sources), float(interpolation.BICUBIC_STEPS)
    fraction = b.op("DIV", b.op("ROUND", b.op("MUL", b.op("SUB", sources, below), steps)), steps)
    wanted = b.cast(b.op("ADD", below, offsets), "int32")
    indices = b.op("MAXIMUM", b.op("MINIMUM", wanted, b.calc("SUB", size, 1)), 0)
    weights = _cubic(b, -0.5 if half else -0.75, b.op("ABS", b.op("SUB", offsets, fraction)))
    if half:
        weights = b.op("SELECT_V2", b.op("EQUAL", indices, wanted), weights, 0.0)
        weights = b.op("DIV", weights, b.reduce("SUM", weights, [0]))
    return indices, weights


@rule("ResizeBicubic")
def resize_bicubic(
    b: Builder, images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    b.prefer_kernel()
    x, attributes = b.cast(images, "float32"), (align_corners, half_pixel_centers)
    for axis, old, new in _axes(b, images, pair_of_sizes(b, size), *attributes):
        if is_known(old) and is_known(new):
            x = _by_matrix(b, x, axis, _matrix(interpolation.bicubic_taps, old, new, *attributes))
        else:
            x = _weighted(b, x, axis, *_bicubic_taps(b, old, new, *attributes))
    return x


def _area_matrix(b: Builder, size: Size, new_size: Size, align_corners: bool) -> Tensor:
    """[inputs, outputs]: how much of each new pixel an old one covers. The last old pixel goes on for ever."""
    step, left, new = _step(b, size, new_size, align_corners), b.expand(_positions(b, size), 1), _positions(b, new_size)
    right = b.op("ADD", left, 1.0)
    right = b.op("SELECT_V2", b.op("LESS", right, as_float(b, size)), right, _FAR)
    start, stop = b.op("MUL", new, step), b.op("MUL", b.op("ADD", new, 1.0), step)
    covered = b.op("RELU", b.op("SUB", b.op("MINIMUM", right, stop), b.op("MAXIMUM", left, start)))
    return b.op("DIV", covered, step)


@rule("ResizeArea")
def resize_area(b: Builder, images: Tensor, size: Tensor, *, align_corners: bool) -> Tensor:
    b.prefer_kernel()
    x = b.cast(images, "float32")
    for axis, old, new in _axes(b, images, pair_of_sizes(b, size)):
        if is_known(old) and is_known(new):
            x = _by_matrix(b, x, axis, _matrix(interpolation.area_taps, old, new, align_corners))
        else:
            matrix = _area_matrix(b, old, new, align_corners)
            x = _along(b, x, axis, lambda lines, matrix=matrix: b.op("BATCH_MATMUL", lines, matrix))  # type: ignore[misc]
    return x


@rule("ScaleAndTranslate")
def scale_and_translate(
    b: Builder, images: Tensor, size: Tensor, scale: Tensor, translation: Tensor, *, kernel_type: str, antialias: bool
) -> Tensor:
    b.prefer_kernel()
    x, axes = b.cast(images, "float32"), _static(b, _axes(b, images, pair_of_sizes(b, size)))
    moves = zip(b.known(scale, "scale").tolist(), b.known(translation, "translation").tolist(), strict=True)
    for (axis, old, new), move in zip(axes, moves, strict=True):
        x = _by_matrix(b, x, axis, _matrix(interpolation.filter_taps, old, new, *move, kernel_type, antialias))
    return x


def _nearest_taps(size: int, new_size: int, align_corners: bool, half_pixel_centers: bool) -> interpolation.Taps:
    indices = interpolation.nearest_indices(size, new_size, align_corners, half_pixel_centers)[:, None]
    return interpolation.Taps(size, indices, np.ones(indices.shape, np.float32), indices >= 0)


_TABLES: dict[str, Callable[..., interpolation.Taps]] = {
    "ResizeBilinearGrad": interpolation.bilinear_taps,
    "ResizeBicubicGrad": interpolation.bicubic_taps,
    "ResizeNearestNeighborGrad": _nearest_taps,
}


@rule(*_TABLES)
def resize_grad(
    b: Builder, grads: Tensor, original: Tensor, *, op: str, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    """`original` is the image, or for the nearest neighbour its size."""
    b.prefer_kernel()
    sizes = pair_of_sizes(b, original) if _TABLES[op] is _nearest_taps else list(b.shape(original)[1:3])
    for axis, new, old in _static(b, _axes(b, grads, sizes)):
        grads = _by_matrix(b, grads, axis, _matrix(_TABLES[op], old, new, align_corners, half_pixel_centers).T)
    return grads
