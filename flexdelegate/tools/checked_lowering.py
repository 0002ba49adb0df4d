"""Lowering a model to a file, which is written only if it behaves like the original."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flexdelegate.errors import ModelError, UsageError
from flexdelegate.lowering.files.lower import Lowered, Remaining, lower
from flexdelegate.lowering.files.options import STORED_SHAPE
from flexdelegate.lowering.files.split import NewInput
from flexdelegate.models.atomic import atomic_write, require_separate
from flexdelegate.models.sources import Source
from flexdelegate.tools import Progress, advice, no_progress
from flexdelegate.tools.equivalence import CRASHED, DIFFERS, NOT_CHECKED, SignatureCheck, compare_signatures
from flexdelegate.tools.hosts import Worker
from flexdelegate.tools.inputs import InputOptions
from flexdelegate.tools.models import TfliteFile, load
from flexdelegate.tools.obstacles import PLACEHOLDERS, UNFED, CustomOp, custom_ops


@dataclass(frozen=True)
class LoweringReport:
    model: str
    output: str
    before: dict[str, int]
    after: dict[str, int]
    bytes_before: int
    bytes_after: int
    remaining: list[Remaining]
    custom_ops: list[CustomOp]
    checks: list[SignatureCheck]
    refusal: str | None
    """Why the file was not written."""
    ok: bool
    target: str
    min_runtime: str
    is_all_integer: bool | None
    notes: list[str]
    new_inputs: list[NewInput]
    """With `split`, what the app must make."""
    files: list[str]
    """The vocabularies and tokenizer models that were written beside the output."""
    advice: str | None
    """For a model that does not lower, a command with which it does."""


def lower_to_file(
    source: Source,
    output: str | os.PathLike[str],
    *,
    partial: bool = False,
    check: bool = True,
    files: Mapping[str, str] | None = None,
    feeds: Sequence[str] = (),
    threshold: float | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
    **asked: Any,
) -> LoweringReport:
    """`files` and `feeds` are inputs for the check, and `threshold` an absolute error in place of its tolerance.

    The other keywords are those of `flexdelegate.lower`.
    """
    options, target = InputOptions(files=files or {}, feeds=feeds, seed=seed), asked.get("target", "mobile")
    require_separate([output], [source, *options.paths()])
    original = load(source)
    if not isinstance(original, TfliteFile):
        raise UsageError(f"{original.name} is a GraphDef; only a TFLite model can be lowered")
    progress("lowering")
    try:
        lowered = lower(original.content, **asked)
    except ModelError as error:
        if command := _advice(original, output, asked, progress):
            raise ModelError(f"{error}; this would work: {command}") from None
        raise
    cut, stem = lowered.split, os.path.splitext(output)[0]
    extras = {f"{stem}.{suffix}": content for suffix, content in cut.files.items()} if cut else {}
    require_separate(list(extras), [source, *options.paths()])
    result = TfliteFile(lowered.content, "the lowered model")
    checks: list[SignatureCheck] = []
    with Worker() as host:
        customs = custom_ops(result.model, host)
        refusal = _obstacle(lowered, customs, partial)
        if not refusal and check:
            progress("comparing the result with the original")
            front = TfliteFile(cut.front.to_bytes(), "the front end") if cut else None
            checks = compare_signatures(
                original, result, options, threshold, host, front, can_resize=target in ("mobile", "gpu")
            )
            refusal = _failure(checks) or _unfit(checks, lowered)
        elif not refusal:
            checks = [SignatureCheck(key, NOT_CHECKED, reason="--no-check was given") for key in result.signatures]
    for path, content in {**extras, os.fspath(output): lowered.content}.items() if not refusal else ():
        with atomic_write(path) as file:
            file.write(content)
    command = None
    if refusal and (lowered.remaining or _unfit(checks, lowered) or any(custom.is_served for custom in customs)):
        command = _advice(original, output, asked, progress)
    return LoweringReport(
        original.name,
        os.fspath(output),
        lowered.before,
        lowered.after,
        len(original.content),
        len(lowered.content),
        lowered.remaining,
        customs,
        checks,
        refusal,
        not refusal,
        target,
        lowered.min_runtime,
        lowered.is_all_integer,
        lowered.notes,
        cut.inputs if cut else [],
        [] if refusal else list(extras),
        command,
    )


def _advice(
    model: TfliteFile, output: str | os.PathLike[str], asked: Mapping[str, Any], progress: Progress
) -> str | None:
    progress("looking for options that work")
    found = advice.way_out(model, asked)
    return advice.command(model.name, os.fspath(output), found) if found else None


def _obstacle(lowered: Lowered, customs: Sequence[CustomOp], partial: bool) -> str | None:
    """Another runtime may have an op that this one lacks, so `partial` allows those. None can feed a Placeholder."""
    remaining = lowered.remaining
    if unfed := [left for left in remaining if left.op in PLACEHOLDERS]:
        return f"subgraph {unfed[0].subgraph!r} has a {unfed[0].op}: {UNFED}"
    reasons = []
    if remaining and f"Flex{remaining[0].op}" in lowered.after:
        reasons.append(f"{len(remaining)} Flex ops remain")
    elif remaining:
        reasons.append(f"the target cannot run it ({remaining[0].op}: {remaining[0].reason})")
    if missing := [custom.op for custom in customs if not custom.is_provided]:
        reasons.append(f"nothing provides the custom op {', '.join(missing)}")
    if served := [custom.op for custom in customs if custom.is_served]:
        reasons.append(f"a stock runtime lacks the custom op {', '.join(served)}")
    return f"{', and '.join(reasons)}; --partial writes the file anyway" if reasons and not partial else None


def _failure(checks: Sequence[SignatureCheck]) -> str | None:
    for check in checks:
        if check.status == CRASHED:
            return check.reason
        if check.status == DIFFERS:
            return "the result differs from the original"
    return None


def _unfit(checks: Sequence[SignatureCheck], lowered: Lowered) -> str | None:
    """A file stores 1 for a dynamic size, which may be too small for the model."""
    failed = [check for check in checks if check.status == NOT_CHECKED and not check.calls]
    if failed and not lowered.split and any(STORED_SHAPE in note for note in lowered.notes):
        return f"it does not run at its stored shapes ({failed[0].reason}); give others with --shape"
    return None
