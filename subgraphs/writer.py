"""From objects to a .tflite file. The same model always gives the same bytes."""

from __future__ import annotations

import io
from collections.abc import Callable
from copy import copy
from typing import Any

import flatbuffers

from subgraphs import schema
from subgraphs.graph import Operator, Subgraph, Tensor, with_callees
from subgraphs.model import Model, Signature
from subgraphs.tables import Buffer, Offset

# A FlatBuffer ends at 2 GiB. Past this, weights follow it in the file.
MAX_INLINE_BYTES = (2 << 30) - (128 << 20)
_ALIGNMENT = 16
_LOWEST_VERSION = {"BROADCAST_TO": 2}


def write_model(model: Model) -> bytes:
    model.require_whole()
    writer = _Writer(model, None)
    if sum(map(len, writer.weights)) <= MAX_INLINE_BYTES:
        chunks = writer.chunks()
    else:
        # The FlatBuffer's size does not depend on the offsets in it, so a first pass tells where the weights start.
        chunks = _Writer(model, sum(map(len, _Writer(model, 0).chunks()))).chunks()
        for data in writer.weights:
            chunks += [data, bytes(-len(data) % _ALIGNMENT)]
    if model.files:
        chunks.append(_archive(model.files, sum(map(len, chunks))))
    return b"".join(chunks)


def write_skeleton(
    model: Model, is_left_out: Callable[[Tensor], bool], code: Callable[[Operator], str]
) -> tuple[bytes, list[dict[Tensor, int]]]:
    """A file without some constants' data, for a loader that points the runtime at it; and each subgraph's indices."""
    model.require_whole()
    writer = _Writer(model, None, is_left_out, code)
    return b"".join(writer.chunks()), list(writer.tensor_numbers.values())


class _Writer:
    def __init__(
        self,
        model: Model,
        weights_start: int | None,
        is_left_out: Callable[[Tensor], bool] = lambda tensor: False,
        code: Callable[[Operator], str] = lambda op: op.name,
    ) -> None:
        self.model, self.weights_start, self.code = model, weights_start, code
        self.out = Buffer()
        self.graph_numbers = {graph: number for number, graph in enumerate(model.subgraphs)}
        self.tensor_numbers = {graph: number_tensors(graph) for graph in model.subgraphs}
        self.codes: dict[tuple[str, bool, int], int] = {}
        self.embedded: dict[Any, Offset] = {}
        # Tensors that share one view of their data share one buffer.
        # An empty constant gets one too, since MediaPipe takes a tensor with buffer 0 for one that needs a producer.
        stored = [t for tensors in self.tensor_numbers.values() for t in tensors if t.data is not None]
        stored = [tensor for tensor in stored if not is_left_out(tensor)]
        views = {id(tensor.data): tensor.data for tensor in stored if tensor.data is not None}
        self.weights = list(views.values())
        numbers = {key: number for number, key in enumerate(views, 1)}
        self.buffer_numbers = {tensor: numbers[id(tensor.data)] for tensor in stored}

    def chunks(self) -> list[Any]:
        model, out = self.model, self.out
        buffers = [out.table(), *self._weight_buffers()]
        entries = []
        for name, value in self._metadata().items():
            entries.append(out.table(out.text(name), len(buffers)))
            buffers.append(out.table(out.bytes(value, _ALIGNMENT)))
        graphs = out.tables([self._subgraph(graph) for graph in model.subgraphs])
        signatures = out.tables([self._signature(*item) for item in model.signatures.items()])
        codes = out.tables([self._code(*code) for code in self.codes])
        description = out.text(model.description)
        root = out.table(3, codes, graphs, description, out.tables(buffers), None, out.tables(entries), signatures)
        return out.finish(root, b"TFL3")

    def _weight_buffers(self) -> list[Offset]:
        out, start = self.out, self.weights_start
        if start is None:
            return [out.table(out.bytes(data, _ALIGNMENT)) for data in self.weights]
        tables = []
        for data in self.weights:
            tables.append(out.wide_table(None, start, len(data)))
            start += len(data) + -len(data) % _ALIGNMENT
        return tables

    def _metadata(self) -> dict[str, bytes]:
        metadata = {name: value for name, value in self.model.metadata.items() if name != schema.BUFFER_LOCATION}
        if self.model.ops_as_read != [graph.ops for graph in self.model.subgraphs]:
            # Without them a runtime keeps ops with side effects in file order, and plans its memory itself.
            metadata = {name: value for name, value in metadata.items() if name not in schema.POSITIONAL_METADATA}
        if self.weights_start is not None:
            metadata[schema.BUFFER_LOCATION] = b"outside flatbuffers"
        return metadata

    def _code(self, name: str, is_custom: bool, version: int) -> Offset:
        if not is_custom and name not in schema.OP_NUMBERS:
            raise ValueError(f"{name} is not a builtin op; a custom op needs custom_options")
        number = schema.CUSTOM if is_custom else schema.OP_NUMBERS[name]
        return self.out.table(min(number, 127), self.out.text(name) if is_custom else None, version, number)

    def _signature(self, key: str, signature: Signature) -> Offset:
        out, numbers = self.out, self.tensor_numbers[signature.subgraph]
        inputs, outputs = (
            out.tables([out.table(out.text(name), numbers[tensor]) for name, tensor in side.items()])
            for side in (signature.inputs, signature.outputs)
        )
        return out.table(inputs, outputs, out.text(key), None, self.graph_numbers[signature.subgraph])

    def _subgraph(self, graph: Subgraph) -> Offset:
        out, numbers = self.out, self.tensor_numbers[graph]
        by_number = {number: tensor for tensor, number in numbers.items()}
        gaps = set(range(max(by_number, default=0))) - by_number.keys()
        by_number |= {number: Tensor(f"{graph.name}/unused_{number}", "uint8", (0,)) for number in gaps}
        tensors = [self._tensor(by_number[number], numbers) for number in range(len(by_number))]
        ops = [self._operator(op, numbers) for op in graph.ops]
        inputs, outputs = (out.ints(tuple([numbers[t] for t in side])) for side in (graph.inputs, graph.outputs))
        return out.table(out.tables(tensors), inputs, outputs, out.tables(ops), out.text(graph.name))

    def _tensor(self, tensor: Tensor, numbers: dict[Tensor, int]) -> Offset:
        out = self.out
        signature = tuple([size if type(size) is int else -1 for size in tensor.shape or ()])
        dynamic = -1 in signature
        return out.table(
            out.ints(tensor.initial_shape),
            schema.TYPE_NUMBERS[tensor.dtype] or None,
            self.buffer_numbers.get(tensor),
            out.text(tensor.name),
            tensor.quantization and self._quantization(tensor.quantization, numbers),
            tensor.is_variable or None,
            tensor.sparsity and self._object(id(tensor.sparsity), tensor.sparsity),
            out.ints(signature) if dynamic else None,
            tensor.shape is not None or None,
            out.tables([self._object(id(v), v) for v in tensor.variant_tensors]) if tensor.variant_tensors else None,
        )

    def _object(self, key: Any, value: Any) -> Offset:
        if key not in self.embedded:
            builder = flatbuffers.Builder(64)
            builder.Finish(value.Pack(builder))
            self.embedded[key] = self.out.embed(builder.Output())
        return self.embedded[key]

    def _quantization(self, quantization: Any, numbers: dict[Tensor, int]) -> Offset:
        names = schema.references_in_quantization(quantization)
        if not names:
            return self._object(id(quantization), quantization)
        numbered = copy(quantization)
        numbered.details = copy(quantization.details)
        for name in names:
            tensor = getattr(quantization.details, name)
            setattr(numbered.details, name, -1 if tensor is None else numbers[tensor])
        return self._object((id(quantization), id(numbers)), numbered)

    def _options(self, op: Operator, table: str) -> Offset:
        key = (table, *[(name, tuple(value) if type(value) is list else value) for name, value in op.options.items()])
        if key in self.embedded:
            return self.embedded[key]
        options = schema.object_class(table)()
        for callee in op.callees():
            if callee not in self.graph_numbers:
                raise ValueError(f"{op.name} calls {callee!r}, which is not in the model")
        for name, value in with_callees(op.options, self.graph_numbers.__getitem__).items():
            if not hasattr(options, name):
                raise ValueError(f"{op.name} has no option {name}; it has {', '.join(vars(options)) or 'none'}")
            setattr(options, name, value)
        return self._object(key, options)

    def _operator(self, op: Operator, numbers: dict[Tensor, int]) -> Offset:
        out = self.out
        is_custom = op.custom_options is not None
        fields: list[int | None] = [None] * 13
        code = (self.code(op), is_custom, max(op.version, _LOWEST_VERSION.get(op.name, 1)))
        fields[0] = self.codes.setdefault(code, len(self.codes))
        fields[1] = out.ints(tuple([-1 if tensor is None else numbers[tensor] for tensor in op.inputs]))
        fields[2] = out.ints(tuple([numbers[tensor] for tensor in op.outputs]))
        if is_custom:
            fields[5] = out.bytes(op.custom_options)
        elif table := op.options_type or schema.options_type(op.name):
            first, second = schema.OPTIONS_NUMBERS
            field, number = (3, first[table]) if table in first else (11, second[table])
            fields[field : field + 2] = number, self._options(op, table)
        elif op.options:
            raise ValueError(f"{op.name} has no options")
        if op.mutating_inputs:
            fields[7] = out.bytes(bytes(op.mutating_inputs))
        if op.intermediates:
            fields[8] = out.ints(tuple([numbers[tensor] for tensor in op.intermediates]))
        return out.table(*fields)


def number_tensors(graph: Subgraph) -> dict[Tensor, int]:
    """Tensors keep the indices that they were read with, since programs hold on to those. New ones follow."""
    tensors = graph.tensors()
    claimants = [*graph.inputs, *graph.outputs, *tensors]  # A tensor from another graph may claim a taken index.
    kept = {tensor.index: tensor for tensor in reversed(claimants) if tensor.index is not None}
    numbers = {tensor: index for index, tensor in sorted(kept.items())}
    new = [tensor for tensor in tensors if tensor not in numbers]
    return numbers | {tensor: number for number, tensor in enumerate(new, max(kept, default=-1) + 1)}


class _Tail(io.BytesIO):
    """The end of a file whose first `start` bytes are elsewhere. Zip offsets count from the start of the whole file."""

    start = 0

    def tell(self) -> int:
        return self.start + super().tell()

    def seek(self, position: int, whence: int = 0) -> int:
        return self.start + super().seek(position - (0 if whence else self.start), whence)


def _archive(files: dict[str, bytes], start: int) -> bytes:
    import zipfile

    tail = _Tail()
    tail.start = start
    # Stored, not compressed: the readers on phones map these files in place.
    with zipfile.ZipFile(tail, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return tail.getvalue()
