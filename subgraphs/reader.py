"""From a .tflite file to objects. Field numbers are those of the schema's tables."""

from __future__ import annotations

import io
import math
import mmap
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from subgraphs import schema
from subgraphs.graph import Operator, Subgraph, Tensor, numpy_dtype
from subgraphs.model import FormatError, Model, Signature
from subgraphs.tables import Content, Table

T = TypeVar("T")
MAX_ARCHIVE_BYTES = 1 << 30
_UNSIZED = ("string", "resource", "variant", "int4", "uint4", "int2")


def read_model(data: Content) -> Model:
    """The caller must look at the result's `unsupported`."""
    if data[4:8] != b"TFL3":
        raise FormatError("the TFL3 identifier is missing")
    try:
        return _Reader(data).model()
    except FormatError:
        raise
    except (struct.error, ValueError, TypeError, IndexError, OverflowError) as error:
        # The generated readers raise all of these for a bad offset.
        raise FormatError("it is cut short or damaged: an offset points outside the file") from error


def _at(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise FormatError(f"it is damaged: there is no {what} {index}")
    return items[index]


def _named(names: dict[int, str], number: int, what: str) -> str:
    if number not in names:
        raise FormatError(f"{what} {number} is unknown: the file is damaged, or newer than ai-edge-litert")
    return names[number]


class _Reader:
    def __init__(self, data: Content) -> None:
        self.data = data
        self.unsupported: str | None = None
        self.root = Table(data, int.from_bytes(data[:4], "little"))
        self.buffers = [self._buffer(table) for table in self.root.tables(4)]
        self.codes = [self._code(table) for table in self.root.tables(1)]
        self.graphs: list[Subgraph] = []
        self.budget = len(data)

    def model(self) -> Model:
        root = self.root
        if (version := root.number(0, "<I")) != 3:
            raise FormatError(f"its schema version is {version}, not 3")
        if root.ints(9):
            self.unsupported = "it keeps its weights in external files, which is not supported"
        self._check_fields(root, "Model")
        tables = root.tables(2)
        if not tables:
            raise FormatError("it has no subgraph")
        self.graphs = [Subgraph(table.text(4)) for table in tables]
        tensors = [self._fill(graph, table) for graph, table in zip(self.graphs, tables)]
        signatures = {}
        for table in root.tables(7):
            index = table.number(4, "<I")
            graph = _at(self.graphs, index, "subgraph")
            inputs, outputs = (
                {entry.text(0): _at(tensors[index], entry.number(1, "<I"), "tensor") for entry in table.tables(side)}
                for side in (0, 1)
            )
            if not set(inputs.values()) <= set(graph.inputs):
                raise FormatError("it is damaged: a signature's input is not an input of its subgraph")
            signatures[table.text(2)] = Signature(graph, inputs, outputs)
        metadata = {t.text(0): bytes(_at(self.buffers, t.number(1, "<I"), "buffer")) for t in root.tables(6)}
        for name in metadata.keys() & schema.BUFFER_METADATA:
            self.unsupported = f"it has {name} metadata, which is not supported"
        ops, files = [list(graph.ops) for graph in self.graphs], _appended_files(self.data)
        return Model(self.graphs, signatures, metadata, files, root.text(3), ops, self.unsupported)

    def _check_fields(self, table: Table, name: str, known: Any = None) -> None:
        """A field that we cannot write back would be lost without a word, and one that holds an index would rot."""
        slots = schema.slots(name)
        is_unknown = any(table.fields[len(slots) :])
        if known is not None and len(vars(known)) < len(slots):  # The installed schema is older than our list.
            unread = [slot != "-" and not hasattr(known, slot.partition(":")[0]) for slot in slots]
            is_unknown |= any(at and lost for at, lost in zip(table.fields, unread))
        if is_unknown:
            self.unsupported = f"a {name} has a field that is unknown: the file is damaged, or uses a newer schema"

    def _buffer(self, table: Table) -> memoryview:
        offset = table.number(1, "<Q")
        return table.span(offset, table.number(2, "<Q")) if offset > 1 else table.view(0)

    def _code(self, table: Table) -> tuple[str, bool, int]:
        number = max(table.number(0, "<b"), table.number(3, "<i"))
        name = table.text(1) if number == schema.CUSTOM else _named(schema.OP_NAMES, number, "builtin op")
        return name, number == schema.CUSTOM, table.number(2, "<i", 1)

    def _spend(self, count: int) -> None:
        """Tables can be shared, so a small file could list billions of objects. A real one has fewer than bytes."""
        self.budget -= count
        if self.budget < 0:
            raise FormatError("it is damaged: it lists more objects than it has bytes")

    def _fill(self, graph: Subgraph, table: Table) -> list[Tensor]:
        self._check_fields(table, "SubGraph")
        tensors = [self._tensor(entry, index) for index, entry in enumerate(table.tables(0))]
        for quantization in [tensor.quantization for tensor in tensors if tensor.quantization]:
            for name in schema.references_in_quantization(quantization):
                index = getattr(quantization.details, name)
                setattr(quantization.details, name, None if index == -1 else _at(tensors, index, "tensor"))
        graph.inputs = [_at(tensors, index, "tensor") for index in table.ints(1)]
        graph.outputs = [_at(tensors, index, "tensor") for index in table.ints(2)]
        for entry in table.tables(3):
            graph.append(self._operator(entry, tensors))
        used, inputs = set(graph.tensors()), set(graph.inputs)
        graph.unused = [tensor for tensor in tensors if tensor not in used]
        for tensor in tensors:
            # A constant with no elements has no buffer to tell it by.
            if not tensor.producer and tensor not in inputs and tensor.is_static and 0 in (tensor.shape or ()):
                tensor.data = tensor.data or memoryview(b"")
        return tensors

    def _tensor(self, table: Table, index: int) -> Tensor:
        self._check_fields(table, "Tensor")
        dtype = _named(schema.TYPE_NAMES, table.number(1, "<b"), "tensor type")
        stored, signature = table.ints(0), table.ints(7)
        self._spend(1 + len(stored))
        buffer = table.number(2, "<I")
        data = (_at(self.buffers, buffer, "buffer") or None) if buffer else None
        tensor = Tensor(table.text(3), dtype, stored, data, is_variable=bool(table.number(5, "<B")), index=index)
        if min(stored, default=0) < 0:
            raise FormatError(f"it is damaged: tensor {tensor.name!r} has shape {list(stored)}")
        if signature and data is None:
            tensor.shape = tuple([None if size < 0 else size for size in signature])
            if stored != tuple([1 if size < 0 else size for size in signature]):
                tensor.placeholder_shape = stored
        elif not stored and data is None and not table.number(8, "<B"):
            tensor.shape = None
        if (at := table.target(4)) and any(Table(self.data, at).fields):
            tensor.quantization = self._quantization(at)
        if at := table.target(6):
            tensor.sparsity = self._object("SparsityParameters", at)
        elif data is not None:
            _check_constant(tensor, data, math.prod(stored))
        if table.target(9):
            tensor.variant_tensors = [self._object("VariantSubType", entry.position) for entry in table.tables(9)]
        return tensor

    def _object(self, table: str, position: int) -> Any:
        found = schema.object_class(table).InitFromBuf(self.data, position)
        self._check_fields(Table(self.data, position), table, found)
        return found

    def _quantization(self, position: int) -> Any:
        found = self._object("QuantizationParameters", position)
        if found.details is not None:
            details = Table(self.data, Table(self.data, position).target(5))
            self._check_fields(details, type(found.details).__name__.removesuffix("T"), found.details)
        elif found.detailsType:
            self.unsupported = f"quantization of kind {found.detailsType} is unknown: the file uses a newer schema"
        return found

    def _operator(self, table: Table, tensors: list[Tensor]) -> Operator:
        self._check_fields(table, "Operator")
        name, is_custom, version = _at(self.codes, table.number(0, "<I"), "operator code")
        inputs = [None if index == -1 else _at(tensors, index, "tensor") for index in table.ints(1)]
        op = Operator(name, inputs, [_at(tensors, index, "tensor") for index in table.ints(2)], version=version)
        self._spend(1 + len(inputs) + len(op.outputs))
        if is_custom:
            offset = table.number(9, "<Q")
            op.custom_options = bytes(table.span(offset, table.number(10, "<Q")) if offset > 1 else table.view(5))
        for names, field in zip(schema.OPTIONS_NAMES, (3, 11)):
            if (number := table.number(field, "<B")) and (at := table.target(field + 1)):
                op.options_type = _named(names, number, "options type")
                options = vars(self._object(op.options_type, at))
                kinds = schema.references(op.options_type)
                op.options = {key: self._option(kinds.get(key), value) for key, value in options.items()}
        if table.target(7):
            op.mutating_inputs = [bool(flag) for flag in table.view(7)]
        if table.target(8):
            op.intermediates = [_at(tensors, index, "tensor") for index in table.ints(8)]
        return op

    def _option(self, refers_to: str | None, value: Any) -> Any:
        if refers_to == "subgraph":
            return _at(self.graphs, value, "subgraph")
        if refers_to == "subgraphs" and value is not None:
            return tuple(_at(self.graphs, index, "subgraph") for index in value.tolist())
        return tuple(value.tolist()) if isinstance(value, np.ndarray) else value


def _check_constant(tensor: Tensor, data: memoryview, count: int) -> None:
    if tensor.dtype == "string":
        header = np.frombuffer(data, np.int32, min(count + 2, len(data) // 4))
        ends = np.concatenate([header[1:], [len(data)]])
        sound = len(header) == count + 2 and header[0] == count and ends[0] >= 0 and (ends[1:] >= ends[:-1]).all()
    else:
        sized = tensor.dtype not in _UNSIZED and not tensor.dtype.startswith("float8")
        sound = not sized or len(data) >= count * numpy_dtype(tensor.dtype).itemsize
    if not sound:
        raise FormatError(f"it is damaged: {len(data)} bytes do not make the constant {tensor!r}")


def _appended_files(data: Content) -> dict[str, bytes]:
    # The archive's end record is 22 bytes, followed only by a comment whose length it gives.
    end = data.rfind(b"PK\5\6", max(len(data) - 65557, 0))
    if end < 0 or end + 22 + int.from_bytes(data[end + 20 : end + 22], "little") != len(data):
        return {}
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(data) if isinstance(data, bytes) else _Seekable(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_ARCHIVE_BYTES:
                raise FormatError(f"its appended zip unpacks to more than {MAX_ARCHIVE_BYTES} bytes")
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
        raise FormatError(f"its appended zip is damaged: {error}") from error


class _Seekable(io.RawIOBase):
    """A mapped file as `zipfile` wants one. `BytesIO` would copy it."""

    def __init__(self, data: mmap.mmap) -> None:
        self.data = data

    def seekable(self) -> bool:
        return True

    def seek(self, position: int, whence: Any = 0) -> int:
        self.data.seek(position, whence)
        return self.data.tell()

    def read(self, size: int = -1) -> bytes:
        return self.data.read(size)
