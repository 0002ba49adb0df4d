"""The sorted table under both checkpoint formats: LevelDB's layout, uncompressed.

Data blocks, an empty metaindex block and an index block each end in a type byte and a checksum. A footer locates the
last two.
"""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import google_crc32c
from google.protobuf.message import DecodeError

from flexdelegate.errors import DataLossError, UnimplementedError
from flexdelegate.kernels.files.disk import Source

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_SIZE = 48
_TRAILER_SIZE = 5
_BLOCK_SIZE = 16 << 10
# TensorFlow stores every 16th key whole, so its keys expand 16 times at most.
_MAX_KEY_EXPANSION = 64


def checksum(*parts: bytes) -> int:
    """CRC-32C, masked as LevelDB masks it."""
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varints(numbers: Iterable[int]) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def read_varints(content: bytes, position: int, count: int, path: str) -> tuple[list[int], int]:
    """`count` numbers, and the position after them."""
    numbers: list[int] = []
    number = shift = 0
    while len(numbers) < count:
        if position >= len(content) or shift > 63:
            raise damaged(path, "a number is cut short")
        byte = content[position]
        position += 1
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return numbers, position


def damaged(path: str, why: str) -> DataLossError:
    return DataLossError(f"checkpoint file {path!r} is damaged: {why}")


def write_table(file: BinaryIO, entries: Iterable[tuple[bytes, bytes]]) -> None:
    """Write entries, whose keys must ascend, to an empty file."""
    index, block, size = [], [], 0
    for key, value in entries:
        block.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_SIZE:
            index.append((key, _write_block(file, block)))
            block, size = [], 0
    if block:
        index.append((block[-1][0], _write_block(file, block)))
    handles = _write_block(file, []) + _write_block(file, index)
    file.write(handles.ljust(_FOOTER_SIZE - len(_MAGIC), b"\0") + _MAGIC)


def _write_block(file: BinaryIO, entries: Sequence[tuple[bytes, bytes]]) -> bytes:
    """Write a block in which every key is whole, and return its handle."""
    parts, restarts, size = [], [], 0
    for key, value in entries:
        head = varints([0, len(key), len(value)]) + key
        parts += [head, value]
        restarts.append(size)
        size += len(head) + len(value)
    restarts = restarts or [0]
    parts.append(struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts)))
    handle = varints([file.tell(), size + len(parts[-1])])
    file.writelines([*parts, struct.pack("<BI", 0, checksum(*parts, b"\0"))])
    return handle


class Table:
    """Reads a block when one of its keys is first wanted, so that restoring one tensor does not read all the others."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.path = path = source.path
        footer = source.read(source.size - _FOOTER_SIZE, _FOOTER_SIZE) if source.size >= _FOOTER_SIZE else b""
        if not footer.endswith(_MAGIC):
            raise DataLossError(f"{path!r} is not a checkpoint file, or is cut short")
        handles, _ = read_varints(footer, 0, 4, path)
        self._read_block(*handles[:2])
        index = self._read_block(*handles[2:])
        self._last_keys = list(index)
        self._handles = [read_varints(handle, 0, 2, path)[0] for handle in index.values()]
        if any(sum(before) > after[0] for before, after in zip(self._handles, self._handles[1:])):
            raise damaged(path, "its blocks overlap")
        self._blocks: dict[int, dict[bytes, bytes]] = {}

    def get(self, key: bytes, kind: Any) -> Any:
        """The message under a key, or None."""
        number = bisect_left(self._last_keys, key)
        value = self._block(number).get(key) if number < len(self._handles) else None
        try:
            return None if value is None else kind.FromString(value)
        except DecodeError:
            raise damaged(self.path, f"entry {key!r} cannot be parsed") from None

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        for number in range(len(self._handles)):
            yield from self._block(number).items()

    def _block(self, number: int) -> dict[bytes, bytes]:
        if number not in self._blocks:
            self._blocks[number] = self._read_block(*self._handles[number])
        return self._blocks[number]

    def _read_block(self, offset: int, size: int) -> dict[bytes, bytes]:
        block = self._source.read(offset, size)
        trailer = self._source.read(offset + size, _TRAILER_SIZE)
        if checksum(block, trailer[:1]) != int.from_bytes(trailer[1:], "little"):
            raise damaged(self.path, f"the checksum of the block at offset {offset} is wrong")
        if trailer[0]:
            raise UnimplementedError(f"checkpoint file {self.path!r} is compressed, which TensorFlow's are not")
        end = size - 4 * (int.from_bytes(block[-4:], "little") + 1)
        entries, key, position, key_room = {}, b"", 0, _MAX_KEY_EXPANSION * size
        while position < end:
            (shared, new, length), start = read_varints(block, position, 3, self.path)
            key_room -= shared + new
            if shared > len(key) or key_room < 0:
                break
            key = key[:shared] + block[start : start + new]
            position = start + new + length
            entries[key] = block[start + new : position]
        if position != end:
            raise damaged(self.path, f"the block at offset {offset} is malformed")
        return entries
