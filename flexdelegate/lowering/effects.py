"""Which ops may be dropped, shared or repeated."""

from __future__ import annotations

from flexdelegate.kernels import registry
from flexdelegate.models import flex_ops
from flexdelegate.protos.op_defs import op_def
from subgraphs import Operator

_RANDOM = frozenset(["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"])
_READS_STATE = frozenset(["VAR_HANDLE", "READ_VARIABLE", "HASHTABLE_FIND", "HASHTABLE_SIZE"])
_WRITES_STATE = frozenset(["ASSIGN_VARIABLE", "CALL_ONCE", "HASHTABLE", "HASHTABLE_IMPORT"])
_IMPURE = _RANDOM | _READS_STATE | _WRITES_STATE
# TensorFlow marks these stateful to keep them from being folded; they change nothing that a later op can see.
_ONLY_MARKED_STATEFUL = ("Dataset", "TensorList")


def has_own_state(op: Operator) -> bool:
    """Whether the node itself remembers something between runs, so that two copies of it would differ from one."""
    if op.is_flex:
        name = op.name[4:]
        definition = op_def(name)
        if registry.is_overridden(name) or not definition:
            return True
        return definition.is_stateful and not any(word in name for word in _ONLY_MARKED_STATEFUL)
    if op.custom_options is not None or op.name in _RANDOM or any(x is not None and x.is_variable for x in op.inputs):
        return True
    return any(has_own_state(inner) for graph in op.callees() for inner in graph.ops)


def has_effects(op: Operator) -> bool:
    """Whether the op must run even if nothing reads its results."""
    if op.name in _WRITES_STATE:
        return True
    if callees := op.callees():
        return any(has_effects(inner) for graph in callees for inner in graph.ops)
    if op.is_flex and op.name.endswith(("ReduceDataset", "FromDataset", "Call")):
        return True
    return has_own_state(op)


def is_pure(op: Operator) -> bool:
    """Whether the same inputs give the same results, at any time and with no other effect."""
    if op.name in _IMPURE or has_effects(op) or (op.is_flex and flex_ops.node_of(op).functions()):
        return False
    return all(is_pure(inner) for graph in op.callees() for inner in graph.ops)
