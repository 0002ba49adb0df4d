"""The rewrite from end to end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NamedTuple

from flexdelegate import bugs, limits
from flexdelegate.errors import Error, ModelError
from flexdelegate.lowering import finish
from flexdelegate.lowering.aliasing import separate_overwritten_views
from flexdelegate.lowering.drafting import Drafter
from flexdelegate.lowering.early_outputs import delay_branch_outputs
from flexdelegate.lowering.emitter import Facts
from flexdelegate.lowering.raising import raise_slow_builtins
from flexdelegate.lowering.size_checks import check_sizes
from flexdelegate.lowering.target import Declined, Target
from flexdelegate.lowering.virtual import StartOver
from flexdelegate.models import flex_ops
from flexdelegate.models.sources import Source, read_model
from subgraphs import Model, Operator, Signature, Subgraph, Tensor

# Simplifiers are tried in the order in which their modules register them.
for _module in "simplify", "fusion", "joined_layers", "layout", "partitions":
    import_module(f"flexdelegate.lowering.{_module}")

InputShapes = Mapping[Tensor, tuple[int | None, ...]]
Kept = dict[Operator, tuple[Subgraph, str]]
"""The Flex ops of the original that a result still holds, each with its subgraph and the reason."""
_SIMPLIFIERS = {"CONV_3D": "rules.nn_conv3d", "RFFT2D": "rules.fourier"}
"""Modules that rewrite a slow builtin. They load only for a model that has it."""
_STEPS_PER_OP = 400
_MAX_RESTARTS = 64
_MIN_RUNTIME = "min_runtime_version"


class Remaining(NamedTuple):
    """A Flex op that is still there."""

    op: str
    subgraph: str
    reason: str


@dataclass(frozen=True)
class Lowered:
    content: bytes
    remaining: list[Remaining]
    before: dict[str, int]
    """How many ops of each kind the original has."""
    after: dict[str, int]


def lower(
    model: Source,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signatures: Iterable[str] | None = None,
    float32: bool = False,
) -> Lowered:
    """Rewrite a model's Flex ops as builtin ops, wherever that can be shown to change nothing.

    shapes: fixes the named inputs' shapes, then folds and unrolls, as GPU delegates need.
    signatures: keeps only these signatures.
    float32: narrows float64, inputs and outputs included. This alone loses precision.
    """
    from flexdelegate.lowering import deployment

    source, content = read_model(model)
    before = op_counts(source)
    if signatures is not None:
        source = deployment.with_signatures(source, signatures)
    if float32:
        deployment.narrow_float64(source)
    fixed = deployment.input_shapes(source, shapes or {})
    if not (fixed or float32 or signatures is not None or flex_ops.has_flex(source)):
        return Lowered(content, [], before, before)
    result, kept = rewrite_for_file(source, fixed)
    remaining = [Remaining(op.name[4:], graph.name, reason) for op, (graph, reason) in kept.items()]
    if _MIN_RUNTIME in result.metadata and result is not source:
        # The newest builtins that we emit are older than the oldest runtime on which we test them.
        version = max(result.metadata[_MIN_RUNTIME].rstrip(b"\0"), b"2.14.0", key=_version_key)
        result.metadata[_MIN_RUNTIME] = version.ljust(16, b"\0")
    return Lowered(result.to_bytes(), remaining, before, op_counts(result))


def rewrite_for_file(model: Model, shapes: InputShapes) -> tuple[Model, Kept]:
    """The result is right at any size of its inputs, or else it fails at all but the sizes that it relies on."""
    from flexdelegate.lowering import any_size, naming

    def sizes_of(axes: list[any_size.Axis]) -> dict[Tensor, tuple[int | None, ...]]:
        return {x: tuple(n if (x, i) in axes else None for i, n in enumerate(x.shape or ())) for x, _ in axes}

    def attempt(axes: list[any_size.Axis] | None) -> tuple[Model, Kept]:
        return _with_either_variables(model, Target(trust_shapes=axes is None), sizes_of(axes or []))

    if shapes:
        result, kept = _with_either_variables(model, Target(unroll=True), shapes)
        relied_on = any_size.fixed_axes(model)
    else:
        result, kept, relied_on = any_size.loosest(model, attempt)
    if result is not model:
        sizes = {**sizes_of(relied_on), **shapes}
        for old, new in zip(model.entry_points(), result.entry_points()):
            check_sizes(new, {x: sizes[was] for was, x in zip(old.inputs, new.inputs) if sizes.get(was)})
            separate_overwritten_views(new)
        naming.name_tensors(result)
    return result, kept


def _with_either_variables(model: Model, target: Target, shapes: InputShapes) -> tuple[Model, Kept]:
    has_variables = "FlexVarHandleOp" in op_counts(model)
    result, kept = rewrite(model, replace(target, variables=has_variables), shapes)
    if kept and has_variables:
        # The first attempt's reasons name the ops that are in the way.
        result, again = rewrite(model, target, shapes)
        kept = again | {op: why for op, why in kept.items() if op in again}
    return result, kept


def _marks_sizes(model: Model) -> bool:
    """Before signatures of shapes came in, a file gave no sign of which of its sizes are only placeholders."""
    return any(x.shape == () or None in (x.shape or ()) for g in model.subgraphs for x in g.tensors() if not x.data)


def _version_key(version: bytes) -> list[int]:
    return [int(part) for part in version.split(b".") if part.isdigit()]


def op_counts(model: Model) -> dict[str, int]:
    return dict(sorted(Counter(op.name for graph in model.subgraphs for op in graph.ops).items()))


def rewrite(
    model: Model, target: Target, shapes: InputShapes | None = None, entries: Sequence[Subgraph] | None = None
) -> tuple[Model, Kept]:
    """The old model is left as it is. With `entries`, the new one has only those entry points, in that order."""
    places = {op: graph for graph in model.subgraphs for op in graph.ops}
    if not _marks_sizes(model):
        target = replace(target, trust_stored=False)
    try:
        result, reasons = _rewritten(model, target, shapes or {}, entries or model.entry_points(), len(places))
    except Exception as error:
        reason = str(error) if isinstance(error, Declined | Error) else bugs.report("the rewrite", error)
        if target.unroll:
            raise ModelError(f"the model cannot be rewritten for these shapes: {reason}") from error
        return model, {op: (graph, reason) for op, graph in places.items() if op.is_flex}
    left = dict(reasons[op] for graph in result.subgraphs for op in graph.ops if op in reasons)
    return result, {op: (graph, left[op]) for op, graph in places.items() if op in left}


def _rewritten(
    model: Model, target: Target, shapes: InputShapes, entries: Sequence[Subgraph], size: int
) -> tuple[Model, dict[Operator, tuple[Operator, str]]]:
    budget = _STEPS_PER_OP * (size + 100) + 20 * limits.MAX_UNROLLED_OPS * target.unroll
    present = op_counts(model)
    for module in ["gpu"] * target.unroll + [home for name, home in _SIMPLIFIERS.items() if name in present]:
        import_module(f"flexdelegate.lowering.{module}")
    drafter = _draft(model, target, shapes, entries, budget)
    roots = drafter.roots
    for graph in roots.values():
        finish.prune(graph)
    if shapes or any(op.name in ("WHILE", "IF", "GROW", "SET_ROW") for graph in roots.values() for op in graph.ops):
        from flexdelegate.lowering.loops import LoopOptimizer
        from flexdelegate.lowering.siblings import merge_siblings

        for graph in roots.values() if target.in_process else ():
            merge_siblings(graph)
        facts = Facts(replace(target, trust_shapes=True, trust_stored=True), budget)
        facts.is_draft = False
        optimizer = LoopOptimizer(facts, drafter.reasons)
        roots = {old: optimizer.root(draft) for old, draft in roots.items()}
    if target.generator:
        target.generator.generate(list(roots.values()))
    for old, new in roots.items():
        finish.prune(new)
        if target.in_process and old in entries and any(op.is_flex for op in new.ops):
            raise_slow_builtins(new)
        finish.close(new)
        finish.restore_interface(old, new, fixed=target.unroll)
    return _assembled(model, entries, roots), drafter.reasons


def _draft(model: Model, target: Target, shapes: InputShapes, entries: Sequence[Subgraph], budget: int) -> Drafter:
    kept: dict[Operator, str] = {}
    for _ in range(_MAX_RESTARTS):
        drafter = Drafter(Facts(target, budget), model, kept)
        try:
            for graph in entries:
                drafter.root(graph, [shapes.get(x, drafter.declared_shape(x)) for x in graph.inputs])
            return drafter
        except StartOver as again:
            if again.origins <= kept.keys():
                raise Declined(again.reason) from None
            kept = dict.fromkeys(again.origins, again.reason) | kept
    raise Declined("too many of its lists or datasets cannot be lowered")


def _assembled(model: Model, entries: Sequence[Subgraph], roots: dict[Subgraph, Subgraph]) -> Model:
    called: list[Subgraph] = []
    pending = list(roots.values())
    while pending:
        called.append(pending.pop())
        pending += [callee for op in called[-1].ops if op.name in finish.CONTROL_FLOW for callee in op.callees()]
    # Functions are found by name, so no loop that we made may take one.
    taken = Counter(graph.name for graph in roots.values())
    for graph in called:
        if graph not in roots.values():
            taken[graph.name] += 1
            graph.name += f"_{taken[graph.name]}" * (taken[graph.name] > 1)
    graphs = flex_ops.reachable([roots[graph] for graph in entries], flex_ops.callees(Model(called)))
    for graph in graphs if len(graphs) > 1 else ():
        finish.widen_operands(graph)
    for graph in graphs:
        delay_branch_outputs(graph)
    for graph in graphs:
        separate_overwritten_views(graph)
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
    return Model(graphs, signatures, dict(model.metadata), model.files, model.description)


def _in_place(graphs: list[Subgraph], places: dict[int, Subgraph]) -> list[Subgraph]:
    """Entry points keep their indices, by which programs reach their tensors. Empty subgraphs fill any gaps."""
    rest = iter([graph for graph in graphs if graph not in places.values()])
    return [*(places.get(i) or next(rest, Subgraph("unused")) for i in range(max(places) + 1)), *rest]
