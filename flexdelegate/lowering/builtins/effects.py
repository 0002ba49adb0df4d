"""Which ops may be dropped, shared or repeated."""

from __future__ import annotations

from flexdelegate.kernels import registry
from flexdelegate.lowering.builtins.table import having
from flexdelegate.ops.effects import Effect
from subgraphs import Operator

_RANDOM, _WRITES_STATE, _SETS_UP_STATE = having("random"), having("writes_state"), having("sets_up_state")
_IMPURE = having("random", "reads_state", "writes_state", "sets_up_state")


def _declared(op: Operator) -> Effect:
    return registry.effects_of(op.name.removeprefix("Flex"))


def has_own_state(op: Operator) -> bool:
    """Whether the node itself remembers something between runs, so that two copies of it would differ from one."""
    if op.is_flex:
        return _declared(op).has_state
    if op.custom_options is not None or op.name in _RANDOM or any(x is not None and x.is_variable for x in op.inputs):
        return True
    return any(has_own_state(inner) for graph in op.callees() for inner in graph.ops)


def has_effects(op: Operator) -> bool:
    """Whether the op must run even if nothing reads its results."""
    if op.is_flex:
        return _declared(op).must_run
    if op.name in _WRITES_STATE or op.name in _SETS_UP_STATE:
        return True
    if callees := op.callees():
        return any(has_effects(inner) for graph in callees for inner in graph.ops)
    return has_own_state(op)


def is_pure(op: Operator) -> bool:
    """Whether the same inputs give the same results, at any time and with no other effect."""
    if op.name in _IMPURE or has_effects(op):
        return False
    return all(is_pure(inner) for graph in op.callees() for inner in graph.ops)


def changes_later_calls(op: Operator) -> bool:
    """Whether a later call can tell that the op itself has run. The subgraphs that it calls answer for themselves."""
    if op.is_flex:
        return _declared(op).changes_later_calls
    return op.name in _WRITES_STATE or (not op.callees() and has_own_state(op))


def draws(op: Operator) -> bool:
    """Whether the op's results may differ from one interpreter to the next."""
    return bool(_declared(op) & (Effect.RANDOM | Effect.UNDECLARED)) if op.is_flex else op.name in _RANDOM
