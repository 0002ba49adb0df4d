"""Non-maximum suppression.

The builtin suppresses at an overlap equal to the threshold, where TensorFlow needs more. It takes ties in any order
and mishandles an infinite score, so it is given ranks: of equal scores the lower class wins, and then the lower index.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flexdelegate.lowering.build import row_ops
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import checked, fitted
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor, schema

_FLOAT32 = np.finfo(np.float32)
_TINY, _LOWEST = float(_FLOAT32.tiny), float(_FLOAT32.min)
_FAR = 1e30
# `benchmarks/thresholds.py` times these beside other values.
_FEW_SCORES = 16_000
_CANDIDATES_A_RESULT, _LEAST_CANDIDATES = 8, 256
"""How many of the best scores are ranked at first. Sorting them all would take longer than the suppression."""

Effect = Callable[[Builder, Tensor], tuple[Tensor, Tensor]]
"""For the index of a chosen box: the factor for each score, and which boxes go."""


def _within(b: Builder, x: Tensor, name: str, low: int, high: int | None = None) -> Tensor:
    b.shape(x, 0)
    fails = b.op("LESS", x, low)
    if high is not None:
        fails = b.op("LOGICAL_OR", fails, b.op("GREATER", x, high))
    return checked(b, x, fails, f"{name} is out of range")


def _just_above(b: Builder, overlap: Tensor) -> Tensor:
    """The next float. Between 0.625 and 1.25 units of the last place are added, which rounds to one."""
    above = b.op("ADD", overlap, b.op("MUL", overlap, 0.625 * float(_FLOAT32.eps)))
    return b.op("MINIMUM", b.op("MAXIMUM", above, _TINY), 1.0)


def _self_suppressing(b: Builder, boxes: Tensor, overlap: Tensor) -> Tensor:
    """Boxes [..., positions, 4], with each that can take no part in suppression moved to a far cell of its own.

    The builtin chooses a box again and again until it suppresses itself, which needs an area and a threshold below 1.
    """
    sides = b.op("SUB", b.narrow(boxes, -1, 2, 2), b.narrow(boxes, -1, 0, 2))
    area = b.op("ABS", b.op("MUL", b.narrow(sides, -1, 0, 1), b.narrow(sides, -1, 1, 1)))
    most = b.op("SELECT_V2", b.op("LESS", overlap, 1.0), _FAR, 0.0)
    takes_part = b.op("LOGICAL_AND", b.op("GREATER", area, 0.0), b.op("LESS", area, most))
    numbers = b.expand(b.cast(b.arange(b.shape(boxes)[-2]), "float32"), 1)
    cells = b.op("ADD", b.op("MUL", numbers, [0.0, 1.0, 0.0, 1.0]), [_FAR, 0.0, 2 * _FAR, 1.0])
    return b.op("SELECT_V2", takes_part, boxes, cells)


def _never_empty(b: Builder, x: Tensor, axes: list[int], value: float, count: Size) -> Tensor:
    """With one more entry along these axes if there may be no boxes, as builtins mishandle empty tensors."""
    if is_known(count) and count:
        return x
    return b.op("PADV2", x, [[0, int(axis in axes)] for axis in range(b.rank(x))], value)


def _candidates(b: Builder, boxes: Tensor, scores: Tensor, limit: Tensor, width: Size) -> tuple[Tensor, Tensor, Size]:
    """The boxes and scores, and how many slots the chosen ones may need."""
    (count,) = b.shape(scores, 1)
    if scores.dtype != "float32":
        raise Declined("builtins take only float32 boxes")
    scores = fitted(b, scores, b.shape(boxes), [count, width], "the boxes' shape")
    slots = b.calc("MAXIMUM", b.calc("MINIMUM", limit, count), 1)
    return _never_empty(b, boxes, [0], 0.0, count), _never_empty(b, scores, [0], -math.inf, count), slots


def _trimmed(b: Builder, values: Tensor, count: Tensor, limit: Tensor, pad: bool) -> Tensor:
    if not pad:
        return b.narrow(values, 0, 0, count)
    slots = b.shape(values)[0]
    values = b.op("SELECT_V2", b.op("LESS", b.arange(slots), count), values, 0)
    spare = b.calc("MAXIMUM", b.calc("SUB", limit, slots), 0)
    return b.narrow(b.op("PAD", values, b.reshape(b.vector([0, spare]), [1, 2])), 0, 0, limit)


def _hard(b: Builder, boxes: Tensor, scores: Tensor, slots: Size, overlap: Tensor, threshold: Tensor) -> list[Tensor]:
    """The indices and scores of the chosen boxes, with anything in the spare slots, and their count."""
    # The builtin is given places in a stable order for scores, so that the lower index wins a tie.
    size = b.size(b.shape(scores)[0])
    eligible = b.op("GREATER", scores, threshold)
    best, order = b.ops("TOPK_V2", b.op("SELECT_V2", eligible, scores, -math.inf), size, count=2)
    places = b.op("NEG", b.cast(b.arange(size), "float32"))
    last = b.op("NEG", b.reduce("SUM", b.cast(eligible, "float32"), [0]))
    operands = (b.gather(_self_suppressing(b, boxes, overlap), order), places, slots, _just_above(b, overlap), last)
    chosen, count = b.ops("NON_MAX_SUPPRESSION_V4", *operands, count=2)
    return [b.gather(order, chosen), b.gather(best, chosen), count]


def _one_at_a_time(b: Builder, scores: Tensor, slots: Size, threshold: Tensor, effect: Effect) -> list[Tensor]:
    """Like `_hard`, as a loop. As in TensorFlow, the decay of a negative score is owed until its turn comes."""
    numbers, places, deferred = b.arange(b.shape(scores)[0]), b.arange(slots), b.op("LESS", scores, 0.0)

    def remain(b: Builder, current: Tensor, *others: Tensor) -> Tensor:
        eligible = b.reduce("REDUCE_ANY", b.op("GREATER", current, threshold), [0])
        return b.op("LOGICAL_AND", b.op("LESS", others[-1], slots), eligible)

    def choose(
        b: Builder, current: Tensor, owed: Tensor, indices: Tensor, final: Tensor, count: Tensor
    ) -> list[Tensor]:
        select, eligible = partial(b.op, "SELECT_V2"), b.op("GREATER", current, threshold)
        current = select(eligible, current, -math.inf)
        best = b.op("ARG_MAX", current, 0, outputType=schema.TYPE_NUMBERS["int32"])
        score, debt = b.gather(current, best), b.gather(owed, best)
        is_best, here = b.op("EQUAL", numbers, best), b.op("EQUAL", places, count)
        is_chosen = b.op("EQUAL", debt, 1.0)
        decay, removed = effect(b, best)
        decay = select(is_chosen, decay, 1.0)
        removed = b.op("LOGICAL_AND", is_chosen, b.op("LOGICAL_OR", removed, is_best))
        factor = select(is_best, debt, select(deferred, 1.0, decay))
        # Without XNNPACK, MUL would clamp an infinite score.
        stays = b.op("LOGICAL_AND", b.op("EQUAL", current, math.inf), b.op("GREATER", factor, 0.0))
        current = select(eligible, select(stays, current, b.op("MUL", current, factor)), -math.inf)
        return [
            select(removed, -math.inf, current),
            select(is_best, 1.0, b.op("MUL", owed, select(deferred, decay, 1.0))),
            select(here, best, indices),
            select(here, score, final),
            b.op("ADD", count, b.cast(is_chosen, "int32")),
        ]

    results = [b.zeros([slots], "int32"), b.zeros([slots], "float32"), b.constant(0)]
    return b.while_loop(remain, choose, [scores, b.fill(b.shape(scores), 1.0, "float32"), *results], "suppress")[2:]


def _soft(b: Builder, boxes: Tensor, overlap: Tensor, sigma: Tensor) -> Effect:
    """Decay by overlap, or plain suppression if sigma is 0."""
    sums = b.reduce("SUM", boxes, [1], keep=True)
    boxes = b.op("SELECT_V2", b.op("EQUAL", sums, sums), boxes, 0.0)  # A box with a NaN overlaps none.
    first, second = b.ops("SPLIT", 1, boxes, count=2, numSplits=2)
    low, high = b.op("MINIMUM", first, second), b.op("MAXIMUM", first, second)
    areas, is_soft = b.reduce("REDUCE_PROD", b.op("SUB", high, low), [1]), b.op("GREATER", sigma, 0.0)
    rate = b.op("SELECT_V2", is_soft, b.op("DIV", -0.5, b.op("MAXIMUM", sigma, _TINY)), 0.0)
    most = b.op("SELECT_V2", is_soft, _FAR, overlap)

    def effect(b: Builder, best: Tensor) -> tuple[Tensor, Tensor]:
        sides = b.op("SUB", b.op("MINIMUM", high, b.gather(high, best)), b.op("MAXIMUM", low, b.gather(low, best)))
        shared = b.reduce("REDUCE_PROD", b.op("RELU", sides), [1])
        union = b.op("SUB", b.op("ADD", areas, b.gather(areas, best)), shared)
        iou = b.op("SELECT_V2", b.op("GREATER", shared, 0.0), b.op("DIV", shared, b.op("MAXIMUM", union, _TINY)), 0.0)
        return b.op("EXP", b.op("MUL", b.op("SQUARE", iou), rate)), b.op("GREATER", iou, most)

    return effect


@rule("NonMaxSuppressionV5")
def non_max_suppression_v5(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    overlap: Tensor,
    threshold: Tensor,
    soft_nms_sigma: Tensor,
    *,
    pad_to_max_output_size: bool,
) -> list[Tensor]:
    b.prefer_kernel()
    limit, overlap = _within(b, limit, "max_output_size", 0), _within(b, overlap, "iou_threshold", 0, 1)
    soft_nms_sigma = _within(b, soft_nms_sigma, "soft_nms_sigma", 0)
    b.require_rank(0, threshold)
    boxes, scores, slots = _candidates(b, boxes, scores, limit, 4)
    if b.value(soft_nms_sigma) == 0:
        *chosen, count = _hard(b, boxes, scores, slots, overlap, threshold)
    else:
        *chosen, count = _one_at_a_time(b, scores, slots, threshold, _soft(b, boxes, overlap, soft_nms_sigma))
    count = b.op("MINIMUM", count, limit)
    return [*[_trimmed(b, values, count, limit, pad_to_max_output_size) for values in chosen], count]


@rule("NonMaxSuppressionV4")
def non_max_suppression_v4(b: Builder, *inputs: Tensor, pad_to_max_output_size: bool) -> list[Tensor]:
    operands: list[Any] = [*inputs, b.constant(0.0)]
    return non_max_suppression_v5(b, *operands, pad_to_max_output_size=pad_to_max_output_size)[::2]


@rule("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def non_max_suppression_v3(b: Builder, *inputs: Tensor) -> Tensor:
    return non_max_suppression_v4(b, *[*inputs, b.constant(_LOWEST)][:5], pad_to_max_output_size=False)[0]


@rule("NonMaxSuppression")
def non_max_suppression(b: Builder, boxes: Tensor, scores: Tensor, limit: Tensor, *, iou_threshold: float) -> Tensor:
    return non_max_suppression_v3(b, boxes, scores, limit, b.constant(iou_threshold))


@rule("NonMaxSuppressionWithOverlaps")
def non_max_suppression_with_overlaps(
    b: Builder, overlaps: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, threshold: Tensor
) -> Tensor:
    b.prefer_kernel()
    b.require_rank(0, overlap, threshold)
    limit, [count] = _within(b, limit, "max_output_size", 0), b.shape(scores, 1)
    overlaps, scores, slots = _candidates(b, overlaps, scores, limit, count)
    overlaps = _never_empty(b, overlaps, [1], 0.0, count)

    def suppressed(b: Builder, best: Tensor) -> tuple[Tensor, Tensor]:
        return b.constant(1.0), b.op("GREATER", b.gather(overlaps, best, 1), overlap)

    indices, _, chosen = _one_at_a_time(b, scores, slots, threshold, suppressed)
    return b.narrow(indices, 0, 0, b.op("MINIMUM", chosen, limit))


def _detections(
    b: Builder, boxes: Tensor, scores: Tensor, slots: Size, limit: Size, overlap: Tensor, threshold: Tensor
) -> list[Tensor]:
    """The four results for one image, from boxes [1 or classes, positions, 4] and scores [classes, positions]."""
    kinds, (classes, positions) = b.shape(boxes)[0], b.shape(scores)
    rivals, above = _self_suppressing(b, boxes, overlap), _just_above(b, overlap)
    shared = b.squeeze(rivals, 0) if kinds == 1 else None
    # Comparisons and selections are much faster if they need not broadcast.
    flat = ranks.merged(b, scores)
    floor = b.fill(b.shape(flat), threshold, "float32")
    flat = b.op("SELECT", b.op("GREATER", flat, floor), flat, floor)
    total = b.size(b.shape(flat)[0])

    def among_the_best(b: Builder, count: Size) -> list[Tensor]:
        """The flat index of each result, or -1 for a blank; how many there are; and the least score that was seen."""
        best, order = b.ops("TOPK_V2", flat, count, count=2)
        # Keys fall from `count` to 1, and are 0 for every other score.
        keys = b.op("SELECT_V2", b.op("GREATER", best, threshold), b.op("SUB", count, b.arange(count)), 0)
        keys = b.op("SCATTER_ND", b.expand(order, 1), b.cast(keys, "float32"), b.vector([total]))
        keys = b.reshape(keys, [classes, positions])

        def one_class(b: Builder, label: Tensor, chosen: Tensor) -> list[Tensor]:
            own = shared or b.gather(rivals, b.op("FLOOR_MOD", label, b.size(kinds)))
            _, row, _ = b.ops("NON_MAX_SUPPRESSION_V5", own, b.gather(keys, label), slots, above, 0.0, 0.0, count=3)
            return [row_ops.set_row(b, chosen, label, row)]

        chosen = ranks.merged(b, *b.repeat(classes, one_class, [b.zeros([classes, slots], "float32")], "classes"))
        # TensorFlow sorts the unused slots too, as blanks with a score of -1. Their key lies between two others.
        used = b.op("GREATER", chosen, 0.0)
        blank = b.op("ADD", b.reduce("SUM", b.cast(b.op("LESS", best, -1.0), "float32"), [0]), 0.5)
        spare = b.calc("MAXIMUM", b.calc("SUB", limit, b.calc("MUL", classes, slots)), 0)
        listed = ranks.pad(b, b.op("SELECT_V2", used, chosen, blank), {0: (0, spare)})
        winners, _ = b.ops("TOPK_V2", listed, limit, count=2)
        places = b.op("SUB", count, b.op("MAXIMUM", b.cast(winners, "int32"), 1))
        numbers = b.op("SELECT_V2", b.op("EQUAL", winners, blank), -1, b.gather(order, places))
        found = b.op("MINIMUM", b.reduce("SUM", b.cast(used, "int32"), [0]), limit)
        return [numbers, found, b.gather(best, b.calc("SUB", count, 1))]

    few = b.calc("MINIMUM", total, b.calc("ADD", b.calc("MUL", limit, _CANDIDATES_A_RESULT), _LEAST_CANDIDATES))
    numbers, count, least = among_the_best(b, few)
    if few != total:
        room = b.calc("MINIMUM", limit, b.calc("MUL", classes, slots))
        is_full = b.op("LOGICAL_AND", b.op("EQUAL", count, room), b.op("GREATER_EQUAL", least, -1.0))
        has_more = b.op("LOGICAL_AND", b.op("GREATER", least, threshold), b.op("LESS", few, total))
        needs_more = b.op("LOGICAL_AND", has_more, b.op("LOGICAL_NOT", is_full))
        first = [numbers, count]
        numbers, count = b.branch(needs_more, lambda b: among_the_best(b, total)[:2], lambda _: first, "all_scores")

    valid, is_real = b.op("LESS", b.arange(limit), count), b.op("GREATER_EQUAL", numbers, 0)
    label = b.cast(b.op("FLOOR_DIV", numbers, b.size(positions)), "float32")
    numbers = b.op("MAXIMUM", numbers, 0)
    corners = b.gather(ranks.merged(b, boxes, 2), b.op("FLOOR_MOD", numbers, b.calc("MUL", kinds, positions)))
    has_box = b.expand(b.op("LOGICAL_AND", valid, is_real), 1)
    masked = [(has_box, corners), (valid, b.op("SELECT_V2", is_real, b.gather(flat, numbers), -1.0)), (valid, label)]
    return [*[b.op("SELECT_V2", mask, x, 0.0) for mask, x in masked], count]


@rule("CombinedNonMaxSuppression")
def combined_non_max_suppression(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    per_class: Tensor,
    total: Tensor,
    overlap: Tensor,
    threshold: Tensor,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Tensor]:
    batch, positions, classes = b.shape(scores, 3)
    # The kernel takes all classes at once and stops early, which pays for its fixed cost only with many scores.
    if scores.is_static and batch == 1 and positions * classes <= _FEW_SCORES:
        b.prefer_kernel_outside_builtins(scores)
    else:
        b.prefer_kernel()
    per_class, total = _within(b, per_class, "max_output_size_per_class", 1), _within(b, total, "max_total_size", 1)
    overlap, kinds = _within(b, overlap, "iou_threshold", 0, 1), b.size(b.shape(boxes, 4)[2])
    b.require_rank(0, threshold)
    if 0 in (batch, classes):
        raise Declined("it has no images or no classes")
    boxes = fitted(b, boxes, b.shape(boxes), [batch, positions, None, 4], "the boxes' shape")
    if kinds != 1:
        is_neither = b.op("LOGICAL_AND", b.op("NOT_EQUAL", kinds, 1), b.op("NOT_EQUAL", kinds, b.size(classes)))
        boxes = checked(b, boxes, is_neither, "the boxes are neither shared nor one for each class")
    most = b.calc("MINIMUM", per_class, total)
    limit = b.calc("MINIMUM", total, b.calc("MUL", most, classes)) if pad_per_class else b.size(total)
    slots = b.calc("MAXIMUM", b.calc("MINIMUM", per_class, positions), 1)
    boxes = b.transpose(_never_empty(b, boxes, [1], 0.0, positions), [0, 2, 1, 3])
    scores = b.transpose(_never_empty(b, scores, [1], -math.inf, positions), [0, 2, 1])

    def one_image(b: Builder, i: Tensor, *results: Tensor) -> list[Tensor]:
        found = _detections(b, b.gather(boxes, i), b.gather(scores, i), slots, limit, overlap, threshold)
        return [row_ops.set_row(b, rows, i, row) for rows, row in zip(results, found)]

    if batch == 1:
        found = _detections(b, b.squeeze(boxes, 0), b.squeeze(scores, 0), slots, limit, overlap, threshold)
        corners, *rest = [b.expand(x, 0) for x in found]
    else:
        start = [b.zeros([batch, limit, *inner], "float32") for inner in ([4], [], [])]
        corners, *rest = b.repeat(batch, one_image, [*start, b.zeros([batch], "int32")], "images")
    if clip_boxes:  # MINIMUM can lose NaN.
        corners = b.op("SELECT_V2", b.op("GREATER", corners, 1.0), 1.0, b.op("RELU", corners))
    return [corners, *rest]
