"""One rewrite, as its passes hand it on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from flexdelegate import limits
from flexdelegate.lowering.build.values import Facts, Peephole
from flexdelegate.lowering.target import Target
from subgraphs import Model, Operator, Subgraph, Tensor

InputShapes = Mapping[Tensor, tuple[int | None, ...]]

_STEPS_PER_OP = 400
_STEPS_PER_UNROLLED_OP = 20


@dataclass
class Job:
    model: Model
    """The original, which is left as it is."""
    target: Target
    shapes: InputShapes
    """Of the original's inputs, where more or less is relied on than it declares."""
    entries: Sequence[Subgraph]
    peepholes: Mapping[str, list[Peephole]] = field(default_factory=dict)
    roots: dict[Subgraph, Subgraph] = field(default_factory=dict)
    """What has become of each subgraph that is called from outside, or by name."""
    reasons: dict[Operator, tuple[Operator, str]] = field(default_factory=dict)
    """For each Flex op that stays, the op of the original that it copies, and why."""
    result: Model = field(default_factory=lambda: Model([]))

    def new_facts(self, target: Target) -> Facts:
        """For one replay of all graphs."""
        budget = _STEPS_PER_OP * (sum(len(graph.ops) for graph in self.model.subgraphs) + 100)
        if target.unrolls:
            budget += _STEPS_PER_UNROLLED_OP * limits.MAX_UNROLLED_OPS
        return Facts(target, budget, self.peepholes)


def with_callees(roots: Iterable[Subgraph]) -> list[Subgraph]:
    """Until the result is assembled, no model lists the new graphs."""
    graphs = list(roots)
    for graph in graphs:
        callees = dict.fromkeys(callee for op in graph.ops for callee in op.callees())
        graphs += [callee for callee in callees if callee not in graphs]
    return graphs
