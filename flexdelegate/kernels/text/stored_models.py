"""The FlatBuffers and tries in which TensorFlow Text's fast tokenizers keep their models."""

from __future__ import annotations

import struct
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from flexdelegate.errors import DataLossError, InvalidArgumentError
from flexdelegate.kernels.values import Array

T = TypeVar("T")


def damaged(reason: str) -> DataLossError:
    return DataLossError(f"the tokenizer's model is damaged: {reason}")


def require_detokenization(is_supported: bool) -> None:
    if not is_supported:
        raise InvalidArgumentError("the tokenizer's model was built without support_detokenization=True")


class Table:
    """A FlatBuffer table, whose fields go by their place in the schema. The library's reader checks no bounds."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = self._target(pointer)
        layout = self._start - self._number(self._start, "i")
        self._offsets = self._array(layout, "<u2", self._number(layout, "H") // 2)[2:].tolist()

    def _require(self, start: int, size: int) -> None:
        if not 0 <= start <= len(self._data) - size:
            raise damaged(f"an offset points outside its {len(self._data)} bytes")

    def _number(self, start: int, code: str) -> Any:
        self._require(start, struct.calcsize(code))
        return struct.unpack_from(f"<{code}", self._data, start)[0]

    def _array(self, start: int, dtype: str, count: int) -> Array:
        self._require(start, np.dtype(dtype).itemsize * count)
        return np.frombuffer(self._data, dtype, count, start)

    def _target(self, pointer: int) -> int:
        return pointer + self._number(pointer, "I")

    def _vector(self, pointer: int, dtype: str) -> Array:
        start = self._target(pointer)
        return self._array(start + 4, dtype, self._number(start, "I"))

    def _place(self, field: int) -> int:
        if not self.has(field):
            raise damaged(f"it lacks field {field}")
        return self._start + self._offsets[field]

    def has(self, field: int) -> bool:
        return field < len(self._offsets) and self._offsets[field] != 0

    def number(self, field: int, code: str = "i", default: int = 0) -> Any:
        return self._number(self._place(field), code) if self.has(field) else default

    def vector(self, field: int, dtype: str) -> Array:
        return self._vector(self._place(field), dtype)

    def text(self, field: int) -> bytes:
        return self.vector(field, "u1").tobytes()

    def texts(self, field: int) -> list[bytes]:
        first = self._target(self._place(field)) + 4
        return [self._vector(first + 4 * i, "u1").tobytes() for i in range(len(self.vector(field, "<u4")))]

    def table(self, field: int) -> Table:
        return Table(self._data, self._place(field))


class Trie:
    """A double array in the layout of darts-clone. The root is node 0."""

    def __init__(self, units: Array) -> None:
        if not len(units):
            raise damaged("a trie is empty")
        bases = np.arange(len(units), dtype=np.uint32) ^ (units >> 10 << ((units & 0x200) >> 6))
        labels = units & 0x800000FF
        ends_key = units & 0x80000100 == 0x100
        # A unit with its top bit set holds a value, and is no node. Children lie in the block of their base.
        if len(units) % 256 or units[0] >> 31 or (bases[labels < 256] >= len(units)).any():
            raise damaged("a trie points outside itself")
        values = np.full(len(units), -1, np.int32)
        values[ends_key] = units[bases[ends_key]] & 0x7FFFFFFF
        self.size, self.values = len(units), values[ends_key]
        self._bases, self._labels, self._values = bases.data, labels.data, values.data

    def has_node(self, node: int) -> bool:
        return node < self.size and self._labels[node] < 256

    def matches(self, text: bytes, start: int = 0, node: int = 0) -> list[tuple[int, int, int]]:
        """For each key that the text has at `start`, shortest first: where it ends, its value and its node."""
        bases, labels, values = self._bases, self._labels, self._values
        found = []
        for position in range(start, len(text)):
            node = bases[node] ^ text[position]
            if labels[node] != text[position]:
                break
            if values[node] >= 0:
                found.append((position + 1, values[node], node))
        return found


def parsed_once(parse: Callable[[Table], T]) -> Callable[[Array], T]:
    """A model is an input of its op. A constant one is the same read-only array on every call, so it is not reread."""
    by_content = lru_cache(4)(lambda data: parse(Table(data)))
    by_identity: dict[int, T] = {}

    def parsed(model: Array) -> T:
        if (found := by_identity.get(id(model))) is None:
            found = by_content(model.tobytes())
            if not model.flags.writeable:
                by_identity[id(model)] = found
                weakref.finalize(model, by_identity.pop, id(model), None)
        return found

    return parsed
