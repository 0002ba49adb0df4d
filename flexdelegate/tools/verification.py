"""Running a model and a reference on the same inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from flexdelegate.errors import Error, MissingKernelError, UsageError
from flexdelegate.models.flex_ops import has_flex
from flexdelegate.models.sources import Source, source_name
from flexdelegate.tools import Progress, no_progress, one_line
from flexdelegate.tools.comparison import Difference, worst_of
from flexdelegate.tools.hosts import Host, Worker, run_tensorflow
from flexdelegate.tools.inputs import InputOptions, Inputs
from flexdelegate.tools.models import Arrays, ModelFile, Recorded, Runtime, TfliteFile, described, load
from flexdelegate.tools.pairing import Counterpart
from flexdelegate.tools.recordings import read_recording
from flexdelegate.tools.tolerance import QUANTIZED, Judge, precision_of

_CPU, _GPU, _GPU_HALF = "CPU", "GPU", "GPU float16"


@dataclass(frozen=True)
class Check:
    subject: str
    reference: str
    threshold: float | None
    """The one that was given. Each output has the tolerance that it was held to."""
    passed: bool
    outputs: list[Difference]
    problem: str | None = None


class _Reference(NamedTuple):
    name: str
    results: list[Arrays]
    judge: Judge

    def check(self, subject: str, calls: Sequence[Recorded], got: Sequence[Arrays]) -> Check:
        by_signature = self.judge.differences(calls, got, self.results[: len(calls)])
        outputs = worst_of(output for own in by_signature.values() for output in own)
        problem = None if outputs else "there are no outputs to compare"
        passed = not problem and all(output.passed for output in outputs)
        return Check(subject, self.name, self.judge.threshold, passed, outputs, problem)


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
    threshold: float | None = None,
    repeat: int = 3,
    gpu: bool = False,
    skip_cpu: bool = False,
    float16_threshold: float = 5e-2,
    progress: Progress = no_progress,
) -> Verification:
    """Compare `repeat` calls, or those of a recording, with each reference. The default is the unlowered model.

    `threshold` is an absolute error, in place of the default tolerance. A model that crashes raises `CrashError`.
    """
    options, runtime = options or InputOptions(), runtime or Runtime()
    is_recorded = against is not None and source_name(against).lower().endswith(".npz")
    other = None if against is None or is_recorded else load(against, options.fetches)
    model = load(source, () if other else options.fetches)
    _require_sense(model, bool(against or tensorflow), repeat, gpu, skip_cpu, [threshold or 0, float16_threshold])
    references: list[_Reference] = []
    notes: list[str] = []
    with Worker() as host:

        def unlowered(file: ModelFile, calls: Sequence[Recorded]) -> list[Arrays]:
            return host.results(file, replace(runtime, lower=False), calls)

        # The model also stands in for a reference that cannot be run again, to show how steady the outputs are.
        judge = Judge(model, model, precision_of(model), threshold, unlowered)

        progress("running the model")
        if against is not None and is_recorded:
            calls = _recorded_calls(against, model, options)
            own = replace(judge, precision=precision_of(model, None))
            references.append(_Reference(source_name(against), [call.outputs for call in calls], own))
        else:
            inputs = Inputs(model, options)
            if not skip_cpu:
                _find_inputs(inputs, runtime, host)
            calls = [Recorded(inputs.signature, inputs.draw(number), {}) for number in range(repeat)]
        got = [] if skip_cpu else host.results(model, runtime, calls)

        if other:
            progress(f"running {other.name}")
            twin = Counterpart(model, other, calls[0], unlowered)
            notes += twin.notes
            own = Judge(model, other, precision_of(model, other), threshold, twin.results)
            references.append(_Reference(other.name, twin.results(other, calls), own))
        if tensorflow:
            progress("running TensorFlow")
            if skip_cpu and any(model.signatures[call.signature].file_ops for call in calls):
                raise UsageError("TensorFlow runs a model that touches files only after our kernels: drop --skip-cpu")
            reply = run_tensorflow(tensorflow, model, calls, runtime.threads)
            references.append(_Reference(f"TensorFlow {reply['version']}", reply["outcomes"], judge))
        if isinstance(model, TfliteFile) and not references and not skip_cpu:
            progress("running the unlowered model")
            references.append(_Reference("unlowered", unlowered(model, calls), judge))
            if not has_flex(model.model):
                notes.append("the model has no Flex ops, so unlowered it is the same; --against takes its original")

        progress("comparing")
        checks = [] if skip_cpu else [reference.check(_CPU, calls, got) for reference in references]
        if gpu and isinstance(model, TfliteFile):
            baselines = references if skip_cpu else [_Reference(_CPU, got, judge)]
            half = replace(judge, threshold=float16_threshold)
            checks += _gpu_checks(model, calls, baselines, half, notes, progress)
    shapes = described(calls[0].inputs)
    signatures = list(dict.fromkeys(call.signature for call in calls))
    return Verification(model.name, signatures, len(calls), shapes, checks, notes, all(x.passed for x in checks))


def _require_sense(
    model: ModelFile, has_reference: bool, repeat: int, gpu: bool, skip_cpu: bool, thresholds: list[float]
) -> None:
    if repeat < 1 or not all(threshold >= 0 for threshold in thresholds):
        raise UsageError("the repeat count must be at least 1, and a threshold at least 0")
    if skip_cpu and not gpu:
        raise UsageError("--skip-cpu leaves nothing to run without --gpu")
    if model.is_graph and gpu:
        raise UsageError(f"--gpu takes a TFLite model, and {model.name} is a GraphDef")
    if model.is_graph and not has_reference:
        raise UsageError(f"{model.name} is a GraphDef, which has no unlowered form: pass --against or --tensorflow")


def _find_inputs(inputs: Inputs, runtime: Runtime, host: Host) -> None:
    """The unlowered model judges them where it can run, since builtins accept some that the original ops refuse."""
    try:
        inputs.first_call(replace(runtime, lower=False), host)
    except MissingKernelError:
        inputs.first_call(runtime, host)


def _recorded_calls(path: Source, model: ModelFile, options: InputOptions) -> list[Recorded]:
    if options.values or options.paths() or options.shapes or options.batch_size:
        raise UsageError(f"{source_name(path)} holds the inputs, so no others can be given or shaped")
    calls = []
    for call in read_recording(path, model, options.signature):
        # A passed path is one that the model may touch, and only the user may choose those.
        if model.signatures[call.signature].file_ops and any(x.dtype.hasobject for x in call.inputs.values()):
            raise UsageError(f"{source_name(path)} passes text to {call.signature!r}, which touches files")
        calls.append(call._replace(inputs=Inputs(model, InputOptions(call.signature, call.inputs)).draw()))
    return calls


def _gpu_checks(
    model: TfliteFile,
    calls: Sequence[Recorded],
    baselines: list[_Reference],
    half: Judge,
    notes: list[str],
    progress: Progress,
) -> list[Check]:
    from flexdelegate.tools.gpu_runs import GpuModel

    if len({call.signature for call in calls}) > 1:
        raise UsageError("--gpu runs one signature, and the recording calls several")
    shapes = [[x.shape for x in call.inputs.values()] for call in calls]
    count = next((number for number, other in enumerate(shapes) if other != shapes[0]), len(calls))
    if count < len(calls):
        notes.append(f"the GPU takes one shape, so it ran {count} of the {len(calls)} calls")
    calls = calls[:count]
    inputs, checks = [call.inputs for call in calls], []
    subject, reference = _GPU, baselines[0].name if baselines else _GPU_HALF
    try:
        progress("lowering for the GPU")
        lowered = GpuModel(model, calls[0].signature, inputs[0])
        progress("running on the GPU in float32")
        full = lowered.run(inputs, float16=False)
        notes.append(f"the GPU is {lowered.adapter}")
        checks += [baseline.check(_GPU, calls, full) for baseline in baselines]
        if half.precision is QUANTIZED and not all(found.passed for found in checks):
            notes.append("with quantized weights a CPU rounds the activations too, and a GPU does not")
        subject, reference = _GPU_HALF, _GPU
        progress("running on the GPU in float16")
        checks.append(_Reference(_GPU, full, half).check(_GPU_HALF, calls, lowered.run(inputs, float16=True)))
    except Error as error:
        checks.append(Check(subject, reference, None, False, [], one_line(error)))
    return checks
