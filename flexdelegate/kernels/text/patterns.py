"""RE2 patterns, compiled once, and RE2's own way of replacing, which its Python wrapper does not offer."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from operator import methodcaller

import re2

from flexdelegate.errors import InvalidArgumentError

Replacer = Callable[[bytes], bytes]

NO_MATCH = (-1, -1)
_ANCHOR = re2._re2.RE2.Anchor

# A pattern that is one character from some set, or a run of them. RE2 has accepted it, so this need not validate.
_CLASS = rb"\[\^?\]?(?:(?<!-)\[:\^?[a-z]+:\]|\\[^Q]|[^\\\]])*\]"
_ONE_SET = rb"(?s)(?P<set>\\[dDsSwW]|\\[pP](?:\w|\{\^?\w+\})|\\\W|[^\\\[()|*+?^$]|%s)(?P<run>\+?)" % _CLASS
_MAY_NAME_NON_ASCII = rb"\\[pPx0-7]|[\x80-\xff]"
# What RE2 takes for "any character beyond ASCII". It is looser than UTF-8.
_NON_ASCII = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
_LITERAL = rb"[^\\\[\](){}|*+?^$.]+"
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
    if b"\\" in rewrite:
        return general
    if re.fullmatch(_LITERAL, source):
        return methodcaller("replace", source, rewrite, -1 if everywhere else 1)
    if everywhere and (form := re.fullmatch(_ONE_SET, source)):
        return _set_replacer(pattern, form["set"], bool(form["run"]), rewrite, general)
    return general


def _set_replacer(pattern: Pattern, source: bytes, is_run: bool, rewrite: bytes, general: Replacer) -> Replacer:
    """Replaces characters of one set with no call to RE2, after asking it which bytes belong."""
    members = bytes(code for code in range(128) if pattern.matches(bytes([code])))
    is_uniform = not re.search(_MAY_NAME_NON_ASCII, source)
    takes_non_ascii = is_uniform and pattern.matches("\xe9".encode())
    one = b"[%s]" % re.escape(members) if members else b"(?!)"
    on_ascii: Replacer
    if not rewrite:
        on_ascii = methodcaller("translate", None, members)
    elif len(rewrite) == 1 and not is_run:
        on_ascii = methodcaller("translate", bytes.maketrans(members, rewrite * len(members)))
    else:
        on_ascii = partial(re.compile(one + b"+" * is_run).sub, rewrite)
    if is_uniform and not takes_non_ascii:
        return on_ascii
    if is_uniform:
        general = partial(re.compile(b"(?:%s|%s)%s" % (one, _NON_ASCII, b"+" * is_run)).sub, rewrite)
    return lambda text: on_ascii(text) if text.isascii() else general(text)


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
