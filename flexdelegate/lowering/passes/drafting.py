"""The first pass: each Flex op is folded, replaced by a rule, or kept with a reason."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from flexdelegate import bugs
from flexdelegate.errors import Error
from flexdelegate.kernels import registry as kernels
from flexdelegate.kernels.binding import BoundKernel, Convention
from flexdelegate.kernels.folding import fold
from flexdelegate.lowering import registry
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.tracer import Scope, Tracer, with_origins
from flexdelegate.lowering.build.values import Facts, is_quantized
from flexdelegate.lowering.build.virtual import StartOver, Virtual, origins_of
from flexdelegate.lowering.builtins.effects import has_own_state, is_pure
from flexdelegate.lowering.job import Job
from flexdelegate.lowering.target import Declined, Fault
from flexdelegate.models import flex_ops
from flexdelegate.ops.dims import Dims, firmest
from flexdelegate.ops.operands import Operand
from flexdelegate.protos.convert import Function
from flexdelegate.protos.dtypes import DType
from subgraphs import Model, Operator, Subgraph, Tensor

_HANDLES = ("variant", "resource")
_MAX_RESTARTS = 64


def draft(job: Job) -> None:
    """It starts over whenever a list or a dataset turns out to be needed as it is."""
    kept: dict[Operator, str] = {}
    for _ in range(_MAX_RESTARTS):
        drafter = Drafter(job.new_facts(job.target), job.model, kept)
        try:
            for graph in job.entries:
                drafter.root(graph, [job.shapes.get(x, drafter.declared_shape(x)) for x in graph.inputs])
        except StartOver as again:
            if again.origins <= kept.keys():
                raise Declined(again.reason) from None
            kept = dict.fromkeys(again.origins, again.reason) | kept
        else:
            job.roots, job.reasons = drafter.roots, drafter.reasons
            return
    raise Declined("too many of its lists or datasets cannot be lowered")


class Drafter(Tracer):
    def __init__(self, facts: Facts, model: Model, kept: dict[Operator, str]) -> None:
        super().__init__(facts)
        self.functions = {graph.name: graph for graph in model.subgraphs}
        self._places = {op: graph for graph in model.subgraphs for op in graph.ops}
        self.kept = kept
        """Ops that must stay, because a value that stems from them cannot be lowered; with the reason."""
        self.reasons: dict[Operator, tuple[Operator, str]] = {}
        """For each Flex op of the draft, the op of the original that it copies, and why it stays."""
        self._call_sites: dict[Subgraph, Operator] = {}

    def step(self, b: Builder, op: Operator, inputs: list[Any], scope: Scope) -> list[Any]:
        if not op.is_flex:
            return super().step(b, op, inputs, scope)
        node = flex_ops.node_of(op)
        try:
            return self._folded(b, op, node, inputs) or self._lowered(b, op, node, inputs)
        except Declined as declined:
            reason = str(declined)
        inputs = self.materialized(b, inputs, reason if op in self.kept else f"{node.op} stays: {reason}")
        for name in node.functions():
            if name in self.functions:
                # A dataset hands its functions whatever shapes its elements have.
                graph = self.functions[name]
                self.root(
                    graph, None if b.target.trust_shapes else [x.shape and [None] * len(x.shape) for x in graph.inputs]
                )
        results = self.copy(b, op, inputs, self._foreseen(b, op, node, inputs))
        self.reasons.setdefault((results and results[0].producer) or b.graph.ops[-1], (op, reason))
        return results

    def _folded(self, b: Builder, op: Operator, node: flex_ops.FlexNode, inputs: list[Any]) -> list[Tensor] | None:
        values: list[Any] = [b.value(x) if type(x) is Tensor else None for x in inputs]
        if any(value is None for value in values) or not kernels.effects_of(node.op).is_foldable:
            return None
        if not (kernel := _kernel(op, node)):
            return None
        results = fold(kernel, values, [*map(_dtype, op.outputs)], partial(b.worth_folding, inputs))
        return None if results is None else [b.constant(result) for result in results]

    def _lowered(self, b: Builder, op: Operator, node: flex_ops.FlexNode, inputs: list[Any]) -> list[Any]:
        if op in self.kept:
            raise Declined(self.kept[op])
        if kernels.is_overridden(node.op):
            raise Declined("a kernel of your own defines it")
        if any(type(x) is Tensor and is_quantized(x) for x in [*inputs, *op.outputs]):
            raise Declined("it works on quantized tensors")
        if Fault.FLOAT16_IS_WEIGHTS in b.target.faults and any(x.dtype == "float16" for x in op.outputs):
            raise Declined("this runtime's XNNPACK takes every float16 tensor for weights")
        virtuals = [x for x in inputs if isinstance(x, Virtual)]
        if b.target.generator and not virtuals:
            copy = Operator(op.name, inputs, self._foreseen(b, op, node, inputs), custom_options=op.custom_options)
            if b.target.generator.takes_as_it_is(copy):
                raise Declined("generated code takes it as it is")
        reasons = []
        for rule in registry.find(node.op):
            if all(isinstance(x, rule.takes) for x in virtuals):
                try:
                    return self._applied(b, op, node, rule, inputs)
                except Declined as reason:
                    reasons.append(reason)
        raise reasons[0] if reasons else Declined("builtins cannot express it")

    def _applied(
        self, b: Builder, op: Operator, node: flex_ops.FlexNode, rule: registry.Rule, inputs: list[Any]
    ) -> list[Any]:
        def call(inner: Builder, function: Function, *args: Any) -> list[Any]:
            if (graph := self.functions.get(function.name)) is None:
                raise Declined(f"the model has no subgraph {function.name!r}")
            if self._call_sites.setdefault(graph, op) is not op and any(map(has_own_state, graph.ops)):
                raise Declined(f"function {function.name!r} has state, and more than one caller")
            return self.inline(inner, graph, args)

        mark, target = len(b.graph.ops), b.target
        if target.generator and (builtins := target.generator.builtins_for(node.op)):
            b.target = replace(target, builtins=builtins)
        try:
            extras = {"op": node.op, "call": call, "site": (self._places[op], op)}
            convention = Convention(node.op, rule.function, node.attrs, extras, rule.ignores)
            convention.check_counts(len(inputs), len(op.outputs))
            results = _flat(rule.function(b, *convention.grouped(inputs), **convention.keywords))
            if len(results) != len(op.outputs):
                raise Declined(f"it has {len(op.outputs)} outputs where {len(results)} are expected")
            for result, stored in zip(results, op.outputs):
                if type(result) is Tensor and result.dtype != stored.dtype:
                    raise Declined(f"builtins would give {result.dtype}, not {stored.dtype}")
        except StartOver:
            raise
        except Exception as error:
            # Pure ops that it left are dropped later. A loop with effects must not run beside the op that stays.
            b.graph.ops[mark:] = [left for left in b.graph.ops[mark:] if is_pure(left)]
            if b.facts.budget < 0:
                raise
            if isinstance(error, Declined | Error):
                raise Declined(str(error)) from None
            raise Declined(bugs.report(f"the rule for {node.op}", error)) from None
        finally:
            b.target = target
        return with_origins(results, origins_of(inputs) | {op})

    def _foreseen(self, b: Builder, op: Operator, node: flex_ops.FlexNode, inputs: list[Tensor]) -> list[Tensor]:
        """The op's outputs, with what its kernel's shape rule adds to the shapes that the file stores."""
        trusts_file = b.target.trust_shapes and b.target.trust_stored
        settled = all(x.dtype in _HANDLES or (trusts_file and x.is_static) for x in op.outputs)
        if settled or not (kernel := _kernel(op, node)):
            return op.outputs
        shapes = kernel.output_shapes([_operand(b, x) for x in inputs], [*map(_dtype, op.outputs)])
        return [_reshaped(b, x, shape, trusts_file) for x, shape in zip(op.outputs, shapes)]


def _kernel(op: Operator, node: flex_ops.FlexNode) -> BoundKernel | None:
    """None if the node is one that the delegate will refuse."""
    if any(x is None or _dtype(x) is DType.INVALID for x in [*op.inputs, *op.outputs]):
        return None
    try:
        kernel = BoundKernel(node.op, node.attrs, None)
        kernel.check_counts(len(op.inputs), len(op.outputs))
    except Error:
        return None
    return kernel


def _dtype(x: Tensor) -> DType:
    return DType.__members__.get(x.dtype.upper(), DType.INVALID)


def _operand(b: Builder, x: Tensor) -> Operand:
    try:
        return Operand(_dtype(x), x.shape, b.value(x), b.elements(x))
    except Declined:
        return Operand(_dtype(x), x.shape, b.value(x))


def _reshaped(b: Builder, stored: Tensor, shape: Dims | None, trusts_file: bool) -> Tensor:
    if shape is None or stored.dtype in _HANDLES:
        return stored
    same_rank = stored.shape is not None and len(stored.shape) == len(shape)
    if same_rank and trusts_file:
        shape = tuple(map(firmest, zip(shape, stored.shape or ())))
    tensor = b.tensor(stored.dtype, shape, stored.quantization)
    tensor.name, tensor.placeholder_shape = stored.name, stored.initial_shape if same_rank else None
    return tensor


def _flat(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [value for item in result for value in _flat(item)]
    return [] if result is None else [result]
