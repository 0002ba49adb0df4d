"""Ops that make, fill, read and change lookup tables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError, NotFoundError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.state.handles import held
from flexdelegate.kernels.text.elements import raw, tensor, text_of
from flexdelegate.kernels.text.numbers import parse_numbers
from flexdelegate.kernels.text.tables import DenseTable, StaticTable, Table, table_of
from flexdelegate.kernels.values import Array, Shape, Value, plain, require_rank, strings
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType

# Nodes in a TFLite file have no names to share by.
_NAME_SHARING = ("use_node_name_sharing",)
_WHOLE_LINE, _LINE_NUMBER = -2, -1


def _table(
    create: Callable[[], Table],
    dtypes: tuple[DType, DType],
    container: str,
    name: str,
    context: KernelContext,
    state: dict[str, Any],
) -> Table:
    """The table of this name, or the node's own if it has no name."""
    if not name:
        return state.get("table") or state.setdefault("table", create())
    table = context.resources.find_or_create((container, "table", name), create)
    if table.dtypes != dtypes:
        raise InvalidArgumentError("table {!r} maps {} to {}, not {} to {}".format(name, *table.dtypes, *dtypes))
    return table


def _known(shape: Shape | None) -> Shape:
    if shape is None:
        raise InvalidArgumentError("value_shape must be known")
    return limits.checked_shape(shape, 8)


def hash_table(
    kind: type[Table],
    *,
    container: str,
    shared_name: str,
    key_dtype: DType,
    value_dtype: DType,
    context: KernelContext,
    state: dict[str, Any],
    value_shape: Shape | None = (),
) -> Table:
    dtypes = (key_dtype, value_dtype)
    return _table(lambda: kind(*dtypes, _known(value_shape)), dtypes, container, shared_name, context, state)


kernel("HashTableV2", ignores=_NAME_SHARING, effects=Effect.READS_STATE)(partial(hash_table, StaticTable))
kernel("MutableHashTableV2", "MutableHashTableOfTensorsV2", ignores=_NAME_SHARING, effects=Effect.READS_STATE)(
    partial(hash_table, Table)
)


@kernel("MutableDenseHashTableV2", ignores=_NAME_SHARING, effects=Effect.READS_STATE)
def dense_hash_table(
    empty_key: Array,
    deleted_key: Array,
    *,
    container: str,
    shared_name: str,
    value_dtype: DType,
    value_shape: Shape | None,
    initial_num_buckets: int,
    max_load_factor: float,
    context: KernelContext,
    state: dict[str, Any],
) -> Table:
    def create() -> Table:
        shape = _known(value_shape)
        return DenseTable(empty_key, deleted_key, value_dtype, shape, initial_num_buckets, max_load_factor)

    return _table(create, (DType.of(empty_key.dtype), value_dtype), container, shared_name, context, state)


@kernel("LookupTableFindV2", effects=Effect.READS_STATE)
def find(handle: Value, keys: Array, default: Array) -> Array:
    return table_of(handle).find(keys, default)


@kernel("LookupTableInsertV2", effects=Effect.WRITES_STATE)
def insert(handle: Value, keys: Array, values: Array) -> None:
    table_of(handle).insert(keys, values)


@kernel("LookupTableRemoveV2", effects=Effect.WRITES_STATE)
def remove(handle: Value, keys: Array) -> None:
    table_of(handle).remove(keys)


@kernel("LookupTableImportV2", effects=Effect.WRITES_STATE)
def load(handle: Value, keys: Array, values: Array) -> None:
    table_of(handle).load(keys, values)


@kernel("LookupTableExportV2", effects=Effect.READS_STATE)
def export(handle: Value, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    table = table_of(handle)
    if table.dtypes != (Tkeys, Tvalues):
        raise InvalidArgumentError("the table maps {} to {}, not {} to {}".format(*table.dtypes, Tkeys, Tvalues))
    return table.export()


@kernel("LookupTableSizeV2", effects=Effect.READS_STATE)
def size(handle: Value) -> Array:
    return np.array(len(table_of(handle).entries), np.int64)


def _static_table(handle: Value) -> StaticTable:
    if not isinstance(table := table_of(handle), StaticTable):
        raise InvalidArgumentError("only a static hash table can be initialized")
    return table


@kernel("InitializeTableV2", effects=Effect.WRITES_STATE)
def initialize(handle: Value, keys: Array, values: Array) -> None:
    require_rank(keys, 1, "keys")
    _static_table(handle).load(keys, values)


@kernel("InitializeTableFromDataset", effects=Effect.WRITES_STATE | Effect.CALLS)
def initialize_from_dataset(handle: Value, dataset: Value) -> None:
    from flexdelegate.kernels.data.dataset import Dataset

    table = _static_table(handle)
    if table.is_filled:
        return
    keys, values = [], []
    for found in held(dataset, Dataset):
        element = [*map(plain, found)]
        if [(part.shape, part.dtype) for part in element] != [((), table.key_dtype), ((), table.value_dtype)]:
            raise InvalidArgumentError("the dataset must hold pairs of a {} and a {} scalar".format(*table.dtypes))
        keys.append(element[0].item())
        values.append(element[1].item())
        limits.checked_length(len(keys))
    table.load(tensor(keys, table.key_dtype), tensor(values, table.value_dtype))


@kernel("InitializeTableFromTextFileV2", effects=Effect.READS_FILES | Effect.WRITES_STATE)
def initialize_from_text_file(
    handle: Value,
    filename: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
    context: KernelContext,
) -> None:
    table = _static_table(handle)
    if len(raw(delimiter)) != 1:
        raise InvalidArgumentError(f"delimiter must be one byte, not {delimiter!r}")
    if table.is_filled:
        return
    lines = _read_lines(context.files.check(text_of(filename, "filename")), vocab_size)
    keys, values = (
        _field(lines, index, raw(delimiter), dtype, offset)
        for index, dtype in zip((key_index, value_index), table.dtypes)
    )
    table.load(keys, values)


def _read_lines(path: str, count: int) -> list[bytes]:
    """The first `count` lines, or all for -1."""
    try:
        with open(path, "rb") as file:
            text = file.read()
    except OSError as error:
        raise NotFoundError(f"cannot read {path}: {error.strerror}") from None
    # Not splitlines: for TensorFlow a carriage return inside a line does not end it.
    lines = [line.removesuffix(b"\r") for line in text.split(b"\n")]
    if not lines[-1]:
        lines.pop()
    if count > len(lines):
        raise InvalidArgumentError(f"{path} has {len(lines)} lines, and vocab_size is {count}")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise InvalidArgumentError(f"line {lines.index(b'') + 1} of {path} is empty")
    return lines


def _field(lines: list[bytes], index: int, delimiter: bytes, dtype: DType, offset: int) -> Array:
    """One column of a vocabulary file."""
    if index == _LINE_NUMBER and dtype is DType.INT64:
        return np.arange(len(lines), dtype=np.int64) + offset
    if index >= 0:
        try:
            lines = [line.split(delimiter)[index] for line in lines]
        except IndexError:
            raise InvalidArgumentError(f"a line has fewer than {index + 1} columns") from None
    elif index != _WHOLE_LINE or dtype.dtype.kind not in "Oi":
        raise InvalidArgumentError(f"index {index} cannot give {dtype} keys or values")
    if dtype is DType.STRING:
        return strings(lines)
    numbers = parse_numbers(lines, dtype)
    # TensorFlow adds the offset to int32 columns, and to no others.
    return numbers + np.int32(offset) if dtype is DType.INT32 else numbers
