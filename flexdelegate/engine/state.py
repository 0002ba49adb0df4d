"""Which entry points change what a later call sees."""

from __future__ import annotations

from flexdelegate.lowering.builtins.effects import changes_later_calls, draws
from flexdelegate.models import flex_ops
from subgraphs import Model, Operator, Subgraph


def changing_ops(model: Model) -> dict[Subgraph, list[Operator]]:
    """Those that each entry point can reach."""
    calls = flex_ops.callees(model)
    for graph in model.subgraphs:
        # What CALL_ONCE sets up, any fresh interpreter sets up alike, unless it is drawn at random.
        inits = [init for op in graph.ops if op.name == "CALL_ONCE" for init in op.callees()]
        once = [init for init in inits if not any(draws(op) for g in flex_ops.reachable([init], calls) for op in g.ops)]
        calls[graph] = [callee for callee in calls[graph] if callee not in once]
    own = {graph: list(filter(changes_later_calls, graph.ops)) for graph in model.subgraphs}
    return {
        entry: [op for graph in flex_ops.reachable([entry], calls) for op in own[graph]]
        for entry in model.entry_points()
    }


def changing_entries(model: Model) -> set[Subgraph]:
    return {entry for entry, ops in changing_ops(model).items() if ops}
