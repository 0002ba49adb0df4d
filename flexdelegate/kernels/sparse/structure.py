"""Ops that move the entries of a sparse tensor."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import check_indices, int_list, strict_int
from flexdelegate.kernels.array.creation import filled
from flexdelegate.kernels.array.gather import flat_positions
from flexdelegate.kernels.array.searching import coordinates_of
from flexdelegate.kernels.array.shapes import resolved_shape
from flexdelegate.kernels.array.unique import row_order
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given, shaped, sized_by
from flexdelegate.kernels.sparse.tensor import check_order, dense_shape
from flexdelegate.kernels.values import Array, normalize_axis, require_rank
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand


@kernel("SparseToDense", shape=sized_by(1))
def sparse_to_dense(
    indices: Array, output_shape: Array, values: Array, default_value: Array, *, validate_indices: bool
) -> Array:
    require_rank(default_value, 0, "default_value")
    if indices.ndim < 2:
        indices = indices.reshape(-1, 1)
    shape = dense_shape(indices, values if values.ndim else None, output_shape)
    out = filled(shape, default_value)
    positions = flat_positions(indices, shape, "sparse_indices")
    if validate_indices and np.count_nonzero(positions[1:] <= positions[:-1]):
        check_order(indices)
    out.ravel()[positions] = values
    return out


@kernel("SparseReorder", shape=shaped(0, 1))
def sparse_reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    dense_shape(indices, values, shape)
    order = row_order(indices)
    return indices.take(order, 0), values[order]


@kernel("SparseReshape", shape=lambda indices, old, new: [(indices.of_rank(2)[0], *new.of_rank(1)), new.shape])
def sparse_reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
    old, new = dense_shape(indices, None, shape), int_list(new_shape, "new_shape")
    if -1 in new and 0 in new:
        raise InvalidArgumentError(f"the -1 in shape {new} cannot be inferred beside a zero")
    if math.prod(filter(None, old)) >= 1 << 63:
        raise InvalidArgumentError(f"shape {list(old)} has too many elements to index")
    new = resolved_shape(old, new)
    if new != list(old):
        if len(indices) and 0 in old:
            raise InvalidArgumentError(f"a sparse tensor of shape {list(old)} can have no entries")
        strides = np.array([math.prod(old[dim + 1 :]) for dim in range(len(old))], np.int64)
        indices = coordinates_of(indices @ strides, new)
    return indices, np.array(new, np.int64)


@kernel("SparseSlice")
def sparse_slice(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> tuple[Array, Array, Array]:
    dims = dense_shape(indices, values, shape)
    starts, sizes = int_list(start, "start", len(dims)), int_list(size, "size", len(dims))
    if min(sizes, default=0) < 0:
        raise InvalidArgumentError(f"size {sizes} must not be negative")
    moved = indices - start
    kept = ((moved >= 0) & (moved < size)).all(1)
    new = [max(min(count, limit - first), 0) for first, count, limit in zip(starts, sizes, dims)]
    return moved[kept], values[kept], np.array(new, np.int64)


@kernel("SparseSplit")
def sparse_split(
    axis: Array, indices: Array, values: Array, shape: Array, *, num_split: int
) -> list[tuple[Array, ...]]:
    dims = dense_shape(indices, values, shape)
    dim = normalize_axis(strict_int(axis, "split_dim"), len(dims))
    if not 1 <= num_split <= dims[dim]:
        raise InvalidArgumentError(f"axis {dim} of shape {list(dims)} does not split in {num_split}")
    check_indices(indices[:, dim], dims[dim])
    each, longer = divmod(dims[dim], limits.checked_length(num_split))
    start, size, parts = np.zeros_like(shape), shape.copy(), []
    for part in range(num_split):
        size[dim] = each + 1 if part < longer else each
        parts.append(sparse_slice(indices, values, shape, start, size))
        start[dim] += size[dim]
    return list(zip(*parts))


@kernel("SparseConcat", shape=given())
def sparse_concat(
    indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int
) -> tuple[Array, Array, Array]:
    dims = [dense_shape(*parts) for parts in zip(indices, values, shapes)]
    dim = normalize_axis(concat_dim, len(dims[0]))
    if len({(len(shape), *shape[:dim], *shape[dim + 1 :]) for shape in dims}) > 1:
        raise InvalidArgumentError(f"shapes {[list(shape) for shape in dims]} differ outside axis {dim}")
    lengths = np.array([shape[dim] for shape in dims], np.int64)
    joined, shape = np.concatenate(indices), shapes[0].copy()
    joined[:, dim] += (lengths.cumsum() - lengths).repeat([len(part) for part in indices])
    shape[dim] = lengths.sum()
    return (*sparse_reorder(joined, np.concatenate(values), shape), shape)


def _filled_shapes(indices: Operand, values: Operand, shape: Operand, default_value: Operand) -> list[Dims]:
    count, rank = indices.of_rank(2)
    return [(None, rank), (None,), (None,) if shape.value is None else shape.elements()[:1], (count,)]


@kernel("SparseFillEmptyRows", shape=_filled_shapes)
def sparse_fill_empty_rows(
    indices: Array, values: Array, shape: Array, default_value: Array
) -> tuple[Array, Array, Array, Array]:
    require_rank(default_value, 0, "default_value")
    dims = dense_shape(indices, values, shape)
    if not dims:
        raise InvalidArgumentError("a sparse tensor of rank 0 has no rows")
    rows = indices[:, 0]
    check_indices(rows, limits.checked_shape(dims[:1], 8 * len(dims))[0], "the first column of indices")
    is_empty = np.ones(dims[0], bool)
    is_empty[rows] = False
    (missing,) = is_empty.nonzero()
    added = np.zeros((len(missing), len(dims)), np.int64)
    added[:, 0] = missing
    order = np.concatenate((rows, missing)).argsort(kind="stable")
    destination = np.empty(len(order), np.int64)
    destination[order] = np.arange(len(order))
    return (
        np.concatenate((indices, added)).take(order, 0),
        np.concatenate((values, default_value.repeat(len(missing))))[order],
        is_empty,
        destination[: len(rows)],
    )


@kernel("SparseFillEmptyRowsGrad", shape=given())
def sparse_fill_empty_rows_grad(reverse_index_map: Array, grad_values: Array) -> tuple[Array, Array]:
    require_rank(reverse_index_map, 1, "reverse_index_map")
    require_rank(grad_values, 1, "grad_values")
    check_indices(reverse_index_map, len(grad_values), "reverse_index_map")
    was_added = np.ones(len(grad_values), bool)
    was_added[reverse_index_map] = False
    return grad_values[reverse_index_map], grad_values[was_added].sum(dtype=grad_values.dtype)
