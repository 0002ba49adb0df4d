"""Cutting a model in two: a front end that builtins cannot express, which is left to the app, and the rest."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flexdelegate.errors import ModelError, UsageError
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.tracer import Scope
from flexdelegate.lowering.files import front_ends, front_steps
from flexdelegate.lowering.files.front_files import FrontFiles
from flexdelegate.lowering.job import Job
from flexdelegate.lowering.passes.drafting import Drafter
from flexdelegate.lowering.target import FILE, Declined
from flexdelegate.models import flex_ops
from flexdelegate.ops.dims import is_known
from subgraphs import Model, Operator, Signature, Subgraph, Tensor
from subgraphs.graph import with_callees


@dataclass(frozen=True)
class NewInput:
    signature: str
    """Empty for a model that has none."""
    name: str
    dtype: str
    shape: list[int] | None
    """-1 is a dynamic size, and None a rank that depends on the data."""
    steps: list[str]
    """What the app must do to make it, in order."""


@dataclass(frozen=True)
class Split:
    rest: Model
    front: Model
    """It takes the original inputs. Its outputs are the inputs of `rest`, by name."""
    inputs: list[NewInput]
    files: dict[str, bytes]
    """The vocabularies and tokenizer models that the steps name."""


def split(model: Model) -> Split:
    """The old model is left as it is, and shares nothing with the new ones."""
    cuts = {graph: front_ends.cut(graph) for graph in model.entry_points()}
    if not any(cut.front for cut in cuts.values()):
        raise UsageError("--split is for models that decode, parse or tokenize a string input, and this one does not")
    shapes, files = _shapes(model), FrontFiles(model)
    signatures = model.signatures or {"": Signature.of(model.subgraphs[0])}
    fronts, rests = {}, {}
    new_names: dict[Tensor, str] = {}
    stand_ins: dict[Tensor, Tensor] = {}
    for graph, cut in cuts.items():
        signature = next((s for s in signatures.values() if s.subgraph is graph), Signature.of(graph))
        new_names |= _names(cut, signature)
        for x in cut.crossing:
            if x.dtype in front_ends.HANDLES:
                raise ModelError(
                    f"the model cannot be cut after {x.producer and x.producer.name}, which gives a handle"
                )
            if x in new_names:
                stand_ins[x] = Tensor(new_names[x], x.dtype, shapes.get(x, x.shape), quantization=x.quantization)
        front_ops = _with_stand_ins(cut.front, stand_ins)
        passed = [stand_ins.get(x, x) for x in cut.crossing]
        fronts[graph] = Subgraph(graph.name, graph.inputs, passed, front_ops)
        outputs = [stand_ins.get(x, x) for x in graph.outputs]
        rests[graph] = Subgraph(graph.name, passed, outputs, _with_stand_ins(cut.rest, stand_ins))

    inputs, front_signatures, rest_signatures = [], {}, {}
    for key, old in signatures.items():
        graph, given = old.subgraph, {x: name for name, x in old.inputs.items()}
        crossing = {new_names.get(x) or given.get(x, x.name): stand_ins.get(x, x) for x in cuts[graph].crossing}
        front_signatures[key] = Signature(fronts[graph], old.inputs, crossing)
        outputs_by_name = {name: stand_ins.get(x, x) for name, x in old.outputs.items()}
        rest_signatures[key] = Signature(rests[graph], crossing, outputs_by_name)
        for x in filter(stand_ins.__contains__, cuts[graph].crossing):
            new = stand_ins[x]
            shape = None if new.shape is None else [-1 if size is None else size for size in new.shape]
            inputs.append(
                NewInput(key, new.name, x.dtype, shape, front_steps.steps(cuts[graph].front, x, given, files))
            )
    rest, front = _side(model, rests, rest_signatures), _side(model, fronts, front_signatures)
    return Split(rest, front, inputs, files.contents)


def _names(cut: front_ends.Cut, signature: Signature) -> dict[Tensor, str]:
    """For the tensors that become inputs."""
    texts = {x: name for name, x in signature.inputs.items() if x.dtype == "string"}
    output_names = {x: name for name, x in reversed(signature.outputs.items())}
    taken, names = set(signature.inputs), {}
    for x in cut.crossing:
        if x not in signature.subgraph.inputs:
            _, sources = front_ends.needed(cut.front, [x])
            origins = [name for text, name in texts.items() if text in sources]
            stem = output_names.get(x) or front_steps.name_of(x)
            origin = origins[0] if len(texts) > 1 and len(origins) == 1 else None
            if (prefix := front_steps.feature_of(cut.front, x) or origin) and x not in output_names:
                stem = f"{prefix}_{stem}"
            candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
            names[x] = next(name for name in candidates if name not in taken)
            taken.add(names[x])
    return names


def _with_stand_ins(ops: Iterable[Operator], stand_ins: Mapping[Tensor, Tensor]) -> list[Operator]:
    def swapped(tensors: Sequence[Any]) -> list[Any]:
        return [stand_ins.get(x, x) for x in tensors]

    return [replace(op, inputs=swapped(op.inputs), outputs=swapped(op.outputs)) for op in ops]


def _side(model: Model, entries: dict[Subgraph, Subgraph], signatures: dict[str, Signature]) -> Model:
    """A model of these entry points. It fills only the tables and variables that they use."""
    whole = model.with_subgraphs(entries)
    setups = [op.callees()[0] for graph in entries.values() for op in graph.ops if op.name == "CALL_ONCE"]
    calls = flex_ops.callees(whole)
    running = [graph for graph in flex_ops.reachable([*entries.values()], calls) if graph not in setups]
    used: set[Hashable] = {front_ends.resource_of(x) for graph in running for op in graph.ops for x in op.outputs}
    twins = {graph: Subgraph(graph.name, ops=front_ends.setting_up(graph, used)) for graph in setups}
    for graph in entries.values():
        graph.ops = [op for op in graph.ops if op.name != "CALL_ONCE" or twins[op.callees()[0]].ops]
        for op in graph.ops:
            op.options = with_callees(op.options, lambda callee: twins.get(callee, callee))
    graphs = flex_ops.reachable([*entries.values()], flex_ops.callees(whole.with_subgraphs(twins)))
    # The metadata describes the old inputs.
    metadata = {name: data for name, data in model.metadata.items() if name != "TFLITE_METADATA"}
    side = replace(model, subgraphs=graphs, signatures=signatures if model.signatures else {}, metadata=metadata)
    return Model.read(side.to_bytes())


class _ShapeFinder(Drafter):
    """It lowers nothing, and notes what the shape rules of builtins and kernels add to the stored shapes."""

    def __init__(self, model: Model) -> None:
        super().__init__(Job(model, FILE, {}, []).new_facts(FILE), model, {})
        self.kept = dict.fromkeys([op for graph in model.subgraphs for op in graph.ops], "")
        self.shapes: dict[Tensor, tuple[int | None, ...]] = {}

    def step(self, b: Builder, op: Operator, inputs: list[Any], scope: Scope) -> list[Any]:
        results = super().step(b, op, inputs, scope)
        if op.name == "FlexLookupTableFindV2" and results[0].shape is None and inputs[2].shape == ():
            results[0].shape = inputs[1].shape  # The default has the shape of one value.
        for old, new in zip(op.outputs, results):
            if new.shape is not None:
                self.shapes[old] = tuple(size if is_known(size) else None for size in new.shape)
        return results


def _shapes(model: Model) -> dict[Tensor, tuple[int | None, ...]]:
    finder = _ShapeFinder(model)
    try:
        for graph in model.entry_points():
            finder.root(graph)
    except Declined as reason:
        raise ModelError(f"the model cannot be cut: {reason}") from None
    return finder.shapes
