"""Which entry points change what a later call sees. A model with one must live in a single stock interpreter."""

from __future__ import annotations

from flexdelegate.lowering.effects import changes_later_calls, draws
from flexdelegate.models import flex_ops
from subgraphs import Model, Subgraph


def changing_entries(model: Model) -> set[Subgraph]:
    calls = flex_ops.callees(model)
    for graph in model.subgraphs:
        # What CALL_ONCE sets up, any fresh interpreter sets up alike, unless it is drawn at random.
        inits = [init for op in graph.ops if op.name == "CALL_ONCE" for init in op.callees()]
        once = [init for init in inits if not any(draws(op) for g in flex_ops.reachable([init], calls) for op in g.ops)]
        calls[graph] = [callee for callee in calls[graph] if callee not in once]
    changing = {graph for graph in model.subgraphs if any(map(changes_later_calls, graph.ops))}
    return {entry for entry in model.entry_points() if changing.intersection(flex_ops.reachable([entry], calls))}
