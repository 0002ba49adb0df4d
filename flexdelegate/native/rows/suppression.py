"""Non-maximum suppression: the builtins, and TensorFlow's ops, which builtins can express only at length."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flexdelegate.models.flex_ops import node_of
from flexdelegate.native import nests, tensors
from flexdelegate.native.ints import Int, guess
from flexdelegate.native.numbers import Num
from flexdelegate.native.rows.joining import agreeing
from flexdelegate.native.table import row
from flexdelegate.native.tensors import Lazy, Uniform, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator

_FLOAT32 = frozenset(["float32"])
# `benchmarks/thresholds.py` times the second beside other values.
_LEAST_BLOCK, _MOST_BLOCK = 32, 512


class _Queue:
    """Scores [classes, positions], from the best down. Of equal ones the lower class comes first, then the lower index.

    It keeps the maximum of each block, so that taking a score costs about the root of their number, in vectors.
    """

    def __init__(self, t: Translator, scores: Lazy) -> None:
        classes, positions = scores.shape
        wanted = 1 << guess(classes * positions).bit_length() // 2
        self.t, self.width = t, min(max(wanted, _LEAST_BLOCK), _MOST_BLOCK)
        self.blocks = t.code.settled(t.code.divide(positions + self.width - 1, self.width))
        left = t.new((classes, self.blocks * self.width), scores.dtype)
        t.assign(tensors.narrowed(left, 1, 0, positions), scores)
        spare = tensors.narrowed(left, 1, positions, left.shape[1] - positions)
        t.assign(spare, Uniform(scores.dtype, spare.shape, -math.inf))
        self.left = View.of(left.buffer, scores.dtype, (classes * self.blocks, self.width))
        self.tops = tensors.picked(t.reduce(nests.GREATEST_NUMBER, self.left, [1]), 1, 0)

    def best(self) -> Num:
        return self.t.total(nests.GREATEST_NUMBER, self.tops)

    def _first(self, scores: View, best: Num) -> Int:
        places, size = tensors.positions(scores.shape, 0), scores.shape[0]
        equal = self.t.map(lambda place, score: score.equals(best).where(place, size), places, scores)
        return self.t.total(nests.MINIMUM, equal).as_int()

    def take(self, best: Num) -> tuple[Int, Int]:
        """Its class and its position."""
        t, number = self.t, self._first(self.tops, best)
        block = tensors.at(self.left, [number])
        place = self._first(block, best)
        # The whole block is written, as a vector load would wait for the store of one element.
        places = tensors.positions(block.shape, 0)
        t.assign(block, t.map(lambda score, i: i.equals(place).where(-math.inf, score), block, places))
        t.set_element(self.tops, [number], t.total(nests.GREATEST_NUMBER, block))
        label = t.code.divide(number, self.blocks)
        return label, t.code.settled((number - label * self.blocks) * self.width + place)

    def drop(self, label: Int) -> None:
        tops = tensors.narrowed(self.tops, 0, label * self.blocks, self.blocks)
        self.t.assign(tops, Uniform(tops.dtype, tops.shape, -math.inf))


class _Chosen(NamedTuple):
    """Vectors that have zeros after the first `found`."""

    positions: View
    labels: View
    scores: View
    found: Int


def _select(
    t: Translator, boxes: View, scores: Lazy, slots: Int, per_class: Int, least: Num, clashes: Callable[[Num], Num]
) -> _Chosen:
    """Greedily, over all classes at once. Boxes are [classes, positions, 4]; `clashes` judges an overlap."""
    code, queue = t.code, _Queue(t, scores)
    positions, labels, kept = (t.stored(Uniform(dtype, (slots,), 0)) for dtype in ("int32", "int32", scores.dtype))
    sides, room = t.new((4, slots), boxes.dtype), t.stored(Uniform("int64", scores.shape[:1], code.number(per_class)))
    counter = code.variable(0)
    with t.memory.repeated(), code.forever() as go_on_if:
        count = counter.get().as_int()
        go_on_if(code.number(count) < slots)
        best = queue.best()
        go_on_if(best > least)
        label, position = queue.take(best)
        y0, x0, y1, x1 = (t.element(boxes, label, position, i) for i in range(4))
        box = [y0.minimum(y1), x0.minimum(x1), y0.maximum(y1), x0.maximum(x1)]
        rivals = [tensors.narrowed(x, 0, 0, count) for x in (labels, *(tensors.at(sides, [i]) for i in range(4)))]
        removes = t.map(lambda kind, *other: kind.equals(label) & clashes(_iou(box, other)), *rivals, dtype="bool")
        with code.when(~t.total(nests.MAXIMUM, removes)):
            for vector, value in (positions, position), (labels, label), (kept, best):
                t.set_element(vector, [count], value)
            for i, side in enumerate(box):
                t.set_element(sides, [i, count], side)
            counter.set(count + 1)
            t.set_element(room, [label], left := t.element(room, label) - 1)
            with code.when(left.equals(0)):
                queue.drop(label)
    return _Chosen(positions, labels, kept, counter.get().as_int())


def _iou(first: list[Num], second: tuple[Num, ...]) -> Num:
    """Each is top, left, bottom and right."""
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)]
    height, width = ((second[i + 2].at_most(first[i + 2]) - second[i].at_least(first[i])).at_least(0) for i in (0, 1))
    shared = height * width
    return ((areas[0] <= 0) | (areas[1] <= 0)).where(0, shared / (areas[0] + areas[1] - shared))


def _overlap(t: Translator, x: Lazy) -> Num:
    overlap = t.element(x)
    t.code.require((overlap >= 0) & (overlap <= 1), "the threshold of overlap is not in [0, 1]")
    return overlap


def _is_hard(op: Operator) -> bool:
    """Soft suppression is left to others."""
    has_ranks = [len(x.shape) for x in op.inputs] == [2, 1, *[0] * (len(op.inputs) - 2)]
    is_plain = has_ranks and all(x.dtype == "float32" for x in op.inputs[3:])
    return is_plain and all(sigma.data is not None and not sigma.array().any() for sigma in op.inputs[5:])


@row("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", _FLOAT32, sizes=[2], when=_is_hard)
@row(" ".join(f"FlexNonMaxSuppressionV{version}" for version in (2, 3, 4, 5)), _FLOAT32, sizes=[2], when=_is_hard)
def suppress(t: Translator, op: Operator) -> list[Lazy]:
    """The builtin suppresses at an overlap equal to the threshold, where TensorFlow needs more."""
    code, scores, [limit] = t.code, t[op.inputs[1]], t.ints(op.inputs[2])
    boxes = agreeing(t, t.in_memory(t[op.inputs[0]]), (*scores.shape, 4))
    code.require_below(limit, 1 << 31, "the number of boxes is negative")
    overlap = _overlap(t, t[op.inputs[3]])
    least = t.element(t[op.inputs[4]]) if op.inputs[4:] else code.number(np.finfo(np.float32).min, "float32")
    is_padded = node_of(op).attrs.get("pad_to_max_output_size") if op.is_flex else True
    slots = limit if is_padded else code.least(limit, scores.shape[0])
    boxes, scores = tensors.arranged(boxes, [None, 0, 1]), tensors.arranged(scores, [None, 0])
    chosen = _select(t, boxes, scores, slots, slots, least, lambda iou: iou > overlap if op.is_flex else iou >= overlap)
    lists = [chosen.positions, chosen.scores] if len(op.outputs) == 3 else [chosen.positions]
    results = [x if is_padded else tensors.narrowed(x, 0, 0, chosen.found) for x in lists]
    return [*results, Uniform("int32", (), code.number(chosen.found, "int32"))][: len(op.outputs)]


def _has_no_blanks(op: Operator) -> bool:
    """TensorFlow sorts unused slots too, with a score of -1, which shows only if lower scores can be chosen."""
    scores, least = op.inputs[1], op.inputs[5]
    if [len(x.shape) for x in op.inputs] != [4, 3, 0, 0, 0, 0]:
        return False
    is_chance = scores.producer is not None and scores.producer.name in ("LOGISTIC", "SOFTMAX")
    return is_chance or (least.data is not None and least.array() >= -1)


@row("FlexCombinedNonMaxSuppression", _FLOAT32, sizes=[2, 3], when=_has_no_blanks)
def suppress_in_each_class(t: Translator, op: Operator) -> list[Lazy]:
    code, attrs, scores = t.code, node_of(op).attrs, t.in_memory(t[op.inputs[1]])
    boxes, (batch, positions, classes) = t.in_memory(t[op.inputs[0]]), scores.shape
    boxes = t.broadcast(agreeing(t, boxes, (batch, positions, boxes.shape[2], 4)), (*scores.shape, 4))
    [per_class], [limit] = t.ints(op.inputs[2]), t.ints(op.inputs[3])
    for number in per_class, limit, positions, classes:
        code.require_below(number - 1, 1 << 31, "a number of boxes is not positive")
    overlap, least = _overlap(t, t[op.inputs[4]]), t.element(t[op.inputs[5]])
    limit = code.least(limit, per_class * classes) if attrs["pad_per_class"] else limit
    corners, kept, labels = (t.new((batch, limit, *inner), "float32") for inner in ([4], [], []))
    counts = t.new((batch,), "int32")
    with t.memory.repeated(), code.loop(batch) as image:
        own = tensors.arranged(tensors.at(boxes, [image]), [1, 0, 2])
        by_class = tensors.arranged(tensors.at(scores, [image]), [1, 0])
        chosen = _select(t, own, by_class, limit, per_class, least, lambda iou: iou > overlap)
        t.assign(tensors.at(corners, [image]), Uniform("float32", (limit, 4), 0))
        with t.memory.repeated(), code.loop(chosen.found) as i:
            box = tensors.at(own, [t.element(x, i).as_int() for x in (chosen.labels, chosen.positions)])
            t.assign(tensors.at(corners, [image, i]), t.map(_clipped, box) if attrs["clip_boxes"] else box)
        t.assign(tensors.at(kept, [image]), chosen.scores)
        t.assign(tensors.at(labels, [image]), t.map(lambda x: x.to("float32"), chosen.labels, dtype="float32"))
        t.set_element(counts, [image], chosen.found)
    return [corners, kept, labels, counts]


def _clipped(x: Num) -> Num:
    return x.at_least(0).at_most(1)
