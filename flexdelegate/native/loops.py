"""A loop as generated code wants it: plain, but for products that wait on nothing, which are made a chunk ahead."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.build.scopes import needed
from flexdelegate.lowering.build.tracer import Scope, Tracer
from flexdelegate.lowering.loops.batching import Chunk, has_small_weights, hoist_sequences
from flexdelegate.lowering.loops.counters import counted_loop, walks_in
from subgraphs import Operator, Subgraph, Tensor

# `benchmarks/thresholds.py` times these beside other values.
_CHUNK_TRIPS = 48
# With this many rows a trip, a product already does enough with each weight that it loads.
_ENOUGH_ROWS = 4


def rebuilt(tracer: Tracer, b: Builder, op: Operator, inputs: list[Any], scope: Scope) -> list[Any]:
    cond, body = op.options["condSubgraphIndex"], op.options["bodySubgraphIndex"]
    counted = counted_loop(b, cond, body, inputs, scope)
    if counted is None:
        return Tracer.loop(tracer, b, op, inputs, scope)
    count, walks = counted[0], walks_in(b, body, counted[1])
    sample = hoist_sequences(b, body, walks, Chunk(b.arange(_CHUNK_TRIPS)), scope)
    if count in (0, 1) or has_small_weights(sample) or not all(map(_has_few_rows, sample)):
        return Tracer.loop(tracer, b, op, inputs, scope)
    ops, live = needed(
        Subgraph(ops=[other for other in body.ops if sample.keys().isdisjoint(other.outputs)]), body.outputs
    )

    def chunk(outer: Builder, first: Size, length: Size, start: Sequence[Tensor]) -> list[Tensor]:
        ahead = hoist_sequences(outer, body, walks, Chunk(outer.op("ADD", outer.arange(length), first)), scope)

        def trip(inner: Builder, row: Tensor, *values: Tensor) -> list[Tensor]:
            local = Scope(inner, scope, zip(body.inputs, values))
            local.update({x: inner.gather(whole, row) for x, whole in ahead.items() if x in live and x in sample})
            tracer.replay(inner, body, ops, local)
            return [local[x] for x in body.outputs]

        return outer.repeat(length, trip, start, body.name.removesuffix("_body"))

    def next_chunk(outer: Builder, number: Tensor, *values: Tensor) -> list[Tensor]:
        first = outer.op("MUL", number, _CHUNK_TRIPS)
        return chunk(outer, first, outer.calc("MINIMUM", outer.calc("SUB", count, first), _CHUNK_TRIPS), values)

    if type(count) is int and count <= 2 * _CHUNK_TRIPS:
        return chunk(b, 0, count, inputs)
    return b.repeat(
        b.calc("FLOOR_DIV", b.calc("ADD", count, _CHUNK_TRIPS - 1), _CHUNK_TRIPS), next_chunk, inputs, "chunks"
    )


def _has_few_rows(x: Tensor) -> bool:
    return x.is_static and math.prod(x.initial_shape[:-1]) < _ENOUGH_ROWS
