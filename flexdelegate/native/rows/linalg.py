"""Triangular systems and Cholesky factors. Builtins have to unroll them, and so stop at small sizes."""

from __future__ import annotations

import math

from flexdelegate.models.flex_ops import node_of
from flexdelegate.native import nests, tensors
from flexdelegate.native.ints import Int
from flexdelegate.native.numbers import Num
from flexdelegate.native.rows.joining import agreeing
from flexdelegate.native.table import FLOATS, row
from flexdelegate.native.tensors import Lazy, Uniform, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator

# From here on LAPACK's blocked algorithms win.
_LARGEST = 256


def _has_matrices(op: Operator) -> bool:
    size = op.inputs[0].shape[-1] if op.inputs[0].shape else None
    return all(len(x.shape) >= 2 for x in op.inputs) and type(size) is int and 0 < size <= _LARGEST


def _combination(t: Translator, factors: View, rows: View, count: Int) -> Lazy:
    """The sum of the first `count` rows, each times its factor."""
    factors = tensors.arranged(tensors.narrowed(factors, 0, 0, count), [0, None])
    return tensors.at(t.reduce(nests.SUM, t.map(Num.__mul__, tensors.narrowed(rows, 0, 0, count), factors), [0]), [0])


def _reversed(x: View, axes: list[int]) -> View:
    steps = [-1 if axis in axes else 1 for axis in range(len(x.shape))]
    return tensors.sliced(x, [size - 1 if step < 0 else 0 for size, step in zip(x.shape, steps)], x.shape, steps)


@row("FlexMatrixTriangularSolve", FLOATS, when=_has_matrices)
def triangular_solve(t: Translator, op: Operator) -> Lazy:
    attrs, matrices, sides = node_of(op).attrs, t.in_memory(t[op.inputs[0]]), t[op.inputs[1]]
    batch, size = t.common_shape(matrices.shape[:-2], sides.shape[:-2]), matrices.shape[-1]
    matrices = t.broadcast(agreeing(t, matrices, (*matrices.shape[:-2], size, size)), (*batch, size, size))
    sides = agreeing(t, sides, (*sides.shape[:-2], size, sides.shape[-1]))
    result = t.stored(t.broadcast(sides, (*batch, *sides.shape[-2:])))
    with t.memory.repeated(), t.code.loops(batch) as outer:
        matrix, x = tensors.at(matrices, outer), tensors.at(result, outer)
        if attrs["adjoint"]:
            matrix = tensors.arranged(matrix, [1, 0])
        if attrs["lower"] == attrs["adjoint"]:  # From the last unknown back, an upper triangle is a lower one.
            matrix, x = _reversed(matrix, [0, 1]), _reversed(x, [0])
        with t.memory.repeated(), t.code.loop(size) as i:
            known, pivot = _combination(t, tensors.at(matrix, [i]), x, i), t.element(matrix, i, i)
            t.assign(tensors.at(x, [i]), t.map(lambda side, rest: (side - rest) / pivot, tensors.at(x, [i]), known))
    return result


@row("FlexCholesky", FLOATS, when=_has_matrices)
def cholesky(t: Translator, op: Operator) -> Lazy:
    """It makes the transposed factor, row by row. A matrix that is not positive definite gives NaN."""
    code, x = t.code, t[op.inputs[0]]
    *batch, _, size = x.shape
    swapped = [*range(len(batch)), len(batch) + 1, len(batch)]
    result = t.stored(tensors.arranged(agreeing(t, x, (*batch, size, size)), swapped))
    columns = tensors.positions((size,), 0)
    with t.memory.repeated(), code.loops(batch) as outer:
        upper, is_sound = tensors.at(result, outer), code.variable(True, "bool")
        with t.memory.repeated(), code.loop(size) as i:
            line = tensors.at(upper, [i])
            rest = t.map(Num.__sub__, line, _combination(t, tensors.picked(upper, 1, i), upper, i))
            square = t.element(rest, i)
            is_sound.set(is_sound.get() & ~(square <= 0))
            root = square.call("sqrt")
            t.assign(line, t.map(lambda value, j: (j < i).where(0, value / root), rest, columns))
        with code.when(~is_sound.get()):
            rows = tensors.positions(upper.shape, 0)
            nan = Uniform(x.dtype, upper.shape, math.nan)
            t.assign(upper, t.map(lambda value, i, j: (j < i).where(0, value), nan, rows, columns))
    return tensors.arranged(result, swapped)
