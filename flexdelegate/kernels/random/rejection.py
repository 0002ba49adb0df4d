"""Gamma and Poisson values. Each has its own stretch of the stream, so all can make their attempts together."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.random.distributions import to_normal, to_uniform
from flexdelegate.kernels.random.philox import BLOCKS_PER_VALUE, Stream
from flexdelegate.kernels.values import Array
from flexdelegate.protos.dtypes import DType

_MAX_ATTEMPTS = 1000


class _Lanes:
    """A place in the stream for each of [samples, parameters] values, flat; one parameter's samples are adjacent."""

    def __init__(self, stream: Stream, samples: int, parameters: Array) -> None:
        self.stream = stream
        self.parameters = np.tile(parameters.astype(np.float64).ravel(), samples)
        self.offsets = np.arange(len(self.parameters)).reshape(parameters.size, samples).T.ravel() * BLOCKS_PER_VALUE

    def source(self, convert: Callable[[Array, DType], Array]) -> Callable[[Array], Array]:
        """A function that gives the next float64 of some lanes. A block makes two, and the second is used first."""
        spare, has_spare = np.empty(len(self.offsets)), np.zeros(len(self.offsets), bool)

        def draw(lanes: Array) -> Array:
            values, empty = spare[lanes], ~has_spare[lanes]
            if len(refilled := lanes[empty]):
                spare[refilled], values[empty] = convert(self.stream.blocks(self.offsets[refilled]), DType.FLOAT64).T
                self.offsets[refilled] += 1
            has_spare[lanes] = empty
            return values

        return draw


def gamma(stream: Stream, samples: int, alphas: Array, dtype: DType) -> Array:
    """By the method of Marsaglia and Tsang, "A simple method for generating gamma variables" (2000)."""
    lanes = _Lanes(stream, samples, alphas)
    normal, uniform, alpha = lanes.source(to_normal), lanes.source(to_uniform), lanes.parameters
    values = np.empty_like(alpha)
    exponential, small = np.flatnonzero(alpha == 1), np.flatnonzero(alpha < 1)
    values[exponential] = -np.log1p(-uniform(exponential))
    shifted = alpha + np.where(alpha < 1, 2 / 3, -1 / 3)
    pending = alpha != 1
    while len(trying := np.flatnonzero(pending)):
        x = normal(trying)
        root = 1 + 1 / 3 / np.sqrt(shifted[trying]) * x
        usable = ~(root <= 0)  # NaN goes on, to become the result.
        trying, x, v = trying[usable], x[usable], root[usable] ** 3
        u, d = uniform(trying), shifted[trying]
        values[trying] = d * v
        pending[trying] = ~((u < 1 - 0.0331 * x**4) | (np.log(u) < 0.5 * x * x + d * (1 - v + np.log(v))))
    values[small] *= uniform(small) ** (1 / alpha[small])
    return values.astype(dtype)


def poisson(stream: Stream, samples: int, rates: Array, dtype: DType) -> Array:
    """By Knuth's product of uniforms for rates below 10, and Hörmann's transformed rejection (1993) for the rest."""
    lanes = _Lanes(stream, samples, rates)
    uniform, rate = lanes.source(to_uniform), lanes.parameters
    if np.isnan(rate).any():
        raise InvalidArgumentError("a rate is NaN")
    is_integer = dtype.dtype.kind == "i"
    highest = float(np.iinfo(dtype.dtype).max if is_integer else np.finfo(dtype.dtype).max)
    values = np.where(rate == np.inf, 0 if is_integer else np.inf, 0.0)

    trying, product = np.flatnonzero(rate < 10), np.ones(1)
    while len(trying):
        product = product * uniform(trying)
        going = product > np.exp(-rate[trying])
        trying, product = trying[going], product[going]
        values[trying] += 1

    trying = np.flatnonzero((rate >= 10) & (rate < np.inf))
    for _ in range(_MAX_ATTEMPTS):
        if not len(trying):
            return values.astype(dtype)
        values[trying], accepted = _transformed_rejection(rate[trying], uniform(trying) - 0.5, uniform(trying))
        trying = trying[~accepted | (values[trying] > highest)]
    raise InvalidArgumentError(f"samples at rate {rate[trying].max():g} do not fit in {dtype}")


def _transformed_rejection(rate: Array, u: Array, v: Array) -> tuple[Array, Array]:
    """Proposed values, and which of them are accepted."""
    from scipy.special import gammaln

    b = 0.931 + 2.53 * np.sqrt(rate)
    a = -0.059 + 0.02483 * b
    margin = 0.5 - abs(u)
    k = np.floor((2 * a / margin + b) * u + rate + 0.43)
    surely = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
    never = (k < 0) | ((margin < 0.013) & (v > margin))
    height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b))
    return k, surely | (~never & (height <= k * np.log(rate) - rate - gammaln(k + 1)))
