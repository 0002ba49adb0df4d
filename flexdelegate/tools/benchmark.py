"""Timing a model, in a fresh process so that loading and peak memory are its own."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from flexdelegate.errors import UsageError
from flexdelegate.models.sources import Source
from flexdelegate.tools import Progress, no_progress
from flexdelegate.tools.inputs import InputOptions, Inputs
from flexdelegate.tools.models import Runtime, described, load
from flexdelegate.tools.processes import WorkerError, run_tensorflow, run_worker

NATIVE = "native code"


@dataclass(frozen=True)
class Timing:
    """Times are in seconds. Loading includes the imports."""

    name: str
    load: float
    first_call: float
    median: float
    p10: float
    p90: float
    runs: int
    warm_up_runs: int
    peak_bytes: int | None


@dataclass(frozen=True)
class OpTime:
    """For one call of the model."""

    op: str
    calls: float | None
    seconds: float
    share: float


@dataclass(frozen=True)
class Benchmark:
    model: str
    signature: str
    inputs: dict[str, str]
    threads: int
    timings: list[Timing]
    speedup: float | None
    """TensorFlow's median over ours."""
    profile: list[OpTime]


def bench(
    source: Source,
    options: InputOptions | None = None,
    runtime: Runtime | None = None,
    *,
    repeat: int | None = None,
    profile: bool = False,
    tensorflow: str | None = None,
    progress: Progress = no_progress,
) -> Benchmark:
    """`repeat` is the number of timed calls; by default, as many as take a second."""
    options, runtime = options or InputOptions(), runtime or Runtime()
    model = load(source, options.fetches)
    if repeat is not None and repeat < 1:
        raise UsageError(f"the repeat count must be at least 1, not {repeat}")
    if profile and model.is_graph:
        raise UsageError(f"--profile times the delegate's ops, and {model.name} is a GraphDef")
    progress("finding inputs")
    maker = Inputs(model, options)
    key, inputs = maker.signature, maker.first_call(runtime)[1]
    progress("timing flexdelegate")
    notes = run_worker("flexdelegate", model, key, [inputs], options=asdict(runtime), repeat=repeat, profile=profile)
    if "error" in notes:
        raise WorkerError(f"{model.name} failed while it was timed: {notes['error']}")
    timings = [_timing("flexdelegate", notes)]
    if tensorflow:
        progress("timing TensorFlow")
        peer = run_tensorflow(tensorflow, model, key, [inputs], runtime.threads, repeat=repeat, profile=False)
        timings.append(_timing(f"TensorFlow {peer['version']}", peer))
    speedup = timings[1].median / timings[0].median if tensorflow else None
    ops = _op_times(notes) if profile else []
    return Benchmark(model.name, key, described(inputs), runtime.threads, timings, speedup, ops)


def _timing(name: str, notes: dict[str, Any]) -> Timing:
    p10, median, p90 = np.percentile(notes["times"], [10, 50, 90]).tolist()
    counts = len(notes["times"]), notes["warm_up_runs"]
    return Timing(name, notes["load"], notes["first_call"], median, p10, p90, *counts, notes["peak_bytes"])


def _op_times(notes: dict[str, Any]) -> list[OpTime]:
    """Native code is charged with all the rest, which includes handing tensors to the kernels."""
    runs, total = len(notes["times"]), notes["profiled"]
    ops = [OpTime(op, calls / runs, time / runs, time / total) for op, (calls, time) in notes["profile"].items()]
    rest = 1 - sum(op.share for op in ops)
    return sorted([*ops, OpTime(NATIVE, None, rest * total / runs, rest)], key=lambda op: -op.seconds)
