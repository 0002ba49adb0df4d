"""Functions of vectors of floats. The series are Taylor's, as long as each dtype needs. NaN comes through."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flexdelegate.native.numbers import Num


class _Format(NamedTuple):
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    ln2_high: float
    """With so few bits that its product with any exponent is exact."""
    ln2_low: float


_FORMATS = {
    "float32": _Format("int32", 23, 127, 7, 5, 355 / 512, math.log(2) - 355 / 512),
    # The second part of ln 2 is from 50-digit arithmetic, as float64 does not hold it beside the first.
    "float64": _Format("int64", 52, 1023, 13, 11, 2977044472 / 2**32, -4.2009150726810846e-11),
}


_PI_HIGH = 52707179 / 2**24
_PI_LOW = -2.7818135228334233e-08


def polynomial(x: Num, coefficients: Sequence[float]) -> Num:
    """Highest power first."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.times_plus(x, coefficient)
    return total


def _reduced(x: Num) -> tuple[Num, Num]:
    """n and exp(r) - 1, for x = n ln 2 + r with r near 0."""
    form = _FORMATS[x.dtype]
    # Adding this pushes the fraction out of the float, and leaves n in its low bits.
    shift = x.like(1.5 * 2**form.fraction_bits)
    shifted = x.times_plus(1 / math.log(2), shift)
    n = shifted - shift
    r = n.times_plus(-form.ln2_low, n.times_plus(-form.ln2_high, x))
    series = polynomial(r, [1 / math.factorial(k) for k in range(form.exp_terms, 1, -1)])
    return shifted.bits_as(form.integer) - shift.bits_as(form.integer), (r * r).times_plus(series, r)


def _power_of_two(n: Num, dtype: str) -> Num:
    form = _FORMATS[dtype]
    return ((n + form.bias) << form.fraction_bits).bits_as(dtype)


def exp(x: Num) -> Num:
    form = _FORMATS[x.dtype]
    reach = (form.bias + form.fraction_bits + 3) * math.log(2)
    n, rest = _reduced(x.at_least(-reach).at_most(reach))
    half = n >> 1  # In two steps, the result overflows and underflows as it should.
    scale = _power_of_two(half, x.dtype)
    return rest.times_plus(scale, scale) * _power_of_two(n - half, x.dtype)


def _within_range(x: Num) -> Num:
    reach = (_FORMATS[x.dtype].bias - 1) * math.log(2)
    return x.at_least(-reach).at_most(reach)


def expm1(x: Num) -> Num:
    """For results that do not overflow."""
    n, rest = _reduced(_within_range(x))
    scale = _power_of_two(n, x.dtype)
    return rest.times_plus(scale, scale - 1)


def tanh(x: Num) -> Num:
    grown = expm1(x + x)
    return grown / (grown + 2)


def logistic(x: Num) -> Num:
    reach = (_FORMATS[x.dtype].bias - 1) * math.log(2)
    return (x < -reach).where(0, 1 / (expm1(-x) + 2))


def log(x: Num) -> Num:
    form = _FORMATS[x.dtype]
    is_tiny = x < np.finfo(x.dtype).tiny
    bits = is_tiny.where(x * 2.0**form.fraction_bits, x).bits_as(form.integer)
    # x = m 2**n, with m within a factor of the root of 2 of 1; log m = 2 atanh s.
    n = (bits - x.like(math.sqrt(0.5)).bits_as(form.integer)) >> form.fraction_bits
    m = (bits - (n << form.fraction_bits)).bits_as(x.dtype)
    s = (m - 1) / (m + 1)
    series = s * polynomial(s * s, [2 / (2 * k + 1) for k in reversed(range(form.log_terms))])
    power = is_tiny.where(n - form.fraction_bits, n).to("int32").to(x.dtype)
    result = power.times_plus(form.ln2_high, power.times_plus(form.ln2_low, series))
    at_the_ends = x.equals(0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(result, at_the_ends)


def gelu(x: Num, is_approximate: bool) -> Num:
    """x (1 + tanh u) / 2 is x logistic(2u), which keeps its precision in the tail."""
    if is_approximate:
        return x * logistic(x * (x * x).times_plus(0.044715, 1) * (2 * math.sqrt(2 / math.pi)))
    from flexdelegate.kernels.math.erf import ERF

    z = x * math.sqrt(0.5)
    return x * logistic(z * polynomial(z * z, [2 * float(coefficient) for coefficient in ERF]))


def power(x: Num, y: Num) -> Num:
    if x.dtype == "float64" or x.lanes == y.lanes == 1:
        return x.call("pow", y)
    # In float64, since the logarithm's error is multiplied by the exponent.
    size = exp(log(abs(x).to("float64")) * y.to("float64")).to(x.dtype)
    is_whole = y.equals(y.call("rint"))
    is_odd = is_whole & (y * 0.5).differs((y * 0.5).call("rint"))
    signed = is_odd.where(size.call("copysign", x), size)
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
    return is_one.where(1, ((x < 0) & (x > -math.inf) & ~is_whole).where(math.nan, signed))


def sine(x: Num, quarter_turns: int) -> Num:
    """Of an angle that is so many quarter turns more."""
    if x.dtype == "float64" or x.lanes == 1:
        return x.call("cos" if quarter_turns else "sin")
    # x = (n - quarter_turns / 2) pi + r. In float64 that is exact enough for as long as n stays below 2**24.
    wide = x.to("float64")
    n = wide.times_plus(1 / math.pi, quarter_turns / 2).call("rint")
    half_turns = n - quarter_turns / 2
    r = half_turns.times_plus(-_PI_LOW, half_turns.times_plus(-_PI_HIGH, wide)).to(x.dtype)
    series = polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(6, 0, -1)])
    near = (r * r * r).times_plus(series, r)
    near = (n.to("int32") & 1).equals(0).where(near, -near)
    return near.unless(abs(x) > 2.0**25, near, lambda: x.call("cos" if quarter_turns else "sin"))
