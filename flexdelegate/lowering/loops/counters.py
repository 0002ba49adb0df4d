"""The variables of a loop that move by a constant step, and the trip count that they give."""

from __future__ import annotations

from typing import NamedTuple

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.build.tracer import Scope
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Subgraph, Tensor

_COMPARISONS = ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


class Walk(NamedTuple):
    """An integer of a loop's body that is `start + step * trip`."""

    start: Size
    step: int

    def at(self, b: Builder, trip: Size) -> Size:
        return b.calc("ADD", trip if self.step == 1 else b.calc("MUL", trip, self.step), self.start)


EACH_ROW = Walk(0, 1)


def counted_loop(
    b: Builder, cond: Subgraph, body: Subgraph, inputs: list[Tensor], scope: Scope
) -> tuple[Size, dict[int, Walk]] | None:
    """The trip count and the counters by position, if the condition only holds counters within fixed limits."""
    counters = {}
    for i, (variable, following) in enumerate(zip(body.inputs, body.outputs)):
        if following.producer and (step := _offset(b, following.producer, variable)):
            counters[i] = Walk(b.size(inputs[i]), step)
    if any(op.name not in ("LOGICAL_AND", *_COMPARISONS) for op in cond.ops):
        return None
    walks = {cond.inputs[i]: walk for i, walk in counters.items()}
    trips, pending = [], [cond.outputs[0]]
    while pending:
        op = pending.pop().producer
        if op not in cond.ops or op is None:
            return None
        if op.name == "LOGICAL_AND":
            pending += op.inputs
            continue
        low, high = op.inputs if op.name.startswith("LESS") else op.inputs[::-1]
        counter, limit = (low, high) if low in walks else (high, low)
        if counter not in walks or limit.shape != () or limit in cond.inputs or limit.producer in cond.ops:
            return None
        start, step = walks[counter]
        if (step > 0) != (counter is low):
            return None
        distance = b.calc("SUB", scope[limit], start) if step > 0 else b.calc("SUB", start, scope[limit])
        if slack := abs(step) if op.name.endswith("EQUAL") else abs(step) - 1:
            distance = b.calc("ADD", distance, slack)
        trips.append(distance if abs(step) == 1 else b.calc("FLOOR_DIV", distance, abs(step)))
    count = b.calc("MINIMUM", *trips)
    if is_known(count):
        return (max(count, 0), counters) if count < 1 << 31 else None
    return b.elements(count)[0] or b.sizes(b.calc("MAXIMUM", count, 0))[0], counters


def walks_in(b: Builder, body: Subgraph, counters: dict[int, Walk]) -> dict[Tensor, Walk]:
    """The counters, and whatever the body makes by adding a constant to one."""
    walks = {body.inputs[i]: walk for i, walk in counters.items()}
    for op in body.ops:
        for x in op.inputs:
            if x in walks and (offset := _offset(b, op, x)):
                walks[op.outputs[0]] = Walk(b.calc("ADD", walks[x].start, offset), walks[x].step)
    return walks


def _offset(b: Builder, op: Operator, x: Tensor) -> int | None:
    """The constant that the op adds to an int32 scalar, if that is all it does."""
    if not ((op.name == "ADD" and x in op.inputs) or (op.name == "SUB" and x is op.inputs[0])):
        return None
    if x.dtype != "int32" or x.shape != () or op.outputs[0].shape != () or op.options.get("fusedActivationFunction"):
        return None
    value = b.value(op.inputs[1 if op.inputs[0] is x else 0])
    return None if value is None else int(value) * (1 if op.name == "ADD" else -1)
