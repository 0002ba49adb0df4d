"""Ragged tensors as dense and sparse ones."""

from __future__ import annotations

from itertools import pairwise
from operator import sub

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import lengths_of, longest, nested_lengths, ranges, row_ids, sparse_layout
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, scalar
from flexdelegate.ops.dims import Dims, product, total
from flexdelegate.ops.operands import Operand, require

_FEW_ROWS = 64


def _dense_shape(
    shape: Operand, values: Operand, default: Operand, *partitions: Operand, row_partition_types: list[str]
) -> Dims:
    require(len(partitions) == len(row_partition_types) > 0)
    if row_partition_types[0] == "FIRST_DIM_SIZE":
        found = (partitions[0].element(), *[None] * (len(partitions) - 1))
    else:
        found = (total([product(partitions[0].shape), -1]), *[None] * len(partitions))
    inner = values.of_min_rank(1)[1:]
    asked = shape.elements(len(found) + len(inner)) if shape.rank else (-1,) * len(found)
    return (*[own if size == -1 else size for size, own in zip(asked, found)], *inner)


@kernel("RaggedTensorToTensor", shape=_dense_shape)
def ragged_tensor_to_tensor(
    shape: Array, values: Array, default: Array, partitions: list[Array], *, row_partition_types: list[str]
) -> Array:
    if len(partitions) != len(row_partition_types) or not partitions or not values.ndim:
        raise InvalidArgumentError("a ragged tensor needs values of rank 1 or more, and a type for each partition")
    levels = list(zip(row_partition_types, partitions))
    if row_partition_types[0] == "FIRST_DIM_SIZE":
        count = scalar(levels.pop(0)[1], "the number of rows")
    elif row_partition_types[0] == "ROW_SPLITS":
        count = partitions[0].size - 1
    else:
        raise InvalidArgumentError(f"the first partition cannot be {row_partition_types[0]}")
    if not levels:
        raise InvalidArgumentError("a ragged tensor needs a partition besides FIRST_DIM_SIZE")
    wanted = _outer_sizes(shape, len(levels), values)

    if len(levels) == 1 and 0 < count <= _FEW_ROWS and wanted[:1] in ([], [-1], [count]) and default.ndim == 0:
        return _row_by_row(_splits(*levels[0], count).tolist(), count, values, default, wanted[1] if wanted else -1)

    index: list[Array] = []
    sizes = [count]
    for kind, partition in levels:
        splits = _splits(kind, partition, count)
        lengths = splits[1:] - splits[:-1]
        rows, columns = row_ids(lengths), ranges(0, lengths)
        index = [*(outer[rows] for outer in index), columns] if index else [rows, columns]
        sizes.append(longest(columns) + 1 if len(columns) else 0)
        count = len(columns)
    if count > len(values):
        raise InvalidArgumentError(f"the partitions describe {count} values, but there are {len(values)}")
    values = values[:count]

    for axis, size in enumerate(wanted):
        if 0 <= size < sizes[axis]:
            kept = index[axis] < size
            index, values = [coordinate[kept] for coordinate in index], values[kept]
        if size >= 0:
            sizes[axis] = size
    inner = values.shape[1:]
    if default.ndim > len(inner) or any(d not in (1, size) for d, size in zip(default.shape[::-1], inner[::-1])):
        raise InvalidArgumentError(f"default_value {list(default.shape)} does not broadcast to values {list(inner)}")
    dense = np.empty(limits.checked_shape((*sizes, *inner), values.itemsize), values.dtype)
    dense[...] = default
    dense[tuple(index)] = values
    return dense


def _outer_sizes(shape: Array, ragged_rank: int, values: Array) -> list[int]:
    """The sizes asked for the partitioned dimensions, with -1 where the data decides."""
    sizes = shape.tolist()
    if sizes == -1:
        return []
    if (
        shape.shape != (ragged_rank + values.ndim,)
        or min(sizes) < -1
        or any(size not in (-1, actual) for size, actual in zip(sizes[ragged_rank + 1 :], values.shape[1:]))
    ):
        raise InvalidArgumentError(f"shape {sizes} does not fit ragged rank {ragged_rank}, values {list(values.shape)}")
    return sizes[: ragged_rank + 1]


def _splits(kind: str, partition: Array, row_count: int) -> Array:
    if kind == "ROW_SPLITS":
        if len(lengths_of(partition)) > row_count:
            raise InvalidArgumentError(f"row splits describe {len(partition) - 1} rows, but there are {row_count}")
        limits.checked_shape([partition.item(-1)], 8)
        return partition
    if kind != "VALUE_ROWIDS":
        raise InvalidArgumentError(f"partition type {kind} is not supported")
    rows = partition.ravel()
    last = rows.item(-1) if len(rows) else -1
    if len(rows) and (rows.item(0) < 0 or last >= row_count or np.count_nonzero(rows[1:] < rows[:-1])):
        raise InvalidArgumentError(f"row ids must be sorted and in [0, {row_count}), but are {rows}")
    limits.checked_length(last)
    return rows.searchsorted(np.arange(last + 2))


def _row_by_row(splits: list[int], count: int, values: Array, default: Array, width: int) -> Array:
    """A few sentences a call is how these models are served, and then a copy for each beats an index for each value."""
    if splits[-1] > len(values):
        raise InvalidArgumentError(f"the partitions describe {splits[-1]} values, but there are {len(values)}")
    if width < 0:
        width = max(map(sub, splits[1:], splits), default=0)
    dense = np.empty(limits.checked_shape((count, width, *values.shape[1:]), values.itemsize), values.dtype)
    dense[...] = default
    for row, (start, end) in enumerate(pairwise(splits)):
        dense[row, : end - start] = values[start : min(end, start + width)]
    return dense


@kernel("RaggedTensorToSparse")
def ragged_tensor_to_sparse(nested_splits: list[Array], values: Array) -> tuple[Array, Array, Array]:
    if not nested_splits:
        raise InvalidArgumentError("a ragged tensor needs at least one vector of row splits")
    indices, shape = sparse_layout(nested_lengths(nested_splits, values))
    if values.ndim > 1:
        row, *inner = np.indices(values.shape).reshape(values.ndim, values.size)
        indices, shape = np.column_stack([indices[row], *inner]), np.append(shape, values.shape[1:])
    return indices, values.ravel(), shape
