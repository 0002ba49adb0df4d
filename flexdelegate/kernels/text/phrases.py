"""The tokenizer whose tokens are runs of whole words."""

from __future__ import annotations

import numpy as np

from flexdelegate.errors import UnimplementedError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.stored_models import Table, Trie, parsed_once, require_detokenization
from flexdelegate.kernels.text.tokenizers import words_by
from flexdelegate.kernels.text.tokens import VECTORS, columns, require_ids, rows_of
from flexdelegate.kernels.values import Array, strings

_ENDINGS = b"! , . ? 'd 'll 'm 're 's 't 've".split()


class _Phrases:
    def __init__(self, model: Table) -> None:
        if model.number(0):
            raise UnimplementedError("the tokenizer picks shorter phrases at random; build it with prob=0")
        self._unknown, self._trie = (model.text(1), model.number(2)), Trie(model.table(5).vector(0, "<u4"))
        self._words, self._endings = words_by(model.text(6)), _ENDINGS if model.number(7, "?") else []

    def _parted(self, word: bytes) -> bytes:
        return next((word.removesuffix(end) + b" " + end for end in self._endings if word.endswith(end)), word)

    def tokens(self, text: bytes) -> list[tuple[bytes, int]]:
        text = b" ".join(self._parted(word) for word, _, _ in self._words(text))
        found, start, spaced = [], 0, text + b" "
        while start < len(text):
            if matches := [match for match in self._trie.matches(text, start) if spaced[match[0]] == ord(" ")]:
                end, number, _ = matches[-1]
                found.append((text[start:end], number))
            else:
                end = spaced.index(b" ", start)
                found.append(self._unknown)
            start = end + 1
        return found


_phrases = parsed_once(_Phrases)


@kernel("PhraseTokenize", shape=VECTORS)
def phrase_tokenize(x: Array, model: Array) -> tuple[Array, ...]:
    splits, *tokens = columns(list(map(_phrases(model).tokens, x.ravel().tolist())), (object, np.int64))
    return *tokens, splits


@parsed_once
def _vocabulary(model: Table) -> tuple[list[bytes], bool]:
    require_detokenization(model.number(3, "?"))
    return model.texts(4), model.number(7, "?")


def _joined(phrases: list[bytes], parts_endings: bool) -> bytes:
    if not parts_endings:
        return b" ".join(phrases)
    text = b""
    for phrase in phrases:
        text += b" " + phrase if text and phrase not in _ENDINGS else phrase
    return text


@kernel("TFText>PhraseDetokenize", shape=VECTORS)
def phrase_detokenize(ids: Array, splits: Array, model: Array) -> Array:
    phrases, parts_endings = _vocabulary(model)
    require_ids(ids, len(phrases))
    return strings([_joined([phrases[i] for i in row], parts_endings) for row in rows_of(ids, splits)])
