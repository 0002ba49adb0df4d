"""Matrix and vector products."""

from __future__ import annotations

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.formulas import require_same_shape
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.kernels.values import Array, require_rank, widened
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.shapes import broadcast_shape, common
from flexdelegate.protos.dtypes import DType


def require_matrices(x: Array, *, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        wanted = "square matrices" if square else "matrices"
        raise InvalidArgumentError(f"expected {wanted}, but the shape is {list(x.shape)}")


def adjoint_of(x: Array) -> Array:
    return x.swapaxes(-1, -2).conj() if x.dtype.kind == "c" else x.swapaxes(-1, -2)


def product(x: Array, y: Array) -> Array:
    """`x @ y` for stacks of matrices, in the dtype of `x`."""
    if x.shape[-1] != y.shape[-2]:
        raise InvalidArgumentError(f"cannot multiply matrices of shapes {list(x.shape)} and {list(y.shape)}")
    if x.itemsize == 2 and (wide := widened(x)) is not x:
        return product(wide, widened(y)).astype(x.dtype)
    if not x.shape[-1]:  # Empty inputs can ask for a result of any size.
        limits.checked_shape((*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]), x.itemsize)
    elif x.ndim > 2 and y.ndim == 2:  # One large product, rather than one for each matrix.
        return (x.reshape(-1, x.shape[-1]) @ y).reshape(*x.shape[:-1], y.shape[1])
    return _for_blas(x) @ _for_blas(y)


def _for_blas(x: Array) -> Array:
    """NumPy falls back to a plain loop for matrices that have neither rows nor columns in one piece."""
    *_, down, across = x.strides
    return x if min(down, across) == x.itemsize else np.ascontiguousarray(x)


def _batch_product_shape(x: Operand, y: Operand, *, adj_x: bool, adj_y: bool) -> Dims:
    (*left, rows, inner), (*right, depth, columns) = x.of_min_rank(2), y.of_min_rank(2)
    if adj_x:
        rows, inner = inner, rows
    if adj_y:
        depth, columns = columns, depth
    common(inner, depth)
    return (*broadcast_shape(tuple(left), tuple(right)), rows, columns)


def _product_shape(a: Operand, b: Operand, *, transpose_a: bool, transpose_b: bool) -> Dims:
    return _batch_product_shape(a, b, adj_x=transpose_a, adj_y=transpose_b)


@kernel("MatMul", shape=_product_shape, uses_blas=True)
def mat_mul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    require_rank(a, 2, "a")
    require_rank(b, 2, "b")
    return product(a.T if transpose_a else a, b.T if transpose_b else b)


@kernel("SparseMatMul", shape=_product_shape, ignores=("a_is_sparse", "b_is_sparse"), uses_blas=True)
def sparse_mat_mul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    return mat_mul(widened(a), widened(b), transpose_a=transpose_a, transpose_b=transpose_b)


@kernel("BatchMatMulV2", shape=_batch_product_shape, uses_blas=True)
def batch_mat_mul_v2(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    require_matrices(x)
    require_matrices(y)
    return product(adjoint_of(x) if adj_x else x, adjoint_of(y) if adj_y else y)


@kernel("BatchMatMul", shape=_batch_product_shape, uses_blas=True)
def batch_mat_mul(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    if x.shape[:-2] != y.shape[:-2]:
        raise InvalidArgumentError(f"shapes {list(x.shape)} and {list(y.shape)} have different batch dimensions")
    return batch_mat_mul_v2(x, y, adj_x=adj_x, adj_y=adj_y)


@kernel("BatchMatMulV3", shape=_batch_product_shape, uses_blas=True)
def batch_mat_mul_v3(x: Array, y: Array, *, Tout: DType, adj_x: bool, adj_y: bool) -> Array:
    dtype = Tout.dtype
    return batch_mat_mul_v2(x.astype(dtype, copy=False), y.astype(dtype, copy=False), adj_x=adj_x, adj_y=adj_y)


@kernel("Cross", shape=SAME)
def cross(a: Array, b: Array) -> Array:
    require_same_shape(a, b)
    if a.shape[-1:] != (3,):
        raise InvalidArgumentError(f"the last dimension must be 3, but the shape is {list(a.shape)}")
    after, before = (1, 2, 0), (2, 0, 1)
    return a.take(after, -1) * b.take(before, -1) - a.take(before, -1) * b.take(after, -1)
