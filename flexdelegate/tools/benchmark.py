"""Timing a model, in a fresh process so that loading and peak memory are its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from flexdelegate.errors import Error, UsageError
from flexdelegate.models.sources import Source
from flexdelegate.tools import Progress, no_progress, one_line
from flexdelegate.tools.hosts import WorkerError, run_apart, run_tensorflow
from flexdelegate.tools.inputs import InputOptions, Inputs
from flexdelegate.tools.models import Runtime, described, load

REST = "other builtins, and the call"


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
    problem: str | None
    """Why TensorFlow was not timed."""
    ok: bool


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
    call = Inputs(model, options).first_call(runtime)
    progress("timing flexdelegate")
    notes = run_apart("flexdelegate", model, [call], options=runtime.options(), repeat=repeat, profile=profile)
    if "error" in notes:
        raise WorkerError(f"{model.name} failed while it was timed: {notes['error']}")
    timings, speedup, problem = [_timing("flexdelegate", notes)], None, None
    if tensorflow:
        progress("timing TensorFlow")
        try:
            peer = run_tensorflow(tensorflow, model, [call], runtime.threads, repeat=repeat)
        except Error as error:
            problem = one_line(error)
        else:
            timings.append(_timing(f"TensorFlow {peer['version']}", peer))
            speedup = timings[1].median / timings[0].median
    ops = _op_times(notes) if profile else []
    shapes = described(call.inputs)
    return Benchmark(model.name, call.signature, shapes, runtime.threads, timings, speedup, ops, problem, not problem)


def _timing(name: str, notes: dict[str, Any]) -> Timing:
    p10, median, p90 = np.percentile(notes["times"], [10, 50, 90]).tolist()
    counts = len(notes["times"]), notes["warm_up_runs"]
    return Timing(name, notes["load"], notes["first_call"], median, p10, p90, *counts, notes["peak_bytes"])


def _op_times(notes: dict[str, Any]) -> list[OpTime]:
    """The rest is what a plain call takes beyond them. It includes handing tensors to the kernels."""
    runs, measured = len(notes["times"]), sum(time for _, time in notes["profile"].values())
    total = max(sum(notes["times"]), measured)
    ops = [OpTime(op, calls / runs, time / runs, time / total) for op, (calls, time) in notes["profile"].items()]
    rest = 1 - measured / total
    return sorted([*ops, OpTime(REST, None, rest * total / runs, rest)], key=lambda op: -op.seconds)
