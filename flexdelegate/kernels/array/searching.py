"""Finding elements by rank or by value."""

from __future__ import annotations

import heapq
import math
from functools import partial
from typing import Literal

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import check_indices, int_list, require_min_rank, strict_int
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given, shaped
from flexdelegate.kernels.values import Array, require_rank, widened
from flexdelegate.protos.dtypes import DType


def _descending(rows: Array) -> Array:
    """Each row's positions from the largest value down, the lower position first among equals."""
    return (-rows if rows.dtype.kind == "f" else ~rows).argsort(kind="stable")


def _top_positions(rows: Array, k: int) -> Array:
    count, width = rows.shape
    if k == 1:
        return rows.argmax(1)[:, None]
    if width >= 2 * k and rows.size > 512:
        least = np.partition(rows, width - k)[:, width - k, None]
        chosen = rows >= least
        if np.count_nonzero(chosen) > count * k:
            above, tied = rows > least, rows == least
            chosen = above | (tied & (tied.cumsum(1) <= k - above.sum(1, keepdims=True)))
        found = np.flatnonzero(chosen)
        starts = np.arange(0, rows.size, width)[:, None]
        # NaN can leave a row with too few; the full sort copes with that.
        if found.size == count * k and ((found.reshape(count, k) - starts).view(np.uintp) < width).all():
            order = _descending(rows.take(found).reshape(count, k))
            return found.take(order + np.arange(0, found.size, k)[:, None]) - starts
    return _descending(rows)[:, :k]


def _heap_positions(row: Array, k: int) -> list[int]:
    """The positions of the k largest, in the order of the heap with which TensorFlow finds them."""
    heap = list(zip(row[: k + 1].tolist(), range(0, -k - 1, -1)))
    heapq.heapify(heap)
    heapq.heappop(heap)
    start = k + 1
    while start < len(row):
        # In stretches of doubling length, about k elements beat the least that was kept before.
        better = start + np.flatnonzero(row[start : 2 * start] > heap[0][0])
        for entry in zip(row[better].tolist(), (-better).tolist()):
            if entry > heap[0]:
                heapq.heappop(heap)  # heapreplace would leave another order.
                heapq.heappush(heap, entry)
        start *= 2
    return [-position for _, position in heap]


@kernel("TopK", shape=given())
def top_k(x: Array, *, k: int, sorted: bool, index_type: DType = DType.INT32) -> tuple[Array, Array]:
    require_min_rank(x, 1, "input")
    width = x.shape[-1]
    if not 0 <= k <= width:
        raise InvalidArgumentError(f"k must be in [0, {width}], but is {k}")
    shape = (*x.shape[:-1], k)
    if 0 in shape:
        return np.empty(shape, x.dtype), np.empty(shape, index_type.dtype)
    rows = widened(x).reshape(-1, width)
    if sorted or k in (1, width):
        positions = _top_positions(rows, k)
    else:
        positions = np.array([_heap_positions(row, k) for row in rows])
    flat = positions if len(rows) == 1 else positions + np.arange(0, x.size, width)[:, None]
    return x.take(flat).reshape(shape), positions.astype(index_type.dtype).reshape(shape)


@kernel("TopKV2", shape=lambda x, k: (*x.of_min_rank(1)[:-1], k.element()))
def top_k_v2(x: Array, k: Array, *, sorted: bool, index_type: DType) -> tuple[Array, Array]:
    return top_k(x, k=strict_int(k, "k"), sorted=sorted, index_type=index_type)


@kernel("NthElement", shape=given("n"))
def nth_element(x: Array, n: Array, *, reverse: bool) -> Array:
    require_min_rank(x, 1, "input")
    check_indices(n, x.shape[-1], "n")
    position = x.shape[-1] - 1 - strict_int(n, "n") if reverse else strict_int(n, "n")
    return np.partition(widened(x), position)[..., position].astype(x.dtype)


@kernel("InTopK", shape=shaped(1))
def in_top_k(predictions: Array, targets: Array, *, k: int) -> Array:
    require_rank(predictions, 2, "predictions")
    count, classes = predictions.shape
    if targets.shape != (count,):
        raise InvalidArgumentError(f"targets must have shape [{count}], but has {list(targets.shape)}")
    if not classes:
        return np.zeros(count, bool)
    known = (targets >= 0) & (targets < classes)
    scores = predictions[np.arange(count), targets * known]
    return known & np.isfinite(predictions).all(1) & ((predictions > scores[:, None]).sum(1) < k)


@kernel("InTopKV2", shape=shaped(1))
def in_top_k_v2(predictions: Array, targets: Array, k: Array) -> Array:
    return in_top_k(predictions, targets, k=strict_int(k, "k"))


def _bound(side: Literal["left", "right"], sorted_inputs: Array, values: Array, *, out_type: DType) -> Array:
    if sorted_inputs.ndim != 2 or values.ndim != 2 or len(sorted_inputs) != len(values):
        raise InvalidArgumentError(
            f"shapes {list(sorted_inputs.shape)} and {list(values.shape)} must be matrices with equally many rows"
        )
    rows, values = widened(sorted_inputs), widened(values)
    if len(rows) > 32 and rows.shape[1] * values.shape[1] <= 1024:
        # Many short rows: comparing everything costs less than a call for each row.
        if side == "left":
            return (rows[:, None] < values[:, :, None]).sum(2, out_type.dtype)
        return (~(values[:, :, None] < rows[:, None])).sum(2, out_type.dtype)
    out = np.empty(values.shape, out_type.dtype)
    for i in range(len(rows)):
        out[i] = rows[i].searchsorted(values[i], side)
    if side == "left" and values.dtype.kind == "f":
        out[np.isnan(values)] = 0  # NumPy puts NaN last; in TensorFlow nothing is less than it.
    return out


kernel("LowerBound", shape=shaped(1))(partial(_bound, "left"))
kernel("UpperBound", shape=shaped(1))(partial(_bound, "right"))


@kernel("Where", shape=lambda x: (None, x.rank))
def where(x: Array) -> Array:
    require_min_rank(x, 1, "condition")
    # NumPy is several times faster on a boolean vector than on other types and ranks.
    (found,) = (x if x.dtype == bool else x != 0).ravel().nonzero()
    return coordinates_of(found.astype(np.int64, copy=False), x.shape)


def coordinates_of(positions: Array, shape: tuple[int, ...] | list[int]) -> Array:
    """A row of coordinates within `shape` for each row-major position."""
    if len(shape) == 1:
        return positions[:, None]
    out = np.empty((len(positions), len(shape)), positions.dtype)
    if out.size:
        for dim in range(len(shape) - 1, 0, -1):
            quotient = positions // shape[dim]
            out[:, dim] = positions - quotient * shape[dim]
            positions = quotient
        out[:, 0] = positions
    return out


@kernel("UnravelIndex", shape=given("dims"))
def unravel_index(indices: Array, dims: Array) -> Array:
    shape = int_list(dims, "dims")
    if indices.ndim > 1 or not indices.size or min(shape, default=1) < 1:
        raise InvalidArgumentError(f"cannot unravel indices of shape {list(indices.shape)} in dims {shape}")
    check_indices(indices, math.prod(shape))
    return coordinates_of(indices.ravel(), shape).T.reshape(len(shape), *indices.shape)
