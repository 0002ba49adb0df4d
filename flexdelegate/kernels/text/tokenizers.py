"""The tokenizers of TensorFlow Text that need no vocabulary."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import lengths_of, ranges, splits_of, splits_shape
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import shaped
from flexdelegate.kernels.text.characters import WHITE_SPACE, any_of, is_space, unicode_script
from flexdelegate.kernels.text.elements import text_of
from flexdelegate.kernels.text.patterns import NO_MATCH, Pattern, compiled
from flexdelegate.kernels.text.tokens import TOKEN, VECTORS, Token, columns, rows_of
from flexdelegate.kernels.values import Array, require_rank, scalar, strings

_OF_CODE_POINTS = shaped((None,), (None,), (None,), (None,), 1)
_SPACES = frozenset(space.encode() for space in WHITE_SPACE)
# The lead byte alone tells the size of a character here, whatever follows it.
_BY_LEAD_BYTE = re.compile(rb"(?s)[\xc0-\xdf].?|[\xe0-\xef].{0,2}|[\xf0-\xff].{0,3}|.")


def _runs(points: Array, splits: Array, kinds: Array, kept: Array) -> tuple[Array, ...]:
    """A token for the kept points of each run of one kind. Offsets count code points.

    Gives the tokens' points and their splits, starts, ends, and the outer splits.
    """
    require_rank(points, 1, "input_values")
    offsets = ranges(0, lengths_of(splits, len(points)))
    starts_run = offsets == 0
    starts_run[1:] |= kinds[1:] != kinds[:-1]
    runs, offsets = starts_run.cumsum()[kept], offsets[kept]
    is_bound = np.ones(len(runs) + 1, bool)
    is_bound[1:-1] = runs[1:] != runs[:-1]
    inner = is_bound.nonzero()[0]
    outer = inner.searchsorted(splits_of(kept)[splits]).astype(splits.dtype)
    return points[kept], inner.astype(splits.dtype), offsets[inner[:-1]], offsets[inner[1:] - 1] + 1, outer


@kernel("WhitespaceTokenizeWithOffsets", shape=_OF_CODE_POINTS)
def whitespace_tokenize(points: Array, splits: Array) -> tuple[Array, ...]:
    spaces = is_space(points)
    return _runs(points, splits, spaces, ~spaces)


@kernel("UnicodeScriptTokenizeWithOffsets", shape=_OF_CODE_POINTS)
def unicode_script_tokenize(points: Array, splits: Array, *, keep_whitespace: bool) -> tuple[Array, ...]:
    scripts, spaces = unicode_script(points), is_space(points)
    if keep_whitespace:
        return _runs(points, splits, 2 * scripts + spaces, np.ones_like(spaces))
    return _runs(points, splits, scripts, ~spaces)


class Words:
    """Finds what lies between white space. `with_tails`, a word keeps all but the last byte of the space after it."""

    def __init__(self, spaces: str, with_tails: bool = False) -> None:
        wide = [space for space in spaces if not space.isascii()]
        self._wide = re.compile(any_of(wide) if wide else b"(?!)")
        self._marks = bytes(ord(" " if byte < 128 and chr(byte) in spaces else "w") for byte in range(256))
        self._word = re.compile(b"w+t*" if with_tails else b"w+")

    def __call__(self, text: bytes) -> list[Token]:
        marks = bytearray(text).translate(self._marks)
        if not text.isascii():
            for found in self._wide.finditer(text):
                marks[found.start() : found.end()] = b" ".rjust(len(found[0]), b"t")
        return [(text[start:end], start, end) for start, end in map(re.Match.span, self._word.finditer(marks))]


@lru_cache(8)
def words_by(bitmap: bytes) -> Words:
    """The bitmap has a bit for each code point that is white space. The tails are a fault of TensorFlow Text 2.19."""
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8)[: 0x110000 // 8], bitorder="little")
    return Words("".join(map(chr, bits.nonzero()[0].tolist())), with_tails=True)


@kernel("TFText>WhitespaceTokenizeWithOffsetsV2", shape=VECTORS)
def whitespace_tokenize_v2(x: Array, config: Array) -> tuple[Array, ...]:
    words = words_by(text_of(config, "input_config"))
    splits, texts, starts, ends = columns(list(map(words, x.ravel().tolist())), (object, np.int32, np.int32))
    return texts, splits, starts, ends


@kernel("RegexSplitWithOffsets", shape=lambda x, *_: [(None,), (None,), (None,), splits_shape(x)])
def regex_split(x: Array, delimiter: Array, kept: Array) -> tuple[Array, ...]:
    pattern = compiled(text_of(delimiter, "delim_regex_pattern"))
    keeps = compiled(source) if (source := text_of(kept, "keep_delim_regex_pattern")) else None
    # TensorFlow Text reads each input as a C string, which ends at the first NUL.
    rows = [list(_split(item.partition(b"\0")[0], pattern, keeps)) for item in x.ravel().tolist()]
    splits, *tokens = columns(rows, TOKEN)
    return *tokens, splits


def _split(text: bytes, pattern: Pattern, keeps: Pattern | None) -> Iterator[Token]:
    """The delimiter is the pattern's first group, and each search sees only what is left of the text."""
    done, rest = 0, text
    while pattern.groups and (spans := pattern.search(rest, 0, len(rest)))[0] != NO_MATCH:
        (_, used), (start, end) = spans[:2]
        if not used or start < 0:
            raise InvalidArgumentError("delim_regex_pattern must not match without a delimiter in its first group")
        if start:
            yield rest[:start], done, done + start
        if keeps and keeps.matches(rest[start:end]):
            yield rest[start:end], done + start, done + end
        done, rest = done + used, rest[used:]
    if rest:
        yield rest, done, len(text)


def _merged(text: bytes, begins: list[bool], splits_at_spaces: bool) -> list[Token]:
    """`begins` says of each character whether it starts a token. White space is left out."""
    found = list(_BY_LEAD_BYTE.finditer(text))
    if len(found) > len(begins):
        raise InvalidArgumentError(f"a string has {len(found)} characters, but only {len(begins)} labels")
    tokens: list[Token] = []
    for character, is_first in zip(found, begins):
        if character[0] in _SPACES:
            continue
        if is_first or not tokens or (splits_at_spaces and tokens[-1][2] < character.start()):
            tokens.append((character[0], *character.span()))
        else:
            tokens[-1] = tokens[-1][0] + character[0], tokens[-1][1], character.end()
    return tokens


def _split_and_merge(x: Array, begins: list[list[bool]], splits_at_spaces: bool) -> tuple[Array, ...]:
    require_rank(x, 1, "the strings")
    if len(begins) != len(x):
        raise InvalidArgumentError(f"there are {len(x)} strings, but {len(begins)} rows of labels")
    rows = [_merged(text, row, splits_at_spaces) for text, row in zip(x.tolist(), begins)]
    splits, texts, starts, ends = columns(rows, TOKEN)
    return texts, splits, starts, ends


@kernel("SplitMergeTokenizeWithOffsets", shape=VECTORS)
def split_merge(x: Array, labels: Array, splits: Array, *, force_split_at_break_character: bool) -> tuple[Array, ...]:
    return _split_and_merge(x, rows_of(labels == 0, splits), force_split_at_break_character)


@kernel("TokenizerFromLogits", shape=VECTORS)
def tokenizer_from_logits(x: Array, logits: Array, force: Array) -> tuple[Array, ...]:
    if logits.shape[2:] != (2,):
        raise InvalidArgumentError(f"logits must have shape [strings, characters, 2], not {list(logits.shape)}")
    begins = logits[..., 0] > logits[..., 1]
    return _split_and_merge(x, begins.tolist(), scalar(force, "force_split_at_break_character"))


@kernel("TFText>ByteSplitWithOffsets", shape=VECTORS)
def byte_split(x: Array) -> tuple[Array, ...]:
    items = x.ravel().tolist()
    lengths = np.array([*map(len, items)], np.int64)
    starts = ranges(0, lengths).astype(np.int32)
    return np.frombuffer(b"".join(items), np.uint8), splits_of(lengths), starts, starts + 1


@kernel("TFText>ByteSplitByOffsets", shape=VECTORS)
def byte_split_by_offsets(x: Array, starts: Array, ends: Array, splits: Array) -> tuple[Array, Array]:
    if splits.size != x.size + 1:
        raise InvalidArgumentError(f"there are {x.size} strings, but {splits.size - 1} rows of offsets")
    parts = []
    for text, *offsets in zip(x.ravel().tolist(), rows_of(starts, splits), rows_of(ends, splits)):
        for start, end in zip(*offsets):
            if not 0 <= start <= end <= len(text):
                raise InvalidArgumentError(f"offsets {start} to {end} do not lie in a string of {len(text)} bytes")
            parts.append(text[start:end])
    return strings(parts), splits.copy()
