"""Transcendental functions that have no builtin, to float32 accuracy near zero and for large arguments too."""

from __future__ import annotations

import math

from flexdelegate.lowering.dims import broadcast
from flexdelegate.lowering.rules.math_terms import Term, formula_rules

_HUGE = 1e8
"""From here on, adding 1 changes nothing."""
_EXACT_TURNS = 1 << 12
_QUARTER_TURN = (3216 / 2**11, 2029 / 2**22, math.pi / 2 - 3216 / 2**11 - 2029 / 2**22)
"""Parts of π/2. The first two are short enough that their products with up to `_EXACT_TURNS` are exact."""


def log1p_of_positive(x: Term) -> Term:
    """For x above -1. The second term puts back what rounding 1 + x lost."""
    u = x + 1
    return u.op("LOG") + (x - (u - 1)) / u


def _log1p(x: Term) -> Term:
    is_small = abs(x) < 0.5
    return is_small.choose(log1p_of_positive(is_small.choose(x, 0)), (x > _HUGE).choose(x, x + 1).op("LOG"))


def _cosh(x: Term) -> Term:
    root = (abs(x) * 0.5).op("EXP")  # exp(x) itself overflows a little before its half does.
    return root * 0.5 * root + (-abs(x)).op("EXP") * 0.5


def _tan(x: Term) -> Term:
    """XNNPACK's SIN and COS have small absolute errors, so they are given an angle far from their other zeros."""
    turns = (x * (2 / math.pi)).op("ROUND").zero_where(abs(x) > _EXACT_TURNS)
    for part in _QUARTER_TURN:
        x = x - turns * part
    sin, cos, is_odd = x.op("SIN"), x.op("COS"), turns.op("FLOOR_MOD", 2).equals(1)
    return is_odd.choose(-cos, sin) / is_odd.choose(sin, cos)


def _atan2(y: Term, x: Term) -> Term:
    """The builtin does not broadcast."""
    b = y.b
    shape = broadcast(b.shape(y.tensor), b.shape(x.tensor))
    return Term(b, b.op("ATAN2", *(b.broadcast_to(side.tensor, shape) for side in (y, x))))


def _other_side(x: Term) -> Term:
    """sqrt(1 - x²), in a form that does not cancel near 1."""
    return ((1 - x) * (1 + x)).op("SQRT")


def _asinh(x: Term) -> Term:
    near = abs(x).op("MINIMUM", _HUGE)
    square = near * near
    small = log1p_of_positive(near + square / (1 + (square + 1).op("SQRT")))
    size = (abs(x) < _HUGE).choose(small, abs(x).op("MAXIMUM", 1).op("LOG") + math.log(2))
    return x.equals(x).choose((x < 0).choose(-size, size), x)


def _acosh(x: Term) -> Term:
    is_huge = x > _HUGE
    t = is_huge.choose(1, x) - 1
    return is_huge.choose(x.op("LOG") + math.log(2), log1p_of_positive(t + t.op("SQRT") * (t + 2).op("SQRT")))


formula_rules(
    {
        "Log1p": _log1p,
        "Xlog1py": lambda x, y: x * _log1p(y.zero_where(x.equals(0))),
        "Expm1": lambda x: (x < 1).choose((x * 0.5).op("TANH") * (x.op("EXP") + 1), x.op("EXP") - 1),
        "Tan": _tan,
        "Cosh": _cosh,
        "Sinh": lambda x: x.op("TANH") * _cosh(x),
        "Atan2": _atan2,
        "Atan": lambda x: _atan2(x, Term(x.b, x.b.constant(1.0))),
        "Asin": lambda x: _atan2(x, _other_side(x)),
        "Acos": lambda x: _atan2(_other_side(x), x),
        "Asinh": _asinh,
        "Acosh": _acosh,
        "Atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    },
    kernel_first=True,
)
