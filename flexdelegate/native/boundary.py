"""A run of builtins as the two C functions of a TFLite kernel: `prepare(context, node)` and `invoke(context, node)`."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from flexdelegate.native import regions, rows  # noqa: F401  It fills the table.
from flexdelegate.native.code import Code, address
from flexdelegate.native.constants import Constants
from flexdelegate.native.ints import Int, Ints
from flexdelegate.native.machine import Library, Machine
from flexdelegate.native.memory import Buffer, Workspace
from flexdelegate.native.tensors import View
from flexdelegate.native.translator import Translator
from flexdelegate.runtime import abi
from flexdelegate.runtime.context import Context
from subgraphs import Subgraph, Tensor

_TENSOR, _CONTEXT, _NODE = abi.TfLiteTensor, abi.TfLiteContext, abi.TfLiteNode


class Entries(NamedTuple):
    prepare: int
    invoke: int


class Compiled:
    """The kernels of some regions, and all that they point to."""

    def __init__(self, graphs: Sequence[Subgraph], constants: Constants, machine: Machine) -> None:
        declarations: dict[str, str] = {}
        kernels = [
            [_Kernel(region, Translator(Code(machine, declarations), constants)) for _ in Entries._fields]
            for region in graphs
        ]
        for prepare, invoke in kernels:
            prepare.write_prepare()
            invoke.write_invoke()
        needs = [kernel.t.memory.plan() for pair in kernels for kernel in pair]
        self.workspace = Workspace(*map(max, zip(*needs)))
        texts = {
            f"{kind}{number}": kernel.finished(f"{kind}{number}", self.workspace)
            for number, pair in enumerate(kernels)
            for kind, kernel in zip(Entries._fields, pair)
        }
        self._has_variables = bool(constants.variables)
        self.text = "\n".join([*declarations.values(), *texts.values()])
        self._kept = [constants.variables, *(kernel.t.memory.kept for pair in kernels for kernel in pair)]
        self._library = Library(self.text, texts, machine)
        found = self._library.addresses
        self.entries = [Entries(found[f"prepare{i}"], found[f"invoke{i}"]) for i in range(len(graphs))]
        self.weight_bytes = sum(x.nbytes for x in constants.packed.values())

    def attach(self, context: Context) -> None:
        """Point a subgraph's nodes at their kernels, while the runtime lets a delegate see them."""
        for node in context.nodes():
            if node.name == regions.OP:
                node.registration.prepare, node.registration.invoke = self.entries[int(node.options())]
                node.node.might_have_side_effect = self._has_variables  # They must then keep their order.


class _Kernel:
    def __init__(self, region: Subgraph, t: Translator) -> None:
        self.region, self.t, self.code = region, t, t.code
        self.code.subject = "generated code"

    def _tensor(self, side: Any, position: int) -> str:
        code = self.code
        index = code.load(code.at(code.load_pointer("%node", side.offset), position + 1, "int32"), "int32").as_int()
        return code.at(code.load_pointer("%context", _CONTEXT.tensors.offset), index * ctypes.sizeof(_TENSOR))

    def _dim(self, dims: str, position: int) -> Int:
        """The first is the rank."""
        return self.code.load(self.code.at(dims, position, "int32"), "int32").as_int()

    def _input_shape(self, x: Tensor, tensor: str) -> Ints:
        dims, rank = self.code.load_pointer(tensor, _TENSOR.dims.offset), len(x.shape or ())
        self.code.require_equal(self._dim(dims, 0), rank, "an input's rank is not the one foreseen")
        return self.t.fit(x, [self._dim(dims, 1 + axis) for axis in range(rank)])

    def _resize(self, tensor: str, shape: Ints) -> None:
        """The runtime takes over the list of sizes, and frees it."""
        code, text = self.code, self.code.text
        dims = text.call("ptr", "malloc", [f"i64 {4 * (len(shape) + 1)}"])
        for position, size in enumerate([len(shape), *shape]):
            code.store(code.at(dims, position, "int32"), code.number(size, "int32"))
        resize = code.load_pointer("%context", _CONTEXT.ResizeTensor.offset)
        status = code.number(0, "int32").made(f"call i32 {resize}(ptr %context, ptr {tensor}, ptr {dims})")
        code.require(status.equals(abi.OK), "an output cannot be resized")

    def _foreseen(self, x: Tensor) -> Ints | None:
        """An output's shape, if the inputs' shapes settle it."""
        given = {dim for source in self.region.inputs for dim in source.shape or ()}
        sizes = [self.t.size_of(dim) if type(dim) is int or dim in given else None for dim in x.shape or ()]
        return None if None in sizes else tuple(sizes)  # type: ignore[arg-type]

    def write_prepare(self) -> None:
        code = self.code
        for position, x in enumerate(self.region.inputs):
            if not x.is_static:
                self._input_shape(x, self._tensor(_NODE.inputs, position))
        for position, x in enumerate(self.region.outputs):
            tensor = self._tensor(_NODE.outputs, position)
            if (shape := self._foreseen(x)) is not None:
                self._resize(tensor, shape)
                continue
            kind = code.at(tensor, _TENSOR.allocation_type.offset)
            with code.when(code.load(kind, "int32").differs(abi.DYNAMIC)):
                code.store(kind, code.number(abi.DYNAMIC, "int32"))
                code.store(code.at(tensor, _TENSOR.data.offset), code.number(0))

    def write_invoke(self) -> None:
        t, code = self.t, self.code
        for position, x in enumerate(self.region.inputs):
            tensor = self._tensor(_NODE.inputs, position)
            shape = self._input_shape(x, tensor)
            t.bind(x, View.of(Buffer(code.load_pointer(tensor, _TENSOR.data.offset)), x.dtype, shape))
        values = t.run(self.region.ops, self.region.outputs)
        for position, (x, value) in enumerate(zip(self.region.outputs, values)):
            tensor = self._tensor(_NODE.outputs, position)
            if self._foreseen(x) is None:
                dims = code.load_pointer(tensor, _TENSOR.dims.offset)
                stale = code.variable(True, "bool")
                with code.when(code.number(self._dim(dims, 0)).equals(len(value.shape))):
                    tests = [code.number(self._dim(dims, 1 + i)).differs(size) for i, size in enumerate(value.shape)]
                    is_missing = code.load(code.at(tensor, _TENSOR.data.offset), "int64").equals(0)
                    stale.set(reduce(lambda a, b: a | b, tests, is_missing))
                with code.when(stale.get()):
                    self._resize(tensor, value.shape)
            t.assign(View.of(Buffer(code.load_pointer(tensor, _TENSOR.data.offset)), x.dtype, value.shape), value)

    def finished(self, name: str, workspace: Workspace) -> str:
        code, text = self.code, self.code.text
        text.start[:0] = [
            f"%{pointer} = inttoptr i64 {array.ctypes.data} to ptr"
            for pointer, array in [("arena", workspace.arena), ("slots", workspace.slots)]
        ]
        text.lines.append(f"ret i32 {abi.OK}")
        for message, label in code.failures.items():
            words = np.frombuffer(f"{message}.\n\0".encode(), np.uint8)
            self.t.memory.kept[id(words)] = words
            text.label(label)
            report = code.load_pointer("%context", _CONTEXT.ReportError.offset)
            text.lines += [
                f"call void (ptr, ptr, ...) {report}(ptr %context, ptr {address(words.ctypes.data)}) cold",
                f"ret i32 {abi.ERROR}",
            ]
        return text.function(f"i32 @{name}(ptr %context, ptr %node)")
