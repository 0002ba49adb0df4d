"""Lowering a model to a file, which is written only if it behaves like the original."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flexdelegate.errors import UsageError
from flexdelegate.lowering.files.lower import Remaining, lower
from flexdelegate.models.atomic import atomic_write, require_separate
from flexdelegate.models.sources import Source
from flexdelegate.tools import Progress, no_progress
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


def lower_to_file(
    source: Source,
    output: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signatures: Sequence[str] | None = None,
    float32: bool = False,
    partial: bool = False,
    check: bool = True,
    files: Mapping[str, str] | None = None,
    feeds: Sequence[str] = (),
    threshold: float | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> LoweringReport:
    """`files` and `feeds` are inputs for the check, and `threshold` an absolute error in place of its tolerance."""
    options = InputOptions(files=files or {}, feeds=feeds, shapes=shapes or {}, seed=seed)
    require_separate([output], [source, *options.paths()])
    original = load(source)
    if not isinstance(original, TfliteFile):
        raise UsageError(f"{original.name} is a GraphDef; only a TFLite model can be lowered")
    progress("lowering")
    lowered = lower(original.content, shapes=shapes, signatures=signatures, float32=float32)
    result = TfliteFile(lowered.content, "the lowered model")
    checks: list[SignatureCheck] = []
    with Worker() as host:
        customs = custom_ops(result.model, host)
        refusal = _obstacle(lowered.remaining, customs, partial)
        if not refusal and check:
            progress("comparing the result with the original")
            checks = compare_signatures(original, result, options, threshold, host)
            refusal = _failure(checks)
        elif not refusal:
            checks = [SignatureCheck(key, NOT_CHECKED, reason="--no-check was given") for key in result.signatures]
    if not refusal:
        with atomic_write(output) as file:
            file.write(lowered.content)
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
    )


def _obstacle(remaining: Sequence[Remaining], customs: Sequence[CustomOp], partial: bool) -> str | None:
    """Another runtime may have an op that this one lacks, so `partial` allows those. None can feed a Placeholder."""
    if unfed := [left for left in remaining if left.op in PLACEHOLDERS]:
        return f"subgraph {unfed[0].subgraph!r} has a {unfed[0].op}: {UNFED}"
    reasons = []
    if remaining:
        reasons.append(f"{len(remaining)} Flex ops remain")
    if missing := [custom.op for custom in customs if not custom.is_provided]:
        reasons.append(f"nothing provides the custom op {', '.join(missing)}")
    return f"{', and '.join(reasons)}; --partial writes the file anyway" if reasons and not partial else None


def _failure(checks: Sequence[SignatureCheck]) -> str | None:
    for check in checks:
        if check.status == CRASHED:
            return check.reason
        if check.status == DIFFERS:
            return "the result differs from the original"
    return None
