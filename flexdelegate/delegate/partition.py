"""A run of Flex nodes that the runtime sees as one node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

import numpy as np

from flexdelegate.delegate.data import DelegateData
from flexdelegate.delegate.handles import HandleTable
from flexdelegate.delegate.slots import NumberSlot, RelaySlot, Slot, StringSlot, make_slot
from flexdelegate.eager.blas import blas_threads
from flexdelegate.eager.executor import Node, Plan, located
from flexdelegate.errors import KernelError
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.folding import fold
from flexdelegate.kernels.shape_rules import BROADCAST, SAME
from flexdelegate.kernels.values import Array, Shape, Value, plain
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand, known
from flexdelegate.protos.dtypes import DType
from flexdelegate.runtime import abi
from flexdelegate.runtime.context import Context

# Foreseeing shapes takes time. A stream of ever new shapes gets dynamic outputs instead, unless the rules are trivial.
_MAX_FORESEEN = 16
_MAX_SHAPE_BYTES = 128


class BoundNode(NamedTuple):
    label: str
    kernel: BoundKernel
    inputs: Sequence[int]
    outputs: Sequence[int]


class Owner(Protocol):
    """What the partitions of one interpreter share."""

    data: DelegateData
    handles: HandleTable
    private: dict[Context, set[int]]
    running: Context | None

    def flex_outputs(self, context: Context) -> set[int]: ...


class Partition:
    def __init__(
        self, binding: Owner, context: Context, nodes: list[BoundNode], inputs: Sequence[int], outputs: Sequence[int]
    ) -> None:
        self.binding, self.context, self.nodes = binding, context, nodes
        buffers = binding.data.get_buffer_map(context.address)

        def slot_of(index: int) -> Slot:
            slot = make_slot(context, index, binding.handles)
            is_relayed = type(slot) is StringSlot and index in binding.flex_outputs(context)
            return (
                RelaySlot(context, index, buffers, binding.private.setdefault(context, set())) if is_relayed else slot
            )

        slots = [slot_of(index) for index in inputs]
        self.inputs = [slot for slot in slots if slot.tensor.allocation_type != abi.MMAP_RO]
        self.outputs = [slot_of(index) for index in outputs]
        constants = [slot for slot in slots if slot.tensor.allocation_type == abi.MMAP_RO]
        for slot in constants:
            if slot.index not in buffers:
                buffers[slot.index] = np.require(slot.read(), requirements="A")
        self.constants = {slot.index: buffers[slot.index] for slot in constants}
        steps = [Node(n.label, _owning(n.kernel.run) if n.kernel.keeps_inputs else n.kernel.run, *n[2:]) for n in nodes]
        self.plan = Plan([slot.index for slot in self.inputs], steps, outputs, self.constants)
        self._is_dynamic = not all(type(slot) is NumberSlot for slot in self.outputs)
        self._is_elementwise = all(node.kernel.facts.shape in (SAME, BROADCAST, None) for node in nodes)
        self._uses_blas = any(node.kernel.facts.uses_blas for node in nodes)
        self._shapes: dict[tuple[object, ...], list[Shape] | None] = {}
        self._tensors = context.struct.tensors
        self._threads = 0
        self._is_settled = False

    def prepare(self) -> None:
        if self._is_settled:
            return
        self._refresh()
        shapes = None if self._is_dynamic else self._output_shapes()
        if shapes is None:
            self._is_dynamic = self._is_settled = True
            for slot in self.outputs:
                slot.make_dynamic()
        else:
            for slot, shape in zip(self.outputs, shapes):
                self.context.resize(slot.tensor, shape)

    def _refresh(self) -> None:
        if (tensors := self.context.struct.tensors) != self._tensors:
            self._tensors = tensors
            for slot in (*self.inputs, *self.outputs):
                slot.refresh()
        if self._uses_blas:
            asked = self.binding.data.eager_context.options.intra_op_threads
            self._threads = asked or max(self.context.struct.recommended_num_threads, 0)

    def invoke(self) -> None:
        if self.context.struct.tensors != self._tensors:
            self._refresh()
        self.binding.running = self.context
        feeds = [slot.read() for slot in self.inputs]
        if self._threads:
            with blas_threads(self._threads):
                results = self.plan.run(feeds)
        else:
            results = self.plan.run(feeds)
        try:
            for slot, value in zip(self.outputs, results):
                slot.write(value)
        except KernelError as error:
            raise located(error, next(node.label for node in self.nodes if slot.index in node.outputs)) from None

    def _output_shapes(self) -> list[Shape] | None:
        shapes = {slot.index: slot.dims() for slot in self.inputs}
        # The runtime computes some small tensors, such as the result of SHAPE, while it prepares.
        early = {s.index: plain(s.read()).copy() for s in self.inputs if s.tensor.allocation_type == abi.PERSISTENT_RO}
        key = (*shapes.values(), *(value.tobytes() for value in early.values()))
        if key in self._shapes:
            return self._shapes[key]
        if len(self._shapes) >= _MAX_FORESEEN and not self._is_elementwise:
            return None
        with blas_threads(self._threads):
            found = self._infer(shapes, early)
        if len(self._shapes) < _MAX_FORESEEN:
            self._shapes[key] = found
        return found

    @cached_property
    def _dtypes(self) -> dict[int, DType]:
        indices = {index for node in self.nodes for index in (*node.inputs, *node.outputs)}
        return {index: abi.DTYPES.get(self.context.tensor(index).type, DType.INVALID) for index in indices}

    def _infer(self, shapes: dict[int, Shape], early: dict[int, Array]) -> list[Shape] | None:
        dtypes = self._dtypes
        operands = {i: Operand(dtypes[i], value.shape, plain(value)) for i, value in self.constants.items()}
        operands |= {i: Operand(dtypes[i], shape, early.get(i)) for i, shape in shapes.items()}
        for _, kernel, inputs, outputs in self.nodes:
            given, kinds = [operands[index] for index in inputs], [dtypes[index] for index in outputs]
            found = kernel.output_shapes(given, kinds)
            values = _shape_arithmetic(kernel, given, kinds, found)
            for index, shape, value in zip_longest(outputs, found, values or ()):
                operands[index] = Operand(dtypes[index], shape, value)
        wanted: list[Any] = [operands[slot.index].known_shape for slot in self.outputs]
        return None if any(shape is None or None in shape for shape in wanted) else wanted


def _shape_arithmetic(
    kernel: BoundKernel, inputs: list[Operand], dtypes: list[DType], shapes: list[Dims | None]
) -> list[Array] | None:
    """The values of short vectors that are known already, since the shapes of later outputs may depend on them."""
    values = []
    for x in inputs:
        if x.value is not None:
            values.append(x.value)
        elif kernel.facts.reads_only_shapes and x.known_shape is not None and None not in x.known_shape:
            values.append(np.broadcast_to(False, known(x.shape)))
        else:
            return None
    if not all(shape is not None and len(shape) < 2 and None not in shape for shape in shapes):
        return None
    return fold(kernel, values, dtypes, lambda size: size <= _MAX_SHAPE_BYTES * len(dtypes))


def _owning(run: Callable[..., list[Value]]) -> Callable[..., list[Value]]:
    """Give a kernel that keeps its inputs copies of any that could be views of the runtime's memory."""
    return lambda *inputs: run(*[x.copy() if type(x) is np.ndarray and x.base is not None else x for x in inputs])
