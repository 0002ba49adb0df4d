"""Finding a pattern at every place of a text at once, from the pattern's end to its start."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flexdelegate.kernels.text.patterns import compiled
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.rules.text import utf8
from flexdelegate.lowering.rules.text import vectors as v
from flexdelegate.lowering.rules.text.patterns import Anchor, Choice, Node, Run, Set, as_set, bounds_of
from flexdelegate.lowering.rules.text.values import Text, joined
from subgraphs import Tensor

_FAILS = -1
# RE2 takes surrogates for characters. For a set with all that is beyond ASCII, it takes overlong forms too.
_NARROWER = {lead: bounds for lead, bounds in utf8.WELL_FORMED.items() if lead != 0xED}
_OVERLONG = b"\xe0\x80\x80"


class Matches(NamedTuple):
    """Flags for each byte of `text`."""

    text: Text
    first: Term
    within: Term
    last: Term
    outside: Term
    """It is a byte of a string, and of no match."""


def ended(b: Builder, text: Text) -> Text:
    """With `END` after each string, and in all the room that is left."""
    text = joined(b, [text, [utf8.END]])
    return replace(text, codes=text.is_inside(b).choose(text.codes, utf8.END).tensor)


def is_ascii(one: Set) -> bool:
    return max(bounds_of(one), default=0) <= 0x80


def has_byte(one: Set, codes: Term) -> Term:
    """For a set within ASCII."""
    return v.take(np.searchsorted(bounds_of(one), np.arange(utf8.END + 1), "right") % 2 == 1, codes)


def matches(b: Builder, text: Text, pattern: Choice) -> Matches:
    """Those that RE2 finds from left to right."""
    one = as_set(pattern)
    if one and is_ascii(one):
        found, inside = has_byte(one, Term(b, text.codes)), text.is_inside(b)
        found &= inside
        return Matches(text, found, found, found, found.op("LOGICAL_NOT") & inside)
    return matches_with_ends(b, text, pattern)


def matches_with_ends(b: Builder, text: Text, pattern: Choice) -> Matches:
    """Like `matches`, always in the text with `END` after each string."""
    text, one = replace(ended(b, text), count=text.count), as_set(pattern)
    codes, room = Term(b, text.codes), text.room(b)
    ends = _Matcher(codes).ends(one or pattern, v.arange(b, room))
    first = (ends > 0) & ((codes < 0x80) | (codes > 0xBF))
    if not one:
        first = _without_overlaps(first, ends)
    closes = v.sums_at(ends.op("MAXIMUM", 0), first, room)
    within = v.running(first.cast("int32") - closes) > 0
    return Matches(text, first, within, v.shifted(closes, 1) > 0, within.op("LOGICAL_NOT") & (codes < utf8.END))


def _without_overlaps(first: Term, ends: Term) -> Term:
    """Each match points to the next one after its end. Every trip doubles how far the chain has been followed."""
    b, room = first.b, v.size_of(first)
    places, final = v.arange(b, room), b.calc("SUB", room, 1)
    upcoming = v.next_marked(first | places.equals(final))

    def is_unfinished(b: Builder, reached: Tensor, _: Tensor) -> Tensor:
        return v.last_of(Term(b, reached)).equals(0).tensor

    def double(b: Builder, *values: Tensor) -> list[Tensor]:
        reached, jumps = (Term(b, x) for x in values)
        more = (reached + v.sums_at(jumps, reached, room)).op("MINIMUM", 1)
        return [more.tensor, v.take(jumps, jumps).tensor]

    start = [places.equals(upcoming.narrow(0, 0)).cast("int32"), v.take(upcoming, first.choose(ends, final))]
    reached, _ = b.while_loop(is_unfinished, double, [x.tensor for x in start], "matches")
    return first & (Term(b, reached) > 0)


class _Matcher:
    def __init__(self, codes: Term) -> None:
        self.codes, self.places = codes, v.arange(codes.b, v.size_of(codes))

    def ends(self, node: Node, after: Term) -> Term:
        """Where the match ends if `node` starts at each place. `after` says so for the rest of the pattern."""
        if isinstance(node, Set):
            sizes = self._sizes(node)
            return (sizes > 0).choose(v.take(after, self.places + sizes), _FAILS)
        if isinstance(node, Anchor):
            return self._holds(node).choose(after, _FAILS)
        if isinstance(node, Run):
            return self._run(node, after)
        results = []
        for branch in node.branches:
            ends = after
            for part in reversed(branch):
                ends = self.ends(part, ends)
            results.append(ends)
        ends = results.pop()
        for preferred in reversed(results):
            ends = (preferred > _FAILS).choose(preferred, ends)
        return ends

    def _sizes(self, one: Set) -> Term:
        """The bytes of the character at each place if it is in the set, and else 0."""
        if is_ascii(one):
            return has_byte(one, self.codes).cast("int32")
        found = utf8.decoded(self.codes, {} if compiled(one.source).matches(_OVERLONG) else _NARROWER)
        # An overlong form counts as beyond ASCII, whatever it spells.
        points = (found.sizes > 1).choose(found.points.op("MAXIMUM", 0x80).op("MINIMUM", 0x10FFFF), found.points)
        ranges = points.op("BUCKETIZE", boundaries=[float(bound) for bound in bounds_of(one)])
        return found.is_whole.choose(ranges.op("FLOOR_MOD", 2) * found.sizes, 0)

    def _holds(self, anchor: Anchor) -> Term:
        before = v.shifted(self.codes, -1, utf8.END)
        if anchor.source in (r"\b", r"\B"):
            words = [has_byte(Set(rb"\w"), codes).cast("int32") for codes in (before, self.codes)]
            return words[0].op("NOT_EQUAL" if anchor.source == r"\b" else "EQUAL", words[1])
        return (before if anchor.source in ("^", r"\A") else self.codes).equals(utf8.END)

    def _run(self, run: Run, after: Term) -> Term:
        sizes, places = self._sizes(run.of), self.places
        is_between = utf8.continues(sizes).op("LOGICAL_NOT")
        furthest = v.next_marked(sizes.equals(0) & is_between)
        can_stop = (after > _FAILS) & is_between
        if run.is_greedy:
            stops = v.take(v.previous_marked(can_stop), furthest)
        else:
            stops = v.next_marked(can_stop | places.equals(v.last_of(places)))
        return ((stops >= places) & (stops <= furthest)).choose(v.take(after, stops.op("MAXIMUM", 0)), _FAILS)
