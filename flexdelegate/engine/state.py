"""Which entry points change what a later call sees. A model with one must live in a single stock interpreter."""

from __future__ import annotations

from flexdelegate.lowering.effects import has_own_state
from flexdelegate.models import flex_ops
from subgraphs import Model, Operator, Subgraph

# TensorFlow calls these stateful, yet they only read, report, or make state that ends with the call.
_LEAVES_NO_TRACE = tuple(
    f"Flex{start}"
    for start in """VarHandleOp ReadVariableOp ResourceGather VariableShape VarIsInitializedOp HashTable
    MutableHashTable MutableDenseHashTable LookupTableFind LookupTableSize LookupTableExport TensorArray
    Stack Assert CheckNumerics Print Timestamp ReadFile""".split()
)


def _changes_state(op: Operator) -> bool:
    if op.name in ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT"):
        return True
    return not op.callees() and not op.name.startswith(_LEAVES_NO_TRACE) and has_own_state(op)


def changing_entries(model: Model) -> set[Subgraph]:
    calls = flex_ops.callees(model)
    for graph in model.subgraphs:
        # What CALL_ONCE sets up, any fresh interpreter sets up alike, unless it is drawn at random.
        once = [init for op in graph.ops if op.name == "CALL_ONCE" for init in op.callees() if not _draws(init)]
        calls[graph] = [callee for callee in calls[graph] if callee not in once]
    changing = {graph for graph in model.subgraphs if any(map(_changes_state, graph.ops))}
    return {entry for entry in model.entry_points() if changing.intersection(flex_ops.reachable([entry], calls))}


def _draws(graph: Subgraph) -> bool:
    return any(word in op.name.upper() for op in graph.ops for word in ("RANDOM", "NORMAL", "MULTINOMIAL"))
