"""From the nodes of a GraphDef or FunctionDef to a plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from flexdelegate import protos
from flexdelegate.eager.executor import located
from flexdelegate.eager.graphs.frames import DATAFLOW_OPS, structured
from flexdelegate.eager.graphs.nodes import (
    CONTROL,
    PLACEHOLDERS,
    FunctionGraph,
    Graph,
    Library,
    Tensor,
    called_functions,
)
from flexdelegate.eager.graphs.scheduling import GraphPlan, Run, Task
from flexdelegate.errors import InvalidArgumentError, MissingKernelError, UsageError
from flexdelegate.kernels import registry
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.graph.dataflow import DEAD, merge, switch
from flexdelegate.kernels.values import Reference, Value
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def

_REFERENCE_VARIABLES = ("Variable", "VariableV2")
_FORWARDERS = frozenset({"Identity", "StopGradient", "Enter", "Exit", "NextIteration", "LoopCond"})
# A loop runs these once for each variable in each iteration, and their results need no tidying.
_BARE_KERNELS: dict[str, Callable[..., Any]] = {"Switch": switch, "Merge": lambda *inputs: merge(inputs)}


class _Bound(NamedTuple):
    run: Run
    output_count: int | None
    """None for an op that only a user's kernel defines."""
    keeps_inputs: bool


class Planner:
    """Makes plans over one graph. They share each node's kernel, and so its state, such as a random stream."""

    def __init__(self, graph: Graph, context: KernelContext) -> None:
        self.graph = graph
        self._context = context
        self._bound: dict[str, _Bound] = {}

    def plan(self, feeds: Sequence[Tensor], fetches: Sequence[Tensor]) -> tuple[GraphPlan, bool]:
        """A plan that gives the fetches that are not `CONTROL`, and whether it may keep a feed past the run."""
        graph, fed = self.graph, set(feeds)
        names = graph.needed(fetches, fed)
        # A function's callees are checked when they are planned, and its own plan runs on one thread.
        functions = {} if isinstance(graph, FunctionGraph) else called_functions(graph, names)
        self._require_kernels(names, functions)
        if unfed := [graph.label(name) for name in names if graph.nodes[name].op in PLACEHOLDERS]:
            raise UsageError(f"the fetches need a feed for {', '.join(unfed)}")

        reads: dict[str, int] = defaultdict(int)
        for name, index in [*fetches, *[tensor for reader in names for tensor in graph.edges(reader).data]]:
            if (name, index) not in fed:
                reads[name] = max(reads[name], index + 1)
        stateful = _stateful(functions)
        constants, tasks = {}, []
        after_updates: set[str] = set()
        for name in names:
            data, control = graph.edges(name)
            is_late = bool(after_updates) and not after_updates.isdisjoint([*dict(data), *control])
            if is_late or (data and self._is_reference((name, 0))):
                after_updates.add(name)
            task = self._task(name, fed, reads[name], stateful, is_late)
            if graph.nodes[name].op == "Const" and not task.after and not registry.is_overridden("Const"):
                [constants[name, 0]] = task.run()
            else:
                tasks.append(task)
        for name, _ in fed.intersection(constants):
            del constants[name, 0]

        results = [tensor for tensor in fetches if tensor[1] != CONTROL]
        if has_dataflow := any(graph.nodes[name].op in DATAFLOW_OPS for name in names):
            tasks = structured(graph, tasks, results)
        for place, tensor in enumerate(results):
            is_reference = tensor not in fed and self._is_reference(tensor)
            if is_reference or (has_dataflow and tensor not in fed):
                key = (f"^result {place}", 0)
                run = _reading(_alive, [0]) if is_reference else _alive
                tasks.append(Task(key[0], graph.label(tensor[0]), run, [tensor], [key], [], is_reference))
                results[place] = key
        return GraphPlan(feeds, tasks, results, constants), any(self._bound[name].keeps_inputs for name in names)

    def _require_kernels(self, names: list[str], functions: Mapping[str, FunctionGraph]) -> None:
        missing: dict[str, str] = {}
        for graph, needed in [(self.graph, names), *[(body, body.needed_for_a_call()) for body in functions.values()]]:
            for name in needed:
                op = graph.nodes[name].op
                if not registry.has_kernel(kernel_op(op)) and not graph.library(op):
                    missing.setdefault(op, f"node {name!r}{graph.place}")
        if missing:
            raise MissingKernelError.listing(missing)

    def _task(self, name: str, fed: set[Tensor], outputs_read: int, stateful: set[str], is_late: bool) -> Task:
        """`is_late` says that the node depends on an update of a reference variable."""
        graph, op = self.graph, self.graph.nodes[name].op
        bound = self._bound.get(name) or self._bound.setdefault(name, self._bind(name))
        run, count = bound.run, bound.output_count
        if count is None:
            run, count = partial(_first_outputs, run, outputs_read), outputs_read
        elif outputs_read > count:
            raise InvalidArgumentError(
                f"{graph.label(name)} has {count} outputs, but output {outputs_read - 1} is read"
            )

        inputs, control = graph.edges(name)
        after = [source for source in control if not graph.is_given((source, CONTROL), fed)]
        if is_late:
            inputs = [self._variable_behind(tensor, fed) for tensor in inputs]
        references = [i for i, tensor in enumerate(inputs) if tensor not in fed and self._is_reference(tensor)]
        if references:
            kept = self._reference_inputs(name)
            run = _reading(run, [i for i in references if i not in kept])
        is_ordered = bool(references) or _uses_shared_state(op)
        is_ordered |= bool(stateful) and any(callee in stateful for callee in graph.callees(name))
        forwards = op in _FORWARDERS and run is bound.run and not registry.is_overridden(op)
        outputs = [(name, number) for number in range(count)]
        return Task(name, graph.label(name), run, inputs, outputs, after, is_ordered, forwards)

    def _bind(self, name: str) -> _Bound:
        graph = self.graph
        op, input_count = graph.nodes[name].op, len(graph.edges(name).data)
        if function := graph.library(op):
            return _Bound(partial(self._context.call, op), len(function.signature.output_arg), True)
        attrs = graph.attrs(name)
        if op in (*_REFERENCE_VARIABLES, "VarHandleOp") and not attrs["shared_name"]:
            attrs = attrs | {"shared_name": name}
        twin = kernel_op(op)
        try:
            kernel = BoundKernel(twin, attrs if twin == op else {"dtype": attrs.get("T")} | attrs, self._context)
            kernel.check_counts(input_count)
            definition = op_def(op)
            count = sum(arg.length(attrs) for arg in definition.outputs) if definition else None
        except Exception as error:
            raise located(error, graph.label(name)) from error
        run = kernel.run if twin == op else lambda *inputs: kernel.run(*inputs) or [inputs[0]]
        if op in _BARE_KERNELS and not registry.is_overridden(op):
            run = _BARE_KERNELS[op]
        return _Bound(run, count, kernel.keeps_inputs)

    def _is_reference(self, tensor: Tensor) -> bool:
        definition = op_def(self.graph.nodes[tensor[0]].op)
        outputs = definition.outputs if definition else []
        return tensor[1] < len(outputs) and outputs[tensor[1]].is_ref

    def _reference_inputs(self, name: str) -> list[int]:
        """The positions at which a node takes a variable and not its value."""
        definition = op_def(self.graph.nodes[name].op)
        args = definition.inputs if definition else []
        flags = [arg.is_ref for arg in args for _ in range(arg.length(self.graph.attrs(name)))]
        return [position for position, is_ref in enumerate(flags) if is_ref]

    def _variable_behind(self, tensor: Tensor, fed: Collection[Tensor]) -> Tensor:
        """The reference variable of which `tensor` is the `read` node, or else `tensor`.

        In TensorFlow the two share a buffer, and graphs count on a node seeing the updates on which it depends.
        """
        graph = self.graph
        if tensor in fed or graph.nodes[tensor[0]].op != "Identity":
            return tensor
        match graph.edges(tensor[0]):
            case [[source], []] if source not in fed and graph.nodes[source[0]].op in _REFERENCE_VARIABLES:
                return source
        return tensor


def plan_function(function: protos.FunctionDef, library: Library, context: KernelContext) -> GraphPlan:
    body = FunctionGraph(function, library)
    return Planner(body, context).plan([*body.args], [*body.effects, *body.results])[0]


def kernel_op(op: str) -> str:
    """The op whose kernel runs `op`. One that updates a reference variable borrows that of its resource twin."""
    if registry.has_kernel(op):
        return op
    definition = op_def(op)
    return f"Resource{op}" if definition and definition.inputs and definition.inputs[0].is_ref else op


def _uses_shared_state(op: str) -> bool:
    """An op that calls the functions of a dataset counts, since its node does not say which they are."""
    effects, definition = registry.effects_of(kernel_op(op)), op_def(op)
    takes_datasets = definition is not None and any(arg.dtype == DType.VARIANT for arg in definition.inputs)
    return effects.shares_state or (takes_datasets and Effect.CALLS in effects)


def _stateful(functions: Mapping[str, FunctionGraph]) -> set[str]:
    """The functions that hold a stateful op, or call one that does. All their callers share that state."""
    callers = defaultdict(set)
    waiting = []
    for function, body in functions.items():
        for name, node in body.nodes.items():
            for callee in body.callees(name):
                callers[callee].add(function)
            if _uses_shared_state(node.op) or registry.effects_of(node.op) & (Effect.RANDOM | Effect.REPORTS):
                waiting.append(function)
    found = set()
    while waiting:
        if (function := waiting.pop()) not in found:
            found.add(function)
            waiting += callers[function]
    return found


def _reading(run: Run, positions: list[int]) -> Run:
    """`run`, given the values of the variables at these positions."""

    def read_first(*inputs: Value) -> list[Value]:
        values = list(inputs)
        for position in positions:
            if isinstance(variable := values[position], Reference):
                values[position] = variable.read()
        return run(*values)

    return read_first if positions else run


def _first_outputs(run: Run, count: int, *inputs: Value) -> list[Value]:
    outputs = run(*inputs)
    if len(outputs) < count:
        raise InvalidArgumentError(f"the kernel gave {len(outputs)} outputs, but output {count - 1} is read")
    return outputs[:count]


def _alive(value: Value) -> list[Value]:
    if value is DEAD:
        raise InvalidArgumentError("it has no value, because its branch was not taken")
    return [value]
