"""FlatBuffer tables by field number. The generated object API is too slow for tensors and operators."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Sequence
from typing import Any

Content = bytes | mmap.mmap

_U32 = struct.Struct("<I")
_I32 = struct.Struct("<i")


class Table:
    """A table in a buffer. A read outside the buffer raises `struct.error`."""

    __slots__ = ("data", "fields", "position")

    def __init__(self, data: Content, position: int) -> None:
        vtable = position - _I32.unpack_from(data, position)[0]
        if vtable < 0:
            raise struct.error("a table starts before the file")
        count = max(struct.unpack_from("<H", data, vtable)[0] // 2 - 2, 0)
        self.data, self.position = data, position
        self.fields = struct.unpack_from(f"<{count}H", data, vtable + 4)

    def number(self, field: int, code: str, default: int = 0) -> int:
        if field >= len(self.fields) or not self.fields[field]:
            return default
        return struct.unpack_from(code, self.data, self.position + self.fields[field])[0]

    def target(self, field: int) -> int:
        """The position that an offset field points to, or 0."""
        if field >= len(self.fields) or not self.fields[field]:
            return 0
        at = self.position + self.fields[field]
        return at + _U32.unpack_from(self.data, at)[0]

    def ints(self, field: int) -> tuple[int, ...]:
        at = self.target(field)
        return struct.unpack_from(f"<{_U32.unpack_from(self.data, at)[0]}i", self.data, at + 4) if at else ()

    def view(self, field: int) -> memoryview:
        at = self.target(field)
        return self.span(at + 4, _U32.unpack_from(self.data, at)[0]) if at else memoryview(b"")

    def span(self, start: int, size: int) -> memoryview:
        if start + size > len(self.data):
            raise struct.error("data runs past the end of the file")
        return memoryview(self.data)[start : start + size]

    def text(self, field: int) -> str:
        return str(self.view(field), "utf-8", "surrogateescape")

    def tables(self, field: int) -> list[Table]:
        first = self.target(field) + 4
        return [Table(self.data, first + 4 * i + offset) for i, offset in enumerate(self.ints(field))]


class Offset(int):
    """Where an object starts, counted back from the end of the buffer."""


class Buffer:
    """Builds back to front from chunks, so that large data is copied once, when the chunks are joined."""

    def __init__(self) -> None:
        self._chunks: list[Any] = []
        self._size = 0
        self._known: dict[Any, Offset] = {}

    def _add(self, chunk: Any) -> Offset:
        self._chunks.append(chunk)
        self._size += len(chunk)
        return Offset(self._size)

    def aligned(self, data: Any, alignment: int, terminator: int = 0) -> Offset:
        self._add(bytes(terminator + -(self._size + len(data) + terminator) % alignment))
        return self._add(data)

    def bytes(self, data: Any, alignment: int = 4) -> Offset:
        self.aligned(data, alignment, terminator=1)
        return self._add(_U32.pack(len(data)))

    def text(self, text: str) -> Offset:
        if text not in self._known:
            self._known[text] = self.bytes(text.encode(errors="surrogateescape"))
        return self._known[text]

    def ints(self, values: tuple[int, ...]) -> Offset:
        if values not in self._known:
            self._known[values] = self._add(struct.pack(f"<{len(values) + 1}i", len(values), *values))
        return self._known[values]

    def tables(self, tables: Sequence[Offset]) -> Offset:
        first = self._size + 4 * len(tables)
        offsets = [first - 4 * i - table for i, table in enumerate(tables)]
        return self._add(struct.pack(f"<{len(tables) + 1}I", len(tables), *offsets))

    def table(self, *fields: int | None) -> Offset:
        """A table whose fields each fit four bytes. None leaves a field out."""
        present = [value for value in fields if value is not None]
        vtable = self._vtable(tuple([0 if value is None else 4 for value in fields]))
        start = self._size + 4 + 4 * len(present)
        slots = [start - 4 * i - value if type(value) is Offset else value for i, value in enumerate(present, 1)]
        return self._add(struct.pack(f"<{len(slots) + 1}i", vtable - start, *slots))

    def wide_table(self, *fields: int | None) -> Offset:
        """A table of 64-bit numbers."""
        present = [value for value in fields if value is not None]
        vtable = self._vtable(tuple([0 if value is None else 8 for value in fields]))
        start = self.aligned(struct.pack(f"<{len(present)}Q", *present), 8) + 4
        return self._add(_I32.pack(vtable - start))

    def _vtable(self, widths: tuple[int, ...]) -> Offset:
        key = ("vtable", widths)
        if key not in self._known:
            places = [4 + sum(widths[:i]) if width else 0 for i, width in enumerate(widths)]
            packed = struct.pack(f"<{len(widths) + 2}H", 4 + 2 * len(widths), 4 + sum(widths), *places)
            self._known[key] = self.aligned(packed, 4)
        return self._known[key]

    def embed(self, finished: Any) -> Offset:
        """The root table of another finished buffer. Offsets are relative, so it can be placed anywhere."""
        return Offset(self.aligned(finished, 16) - _U32.unpack_from(finished)[0])

    def finish(self, root: Offset, identifier: Any) -> list[Any]:
        self._add(bytes(-(self._size + 8) % 16))
        self._add(_U32.pack(self._size + 8 - root) + identifier)
        return self._chunks[::-1]
