"""Reductions of the rows that share a segment id: sorted, unsorted, and over gathered rows."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.axes import identity_of
from flexdelegate.kernels.math.formulas import Function, require_in_range
from flexdelegate.kernels.math.reductions import divide_by_count
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, require_rank, scalar, widened
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand

_WIDE_ROW = 8
_MANY_ELEMENTS = 1 << 13
_MAX_PADDING = 4


def reduce_segments(ufunc: np.ufunc, rows: Array, ids: Array, count: int, initial: Any = None) -> Array:
    """`count` rows, each the reduction of `initial` (the identity by default) and the rows that have its id.

    The caller has checked that the vector `ids` lies in [0, count). 16-bit floats come back as float32.
    """
    rows = widened(rows)
    shape = limits.checked_shape((count, *rows.shape[1:]), rows.itemsize)
    initial = identity_of(ufunc, rows.dtype) if initial is None else initial
    ids = ids.astype(np.intp, copy=False)
    width = math.prod(shape[1:])
    if width >= _WIDE_ROW and rows.size >= _MANY_ELEMENTS:
        lengths = np.bincount(ids, minlength=count)
        if (longest := lengths.max()) * count <= _MAX_PADDING * len(ids):
            # Segments of about one length are padded into layers, which reduce at the speed of memory.
            layers = np.full((longest, *shape), identity_of(ufunc, rows.dtype), rows.dtype)
            layers[_places_in_segment(ids, lengths), ids] = rows
            return ufunc.reduce(layers, 0, rows.dtype.type, initial=initial)
    out = np.full(shape, initial, rows.dtype)
    # ufunc.at is fast only when all its arguments are vectors.
    positions = ids if width == 1 else (ids[:, None] * width + np.arange(width)).ravel()
    ufunc.at(out.reshape(-1), positions, rows.ravel())
    return out


def _places_in_segment(ids: Array, lengths: Array) -> Array:
    """For each row, how many rows before it have its id."""
    # A stable sort of 16-bit integers is a radix sort.
    order = ids.astype(np.min_scalar_type(len(lengths))).argsort(kind="stable")
    places = np.empty_like(ids)
    places[order] = np.arange(len(ids)) - (lengths.cumsum() - lengths).repeat(lengths)
    return places


def _require_ids_for(data: Array, ids: Array) -> None:
    if data.shape[: ids.ndim] != ids.shape:
        raise InvalidArgumentError(f"shape {list(data.shape)} does not start with segment_ids' {list(ids.shape)}")


def _sorted_count(ids: Array) -> int:
    """The number of segments that sorted ids imply."""
    require_rank(ids, 1, "segment_ids")
    if not ids.size:
        return 0
    if ids[0] < 0 or (ids[1:] < ids[:-1]).any():
        raise InvalidArgumentError("segment_ids must be sorted and not negative")
    return int(ids[-1]) + 1


def _lengths(ids: Array, count: int, rank: int) -> Array:
    """The length of each segment, or 1 for an empty one, shaped to divide its row."""
    return np.maximum(np.bincount(ids, minlength=count), 1).reshape((count,) + (1,) * (rank - 1))


def _extreme(ufunc: np.ufunc, rows: Array, ids: Array, count: int) -> Array:
    out = reduce_segments(ufunc, rows, ids, count)
    out[np.bincount(ids, minlength=count) == 0] = 0
    return out


def _mean(rows: Array, ids: Array, count: int) -> Array:
    return divide_by_count(reduce_segments(np.add, rows, ids, count), _lengths(ids, count, rows.ndim))


def _sorted(function: Function, data: Array, segment_ids: Array) -> Array:
    count = _sorted_count(segment_ids)
    _require_ids_for(data, segment_ids)
    return function(data, segment_ids, count).astype(data.dtype, copy=False)


_SORTED: dict[str, Function] = {
    "Sum": partial(reduce_segments, np.add),
    "Prod": partial(reduce_segments, np.multiply),
    "Max": partial(_extreme, np.maximum),
    "Min": partial(_extreme, np.minimum),
    "Mean": _mean,
}


def _sorted_shape(data: Operand, *rest: Operand) -> Dims:
    """The ids come last."""
    ids = rest[-1].value
    return (None if ids is None else _sorted_count(ids), *data.of_min_rank(1)[1:])


def _unsorted_shape(data: Operand, segment_ids: Operand, num_segments: Operand) -> Dims:
    return (num_segments.element(), *data.shape[segment_ids.rank :])


def _counted_shape(data: Operand, indices: Operand, segment_ids: Operand, count: Operand) -> Dims:
    return (count.element(), *data.of_min_rank(1)[1:])


for _name, _function in _SORTED.items():
    kernel(f"Segment{_name}", shape=_sorted_shape)(partial(_sorted, _function))


def _largest_finite(dtype: np.dtype[Any]) -> float:
    if dtype.kind == "f":
        return float(np.finfo(dtype).max)
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype).max)


def _unsorted(ufunc: np.ufunc, data: Array, segment_ids: Array, num_segments: Array) -> Array:
    require_rank(num_segments, 0, "num_segments")
    _require_ids_for(data, segment_ids)
    count, ids = num_segments.item(), segment_ids.ravel()
    rows = data.reshape(ids.size, *data.shape[segment_ids.ndim :])
    if ids.size and ids.min() < 0:  # Rows with negative ids are dropped.
        rows, ids = rows[ids >= 0], ids[ids >= 0]
    if ids.size and ids.max() >= count:
        raise InvalidArgumentError(f"segment id {ids.max()} is outside [0, {count})")
    initial = None
    if ufunc.identity is None and data.dtype.kind not in "iu":
        initial = _largest_finite(data.dtype) * (-1 if ufunc is np.maximum else 1)
    return reduce_segments(ufunc, rows, ids, count, initial).astype(data.dtype, copy=False)


for _name, _ufunc in {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}.items():
    kernel(f"UnsortedSegment{_name}", f"Segment{_name}V2", shape=_unsorted_shape)(partial(_unsorted, _ufunc))


def _normalized(rows: Array, how: str, ids: Array) -> Array:
    """A row for each segment, divided as a Sum, Mean or SqrtN op divides it."""
    if how == "Sum":
        return rows
    lengths = _lengths(ids, len(rows), rows.ndim)
    return divide_by_count(rows, lengths if how == "Mean" else np.sqrt(lengths))


def _require_pairs(rows: Array, indices: Array, segment_ids: Array) -> None:
    if not rows.ndim:
        raise InvalidArgumentError("the data must have rank 1 or more, not be a scalar")
    require_rank(indices, 1, "indices")
    if segment_ids.shape != indices.shape:
        raise InvalidArgumentError(f"{indices.size} indices do not match segment_ids {list(segment_ids.shape)}")


def _sparse(how: str, data: Array, indices: Array, segment_ids: Array, num_segments: Array | None = None) -> Array:
    _require_pairs(data, indices, segment_ids)
    require_in_range(indices, len(data), "indices")
    needed = _sorted_count(segment_ids)
    count = needed if num_segments is None else scalar(num_segments, "num_segments")
    if count < needed:
        raise InvalidArgumentError(f"num_segments is {count}, but the ids need {needed}")
    total = reduce_segments(np.add, data.take(indices, 0), segment_ids, count)
    return _normalized(total, how, segment_ids).astype(data.dtype, copy=False)


def _sparse_grad(how: str, grad: Array, indices: Array, segment_ids: Array, output_dim0: Array) -> Array:
    _require_pairs(grad, indices, segment_ids)
    count = scalar(output_dim0, "output_dim0")
    require_in_range(indices, count, "indices")
    require_in_range(segment_ids, len(grad), "segment_ids")
    shares = _normalized(widened(grad), how, segment_ids).take(segment_ids, 0)
    return reduce_segments(np.add, shares, indices, count).astype(grad.dtype, copy=False)


def _sparse_grad_v2(how: str, grad: Array, indices: Array, segment_ids: Array, dim0: Array) -> tuple[Array, Array]:
    """Only the rows that were read, and their indices."""
    _require_pairs(grad, indices, segment_ids)
    require_in_range(indices, scalar(dim0, "dense_output_dim0"), "indices")
    unique, inverse = np.unique(indices, return_inverse=True)
    return _sparse_grad(how, grad, inverse, segment_ids, np.array(len(unique))), unique


for _name in ("Sum", "Mean", "SqrtN"):
    _op = f"SparseSegment{_name}"
    kernel(_op, shape=_sorted_shape, ignores=("sparse_gradient",))(partial(_sparse, _name))
    kernel(f"{_op}WithNumSegments", shape=_counted_shape, ignores=("sparse_gradient",))(partial(_sparse, _name))
    kernel(f"{_op}Grad", shape=_counted_shape)(partial(_sparse_grad, _name))
    kernel(f"{_op}GradV2")(partial(_sparse_grad_v2, _name))
