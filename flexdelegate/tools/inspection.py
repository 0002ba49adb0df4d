"""What a model holds, and what becomes of each of its Flex ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from flexdelegate import bugs
from flexdelegate.engine.state import changing_entries
from flexdelegate.errors import Error
from flexdelegate.kernels import registry
from flexdelegate.lowering.files.lower import lower, rewrite_for_file
from flexdelegate.lowering.pipeline import rewrite
from flexdelegate.lowering.target import FILES, in_process
from flexdelegate.models import flex_ops
from flexdelegate.native import machine
from flexdelegate.protos.convert import Function
from flexdelegate.runtime.stock import RUNTIMES
from flexdelegate.tools import Progress, advice, no_progress, one_line
from flexdelegate.tools.hosts import RUN_ERRORS, Host, Worker
from flexdelegate.tools.models import GraphFile, Interface, Runtime, TfliteFile, dtype_name, type_text
from flexdelegate.tools.obstacles import PLACEHOLDERS, UNFED, CustomOp, custom_ops
from flexdelegate.tools.op_coverage import missing_reason, runs_in_sessions
from subgraphs import Model, Operator, Subgraph

LOWERED, DELEGATED, UNSUPPORTED, KEPT, KERNEL = "lowered", "delegated", "unsupported", "kept", "kernel"

Fates = dict[Operator, tuple[str, str | None]]
"""Each Flex op's fate, with the reason for any but `lowered`."""


@dataclass(frozen=True)
class OpFate:
    op: str
    count: int
    fate: str
    """In the Interpreter: lowered, delegated or unsupported. In a GraphDef: kernel or unsupported."""
    reason: str | None
    file_fate: str | None = None
    """In the file that `lower` writes: lowered or kept."""
    file_reason: str | None = None
    attributes: dict[str, str] | None = None


@dataclass(frozen=True)
class Part:
    """A run of ops that share a fate. None is that of builtins."""

    fate: str | None
    ops: dict[str, int]
    calls: list[tuple[str, int]]
    """The role and the index of each subgraph that its ops call."""


@dataclass(frozen=True)
class SubgraphInfo:
    index: int
    name: str
    ops: int
    flex_ops: int
    called_by: list[str]
    parts: list[Part]


@dataclass(frozen=True)
class TargetFate:
    target: str
    obstacle: str | None
    """The first, with no other option given."""
    command: str | None
    """One that writes a file for this target; None if we know of none."""


@dataclass(frozen=True)
class Inspection:
    model: str
    is_graph: bool
    bytes: int
    signatures: dict[str, Interface]
    subgraphs: list[SubgraphInfo]
    ops: list[OpFate]
    """The Flex ops of a TFLite model; all the ops of a GraphDef."""
    custom_ops: list[CustomOp]
    bugs: list[str]
    """Faults of flexdelegate's own, for which a slower way was taken."""
    verdict: str
    ok: bool
    """Whether it can run."""
    no_generated_code: str | None = None
    """Why the Interpreter cannot compile a model with Flex ops here, if that is so."""
    targets: list[TargetFate] = field(default_factory=list)


def inspect(model: TfliteFile | GraphFile, *, attributes: bool = False, progress: Progress = no_progress) -> Inspection:
    """No signature of the model is called."""
    if isinstance(model, GraphFile):
        return _inspect_graph(model, attributes)
    with bugs.collected() as found, Worker() as host:
        progress("lowering for this process")
        fates = _interpreter_fates(model.model, Runtime())
        progress("lowering to a file")
        kept = _kept(model.model, partial(rewrite_for_file, shapes={}))
        ops = _grouped(model.model, fates, kept, attributes)
        progress("loading")
        customs = custom_ops(model.model, host)
        failure = _obstacles(ops, customs) or _load_failure(model)
    verdict = f"cannot run: {failure}" if failure else _verdict(ops, customs)
    graphs = _subgraphs(model.model, fates)
    progress("lowering for each target")
    targets = [] if failure else [_target_fate(model, target) for target in FILES]
    size, no_code = len(model.content), machine.obstacle() if ops else None
    return Inspection(
        model.name, False, size, model.signatures, graphs, ops, customs, found, verdict, not failure, no_code, targets
    )


def _target_fate(model: TfliteFile, target: str) -> TargetFate:
    asked: dict[str, Any] | None = {"target": target}
    try:
        obstacle = advice.obstacle(lower(model.content, target=target))
    except Error as error:
        obstacle = one_line(error)
    if obstacle:
        asked = advice.way_out(model, {"target": target}, may_retarget=False)
    return TargetFate(target, obstacle, advice.command(model.name, "out.tflite", asked) if asked else None)


def flex_fates(model: Model, runtime: Runtime) -> list[OpFate]:
    """What the Interpreter does with the Flex ops."""
    return _grouped(model, _interpreter_fates(model, runtime), None, attributes=False)


def _kept(model: Model, lowering: Callable[[Model], Any]) -> dict[Operator, str]:
    return {op: reason for op, (_, reason) in lowering(model)[1].items()} if flex_ops.has_flex(model) else {}


def _interpreter_fates(model: Model, runtime: Runtime) -> Fates:
    target = in_process(runtime.runtime or RUNTIMES[0], trust_shapes=not changing_entries(model))
    nodes = {op: node.op for _, op, node in flex_ops.flex_nodes(model)}
    kept = (
        _kept(model, partial(rewrite, target=target))
        if runtime.lower
        else dict.fromkeys(nodes, "lowering is turned off")
    )
    fates: Fates = dict.fromkeys(nodes, (LOWERED, None))
    for op, reason in kept.items():
        if nodes[op] in PLACEHOLDERS:
            fates[op] = UNSUPPORTED, UNFED
        elif registry.has_kernel(nodes[op]):
            fates[op] = DELEGATED, reason
        else:
            fates[op] = UNSUPPORTED, missing_reason(nodes[op])
    return fates


def _grouped(model: Model, fates: Fates, kept: Mapping[Operator, str] | None, attributes: bool) -> list[OpFate]:
    rows: Counter[tuple[Any, ...]] = Counter()
    for _, op, node in flex_ops.flex_nodes(model):
        in_file = (None, None) if kept is None else (KEPT if op in kept else LOWERED, kept.get(op))
        row = (node.op, *fates[op], *in_file, _shown_attributes(node.attrs) if attributes else None)
        rows[row] += 1
    return _op_fates(rows)


def _op_fates(rows: Counter[tuple[Any, ...]]) -> list[OpFate]:
    found = [
        OpFate(op, count, fate, reason, file_fate, file_reason, None if attrs is None else dict(attrs))
        for (op, fate, reason, file_fate, file_reason, attrs), count in rows.items()
    ]
    return sorted(found, key=lambda row: row.op)


def _shown_attributes(attrs: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple((name, _shown(value)) for name, value in sorted(attrs.items()) if not name.startswith("_"))


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, np.ndarray):
        return type_text(dtype_name(value), value.shape)
    if isinstance(value, float):
        return str(np.float32(value))
    return value.name if isinstance(value, Function) else repr(value) if isinstance(value, str) else str(value)


def _obstacles(ops: list[OpFate], customs: list[CustomOp]) -> str:
    unsupported = dict.fromkeys(row.op for row in ops if row.fate == UNSUPPORTED)
    reasons = [f"it has a {op} that nothing feeds" for op in unsupported if op in PLACEHOLDERS]
    if lacking := [op for op in unsupported if op not in PLACEHOLDERS]:
        reasons.append(f"no kernel for {', '.join(lacking)}; @flexdelegate.kernel adds one")
    if missing := [custom.op for custom in customs if not custom.is_provided]:
        reasons.append(f"nothing provides the custom op {', '.join(missing)}")
    return "; ".join(reasons)


def _load_failure(model: TfliteFile) -> str | None:
    try:
        Host().outcomes(model, Runtime(), [])
    except RUN_ERRORS as error:
        return one_line(error)
    return None


def _verdict(ops: list[OpFate], customs: list[CustomOp]) -> str:
    if not ops and any(custom.is_served for custom in customs):
        return "runs: it has no Flex ops, and kernels serve the custom ops that a stock runtime lacks"
    if not ops:
        return "runs: it has no Flex ops, so a stock runtime needs no help"
    total, delegated, kept = (
        sum(row.count for row in ops if wanted in (None, row.fate, row.file_fate)) for wanted in (None, DELEGATED, KEPT)
    )
    in_file = f"keeps {kept}" if kept else "leaves none"
    return f"runs: of {total} Flex ops, {total - delegated} lowered and {delegated} delegated; `lower` {in_file}"


def _subgraphs(model: Model, fates: Fates) -> list[SubgraphInfo]:
    numbers = {graph: number for number, graph in enumerate(model.subgraphs)}
    by_name = {graph.name: number for graph, number in numbers.items()}

    def calls(op: Operator) -> list[tuple[str, int]]:
        if op.is_flex:
            return [(op.name[4:], by_name[name]) for name in flex_ops.node_of(op).functions() if name in by_name]
        roles = [(key.removesuffix("SubgraphIndex"), x) for key, x in op.options.items() if type(x) is Subgraph]
        roles += [("branch", graph) for graph in op.callees() if all(graph is not x for _, x in roles)]
        return [(f"{op.name} {role}", numbers[graph]) for role, graph in roles]

    def part(fate: str | None, ops: list[Operator]) -> Part:
        return Part(fate, Counter(op.name.removeprefix("Flex") for op in ops), [c for op in ops for c in calls(op)])

    parts = [[part(*stage) for stage in _stages(graph.ops, fates)] for graph in model.subgraphs]
    entries = [(f"signature {key}", numbers[signature.subgraph]) for key, signature in model.signatures.items()]
    return _infos([graph.name for graph in model.subgraphs], parts, entries or [("the caller", 0)], counts_flex=True)


def _stages(ops: list[Operator], fates: Fates) -> list[tuple[str | None, list[Operator]]]:
    """The fewest runs of builtins and of Flex ops in turn that data allows, which is how a runtime partitions."""
    depths: dict[Any, int] = {}
    stages: dict[tuple[int, str | None], list[Operator]] = {}
    for op in ops:
        depth = max((depths.get(x, 0) for x in op.inputs), default=0)
        if (depth % 2 == 1) != op.is_flex:  # Flex ops have the odd depths.
            depth += 1
        depths.update(dict.fromkeys(op.outputs, depth))
        stages.setdefault((depth, fates[op][0] if op.is_flex else None), []).append(op)
    return [(fate, run) for (_, fate), run in sorted(stages.items(), key=lambda stage: stage[0][0])]


def _infos(
    names: list[str], parts: list[list[Part]], entries: list[tuple[str, int]], counts_flex: bool
) -> list[SubgraphInfo]:
    callers: list[dict[str, None]] = [{} for _ in names]
    for role, number in entries:
        callers[number][role] = None
    for caller, own in enumerate(parts):
        for role, number in (call for part in own for call in part.calls):
            callers[number][f"{role} in {caller}"] = None
    infos = []
    for number, (name, own) in enumerate(zip(names, parts)):
        flex = sum(sum(part.ops.values()) for part in own if part.fate and counts_flex)
        infos.append(SubgraphInfo(number, name, sum(sum(p.ops.values()) for p in own), flex, [*callers[number]], own))
    return infos


def _inspect_graph(model: GraphFile, attributes: bool) -> Inspection:
    from flexdelegate.eager.graphs.nodes import FunctionGraph
    from flexdelegate.eager.graphs.reading import index

    main = index(model.graph)
    functions = {function.signature.name: function for function in model.graph.library.function}
    numbers = {name: number for number, name in enumerate(functions, 1)}
    rows: Counter[tuple[Any, ...]] = Counter()
    parts = []
    for graph in [main, *(FunctionGraph(function, main.library) for function in functions.values())]:
        groups: dict[str | None, Part] = {}
        for name, node in graph.nodes.items():
            op = "call" if node.op in functions else node.op
            fate, reason = (KERNEL, None) if op == "call" or runs_in_sessions(op) else (UNSUPPORTED, missing_reason(op))
            if op in PLACEHOLDERS and graph is not main:
                fate, reason = UNSUPPORTED, UNFED
            rows[op, fate, reason, None, None, _shown_attributes(graph.attrs(name)) if attributes else None] += 1
            part = groups.setdefault(fate, Part(None if fate == KERNEL else fate, Counter(), []))
            part.ops[op] += 1
            part.calls.extend((op, numbers[callee]) for callee in graph.callees(name))
        parts.append(list(groups.values()))
    ops, needed = _op_fates(rows), {node.op for node in model.needed_nodes}
    failure = _obstacles([row for row in ops if row.op in needed], [])
    verdict = f"cannot run: {failure}" if failure else "runs: every op that its outputs need has a kernel"
    graphs = _infos(["graph", *functions], parts, [("the caller", 0)], counts_flex=False)
    return Inspection(model.name, True, len(model.content), model.signatures, graphs, ops, [], [], verdict, not failure)
