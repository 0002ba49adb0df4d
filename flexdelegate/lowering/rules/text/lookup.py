"""Exact lookup in a vocabulary: a perfect hash names the one key that a string can be, and their bytes are compared."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.rules.text import vectors as v
from flexdelegate.lowering.rules.text.values import Text
from flexdelegate.lowering.target import Declined

_SLOTS_PER_KEY = 1.2
_LARGEST_FACTOR = 2**23 - 1
_ATTEMPTS = 100


class PerfectHash(NamedTuple):
    """Two sums over a key, of (byte + 1) * factor modulo a prime. The first picks a shift for the second."""

    factors: np.ndarray
    """Two rows, with a column for each place in the longest key and a last one of zeros."""
    shifts: np.ndarray
    """As many as there are slots, which is the prime."""
    slots: np.ndarray
    """Of the keys."""


def perfect_hash(keys: Sequence[bytes]) -> PerfectHash:
    """Of distinct keys."""
    # Modulo a prime above 256, no difference between two bytes vanishes.
    least = max(257, math.ceil(len(keys) * _SLOTS_PER_KEY))
    prime = next(n for n in itertools.count(least) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    lengths = np.array([len(key) for key in keys], np.int64)
    longest = int(lengths.max(initial=0))
    if longest * prime >= 2**31:
        raise Declined(f"its vocabulary has a word of {longest} bytes, which is too long to hash")
    owners = np.repeat(np.arange(len(keys)), lengths)
    places = np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]
    codes = np.frombuffer(b"".join(keys), np.uint8).astype(np.int64) + 1
    for seed in range(_ATTEMPTS):
        # The legacy generator's stream is frozen, so a model always gives the same file.
        factors = np.random.RandomState(seed).randint(1, _LARGEST_FACTOR, (2, longest + 1), np.int32)
        factors[:, -1] = 0
        sums = [np.bincount(owners, codes * row[places] % prime, len(keys)) for row in factors]
        buckets, homes = (total.astype(np.int64) % prime for total in sums)
        if (shifts := _shifts(buckets.tolist(), homes.tolist(), prime)) is not None:
            return PerfectHash(factors, shifts, (homes + shifts[buckets]) % prime)
    raise Declined("no perfect hash was found for its vocabulary")


def _shifts(buckets: list[int], homes: list[int], prime: int) -> np.ndarray | None:
    """For each bucket, a shift that moves all its keys to free slots. The fullest buckets choose first."""
    if len(set(zip(buckets, homes))) < len(homes):
        return None
    members: dict[int, list[int]] = {}
    for bucket, home in zip(buckets, homes):
        members.setdefault(bucket, []).append(home)
    shifts, taken = np.zeros(prime, np.int32), set[int]()
    for bucket, group in sorted(members.items(), key=lambda item: -len(item[1])):
        for shift in range(prime):
            if taken.isdisjoint(slots := [(home + shift) % prime for home in group]):
                break
        else:
            return None
        shifts[bucket] = shift
        taken.update(slots)
    return shifts


def look_up(b: Builder, text: Text, keys: Sequence[bytes], values: np.ndarray) -> tuple[Term, Term]:
    """For each string, flat: whether it is one of the distinct keys, and if so that key's value."""
    factors, shifts, key_slots = perfect_hash(keys)
    prime = len(shifts)
    stored = b"".join(keys[i] for i in np.argsort(key_slots))
    key_lengths, slot_values = np.full(prime, -1, np.int32), np.zeros(prime, values.dtype)
    key_lengths[key_slots], slot_values[key_slots] = [len(key) for key in keys], values
    key_starts = np.cumsum(np.append(0, key_lengths[:-1].clip(0)), dtype=np.int32)

    # Vectors here have one more entry than there are strings, for the bytes past the last one.
    codes, edges, owners = Term(b, text.codes), text.edges(b), text.owners(b)
    count, places = v.size_of(edges), v.arange(b, text.room(b)) - v.take(edges, owners)
    columns = places.op("MINIMUM", factors.shape[1] - 1)
    terms = [((codes + 1) * v.take(row, columns)).op("FLOOR_MOD", prime) for row in factors]
    buckets, homes = (v.sums_at(owners, term, count).op("FLOOR_MOD", prime) for term in terms)
    slots = (homes + v.take(shifts, buckets)).op("FLOOR_MOD", prime)

    sources = (v.take(v.take(key_starts, slots), owners) + places).op("MINIMUM", len(stored))
    expected = v.take(np.frombuffer(stored + b"\0", np.uint8), sources).cast("int32")
    differences = v.without_last(v.sums_at(owners, codes.op("NOT_EQUAL", expected), count))
    slots = v.without_last(slots)
    is_found = differences.equals(0) & _widened(key_lengths, slots).equals(Term(b, text.lengths).reshape(-1))
    return is_found, _widened(slot_values, slots)


def _widened(table: np.ndarray, indices: Term) -> Term:
    """A gather from a table of integers that is stored as narrow as it can be."""
    if table.dtype.kind == "i":
        for dtype in (np.int16, np.int32):
            if np.array_equal(narrow := table.astype(dtype), table):
                return v.take(narrow, indices).cast(table.dtype.name)
    return v.take(table, indices)
