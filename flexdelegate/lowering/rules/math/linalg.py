"""Factorizations and systems of small matrices, unrolled over the rows in ops that XNNPACK takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import fitted, require_equal
from flexdelegate.lowering.rules.helpers.terms import Term, require_dtype
from flexdelegate.lowering.rules.math.products import flipped
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dims, firmest
from subgraphs import Tensor


def _matrices(b: Builder, x: Tensor, adjoint: bool = False) -> tuple[Term, int]:
    """The square matrices, and their size."""
    b.prefer_kernel()
    require_dtype(x, "float32")
    *batch, rows, columns = b.shape(x, min_rank=2)
    size = b.static(firmest([rows, columns]), "the size of the matrices")
    if not 0 < size <= b.target.costs.largest_unrolled_matrix:
        raise Declined(f"matrices of size {size} are not unrolled")
    square = b.reshape(fitted(b, x, [rows], [columns], "the matrix"), [*batch, size, size])
    return Term(b, flipped(b, square) if adjoint else square), size


def _batch(x: Term) -> Dims:
    return x.b.shape(x.tensor)[:-2]


def _stack(x: Term) -> Term:
    """With one batch axis. At rank 4, the XNNPACK of tflite-runtime would take a SUM for a pool, and lose NaN."""
    return x.reshape(ranks.count(x.b, _batch(x)), *x.b.shape(x.tensor)[-2:])


def _joined(parts: Sequence[Term], axis: int) -> Term:
    b = parts[0].b
    return Term(b, b.concat([part.tensor for part in parts], b.rank(parts[0].tensor) + axis))


@rule("Cholesky", "BatchCholesky")
def cholesky(b: Builder, x: Tensor) -> Tensor:
    """Only the lower triangle is read. A matrix that is not positive definite gives NaN."""
    rest, size = _matrices(b, x)
    lower, columns = Term(b, b.constant(np.tri(size, dtype=bool))), []
    rest = lower.choose(rest, 0)
    for k in range(size):
        column = rest.narrow(-1, k)
        root = column.narrow(-2, k).op("SQRT")
        columns.append(column * np.tri(size, dtype=np.float32)[:, k : k + 1] / root)
        rest = rest - columns[-1] * columns[-1].reshape(*_batch(rest), 1, size)
    # Any failure reaches the last root, as NaN or zero.
    return lower.choose(_joined(columns, -1) * (root / root), 0).tensor


def _substituted(matrix: Term, rhs: Term, order: Sequence[int], is_unit: bool = False) -> Term:
    """Solves a triangular system. The other triangle reaches only rows of `rhs` that are not read again."""
    solution = {}
    for k in order:
        column, row = matrix.narrow(-1, k), rhs.narrow(-2, k)
        solution[k] = row if is_unit else row / column.narrow(-2, k)
        rhs = rhs - column * solution[k]
    return _joined([solution[k] for k in sorted(order)], -2)


def _right_sides(rhs: Tensor, matrix: Term, size: int) -> Term:
    b = matrix.b
    *batch, rows, columns = b.shape(rhs, min_rank=2)
    if 0 in b.shape(rhs):
        raise Declined("the right-hand sides are empty")
    return Term(b, b.reshape(fitted(b, rhs, [rows], [size], "the right-hand sides"), [*batch, size, columns]))


@rule("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def triangular_solve(b: Builder, x: Tensor, rhs: Tensor, *, lower: bool, adjoint: bool) -> Tensor:
    matrix, size = _matrices(b, x, adjoint)
    return _substituted(matrix, _right_sides(rhs, matrix, size), range(size)[:: 1 if lower != adjoint else -1]).tensor


class _Step(NamedTuple):
    chosen: Term
    """A column with 1 for the pivot's row and 0 for the others."""
    pivot: Term
    row: Term
    """The pivot's row, divided by the pivot."""
    peak: Term
    """The pivot's magnitude. It is zero for a singular matrix, whose other results mean nothing."""


def _eliminated(rest: Term, size: int, keeps_finite: bool = False) -> Iterator[_Step]:
    """Gaussian elimination with partial pivoting. No row moves: one that has been used is set to zero."""
    preference = np.arange(size, 0, -1, dtype=np.float32)[:, None]

    def divisor(x: Term) -> Term:
        return x.equals(0).choose(1, x) if keeps_finite else x

    for k in range(size):
        column = rest.narrow(-1, k)
        peak = abs(column).reduce("REDUCE_MAX", -2)
        # The floor of a share of the maximum is 1 only for the maximum. Of several, the first is taken.
        tied = (abs(column) / divisor(peak)).op("FLOOR") * preference
        chosen = (tied / divisor(tied.reduce("REDUCE_MAX", -2))).op("FLOOR")
        is_last = k == size - 1 and not keeps_finite
        row = (rest if is_last else rest * chosen).reduce("SUM", -2)
        pivot = row.narrow(-1, k)
        row = row / divisor(pivot)
        yield _Step(chosen, pivot, row, abs(pivot) if is_last else peak)
        rest = (rest - column * row) * (1 - chosen)


def _solved(matrix: Term, size: int, rhs: Term) -> Tensor:
    b = matrix.b
    columns = b.shape(rhs.tensor)[-1]
    sides = Term(b, b.broadcast_to(rhs.tensor, [*_batch(matrix), size, columns]))
    steps = list(_eliminated(_joined([_stack(matrix), _stack(sides)], -1), size))
    upper = _joined([step.row for step in steps], -2)
    solution = _substituted(upper, upper.narrow(-1, size, columns), range(size)[::-1], is_unit=True)
    is_singular = _joined([step.peak for step in steps], -1).equals(0)
    return solution.checked(is_singular, "a matrix is singular").reshape(*_batch(matrix), size, columns).tensor


@rule("MatrixInverse", "BatchMatrixInverse")
def inverse(b: Builder, x: Tensor, *, adjoint: bool) -> Tensor:
    matrix, size = _matrices(b, x, adjoint)
    return _solved(matrix, size, Term(b, b.constant(np.eye(size, dtype=np.float32))))


@rule("MatrixSolve", "BatchMatrixSolve")
def solve(b: Builder, x: Tensor, rhs: Tensor, *, adjoint: bool) -> Tensor:
    matrix, size = _matrices(b, x, adjoint)
    require_equal(b.shape(rhs)[:-2], _batch(matrix), "the batch")
    return _solved(matrix, size, _right_sides(rhs, matrix, size))


def _signed_pivots(b: Builder, x: Tensor) -> Term:
    """Along the last axis, numbers whose product is the determinant."""
    matrix, size = _matrices(b, x)
    unused = Term(b, b.constant(np.ones((size, 1), np.float32)))
    pivots = []
    for step in _eliminated(_stack(matrix), size, keeps_finite=True):
        # Bringing the row to the top takes one swap for each unused row above it.
        above = step.chosen.op("CUMSUM", -2, exclusive=True, reverse=True)
        swaps = (above * unused).reduce("SUM", -2)
        pivots.append(step.pivot * (1 - 2 * swaps.op("FLOOR_MOD", 2)))
        unused = unused - step.chosen
    return _joined(pivots, -1).reshape(*_batch(matrix), size)


@rule("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(b: Builder, x: Tensor) -> Tensor:
    return _signed_pivots(b, x).reduce("REDUCE_PROD", -1, keep=False).tensor


@rule("LogMatrixDeterminant")
def log_determinant(b: Builder, x: Tensor) -> list[Tensor]:
    pivots = _signed_pivots(b, x)
    sign = pivots.op("SIGN").keeping_nan(pivots).reduce("REDUCE_PROD", -1, keep=False)
    log = abs(pivots).log()
    return [sign.tensor, log.reduce("SUM", -1, keep=False).tensor]
