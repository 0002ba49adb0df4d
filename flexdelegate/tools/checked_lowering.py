"""Lowering a model to a file, which is written only if it behaves like the original."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flexdelegate.errors import UsageError
from flexdelegate.lowering.emitter import is_quantized
from flexdelegate.lowering.pipeline import Remaining, lower
from flexdelegate.models.atomic import atomic_write
from flexdelegate.models.sources import Source
from flexdelegate.tools import Progress, no_progress, one_line
from flexdelegate.tools.comparison import Difference, Tolerance, compare_runs
from flexdelegate.tools.inputs import RUN_ERRORS, InputOptions, Inputs, conformed
from flexdelegate.tools.models import Arrays, Runtime, TfliteFile, load, signatures_of
from flexdelegate.tools.recordings import Recorded

_AS_IT_IS = Runtime(lower=False)
# The batch and the stretch of each round. The last shows what the first left behind.
_ROUNDS = ((None, 1), (3, 2), (None, 1))
_RELATIVE = 1e-3
_FLOOR, _HALF_FLOOR, _QUANTIZED_FLOOR = 1e-4, 1e-2, 3e-2
_QUANTIZED_STEPS = 2


@dataclass(frozen=True)
class SignatureCheck:
    signature: str
    status: str
    """same, differs or not checked."""
    calls: int
    outputs: list[Difference]
    reason: str | None = None


@dataclass(frozen=True)
class LoweringReport:
    model: str
    output: str
    before: dict[str, int]
    after: dict[str, int]
    bytes_before: int
    bytes_after: int
    remaining: list[Remaining]
    checks: list[SignatureCheck]
    ok: bool
    """Whether the file was written."""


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
    threshold: float | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> LoweringReport:
    """`files` are inputs for the check, and `threshold` an absolute error in place of its own tolerance."""
    original = load(source)
    if not isinstance(original, TfliteFile):
        raise UsageError(f"{original.name} is a GraphDef; only a TFLite model can be lowered")
    progress("lowering")
    lowered = lower(original.content, shapes=shapes, signatures=signatures, float32=float32)
    checks: list[SignatureCheck] = []
    if ok := partial or not lowered.remaining:
        result = TfliteFile(lowered.content, "the lowered model")
        if check:
            progress("comparing the result with the original")
            options = InputOptions(files=files or {}, shapes=shapes or {}, seed=seed)
            checks = compare_signatures(original, result, options, threshold)
        else:
            checks = [SignatureCheck(key, "not checked", 0, [], "--no-check was given") for key in result.signatures]
        ok = all(found.status != "differs" for found in checks)
    if ok:
        with atomic_write(output) as file:
            file.write(lowered.content)
    sizes = len(original.content), len(lowered.content)
    return LoweringReport(
        original.name, os.fspath(output), lowered.before, lowered.after, *sizes, lowered.remaining, checks, ok
    )


def compare_signatures(
    original: TfliteFile, result: TfliteFile, options: InputOptions, threshold: float | None = None
) -> list[SignatureCheck]:
    """Call all signatures in turn, several times, on one interpreter for each model, so that state counts too."""
    names = {spec.name for interface in result.signatures.values() for spec in interface.inputs}
    if unknown := options.files.keys() - names:
        raise UsageError(f"{original.name} has no input {min(unknown)!r}; it has {', '.join(sorted(names)) or 'none'}")
    rounds: dict[str, list[Arrays]] = {}
    checks = {}
    for key in result.signatures:
        try:
            rounds[key] = _rounds(original, key, options)
        except RUN_ERRORS as error:
            if options.files.keys() & {spec.name for spec in result.signatures[key].inputs}:
                raise  # The user asked for this check, with a file that does not serve.
            checks[key] = SignatureCheck(key, "not checked", 0, [], one_line(error))
    calls = [Recorded(key, made[i], {}) for i in range(len(_ROUNDS)) for key, made in rounds.items() if i < len(made)]
    want, got = _outcomes(original, calls, result), _outcomes(result, calls, result)
    again = None
    for key in rounds:
        tolerance = _tolerance(original, key) if threshold is None else lambda name, values: threshold
        found = _judged(key, got[key], want[key], tolerance)
        if found.status == "differs" and found.outputs:
            again = again or _outcomes(original, calls, result)
            found = _excusing_chance(found, _judged(key, again[key], want[key], tolerance))
        checks[key] = found
    return [checks[key] for key in result.signatures]


def _rounds(model: TfliteFile, key: str, options: InputOptions) -> list[Arrays]:
    """Inputs on which the original runs."""
    interface = model.signatures[key]
    if interface.file_ops and any(spec.dtype == "string" for spec in interface.inputs):
        raise UsageError(f"it would touch files ({', '.join(interface.file_ops)})")
    names = {spec.name for spec in interface.inputs}
    files = {name: path for name, path in options.files.items() if name in names}
    shapes = {name: shape for name, shape in options.shapes.items() if name in names}
    own = InputOptions(key, files=files, shapes=shapes, seed=options.seed)
    inputs = Inputs(model, own)
    run, first, _ = inputs.first_call(_AS_IT_IS)
    has_batch = not inputs.shapes and any(spec.shape is None or spec.shape[:1] == (None,) for spec in inputs.specs)
    rounds = [first]
    for number, (batch, stretch) in enumerate(_ROUNDS[1:], 1):
        varied = Inputs(model, replace(own, batch_size=batch if has_batch else None))
        try:
            run(key, drawn := varied.draw(number, inputs.guess, stretch))
        except RUN_ERRORS:
            run, drawn = model.open(_AS_IT_IS), inputs.draw(number)
        rounds.append(drawn)
    return rounds


def _outcomes(model: TfliteFile, calls: Sequence[Recorded], like: TfliteFile) -> dict[str, list[Any]]:
    """Each signature's outputs, in the dtypes that `like` narrows them to, or the error of a call that failed."""
    found: dict[str, list[Any]] = {call.signature: [] for call in calls}
    run = None
    for key, inputs, _ in calls:
        narrow = {spec.name: spec.dtype for spec in like.signatures[key].outputs if model is not like}
        try:
            run = run or model.open(_AS_IT_IS)
            outputs = run(key, {spec.name: conformed(spec, inputs[spec.name]) for spec in model.signatures[key].inputs})
        except RUN_ERRORS as error:
            found[key].append(error)
            continue
        with np.errstate(over="ignore"):
            found[key].append(
                {n: x.astype(narrow[n]) if x.dtype.char in "dD" and n in narrow else x for n, x in outputs.items()}
            )
    return found


def _judged(key: str, got: list[Any], want: list[Any], tolerance: Tolerance) -> SignatureCheck:
    pairs = [(ours, theirs) for ours, theirs in zip(got, want) if not isinstance(theirs, Exception)]
    if not pairs:
        return SignatureCheck(key, "not checked", 0, [], f"the original fails: {one_line(want[0])}")
    if errors := [ours for ours, _ in pairs if isinstance(ours, Exception)]:
        return SignatureCheck(key, "differs", len(pairs), [], f"the result fails: {one_line(errors[0])}")
    outputs = compare_runs([ours for ours, _ in pairs], [theirs for _, theirs in pairs], tolerance)
    wrong = "; ".join(str(output) for output in outputs if not output.passed)
    return SignatureCheck(key, "differs" if wrong else "same", len(pairs), outputs, wrong or None)


def _excusing_chance(found: SignatureCheck, repeated: SignatureCheck) -> SignatureCheck:
    """Nothing can be held to an output in which two runs of the original differ."""
    unsteady = [output.output for output in repeated.outputs if not output.passed]
    if all(output.passed or output.output in unsteady for output in found.outputs):
        return replace(found, status="not checked", reason=f"the original's {', '.join(unsteady)} is random")
    return found


def _tolerance(model: TfliteFile, key: str) -> Tolerance:
    """Rounding grows with an output's values; and a kernel that quantizes its inputs rounds by batch, and coarsely."""
    tensors = [x for graph in model.model.subgraphs for x in graph.tensors()]
    floor = _FLOOR
    if any(x.dtype in ("float16", "bfloat16") and x.data is None for x in tensors):
        floor = _HALF_FLOOR
    if model.is_quantized:
        floor = _QUANTIZED_FLOOR

    def allowed(name: str, want: np.ndarray) -> Any:
        if want.dtype.kind in "biu":
            return _QUANTIZED_STEPS * is_quantized(signatures_of(model.model)[key].outputs.get(name))
        sizes = np.nan_to_num(np.abs(want).astype(np.float64), posinf=0)
        # The median, since one huge value, such as a mask's, must not excuse the rest.
        return _RELATIVE * sizes + floor * max(1.0, float(np.median(sizes)) if sizes.size else 0)

    return allowed
