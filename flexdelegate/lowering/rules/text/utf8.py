"""Between UTF-8 bytes and code points."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.rules.text import vectors as v

END = 256
"""Stands after each string, so that nothing reads on into the next. Tables of bytes have an entry for it."""
WELL_FORMED = {0xE0: (0xA0, 0xBF), 0xED: (0x80, 0x9F), 0xF0: (0x90, 0xBF), 0xF4: (0x80, 0x8F)}
"""The leading bytes after which the second byte has a narrower range."""
SIZE_STEPS = (0x80, 0x800, 0x10000)

_CODES = np.arange(END + 1, dtype=np.int32)
_SIZES = np.repeat(np.array([1, 0, 2, 3, 4, 0], np.int32), [0x80, 0x42, 0x1E, 0x10, 5, 12])
"""Of the character that each byte starts, or 0."""
_LEADING_BITS = _CODES % np.array([1, 0x80, 0x20, 0x10, 0x08], np.int32)[_SIZES]


class Characters(NamedTuple):
    """For each place, the character that would start there."""

    points: Term
    sizes: Term
    """Its bytes; of an ill-formed one, those that are right so far, and at least 1."""
    is_whole: Term


def decoded(codes: Term, narrower: Mapping[int, tuple[int, int]]) -> Characters:
    """Of bytes with `END` after each string."""
    ranges = np.array([narrower.get(code, (0x80, 0xBF)) for code in range(END + 1)], np.int32)
    needed, points = v.take(_SIZES, codes), v.take(_LEADING_BITS, codes)
    sizes = codes * 0 + 1
    for step in (1, 2, 3):
        byte = v.shifted(codes, step)
        low, high = (v.take(ranges[:, 0], codes), v.take(ranges[:, 1], codes)) if step == 1 else (0x80, 0xBF)
        goes_on = sizes.equals(step) & (needed > step) & (byte >= low) & (byte <= high)
        points = goes_on.choose(points * 64 + byte - 0x80, points)
        sizes += goes_on.cast("int32")
    return Characters(points, sizes, sizes.equals(needed))


def continues(sizes: Term) -> Term:
    """Whether each place is within a character that starts before it."""
    return (v.shifted(sizes, -1) > 1) | (v.shifted(sizes, -2) > 2) | (v.shifted(sizes, -3) > 3)


def encoded(points: Term) -> tuple[Term, Term]:
    """Four places for each code point, and how many of them it fills."""
    extra = sum(((points >= step).cast("int32") for step in SIZE_STEPS[1:]), (points >= SIZE_STEPS[0]).cast("int32"))
    divisors = np.array([[64 ** max(row - column, 0) for column in range(4)] for row in range(4)], np.int32)
    moduli = np.array([[128], [64], [64], [64]], np.int32)
    marks = np.array([[lead, 0x80, 0x80, 0x80] for lead in (0, 0xC0, 0xE0, 0xF0)], np.int32)
    bits = points.reshape(-1, 1).op("FLOOR_DIV", v.take(divisors, extra)).op("FLOOR_MOD", v.take(moduli, extra))
    return (bits + v.take(marks, extra)).reshape(-1), extra + 1
