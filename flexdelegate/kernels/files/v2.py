"""V2 checkpoints: the table `<prefix>.index`, whose entries point into `<prefix>.data-<shard>-of-<count>`."""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, BinaryIO

import numpy as np

from flexdelegate.errors import DataLossError, InvalidArgumentError, NotFoundError, UnimplementedError
from flexdelegate.kernels.file_policy import FilePolicy
from flexdelegate.kernels.files import disk, slices
from flexdelegate.kernels.files.slices import WHOLE, Piece, Stored, quoted
from flexdelegate.kernels.files.table import Table, checksum, damaged, read_varints, varints, write_table
from flexdelegate.kernels.values import Array, Shape, strings
from flexdelegate.protos.checkpoint import MESSAGES
from flexdelegate.protos.convert import shape_from_proto, shape_to_proto
from flexdelegate.protos.dtypes import DType

Entries = dict[bytes, Any]
"""A BundleEntryProto for each key. One that lists slices has no data of its own."""

_MAX_SHARDS = 99_998


class Bundle:
    """The files that a prefix stands for."""

    def __init__(self, files: FilePolicy, prefix: bytes) -> None:
        if not prefix:
            raise InvalidArgumentError("the checkpoint prefix is empty")
        self.files = files
        self.prefix = prefix
        self.index = files.check(prefix + b".index", checkpoint=True)

    def data(self, shard: int, count: int) -> str:
        if not 0 <= shard < count:
            raise damaged(self.index, f"it names shard {shard} of {count}")
        return self.files.check(b"%b.data-%05d-of-%05d" % (self.prefix, shard, count), checkpoint=True)

    def read_index(self) -> tuple[int, Entries]:
        """The number of shards, and every entry."""
        with disk.reading(self.index) as source:
            table = Table(source)
            count = _shard_count(table)
            entries = {key: table.get(key, MESSAGES.BundleEntryProto) for key, _ in table.items() if key}
        if any(entry is None for entry in entries.values()):
            raise damaged(self.index, "its keys are out of order")
        return count, entries

    def shards(self, count: int, entries: Entries) -> dict[int, str]:
        used = {entry.shard_id for entry in entries.values() if not entry.slices}
        return {shard: self.data(shard, count) for shard in sorted(used)}

    def set_aside(self, new_count: int) -> dict[str, str]:
        """Keep the present checkpoint readable while data files for `new_count` shards are put in place.

        Two renames cannot be one atomic step. So if the names would clash, the old data gets second names, for one more
        shard, and the index is switched to those. Returns where each old data file is now.
        """
        try:
            count, entries = self.read_index()
            shards = self.shards(count, entries)
        except (NotFoundError, DataLossError, UnimplementedError):
            return {}
        places = {path: path for path in shards.values()}
        if count == new_count and all(map(os.path.isfile, places)):
            places = {path: self.data(shard, count + 1) for shard, path in shards.items()}
            for path, second_name in places.items():
                _link(path, second_name)
            with disk.replacing(self.index, make_folders=False) as file:
                _write_index(file, count + 1, entries)
        return places


def _shard_count(table: Table) -> int:
    header = table.get(b"", MESSAGES.BundleHeaderProto)
    if header is None or not 0 < header.num_shards <= _MAX_SHARDS:
        raise damaged(table.path, "it has no valid V2 header")
    if header.endianness:
        raise UnimplementedError(f"checkpoint file {table.path!r} was written on a big-endian machine")
    slices.check_version(header.version, table.path)
    return header.num_shards


def _write_index(file: BinaryIO, count: int, entries: Entries) -> None:
    header = MESSAGES.BundleHeaderProto(num_shards=count, version={"producer": slices.FORMAT_VERSION})
    write_table(file, sorted((key, entry.SerializeToString()) for key, entry in (entries | {b"": header}).items()))
    file.flush()


def _link(source: str, target: str) -> None:
    with disk.reporting("write", target):
        with suppress(FileNotFoundError):
            os.unlink(target)
        try:
            os.link(source, target)
        except OSError:  # The file system has no hard links, or the two are on different ones.
            with open(source, "rb") as old, disk.replacing(target, make_folders=False) as new:
                shutil.copyfileobj(old, new)


def _remove(paths: Iterable[str]) -> None:
    """The new checkpoint is complete by now, so a file that will not go is no failure."""
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


def _add(entries: Entries, key: bytes, entry: Any) -> None:
    """Only the lists of slices of one tensor may share a key."""
    if key not in entries:
        entries[key] = entry
        return
    first = entries[key]
    if not (first.slices and entry.slices):
        raise InvalidArgumentError(f"tensor {quoted(key)} would be in the checkpoint twice")
    if first.dtype != entry.dtype or first.shape != entry.shape:
        raise InvalidArgumentError(f"the slices of tensor {quoted(key)} differ on its type or shape")
    first.slices.extend(entry.slices)


def save(files: FilePolicy, prefix: bytes, pieces: Sequence[Piece]) -> None:
    if not all(piece.name for piece in pieces):
        raise InvalidArgumentError("a tensor has an empty name, which is the key of the checkpoint's header")
    bundle = Bundle(files, prefix)
    data_path = bundle.data(0, 1)
    entries: Entries = {}
    # The data file takes its place first, and the index last: until then the old checkpoint is the one that is read.
    with disk.replacing(bundle.index, make_folders=True) as index, disk.replacing(data_path, make_folders=True) as data:
        for key, dtype, shape, extents, values in pieces:
            entry = partial(MESSAGES.BundleEntryProto, dtype=dtype)
            if values.shape != shape:
                _add(entries, key, entry(shape=shape_to_proto(shape), slices=[slices.extents_to_proto(extents)]))
                key = slices.slice_key(key, extents)
            content, crc = _encode(values)
            place = {"offset": data.tell(), "size": len(content), "crc32c": crc}
            _add(entries, key, entry(shape=shape_to_proto(values.shape), **place))
            data.write(content)
        data.flush()
        _write_index(index, 1, entries)
        old = bundle.set_aside(1)
    _remove({*old.values()} - {data_path})


def _encode(values: Array) -> tuple[bytes, int]:
    """A tensor's bytes in the data file, and its checksum."""
    if not values.dtype.hasobject:
        content = values.tobytes()
        return content, checksum(content)
    items = values.ravel().tolist()
    lengths = [len(item) for item in items]
    # Lengths are stored as varints, but summed as 32-bit numbers.
    fixed = np.array(lengths, "<u4").tobytes()
    rest = b"".join([checksum(fixed).to_bytes(4, "little"), *items])
    return varints(lengths) + rest, checksum(fixed, rest)


def _decode(content: bytes, entry: Any, dtype: DType, shape: Shape, path: str) -> Array | None:
    """None if the bytes do not match the entry's shape and checksum."""
    count = math.prod(shape)
    if dtype is not DType.STRING:
        is_sound = len(content) == count * dtype.dtype.itemsize and checksum(content) == entry.crc32c
        return np.frombuffer(content, dtype).reshape(shape) if is_sound else None
    lengths, start = read_varints(content, 0, count, path)
    bounds = list(accumulate(lengths, initial=start + 4))
    if bounds[-1] != len(content) or checksum(np.array(lengths, "<u4").tobytes(), content[start:]) != entry.crc32c:
        return None
    return strings([content[begin:end] for begin, end in pairwise(bounds)], shape)


@contextmanager
def opened(bundle: Bundle) -> Iterator[Callable[[bytes], Stored]]:
    """A function that finds a tensor by name."""
    with ExitStack() as stack:
        table = Table(stack.enter_context(disk.reading(bundle.index)))
        count = _shard_count(table)
        sources: dict[int, disk.Source] = {}

        def load(name: bytes, key: bytes, dtype: DType, shape: Shape) -> Array:
            entry = table.get(key, MESSAGES.BundleEntryProto)
            if entry is None:
                raise damaged(table.path, f"a slice of tensor {quoted(name)} is missing")
            if entry.shard_id not in sources:
                sources[entry.shard_id] = stack.enter_context(disk.reading(bundle.data(entry.shard_id, count)))
            source = sources[entry.shard_id]
            values = _decode(source.read(entry.offset, entry.size), entry, dtype, shape, source.path)
            if values is None:
                raise damaged(source.path, f"the checksum or size of tensor {quoted(name)} is wrong")
            return values

        def find(name: bytes) -> Stored:
            entry = table.get(name, MESSAGES.BundleEntryProto) if name else None
            if entry is None:
                raise NotFoundError(f"checkpoint {quoted(bundle.prefix)} has no tensor {quoted(name)}")
            dtype, shape = slices.stored_dtype(entry.dtype), shape_from_proto(entry.shape) or ()
            keys = [(part, slices.slice_key(name, part)) for part in map(slices.extents_from_proto, entry.slices)]
            keys = keys or [((WHOLE,) * len(shape), name)]
            return Stored(dtype, shape, [(extents, partial(load, name, key, dtype)) for extents, key in keys])

        yield find


def merge(parts: Sequence[Bundle], target: Bundle) -> None:
    """Join checkpoints into one. The parts are removed only once it is complete."""
    merged: Entries = {}
    sources: list[str] = []
    for part in parts:
        count, entries = part.read_index()
        shards = part.shards(count, entries)
        numbers = {shard: len(sources) + offset for offset, shard in enumerate(shards)}
        sources += shards.values()
        for key, entry in entries.items():
            entry.shard_id = 0 if entry.slices else numbers[entry.shard_id]
            _add(merged, key, entry)
    if missing := [path for path in sources if not os.path.isfile(path)]:
        raise NotFoundError(f"checkpoint file {missing[0]!r} does not exist")
    count = max(len(sources), 1)
    targets = [target.data(shard, count) for shard in range(len(sources))]
    with disk.replacing(target.index, make_folders=True) as index:
        _write_index(index, count, merged)
        old = target.set_aside(count)
        for source, path in zip(sources, targets):
            _link(old.get(source, source), path)
    _remove({*old.values(), *sources, *(part.index for part in parts)} - {*targets, target.index})
