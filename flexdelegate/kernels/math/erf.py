"""The error function. It is on the hot path of transformers, so float32 has formulas that need no SciPy.

The coefficients, highest power first, are minimax fits of the relative error, which is below 1.3e-7 before rounding.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flexdelegate.kernels.math.formulas import Function, register, rounded
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.kernels.values import Array


def _constants(*values: float) -> list[Array]:
    """A ufunc takes a 0-d array of its own dtype faster than it takes a number."""
    return [np.array(value, np.float32) for value in values]


ERF = _constants(
    1.41851944e-07, -5.66847051e-06, 8.76372946e-05, -0.000619784567, -0.000191830916, 0.102769056, 1.12837927
)
ERFC = _constants(
    -0.125089037, 0.403049352, -0.266132655, 0.339233059, 0.0807726424, 0.193846105, 0.186163941, 0.188156463
)
[_THREE] = _constants(3)
_BLOCK = 1 << 15
"""Elements worked on at a time, so that all the passes run in cache."""


def _polynomial(coefficients: list[Array], x: Array, out: Array) -> None:
    np.multiply(x, coefficients[0], out)
    for coefficient in coefficients[1:-1]:
        out += coefficient
        out *= x
    out += coefficients[-1]


def _erf(x: Array, out: Array) -> None:
    """tanh(x P(x^2)). P keeps growing past the fitted range, where tanh is already 1, so x needs no clipping."""
    _polynomial(ERF, x * x, out)
    out *= x
    np.tanh(out, out)


def _erfc(x: Array, out: Array) -> None:
    """exp(-x^2) t P(t) with t = 3 / (3 + |x|), which stays accurate in the tail; for negative x, 2 minus that."""
    t = np.abs(x)
    t += _THREE
    np.divide(_THREE, t, t)
    _polynomial(ERFC, t, out)
    out *= t
    np.multiply(x, x, t)
    out *= np.exp(np.negative(t, t), t)
    np.less(x, 0, t)
    t += t
    out -= t
    np.abs(out, out)


def _by_precision(single: Callable[[Array, Array], None], name: str) -> Function:
    def run(x: Array) -> Array:
        if x.dtype != np.float32:
            import scipy.special

            return getattr(scipy.special, name)(x)
        flat, out = x.ravel(), np.empty(x.size, np.float32)
        for start in range(0, x.size, _BLOCK):
            single(flat[start : start + _BLOCK], out[start : start + _BLOCK])
        return out.reshape(x.shape)

    return run


register(rounded, SAME, {"Erf": _by_precision(_erf, "erf"), "Erfc": _by_precision(_erfc, "erfc")})
