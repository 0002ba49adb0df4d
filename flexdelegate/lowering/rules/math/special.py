"""Transcendental functions that have no builtin, to float32 accuracy near zero and for large arguments too."""

from __future__ import annotations

import math

from flexdelegate.lowering.rules.array.shapes import broadcast as broadcast_to_sizes
from flexdelegate.lowering.rules.helpers.terms import Term, formula_rules
from flexdelegate.ops.dims import broadcast

_HUGE = 1e8
"""From here on, adding 1 changes nothing."""
_ATANH = (0.2815778, 0.27965158, 0.40024596, 0.66666323, 2)
"""Interpolates 2 atanh(s) / s in s², at the Chebyshev points of [0, 1/9]."""
_WIDE_ATANH = [2 / (2 * k + 1) for k in range(17, -1, -1)]
"""Taylor's series of the same, for float64."""
_EXACT_TURNS = 1 << 12
_QUARTER_TURN = (3216 / 2**11, 2029 / 2**22, math.pi / 2 - 3216 / 2**11 - 2029 / 2**22)
"""Parts of π/2. The first two are short enough that their products with up to `_EXACT_TURNS` are exact."""


def twice_atanh(s: Term) -> Term:
    """log((1 + s) / (1 - s)), for s up to a third in size. XNNPACK's LOG has a large relative error near 1."""
    return s.op("SQUARE").polynomial(_ATANH if s.tensor.dtype == "float32" else _WIDE_ATANH) * s


def log1p(x: Term) -> Term:
    is_small = abs(x) < 0.5
    small = is_small.choose(x, 0)
    return is_small.choose(twice_atanh(small / (small + 2)), (x > _HUGE**2).choose(x, x + 1).log())


def _cosh(x: Term) -> Term:
    root = (abs(x) * 0.5).op("EXP")  # exp(x) itself overflows a little before its half does.
    return root * 0.5 * root + ((-abs(x)).op("EXP") * 0.5).keeping_nan(x)


def _expm1(x: Term) -> Term:
    exponential = x.op("EXP")
    return (x >= 1).choose(exponential - 1, (x * 0.5).op("TANH") * (exponential + 1).keeping_nan(x))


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
    if 0 in shape:
        return Term(b, b.zeros(shape, "float32"))
    return Term(b, b.op("ATAN2", *(broadcast_to_sizes(b, side.tensor, shape) for side in (y, x))))


def _other_side(x: Term) -> Term:
    """sqrt(1 - x²), in a form that does not cancel near 1."""
    return ((1 - x) * (1 + x)).op("SQRT")


def _asinh(x: Term) -> Term:
    near = abs(x).op("MINIMUM", _HUGE)
    square = near * near
    small = log1p(near + square / (1 + (square + 1).op("SQRT")))
    size = (abs(x) < _HUGE).choose(small, abs(x).op("MAXIMUM", 1).op("LOG") + math.log(2))
    return x.equals(x).choose((x < 0).choose(-size, size), x)


def _acosh(x: Term) -> Term:
    is_huge = x > _HUGE
    t = is_huge.choose(1, x) - 1
    return is_huge.choose(x.op("LOG") + math.log(2), log1p(t + t.op("SQRT") * (t + 2).op("SQRT")))


def _stepped_up(x: Term) -> tuple[Term, Term]:
    """Where x is small, and there x + 5 in its place: from 5 on, asymptotic series are accurate."""
    return x < 5, (x < 5).choose(x + 5, x)


def _angle_past_integer(x: Term) -> Term:
    """π x up to a multiple of π. Subtracting first is exact."""
    return (x - x.op("ROUND")) * math.pi


def _lgamma(x: Term) -> Term:
    positive = (x < 0).choose(1 - x, x)
    is_small, z = _stepped_up(positive)
    start = is_small.choose(positive, 1)
    rising = is_small.choose(start * (start + 1) * (start + 2) * (start + 3) * (start + 4), 1)
    series = (1 / z).op("SQUARE").polynomial([1 / 1260, -1 / 360, 1 / 12]) / z + math.log(2 * math.pi / math.e) / 2
    value = (z - 0.5) * (z.op("LOG") - 1) + series - rising.op("LOG")
    sine = (x < 0).choose(abs(_angle_past_integer(x).op("SIN")), 1)
    result = (x < 0).choose(math.log(math.pi) - sine.op("LOG") - value, value)
    return ((x <= 0) & x.equals(x.op("ROUND"))).choose(math.inf, result)


def _digamma(x: Term) -> Term:
    positive = (x <= 0).choose(1 - x, x)
    is_small, z = _stepped_up(positive)
    steps = is_small.choose(sum((1 / (positive + step) for step in range(1, 5)), 1 / positive), 0)
    inverse_square = (1 / z).op("SQUARE")
    value = z.op("LOG") - 0.5 / z - inverse_square.polynomial([1 / 252, -1 / 120, 1 / 12]) * inverse_square - steps
    angle = (x < 0).choose(_angle_past_integer(x), 1)
    result = (x < 0).choose(value - math.pi * angle.op("COS") / angle.op("SIN"), value)
    return ((x <= 0) & x.equals(x.op("ROUND"))).choose(math.nan, result)


formula_rules(
    {
        "Log1p": log1p,
        "Xlog1py": lambda x, y: x * log1p(y.zero_where(x.equals(0))),
        "Expm1": _expm1,
        "Tan": _tan,
        "Cosh": _cosh,
        "Sinh": lambda x: x.op("TANH") * _cosh(x),
        "Atan2": _atan2,
        "Atan": lambda x: _atan2(x, Term(x.b, x.b.constant(1.0))),
        "Asin": lambda x: _atan2(x, _other_side(x)),
        "Acos": lambda x: _atan2(_other_side(x), x),
        "Lgamma": _lgamma,
        "Digamma": _digamma,
        "Asinh": _asinh,
        "Acosh": _acosh,
        "Atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    },
    kernel_first=True,
)
