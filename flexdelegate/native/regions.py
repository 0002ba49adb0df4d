"""Gathering a graph's ops into as few runs as can be, and putting one op in the place of each run."""

from __future__ import annotations

from collections.abc import Callable

from flexdelegate.lowering.build.scopes import reads
from flexdelegate.lowering.builtins.effects import is_pure
from flexdelegate.native.constants import stored_constant
from subgraphs import Operator, Subgraph, Tensor

OP = "GeneratedCode"


def fuse(
    graph: Subgraph,
    takes: Callable[[Operator], bool],
    is_worth_it: Callable[[list[Operator]], bool],
    regions: list[Subgraph],
) -> None:
    """Each new op holds the number of its region, which is added to `regions`."""
    stages = _stages(graph.ops, takes)
    last_read = dict.fromkeys(graph.outputs, len(stages))
    for number, stage in reversed(list(enumerate(stages))):
        for op in stage:
            for x in reads(op):
                last_read.setdefault(x, number)
    graph.ops = []
    for number, stage in enumerate(stages):
        if number % 2 == 0 or not stage or not is_worth_it(stage):
            graph.ops += stage
            continue
        made = dict.fromkeys(x for op in stage for x in op.outputs)
        read = dict.fromkeys(x for op in stage for x in reads(op))
        inputs = [x for x in read if x not in made and x.dtype != "resource" and not stored_constant(x)]
        outputs = [x for x in made if last_read.get(x, number) > number]
        graph.append(Operator(OP, list(inputs), list(outputs), custom_options=str(len(regions)).encode()))
        regions.append(Subgraph("region", inputs, outputs, stage))


def _stages(ops: list[Operator], takes: Callable[[Operator], bool]) -> list[list[Operator]]:
    """The odd ones are taken. An op goes in the first stage that it can, and those with effects keep their order."""
    stages: list[list[Operator]] = []
    stage_of: dict[Tensor, int] = {}
    last_effect = 0
    for op in ops:
        number = max((stage_of.get(x, 0) for x in reads(op)), default=0)
        has_order = not is_pure(op) and op.name != "VAR_HANDLE"
        number = max(number, last_effect) if has_order else number
        if takes(op) != (number % 2 == 1):
            number += 1
        last_effect = number if has_order else last_effect
        stage_of.update(dict.fromkeys(op.outputs, number))
        stages += [[] for _ in range(number + 1 - len(stages))]
        stages[number].append(op)
    return stages
