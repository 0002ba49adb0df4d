"""Running sums and scatters over int32 vectors. No size here depends on a value, so fixed inputs give fixed shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.rules.helpers.terms import Term


def constant(b: Builder, values: Any, dtype: str = "int32") -> Term:
    return Term(b, b.constant(values, dtype))


def arange(b: Builder, count: Size) -> Term:
    return Term(b, b.arange(count))


def size_of(x: Term) -> Any:
    """Of its first axis: an int, or an int32 scalar."""
    return x.b.size(x.b.shape(x.tensor)[0])


def take(table: Term | np.ndarray, indices: Term) -> Term:
    b = indices.b
    return Term(b, b.gather(table.tensor if isinstance(table, Term) else b.constant(table), indices.tensor))


def chained(*parts: Term | Sequence[int]) -> Term:
    b = next(part.b for part in parts if isinstance(part, Term))
    return Term(b, b.concat([(part if isinstance(part, Term) else constant(b, part)).tensor for part in parts], 0))


def interleaved(parts: Sequence[Term]) -> Term:
    b = parts[0].b
    return parts[0] if len(parts) == 1 else Term(b, b.stack([part.tensor for part in parts], 1)).reshape(-1)


def shifted(x: Term, by: int, fill: int = 0) -> Term:
    """Entry i is x[i + by]."""
    padding = [fill] * abs(by)
    return chained(x, padding).narrow(0, by, size_of(x)) if by > 0 else chained(padding, x).narrow(0, 0, size_of(x))


def sums_at(places: Term, amounts: Term, size: Size) -> Term:
    """For each place in [0, size), the sum of the amounts that go there."""
    b = places.b
    return Term(b, b.op("SCATTER_ND", b.expand(places.tensor, 1), amounts.cast("int32").tensor, b.vector([size])))


def running(x: Term, exclusive: bool = False) -> Term:
    return x.cast("int32").op("CUMSUM", 0, exclusive=exclusive)


def edges_of(lengths: Term) -> Term:
    """Where runs of these lengths start, and where the last one ends."""
    return running(chained([0], lengths.cast("int32")))


def without_last(x: Term) -> Term:
    return x.narrow(0, 0, x.b.calc("SUB", size_of(x), 1))


def lengths_of(edges: Term) -> Term:
    return without_last(shifted(edges, 1) - edges)


def last_of(x: Term) -> Term:
    return Term(x.b, x.b.gather(x.tensor, x.b.calc("SUB", size_of(x), 1)))


def owners_of(edges: Term, room: Size) -> Term:
    """The run of each place in [0, room), which must reach past the last edge. What is past it is one more run."""
    b = edges.b
    return running(sums_at(edges, Term(b, b.fill([size_of(edges)], 1, "int32")), room)) - 1


def copied(source: Term, starts: Term, lengths: Term, room: Size) -> Term:
    """Stretches of `source` end to end, then arbitrary entries of it. `room` must exceed the sum of the lengths."""
    b, edges = source.b, edges_of(lengths)
    places = arange(b, room) + take(chained(starts, [0]) - edges, owners_of(edges, room))
    return take(source, places.op("MINIMUM", b.calc("SUB", size_of(source), 1)))


def _marked_places(marks: Term, size: Size) -> Term:
    return sums_at(running(marks, exclusive=True), marks.choose(arange(marks.b, size_of(marks)), 0), size)


def next_marked(marks: Term) -> Term:
    """For each place, the first marked one from there on. The last place must be marked."""
    return take(_marked_places(marks, size_of(marks)), running(marks, exclusive=True))


def previous_marked(marks: Term) -> Term:
    """For each place, the last marked one up to there, or -1."""
    return take(chained([-1], _marked_places(marks, size_of(marks))), running(marks))
