"""The Philox4x32-10 generator, and the ways in which TensorFlow seeds it."""

from __future__ import annotations

import os
import threading
from typing import Any, NamedTuple

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.values import Array, require_rank

BLOCKS_PER_VALUE = 256
"""The share of a stream that TensorFlow sets aside for a value."""
PHILOX, AUTO_SELECT = 1, 3

_WORD = (1 << 32) - 1
_LONG = (1 << 64) - 1
SEED_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_FEW_BLOCKS = 128
_CACHED_BLOCKS = 8192
_reserving = threading.Lock()


def rounds(low: Any, high: Any, key: Any, ones: int) -> tuple[Any, Any]:
    """Encrypt counters, given and returned as their two 64-bit halves.

    A half is a uint64 array, or a vector in generated code, with `ones` = 1; or a Python integer of many 64-bit lanes
    with a 1 in each lane of `ones`.
    """
    mask = _WORD * ones
    c0, c1, c2, c3 = low & mask, low >> 32 & mask, high & mask, high >> 32 & mask
    k0, k1 = key & _WORD, key >> 32
    for _ in range(10):
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (second >> 32 ^ c1 ^ k0 * ones) & mask, second, (first >> 32 ^ c3 ^ k1 * ones) & mask, first
        k0, k1 = k0 + 0x9E3779B9 & _WORD, k1 + 0xBB67AE85 & _WORD
    return c0 | (c1 & mask) << 32, c2 | (c3 & mask) << 32


class Stream(NamedTuple):
    """An endless sequence of blocks of four 32-bit words."""

    key: int
    counter: int

    def blocks(self, offsets: Array) -> Array:
        """The blocks at the given offsets, as uint32 with a last axis of 4."""
        start = np.uint64(self.counter & _LONG)
        low = offsets.ravel().astype(np.uint64) + start
        high = (low < start) + np.array([self.counter >> 64 & _LONG], np.uint64)
        count = len(low)
        halves = np.empty((count, 2), "<u8")
        if count <= _FEW_BLOCKS:  # A hundred NumPy calls cost more than a hundred operations on long integers.
            lanes = (int.from_bytes(half.astype("<u8").tobytes(), "little") for half in (low, high))
            for i, half in enumerate(rounds(next(lanes), next(lanes), self.key, (1 << 64 * count) // _LONG)):
                halves[:, i] = np.frombuffer(half.to_bytes(8 * count, "little"), "<u8")
        else:
            for first in range(0, count, _CACHED_BLOCKS):
                part = slice(first, first + _CACHED_BLOCKS)
                halves[part, 0], halves[part, 1] = rounds(low[part], high[part], self.key, 1)
        return halves.view("<u4").reshape(*offsets.shape, 4)

    def words(self, count: int) -> Array:
        return self.blocks(np.arange(-(-count // 4))).ravel()[:count]


def reserve(state: dict[str, Any], seed: int, seed2: int, blocks: int) -> Stream:
    """The stream for this call of a stateful node. The next call's starts `blocks` further on."""
    with _reserving:
        if "stream" not in state:
            if not seed and not seed2:
                seed, seed2 = np.frombuffer(os.urandom(16), np.uint64).tolist()
            state["stream"] = Stream(seed & _LONG, (seed2 & _LONG) << 64)
        stream: Stream = state["stream"]
        state["stream"] = Stream(stream.key, stream.counter + blocks)
    return stream


def from_seed(seed: Array) -> Stream:
    """The stream of a stateless op."""
    if seed.shape != (2,):
        raise InvalidArgumentError(f"seed must have shape [2], but has {list(seed.shape)}")
    low, high = seed.tolist()
    key, upper = rounds(low & _LONG, high & _LONG, SEED_SCRAMBLING_KEY, 1)
    return Stream(key, upper << 64)


def from_key(key: Array, counter: Array, alg: Array) -> Stream:
    """The stream of a stateless op that is given its key and counter."""
    require_rank(alg, 0, "alg")
    if int(alg) not in (PHILOX, AUTO_SELECT):
        raise InvalidArgumentError(f"alg must be {PHILOX} (Philox) or {AUTO_SELECT} (automatic), but is {alg}")
    if key.shape != (1,) or counter.ndim != 1 or len(counter) < 2:
        shapes = f"{list(key.shape)} and {list(counter.shape)}"
        raise InvalidArgumentError(f"key and counter must have shapes [1] and [2 or more], but have {shapes}")
    return Stream(key.item(), counter.item(0) | counter.item(1) << 64)
