"""WordPiece, with its vocabulary in a lookup table or in a stored model."""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import splits_shape
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.characters import WHITE_SPACE, characters
from flexdelegate.kernels.text.elements import raw
from flexdelegate.kernels.text.stored_models import Table, Trie, damaged, parsed_once, require_detokenization
from flexdelegate.kernels.text.tables import table_of
from flexdelegate.kernels.text.tokenizers import Words
from flexdelegate.kernels.text.tokens import TOKEN, VECTORS, Token, columns, spelled
from flexdelegate.kernels.values import Array, Value
from flexdelegate.ops.dims import Dims, product
from flexdelegate.ops.effects import Effect
from flexdelegate.ops.operands import Operand
from flexdelegate.protos.dtypes import DType

Piece = tuple[bytes, int, int, int]
"""Its text, its id, and where it starts and ends."""

_CACHED_WORDS = 1 << 14
_LONGEST_CACHED_WORD = 64
_words = Words(WHITE_SPACE)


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
        bounds = range(len(word) + 1) if word.isascii() else [0, *accumulate(map(len, characters(word)))]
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

    splits, texts, starts, ends = columns(list(map(pieces, words.ravel().tolist())), TOKEN)
    return texts, splits if output_row_partition_type == "row_splits" else np.diff(splits), starts, ends


class _FastWordpiece:
    """The stored failure links only make the search linear. The longest match at each step gives the same pieces."""

    def __init__(self, model: Table) -> None:
        self._trie = Trie(model.vector(0, "<u4"))
        self._suffix_root, self._max_bytes = model.number(3, "I"), model.number(4)
        self._suffix, self._unknown, self._unknown_id = model.text(5), model.text(6), model.number(7)
        self._splits_text = model.number(10, "?")
        links = model.vector(1, "<u8") & 0xFFFFFFFF
        self._is_punctuation = links == model.number(9, "I")
        if len(links) != self._trie.size or not self._trie.has_node(self._suffix_root):
            raise damaged("its trie and its links do not agree")
        self._cached = lru_cache(_CACHED_WORDS)(self._of_run if self._splits_text else self._of_word)

    def pieces(self, text: bytes) -> list[Piece]:
        if not self._splits_text:
            return self._cached(text) if len(text) <= _LONGEST_CACHED_WORD else self._of_word(text)
        return [
            (piece, number, at + start, at + end)
            for run, at, _ in _words(text)
            for piece, number, start, end in (self._cached if len(run) <= _LONGEST_CACHED_WORD else self._of_run)(run)
        ]

    def _of_run(self, run: bytes) -> list[Piece]:
        """Text without white space. A mark of punctuation or a Chinese character is a word of its own."""
        found: list[Piece] = []
        start = end = 0
        for character in characters(run):
            matches = self._trie.matches(character)
            if matches and self._is_punctuation[matches[-1][2]]:
                found += self._of_word(run[start:end], start) + self._of_word(character, end)
                start = end + len(character)
            end += len(character)
        return found + self._of_word(run[start:], start)

    def _of_word(self, word: bytes, at: int = 0) -> list[Piece]:
        found: list[Piece] = []
        start = 0
        while start < len(word):
            matches = len(word) <= self._max_bytes and self._trie.matches(
                word, start, self._suffix_root if start else 0
            )
            if not matches:
                return [(self._unknown, self._unknown_id, at, at + len(word))]
            end, value, _ = matches[-1]
            number = value >> 8 & 0x3FFFFF
            piece = self._unknown if number == self._unknown_id else word[start:end]
            found.append((self._suffix + piece if start else piece, number, at + start, at + end))
            start = end
        return found


_fast_wordpiece = parsed_once(_FastWordpiece)


@kernel("FastWordpieceTokenizeWithOffsets", shape=VECTORS)
def fast_wordpiece_tokenize(x: Array, model: Array) -> tuple[Array, ...]:
    rows = list(map(_fast_wordpiece(model).pieces, x.ravel().tolist()))
    splits, texts, ids, starts, ends = columns(rows, (object, np.int64, np.int64, np.int64))
    return texts, ids, splits, starts, ends


@parsed_once
def _spellings(model: Table) -> tuple[list[bytes], list[bytes]]:
    """Each token as the first of a text, and as a later one."""
    require_detokenization(model.number(11, "?"))
    suffix, texts, is_suffix = model.text(5), model.texts(12), model.vector(13, "u1").tolist()
    if len(texts) != len(is_suffix):
        raise damaged("the parts of its vocabulary differ in length")
    first = [suffix + text if flag else text for text, flag in zip(texts, is_suffix)]
    return first, [text if flag else b" " + text for text, flag in zip(texts, is_suffix)]


@kernel("TFText>FastWordpieceDetokenize", shape=VECTORS)
def fast_wordpiece_detokenize(ids: Array, splits: Array, model: Array) -> Array:
    return spelled(ids, splits, *_spellings(model))
