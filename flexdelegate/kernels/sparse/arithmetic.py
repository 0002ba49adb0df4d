"""Sums, products and reductions of sparse tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import check_indices
from flexdelegate.kernels.array.gather import flat_positions
from flexdelegate.kernels.array.scatter import scatter_nd_into, scatter_rows_into
from flexdelegate.kernels.array.unique import equal_runs
from flexdelegate.kernels.math.elementwise import truncating_divide
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.sparse.tensor import check_bounds, dense_shape
from flexdelegate.kernels.values import Array, normalize_axis, require_rank, widened

# From this many multiplications on, SciPy's sparse product is worth its import.
_LARGE_PRODUCT = 1 << 16


def _merged(*parts: Array) -> tuple[Array, Array, Array]:
    """For two sparse tensors: the sorted indices of either, the values of each there, and where both have one."""
    a_indices, a_values, _, b_indices, b_values, _ = parts
    a_dims, b_dims = dense_shape(*parts[:3]), dense_shape(*parts[3:])
    if a_dims != b_dims or not a_dims:
        raise InvalidArgumentError(f"sparse shapes {list(a_dims)} and {list(b_dims)} must be equal, of rank 1 or more")
    indices = np.concatenate((a_indices, b_indices))
    order, starts = equal_runs(indices)
    slots, union = starts.cumsum() - 1, indices.take(order[starts], 0)
    pair = np.zeros((2, len(union)), a_values.dtype)
    pair[(order >= len(a_indices)).view(np.uint8), slots] = np.concatenate((a_values, b_values))[order]
    return union, pair, slots[~starts]


@kernel("SparseAdd")
def sparse_add(*parts: Array) -> tuple[Array, Array, Array]:
    *operands, thresh = parts
    require_rank(thresh, 0, "thresh")
    indices, (a, b), shared = _merged(*operands)
    total = a + b
    # The threshold applies only where two entries were added. C++ takes the magnitude of a small integer as an int.
    sums = total[shared].astype(np.int64) if total.dtype.kind == "i" else total[shared]
    kept = np.ones(len(total), bool)
    kept[shared] = np.abs(sums) >= thresh
    return indices[kept], total[kept], operands[2]


def _sparse_sparse(combine: np.ufunc, *parts: Array) -> tuple[Array, Array]:
    indices, pair, _ = _merged(*parts)
    return indices, combine(*pair)


kernel("SparseSparseMaximum")(partial(_sparse_sparse, np.maximum))
kernel("SparseSparseMinimum")(partial(_sparse_sparse, np.minimum))


@kernel("SparseTensorDenseAdd", shape=given("shape"))
def sparse_tensor_dense_add(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    if dense_shape(indices, values, shape) != dense.shape:
        raise InvalidArgumentError(f"sparse shape {shape.tolist()} differs from dense shape {list(dense.shape)}")
    out = dense.copy()
    scatter_nd_into(out, indices, values, np.add)
    return out


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind not in "iu":
        return x / y
    if not y.all():
        raise InvalidArgumentError("integer division by zero")
    return truncating_divide(x, y)


def _sparse_dense(combine: Callable[..., Array], indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    dims = dense_shape(indices, values, shape)
    if dense.ndim > len(dims) or any(have not in (1, want) for have, want in zip(dense.shape[::-1], dims[::-1])):
        raise InvalidArgumentError(f"cannot broadcast shape {list(dense.shape)} to the sparse shape {list(dims)}")
    check_bounds(indices, dims)
    coordinates = indices[:, len(dims) - dense.ndim :] * (np.array(dense.shape) != 1)
    return combine(values, dense.take(flat_positions(coordinates, dense.shape)))


for _name, _combine in {"Add": np.add, "Mul": np.multiply, "Div": _divide}.items():
    kernel(f"SparseDenseCwise{_name}", shape=given("shape"))(partial(_sparse_dense, _combine))  # type: ignore[arg-type]


@kernel("SparseTensorDenseMatMul", shape=given("shape"), uses_blas=True)
def sparse_tensor_dense_mat_mul(
    indices: Array, values: Array, shape: Array, b: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    dims, dtype = dense_shape(indices, values, shape), b.dtype
    values, b = widened(values), widened(b)
    if adjoint_a:
        indices, values, dims = indices[:, ::-1], values.conj(), dims[::-1]
    if adjoint_b:
        b = b.conj().T
    if len(dims) != 2 or b.ndim != 2 or dims[1] != len(b):
        raise InvalidArgumentError(f"cannot multiply shapes {list(dims)} and {list(b.shape)}, after any adjoints")
    out_shape = limits.checked_shape((dims[0], b.shape[1]), b.itemsize)
    if 0 in out_shape or not b.size:
        return np.zeros(out_shape, dtype)
    rows, cols = indices.T
    check_indices(cols, len(b), "the inner column of a_indices")
    if len(values) * b.shape[1] >= _LARGE_PRODUCT:
        from scipy.sparse import coo_array

        check_indices(rows, dims[0])
        out = (coo_array((values, (rows, cols)), dims) @ b).reshape(out_shape)
    else:
        out = np.zeros(out_shape, b.dtype)
        scatter_rows_into(out, rows, values[:, None] * b.take(cols, 0), np.add)
    return out.astype(dtype, copy=False)


def _reduce_sparse(
    combine: np.ufunc, indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool
) -> tuple[Array, Array, Array]:
    dims = dense_shape(indices, values, shape)
    if axes.ndim > 1:
        raise InvalidArgumentError(f"reduction_axes must be a scalar or a vector, but has shape {list(axes.shape)}")
    reduced = [normalize_axis(axis, len(dims)) for axis in axes.ravel().tolist()]
    if keep_dims:
        indices, shape = indices.copy(), shape.copy()
        indices[:, reduced], shape[reduced] = 0, 1
    else:
        kept = [dim for dim in range(len(dims)) if dim not in reduced]
        indices, shape = indices[:, kept], shape[kept]
    order, starts = equal_runs(indices)
    totals = combine.reduceat(widened(values)[order], starts.nonzero()[0])
    return indices.take(order[starts], 0), totals.astype(values.dtype, copy=False), shape


def _reduce(combine: np.ufunc, indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool) -> Array:
    indices, totals, shape = _reduce_sparse(combine, indices, values, shape, axes, keep_dims=keep_dims)
    out = np.zeros(limits.checked_shape(shape.tolist(), values.itemsize), values.dtype)
    out.ravel()[flat_positions(indices, out.shape)] = totals
    return out


for _name, _ufunc in {"Sum": np.add, "Max": np.maximum}.items():
    kernel(f"SparseReduce{_name}", shape=given("shape", "axes"))(partial(_reduce, _ufunc))
    kernel(f"SparseReduce{_name}Sparse")(partial(_reduce_sparse, _ufunc))


@kernel("SparseSoftmax", shape=given())
def sparse_softmax(indices: Array, values: Array, shape: Array) -> Array:
    if len(dense_shape(indices, values, shape)) < 2:
        raise InvalidArgumentError(f"the sparse tensor must have rank 2 or more, but has shape {shape.tolist()}")
    # TensorFlow gives the results in row-major order, whatever the order of the entries.
    order, _ = equal_runs(indices)
    _, starts = equal_runs(indices[order, :-1])
    logits, (firsts,), groups = widened(values)[order], starts.nonzero(), starts.cumsum() - 1
    weights = np.exp(logits - np.maximum.reduceat(logits, firsts)[groups])
    return (weights / np.add.reduceat(weights, firsts)[groups]).astype(values.dtype, copy=False)
