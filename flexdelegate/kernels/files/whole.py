"""Whole files, and the names of shards."""

from __future__ import annotations

from typing import Any

from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.files import disk
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.ops.effects import Effect


def _scalars(**inputs: Array) -> tuple[Any, ...]:
    for name, value in inputs.items():
        require_rank(value, 0, name)
    return tuple(value.item() for value in inputs.values())


@kernel("ReadFile", shape=SCALAR, effects=Effect.READS_FILES)
def read_file(filename: Array, *, context: KernelContext) -> bytes:
    with disk.reading(context.files.check(*_scalars(filename=filename))) as source:
        return source.read(0, source.size)


@kernel("WriteFile", effects=Effect.WRITES_FILES | Effect.WRITES_STATE)
def write_file(filename: Array, contents: Array, *, context: KernelContext) -> None:
    path, content = _scalars(filename=filename, contents=contents)
    with disk.replacing(context.files.check(path), make_folders=True) as file:
        file.write(content)


@kernel("ShardedFilename", shape=SCALAR)
def sharded_filename(basename: Array, shard: Array, num_shards: Array) -> bytes:
    return b"%b-%05d-of-%05d" % _scalars(basename=basename, shard=shard, num_shards=num_shards)


@kernel("ShardedFilespec", shape=SCALAR)
def sharded_filespec(basename: Array, num_shards: Array) -> bytes:
    return b"%b-?????-of-%05d" % _scalars(basename=basename, num_shards=num_shards)
