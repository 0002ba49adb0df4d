"""The random ops. Each distribution is offered with a node's own counter, with a seed, and with a key and counter."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.random import distributions, philox, rejection
from flexdelegate.kernels.random.philox import BLOCKS_PER_VALUE, Stream, from_key, from_seed, reserve
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, SCALAR, shaped, sized_by
from flexdelegate.kernels.values import Array, Shape, require_rank
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.effects import Effect
from flexdelegate.ops.operands import Operand
from flexdelegate.protos.dtypes import DType

State = dict[str, Any]
Fill = Callable[[Stream, int, DType], Array]
FillFor = Callable[[Stream, int, Array, DType], Array]
"""Draws a number of samples for each of some parameters."""


def _dims(shape: Array, inner: Shape = ()) -> tuple[Shape, int]:
    require_rank(shape, 1, "shape")
    dims = limits.checked_shape((*shape.tolist(), *inner), 8)
    return dims, math.prod(dims)


def stateful(fill: Fill, shape: Array, *, dtype: DType, seed: int, seed2: int, state: State) -> Array:
    dims, count = _dims(shape)
    return fill(reserve(state, seed, seed2, count * BLOCKS_PER_VALUE), count, dtype).reshape(dims)


def seeded(fill: Fill, shape: Array, seed: Array, *, dtype: DType) -> Array:
    dims, count = _dims(shape)
    return fill(from_seed(seed), count, dtype).reshape(dims)


def keyed(fill: Fill, shape: Array, key: Array, counter: Array, alg: Array, *, dtype: DType) -> Array:
    dims, count = _dims(shape)
    return fill(from_key(key, counter, alg), count, dtype).reshape(dims)


for _fill, _stateful_op, _seeded_op in (
    (distributions.uniform, "RandomUniform", "StatelessRandomUniform"),
    (distributions.normal, "RandomStandardNormal", "StatelessRandomNormal"),
    (distributions.truncated_normal, "TruncatedNormal", "StatelessTruncatedNormal"),
    (distributions.full_integers, None, "StatelessRandomUniformFullInt"),
):
    if _stateful_op:
        kernel(_stateful_op, shape=sized_by(0), effects=Effect.RANDOM)(partial(stateful, _fill))
    kernel(_seeded_op, shape=sized_by(0), effects=Effect.SEEDED)(partial(seeded, _fill))
    kernel(f"{_seeded_op}V2", shape=sized_by(0), effects=Effect.SEEDED)(partial(keyed, _fill))


@kernel("RandomUniformInt", shape=sized_by(0), effects=Effect.RANDOM)
def random_uniform_int(shape: Array, minval: Array, maxval: Array, *, seed: int, seed2: int, state: State) -> Array:
    dims, count = _dims(shape)
    stream = reserve(state, seed, seed2, count * BLOCKS_PER_VALUE)
    return distributions.integers(stream, count, minval, maxval).reshape(dims)


@kernel("StatelessRandomUniformInt", shape=sized_by(0), effects=Effect.SEEDED)
def seeded_uniform_int(shape: Array, seed: Array, minval: Array, maxval: Array) -> Array:
    dims, count = _dims(shape)
    return distributions.integers(from_seed(seed), count, minval, maxval).reshape(dims)


@kernel("StatelessRandomUniformIntV2", shape=sized_by(0), effects=Effect.SEEDED)
def keyed_uniform_int(shape: Array, key: Array, counter: Array, alg: Array, minval: Array, maxval: Array) -> Array:
    dims, count = _dims(shape)
    return distributions.integers(from_key(key, counter, alg), count, minval, maxval).reshape(dims)


def _sample_count(logits: Array, num_samples: Array) -> int:
    if logits.ndim != 2 or not logits.shape[1]:
        raise InvalidArgumentError(f"logits must be a matrix with a class or more, but has shape {list(logits.shape)}")
    require_rank(num_samples, 0, "num_samples")
    return limits.checked_shape((len(logits), int(num_samples)), 8)[1]


def _samples_shape(logits: Operand, num_samples: Operand, *_: Operand) -> Dims:
    return (logits.of_rank(2)[0], num_samples.element())


@kernel("Multinomial", shape=_samples_shape, effects=Effect.RANDOM)
def multinomial(
    logits: Array, num_samples: Array, *, output_dtype: DType, seed: int, seed2: int, state: State
) -> Array:
    samples = _sample_count(logits, num_samples)
    stream = reserve(state, seed, seed2, len(logits) * -(-samples // 4) * 8 * BLOCKS_PER_VALUE)
    return distributions.categories(stream, logits, samples).astype(output_dtype)


@kernel("StatelessMultinomial", shape=_samples_shape, effects=Effect.SEEDED)
def seeded_multinomial(logits: Array, num_samples: Array, seed: Array, *, output_dtype: DType) -> Array:
    return distributions.categories(from_seed(seed), logits, _sample_count(logits, num_samples)).astype(output_dtype)


@kernel("RandomShuffle", shape=SAME, effects=Effect.RANDOM)
def random_shuffle(value: Array, *, seed: int, seed2: int, state: State) -> Array:
    swaps = len(value) - 1 if value.size > 1 else 0
    return distributions.shuffled(reserve(state, seed, seed2, -(-swaps // 4)), value)


@kernel("StatelessShuffle", shape=SAME, effects=Effect.SEEDED)
def keyed_shuffle(value: Array, key: Array, counter: Array, alg: Array) -> Array:
    return distributions.shuffled(from_key(key, counter, alg), value)


def stateful_for_each(
    fill: FillFor, shape: Array, parameters: Array, *, seed: int, seed2: int, state: State, dtype: DType | None = None
) -> Array:
    dims, count = _dims(shape, parameters.shape)
    stream = reserve(state, seed, seed2, count * BLOCKS_PER_VALUE)
    return fill(stream, count // max(parameters.size, 1), parameters, dtype or DType.of(parameters.dtype)).reshape(dims)


kernel("RandomGamma", effects=Effect.RANDOM)(partial(stateful_for_each, rejection.gamma))
kernel("RandomPoisson", "RandomPoissonV2", effects=Effect.RANDOM)(partial(stateful_for_each, rejection.poisson))


def _for_each(fill: FillFor, stream: Stream, shape: Array, parameters: Array, dtype: DType) -> Array:
    dims, count = _dims(shape)
    if count and dims[max(len(dims) - parameters.ndim, 0) :] != parameters.shape:
        raise InvalidArgumentError(f"shape {list(dims)} must end with the parameters' shape {list(parameters.shape)}")
    return fill(stream, count // max(parameters.size, 1), parameters, dtype).reshape(dims)


@kernel("StatelessRandomGammaV2", shape=sized_by(0), effects=Effect.SEEDED)
def seeded_gamma(shape: Array, seed: Array, alpha: Array, *, dtype: DType) -> Array:
    return _for_each(rejection.gamma, from_seed(seed), shape, alpha, dtype)


@kernel("StatelessRandomGammaV3", shape=sized_by(0), effects=Effect.SEEDED)
def keyed_gamma(shape: Array, key: Array, counter: Array, alg: Array, alpha: Array, *, dtype: DType) -> Array:
    return _for_each(rejection.gamma, from_key(key, counter, alg), shape, alpha, dtype)


@kernel("StatelessRandomPoisson", shape=sized_by(0), effects=Effect.SEEDED)
def seeded_poisson(shape: Array, seed: Array, lam: Array, *, dtype: DType) -> Array:
    return _for_each(rejection.poisson, from_seed(seed), shape, lam, dtype)


@kernel("StatelessRandomGetAlg", shape=SCALAR, effects=Effect.MARKED)
def get_alg() -> np.int32:
    return np.int32(philox.PHILOX)


@kernel("StatelessRandomGetKeyCounter", shape=shaped((1,), (2,)), effects=Effect.SEEDED)
def get_key_counter(seed: Array) -> tuple[Array, Array]:
    stream = from_seed(seed)
    return np.array([stream.key], np.uint64), np.array([0, stream.counter >> 64], np.uint64)


@kernel("StatelessRandomGetKeyCounterAlg", shape=shaped((1,), (2,), ()), effects=Effect.SEEDED)
def get_key_counter_alg(seed: Array) -> tuple[Array, Array, np.int32]:
    return *get_key_counter(seed), get_alg()
