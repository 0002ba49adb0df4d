"""CropAndResize, as gathers of pixels."""

from __future__ import annotations

from typing import NamedTuple

from flexdelegate.lowering.builder import Builder, Size
from flexdelegate.lowering.dims import is_known
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.image_resize import as_float, pair_of_sizes
from flexdelegate.lowering.target import Declined
from subgraphs import Tensor


class _Axis(NamedTuple):
    """Each is [boxes, positions along one axis of the crop]."""

    neighbours: list[Tensor]
    """The pixel before and the pixel after, or only the nearest."""
    fraction: Tensor
    inside: Tensor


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
    sources = b.op("SELECT_V2", inside, sources, 0.0)
    below = b.op("FLOOR", sources)
    fraction = b.op("SUB", sources, below)
    if nearest:
        neighbours = [b.op("ADD", below, b.op("FLOOR", b.op("MUL", fraction, 2.0)))]
    else:
        neighbours = [below, b.op("CEIL", sources)]
    return _Axis([b.cast(x, "int32") for x in neighbours], fraction, inside)


def _blended(b: Builder, values: list[Tensor], fraction: Tensor) -> Tensor:
    if len(values) == 1:
        return values[0]
    return b.op("ADD", b.op("MUL", b.op("SUB", values[1], values[0]), fraction), values[0])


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
    b.prefer_kernel()
    _, height, width, channels = b.shape(image)
    crop = pair_of_sizes(b, crop_size)
    if method not in ("bilinear", "nearest") or 0 in b.shape(image) or (b.rank(boxes), b.rank(box_ind)) != (2, 1):
        raise Declined("its image is empty, or its method or its boxes are invalid")
    top, left, bottom, right = b.ops("SPLIT", 1, b.reshape(boxes, [-1, 4]), count=4, numSplits=4)
    rows = _axis(b, top, bottom, height, crop[0], method == "nearest")
    columns = _axis(b, left, right, width, crop[1], method == "nearest")
    pixels = b.reshape(b.cast(image, "float32"), [-1, channels])
    first_row = b.op("MUL", b.expand(box_ind, 1), b.size(height))

    def line(row: Tensor) -> Tensor:
        start = b.expand(b.op("MUL", b.op("ADD", first_row, row), b.size(width)), 2)
        values = [b.gather(pixels, b.op("ADD", start, b.expand(column, 1))) for column in columns.neighbours]
        return _blended(b, values, b.expand(b.expand(columns.fraction, 1), 3))

    crops = _blended(b, [line(row) for row in rows.neighbours], b.expand(b.expand(rows.fraction, 2), 3))
    inside = b.expand(b.op("LOGICAL_AND", b.expand(rows.inside, 2), b.expand(columns.inside, 1)), 3)
    if extrapolation_value == 0:  # A broadcasting SELECT_V2 is many times slower.
        return b.op("MUL", crops, b.cast(inside, "float32"))
    return b.op("SELECT_V2", inside, crops, extrapolation_value)
