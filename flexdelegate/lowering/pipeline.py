"""The rewrite from end to end."""

from __future__ import annotations

import enum
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from flexdelegate import bugs
from flexdelegate.errors import Error, ModelError
from flexdelegate.lowering.job import InputShapes, Job, with_callees
from flexdelegate.lowering.peepholes import groups
from flexdelegate.lowering.target import Declined, Fault, Target
from subgraphs import Model, Operator, Subgraph

Kept = dict[Operator, tuple[Subgraph, str]]
"""The Flex ops of the original that a result still holds, each with its subgraph and the reason."""


class Scope(enum.Enum):
    """What a pass is called with."""

    JOB = enum.auto()
    EACH_ROOT = enum.auto()
    EACH_GRAPH = enum.auto()
    """Of the assembled result."""


class Pass(NamedTuple):
    module: str
    """Imported only if the pass applies, as a cold start would pay for it."""
    name: str
    scope: Scope = Scope.JOB
    applies: Callable[[Job], object] = lambda job: True


def _replays(job: Job) -> bool:
    """The second replay also simplifies what only fixed shapes allow."""
    names = {op.name for graph in job.roots.values() for op in graph.ops}
    return bool(job.shapes) or not names.isdisjoint(["WHILE", "IF", "GROW", "SET_ROW"])


def _has_integers(job: Job) -> bool:
    return bool(job.target.platform) and any(op.name == "DEQUANTIZE" for g in job.model.subgraphs for op in g.ops)


PASSES = [
    Pass("passes.drafting", "draft"),
    Pass("passes.pruning", "prune", Scope.EACH_ROOT),
    Pass(
        "passes.siblings",
        "merge_siblings",
        Scope.EACH_ROOT,
        lambda job: job.target.costs.copies_weights and _replays(job),
    ),
    Pass("loops.optimizer", "optimize_loops", applies=_replays),
    Pass("passes.pruning", "prune", Scope.EACH_ROOT),
    Pass("passes.integers", "keep_integer", applies=_has_integers),
    Pass("platforms.porting", "port", applies=lambda job: job.target.platform),
    Pass("passes.pruning", "prune", Scope.EACH_ROOT, lambda job: job.target.platform),
    Pass("passes.generating", "generate_code", applies=lambda job: job.target.generator),
    Pass("passes.closing", "close", Scope.EACH_ROOT),
    Pass("passes.interface", "restore_interfaces"),
    Pass("passes.assembling", "assemble"),
    Pass("workarounds.narrow_constants", "widen_operands", Scope.EACH_GRAPH, lambda job: job.result.subgraphs[1:]),
    Pass("workarounds.early_outputs", "delay_branch_outputs", Scope.EACH_GRAPH, lambda job: job.result.subgraphs[1:]),
    Pass("workarounds.aliasing", "separate_overwritten_views", Scope.EACH_GRAPH),
]
FILE_PASSES = [
    Pass("passes.size_checks", "check_sizes", applies=lambda job: job.shapes),
    Pass("workarounds.aliasing", "separate_overwritten_views", Scope.EACH_GRAPH),
    Pass("workarounds.pinned_outputs", "pin_outputs", applies=lambda job: Fault.OUTPUTS_MOVE in job.target.faults),
    Pass("passes.naming", "name_tensors"),
    Pass("platforms.versions", "mark_versions"),
]
"""For the one result that is written, of the several that are tried."""


def rewrite(
    model: Model, target: Target, shapes: InputShapes | None = None, entries: Sequence[Subgraph] | None = None
) -> tuple[Model, Kept]:
    """The old model is left as it is. With `entries`, the new one has only those entry points, in that order."""
    places = {op: graph for graph in model.subgraphs for op in graph.ops}
    if not _marks_sizes(model):
        target = replace(target, trust_stored=False)
    job = Job(model, target, shapes or {}, entries or model.entry_points(), groups.active(model, target))
    try:
        run(PASSES, job)
    except (Declined, Error) as reason:
        if target.fixes_shapes:
            raise ModelError(
                f"the model cannot be rewritten for these shapes: {reason}; --shape gives others"
            ) from reason
        return model, {op: (graph, str(reason)) for op, graph in places.items() if op.is_flex}
    left = dict(job.reasons[op] for graph in job.result.subgraphs for op in graph.ops if op in job.reasons)
    return job.result, {op: (graph, left[op]) for op, graph in places.items() if op in left}


def _marks_sizes(model: Model) -> bool:
    """Before signatures of shapes came in, a file gave no sign of which of its sizes are only placeholders."""
    return any(x.shape == () or None in (x.shape or ()) for g in model.subgraphs for x in g.tensors() if not x.data)


def run(passes: Iterable[Pass], job: Job) -> None:
    """The logger `flexdelegate.lowering` tells, at the level DEBUG, what each pass changed."""
    # Importing `logging` is slow, and no one can have asked for the log without it.
    logging = sys.modules.get("logging")
    log = logging.getLogger("flexdelegate.lowering") if logging else None
    is_logged = logging and log and log.isEnabledFor(logging.DEBUG)
    for step in passes:
        if step.applies(job):
            before = _counts(job) if is_logged else None
            _run(step, job)
            if log and before is not None:
                log.debug("%s: %s", step.name, _changes(before, _counts(job)))


def _run(step: Pass, job: Job) -> None:
    function = getattr(import_module(f"flexdelegate.lowering.{step.module}"), step.name)
    subjects = {Scope.JOB: [job], Scope.EACH_ROOT: job.roots.values(), Scope.EACH_GRAPH: job.result.subgraphs}
    try:
        for subject in subjects[step.scope]:
            function(subject)
    except (Declined, Error):
        raise
    except Exception as error:
        raise Declined(bugs.report(f"the pass {step.name}", error)) from error


def op_counts(model: Model) -> dict[str, int]:
    return dict(sorted(Counter(op.name for graph in model.subgraphs for op in graph.ops).items()))


def _counts(job: Job) -> Counter[str]:
    graphs = with_callees(job.result.subgraphs or job.roots.values() or job.model.subgraphs)
    return Counter(op_counts(Model(graphs)))


def _changes(before: Counter[str], after: Counter[str]) -> str:
    changes = [
        f"{after[name] - before[name]:+} {name}" for name in sorted(before | after) if after[name] != before[name]
    ]
    return ", ".join(changes) or "the same ops"
