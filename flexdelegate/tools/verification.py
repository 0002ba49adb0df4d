"""Running a model and a reference on the same inputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flexdelegate.errors import Error, MissingKernelError, UsageError
from flexdelegate.models.flex_ops import has_flex
from flexdelegate.models.sources import Source, source_name
from flexdelegate.tools import Progress, no_progress, one_line
from flexdelegate.tools.comparison import Check, check
from flexdelegate.tools.inputs import InputOptions, Inputs, conformed
from flexdelegate.tools.models import Arrays, ModelFile, Runtime, Spec, TfliteFile, described, load
from flexdelegate.tools.processes import run_tensorflow
from flexdelegate.tools.recordings import Recorded, read_recording

_CPU, _GPU, _GPU_HALF = "CPU", "GPU", "GPU float16"


@dataclass(frozen=True)
class Verification:
    model: str
    signatures: list[str]
    calls: int
    inputs: dict[str, str]
    """The dtypes and shapes in the first call."""
    checks: list[Check]
    notes: list[str]
    ok: bool


def verify(
    source: Source,
    options: InputOptions | None = None,
    runtime: Runtime | None = None,
    *,
    against: Source | None = None,
    tensorflow: str | None = None,
    threshold: float = 1e-3,
    repeat: int = 3,
    gpu: bool = False,
    skip_cpu: bool = False,
    float16_threshold: float = 5e-2,
    progress: Progress = no_progress,
) -> Verification:
    """Compare `repeat` calls, or those of a recording, with each reference. The default is the unlowered model."""
    options, runtime = options or InputOptions(), runtime or Runtime()
    is_recorded = against is not None and source_name(against).endswith(".npz")
    other = None if against is None or is_recorded else load(against, options.fetches)
    model = load(source, () if other else options.fetches)
    _require_sense(model, bool(against or tensorflow), repeat, gpu, skip_cpu, min(threshold, float16_threshold))
    references: dict[str, list[Arrays]] = {}
    notes: list[str] = []

    progress("running the model")
    if against is not None and is_recorded:
        calls = _recorded_calls(against, model, options)
        references[source_name(against)] = [call.outputs for call in calls]
    else:
        inputs = Inputs(model, options)
        if not skip_cpu:
            _find_inputs(inputs, runtime)
        calls = [Recorded(inputs.signature, inputs.draw(number), {}) for number in range(repeat)]
    got = [] if skip_cpu else _results(model, runtime, calls)

    if other:
        progress(f"running {other.name}")
        references[other.name] = _results_of_other(model, other, runtime, calls, notes)
    if tensorflow:
        progress("running TensorFlow")
        if skip_cpu and model.signatures[calls[0].signature].file_ops:
            raise UsageError("TensorFlow runs a model that touches files only after our kernels have: drop --skip-cpu")
        reply = run_tensorflow(tensorflow, model, _one_signature(calls), [c.inputs for c in calls], runtime.threads)
        references[f"TensorFlow {reply['version']}"] = reply["results"]
    if isinstance(model, TfliteFile) and not references and not skip_cpu:
        progress("running the unlowered model")
        references["unlowered"] = _results(model, replace(runtime, lower=False), calls)
        if not has_flex(model.model):
            notes.append("the model has no Flex ops, so unlowered it is the same; --against takes its original")

    checks = [] if skip_cpu else [check(_CPU, got, name, want, threshold) for name, want in references.items()]
    if gpu and isinstance(model, TfliteFile):
        baselines = references if skip_cpu else {_CPU: got}
        checks += _gpu_checks(model, calls, baselines, (threshold, float16_threshold), notes, progress)
    shapes = described(calls[0].inputs)
    signatures = list(dict.fromkeys(call.signature for call in calls))
    return Verification(model.name, signatures, len(calls), shapes, checks, notes, all(x.passed for x in checks))


def _require_sense(model: ModelFile, has_reference: bool, repeat: int, gpu: bool, skip_cpu: bool, least: float) -> None:
    if repeat < 1 or not least >= 0:
        raise UsageError("the repeat count must be at least 1, and a threshold at least 0")
    if skip_cpu and not gpu:
        raise UsageError("--skip-cpu leaves nothing to run without --gpu")
    if model.is_graph and gpu:
        raise UsageError(f"--gpu takes a TFLite model, and {model.name} is a GraphDef")
    if model.is_graph and not has_reference:
        raise UsageError(f"{model.name} is a GraphDef, which has no unlowered form: pass --against or --tensorflow")


def _find_inputs(inputs: Inputs, runtime: Runtime) -> None:
    """The unlowered model judges them where it can run, since builtins accept some that the original ops refuse."""
    try:
        inputs.first_call(replace(runtime, lower=False))
    except MissingKernelError:
        inputs.first_call(runtime)


def _recorded_calls(path: Source, model: ModelFile, options: InputOptions) -> list[Recorded]:
    if options.values or options.files or options.shapes or options.batch_size:
        raise UsageError(f"{source_name(path)} holds the inputs, so no others can be given or shaped")
    calls = []
    for call in read_recording(path, model, options.signature):
        # A passed path is one that the model may touch, and only the user may choose those.
        if model.signatures[call.signature].file_ops and any(x.dtype.hasobject for x in call.inputs.values()):
            raise UsageError(f"{source_name(path)} passes text to {call.signature!r}, which touches files")
        calls.append(call._replace(inputs=Inputs(model, InputOptions(call.signature, call.inputs)).draw()))
    return calls


def _results(model: ModelFile, runtime: Runtime, calls: Sequence[Recorded]) -> list[Arrays]:
    run = model.open(runtime)
    return [run(call.signature, call.inputs) for call in calls]


def _one_signature(calls: Sequence[Recorded]) -> str:
    if len({call.signature for call in calls}) > 1:
        raise UsageError("--tensorflow and --gpu run one signature, and the recording calls several")
    return calls[0].signature


def _results_of_other(
    model: ModelFile, other: ModelFile, runtime: Runtime, calls: Sequence[Recorded], notes: list[str]
) -> list[Arrays]:
    """Under the model's names for them."""
    key = calls[0].signature
    own_key = other.signature(key if key and "" not in other.signatures else None)
    ours, theirs = model.signatures[key], other.signatures[own_key]
    if theirs.file_ops and any(x.dtype.hasobject for x in calls[0].inputs.values()) and not ours.file_ops:
        raise UsageError(f"{other.name} touches files ({', '.join(theirs.file_ops)}), so it is passed no text")
    fed = [spec for spec in ours.inputs if spec.name in calls[0].inputs]
    needed = [spec for spec in theirs.inputs if not spec.is_optional or spec.name in calls[0].inputs]
    inputs, outputs = _paired(fed, needed, notes), _paired(ours.outputs, theirs.outputs, notes)
    if not len(inputs) == len(fed) == len(needed):
        sides = (", ".join(spec.name for spec in side) for side in (fed, needed))
        raise Error(f"the inputs of {model.name} ({next(sides)}) are not those of {other.name} ({next(sides)})")
    renamed = []
    for call in calls:
        values = {spec.name: conformed(spec, call.inputs[inputs[spec.name]]) for spec in needed}
        renamed.append(Recorded(own_key, Inputs(other, InputOptions(own_key, values)).draw(), {}))
    results = _results(other, replace(runtime, lower=False), renamed)
    # Fetches that are left over are a graph's own affair; those of a model are a difference.
    keeps_all = not other.is_graph or len(outputs) < len(ours.outputs)
    return [{outputs.get(name, name): x for name, x in r.items() if keeps_all or name in outputs} for r in results]


def _paired(ours: Sequence[Spec], theirs: Sequence[Spec], notes: list[str]) -> dict[str, str]:
    """Our name for each of theirs: the same one, but for what converters add, or else the one in the same place."""
    pairs: dict[str, str] = {}
    for stem in (str, lambda name: re.sub(r"^serving_default_|:0$", "", name)):
        free = {stem(spec.name): spec.name for spec in ours if spec.name not in pairs.values()}
        for spec in theirs:
            if spec.name not in pairs and stem(spec.name) in free:
                pairs[spec.name] = free.pop(stem(spec.name))
    left = [spec.name for spec in ours if spec.name not in pairs.values()]
    if len(left) == len(rest := [spec.name for spec in theirs if spec.name not in pairs]):
        pairs |= dict(zip(rest, left))
        notes += [f"{mine} is paired with the reference's {name} by position" for name, mine in zip(rest, left)]
    return pairs


def _gpu_checks(
    model: TfliteFile,
    calls: Sequence[Recorded],
    baselines: dict[str, list[Arrays]],
    thresholds: tuple[float, float],
    notes: list[str],
    progress: Progress,
) -> list[Check]:
    from flexdelegate.tools.gpu import GpuModel

    signature, shapes = _one_signature(calls), [[x.shape for x in call.inputs.values()] for call in calls]
    count = next((number for number, other in enumerate(shapes) if other != shapes[0]), len(calls))
    if count < len(calls):
        notes.append(f"the GPU takes one shape, so it ran {count} of the {len(calls)} calls")
    inputs, checks, subject = [call.inputs for call in calls[:count]], [], _GPU
    try:
        progress("lowering for the GPU")
        lowered = GpuModel(model, signature, inputs[0])
        progress("running on the GPU in float32")
        full = lowered.run(inputs, float16=False)
        notes.append(f"the GPU is {lowered.adapter}")
        checks += [check(_GPU, full, name, want[:count], thresholds[0]) for name, want in baselines.items()]
        if model.is_quantized and not all(found.passed for found in checks):
            notes.append("with quantized weights a CPU rounds the activations too, and a GPU does not")
        subject, baselines = _GPU_HALF, {_GPU: full}
        progress("running on the GPU in float16")
        checks.append(check(_GPU_HALF, lowered.run(inputs, float16=True), _GPU, full, thresholds[1]))
    except Error as error:
        checks.append(Check(subject, next(iter(baselines), _GPU_HALF), None, False, [], one_line(error)))
    return checks
