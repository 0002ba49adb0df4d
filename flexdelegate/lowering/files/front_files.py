"""The vocabularies and tokenizer models in a front end, as files for the app."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from flexdelegate.kernels.text.elements import raw
from flexdelegate.kernels.text.stored_models import Table, Trie
from flexdelegate.lowering.rules.text.tables import constant_tables, table_name
from flexdelegate.models import flex_ops
from subgraphs import Model, Operator, Tensor

_MOST_LINES_PER_WORD = 4


class FrontFiles:
    def __init__(self, model: Model) -> None:
        self._tables = constant_tables(model)
        self.contents: dict[str, bytes] = {}

    def add(self, stem: str, extension: str, content: bytes) -> str:
        """Its name. Equal files are one."""
        name, number = f"{stem}.{extension}", 1
        while self.contents.setdefault(name, content) != content:
            number += 1
            name = f"{stem}_{number}.{extension}"
        return name

    def of_handle(self, handle: Tensor) -> str:
        """Words for the table or the tokenizer, which name its file."""
        op = handle.producer
        if op and op.name == "FlexSentencepieceOp":
            return self.add("sentencepiece", "model", raw(flex_ops.node_of(op).attrs["model"]))
        if entries := self._tables.get(table_name(op)):
            return self._vocabulary(dict(zip(entries.keys.tolist(), entries.values.tolist())))
        return "a table that the model fills as it runs"

    def of_fast_wordpiece(self, op: Operator) -> tuple[str, dict[str, Any]]:
        """Words for its vocabulary, and its settings. The trie lacks pieces that no text can give, such as [CLS]."""
        model = Table(op.inputs[1].array().tobytes())
        unknown, unknown_id = model.text(6), model.number(7)
        ids = {piece: value >> 8 & 0x3FFFFF for piece, value in _Keys(model.vector(0, "<u4")).values_by_key().items()}
        # Punctuation that is not in the vocabulary is in the trie too, with the id of the unknown token.
        ids = {piece: number for piece, number in ids.items() if number != unknown_id} | {unknown: unknown_id}
        settings = {
            "suffix_indicator": model.text(5),
            "unknown_token": unknown,
            "max_bytes_per_word": model.number(4),
            "first_splits_at_spaces_and_punctuation": bool(model.number(10, "?")),
        }
        return self._vocabulary(ids), settings

    def _vocabulary(self, table: Mapping[Any, Any]) -> str:
        if (lines := _lines(table)) is not None:
            name = self.add("vocabulary", "txt", b"".join(line + b"\n" for line in lines))
            return f"{name} (an entry's id is its line number, from 0)"
        entries = {plain(key): plain(value) for key, value in table.items()}
        return self.add("vocabulary", "json", json.dumps(entries, indent=0).encode())


def plain(value: Any) -> Any:
    """With text for bytes."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _lines(table: Mapping[Any, Any]) -> list[bytes] | None:
    """Each word on the line of its id, if that loses nothing. An id that no word has is a blank line."""
    words = {number: word for word, number in table.items()}
    for word, number in table.items():
        if type(word) is not bytes or word.splitlines() != [word] or type(number) is not int or number < 0:
            return None
    if len(words) < len(table) or max(words, default=0) > len(words) * _MOST_LINES_PER_WORD:
        return None
    return [words.get(number, b"") for number in range(max(words, default=-1) + 1)]


class _Keys(Trie):
    def values_by_key(self) -> dict[bytes, int]:
        children: dict[int, list[int]] = {}
        for node in range(1, self.size):
            if 0 < self._labels[node] < 256:
                children.setdefault(node ^ self._labels[node], []).append(node)
        found, pending = {}, [(0, b"")]
        while pending:
            node, key = pending.pop()
            if self._values[node] >= 0:
                found[key] = self._values[node]
            pending += [(child, key + bytes([self._labels[child]])) for child in children.pop(self._bases[node], ())]
        return found
