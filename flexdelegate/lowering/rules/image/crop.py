"""CropAndResize, as gathers of pixels or as matrix products."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import checked, fitted, in_range
from flexdelegate.lowering.rules.image.resize import as_float, pair_of_sizes
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor

_RELU = 1
# `benchmarks/thresholds.py` times this beside other values.
_MOST_PRODUCTS = 64
"""Up to this many multiplications for each output value, two matrix products on XNNPACK beat the kernel."""


class _Axis(NamedTuple):
    """Each is [boxes, positions along one axis of the crop]."""

    neighbours: list[Tensor]
    """The pixel before and the pixel after, or only the nearest."""
    fraction: Tensor
    inside: Tensor
    sources: Tensor
    """The positions in pixels; -1 for one that is outside."""


def _axis(b: Builder, start: Tensor, stop: Tensor, size: Size, count: Size, nearest: bool) -> _Axis:
    # The order of the arithmetic is TensorFlow's: the last bit decides whether a position on the edge is inside.
    last = as_float(b, b.calc("SUB", size, 1))
    gaps = b.calc("SUB", count, 1)
    step = b.op("DIV", b.op("MUL", b.op("SUB", stop, start), last), as_float(b, b.calc("MAXIMUM", gaps, 1)))
    sources = b.op("ADD", b.op("MUL", start, last), b.op("MUL", b.cast(b.arange(count), "float32"), step))
    if not is_known(gaps) or not gaps:
        middle = b.op("MUL", b.op("MUL", b.op("ADD", start, stop), 0.5), last)
        sources = b.op("SELECT_V2", b.op("EQUAL", gaps, 0), middle, sources)
    inside = b.op("LOGICAL_AND", b.op("GREATER_EQUAL", sources, 0.0), b.op("LESS_EQUAL", sources, last))
    marked, sources = (b.op("SELECT_V2", inside, sources, outside) for outside in (-1.0, 0.0))
    below = b.op("FLOOR", sources)
    fraction = b.op("SUB", sources, below)
    if nearest:
        neighbours = [b.op("ADD", below, b.op("FLOOR", b.op("MUL", fraction, 2.0)))]
    else:
        neighbours = [below, b.op("CEIL", sources)]
    return _Axis([b.cast(x, "int32") for x in neighbours], fraction, inside, marked)


def _weights(b: Builder, axis: _Axis, size: int) -> Tensor:
    """[boxes, positions, size]: the weight of every pixel, which is none for a position outside."""
    offsets = b.op("SUB", b.expand(axis.sources, 2), np.arange(size, dtype=np.float32))
    return b.op("SUB", 1.0, b.op("ABS", offsets), fusedActivationFunction=_RELU)


def _blended(b: Builder, values: list[Tensor], fraction: Tensor) -> Tensor:
    if len(values) == 1:
        return values[0]
    return b.op("ADD", b.op("MUL", b.op("SUB", values[1], values[0]), fraction), values[0])


def _multiplied(b: Builder, image: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    _, height, width, channels = b.shape(image)
    (count, down), (_, across) = b.shape(rows.sources), b.shape(columns.sources)
    weights = b.reshape(_weights(b, columns, width), [1, count * across, width])
    lines = b.op("BATCH_MATMUL", weights, b.squeeze(image, 0))
    lines = b.transpose(b.reshape(lines, [height, count, across * channels]), [1, 0, 2])
    return b.reshape(b.op("BATCH_MATMUL", _weights(b, rows, height), lines), [count, down, across, channels])


def _gathered(b: Builder, image: Tensor, box_ind: Tensor, rows: _Axis, columns: _Axis, outside: float) -> Tensor:
    _, height, width, _ = b.shape(image)
    pixels = ranks.merged(b, image, 3)
    # Positions outside read one more pixel, of zeros. A broadcasting SELECT_V2 would be many times slower.
    blank, pixels = b.size(b.shape(pixels)[0]), ranks.pad(b, pixels, {0: (0, 1)})
    first_row = b.op("MUL", b.expand(box_ind, 1), b.size(height))
    offsets = [b.expand(b.op("SELECT_V2", columns.inside, column, blank), 1) for column in columns.neighbours]

    def line(row: Tensor) -> Tensor:
        start = b.op("SELECT_V2", rows.inside, b.op("MUL", b.op("ADD", first_row, row), b.size(width)), blank)
        places = [b.op("MINIMUM", b.op("ADD", b.expand(start, 2), offset), blank) for offset in offsets]
        return _blended(b, [b.gather(pixels, place) for place in places], b.expand(b.expand(columns.fraction, 1), 3))

    crops = _blended(b, [line(row) for row in rows.neighbours], b.expand(b.expand(rows.fraction, 2), 3))
    if outside == 0:
        return crops
    inside = b.expand(b.op("LOGICAL_AND", b.expand(rows.inside, 2), b.expand(columns.inside, 1)), 3)
    return b.op("SELECT_V2", inside, crops, outside)


@rule("CropAndResize")
def crop_and_resize(
    b: Builder,
    image: Tensor,
    boxes: Tensor,
    box_ind: Tensor,
    crop_size: Tensor,
    *,
    method: str,
    extrapolation_value: float,
) -> Tensor:
    images, height, width, _ = b.shape(image, 4)
    crop = pair_of_sizes(b, crop_size)
    is_fixed = image.is_static and boxes.is_static and all(map(is_known, crop)) and 0 not in b.shape(boxes)
    is_small = is_fixed and not b.target.generator and images == 1 and height * (1 + width / crop[0]) <= _MOST_PRODUCTS
    # Any index but 0 is an error, which the products would not notice.
    as_products = is_small and method == "bilinear" and (index := b.value(box_ind)) is not None and not index.any()
    if as_products:
        b.prefer_kernel_outside_builtins(image)
    else:
        b.prefer_kernel()
    if method not in ("bilinear", "nearest") or 0 in b.shape(image):
        raise Declined("its image is empty, or its method is invalid")
    box_ind = fitted(b, in_range(b, box_ind, images), b.shape(boxes), [*b.shape(box_ind, 1), 4], "the boxes' shape")
    if b.target.generator:  # In a file the check would split a GPU's partition.
        boxes = checked(b, boxes, b.op("LOGICAL_NOT", b.op("LESS", b.op("ABS", boxes), np.inf)), "a box is not finite")
    top, left, bottom, right = b.ops("SPLIT", 1, b.reshape(boxes, [-1, 4]), count=4, numSplits=4)
    rows = _axis(b, top, bottom, height, crop[0], method == "nearest")
    columns = _axis(b, left, right, width, crop[1], method == "nearest")
    image = b.cast(image, "float32")

    def gathered(b: Builder) -> list[Tensor]:
        return [_gathered(b, image, box_ind, rows, columns, extrapolation_value)]

    if not (as_products and b.target.costs.copies_weights and extrapolation_value == 0):
        return gathered(b)[0]
    # The weights that are zero would spread a NaN, or make one of an infinity.
    is_finite = b.op("LESS", b.op("ABS", b.reduce("SUM", ranks.merged(b, image), [0])), np.inf)
    return b.branch(is_finite, lambda b: [_multiplied(b, image, rows, columns)], gathered, "crop")[0]
