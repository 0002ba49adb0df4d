"""Replaying a subgraph's ops into a builder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.scopes import reads
from flexdelegate.lowering.build.values import Facts
from flexdelegate.lowering.build.virtual import StartOver, Virtual, origins_of
from flexdelegate.lowering.target import Declined
from subgraphs import Operator, Subgraph, Tensor
from subgraphs.graph import with_callees


class Scope(dict[Any, Any]):
    """What each tensor of the old graph has become. A draft's subgraphs also read the tensors around them."""

    def __init__(self, b: Builder, outer: Scope | None, pairs: Iterable[tuple[Tensor, Any]] = ()) -> None:
        super().__init__(pairs)
        self.b, self.outer = b, outer

    def __missing__(self, tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        if tensor.data is not None and not tensor.is_variable:
            return self.b.adopt(tensor)
        if self.outer is not None:
            return self.outer[tensor]
        # Only a variable tensor has no op before it. Its state belongs to the node, so it is the same in every trace.
        if tensor not in self.b.facts.constants:
            copy = Tensor(
                tensor.name, tensor.dtype, tensor.initial_shape, tensor.data, tensor.quantization, is_variable=True
            )
            copy.index = tensor.index  # Programs read, set and resize it.
            self.b.facts.constants[tensor] = copy
        return self.b.facts.constants[tensor]


class Tracer:
    """Copies ops as they are. The two passes override what happens to Flex ops and to loops."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.roots: dict[Subgraph, Subgraph] = {}
        self._shared: dict[Subgraph, set[Tensor]] = {}

    def root(self, graph: Subgraph, shapes: Sequence[Any] | None = None) -> Subgraph:
        """The new form of a subgraph that is called from outside, whose inputs and outputs must stay real tensors."""
        if graph not in self.roots:
            b = Builder(self.facts, graph.name)
            for tensor, shape in zip(graph.inputs, shapes or map(self.declared_shape, graph.inputs)):
                sizes = None if shape is None else [size if type(size) is int else None for size in shape]
                b.parameter(tensor.dtype, sizes, tensor.quantization)
            results = self.inline(b, graph, list(b.graph.inputs))
            b.graph.outputs = self.materialized(b, results, "it is an output")
            self.roots[graph] = b.graph
        return self.roots[graph]

    def declared_shape(self, tensor: Tensor) -> Sequence[Any] | None:
        """As much of an input's shape as may be relied on."""
        if self.facts.target.trust_shapes or tensor.shape is None:
            return tensor.shape
        return [None] * len(tensor.shape)

    def inline(self, b: Builder, graph: Subgraph, args: Sequence[Any], outer: Scope | None = None) -> list[Any]:
        if len(args) != len(graph.inputs):
            raise Declined(f"subgraph {graph.name!r} takes {len(graph.inputs)} inputs, but is given {len(args)}")
        scope = Scope(b, outer, zip(graph.inputs, args))
        self.replay(b, graph, graph.ops, scope)
        return [scope[tensor] for tensor in graph.outputs]

    def replay(self, b: Builder, graph: Subgraph, ops: Iterable[Operator], scope: Scope) -> None:
        if graph not in self._shared:
            counts = Counter([*graph.outputs, *(x for op in graph.ops if op.name != "SHAPE" for x in {*reads(op)})])
            self._shared[graph] = {tensor for tensor, count in counts.items() if count > 1}
        shared = self._shared[graph]
        for op in ops:
            results = self.step(b, op, [scope[x] for x in op.inputs], scope)
            if len(results) != len(op.outputs):
                raise Declined(f"{op.name} has {len(op.outputs)} outputs, but its subgraph gives {len(results)}")
            for old, new in zip(op.outputs, results):
                scope[old] = new
                if type(new) is Tensor:
                    new.name = new.name or old.name
                    if old in shared:
                        self.facts.shared.add(new)

    def step(self, b: Builder, op: Operator, inputs: list[Any], scope: Scope) -> list[Any]:
        if op.name in ("WHILE", "IF") and len(op.callees()) != 2:
            raise Declined(f"a {op.name} lacks its subgraphs")
        if op.name == "WHILE":
            return self.loop(b, op, inputs, scope)
        if op.name == "IF":
            then, otherwise = (
                self._caller(op.options[f"{k}SubgraphIndex"], inputs[1:], scope) for k in ("then", "else")
            )
            return b.branch(inputs[0], then, otherwise, op.options["thenSubgraphIndex"].name.removesuffix("_then"))
        if virtual := next((x for x in inputs if isinstance(x, Virtual)), None):
            try:
                results = virtual.through_builtin(b, op, inputs)
            except Declined as reason:
                inputs = self.materialized(b, inputs, str(reason))
            else:
                return with_origins(results, origins_of(inputs))
        return self.copy(b, op, inputs)

    def _caller(self, graph: Subgraph, args: list[Any], scope: Scope) -> Callable[[Builder], list[Any]]:
        return lambda b: self.inline(b, graph, args, scope)

    def loop(self, b: Builder, op: Operator, inputs: list[Any], scope: Scope) -> list[Any]:
        cond, body = op.options["condSubgraphIndex"], op.options["bodySubgraphIndex"]
        if len(cond.outputs) != 1 or len(body.outputs) != len(inputs):
            raise Declined("the subgraphs of a WHILE do not fit it")
        return b.while_loop(
            lambda inner, *values: self.inline(inner, cond, values, scope)[0],
            lambda inner, *values: self.inline(inner, body, values, scope),
            inputs,
            body.name.removesuffix("_body"),
        )

    def copy(self, b: Builder, op: Operator, inputs: list[Any], like: Sequence[Tensor] | None = None) -> list[Tensor]:
        options = with_callees(op.options, self.root)
        new = Operator(op.name, inputs, [], options, op.custom_options, op.version, op.options_type)
        new.intermediates = [Tensor(x.name, x.dtype, x.shape, quantization=x.quantization) for x in op.intermediates]
        new.mutating_inputs = op.mutating_inputs
        return b.emit(new, like or op.outputs)

    def materialized(self, b: Builder, values: list[Any], reason: str) -> list[Any]:
        try:
            return [value.materialized(b) if isinstance(value, Virtual) else value for value in values]
        except Declined:
            raise StartOver(values, reason) from None


def with_origins(results: list[Any], origins: frozenset[Operator]) -> list[Any]:
    for result in results:
        if isinstance(result, Virtual):
            result.origins |= origins
    return results
