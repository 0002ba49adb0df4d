"""TensorFlow's 64-bit string hashes, each from a list of strings to a uint64 vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from flexdelegate.kernels.values import Array

try:
    from farmhash import Fingerprint64 as fingerprint64
except ImportError:
    from flexdelegate.kernels.text.farm_hash import fingerprint as fingerprint64

MASK = (1 << 64) - 1
_MULTIPLIER = 0xC6A4A7935BD1E995
_FEWEST_FOR_ARRAYS = 8

Word = Any
"""64 bits of one string as an `int`, or of many as a uint64 vector. The arithmetic below serves both."""


def fingerprints(items: Sequence[bytes]) -> Array:
    return np.fromiter(map(fingerprint64, items), np.uint64, len(items))


def combined_fingerprints(first: Array, second: Array) -> Array:
    """FingerprintCat64."""
    mixed = (first ^ _MULTIPLIER ^ _shift_mix(second * _MULTIPLIER) * _MULTIPLIER) * _MULTIPLIER
    return _shift_mix(_shift_mix(mixed) * _MULTIPLIER)


def murmur_hashes(items: Sequence[bytes]) -> Array:
    """Hash64: MurmurHash64A with TensorFlow's seed."""
    return _by_words(_murmur, items)


def sip_hashes(items: Sequence[bytes], key: Sequence[int]) -> Array:
    """SipHash-2-4."""
    return _by_words(partial(_siphash, key[0] & MASK, key[1] & MASK), items)


def _by_words(function: Callable[[list[Word], Word, Word], Word], items: Sequence[bytes]) -> Array:
    """`function(whole words, the bytes left over as a word, length)`, at once for strings of as many whole words."""
    groups: dict[int, list[int]] = {}
    for position, item in enumerate(items):
        groups.setdefault(len(item) // 8, []).append(position)
    hashes = np.empty(len(items), np.uint64)
    for count, positions in groups.items():
        group = [items[position] for position in positions]
        padded = b"".join([item.ljust(8 * count + 8, b"\0") for item in group])
        words = np.frombuffer(padded, "<u8").reshape(len(group), count + 1)
        if len(group) >= _FEWEST_FOR_ARRAYS:
            *whole, rest = words.T
            hashes[positions] = function(whole, rest, np.fromiter(map(len, group), np.uint64))
        else:
            for position, item, (*whole, rest) in zip(positions, group, words.tolist()):
                hashes[position] = function(whole, rest, len(item))
    return hashes


def _shift_mix(word: Word) -> Word:
    return word ^ word >> 47


def _murmur(whole: list[Word], rest: Word, length: Word) -> Word:
    state = 0xDECAFCAFFE ^ length * _MULTIPLIER & MASK
    for word in whole:
        state = (state ^ _shift_mix(word * _MULTIPLIER & MASK) * _MULTIPLIER) * _MULTIPLIER & MASK
    has_rest = (length % 8 + 7) // 8
    state = (state ^ rest) * (1 + has_rest * (_MULTIPLIER - 1)) & MASK
    return _shift_mix(_shift_mix(state) * _MULTIPLIER & MASK)


def _siphash(key0: int, key1: int, whole: list[Word], rest: Word, length: Word) -> Word:
    zero = length * 0
    a, b = zero + (key0 ^ 0x736F6D6570736575), zero + (key1 ^ 0x646F72616E646F6D)
    c, d = zero + (key0 ^ 0x6C7967656E657261), zero + (key1 ^ 0x7465646279746573)
    for word in [*whole, rest | length % 256 << 56]:
        a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
        a = a ^ word
    a, b, c, d = _sip_rounds(4, a, b, c ^ 0xFF, d)
    return a ^ b ^ c ^ d


def _sip_rounds(count: int, a: Word, b: Word, c: Word, d: Word) -> tuple[Word, Word, Word, Word]:
    for _ in range(count):
        a, c = a + b & MASK, c + d & MASK
        b, d = (b << 13 & MASK | b >> 51) ^ a, (d << 16 & MASK | d >> 48) ^ c
        a, c = (a << 32 | a >> 32) + d & MASK, c + b & MASK
        b, d = (b << 17 & MASK | b >> 47) ^ c, (d << 21 & MASK | d >> 43) ^ a
        c = c << 32 & MASK | c >> 32
    return a, b, c, d
