"""Resizing images."""

from __future__ import annotations

from flexdelegate.native import tensors
from flexdelegate.native.ints import Int
from flexdelegate.native.numbers import Num
from flexdelegate.native.rows.indexing import gathered
from flexdelegate.native.table import row
from flexdelegate.native.tensors import Lazy, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator


def _has_images(op: Operator) -> bool:
    return len(op.inputs[0].shape) == 4


def _sources(t: Translator, op: Operator, size: Int, count: Int) -> Lazy:
    """Where each new pixel lies among the old ones. With half-pixel centres it counts from the image's edge."""
    code, start = t.code, 0.5 if op.options.get("halfPixelCenters") else 0
    for length in size, count:
        code.require_below(length - 1, 1 << 31, "an image is empty")
    shrink = code.choose(code.less(1, count), 1, 0) if op.options.get("alignCorners") else 0
    scale = code.number(size - shrink, "float32") / code.number(count - shrink, "float32")
    return t.map(lambda place: (place.to("float32") + start) * scale, tensors.positions((count,), 0), dtype="float32")


def _pixels(t: Translator, places: Lazy, size: Int) -> View:
    return t.stored(t.map(lambda x: x.to("int32").at_least(0).at_most(size - 1), places, dtype="int32"))


@row("RESIZE_NEAREST_NEIGHBOR", sizes=[1], when=_has_images)
def resize_nearest(t: Translator, op: Operator) -> Lazy:
    x, half = t[op.inputs[0]], 0.5 if op.options.get("alignCorners") else 0
    for axis, count in zip((1, 2), t.ints(op.inputs[1])):
        places = t.map(lambda place: place + half, _sources(t, op, x.shape[axis], count))
        x = gathered(t, x, _pixels(t, places, x.shape[axis]), axis)
    return x


def _neighbours(t: Translator, op: Operator, size: Int, count: Int) -> tuple[View, View, View]:
    """The pixel before, the pixel after, and the second one's share."""
    half = 0.5 if op.options.get("halfPixelCenters") else 0
    places = t.map(lambda place: place - half, _sources(t, op, size, count))
    below, above = t.map(lambda x: x.call("floor"), places), t.map(lambda x: x.call("ceil"), places)
    return _pixels(t, below, size), _pixels(t, above, size), t.stored(t.map(Num.__sub__, places, below))


def _between(first: Num, second: Num, share: Num) -> Num:
    return (second - first).times_plus(share, first)


@row("RESIZE_BILINEAR", frozenset(["float32"]), sizes=[1], when=_has_images)
def resize_bilinear(t: Translator, op: Operator) -> Lazy:
    """A line at a time, so that lines which are skipped are never computed."""
    x, sizes = t[op.inputs[0]], t.ints(op.inputs[1])
    result = t.new(t.fit(op.outputs[0], (x.shape[0], *sizes, x.shape[3])), x.dtype)
    top, bottom, down = _neighbours(t, op, x.shape[1], result.shape[1])
    left, right, across = _neighbours(t, op, x.shape[2], result.shape[2])
    with t.memory.repeated(), t.code.loops(result.shape[:2]) as (image, y):
        pair = (tensors.at(x, [image, t.element(side, y).as_int()]) for side in (top, bottom))
        line = t.stored(t.map(_between, *pair, tensors.at(down, [y])))
        pixels = (gathered(t, line, side, 0) for side in (left, right))
        t.assign(tensors.at(result, [image, y]), t.map(_between, *pixels, tensors.arranged(across, [0, None])))
    return result
