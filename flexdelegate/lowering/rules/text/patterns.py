"""The structure of an RE2 pattern. RE2 itself says what is in each set of characters."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from flexdelegate.kernels.text.patterns import NO_MATCH, compiled
from flexdelegate.lowering.rules.text.utf8 import SIZE_STEPS
from flexdelegate.lowering.target import Declined

_TOKEN = re.compile(
    r"""(?P<open>\((?:\?:|(?!\?))) | (?P<close>\)) | (?P<bar>\|) | (?P<anchor>[$^]|\\[AzbB])
    | (?P<repeat>(?:[?*+]|\{\d+(?:,\d*)?\})\??)
    | (?P<set>\[\^?\]?(?:(?<!-)\[:\^?[a-z]+:\]|\\[^Q]|[^\\\]])*\] | \\[pPx]\{[^}]*\} | \\[pP]\w | \\x\w\w
        | \\[dDsSwWafnrtv] | \\[^0-9A-Za-z] | [^\\(\[])""",
    re.VERBOSE | re.DOTALL,
)
_COUNTS = {"?": "0,1", "*": "0,", "+": "1,"}
_MOST_SETS = 200
_POINTS = 0x110000


@dataclass(frozen=True)
class Set:
    """One character."""

    source: bytes


@dataclass(frozen=True)
class Anchor:
    source: str


@dataclass(frozen=True)
class Run:
    """Any number of characters from a set."""

    of: Set
    is_greedy: bool


@dataclass(frozen=True)
class Choice:
    """The first branch that leads to a match."""

    branches: tuple[tuple[Node, ...], ...]
    captures: bool = False


Node = Set | Anchor | Run | Choice


def parse(source: bytes) -> Choice:
    compiled(source)  # It reports what is not a pattern at all.
    text = source.decode()
    flags = found[0] if (found := re.match(r"\(\?[is]+\)", text)) else ""
    groups: list[tuple[list[list[Node]], bool]] = [([[]], False)]
    position = len(flags)
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise Declined(f"builtins cannot match {text[position:]!r} in its pattern")
        position, branches = token.end(), groups[-1][0]
        if token.lastgroup == "open":
            groups.append(([[]], token[0] == "("))
        elif token.lastgroup == "close":
            closed = Choice(tuple(map(tuple, branches)), groups.pop()[1])
            groups[-1][0][-1].append(closed)
        elif token.lastgroup == "bar":
            branches.append([])
        elif token.lastgroup == "repeat":
            branches[-1].append(_repeated(branches[-1].pop(), token[0]))
        else:
            branches[-1].append(Anchor(token[0]) if token["anchor"] else Set((flags + token[0]).encode()))
    pattern = Choice(tuple(map(tuple, groups[0][0])))
    if not shortest(pattern):
        raise Declined(f"its pattern {text!r} can match no character at all")
    if _weight(pattern) > _MOST_SETS:
        raise Declined(f"its pattern has more than {_MOST_SETS} parts")
    return pattern


def _repeated(node: Node, repeat: str) -> Choice:
    is_lazy = len(repeat) > 1 and repeat.endswith("?")
    least, comma, most = _COUNTS.get(repeat[0], repeat.strip("{}?")).partition(",")
    rest: tuple[Node, ...] = ()
    if comma and not most:
        if not (one := as_set(node)):
            raise Declined("its pattern repeats a group without limit")
        rest = (Run(one, not is_lazy),)
    elif comma:
        if int(most) > _MOST_SETS or not shortest(node):
            raise Declined("its pattern repeats a part too often, or one that can be empty")
        for _ in range(int(most) - int(least)):
            rest = (Choice(((), (node, *rest)) if is_lazy else ((node, *rest), ())),)
    return Choice(((*[node] * int(least), *rest),))


def as_set(node: Node) -> Set | None:
    """The set, if the node matches exactly one character."""
    if not isinstance(node, Choice):
        return node if isinstance(node, Set) else None
    sets = [as_set(branch[0]) if len(branch) == 1 else None for branch in node.branches]
    return Set(b"|".join(b"(?:%s)" % one.source for one in sets if one)) if all(sets) else None


def shortest(node: Node) -> int:
    """The fewest characters that it matches."""
    if isinstance(node, Choice):
        return min(sum(map(shortest, branch)) for branch in node.branches)
    return 1 if isinstance(node, Set) else 0


def _weight(node: Node) -> int:
    return sum(_weight(part) for branch in node.branches for part in branch) if isinstance(node, Choice) else 1


@cache
def _all_characters() -> tuple[bytes, np.ndarray]:
    """In order, and where each starts."""
    points = np.arange(_POINTS, dtype="<u4")
    text = points.tobytes().decode("utf-32-le", "surrogatepass").encode("utf-8", "surrogatepass")
    return text, np.append(0, np.cumsum(np.searchsorted(SIZE_STEPS, points, "right") + 1))


@lru_cache(256)
def bounds_of(one: Set) -> tuple[int, ...]:
    """The first code point of each range in the set, and the one after its last."""
    if len(one.source) == 1 and one.source != b".":
        return one.source[0], one.source[0] + 1
    (text, starts), search = _all_characters(), compiled(b"(?:%s)+" % one.source).search
    offsets = [0]
    while (span := search(text, offsets[-1], len(text))[0]) != NO_MATCH:
        offsets += span
    return tuple(np.searchsorted(starts, offsets[1:]).tolist())
