"""Keeping the runtimes' memory planner from overwriting a tensor that is still to be read.

The planner lets some ops write over their input. It counts the readers of that input, and of the first tensor to own
the memory, but of no tensor between the two. Our rewrites add reshapes, which make such chains.
"""

from __future__ import annotations

from dataclasses import replace

from flexdelegate.lowering.builtins.table import having
from subgraphs import Operator, Subgraph, Tensor

_VIEWS, _WRITERS = having("view"), having("in_place")
_EITHER = _VIEWS | _WRITERS


def separate_overwritten_views(graph: Subgraph) -> None:
    """A view that may be written over gets a copy of the op before it, if that op's result has other readers."""
    readers = graph.readers()
    overwritten: set[Operator] = set()
    ops = []
    for op in reversed(graph.ops):
        copies = []
        if op.name in _EITHER and (result := op.outputs[0]) not in graph.outputs:
            others = readers.setdefault(result, [])
            may_share = any(x and x.producer for x in op.inputs[: 1 if op.name in _VIEWS else 2])
            for view in [reader for reader in others if may_share and reader in overwritten]:
                if view.inputs[0] is result and sum(other.name != "SHAPE" for other in others) > 1:
                    others.remove(view)
                    copies.append(_copy_for(view, op, readers))
            for view in [op, *copies] if op.name in _VIEWS else ():
                after = readers[view.outputs[0]]
                if not overwritten.isdisjoint(after) or (len(after) == 1 and after[0].name in _WRITERS):
                    overwritten.add(view)
        ops += [*copies, op]
    graph.ops = ops[::-1]


def _copy_for(view: Operator, op: Operator, readers: dict[Tensor, list[Operator]]) -> Operator:
    twin = replace(op.outputs[0], index=None)
    twin.producer = replace(op, inputs=list(op.inputs), outputs=[twin])
    view.inputs[0], readers[twin] = twin, [view]
    for x in op.inputs:
        readers[x].append(twin.producer)
    return twin.producer
