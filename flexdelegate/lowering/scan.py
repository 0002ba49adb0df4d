"""Counted loops: work that needs no state moves out, and rows are collected in time linear in the trip count."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from flexdelegate import limits
from flexdelegate.lowering import rows
from flexdelegate.lowering.batching import hoist_sequences
from flexdelegate.lowering.builder import Builder, Size
from flexdelegate.lowering.counters import EACH_ROW, Walk, walks_in
from flexdelegate.lowering.finish import needed, reads
from flexdelegate.lowering.tracer import Scope
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Subgraph, Tensor

if TYPE_CHECKING:
    from flexdelegate.lowering.tracer import Tracer

# WHILE copies each variable on every trip, so one buffer of n rows costs n² in all. Nested loops, each with a buffer
# of RADIX entries, copy a few rows a trip.
RADIX = 8
LEVELS = 4
# XNNPACK packs the weights once for each op, so a long unrolled loop falls out of the cache and runs slower.
UNROLLED_TRIPS = 4
REPEATED_BYTES = 400 << 10


def _row_writes(body: Subgraph, walks: dict[Tensor, Walk]) -> dict[int, Operator]:
    """By position, the SET_ROW of each variable that the body does nothing to but set, or add, this trip's row."""
    uses = Counter([*body.outputs, *(x for op in body.ops for x in reads(op))])
    writes = {}
    for position, (variable, result) in enumerate(zip(body.inputs, body.outputs)):
        op = result.producer
        if op and op.name == "SET_ROW" and (walk := walks.get(op.inputs[1])) and abs(walk.step) == 1:
            source, growth = op.inputs[0], op.inputs[0].producer
            grows = growth and growth.name == "GROW" and growth.inputs[0] is variable
            grows = grows and growth and walk == EACH_ROW and walks.get(growth.inputs[1]) == Walk(1, 1)
            if (grows or source is variable) and uses[variable] == uses[source] == uses[result] == 1:
                writes[position] = op
    return writes


class Scan:
    def __init__(
        self,
        tracer: Tracer,
        b: Builder,
        body: Subgraph,
        inputs: list[Tensor],
        scope: Scope,
        count: Size,
        counters: dict[int, Walk],
        may_repeat: bool,
    ) -> None:
        self.tracer, self.b, self.body, self.inputs, self.scope = tracer, b, body, inputs, scope
        self.count, self.counters, self.may_repeat = count, counters, may_repeat
        self.name = body.name.removesuffix("_body")
        self.walks = walks_in(b, body, counters)
        self.setters = self.writes = _row_writes(body, self.walks)
        self.states = [i for i in range(len(inputs)) if i not in counters and i not in self.writes]
        self.sequences = hoist_sequences(b, body, self.walks, count, scope)
        self.ready = {
            i: self.sequences[op.inputs[2]] for i, op in self.writes.items() if op.inputs[2] in self.sequences
        }
        self.writes = {i: op for i, op in self.writes.items() if i not in self.ready}
        self.results = [*(body.outputs[i] for i in self.states), *(op.inputs[2] for op in self.writes.values())]
        rest = Subgraph(ops=[op for op in body.ops if not any(x in self.sequences for x in op.outputs)])
        self.ops, live = needed(rest, self.results)
        self.sequences = {x: whole for x, whole in self.sequences.items() if x in live}

    def build(self) -> list[Tensor]:
        b, count = self.b, self.count
        states = [self.inputs[i] for i in self.states]
        buffers = [self.inputs[i] for i in self.writes]
        if count == 0:
            return self.inputs
        if self.unrolls():
            states, collected = self._unrolled(b, 0, count, states)
        else:
            self.row_shapes = [b.shape(buffer)[1:] for buffer in buffers]
            states, collected = self._nested(states)
        finals = dict(zip(self.states, states))
        finals |= {i: self._written(i, new) for i, new in [*zip(self.writes, collected), *self.ready.items()]}
        finals |= {i: rows.scalar(b, walk.at(b, count)) for i, walk in self.counters.items()}
        return [finals[i] for i in range(len(self.inputs))]

    def _written(self, position: int, new: Tensor) -> Tensor:
        """The final value of a buffer, given the rows that the trips wrote, in their order."""
        b, count, buffer = self.b, self.count, self.inputs[position]
        source, index, _ = self.setters[position].inputs
        walk, have = self.walks[index], b.shape(buffer)[0]
        if source is not self.body.inputs[position]:
            if have == 0:
                return new
            buffer = rows.grow(b, buffer, count)
            have = b.shape(buffer)[0]
        if walk == EACH_ROW and have == count:
            return new

        def write(inner: Builder) -> list[Tensor]:
            last = inner.calc("SUB", count, 1)
            low = rows.scalar(inner, walk.start if walk.step == 1 else walk.at(inner, last))
            # The order depends on the check, which so stays even where all rows are replaced.
            low_ok = rows.checked_index(inner, low, inner.calc("SUB", have, last))
            order = inner.arange(count)
            order = order if walk.step == 1 else inner.op("SUB", rows.scalar(inner, last), order)
            order = inner.op("ADD", order, inner.op("SUB", low_ok, low))
            ordered = inner.gather(new, order)
            return [rows.write_rows(inner, buffer, low_ok, ordered)]

        has_trips = b.op("GREATER", rows.scalar(b, count), 0)
        (result,) = b.branch(has_trips, write, lambda _: [buffer], f"{self.name}_rows")
        return result

    def unrolls(self) -> bool:
        if not is_known(self.count) or (self.count > 1 and not self.may_repeat):
            return False
        if self.b.target.unroll:
            size = self.count * (_op_count(self.ops) + 2 * len(self.sequences) + len(self.writes)) + len(
                self.b.graph.ops
            )
            return size <= limits.MAX_UNROLLED_OPS
        return self.count == 1 or (self.count <= UNROLLED_TRIPS and not any(op.callees() for op in self.ops))

    def _trips_at_once(self) -> int:
        """A small body is repeated, so that the runtime's cost for each trip is shared."""
        if not is_known(self.count) or not self.may_repeat or any(op.callees() or op.is_flex for op in self.ops):
            return 1
        tensors = {x for op in self.ops for x in (*op.inputs, *op.outputs) if x}
        size = sum(
            len(x.data) if x.data is not None else 4 * math.prod(filter(is_known, x.shape or ())) for x in tensors
        )
        return max(n for n in range(1, RADIX + 1) if n == 1 or (self.count % n == 0 and n * size <= REPEATED_BYTES))

    def _trip(self, b: Builder, index: Size, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """The next states, and the rows that one trip writes."""
        index = rows.scalar(b, index)
        local = Scope(b, self.scope, zip([self.body.inputs[i] for i in self.states], states))
        local.update({self.body.inputs[i]: rows.scalar(b, walk.at(b, index)) for i, walk in self.counters.items()})
        local.update({x: b.gather(whole, index) for x, whole in self.sequences.items()})
        self.tracer.replay(b, self.body, self.ops, local)
        results = [local[x] for x in self.results]
        return results[: len(states)], results[len(states) :]

    def _unrolled(self, b: Builder, start: Size, count: int, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        written = []
        for offset in range(count):
            states, new = self._trip(b, b.calc("ADD", start, offset), states)
            written.append(new)
        return states, [b.stack(column) for column in zip(*written)]

    def _nested(self, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        b, count = self.b, self.count
        # Each level's buffer holds whole buffers of the level below, and is no larger than the count needs.
        strides = [self._trips_at_once()]
        while self.writes and len(strides) < LEVELS and not (is_known(count) and count <= strides[-1] * RADIX * 2):
            strides.append(strides[-1] * RADIX)
        blanks, room = [], strides[0]
        for stride in strides:
            entries = b.calc("FLOOR_DIV", b.calc("ADD", b.calc("MAXIMUM", count, 1), stride - 1), stride)
            room = b.calc("MUL", room, entries if stride == strides[-1] else b.calc("MINIMUM", entries, RADIX))
            shapes = [[room, *shape] for shape in self.row_shapes]
            blanks.append([b.zeros(shape, self.inputs[i].dtype) for shape, i in zip(shapes, self.writes)])
        states, collected = self._level(b, strides, blanks, 0, b.size(count), states)
        return states, [b.narrow(buffer, 0, 0, count) for buffer in collected]

    def _level(
        self, b: Builder, strides: list[int], blanks: list[list[Tensor]], start: Size, stop: Size, states: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Trips `start` to `stop`, in steps of the last stride."""
        stride, split = strides[-1], len(states)

        def body(inner: Builder, index: Tensor, *values: Tensor) -> list[Tensor]:
            following = inner.op("ADD", index, stride)
            if len(strides) == 1:
                after, new = self._unrolled(inner, index, stride, list(values[:split]))
            else:
                end = inner.calc("MINIMUM", following, stop)
                after, new = self._level(inner, strides[:-1], blanks[:-1], index, end, list(values[:split]))
            offset = inner.calc("SUB", index, start)
            return [following, *after, *(rows.write_rows(inner, x, offset, y) for x, y in zip(values[split:], new))]

        first = rows.scalar(b, start)
        name = self.name if len(strides) == 1 else f"{self.name}_by{stride}"
        _, *values = b.while_loop(lambda c, i, *_: c.op("LESS", i, stop), body, [first, *states, *blanks[-1]], name)
        return values[:split], values[split:]


def _op_count(ops: Sequence[Operator]) -> int:
    return sum(1 + sum(_op_count(graph.ops) for graph in op.callees()) for op in ops)
