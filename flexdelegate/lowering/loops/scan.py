"""Counted loops: work that needs no state moves out, and rows are collected in time linear in the trip count."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from flexdelegate import limits
from flexdelegate.lowering.build import row_ops
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.build.scopes import needed, reads
from flexdelegate.lowering.build.tracer import Scope, Tracer
from flexdelegate.lowering.loops.batching import Chunk, has_small_weights, hoist_sequences, outgrows_the_data
from flexdelegate.lowering.loops.counters import EACH_ROW, Walk, walks_in
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Subgraph, Tensor

# `benchmarks/thresholds.py` times these beside other values.
# WHILE copies each variable on every trip, so one buffer of n rows costs n² in all. Nested loops, each with a buffer
# of RADIX entries, copy a few rows a trip.
RADIX = 8
LEVELS = 4
# XNNPACK packs the weights once for each op, so a long unrolled loop falls out of the cache and runs slower.
UNROLLED_TRIPS = 4
REPEATED_BYTES = 400 << 10
# Work that is moved out of a loop is done for this many trips at a time, where all of them could exhaust memory.
CHUNK_TRIPS = 8


class _Ahead(NamedTuple):
    """Values of the body that were computed ahead, and the trip that their first rows belong to."""

    sequences: dict[Tensor, Tensor]
    first: Size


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
        written = {i: op.inputs[2] for i, op in self.writes.items()}
        is_short = is_known(count) and count <= CHUNK_TRIPS
        self.in_chunks = not (is_short or b.target.unrolls) and outgrows_the_data(self.sequences, [*written.values()])
        if self.in_chunks:  # Only to learn what can be computed ahead.
            self.sequences = hoist_sequences(b, body, self.walks, Chunk(b.arange(CHUNK_TRIPS)), scope)
            if self.states and has_small_weights(self.sequences):
                self.sequences, self.in_chunks = {}, False
        self.ready = {i: self.sequences[x] for i, x in written.items() if x in self.sequences and not self.in_chunks}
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
        if is_known(count) and self.unrolls():
            states, collected = self._unrolled(b, 0, count, states, _Ahead(self.sequences, 0))
        else:
            self.row_shapes = [b.shape(buffer)[1:] for buffer in buffers]
            states, collected = self._nested(states)
        finals = dict(zip(self.states, states))
        finals |= {i: self._written(i, new) for i, new in [*zip(self.writes, collected), *self.ready.items()]}
        finals |= {i: row_ops.scalar(b, walk.at(b, count)) for i, walk in self.counters.items()}
        return [finals[i] for i in range(len(self.inputs))]

    def _written(self, position: int, new: Tensor) -> Tensor:
        """The final value of a buffer, given the rows that the trips wrote, in their order."""
        b, count, buffer = self.b, self.count, self.inputs[position]
        source, index, _ = self.setters[position].inputs
        walk, have = self.walks[index], b.shape(buffer)[0]
        if source is not self.body.inputs[position]:
            if have == 0:
                return new
            buffer = row_ops.grow(b, buffer, count)
            have = b.shape(buffer)[0]
        if walk == EACH_ROW and have == count:
            return new

        def write(inner: Builder) -> list[Tensor]:
            last = inner.calc("SUB", count, 1)
            low = row_ops.scalar(inner, walk.start if walk.step == 1 else walk.at(inner, last))
            # The order depends on the check, which so stays even where all rows are replaced.
            low_ok = row_ops.checked_index(inner, low, inner.calc("SUB", have, last))
            order = inner.arange(count)
            order = order if walk.step == 1 else inner.op("SUB", row_ops.scalar(inner, last), order)
            order = inner.op("ADD", order, inner.op("SUB", low_ok, low))
            ordered = inner.gather(new, order)
            return [row_ops.write_rows(inner, buffer, low_ok, ordered)]

        has_trips = b.op("GREATER", row_ops.scalar(b, count), 0)
        (result,) = b.branch(has_trips, write, lambda _: [buffer], f"{self.name}_rows")
        return result

    def unrolls(self) -> bool:
        if not is_known(self.count) or (self.count > 1 and not self.may_repeat):
            return False
        if self.b.target.unrolls:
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

    def _trip(
        self, b: Builder, index: Size, states: Sequence[Tensor], sequences: dict[Tensor, Tensor], row: Size
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The next states, and the rows that one trip writes."""
        index = row_ops.scalar(b, index)
        local = Scope(b, self.scope, zip([self.body.inputs[i] for i in self.states], states))
        local.update({self.body.inputs[i]: row_ops.scalar(b, walk.at(b, index)) for i, walk in self.counters.items()})
        local.update({x: b.gather(whole, row_ops.scalar(b, row)) for x, whole in sequences.items()})
        self.tracer.replay(b, self.body, self.ops, local)
        results = [local[x] for x in self.results]
        return results[: len(states)], results[len(states) :]

    def _unrolled(
        self, b: Builder, start: Size, count: int, states: list[Tensor], ahead: _Ahead
    ) -> tuple[list[Tensor], list[Tensor]]:
        if self._is_map():
            return [], [ahead.sequences[x] for x in self.results]
        first_row = 0 if ahead.first is start else b.calc("SUB", start, ahead.first)
        written = []
        for offset in range(count):
            states, new = self._trip(
                b, b.calc("ADD", start, offset), states, ahead.sequences, b.calc("ADD", first_row, offset)
            )
            written.append(new)
        return states, [b.stack(column) for column in zip(*written)]

    def _is_map(self) -> bool:
        """Whether a chunk leaves nothing to do for its single trips."""
        return self.in_chunks and not self.states and all(x in self.sequences for x in self.results)

    def _strides(self) -> list[int]:
        """The trips that one step of each level covers, from the innermost loop outwards."""
        strides = [CHUNK_TRIPS if self._is_map() else self._trips_at_once()]
        if self.in_chunks and strides[0] * 2 <= CHUNK_TRIPS:
            strides.append(strides[0] * math.ceil(CHUNK_TRIPS / strides[0]))
        while self.writes and len(strides) < LEVELS:
            if is_known(self.count) and self.count <= strides[-1] * RADIX * 2:
                break
            strides.append(strides[-1] * RADIX)
        return strides

    def _nested(self, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        b, count, strides = self.b, self.count, self._strides()
        # Each level's buffer holds whole buffers of the level below, and is no larger than the count needs.
        blanks, room = [], strides[0]
        for stride, outer in zip(strides, [*strides[1:], None]):
            entries = b.calc("FLOOR_DIV", b.calc("ADD", b.calc("MAXIMUM", count, 1), stride - 1), stride)
            room = b.calc("MUL", room, b.calc("MINIMUM", entries, outer // stride) if outer else entries)
            shapes = [[room, *shape] for shape in self.row_shapes]
            blanks.append([b.zeros(shape, self.inputs[i].dtype) for shape, i in zip(shapes, self.writes)])
        ahead = None if self.in_chunks else _Ahead(self.sequences, 0)
        states, collected = self._level(b, strides, blanks, 0, b.size(count), states, ahead)
        return states, [b.narrow(buffer, 0, 0, count) for buffer in collected]

    def _level(
        self,
        b: Builder,
        strides: list[int],
        blanks: list[list[Tensor]],
        start: Size,
        stop: Size,
        states: list[Tensor],
        ahead: _Ahead | None,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Trips `start` to `stop`, in steps of the last stride."""
        stride, split = strides[-1], len(states)

        def body(inner: Builder, index: Tensor, *values: Tensor) -> list[Tensor]:
            following = inner.op("ADD", index, stride)
            # A chunk is the smallest step that has more than half of CHUNK_TRIPS.
            is_chunk = ahead is None and (len(strides) == 1 or strides[-2] * 2 <= CHUNK_TRIPS)
            known = self._chunk(inner, index, stride) if is_chunk else ahead
            if len(strides) == 1:
                assert known is not None
                after, new = self._unrolled(inner, index, stride, list(values[:split]), known)
            else:
                end = inner.calc("MINIMUM", following, stop)
                after, new = self._level(inner, strides[:-1], blanks[:-1], index, end, list(values[:split]), known)
            offset = inner.calc("SUB", index, start)
            return [following, *after, *(row_ops.write_rows(inner, x, offset, y) for x, y in zip(values[split:], new))]

        first = row_ops.scalar(b, start)
        name = self.name if len(strides) == 1 else f"{self.name}_by{stride}"
        _, *values = b.while_loop(lambda c, i, *_: c.op("LESS", i, stop), body, [first, *states, *blanks[-1]], name)
        return values[:split], values[split:]

    def _chunk(self, b: Builder, first: Tensor, length: int) -> _Ahead:
        """The last chunk repeats the last trip, so that all have one shape and nothing is prepared again."""
        numbers = b.op("MINIMUM", b.op("ADD", b.arange(length), first), b.calc("SUB", self.count, 1))
        found = hoist_sequences(b, self.body, self.walks, Chunk(numbers), self.scope)
        return _Ahead({x: found[x] for x in self.sequences}, first)


def _op_count(ops: Sequence[Operator]) -> int:
    return sum(1 + sum(_op_count(graph.ops) for graph in op.callees()) for op in ops)
