"""Replaying the draft, with a faster form for each loop that has one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flexdelegate.lowering.build import row_ops
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.scopes import needed
from flexdelegate.lowering.build.tracer import Scope, Tracer
from flexdelegate.lowering.build.values import Facts
from flexdelegate.lowering.builtins.effects import has_own_state, is_pure
from flexdelegate.lowering.job import Job
from flexdelegate.lowering.loops.counters import counted_loop
from flexdelegate.lowering.loops.scan import Scan
from flexdelegate.lowering.target import Declined
from subgraphs import Operator, Subgraph, Tensor

_FIRST_ROWS = 32


def optimize_loops(job: Job) -> None:
    facts = job.new_facts(replace(job.target, trust_shapes=True, trust_stored=True))
    facts.is_draft = False
    optimizer = LoopOptimizer(facts, job.reasons)
    job.roots = {old: optimizer.root(draft) for old, draft in job.roots.items()}


class Replayer(Tracer):
    """Of a draft. The Flex ops that stay keep their reasons."""

    def __init__(self, facts: Facts, reasons: dict[Operator, Any]) -> None:
        super().__init__(facts)
        self.reasons = reasons

    def copy(self, b: Builder, op: Operator, inputs: list[Any], like: Sequence[Tensor] | None = None) -> list[Tensor]:
        results = super().copy(b, op, inputs, like)
        if op in self.reasons:
            self.reasons.setdefault((results and results[0].producer) or b.graph.ops[-1], self.reasons[op])
        return results


class LoopOptimizer(Replayer):
    def loop(self, b: Builder, op: Operator, inputs: list[Any], scope: Scope) -> list[Any]:
        if b.target.generator and (results := b.target.generator.rebuild_loop(self, b, op, inputs, scope)) is not None:
            return results
        mark = len(b.graph.ops)
        try:
            return self._faster_loop(b, op, inputs, scope)
        except Declined:  # The faster form has tensors of a higher rank, which may be past a builtin's limits.
            b.graph.ops[mark:] = filter(is_pure, b.graph.ops[mark:])
            return super().loop(b, op, inputs, scope)

    def _faster_loop(self, b: Builder, op: Operator, inputs: list[Any], scope: Scope) -> list[Any]:
        cond, body = op.options["condSubgraphIndex"], op.options["bodySubgraphIndex"]
        scan = None
        if counted := counted_loop(b, cond, body, inputs, scope):
            scan = Scan(self, b, body, inputs, scope, *counted, may_repeat=not has_own_state(op))
            if scan.unrolls() or all(inner.name != "GROW" for inner in scan.ops):
                return scan.build()
        if (growing := _growing_rows(body)) and all(map(is_pure, cond.ops)):
            return self._growing_loop(b, cond, body, growing, inputs, scope)
        return scan.build() if scan else super().loop(b, op, inputs, scope)

    def _growing_loop(
        self, b: Builder, cond: Subgraph, body: Subgraph, growing: list[Operator], inputs: list[Any], scope: Scope
    ) -> list[Any]:
        """An outer loop doubles the lists, so that the inner one keeps its shapes and is not prepared on each trip."""
        name = body.name.removesuffix("_body")
        positions = [body.inputs.index(op.inputs[0]) for op in growing]
        sums = [op for op in needed(body, [op.inputs[1] for op in growing])[0] if op.name in ("ADD", "SUB")]
        sums = needed(Subgraph(ops=sums), [op.inputs[1] for op in growing])[0]

        def test(inner: Builder, *values: Tensor) -> Tensor:
            return self.inline(inner, cond, values, scope)[0]

        def needs(inner: Builder, values: Sequence[Tensor]) -> list[Tensor]:
            local = Scope(inner, scope, zip(body.inputs, values))
            self.replay(inner, body, sums, local)
            return [local[op.inputs[1]] for op in growing]

        def step(inner: Builder, *values: Tensor) -> list[Tensor]:
            local = Scope(inner, scope, zip(body.inputs, values))
            local.update({op.outputs[0]: local[op.inputs[0]] for op in growing})
            self.replay(inner, body, [op for op in body.ops if op not in growing], local)
            return [local[x] for x in body.outputs]

        def widen(outer: Builder, *values: Tensor) -> list[Tensor]:
            grown = list(values)
            for i, need in zip(positions, needs(outer, values)):
                grown[i] = row_ops.grow(outer, values[i], outer.calc("ADD", need, need, _FIRST_ROWS))
            room = [outer.size(outer.shape(grown[i])[0]) for i in positions]

            def has_room(inner: Builder, *state: Tensor) -> Tensor:
                result = test(inner, *state)
                for need, size in zip(needs(inner, state), room):
                    result = inner.op("LOGICAL_AND", result, inner.op("LESS_EQUAL", need, size))
                return result

            return outer.while_loop(has_room, step, grown, name)

        return b.while_loop(test, widen, inputs, f"{name}_growing")


def _growing_rows(body: Subgraph) -> list[Operator]:
    """The GROW ops of a body, if each takes a loop variable to a count that plain sums of variables give."""
    growing = [op for op in body.ops if op.name == "GROW"]
    counts, _ = needed(Subgraph(ops=[op for op in body.ops if is_pure(op)]), [op.inputs[1] for op in growing])
    made = {x for op in body.ops if op not in counts for x in op.outputs}
    plain = all(op.name in ("ADD", "SUB") and made.isdisjoint(op.inputs) for op in counts)
    return growing if plain and all(op.inputs[0] in body.inputs and op.inputs[1] not in made for op in growing) else []
