"""Gathering the new graphs into a model with the old one's signatures."""

from __future__ import annotations

from collections import Counter
from typing import Any

from flexdelegate.lowering.build.scopes import CONTROL_FLOW
from flexdelegate.lowering.job import Job
from flexdelegate.lowering.target import Declined
from flexdelegate.models import flex_ops
from subgraphs import Model, Signature, Subgraph


def assemble(job: Job) -> None:
    model, entries, roots = job.model, job.entries, job.roots
    called: list[Subgraph] = []
    pending = list(roots.values())
    while pending:
        called.append(pending.pop())
        pending += [callee for op in called[-1].ops if op.name in CONTROL_FLOW for callee in op.callees()]
    # Functions are found by name, so no loop that we made may take one.
    taken = Counter(graph.name for graph in roots.values())
    for graph in called:
        if graph not in roots.values():
            taken[graph.name] += 1
            if taken[graph.name] > 1:
                graph.name += f"_{taken[graph.name]}"
    graphs = flex_ops.reachable([roots[graph] for graph in entries], flex_ops.callees(Model(called)))
    if len(entries) > 1:
        graphs = _in_place(graphs, {model.subgraphs.index(graph): roots[graph] for graph in entries})
    signatures = {}
    for key, signature in model.signatures.items():
        if (old := signature.subgraph) in entries:
            twin: dict[Any, Any] = dict(zip([*old.inputs, *old.outputs], [*roots[old].inputs, *roots[old].outputs]))
            if not twin.keys() >= set(signature.outputs.values()):
                raise Declined(f"an output of signature {key!r} is not an output of its subgraph")
            sides = ({name: twin[x] for name, x in side.items()} for side in (signature.inputs, signature.outputs))
            signatures[key] = Signature(roots[old], *sides)
    job.result = Model(graphs, signatures, dict(model.metadata), model.files, model.description)


def _in_place(graphs: list[Subgraph], places: dict[int, Subgraph]) -> list[Subgraph]:
    """Entry points keep their indices, by which programs reach their tensors. Empty subgraphs fill any gaps."""
    rest = iter([graph for graph in graphs if graph not in places.values()])
    return [*(places.get(i) or next(rest, Subgraph("unused")) for i in range(max(places) + 1)), *rest]
