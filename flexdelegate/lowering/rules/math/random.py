"""Random ops with no seed. Each builtin that they become seeds itself, so no two nodes share a stream."""

from __future__ import annotations

from functools import cache
from statistics import NormalDist

import numpy as np

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.builtins.limits import advice_for
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import guards
from flexdelegate.lowering.rules.helpers.terms import Term, from_half
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor

_WITHIN_TWO = 2 * NormalDist().cdf(2) - 1
_BELOW_TWO = float(np.nextafter(np.float32(2), np.float32(0)))
_BITS_PER_DRAW = 21
"""A uniform float has 23 random bits, and three times this many fit an int64."""


def _require_unseeded(b: Builder, seed: int, seed2: int) -> None:
    if seed or seed2:
        raise Declined("it is seeded, and builtins would draw other numbers; convert it without a seed")
    b.prefer_kernel(firmly=True)


def _count(b: Builder, shape: Tensor) -> Size:
    b.shape(shape, 1)
    if (known := b.value(shape)) is not None and (known < 0).any():
        raise Declined("a size is negative")
    sizes = guards.as_int32(b, shape)
    sizes = guards.checked(b, sizes, b.op("LESS", sizes, 0), "a size is negative")
    return b.size(b.reduce("REDUCE_PROD", sizes, [0]))


def _uniform(b: Builder, count: Size) -> Tensor:
    return b.op("RANDOM_UNIFORM", b.vector([count]))


def _normal(b: Builder, count: Size) -> Tensor:
    """The builtin writes pairs, and so past the end of an odd count."""
    even = b.calc("ADD", count, b.calc("FLOOR_MOD", count, 2))
    return b.narrow(b.op("RANDOM_STANDARD_NORMAL", b.vector([even])), 0, 0, count)


@cache
def _quantile_series() -> list[float]:
    """Of z / u in -log(1 - u²), where u is the share of a normal distribution within z. It is good to 1e-6."""
    shares = np.linspace(0.001, _WITHIN_TWO, 200)
    quantiles = np.array([NormalDist().inv_cdf((1 + share) / 2) for share in shares])
    # Rounded, so that every machine writes the same file.
    return np.polyfit(-np.log1p(-(shares**2)), quantiles / shares, 5).round(8).tolist()


def _truncated_normal(b: Builder, count: Size) -> Tensor:
    """Through the inverse of the distribution, which needs no loop to draw again."""
    share = Term(b, _uniform(b, count)) * (2 * _WITHIN_TWO) - _WITHIN_TWO
    z = share * (-(1 - share * share).op("LOG")).polynomial(_quantile_series())
    return z.op("MINIMUM", _BELOW_TWO).op("MAXIMUM", -_BELOW_TWO).tensor


_FLOAT_DRAWS = {"RandomUniform": _uniform, "RandomStandardNormal": _normal, "TruncatedNormal": _truncated_normal}


@rule(*_FLOAT_DRAWS)
def floats(b: Builder, shape: Tensor, *, op: str, dtype: DType, seed: int, seed2: int) -> Tensor:
    _require_unseeded(b, seed, seed2)
    if dtype is not DType.FLOAT32:
        raise Declined(f"builtins do not draw {dtype}{advice_for(str(dtype))}")
    return b.reshape(_FLOAT_DRAWS[op](b, _count(b, shape)), shape)


@rule("RandomUniformInt")
def integers(b: Builder, shape: Tensor, minval: Tensor, maxval: Tensor, *, seed: int, seed2: int) -> Tensor:
    _require_unseeded(b, seed, seed2)
    b.require_rank(0, minval, maxval)
    low, high = (Term(b, b.reshape(x, [])).cast("int64") for x in (minval, maxval))
    span = high - low
    span = span.checked((high <= low) | (span <= 0), "its range is empty, or longer than int64 can count")
    count, base = _count(b, shape), 2**_BITS_PER_DRAW
    first, second, third = ((Term(b, _uniform(b, count)) * base).cast("int64") for _ in range(3))
    bits = (first * base + second) * base + third
    return b.reshape((bits.op("FLOOR_MOD", span) + low).cast(minval.dtype).tensor, shape)


@rule("Multinomial")
def categories(
    b: Builder, logits: Tensor, num_samples: Tensor, *, output_dtype: DType, seed: int, seed2: int
) -> Tensor:
    _require_unseeded(b, seed, seed2)
    b.shape(logits, 2)
    b.require_rank(0, num_samples)
    return b.op("MULTINOMIAL", from_half(b, logits), b.reshape(num_samples, []), dtype=str(output_dtype))


@rule("RandomShuffle")
def shuffle(b: Builder, value: Tensor, *, seed: int, seed2: int) -> Tensor:
    """The rows in the order of random keys."""
    _require_unseeded(b, seed, seed2)
    if not b.shape(value) or (is_known(count := b.shape(value)[0]) and count < 2):
        return value
    # TOPK_V2 aborts on no keys, so there is always one more, which comes last.
    keys = b.concat([_uniform(b, count), b.constant([-1.0])], 0)
    _, order = b.ops("TOPK_V2", keys, b.calc("ADD", count, 1), count=2)
    return b.gather(value, b.narrow(order, 0, 0, count))
