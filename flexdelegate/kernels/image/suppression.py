"""Non-maximum suppression. Of equal scores the lower class comes first, and then the lower index."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.image import selection_shapes
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, require_rank, widened

Clashes = Callable[[Array, Array], Array]
"""For candidates and rivals, by number: a matrix that says whether each rival, if chosen, removes each candidate."""

_BLOCK = 96
"""Candidates compared at once. More cost quadratically; fewer cost NumPy calls."""


def _extents(boxes: Array) -> Array:
    """[5, boxes]: the least y and x, the greatest y and x, and the area."""
    corners = widened(boxes).T
    extents = np.empty((5, len(boxes)), np.float32)
    np.minimum(corners[:2], corners[2:], out=extents[:2])
    np.maximum(corners[:2], corners[2:], out=extents[2:4])
    np.multiply(extents[2] - extents[0], extents[3] - extents[1], out=extents[4])
    return extents


def _iou(first: Array, second: Array) -> Array:
    """Intersection over union of extents that broadcast. Two boxes without area give NaN, which exceeds nothing."""
    sides = np.minimum(first[2:4], second[2:4])
    sides -= np.maximum(first[:2], second[:2])
    np.maximum(sides, 0, out=sides)
    shared = sides[0] * sides[1]
    union = first[4] + second[4]
    union -= shared
    shared /= union
    return shared


def _box_clashes(boxes: Array, threshold: float, classes: int = 1) -> Clashes:
    """Candidate n has class n % classes. `boxes` is [positions, 1 or classes, 4]."""
    sharing, flat = classes // boxes.shape[1], boxes.reshape(-1, 4)

    def clashes(candidates: Array, rivals: Array) -> Array:
        extents = _extents(flat.take(rivals // sharing, 0))
        own = extents[:, -len(candidates) :]
        if classes == 1:
            return _iou(own[:, :, None], extents[:, None]).astype(boxes.dtype, copy=False) > threshold
        # Few pairs are of one class, and only those are measured.
        labels = rivals % classes
        matrix = labels[-len(candidates) :, None] == labels
        pairs = matrix.ravel().nonzero()[0]
        first, second = np.divmod(pairs, len(rivals))
        matrix.ravel()[pairs] = _iou(own.take(first, 1), extents.take(second, 1)) > threshold
        return matrix

    return clashes


def _split_best(scores: Array, candidates: Array, count: int, classes: int) -> tuple[Array, Array]:
    """About `count` of the best candidates, by falling score, rising class and rising number; and the rest unsorted."""
    values, others = scores.take(candidates), candidates[:0]
    if len(values) > 2 * count:
        best = values >= np.partition(values, -count)[-count]
        values, candidates, others = values.compress(best), candidates.compress(best), candidates.compress(~best)
    order = (-values).argsort(kind="stable") if classes == 1 else np.lexsort((candidates % classes, -values))
    return candidates.take(order), others


def _select(
    scores: Array, threshold: float, limit: int, clashes: Clashes, classes: int = 1, per_class: int | None = None
) -> list[int]:
    """Greedy selection over all classes at once, best first, so that it can stop as soon as it has `limit`.

    `clashes` is always given rivals that end with the candidates.
    """
    room = [limit if per_class is None else per_class] * classes
    chosen: list[int] = []
    unsorted = (scores > threshold).nonzero()[0]
    queue, wanted = unsorted[:0], _BLOCK
    while len(chosen) < limit and len(queue) + len(unsorted):
        if not len(queue):
            wanted *= 3
            queue, unsorted = _split_best(scores, unsorted, wanted, classes)
        block, queue = queue[:_BLOCK], queue[_BLOCK:]
        before, filled = len(chosen), room.count(0)
        rivals = np.concatenate([chosen, block]) if chosen else block
        packed = np.packbits(clashes(block, rivals), axis=1, bitorder="little")
        rows, width = packed.tobytes(), packed.shape[1]
        standing = (1 << before) - 1  # A bit for each rival that is chosen.
        for i, candidate in enumerate(block.tolist()):
            label = candidate % classes
            if room[label] and not standing & int.from_bytes(rows[i * width : (i + 1) * width], "little"):
                standing |= 1 << (before + i)
                room[label] -= 1
                chosen.append(candidate)
                if len(chosen) == limit:
                    return chosen
        if room.count(0) > filled:
            is_open = np.array(room, bool)
            queue, unsorted = (rest.compress(is_open.take(rest % classes)) for rest in (queue, unsorted))
    return chosen


def _select_softly(boxes: Array, scores: Array, threshold: float, limit: int, sigma: float) -> tuple[list[int], Array]:
    """Soft-NMS: a chosen box lowers the scores of those that it overlaps."""
    candidates = (scores > threshold).nonzero()[0]
    extents, current = _extents(boxes[candidates]), scores[candidates]
    # Decay raises a negative score, and TensorFlow applies it only when that candidate's turn comes.
    deferred, owed = current < 0, np.ones_like(current)
    chosen: list[int] = []
    final = []
    while len(chosen) < limit and len(current) and current[best := current.argmax()] > threshold:
        score = current[best]
        if (decayed := score * owed[best]) != score:
            current[best], owed[best] = decayed, 1
            continue
        chosen.append(int(candidates[best]))
        final.append(score)
        overlap = np.fmax(_iou(extents[:, best, None], extents), 0)
        weights = np.exp(overlap * overlap * (-0.5 / sigma))
        current[best], deferred[best] = -np.inf, True
        np.multiply(owed, weights, out=owed, where=deferred)
        np.multiply(current, weights, out=current, where=~deferred)
        if score == np.inf:  # Another infinite score becomes NaN if its weight is zero, and then drops out.
            np.fmax(current, -np.inf, out=current)
    return chosen, np.array(final, scores.dtype)


def _number(value: Array, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    require_rank(value, 0, name)
    if (number := float(value)) < low or number > high:
        raise InvalidArgumentError(f"{name} must be in [{low}, {high}], but is {number:g}")
    return number


def _padded(values: Array, length: int) -> Array:
    padded = np.zeros(limits.checked_shape([length], values.itemsize), values.dtype)
    padded[: len(values)] = values
    return padded


@kernel("NonMaxSuppressionV5", shape=partial(selection_shapes.selected_and_counted, 2))
def non_max_suppression_v5(
    boxes: Array,
    scores: Array,
    max_output_size: Array,
    iou_threshold: Array,
    score_threshold: Array,
    soft_nms_sigma: Array,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Array, Array, np.int32]:
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        shapes = f"{list(boxes.shape)} and {list(scores.shape)}"
        raise InvalidArgumentError(f"boxes and scores must have shapes [n, 4] and [n], but have {shapes}")
    limit = int(_number(max_output_size, "max_output_size", 0))
    overlap, threshold = _number(iou_threshold, "iou_threshold", 0, 1), _number(score_threshold, "score_threshold")
    if sigma := _number(soft_nms_sigma, "soft_nms_sigma", 0):
        chosen, final = _select_softly(boxes, widened(scores), threshold, limit, sigma)
    else:
        chosen = _select(widened(scores), threshold, limit, _box_clashes(boxes[:, None], overlap))
        final = scores[chosen]
    indices, final = np.array(chosen, np.int32), final.astype(scores.dtype, copy=False)
    if pad_to_max_output_size:
        indices, final = _padded(indices, limit), _padded(final, limit)
    return indices, final, np.int32(len(chosen))


_HARD = np.array(0, np.float32)
_NO_THRESHOLD = np.array(np.finfo(np.float32).min)


@kernel("NonMaxSuppressionV4", shape=partial(selection_shapes.selected_and_counted, 1))
def non_max_suppression_v4(
    boxes: Array, scores: Array, limit: Array, overlap: Array, threshold: Array, *, pad_to_max_output_size: bool
) -> tuple[Array, np.int32]:
    indices, _, count = non_max_suppression_v5(
        boxes, scores, limit, overlap, threshold, _HARD, pad_to_max_output_size=pad_to_max_output_size
    )
    return indices, count


@kernel("NonMaxSuppressionV2", "NonMaxSuppressionV3", shape=selection_shapes.selected)
def non_max_suppression_v3(
    boxes: Array, scores: Array, limit: Array, overlap: Array, threshold: Array = _NO_THRESHOLD
) -> Array:
    return non_max_suppression_v4(boxes, scores, limit, overlap, threshold, pad_to_max_output_size=False)[0]


@kernel("NonMaxSuppression", shape=selection_shapes.selected)
def non_max_suppression(boxes: Array, scores: Array, limit: Array, *, iou_threshold: float) -> Array:
    return non_max_suppression_v3(boxes, scores, limit, np.array(iou_threshold, np.float32))


@kernel("NonMaxSuppressionWithOverlaps", shape=selection_shapes.selected)
def non_max_suppression_with_overlaps(
    overlaps: Array, scores: Array, max_output_size: Array, overlap_threshold: Array, score_threshold: Array
) -> Array:
    if scores.ndim != 1 or overlaps.shape != scores.shape * 2:
        shapes = f"{list(overlaps.shape)} and {list(scores.shape)}"
        raise InvalidArgumentError(f"overlaps and scores must have shapes [n, n] and [n], but have {shapes}")
    overlap, threshold = _number(overlap_threshold, "overlap_threshold"), _number(score_threshold, "score_threshold")
    limit = int(_number(max_output_size, "max_output_size", 0))
    chosen = _select(scores, threshold, limit, lambda own, rivals: overlaps[own[:, None], rivals] > overlap)
    return np.array(chosen, np.int32)


@kernel("CombinedNonMaxSuppression", shape=selection_shapes.combined)
def combined_non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_size_per_class: Array,
    max_total_size: Array,
    iou_threshold: Array,
    score_threshold: Array,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> tuple[Array, Array, Array, Array]:
    require_rank(scores, 3, "scores")
    batch, positions, classes = scores.shape
    if boxes.shape not in ((batch, positions, 1, 4), (batch, positions, classes, 4)):
        wanted = f"[{batch}, {positions}, 1 or {classes}, 4]"
        raise InvalidArgumentError(f"boxes must have shape {wanted}, but has {list(boxes.shape)}")
    per_class = int(_number(max_output_size_per_class, "max_output_size_per_class", 1))
    limit = int(_number(max_total_size, "max_total_size", 1))
    overlap, threshold = _number(iou_threshold, "iou_threshold", 0, 1), _number(score_threshold, "score_threshold")
    if pad_per_class:
        limit = min(limit, per_class * classes)

    best_boxes = np.zeros(limits.checked_shape((batch, limit, 4), 4), np.float32)
    best_scores, best_classes = np.zeros((2, batch, limit), np.float32)
    counts = np.zeros(batch, np.int32)
    for i in range(batch if scores.size else 0):
        flat, clashes = scores[i].ravel(), _box_clashes(boxes[i], overlap, classes)
        chosen = _select(flat, threshold, limit, clashes, classes, per_class)
        counts[i] = count = len(chosen)
        slots: slice | Array = slice(count)
        if chosen and flat[chosen[-1]] < -1:
            # TensorFlow sorts each class's unused slots too, with score and class -1, ahead of lower scores.
            capacity = min(per_class, positions) * classes
            unused = capacity - len(_select(flat, threshold, capacity, clashes, classes, per_class))
            slots = np.arange(count) + unused * (flat[chosen] < -1)
            slots = slots[slots < count]
            chosen = chosen[: len(slots)]
            best_scores[i, :count] = best_classes[i, :count] = -1
        numbers = np.array(chosen, np.intp)
        best_boxes[i, slots] = boxes[i].reshape(-1, 4).take(numbers // (classes // boxes.shape[2]), 0)
        best_scores[i, slots], best_classes[i, slots] = flat.take(numbers), numbers % classes
    return best_boxes.clip(0, 1) if clip_boxes else best_boxes, best_scores, best_classes, counts
