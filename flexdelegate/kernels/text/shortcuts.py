"""Replacing with no call to RE2 for each match, for patterns so plain that Python must find the same matches.

Such a pattern is alternatives, each a sequence of character sets. RE2 has accepted it, and says what is in each set.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import NamedTuple

Replacer = Callable[[bytes], bytes]
Matcher = Callable[[bytes], Callable[[bytes], bool]]
"""Compiles a pattern into RE2's test for a full match."""

_LITERAL = rb"[^\\\[\](){}|*+?^$.]+"
_CLASS = rb"\[\^?\]?(?:(?<!-)\[:\^?[a-z]+:\]|\\[^Q]|[^\\\]])*\]"
_TERM = rb"(\\[dDsSwWntr]|\\[pP](?:\w|\{\^?\w+\})|\\\W|[^\\\[\](){}|*+?^$\x80-\xff]|%s)([?+*]?)|\|" % _CLASS
_MAY_NAME_NON_ASCII = rb"\\[pPx0-7]|[\x80-\xff]"
# What RE2 takes for "any character beyond ASCII". It is looser than UTF-8.
_NON_ASCII = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
_MOST_TERMS = 32
# Python backtracks, which takes quadratic time at worst on these patterns. Longer texts go to RE2.
_LONGEST_TEXT = 1024


class _Term(NamedTuple):
    members: bytes
    """The ASCII characters of the set."""
    takes_non_ascii: bool
    repeat: bytes

    def spelled(self, for_ascii: bool) -> bytes:
        one = b"[%s]" % re.escape(self.members) if self.members else b"(?:(?!))"
        return (b"(?:%s|%s)" % (one, _NON_ASCII) if self.takes_non_ascii and not for_ascii else one) + self.repeat


def shortcut(source: bytes, rewrite: bytes, matcher: Matcher, general: Replacer) -> Replacer:
    """A faster equal of `general`, which replaces every match with a fixed text; failing that, `general` itself."""
    if re.fullmatch(_LITERAL, source):
        return methodcaller("replace", source, rewrite)
    if not (branches := _branches(source, matcher)):
        return general
    terms = [term for branch in branches for term in branch]

    def substitute(for_ascii: bool) -> Replacer:
        spelled = b"|".join(b"".join(term.spelled(for_ascii) for term in branch) for branch in branches)
        firsts = [branch[0] for branch in branches]
        if all(x.members and x.repeat in (b"", b"+") and (for_ascii or not x.takes_non_ascii) for x in firsts):
            # `re` skips ahead quickly only if the pattern starts with one plain set.
            rests = [
                b"(?<=[%s])%s" % (re.escape(first.members), _after_one(first, rest, for_ascii))
                for first, *rest in branches
            ]
            spelled = b"[%s](?:%s)" % (re.escape(b"".join(x.members for x in firsts)), b"|".join(rests))
        return partial(re.compile(spelled).sub, rewrite)

    members, _, repeat = terms[0]
    is_one_set = len(terms) == 1
    on_ascii: Replacer
    if is_one_set and not rewrite:
        on_ascii = methodcaller("translate", None, members)
    elif is_one_set and len(rewrite) == 1 and not repeat:
        on_ascii = methodcaller("translate", bytes.maketrans(members, rewrite * len(members)))
    else:
        on_ascii = substitute(True)
    if re.search(_MAY_NAME_NON_ASCII, source):
        on_rest = general
    else:  # Each set then holds all the characters beyond ASCII, or none.
        on_rest = substitute(False) if any(term.takes_non_ascii for term in terms) else on_ascii
    if is_one_set and on_rest is on_ascii:
        return on_ascii

    def replace(text: bytes) -> bytes:
        if len(text) > _LONGEST_TEXT and not is_one_set:
            return general(text)
        return on_ascii(text) if text.isascii() else on_rest(text)

    return replace


def _after_one(first: _Term, rest: list[_Term], for_ascii: bool) -> bytes:
    """A branch without its first character."""
    more = [first._replace(repeat=b"*")] if first.repeat else []
    return b"".join(term.spelled(for_ascii) for term in [*more, *rest])


def _branches(source: bytes, matcher: Matcher) -> list[list[_Term]] | None:
    found = list(re.finditer(_TERM, source))
    if len(found) > _MOST_TERMS or sum(len(term[0]) for term in found) < len(source):
        return None
    branches: list[list[_Term]] = [[]]
    for term in found:
        if term[0] == b"|":
            branches.append([])
        elif term[1].isalnum():
            branches[-1].append(_Term(term[1], False, term[2]))
        else:
            matches = matcher(term[1])
            members = bytes(code for code in range(128) if matches(bytes([code])))
            branches[-1].append(_Term(members, matches("\xe9".encode()), term[2]))
    for branch in branches:
        repeats = [term.repeat for term in branch]
        # The two engines step over an empty match differently, and each further repeat multiplies the backtracking.
        can_be_empty = b"" not in repeats and b"+" not in repeats
        if can_be_empty or repeats.count(b"+") + repeats.count(b"*") > 1 or repeats.count(b"?") > 2:
            return None
    return branches
