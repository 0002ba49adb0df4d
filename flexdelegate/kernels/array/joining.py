"""Joining tensors into one, and taking one apart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import check_indices, int_list, strict_int
from flexdelegate.kernels.array.shapes import as_array, ensure_shape
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.values import Array, Shape, Value, normalize_axis, zeros
from flexdelegate.ops.shapes import concatenated, packed, split_by_sizes, split_evenly, unpacked


def _mismatch(values: Sequence[Value], what: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"cannot {what} tensors of shapes {[list(x.shape) for x in values]}")


@kernel("ConcatV2", shape=concatenated)
def concat_v2(values: list[Array], axis: Array) -> Array:
    dim = normalize_axis(axis, values[0].ndim)
    try:
        return np.concatenate(values, dim)
    except ValueError:
        raise _mismatch(values, f"concatenate along axis {dim}") from None


@kernel("Concat", shape=lambda axis, *parts: concatenated(*parts, axis))
def concat(axis: Array, values: list[Array]) -> Array:
    return concat_v2(values, axis)


@kernel("ParallelConcat", shape=given())
def parallel_concat(values: list[Array], *, shape: Shape | None) -> Value:
    if any(x.shape[:1] != (1,) for x in values):
        raise _mismatch(values, "take one row each from")
    return ensure_shape(concat_v2(values, np.array(0)), shape=shape)


@kernel("ConcatOffset", shape=given("axis"))
def concat_offset(axis: Array, shapes: list[Array]) -> list[Array]:
    dims = [int_list(shape, "each shape", shapes[0].size) for shape in shapes]
    dim = normalize_axis(strict_int(axis, "concat_dim"), len(dims[0]))
    if len({(*shape[:dim], *shape[dim + 1 :]) for shape in dims}) > 1:
        raise InvalidArgumentError(f"shapes {dims} differ outside axis {dim}")
    offsets = np.zeros((len(dims), len(dims[0])), shapes[0].dtype)
    offsets[1:, dim] = np.cumsum([shape[dim] for shape in dims[:-1]])
    return list(offsets)


@kernel("Pack", shape=packed)
def pack(values: list[Value], *, axis: int) -> Array:
    shape = values[0].shape
    dim = normalize_axis(axis, len(shape) + 1)
    for x in values:
        if x.shape != shape:
            raise _mismatch(values, "stack")
    if dim == 0 and isinstance(values[0], np.ndarray) and not values[0].dtype.hasobject:
        return np.array(values, values[0].dtype)
    index = (slice(None),) * dim + (None,)
    return np.concatenate([as_array(x)[index] for x in values], dim)


@kernel("Unpack", shape=unpacked)
def unpack(x: Array, *, num: int, axis: int) -> list[Value]:
    dim = normalize_axis(axis, x.ndim)
    if x.shape[dim] != num:
        raise InvalidArgumentError(f"cannot unpack {num} tensors along axis {dim} of shape {list(x.shape)}")
    return list(x.transpose(dim, *range(dim), *range(dim + 1, x.ndim)) if dim else x)


def _pieces(x: Array, dim: int, sizes: list[int]) -> list[Array]:
    before = (slice(None),) * dim
    return [x[(*before, slice(start, stop))] for start, stop in pairwise(accumulate(sizes, initial=0))]


@kernel("Split", shape=split_evenly)
def split(axis: Array, x: Array, *, num_split: int) -> list[Array]:
    dim = normalize_axis(strict_int(axis, "split_dim"), x.ndim)
    if num_split < 1 or x.shape[dim] % num_split:
        raise InvalidArgumentError(f"axis {dim} of shape {list(x.shape)} does not split evenly in {num_split}")
    return _pieces(x, dim, [x.shape[dim] // num_split] * limits.checked_length(num_split))


@kernel("SplitV", shape=split_by_sizes)
def split_v(x: Array, size_splits: Array, axis: Array, *, num_split: int) -> list[Array]:
    dim = normalize_axis(axis, x.ndim)
    sizes = int_list(size_splits, "size_splits", num_split)
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[dim] - sum(sizes) - 1
    if min(sizes, default=-1) < 0 or sum(sizes) != x.shape[dim]:
        raise InvalidArgumentError(f"axis {dim} of shape {list(x.shape)} does not split into {size_splits.tolist()}")
    return _pieces(x, dim, sizes)


def _rows(data: Array, indices: Array, name: str) -> Array:
    """`data` with a row for each element of `indices`."""
    if data.shape[: indices.ndim] != indices.shape:
        raise InvalidArgumentError(
            f"the shape of data, {list(data.shape)}, must start with that of {name}, {list(indices.shape)}"
        )
    return data.reshape(indices.size, *data.shape[indices.ndim :])


@kernel("DynamicPartition", shape=given("partitions"))
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    rows, ids = _rows(data, partitions, "partitions"), partitions.ravel()
    check_indices(ids, num_partitions, "partitions")
    sizes = np.bincount(ids, minlength=limits.checked_length(num_partitions))
    # NumPy's stable sort is a radix sort for integers of up to 16 bits.
    order = (ids.astype(np.uint16) if num_partitions <= 1 << 16 else ids).argsort(kind="stable")
    return _pieces(rows.take(order, 0), 0, sizes.tolist())


@kernel("DynamicStitch", "ParallelDynamicStitch", shape=given("indices"))
def dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    parts = [_rows(values, ids, "indices") for ids, values in zip(indices, data)]
    if len({part.shape[1:] for part in parts}) > 1:
        raise _mismatch(parts, "stitch the rows of")
    ids = np.concatenate(indices, None)
    length = max(ids.item(ids.argmax()) + 1, 0) if ids.size else 0
    check_indices(ids, length)
    out = zeros(limits.checked_shape((length, *parts[0].shape[1:]), parts[0].itemsize), parts[0].dtype)
    for where, part in zip(indices, parts):
        out[where.ravel()] = part
    return out
