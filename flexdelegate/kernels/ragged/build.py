"""Ops that make the rows of a ragged tensor: gathered, counted out, or filled in."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import longest, nested_lengths, ranges, splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, Shape, require_rank, scalar, widened
from flexdelegate.ops.dims import Dims, product, total
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.shapes import common
from flexdelegate.protos.dtypes import DType


def uniform_splits(shape: Shape, dtype: np.dtype) -> list[Array]:
    """The row splits that describe every dimension of a dense shape but the first."""
    return [np.arange(math.prod(shape[:axis]) + 1, dtype=dtype) * shape[axis] for axis in range(1, len(shape))]


def _gathered_shapes(*inputs: Operand, OUTPUT_RAGGED_RANK: int) -> list[Dims]:
    *_, values, indices = inputs
    rows = [(total([product(indices.shape[: depth + 1]), 1]),) for depth in range(indices.rank)]
    splits: list[Dims] = [*rows, *[(None,)] * OUTPUT_RAGGED_RANK]
    return [*splits[:OUTPUT_RAGGED_RANK], (None, *values.of_min_rank(1)[1:])]


@kernel("RaggedGather", shape=_gathered_shapes, ignores=("OUTPUT_RAGGED_RANK",))
def ragged_gather(nested_splits: list[Array], values: Array, indices: Array) -> tuple[list[Array], Array]:
    if not nested_splits:
        raise InvalidArgumentError("a ragged tensor needs at least one vector of row splits")
    levels = nested_lengths(nested_splits, values, exact=False)
    chosen = indices.ravel()
    if len(chosen) and (chosen.item(chosen.argmin()) < 0 or longest(chosen) >= len(levels[0])):
        raise InvalidArgumentError(f"indices {chosen} are not all in [0, {len(levels[0])})")
    dtype = nested_splits[0].dtype
    gathered = uniform_splits(indices.shape, dtype)
    for splits, all_lengths in zip(nested_splits, levels):
        lengths = all_lengths[chosen]
        new_splits = splits_of(lengths)
        limits.checked_shape((new_splits.item(-1), *values.shape[1:]), 8)
        gathered.append(new_splits.astype(dtype, copy=False))
        chosen = ranges(splits[chosen], lengths)
    return gathered if indices.ndim else gathered[1:], values[chosen]


def _range_shapes(*bounds: Operand) -> list[Dims]:
    lengths = [dim for x in bounds for dim in x.of_rank(0, 1)]
    return [(total([common(*lengths) if lengths else 1, 1]),), (None,)]


@kernel("RaggedRange", shape=_range_shapes)
def ragged_range(starts: Array, ends: Array, deltas: Array, *, Tsplits: DType) -> tuple[Array, Array]:
    shapes = {starts.shape, ends.shape, deltas.shape} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise InvalidArgumentError(f"starts, limits and deltas must be scalars or equal vectors, not {sorted(shapes)}")
    is_integer = starts.dtype.kind == "i"
    table = np.empty((3, *(shapes.pop() if shapes else (1,))), np.int64 if is_integer else starts.dtype)
    table[0], table[1], table[2] = starts, ends, deltas
    first, last, step = table[0], table[1], table[2]
    if np.count_nonzero(step) < len(step):
        raise InvalidArgumentError("delta cannot be 0")
    counts = np.maximum(-((first - last) // step) if is_integer else np.ceil(widened((last - first) / step)), 0)
    # Summed as floats, which do not wrap around.
    if not (total := np.add.reduce(counts, dtype=np.float64)) < 2**31:
        raise InvalidArgumentError(f"the ranges would hold {total} values")
    limits.checked_shape([int(total)], 8)
    lengths = counts.astype(np.int64, copy=False)
    splits = splits_of(lengths, Tsplits.dtype)
    values = step.repeat(lengths)
    if is_integer:
        return splits, (first.repeat(lengths) + values * ranges(0, lengths)).astype(starts.dtype, copy=False)
    # TensorFlow adds delta again and again, so its rounding errors build up along a row.
    for start, row in zip(first, np.split(values, splits[1:-1])):
        row[:1] = start
        np.add.accumulate(row, out=row)
    return splits, values


@kernel("RaggedFillEmptyRows")
def ragged_fill_empty_rows(rows: Array, values: Array, row_count: Array, default: Array) -> tuple[Array, ...]:
    require_rank(rows, 1, "value_rowids")
    require_rank(default, 0, "default_value")
    (count,) = limits.checked_shape([scalar(row_count, "nrows")], 8)
    if rows.shape != values.shape or ((rows < 0) | (rows >= count)).any():
        raise InvalidArgumentError(f"value_rowids must give each of the values a row in [0, {count})")
    is_empty = np.bincount(rows, minlength=count) == 0
    added = np.flatnonzero(is_empty)
    rows = np.concatenate([rows, added])
    order = rows.argsort(kind="stable")
    filled = np.concatenate([values, default.repeat(len(added))])
    return rows[order], filled[order], is_empty, order.argsort()[: len(values)]
