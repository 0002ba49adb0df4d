"""Resizing images, and the gradients of it, an axis at a time.

Each output gathers its own taps. In a product with a matrix of weights, the zeros would spread a NaN to whole lines.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from flexdelegate.kernels.image import interpolation
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import at_least, fitted, require_equal
from flexdelegate.lowering.rules.helpers.terms import require_dtype
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor

_UNROLLED_TAPS = 32
"""More taps are gathered at once, which takes few ops but more memory."""

Axis = tuple[int, Size, Size]
"""An axis, with its old and its new size."""


def pair_of_sizes(b: Builder, size: Tensor) -> list[Size]:
    size = fitted(b, size, b.shape(size), [2], "the size")
    sizes = [b.size(b.gather(size, i)) for i in range(2)]
    # A size that is another tensor's stays as it is, so that the two are known to be equal.
    return [at_least(b, n, 1, "a size is not positive") if is_known(n) or b.elements(n) == [None] else n for n in sizes]


def as_float(b: Builder, size: Size) -> Tensor:
    size = b.size(size)
    return b.constant(float(size)) if is_known(size) else b.cast(size, "float32")


def _axes(b: Builder, images: Tensor, sizes: list[Size], align_corners: bool = False, half: bool = False) -> list[Axis]:
    if 0 in (*b.shape(images, 4), *sizes) or (align_corners and half):
        raise Declined("its images are empty, or its attributes invalid")
    return [(axis, b.shape(images)[axis], size) for axis, size in enumerate(sizes, 1)]


def _static(b: Builder, axes: list[Axis]) -> list[tuple[int, int, int]]:
    return [(axis, b.static(old, "the image's size"), b.static(new, "the new size")) for axis, old, new in axes]


def _weighted(b: Builder, x: Tensor, axis: int, indices: Tensor, weights: Tensor) -> Tensor:
    """The sum over taps. Indices and weights are [taps, outputs]."""
    (taps, count), shape = b.shape(indices), b.shape(x)
    if not is_known(taps) or taps > _UNROLLED_TAPS:
        lines = b.gather(ranks.merged(b, x, axis, axis + 1), indices, 1)
        summed = b.reduce("SUM", b.op("MUL", lines, b.expand(weights, 2)), [1])
        return b.reshape(summed, [*shape[:axis], count, *shape[axis + 1 :]])

    def term(tap: int) -> Tensor:
        share = b.reshape(b.gather(weights, tap), [-1, *[1] * (3 - axis)])
        return b.op("MUL", b.gather(x, b.gather(indices, tap), axis), share)

    return reduce(partial(b.op, "ADD"), map(term, range(taps)))


def _with_blank(b: Builder, x: Tensor, axis: int) -> Tensor:
    """With a line of zeros at the end, for the taps that an output does not use."""
    return ranks.pad(b, x, {axis: (0, 1)})


def _by_table(b: Builder, x: Tensor, axis: int, table: interpolation.Taps, backward: bool = False) -> Tensor:
    """The taps applied along an axis, or their transpose."""
    targets, sources, count = table.used.nonzero()[0], table.indices[table.used], len(table.indices)
    if backward:
        targets, sources, count = sources, targets, table.size
    order, lengths = targets.argsort(kind="stable"), np.bincount(targets, minlength=count)
    # An output with few taps repeats its last, sharing out the weight. One with none reads a blank line.
    taps, last = np.arange(int(lengths.max(initial=1)))[:, None], lengths - 1
    picks = np.where(lengths > 0, lengths.cumsum() - lengths + np.minimum(taps, last), len(order))
    indices = np.append(sources[order], b.shape(x)[axis])[picks]
    weights = np.append(table.weights[table.used][order], 0)[picks] / np.where(taps < last, 1, len(taps) - last)
    if not lengths.all():
        x = _with_blank(b, x, axis)
    return _weighted(b, x, axis, b.constant(indices, "int32"), b.constant(weights, "float32"))


def _spans(b: Builder, size: Size, new_size: Size, align_corners: bool) -> list[Size]:
    """An old length, and the new one that it is stretched to."""
    ends = b.calc("SUB", b.calc("MINIMUM", size, new_size, 2), 1) if align_corners else 0
    return [b.calc("SUB", size, ends), b.calc("SUB", new_size, ends)]


def _step(b: Builder, size: Size, new_size: Size, align_corners: bool) -> Tensor:
    return b.op("DIV", *(as_float(b, span) for span in _spans(b, size, new_size, align_corners)))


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
            x = _by_table(b, x, axis, interpolation.bicubic_taps(old, new, *attributes))
        else:
            x = _weighted(b, x, axis, *_bicubic_taps(b, old, new, *attributes))
    return x


def _area_taps(b: Builder, size: Size, new_size: Size, align_corners: bool) -> tuple[Tensor, Tensor]:
    """`interpolation.area_taps` at run time. An unused tap has the index `size`."""
    spans = _spans(b, size, new_size, align_corners)
    step, new = _step(b, size, new_size, align_corners), _positions(b, new_size)
    start, stop = b.op("MUL", new, step), b.op("MUL", b.op("ADD", new, 1.0), step)
    offsets = b.expand(_positions(b, b.calc("ADD", b.calc("FLOOR_DIV", *spans), 2)), 1)
    left = b.op("ADD", b.op("FLOOR", start), offsets)
    covered = b.op("SUB", b.op("MINIMUM", b.op("ADD", left, 1.0), stop), b.op("MAXIMUM", left, start))
    indices = b.op("MINIMUM", b.cast(left, "int32"), b.calc("SUB", size, 1))
    return b.op("SELECT_V2", b.op("LESS", left, stop), indices, b.size(size)), b.op("DIV", covered, step)


@rule("ResizeArea")
def resize_area(b: Builder, images: Tensor, size: Tensor, *, align_corners: bool) -> Tensor:
    b.prefer_kernel()
    x = b.cast(images, "float32")
    for axis, old, new in _axes(b, images, pair_of_sizes(b, size)):
        if is_known(old) and is_known(new):
            x = _by_table(b, x, axis, interpolation.area_taps(old, new, align_corners))
        else:
            x = _weighted(b, _with_blank(b, x, axis), axis, *_area_taps(b, old, new, align_corners))
    return x


@rule("ScaleAndTranslate")
def scale_and_translate(
    b: Builder, images: Tensor, size: Tensor, scale: Tensor, translation: Tensor, *, kernel_type: str, antialias: bool
) -> Tensor:
    b.prefer_kernel()
    x, axes = b.cast(images, "float32"), _static(b, _axes(b, images, pair_of_sizes(b, size)))
    for pair in scale, translation:
        require_equal(b.shape(pair), [2], "the scale or translation")
    moves = zip(b.known(scale, "scale").tolist(), b.known(translation, "translation").tolist())
    for (axis, old, new), (factor, shift) in zip(axes, moves):
        x = _by_table(b, x, axis, interpolation.filter_taps(old, new, factor, shift, kernel_type, antialias))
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
    require_dtype(grads, "float32")
    sizes = pair_of_sizes(b, original) if _TABLES[op] is _nearest_taps else list(b.shape(original, 4)[1:3])
    for axis, new, old in _static(b, _axes(b, grads, sizes)):
        grads = _by_table(b, grads, axis, _TABLES[op](old, new, align_corners, half_pixel_centers), backward=True)
    return grads
