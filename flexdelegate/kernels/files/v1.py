"""V1 checkpoints: one table, whose empty key lists the tensors and whose other keys each hold a slice."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from flexdelegate.kernels.file_policy import FilePolicy
from flexdelegate.kernels.files import disk, slices
from flexdelegate.kernels.files.slices import Extents, Piece, Stored, quoted
from flexdelegate.kernels.files.table import Table, damaged, write_table
from flexdelegate.kernels.values import Array, Shape, strings
from flexdelegate.protos.checkpoint import MESSAGES
from flexdelegate.protos.convert import shape_from_proto, shape_to_proto, value_field
from flexdelegate.protos.dtypes import DType

_MAX_MESSAGE_BYTES = (1 << 31) - 1


def save(files: FilePolicy, path: bytes, pieces: Sequence[Piece]) -> None:
    real = files.check(path, checkpoint=True)
    header = MESSAGES.SavedTensorSlices(meta={"versions": {"producer": slices.FORMAT_VERSION}})
    listed: dict[bytes, Any] = {}
    for piece in pieces:
        if piece.values.nbytes > _MAX_MESSAGE_BYTES:
            raise UnimplementedError(f"tensor {quoted(piece.name)} is over 2 GiB, which only SaveV2 can write")
        if piece.name not in listed:
            shape = shape_to_proto(piece.shape)
            listed[piece.name] = header.meta.tensor.add(name=piece.name, shape=shape, type=piece.dtype)
        listed[piece.name].slice.add(**slices.extents_to_proto(piece.extents))
    by_key = {slices.slice_key(piece.name, piece.extents): piece for piece in pieces}

    def entries() -> Iterator[tuple[bytes, bytes]]:
        yield b"", header.SerializeToString()
        for key in sorted(by_key):
            yield key, _encode(by_key[key])

    with disk.replacing(real, make_folders=False) as file:
        write_table(file, entries())


def _encode(piece: Piece) -> bytes:
    field, values = value_field(piece.dtype), piece.values
    if field == "half_val":
        values = values.view(np.uint16)
    content = values.tobytes() if values.dtype.kind in "fcb" else values.ravel().tolist()
    saved = {"name": piece.name, "slice": slices.extents_to_proto(piece.extents), "data": {field: content}}
    return MESSAGES.SavedTensorSlices(data=saved).SerializeToString()


def _load(table: Table, name: bytes, dtype: DType, extents: Extents, shape: Shape) -> Array:
    entry = table.get(slices.slice_key(name, extents), MESSAGES.SavedTensorSlices)
    field = value_field(dtype)
    content: Any = () if entry is None else getattr(entry.data.data, field)
    is_raw = isinstance(content, bytes)
    if entry is None or len(content) != math.prod(shape) * (dtype.dtype.itemsize if is_raw else 1):
        raise damaged(table.path, f"the values of tensor {quoted(name)} do not fill shape {list(shape)}")
    if is_raw:
        return np.frombuffer(content, dtype).reshape(shape)
    if dtype is DType.STRING:
        return strings(list(content), shape)
    numbers = np.array(list(content), np.uint64 if field == "uint64_val" else np.int64)
    return (numbers.astype(np.uint16).view(dtype) if field == "half_val" else numbers.astype(dtype)).reshape(shape)


@contextmanager
def opened(files: FilePolicy, pattern: bytes) -> Iterator[Callable[[bytes], Stored]]:
    """A function that finds a tensor by name in the files that match a glob."""
    paths = files.matches(pattern)
    if not paths:
        raise NotFoundError(f"there is no checkpoint at {quoted(pattern)}")
    listed: dict[bytes, list[tuple[Table, Any]]] = {}

    def find(name: bytes) -> Stored:
        if name not in listed:
            raise NotFoundError(f"checkpoint {quoted(pattern)} has no tensor {quoted(name)}")
        kinds = {(slices.stored_dtype(meta.type), shape_from_proto(meta.shape) or ()) for _, meta in listed[name]}
        if len(kinds) > 1:
            raise InvalidArgumentError(f"the files of {quoted(pattern)} differ on the type or shape of {quoted(name)}")
        stored = Stored(*kinds.pop(), [])
        for table, meta in listed[name]:
            for extents in map(slices.extents_from_proto, meta.slice):
                stored.slices.append((extents, partial(_load, table, name, stored.dtype, extents)))
        return stored

    with ExitStack() as stack:
        for path in paths:
            table = Table(stack.enter_context(disk.reading(path)))
            header = table.get(b"", MESSAGES.SavedTensorSlices)
            if header is None or not header.HasField("meta"):
                raise damaged(path, "it lists no tensors; if it is the index of a V2 checkpoint, use RestoreV2")
            slices.check_version(header.meta.versions, path)
            for meta in header.meta.tensor:
                listed.setdefault(meta.name, []).append((table, meta))
        yield find
