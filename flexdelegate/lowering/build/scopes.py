"""What an op reads, while loop bodies and branches may still read the tensors around them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from flexdelegate.lowering.builtins.effects import has_effects
from subgraphs import Operator, Subgraph, Tensor

CONTROL_FLOW = ("WHILE", "IF")


def reads(op: Operator) -> Iterator[Tensor]:
    """The op's inputs, and the outer tensors that its subgraphs read."""
    yield from filter(None, op.inputs)
    if op.name in CONTROL_FLOW:
        for graph in op.callees():
            yield from outer_tensors(graph)


def outer_tensors(graph: Subgraph) -> list[Tensor]:
    own = {*graph.inputs, *(x for op in graph.ops for x in op.outputs)}
    used = dict.fromkeys([*(x for op in graph.ops for x in reads(op)), *graph.outputs])
    return [x for x in used if x not in own and x.data is None and not x.is_variable]


def needed(graph: Subgraph, outputs: Iterable[Tensor]) -> tuple[list[Operator], set[Tensor]]:
    """The ops that must run for these outputs and for their effects, and the tensors that they read."""
    live, ops = set(outputs), []
    for op in reversed(graph.ops):
        if has_effects(op) or not live.isdisjoint(op.outputs):
            ops.append(op)
            live.update(reads(op))
    return ops[::-1], live
