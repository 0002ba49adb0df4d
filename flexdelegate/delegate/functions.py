"""TFLite subgraphs as TensorFlow functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from flexdelegate import protos
from flexdelegate.delegate.binding import Binding
from flexdelegate.delegate.data import DelegateData
from flexdelegate.delegate.slots import NumberSlot, Slot, make_slot
from flexdelegate.eager.context import EagerContext
from flexdelegate.errors import Error, InvalidArgumentError, KernelError, StateError, UsageError
from flexdelegate.kernels.subgraph_execute import subgraph_key
from flexdelegate.kernels.values import Value, plain
from flexdelegate.models import flex_ops
from flexdelegate.protos.convert import make_node
from flexdelegate.protos.dtypes import DType
from flexdelegate.runtime.loading import load
from flexdelegate.runtime.wrapper import Wrapper
from subgraphs import Model, Subgraph, Tensor
from subgraphs.writer import number_tensors

Selector = Callable[[Sequence[Subgraph]], Iterable[str]]


def named_by_flex_nodes(graphs: Sequence[Subgraph]) -> set[str]:
    """The default selector: the subgraphs that a Flex node's function attribute names."""
    return {name for _, _, node in flex_ops.flex_nodes(Model(list(graphs))) for name in node.functions()}


def selected_subgraphs(model: Model, select: Selector | None = None) -> list[Subgraph]:
    """Those that get a FunctionDef. `main` never does, and a name that the model lacks is passed over."""
    if all(graph.name == "main" for graph in model.subgraphs):
        return []
    names = set((select or named_by_flex_nodes)(model.subgraphs)) - {"main"}
    return [graph for graph in model.subgraphs if graph.name in names]


def function_def_for(graph: Subgraph) -> protos.FunctionDef:
    """The function that runs a subgraph through TfLiteSubgraphExecute."""
    args, results = ([f"{prefix}_{i}" for i in range(len(side))] for prefix, side in _sides(graph))
    types = {"Tin": [*map(_dtype, graph.inputs)], "Tout": [*map(_dtype, graph.outputs)]}
    key = {"dtype": DType.STRING, "value": np.array(graph.name.encode(errors="surrogateescape"), object)}
    return protos.FunctionDef(
        signature={
            "name": graph.name,
            "input_arg": [{"name": name, "type": dtype} for name, dtype in zip(args, types["Tin"])],
            "output_arg": [{"name": name, "type": dtype} for name, dtype in zip(results, types["Tout"])],
            "is_stateful": True,
        },
        node_def=[
            make_node("Const", key, name="SubgraphResourceKey"),
            make_node(
                "TfLiteSubgraphExecute", types, name="InvokeTfLite", input=["SubgraphResourceKey:output:0", *args]
            ),
        ],
        ret={name: f"InvokeTfLite:output:{i}" for i, name in enumerate(results)},
    )


def _sides(graph: Subgraph) -> list[tuple[str, list[Tensor]]]:
    return [("args", graph.inputs), ("res", graph.outputs)]


def _dtype(tensor: Tensor) -> DType:
    return DType.__members__.get("INT8" if tensor.dtype == "int4" else tensor.dtype.upper(), DType.INVALID)


def register_function_def_for_subgraphs(
    model: Model, eager_context: EagerContext, select: Selector | None = None
) -> list[str]:
    """Add a FunctionDef for each selected subgraph to the context's library, and give their names.

    The first call of one of them loads the model, as it stands now, into an interpreter that they all share.
    """
    if eager_context is None:
        raise StateError("there is no eager context yet: call DelegateData.prepare first")
    graphs = selected_subgraphs(model, select)
    if graphs:
        load = cache(partial(_load, model.to_bytes(), eager_context))
        _register(model, graphs, eager_context, lambda: load()[1])
    return [graph.name for graph in graphs]


def _load(content: bytes, eager_context: EagerContext) -> tuple[Any, Binding]:
    data = DelegateData()
    data.eager_context = eager_context
    stock = load(Model.read(content), [content], None, num_threads=eager_context.options.intra_op_threads or None)
    return stock, Binding.applied(data, stock)


def attach_model(binding: Binding, model: Model) -> None:
    """Give a binding what the C API does not: the model's functions, and the inputs that may name files."""
    counts = [context.struct.tensors_size for context in binding.contexts]
    needed = [max((t.index or 0 for t in graph.tensors()), default=-1) + 1 for graph in model.subgraphs]
    if len(counts) != len(needed) or any(have < need for have, need in zip(counts, needed)):
        raise UsageError("the model given to attach is not the one that the interpreter runs")
    context = binding.data.eager_context
    graphs = [graph for graph in selected_subgraphs(model) if not context.get_function_def(graph.name)]
    _register(model, graphs, context, lambda: binding)

    calls = flex_ops.callees(model)
    paths: dict[int, list[tuple[int, int]]] = {}
    for entry in model.entry_points():
        if inputs := [(model.subgraphs.index(entry), t.index or 0) for t in entry.inputs if t.dtype == "string"]:
            for graph in flex_ops.reachable([entry], calls):
                paths.setdefault(model.subgraphs.index(graph), []).extend(inputs)

    def call_inputs() -> Iterator[bytes]:
        for graph, tensor in paths.get(binding.contexts.index(binding.running), []) if binding.running else []:
            slot = make_slot(binding.contexts[graph], tensor, binding.handles)
            if slot.dtype is DType.STRING and slot.tensor.data:
                yield from plain(slot.read()).flat

    context.files.call_inputs = call_inputs


def keep_strings_in_python(binding: Binding, model: Model) -> None:
    """Leave the runtime's copy of a string tensor unwritten where only Flex ops read it."""
    for context, graph in zip(binding.contexts, model.subgraphs):
        seen = {*graph.outputs, *(tensor for op in graph.ops if not op.is_flex for tensor in op.inputs)}
        unseen = [
            tensor for op in graph.ops for tensor in op.outputs if tensor.dtype == "string" and tensor not in seen
        ]
        if unseen:
            numbers = number_tensors(graph)
            binding.private.setdefault(context, set()).update(numbers[tensor] for tensor in unseen)


def _register(model: Model, graphs: list[Subgraph], context: EagerContext, binding: Callable[[], Binding]) -> None:
    for graph in graphs:
        context.add_function_def(function_def_for(graph))
        numbers = number_tensors(graph)
        inputs, outputs = ([numbers[tensor] for tensor in side] for _, side in _sides(graph))
        function = SubgraphFunction(graph.name, model.subgraphs.index(graph), inputs, outputs, binding)
        context.resources[subgraph_key(graph.name)] = function


class SubgraphFunction:
    """Runs a subgraph on its own interpreter, so that it shares variables and tables with its caller."""

    def __init__(
        self, name: str, index: int, inputs: list[int], outputs: list[int], binding: Callable[[], Binding]
    ) -> None:
        self.name, self.index, self.inputs, self.outputs, self._binding = name, index, inputs, outputs, binding
        self._slots: tuple[list[Slot], list[Slot]] | None = None
        self._shapes: list[Any] | None = None
        self._tensors = 0

    def __call__(self, args: list[Value]) -> list[Value]:
        if len(args) != len(self.inputs):
            raise InvalidArgumentError(f"subgraph {self.name!r} takes {len(self.inputs)} inputs, not {len(args)}")
        binding = self._binding()
        if (native := binding.native()) is None:
            raise StateError(f"the interpreter of subgraph {self.name!r} is gone")
        with binding.function_lock:
            caller, kept = binding.running, binding.keeps_errors
            binding.keeps_errors = True
            try:
                return self._run(binding, Wrapper(native), args)
            except (RuntimeError, ValueError) as error:
                cause = binding.take_error() or error
                if isinstance(cause, Error) or not isinstance(cause, Exception):
                    raise cause from None
                raise KernelError(f"subgraph {self.name!r} failed: {cause}") from None
            finally:
                binding.running, binding.keeps_errors = caller, kept

    def _run(self, binding: Binding, wrapper: Wrapper, args: list[Value]) -> list[Value]:
        context = binding.contexts[self.index]
        shapes = [arg.shape for arg in args]
        if shapes != self._shapes:
            self._shapes = self._slots = None
            for tensor, shape in zip(self.inputs, shapes):
                wrapper.resize(tensor, shape, self.index, binding.contexts)
            wrapper.allocate(self.index)
            self._shapes = shapes
        if self._slots is None or context.struct.tensors != self._tensors:
            inputs, outputs = ([make_slot(context, i, binding.handles) for i in s] for s in (self.inputs, self.outputs))
            self._slots, self._tensors = (inputs, outputs), context.struct.tensors
        inputs, outputs = self._slots
        for slot, arg in zip(inputs, args):
            slot.write(arg)
        wrapper.invoke(self.index)
        if context.struct.tensors != self._tensors:  # Ops after a dynamic tensor are prepared, and add tensors, late.
            for slot in outputs:
                slot.refresh()
        # The next call overwrites the outputs.
        return [slot.read().copy() if type(slot) is NumberSlot else slot.read() for slot in outputs]
