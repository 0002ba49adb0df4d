"""Special functions, from SciPy. The wrappers cover poles and the edges of domains, where TensorFlow differs."""

from __future__ import annotations

import numpy as np
from scipy import special

from flexdelegate.kernels.math.formulas import Function, register, require_same_shape, rounded
from flexdelegate.kernels.shape_rules import BROADCAST, SAME
from flexdelegate.kernels.values import Array


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == np.floor(x))


def _digamma(x: Array) -> Array:
    return np.where(_is_pole(x), np.nan, special.psi(x))


def _from_zero(function: Function) -> Function:
    """Negative arguments give the value at zero."""
    return lambda x: function(np.maximum(x, 0))


def _zeta(x: Array, q: Array) -> Array:
    # At a pole, only an even power is infinite with one sign.
    return np.where(_is_pole(q) & (x > 1) & (x % 2 != 0), np.nan, special.zeta(x, q))


def _polygamma(n: Array, x: Array) -> Array:
    higher = (-1.0) ** (n + 1) * special.gamma(n + 1) * _zeta(n + 1, x)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, np.where(n == 0, _digamma(x), higher))


def _betainc(a: Array, b: Array, x: Array) -> Array:
    tensors = [value for value in (a, b, x) if value.ndim]
    for other in tensors[1:]:
        require_same_shape(tensors[0], other)
    return np.where((a <= 0) | (b <= 0), np.nan, special.betainc(a, b, x))


register(
    rounded,
    SAME,
    {
        "Erfinv": special.erfinv,
        "Ndtri": special.ndtri,
        "Lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
        "Digamma": _digamma,
        "Dawsn": special.dawsn,
        "Expint": lambda x: np.where(x < 0, np.nan, special.expi(x)),
        "FresnelSin": lambda x: special.fresnel(x)[0],
        "FresnelCos": lambda x: special.fresnel(x)[1],
        "Spence": special.spence,
        "BesselI0": special.i0,
        "BesselI0e": special.i0e,
        "BesselI1": special.i1,
        "BesselI1e": special.i1e,
        "BesselJ0": special.j0,
        "BesselJ1": special.j1,
        "BesselK0": _from_zero(special.k0),
        "BesselK0e": _from_zero(special.k0e),
        "BesselK1": _from_zero(special.k1),
        "BesselK1e": _from_zero(special.k1e),
        "BesselY0": _from_zero(special.y0),
        "BesselY1": _from_zero(special.y1),
    },
)
register(
    rounded,
    BROADCAST,
    {
        "Igamma": lambda a, x: np.where(x == 0, 0, np.where(a <= 0, np.nan, special.gammainc(a, x))),
        "Igammac": lambda a, x: np.where(a <= 0, np.nan, special.gammaincc(a, x)),
        "Zeta": _zeta,
        "Polygamma": _polygamma,
        "Betainc": _betainc,
    },
)
