"""TensorFlow Text's own unigram tokenizer. Its model is no SentencePiece model, and its results differ a little."""

from __future__ import annotations

import re
from array import array

import numpy as np

from flexdelegate.kernels.ragged.splits import splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.stored_models import Table, Trie, damaged, parsed_once
from flexdelegate.kernels.text.tokens import VECTORS, spelled
from flexdelegate.kernels.values import Array, scalar
from flexdelegate.protos.dtypes import DType

_SPACE, _SPACES = re.compile(rb"[ \t\r\n]"), re.compile(rb"[ \t\r\n]{2,}")


def _require_version(model: Table) -> None:
    if version := model.number(0, "b"):
        raise damaged(f"its version is {version}, and only 0 exists")


class _Encoder:
    def __init__(self, model: Table) -> None:
        _require_version(model)
        self.bos, self.eos, self._unknown = model.number(1), model.number(2), model.number(3, default=-1)
        self._penalty, self._first_id = model.number(4, "f"), model.number(5)
        self._pieces, self._scores = Trie(model.table(6).vector(0, "<u4")), model.vector(7, "<f4").tolist()
        self._squeezes, self._adds_prefix, self._escapes = (model.number(field, "?") for field in (8, 9, 10))
        units = model.table(11).vector(0, "<u4") if model.has(11) and model.has(12) else np.empty(0)
        self._rules = Trie(units) if len(units) else None
        self._pool = model.text(12) if self._rules else b""
        if (self._pieces.values >= len(self._scores)).any() or not 0 <= self._first_id < 1 << 30:
            raise damaged("a piece has no score, or no valid id")
        if self._rules and (self._rules.values > self._pool.rfind(b"\0")).any():
            raise damaged("a replacement lies outside the pool of strings")

    def _replaced(self, text: bytes, rules: Trie) -> bytes:
        result, start = bytearray(), 0
        while start < len(text):
            if matches := rules.matches(text, start):
                start, place, _ = matches[-1]
                result += self._pool[place : self._pool.index(0, place)]
            else:
                result.append(text[start])
                start += 1
        return bytes(result)

    def _normalized(self, text: bytes) -> bytes:
        if text and self._adds_prefix:
            text = b" " + text
        if self._rules:
            text = self._replaced(text, self._rules)
        if self._squeezes:
            text = _SPACES.sub(b" ", text).rstrip(b" \t\r\n")
        return _SPACE.sub("\u2581".encode(), text) if self._escapes else text

    def ids(self, text: bytes) -> list[int]:
        """Those of the pieces with the best sum of scores. A run of unknown bytes is one piece."""
        text = self._normalized(text)
        matches, scores, unknown = self._pieces.matches, self._scores, self._unknown
        # The best way to each byte: its score, its last piece, and where that starts. Sums must round to float32.
        best, rounded = [0.0] * (len(text) + 1), array("f", [0])
        last, starts = [-1] * len(best), [-1] * len(best)
        for start in range(len(text)):
            if start and starts[start] < 0:
                continue
            if unknown >= 0:
                rounded[0] = best[start] + self._penalty
                if starts[start + 1] < 0 or best[start + 1] < rounded[0]:
                    best[start + 1], last[start + 1] = rounded[0], unknown
                    starts[start + 1] = starts[start] if last[start] == unknown else start
            for end, piece, _ in matches(text, start):
                rounded[0] = best[start] + scores[piece]
                if starts[end] < 0 or best[end] < rounded[0]:
                    best[end], last[end], starts[end] = rounded[0], piece, start
        found, end = [], len(text)
        while starts[end] >= 0:
            found.append(unknown if last[end] == unknown else last[end] + self._first_id)
            end = starts[end]
        return found[::-1]


_encoder = parsed_once(_Encoder)


@kernel("TFText>FastSentencepieceTokenize", shape=VECTORS)
def tokenize(
    model: Array,
    x: Array,
    sizes: Array,
    alphas: Array,
    add_bos: Array,
    add_eos: Array,
    reverse: Array,
    *,
    Tsplits: DType,
) -> tuple[Array, Array]:
    """It never samples, whatever the sizes and alphas say."""
    encoder = _encoder(model)
    bos = [encoder.bos] if scalar(add_bos, "add_bos") else []
    eos = [encoder.eos] if scalar(add_eos, "add_eos") else []
    step = -1 if scalar(reverse, "reverse") else 1
    rows = [(bos + encoder.ids(text) + eos)[::step] for text in x.ravel().tolist()]
    return np.array([number for row in rows for number in row], np.int32), splits_of(map(len, rows), Tsplits.dtype)


@parsed_once
def _spellings(model: Table) -> tuple[int, list[bytes], list[bytes]]:
    """The first id, and each piece as the first of a text and as a later one."""
    _require_version(model)
    later = [text.partition(b"\0")[0] for text in model.texts(2)]
    return model.number(1), [text.removeprefix(b" ") for text in later] if model.number(5, "?") else later, later


@kernel("TFText>FastSentencepieceDetokenize", shape=VECTORS)
def detokenize(model: Array, ids: Array, splits: Array) -> Array:
    first_id, first, later = _spellings(model)
    return spelled(ids - first_id, splits, first, later)
