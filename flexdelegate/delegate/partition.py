"""A run of Flex nodes that the runtime sees as one node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flexdelegate.delegate.slots import NumberSlot, RelaySlot, Slot, StringSlot, make_slot
from flexdelegate.eager.blas import blas_threads
from flexdelegate.eager.executor import Node, Plan, located
from flexdelegate.errors import KernelError
from flexdelegate.kernels.binding import REFUSALS, BoundKernel
from flexdelegate.kernels.values import Array, Shape, Value
from flexdelegate.protos.dtypes import DType
from flexdelegate.runtime import abi
from flexdelegate.runtime.context import Context

if TYPE_CHECKING:
    from flexdelegate.delegate.binding import Binding

# Shapes that are foreseen by a trial run cost that run. A stream of ever new shapes gets dynamic outputs instead.
_MAX_TRIALS = 16
_SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank")


class BoundNode(NamedTuple):
    label: str
    kernel: BoundKernel
    inputs: Sequence[int]
    outputs: Sequence[int]


class Partition:
    def __init__(
        self, binding: Binding, context: Context, nodes: list[BoundNode], inputs: Sequence[int], outputs: Sequence[int]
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
        self._needs_trials = any(n.kernel.shape_rule and n.kernel.shape_rule.how == "trial" for n in nodes)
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
        self._tensors = self.context.struct.tensors
        for slot in (*self.inputs, *self.outputs):
            slot.refresh()
        if any(node.kernel.may_use_blas for node in self.nodes):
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
        early = {s.index: s.read().copy() for s in self.inputs if s.tensor.allocation_type == abi.PERSISTENT_RO}
        key = (*shapes.values(), *(value.tobytes() for value in early.values()))
        if key in self._shapes:
            return self._shapes[key]
        if len(self._shapes) >= _MAX_TRIALS and self._needs_trials:
            return None
        with blas_threads(self._threads):
            found = self._infer(
                shapes | {i: value.shape for i, value in self.constants.items()}, self.constants | early
            )
        if len(self._shapes) < _MAX_TRIALS:
            self._shapes[key] = found
        return found

    def _infer(self, shapes: dict[int, Shape], values: dict[int, Array]) -> list[Shape] | None:
        for _, kernel, inputs, outputs in self.nodes:
            if not all(index in shapes for index in inputs):
                continue
            dtypes = [abi.DTYPES.get(self.context.tensor(index).type, DType.INVALID) for index in inputs]
            known = [values.get(index) for index in inputs]
            found = kernel.output_shapes([shapes[index] for index in inputs], dtypes, known, len(outputs))
            if found is None:
                continue
            shapes.update(zip(outputs, found))
            if kernel.op in _SHAPE_READERS:
                known = [np.broadcast_to(False, shapes[index]) for index in inputs]
            is_shape_arithmetic = all(len(shape) < 2 and sum(shape) <= 16 for shape in found)
            if is_shape_arithmetic and not kernel.is_stateful and all(value is not None for value in known):
                try:
                    with np.errstate(all="ignore"):
                        values.update(zip(outputs, kernel.run(*known)))
                except REFUSALS:  # The fault is reported if the node really runs on these values.
                    return None
        wanted = [slot.index for slot in self.outputs]
        return [shapes[index] for index in wanted] if all(index in shapes for index in wanted) else None


def _owning(run: Callable[..., list[Value]]) -> Callable[..., list[Value]]:
    """Give a kernel that keeps its inputs copies of any that could be views of the runtime's memory."""
    return lambda *inputs: run(*[x.copy() if type(x) is np.ndarray and x.base is not None else x for x in inputs])
