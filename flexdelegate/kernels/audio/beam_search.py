"""CTC prefix beam search for one sequence.

TensorFlow's result depends on the order in which prefixes enter and leave the beam, so the search is sequential. It is
fast because it multiplies probabilities, where logarithms would need `exp` and `log`, and because it looks only at the
extensions that can beat the worst prefix in the beam.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from flexdelegate.kernels.values import Array

Number = Any
"""A float, or a Decimal where floats would underflow."""

_RESCALE_BELOW = 1e-20
_SMALLEST_SAFE = 1e-280
_total = attrgetter("total")


class _Prefix:
    """A sequence of labels, as its last label and the prefix before that.

    `total` is the probability of its alignments so far, and 0 outside the beam; `blank` and `voiced` split that by
    whether they end in a blank. `expanded` and `evicted` are times on a clock that ticks for each extension tried.
    """

    __slots__ = ("blank", "evicted", "expanded", "key", "label", "old_blank", "old_total", "parent", "total", "voiced")
    blank: Number
    voiced: Number
    old_blank: Number
    old_total: Number

    def __init__(self, parent: Any, label: int, key: int) -> None:
        self.parent, self.label, self.key = parent, label, key
        self.total: Number = 0
        self.expanded = self.evicted = 0

    def labels(self) -> list[int]:
        prefix, backwards = self, []
        while prefix.key > 0:
            backwards.append(prefix.label)
            prefix = prefix.parent
        return backwards[::-1]


def _search(
    rows: list[list[Number]], orders: list[list[int]], width: int, one: Number, least: float
) -> tuple[list[_Prefix], list[Number]] | None:
    """The final beam, worst first, and the factors taken out of its probabilities; None if floats may underflow.

    `orders` has each step's labels by rising probability. `least` is the least probability that is not truly 0.
    """
    classes = len(rows[0]) if rows else 0
    root = _Prefix(_Prefix(None, -1, -1), classes - 1, 0)
    root.total, root.blank, root.voiced = one, one, 0
    known: dict[int, _Prefix] = {}
    beam, factors, clock, may_underflow = [root], [], 0, isinstance(one, float)
    for row, order in zip(rows, orders):
        branches, started, silence = beam[::-1], clock, row[-1]
        if 0 < (top := branches[0].total) < _RESCALE_BELOW:
            factors.append(top)
            for prefix in branches:
                prefix.total, prefix.blank, prefix.voiced = prefix.total / top, prefix.blank / top, prefix.voiced / top
        for prefix in branches:
            prefix.old_total = prefix.total
            prefix.old_blank = prefix.blank
        for prefix in branches:
            parent, label, voiced = prefix.parent, prefix.label, prefix.voiced
            if parent.total:
                voiced += parent.old_blank if label == parent.label else parent.old_total
            prefix.voiced = voiced = voiced * row[label]
            prefix.blank = blank = prefix.old_total * silence
            prefix.total = blank + voiced
        beam.sort(key=_total)
        totals = list(map(_total, beam))
        bottom = totals[0] if len(beam) == width else 0
        # While the beam has room, even the least likely extension of its worst prefix has to be told from 0.
        if may_underflow and (bottom if len(beam) == width else branches[-1].old_total * least**2) < _SMALLEST_SAFE:
            return None
        likeliest, probability = row[order[-1]] if order else 0, row.__getitem__

        for prefix in branches:
            old_total = prefix.old_total
            if not old_total * likeliest > bottom:
                break
            # TensorFlow forgets a prefix that has left the beam by the time its parent is extended with its label.
            reached = prefix.parent.expanded
            if not prefix.total and reached > started and prefix.evicted < reached + prefix.label:
                continue
            prefix.expanded = clock = clock + classes
            for label in sorted(order[bisect_right(order, bottom / old_total, key=probability) :]):
                total = row[label] * (prefix.old_blank if label == prefix.label else old_total)
                if total > bottom:
                    child = known.get(key := prefix.key + label)
                    if child is None:
                        child = known[key] = _Prefix(prefix, label, (len(known) + 1) * classes)
                    elif child.total:
                        continue
                    if len(beam) == width:
                        worst = beam.pop(0)
                        worst.total, worst.evicted = 0, clock + label
                        del totals[0]
                    child.total = child.voiced = total
                    child.blank = 0
                    beam.insert(place := bisect_left(totals, total), child)
                    totals.insert(place, total)
                    if len(beam) == width:
                        bottom = totals[0]
    return beam, factors


def best_paths(log_probabilities: Array, width: int, count: int) -> list[tuple[list[int], float]]:
    """Up to `count` label sequences with their log-probabilities, best first, for [steps, classes] in float64."""
    orders = log_probabilities[:, :-1].argsort(1).tolist()
    least = math.exp(log_probabilities.min(initial=0, where=log_probabilities > -np.inf))
    log: Callable[[Number], Number] = math.log
    found = _search(np.exp(log_probabilities).tolist(), orders, width, 1.0, least)
    if found is None:
        import decimal

        log = decimal.Decimal.ln
        with decimal.localcontext(decimal.Context(17, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])):
            rows = [[decimal.Decimal(value).exp() for value in row] for row in log_probabilities.tolist()]
            found = _search(rows, orders, width, decimal.Decimal(1), least)
    assert found
    beam, factors = found
    scale = sum(float(log(factor)) for factor in factors)
    return [(p.labels(), float(log(p.total)) + scale if p.total else -math.inf) for p in beam[: -count - 1 : -1]]
