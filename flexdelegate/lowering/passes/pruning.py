"""Dropping the ops, and the variables of loops, that nothing reads."""

from __future__ import annotations

from flexdelegate.lowering.build.scopes import CONTROL_FLOW, needed, reads
from flexdelegate.lowering.builtins.effects import has_effects
from flexdelegate.lowering.passes.size_checks import is_size_check
from subgraphs import Operator, Subgraph


def prune(graph: Subgraph) -> None:
    live, ops = set(graph.outputs), []
    for op in reversed(graph.ops):  # Readers go first, so one sweep clears a whole chain.
        if has_effects(op) or not live.isdisjoint(op.outputs) or is_size_check(op):
            if op.name in CONTROL_FLOW:
                _prune_control_flow(op, {i for i, x in enumerate(op.outputs) if x in live})
            ops.append(op)
            live.update(reads(op))
    graph.ops = ops[::-1]


def _prune_control_flow(op: Operator, wanted: set[int]) -> None:
    if op.name == "WHILE":
        cond, body = op.options["condSubgraphIndex"], op.options["bodySubgraphIndex"]
        _, tested = needed(cond, cond.outputs)
        more = {i for i, x in enumerate(cond.inputs) if x in tested}
        while True:
            wanted |= more
            _, live = needed(body, [body.outputs[i] for i in wanted])
            if not (more := {i for i, x in enumerate(body.inputs) if x in live} - wanted):
                break
        lists = [op.inputs, op.outputs, cond.inputs, body.inputs, body.outputs]
    else:
        lists = [op.outputs, *(graph.outputs for graph in op.callees())]
    for tensors in lists:
        tensors[:] = [x for i, x in enumerate(tensors) if i in wanted]
    for graph in op.callees():
        prune(graph)
