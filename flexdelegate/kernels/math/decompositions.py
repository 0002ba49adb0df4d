"""Factorizations and functions of stacks of matrices.

Eigenvectors and singular vectors are defined only up to a phase, which need not be the one TensorFlow picks.
"""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.formulas import Function
from flexdelegate.kernels.math.matmul import adjoint_of, require_matrices
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given
from flexdelegate.kernels.values import Array, widened
from flexdelegate.protos.dtypes import DType


def _stacked(x: Array) -> Array:
    return widened(x).reshape(math.prod(x.shape[:-2]), *x.shape[-2:])


def _each_matrix(function: Function, x: Array) -> Array:
    require_matrices(x, square=True)
    return np.array([function(matrix) for matrix in _stacked(x)], x.dtype).reshape(x.shape) if x.size else x


def _not_computed(dtype: np.dtype) -> Array:
    """TensorFlow leaves a scalar in an output that the attributes turn off."""
    return np.zeros((), dtype)


def _check_full_size(x: Array, full_matrices: bool) -> None:
    if full_matrices:
        longer = max(x.shape[-2:])
        limits.checked_shape((*x.shape[:-2], longer, longer), x.itemsize)


@kernel("MatrixDeterminant", "BatchMatrixDeterminant", shape=given(), uses_blas=True)
def determinant(x: Array) -> Array:
    require_matrices(x, square=True)
    return np.linalg.det(widened(x)).astype(x.dtype, copy=False)


@kernel("LogMatrixDeterminant", shape=given(), uses_blas=True)
def log_determinant(x: Array) -> tuple[Array, Array]:
    require_matrices(x, square=True)
    sign, log = np.linalg.slogdet(widened(x))
    sign = np.where(np.isnan(log), np.nan, sign)
    return sign.astype(x.dtype, copy=False), log.astype(x.dtype, copy=False)


@kernel("Cholesky", "BatchCholesky", shape=SAME, uses_blas=True)
def cholesky(x: Array) -> Array:
    """A matrix that is not positive definite gives NaN, not an error."""
    require_matrices(x, square=True)
    try:
        return np.linalg.cholesky(widened(x)).astype(x.dtype, copy=False)
    except np.linalg.LinAlgError:
        return _each_matrix(cholesky, x) if x.ndim > 2 else np.tril(np.full_like(x, np.nan))


@kernel("Qr", shape=given(), uses_blas=True)
def qr(x: Array, *, full_matrices: bool) -> tuple[Array, Array]:
    """LAPACK picks the same Householder reflections as Eigen, so the signs are TensorFlow's."""
    require_matrices(x)
    _check_full_size(x, full_matrices and x.shape[-2] > x.shape[-1])
    q, r = np.linalg.qr(widened(x), "complete" if full_matrices else "reduced")
    return q.astype(x.dtype, copy=False), r.astype(x.dtype, copy=False)


@kernel("Lu", shape=lambda x: [x.shape, x.shape[:-1]])
def lu(x: Array, *, output_idx_type: DType) -> tuple[Array, Array]:
    """LAPACK ranks complex pivots by |re| + |im| and TensorFlow by modulus, so it would give other factors."""
    require_matrices(x, square=True)
    factors = _stacked(x).copy()
    count, size, _ = factors.shape
    order = np.tile(np.arange(size, dtype=output_idx_type.dtype), (count, 1))
    every = np.arange(count)
    for k in range(size):
        pivot = k + np.abs(factors[:, k:, k]).argmax(1)
        for rows in (factors, order):
            rows[every, k], rows[every, pivot] = rows[every, pivot], rows[every, k]
        if not factors[:, k, k].all():
            raise InvalidArgumentError("the matrix is not invertible")
        factors[:, k + 1 :, k] /= factors[:, k, k, None]
        factors[:, k + 1 :, k + 1 :] -= factors[:, k + 1 :, k, None] * factors[:, None, k, k + 1 :]
    return factors.reshape(x.shape).astype(x.dtype, copy=False), order.reshape(x.shape[:-1])


@kernel("Svd", "BatchSvd", shape=given(), uses_blas=True)
def svd(x: Array, *, compute_uv: bool, full_matrices: bool) -> list[Array]:
    require_matrices(x)
    _check_full_size(x, full_matrices and compute_uv)
    # LAPACK fails on a matrix that is not finite, or never returns. TensorFlow gives NaN.
    broken = np.asarray(~np.isfinite(x).all((-2, -1)))
    finite = np.where(broken[..., None, None], 0, widened(x))
    if compute_uv:
        u, s, vh = np.linalg.svd(finite, full_matrices)
        outputs = [s, u, adjoint_of(vh)]
    else:
        outputs = [np.linalg.svd(finite, compute_uv=False)]
    for output in outputs:
        output[broken] = np.nan
    return [output.astype(x.dtype, copy=False) for output in outputs] + [_not_computed(x.dtype)] * (3 - len(outputs))


@kernel("SelfAdjointEigV2", "BatchSelfAdjointEigV2", shape=given(), uses_blas=True)
def self_adjoint_eig_v2(x: Array, *, compute_v: bool) -> tuple[Array, Array]:
    require_matrices(x, square=True)
    if not compute_v:
        return np.linalg.eigvalsh(widened(x)).astype(x.dtype, copy=False), _not_computed(x.dtype)
    values, vectors = np.linalg.eigh(widened(x))
    return values.astype(x.dtype, copy=False), vectors.astype(x.dtype, copy=False)


@kernel("Eig", shape=given(), uses_blas=True)
def eig(x: Array, *, compute_v: bool, Tout: DType) -> tuple[Array, Array]:
    """TensorFlow orders a complex matrix's eigenvalues by modulus, and leaves a real one's as they are found."""
    require_matrices(x, square=True)
    values, vectors = np.linalg.eig(x)
    if x.dtype.kind == "c":
        order = np.abs(values).argsort(-1, "stable")
        values, vectors = np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)
    return values.astype(Tout.dtype), vectors.astype(Tout.dtype) if compute_v else _not_computed(Tout.dtype)


@kernel("MatrixSquareRoot", shape=SAME, uses_blas=True)
def square_root(x: Array) -> Array:
    import scipy.linalg

    def root(matrix: Array) -> Array:
        result = scipy.linalg.sqrtm(matrix)
        if x.dtype.kind == "c" or np.allclose(result.imag, 0, atol=1e-6 * np.abs(result).max()):
            return result if x.dtype.kind == "c" else result.real
        return np.full_like(matrix, np.nan)  # A negative eigenvalue leaves no real root.

    return _each_matrix(root, x)


@kernel("MatrixLogarithm", shape=SAME, uses_blas=True)
def logarithm(x: Array) -> Array:
    import scipy.linalg

    return _each_matrix(lambda matrix: scipy.linalg.logm(matrix.astype(np.complex128)), x)
