"""TensorFlow Text's ways to normalize text."""

from __future__ import annotations

import re
import unicodedata
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, shaped
from flexdelegate.kernels.state.handles import held
from flexdelegate.kernels.text.characters import characters
from flexdelegate.kernels.text.elements import mapped, raw
from flexdelegate.kernels.text.stored_models import Table, Trie, damaged, parsed_once
from flexdelegate.kernels.text.tokens import rows_of
from flexdelegate.kernels.values import Array, Value, Variant, require_rank, strings

# Unicode's Default_Ignorable_Code_Point property, which unicodedata lacks.
_IGNORABLE = (
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f"
    "\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


def _form(name: str, *allowed: str) -> str:
    if name.upper() not in allowed:
        raise InvalidArgumentError(f"normalization_form must be one of {', '.join(allowed)}, not {name!r}")
    return name.upper()


def _normalized(form: Any, text: bytes) -> bytes:
    """The composing forms keep invalid bytes, and the others replace them."""
    return raw(unicodedata.normalize(form, text.decode(errors="surrogateescape" if form[-1] == "C" else "replace")))


@kernel("NormalizeUTF8", shape=SAME)
def normalize_utf8(x: Array, *, normalization_form: str) -> Array:
    return mapped(partial(_normalized, _form(normalization_form, "NFC", "NFD", "NFKC", "NFKD")), x)


@kernel("CaseFoldUTF8", shape=SAME)
def case_fold_utf8(x: Array) -> Array:
    return mapped(_nfkc_casefold, x)


def _nfkc_casefold(item: bytes) -> bytes:
    if item.isascii():
        return item.lower()
    text = item.decode(errors="surrogateescape")
    # Each character is mapped alone, so that marks are put in order only after they have been folded.
    mappings = [unicodedata.normalize("NFKD", character).casefold() for character in text]
    return raw(unicodedata.normalize("NFKC", re.sub(_IGNORABLE, "", "".join(mappings))))


class OffsetsMap(Variant):
    """Most models drop it, so the offsets are worked out only when they are asked for."""

    __slots__ = ("form", "source")

    def __init__(self, form: str, source: bytes) -> None:
        self.form, self.source = form, source

    def offsets(self) -> list[int]:
        """The source's offset for each of the result's. One inside a changed part stands for the end of that part."""
        parts: list[bytes] = []
        for before, character in pairwise([b" ", *characters(self.source)]):
            if self._joins(before, character):
                parts[-1] += character
            else:
                parts.append(character)
        offsets = [0]
        for part in parts:
            start, end, new = offsets[-1], offsets[-1] + len(part), _normalized(self.form, part)
            offsets += range(start + 1, end + 1) if new == part else [end] * len(new)
        return offsets

    def _joins(self, before: bytes, after: bytes) -> bool:
        """Whether the first character is open to what follows, and the second to what precedes."""
        firsts, seconds = _composing()
        apart = self.form.replace("C", "D")
        left, right = _normalized(apart, before).decode()[-1], _normalized(apart, after).decode()[0]
        composed = _normalized(self.form, before).decode(errors="replace")[-1]
        is_open = unicodedata.combining(left) > 0 or composed in firsts or composed in seconds
        return is_open and (unicodedata.combining(right) > 0 or right in seconds)


@cache
def _composing() -> tuple[set[str], set[str]]:
    """The characters that compose with a later one, and those that compose with an earlier one."""
    firsts, seconds = set(), set()
    for character in map(chr, range(0x20000)):
        parts = unicodedata.normalize("NFD", character)
        if parts != character and unicodedata.is_normalized("NFC", character):
            firsts.add(unicodedata.normalize("NFC", parts[:-1]))
            seconds.add(parts[-1])
    return firsts, seconds


@kernel("NormalizeUTF8WithOffsetsMap", shape=SAME)
def normalize_with_offsets_map(x: Array, *, normalization_form: str) -> tuple[Array, Value]:
    form = _form(normalization_form, "NFC", "NFKC")
    maps = [OffsetsMap(form, item) for item in x.ravel().tolist()]
    return mapped(partial(_normalized, form), x), strings(maps, x.shape) if x.ndim else maps[0]


@kernel("FindSourceOffsets")
def find_source_offsets(maps: Value, offsets: Array, splits: Array) -> Array:
    items = maps.ravel().tolist() if isinstance(maps, np.ndarray) else [maps]
    rows = [row for row in rows_of(offsets, splits) if row]  # An empty row has no map.
    if len(rows) != len(items):
        raise InvalidArgumentError(f"there are {len(rows)} rows of offsets, but {len(items)} maps")
    found = []
    for item, row in zip(items, rows):
        sources = held(item, OffsetsMap).offsets()
        found += [sources[min(max(offset, 0), len(sources) - 1)] for offset in row]
    return np.array(found, np.int64)


class _BertMapping(dict[int, str]):
    """What each code point becomes, as `str.translate` asks for it."""

    def __init__(self, model: Table) -> None:
        self._trie, self._of_nul, self._pool = Trie(model.vector(1, "<u4")), model.number(2), model.text(3)

    def __missing__(self, point: int) -> str:
        self[point] = self.of(raw(chr(point))).decode(errors="surrogateescape")
        return self[point]

    def of(self, character: bytes) -> bytes:
        """A value has a flag for a change in bit 30, and below it a place in the pool and 6 bits of length."""
        values = [value for end, value, _ in self._trie.matches(character) if end == len(character)]
        value = self._of_nul if character == b"\0" else sum(values)
        if not value & 1 << 30:
            return character
        start, size = value >> 6 & 0xFFFFFF, value & 63
        if size and start + size > len(self._pool):
            raise damaged("a replacement lies outside the pool of strings")
        return self._pool[start : start + size]

    def normalized(self, text: bytes) -> bytes:
        return raw(text.decode(errors="surrogateescape").translate(self))

    def offsets(self, text: bytes) -> list[int]:
        """Every byte of a replacement has the offset of the character that it replaces."""
        found: list[int] = []
        start = 0
        for character in characters(text):
            new = self.normalized(character)
            found += range(start, start + len(new)) if new == character else [start] * len(new)
            start += len(character)
        return [*found, start]


_bert_mapping = parsed_once(_BertMapping)


@kernel("FastBertNormalize", shape=shaped(0, (None,), (None,)))
def fast_bert_normalize(x: Array, model: Array, *, get_offsets: bool) -> tuple[Array, ...]:
    require_rank(x, 1, "input_values")
    mapping = _bert_mapping(model)
    rows = [mapping.offsets(item) if get_offsets else [] for item in x.tolist()]
    offsets = np.array([offset for row in rows for offset in row], np.int64)
    return mapped(mapping.normalized, x), offsets, splits_of(map(len, rows))
