"""Finding equal elements."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import int_list
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, normalize_axis, require_rank, widened
from flexdelegate.protos.dtypes import DType

# Up to this many elements, a Python dict or set beats the several passes of a sort.
_FEW = 128


def row_order(rows: Array) -> Array:
    """The stable order that sorts the rows of a matrix lexicographically."""
    return np.lexsort(rows.T[::-1]) if rows.size else np.arange(len(rows))


def equal_runs(rows: Array) -> tuple[Array, Array]:
    """The `row_order` of a matrix, and for each row in that order whether it differs from the one before."""
    order = row_order(rows)
    ordered = rows.take(order, 0)
    starts = np.ones(len(rows), bool)
    (ordered[1:] != ordered[:-1]).any(1, out=starts[1:])
    return order, starts


def _numbered_by_dict(items: Array) -> tuple[Array, Array]:
    seen: dict[object, int] = {}
    numbers = np.array([seen.setdefault(item, len(seen)) for item in items.tolist()], np.intp)
    first = np.empty(len(seen), np.intp)
    first[numbers[::-1]] = np.arange(len(items) - 1, -1, -1)
    return first, numbers


def _numbered(rows: Array) -> tuple[Array, Array]:
    """Where each distinct row first occurs, and for each row the number of its kind, in order of appearance."""
    if rows.shape[1] == 1 and (rows.dtype.hasobject or len(rows) <= _FEW):
        return _numbered_by_dict(rows.ravel())
    if rows.dtype.hasobject:
        rows = _numbered_by_dict(rows.ravel())[1].reshape(rows.shape)
    order, starts = equal_runs(rows)
    first = order[starts]
    is_first = np.zeros(len(rows), bool)
    is_first[first] = True
    numbers = np.empty(len(rows), np.intp)
    numbers[order] = (is_first.cumsum() - 1)[first][starts.cumsum() - 1]
    return is_first.nonzero()[0], numbers


@kernel("Unique", "UniqueV2")
def unique(x: Array, axis: Array | None = None, *, out_idx: DType) -> tuple[Array, Array]:
    axes = [] if axis is None else int_list(axis, "axis")
    if len(axes) > 1:
        raise InvalidArgumentError(f"axis must hold at most one element, but is {axes}")
    if not axes:
        require_rank(x, 1, "x")
    dim = normalize_axis(axes[0], x.ndim) if axes else 0
    slices = widened(x).swapaxes(0, dim)
    first, numbers = _numbered(slices.reshape(len(slices), math.prod(slices.shape[1:])))
    return x.take(first, dim), numbers.astype(out_idx.dtype)


@kernel("UniqueWithCounts", "UniqueWithCountsV2")
def unique_with_counts(x: Array, axis: Array | None = None, *, out_idx: DType) -> tuple[Array, Array, Array]:
    values, numbers = unique(x, axis, out_idx=out_idx)
    return values, numbers, np.bincount(numbers).astype(out_idx.dtype)


@kernel("ListDiff")
def list_diff(x: Array, y: Array, *, out_idx: DType) -> tuple[Array, Array]:
    require_rank(x, 1, "x")
    require_rank(y, 1, "y")
    if x.dtype.hasobject or len(x) + len(y) <= _FEW:
        removed = set(y.tolist())
        kept = np.array([i for i, item in enumerate(x.tolist()) if item not in removed], np.intp)
    else:
        (kept,) = np.isin(widened(x), widened(y), invert=True).nonzero()
    return x[kept], kept.astype(out_idx.dtype)
