"""The ops of TensorFlow Text that a BERT tokenizer is made of."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import lengths_of, ranges, splits_of, splits_shape
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, shaped
from flexdelegate.kernels.text.elements import mapped, raw, text_of
from flexdelegate.kernels.text.patterns import NO_MATCH, Pattern, compiled
from flexdelegate.kernels.text.tables import table_of
from flexdelegate.kernels.values import Array, Value, require_rank, strings
from flexdelegate.ops.dims import Dims, product
from flexdelegate.ops.effects import Effect
from flexdelegate.ops.operands import Operand
from flexdelegate.protos.dtypes import DType

Token = tuple[bytes, int, int]
"""Its text, and the bytes of the input at which it starts and ends."""

# Unicode's White_Space and Default_Ignorable_Code_Point properties, which unicodedata lacks.
_WHITE_SPACE = [*range(9, 14), 0x20, 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
_IS_SPACE = np.isin(np.arange(max(_WHITE_SPACE) + 2), _WHITE_SPACE)
_IGNORABLE = (
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f"
    "\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


@kernel("NormalizeUTF8", shape=SAME)
def normalize_utf8(x: Array, *, normalization_form: str) -> Array:
    form: Any = normalization_form.upper()
    if form not in ("NFC", "NFD", "NFKC", "NFKD"):
        raise InvalidArgumentError(f"normalization_form must be NFC, NFD, NFKC or NFKD, not {normalization_form!r}")
    return mapped(lambda item: unicodedata.normalize(form, item.decode(errors="replace")).encode(), x)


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


@kernel("WhitespaceTokenizeWithOffsets", shape=shaped((None,), (None,), (None,), (None,), 1))
def whitespace_tokenize(points: Array, splits: Array) -> tuple[Array, ...]:
    """Offsets count code points. Gives the tokens' points and their splits, starts, ends, and the outer splits."""
    require_rank(points, 1, "input_values")
    lengths = lengths_of(splits, len(points))
    columns = ranges(0, lengths)
    in_token = ~_IS_SPACE.take(points, mode="clip")
    continues = np.zeros(len(points) + 1, bool)
    continues[1:-1] = in_token[:-1] & in_token[1:] & (columns[1:] > 0)
    is_first, is_last = in_token & ~continues[:-1], in_token & ~continues[1:]
    starts, ends = columns[is_first], columns[is_last] + 1
    outer = splits_of(is_first, splits.dtype)[splits]
    return points[in_token], splits_of(ends - starts, splits.dtype), starts, ends, outer


def _token_tensors(rows: list[list[Token]]) -> tuple[Array, Array, Array]:
    texts, starts, ends = zip(*chain.from_iterable(rows)) if any(rows) else ((), (), ())
    return strings(list(texts)), np.array(starts, np.int64), np.array(ends, np.int64)


@kernel("RegexSplitWithOffsets", shape=lambda x, *_: [(None,), (None,), (None,), splits_shape(x)])
def regex_split(x: Array, delimiter: Array, kept: Array) -> tuple[Array, ...]:
    pattern = compiled(text_of(delimiter, "delim_regex_pattern"))
    keeps = compiled(source) if (source := text_of(kept, "keep_delim_regex_pattern")) else None
    # TensorFlow Text reads each input as a C string, which ends at the first NUL.
    rows = [list(_split(item.partition(b"\0")[0], pattern, keeps)) for item in x.ravel().tolist()]
    return *_token_tensors(rows), splits_of(map(len, rows))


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


def _wordpiece_shapes(words: Operand, handle: Operand, *, output_row_partition_type: str) -> list[Dims]:
    rows = splits_shape(words) if output_row_partition_type == "row_splits" else (product(words.shape),)
    return [(None,), rows, (None,), (None,)]


@kernel("WordpieceTokenizeWithOffsets", shape=_wordpiece_shapes, effects=Effect.READS_STATE)
def wordpiece_tokenize(
    words: Array,
    handle: Value,
    *,
    suffix_indicator: str,
    max_bytes_per_word: int,
    use_unknown_token: bool,
    unknown_token: str,
    max_chars_per_token: int,
    split_unknown_characters: bool,
    output_row_partition_type: str,
) -> tuple[Array, ...]:
    table = table_of(handle)
    if table.dtypes != (DType.STRING, DType.INT64):
        raise InvalidArgumentError("the vocabulary must map string to int64")
    if output_row_partition_type not in ("row_lengths", "row_splits"):
        raise InvalidArgumentError(f"output_row_partition_type {output_row_partition_type!r} is not supported")
    table.find(words.ravel()[:0], np.array(-1, np.int64))  # Fails if the table is not initialized.
    find, suffix, unknown = table.entries.get, raw(suffix_indicator), raw(unknown_token)

    def pieces(word: bytes) -> list[Token]:
        stand_in = unknown if use_unknown_token else word
        if len(word) > max_bytes_per_word:
            return [(stand_in, 0, len(stand_in))]
        bounds = _character_bounds(word)
        found: list[Token] = []
        first, count = 0, len(bounds) - 1
        while first < count:
            start, prefix = bounds[first], suffix if first else b""
            for last in range(min(first + max_chars_per_token, count) if max_chars_per_token > 0 else count, first, -1):
                if find(piece := prefix + word[start : bounds[last]], -1) != -1:
                    break
            else:
                if not split_unknown_characters:
                    return [(stand_in, 0, len(word))]
                piece = prefix + unknown if use_unknown_token else piece
            found.append((piece, start, bounds[last]))
            first = last
        return found

    rows = list(map(pieces, words.ravel().tolist()))
    texts, starts, ends = _token_tensors(rows)
    splits = splits_of(map(len, rows))
    return texts, splits if output_row_partition_type == "row_splits" else np.diff(splits), starts, ends


def _character_bounds(word: bytes) -> range | list[int]:
    if word.isascii():
        return range(len(word) + 1)
    bounds = [0]
    while bounds[-1] < len(word):
        ahead = word[bounds[-1] : bounds[-1] + 4]
        try:
            ahead.decode()
        except UnicodeDecodeError as error:
            if error.start == 0:  # An invalid sequence counts as one character.
                bounds.append(bounds[-1] + error.end)
                continue
        bounds.append(bounds[-1] + len(ahead.decode(errors="ignore")[0].encode()))
    return bounds
