"""RE2 patterns, compiled once, and RE2's own way of replacing, which its Python wrapper does not offer."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial

import re2

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.text.shortcuts import Replacer, shortcut

NO_MATCH = (-1, -1)
_ANCHOR = re2._re2.RE2.Anchor

_REWRITE_PIECE = rb"(?s)\\(\d)|\\(\\)|([^\\]+)|\\"


class Pattern:
    def __init__(self, source: bytes) -> None:
        options = re2.Options()
        options.log_errors = False
        # The wrapper's match objects cost several times as much as the match, so call the binding beneath it.
        compiled = re2._re2.RE2(source, options)
        if not compiled.ok():
            raise InvalidArgumentError(f"invalid pattern {source!r}: {compiled.error().decode(errors='replace')}")
        self.groups: int = compiled.NumberOfCapturingGroups()
        self.search: Callable[[bytes, int, int], list[tuple[int, int]]] = partial(compiled.Match, _ANCHOR.UNANCHORED)
        """The span of the first match between two positions, and then of each group; `NO_MATCH` for none."""
        self._match = partial(compiled.Match, _ANCHOR.ANCHOR_BOTH)

    def matches(self, text: bytes) -> bool:
        return self._match(text, 0, len(text))[0] != NO_MATCH


compiled = lru_cache(256)(Pattern)


@lru_cache(256)
def replacer(source: bytes, rewrite: bytes, everywhere: bool) -> Replacer:
    """A function that does to one string what RE2::GlobalReplace, or RE2::Replace, does."""
    pattern = compiled(source)
    found = re.findall(_REWRITE_PIECE, rewrite)
    pieces: list[int | bytes] = [int(group) if group else backslash or text for group, backslash, text in found]
    # RE2 reports a bad rewrite only by its return value, which TensorFlow does not read.
    if any(isinstance(piece, int) and piece > pattern.groups for piece in pieces) or (b"" in pieces and not everywhere):
        return bytes
    if b"" in pieces:
        del pieces[pieces.index(b"") :]
    general = partial(_replace, pattern, pieces, everywhere)
    if b"\\" in rewrite or not everywhere:
        return general
    return shortcut(source, rewrite, lambda term: compiled(term).matches, general)


def _replace(pattern: Pattern, pieces: list[int | bytes], everywhere: bool, text: bytes) -> bytes:
    search, size = pattern.search, len(text)
    out = []
    position, last_end = 0, -1
    while position <= size and (spans := search(text, position, size))[0] != NO_MATCH:
        start, end = spans[0]
        if start == end == last_end:  # An empty match may not touch the match before it.
            step = _character_size(text, position)
            out.append(text[position : position + step])
            position += step
            continue
        out.append(text[position:start])
        for piece in pieces:
            out.append(text[slice(*spans[piece])] if isinstance(piece, int) else piece)
        position = last_end = end
        if not everywhere:
            break
    out.append(text[position:])
    return b"".join(out)


def _character_size(text: bytes, position: int) -> int:
    """The bytes that the character at a position takes; 1 if it is invalid, or past the end."""
    lead = text[position] if position < len(text) else 0
    size = 1 if lead < 0xC0 else 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    try:
        text[position : position + size].decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return 1
    return size
