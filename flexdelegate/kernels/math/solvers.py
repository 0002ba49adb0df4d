"""Linear systems, over stacks of matrices."""

from __future__ import annotations

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.matmul import adjoint_of, require_matrices
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given, shaped
from flexdelegate.kernels.values import Array, require_rank, widened
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.shapes import broadcast_shape

_DIRECT_SIZE = 32


def _require_system(matrix: Array, rhs: Array, *, square: bool, broadcasts: bool = False) -> None:
    require_matrices(matrix, square=square)
    require_matrices(rhs)
    if matrix.shape[-2] != rhs.shape[-2] or not (broadcasts or matrix.shape[:-2] == rhs.shape[:-2]):
        raise InvalidArgumentError(f"matrix {list(matrix.shape)} does not fit right-hand sides {list(rhs.shape)}")


def _solve(matrix: Array, rhs: Array) -> Array:
    # NumPy 1 reads a right-hand side that has one dimension fewer as a stack of vectors.
    return np.linalg.solve(matrix, rhs[(None,) * (matrix.ndim - rhs.ndim)])


@kernel("MatrixInverse", "BatchMatrixInverse", shape=SAME, uses_blas=True)
def inverse(x: Array, *, adjoint: bool) -> Array:
    require_matrices(x, square=True)
    try:
        return np.linalg.inv(widened(adjoint_of(x) if adjoint else x)).astype(x.dtype, copy=False)
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("the matrix is not invertible") from None


@kernel("MatrixSolve", "BatchMatrixSolve", shape=shaped(1), uses_blas=True)
def solve(matrix: Array, rhs: Array, *, adjoint: bool) -> Array:
    _require_system(matrix, rhs, square=True)
    try:
        return _solve(widened(adjoint_of(matrix) if adjoint else matrix), widened(rhs)).astype(rhs.dtype, copy=False)
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("the matrix is not invertible") from None


def _back_substitute(upper: Array, rhs: Array) -> Array:
    """Solve by halves. A zero on the diagonal gives infinities, as it does in TensorFlow."""
    size = upper.shape[-1]
    if size == 1:
        return rhs / upper
    if size <= _DIRECT_SIZE and upper.diagonal(0, -2, -1).all():
        return _solve(upper, rhs)  # LU has nothing to eliminate in an upper triangle.
    head, tail = slice(size // 2), slice(size // 2, None)
    last = _back_substitute(upper[..., tail, tail], rhs[..., tail, :])
    first = _back_substitute(upper[..., head, head], rhs[..., head, :] - upper[..., head, tail] @ last)
    return np.concatenate([first, last], -2)


def _solution_shape(matrix: Operand, rhs: Operand) -> Dims:
    return (*broadcast_shape(matrix.of_min_rank(2)[:-2], rhs.of_min_rank(2)[:-2]), *rhs.shape[-2:])


@kernel("MatrixTriangularSolve", "BatchMatrixTriangularSolve", shape=_solution_shape, uses_blas=True)
def triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    _require_system(matrix, rhs, square=True, broadcasts=True)
    matrix = widened(adjoint_of(matrix) if adjoint else matrix)
    # Reversing the unknowns and the equations turns a lower triangle into an upper one.
    order = slice(None, None, -1 if lower != adjoint else 1)
    solution = _back_substitute(np.triu(matrix[..., order, order]), widened(rhs)[..., order, :])
    return solution[..., order, :].astype(rhs.dtype, copy=False)


@kernel("MatrixSolveLs", "BatchMatrixSolveLs", shape=given("matrix", "l2_regularizer"), uses_blas=True)
def least_squares(matrix: Array, rhs: Array, l2_regularizer: Array, *, fast: bool) -> Array:
    _require_system(matrix, rhs, square=False)
    require_rank(l2_regularizer, 0, "l2_regularizer")
    if not l2_regularizer >= 0:
        raise InvalidArgumentError(f"l2_regularizer must not be negative, but is {l2_regularizer}")
    *batch, rows, columns = matrix.shape
    limits.checked_shape((*batch, columns, rhs.shape[-1]), rhs.itemsize)
    a = matrix.astype(np.complex128 if matrix.dtype.kind == "c" else np.float64)
    if not fast:  # This form has no regularizer.
        if not np.isfinite(a).all():
            raise InvalidArgumentError("the matrix is not finite")
        cutoff = np.finfo(widened(matrix).dtype).eps * min(rows, columns)
        return (np.linalg.pinv(a, cutoff) @ widened(rhs)).astype(rhs.dtype)
    adjoint, tall = adjoint_of(a), rows >= columns
    gram = (adjoint @ a if tall else a @ adjoint) + l2_regularizer * np.eye(min(rows, columns))
    try:
        solution = _solve(gram, adjoint @ widened(rhs)) if tall else adjoint @ _solve(gram, widened(rhs))
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("the matrix is rank deficient; use fast=False or a regularizer") from None
    return solution.astype(rhs.dtype)


def _require_diagonals(diagonals: Array, count: int, rhs: Array) -> None:
    require_matrices(rhs)
    if diagonals.shape != (*rhs.shape[:-2], count, rhs.shape[-2]):
        raise InvalidArgumentError(f"diagonals {list(diagonals.shape)} do not fit right-hand sides {list(rhs.shape)}")


@kernel("TridiagonalSolve", shape=shaped(1), ignores=("partial_pivoting",), uses_blas=True)
def tridiagonal_solve(diagonals: Array, rhs: Array) -> Array:
    """Always pivots, which changes only the rounding. A singular matrix gives NaN."""
    import scipy.linalg

    _require_diagonals(diagonals, 3, rhs)
    out = np.full_like(rhs, np.nan)
    if not out.size:
        return out
    if rhs.shape[-2] == 1:
        return np.divide(rhs, diagonals[..., 1:2, :], out, where=diagonals[..., 1:2, :] != 0)
    gtsv = scipy.linalg.get_lapack_funcs("gtsv", [rhs])
    for index in np.ndindex(rhs.shape[:-2]):
        above, main, below = diagonals[index]
        *_, solution, singular = gtsv(below[1:], main, above[:-1], rhs[index])
        if not singular:
            out[index] = solution
    return out


@kernel("TridiagonalMatMul", shape=shaped(3))
def tridiagonal_mat_mul(above: Array, main: Array, below: Array, rhs: Array) -> Array:
    for diagonal in (above, main, below):
        _require_diagonals(diagonal, 1, rhs)
    out = main.swapaxes(-1, -2) * rhs
    out[..., :-1, :] += above[..., 0, :-1, None] * rhs[..., 1:, :]
    out[..., 1:, :] += below[..., 0, 1:, None] * rhs[..., :-1, :]
    return out
