"""Unique names that say where a tensor came from. The quantizer finds tensors by name, across all subgraphs."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from flexdelegate.lowering.job import Job
from subgraphs import Subgraph, Tensor


def name_tensors(job: Job) -> None:
    """The inputs and outputs of entry points keep their names."""
    model = job.result
    fixed = {x for graph in model.entry_points() for x in (*graph.inputs, *graph.outputs) if x.name}
    taken = Counter(x.name for x in fixed)
    seen: set[Tensor] = set()
    for graph in model.subgraphs:
        # A constant that several subgraphs read needs a name in each.
        graph.replace_uses({x: replace(x) for x in graph.tensors() if x in seen and x not in fixed})
        _derive_names(graph)
        for tensor in graph.tensors():
            if tensor not in fixed and tensor not in seen:
                tensor.name = _unique(tensor.name or f"{graph.name}/tensor", taken)
            seen.add(tensor)


def _derive_names(graph: Subgraph) -> None:
    """What a rule made on the way to an op's result is named after that result."""
    stems: dict[Tensor, str] = {}
    for op in reversed(graph.ops):
        stem = next((stems.get(x) or x.name for x in op.outputs if x in stems or x.name), graph.name)
        for x in op.outputs:
            x.name = x.name or f"{stem}/{op.name}"
        for x in filter(None, op.inputs):
            if not x.name and x.producer:
                stems[x] = stem
            elif not x.name:
                x.name = f"{graph.name}/input" if x.data is None else f"{stem}/constant"


def _unique(name: str, taken: Counter[str]) -> str:
    found = name
    while found in taken:
        taken[name] += 1
        found = f"{name}_{taken[name]}"
    taken[found] += 1
    return found
