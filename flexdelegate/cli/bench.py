from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from flexdelegate.cli import options
from flexdelegate.cli.printing import BAD, duration, heading, line, size, table
from flexdelegate.cli.reporting import report

if TYPE_CHECKING:
    from flexdelegate.tools import Progress
    from flexdelegate.tools.benchmark import Benchmark, Timing


@click.command("bench")
@click.argument("model")
@click.option("--repeat", type=options.POSITIVE, metavar="N", help="Calls to time; by default, a second's worth.")
@click.option("--profile", is_flag=True, help="Give the time in generated code, in XNNPACK and in each kernel.")
@options.tensorflow
@options.call_options
@options.as_json
def command(model: str, repeat: int | None, profile: bool, tensorflow: str | None, as_json: bool, **call: Any) -> None:
    """Time loading, the first call and later calls.

    The model runs in a fresh process, so that the load time and the peak memory are its own.

    \b
    Example:
      flexdelegate bench model.tflite --shape readings=1,100,6 --tensorflow tf-env/bin/python
    """

    def work(progress: Progress) -> Benchmark:
        from flexdelegate.tools.benchmark import bench

        settings = options.call_settings(**call)
        return bench(model, *settings, repeat=repeat, profile=profile, tensorflow=tensorflow, progress=progress)

    report(work, _render, as_json)


def _render(result: Benchmark) -> None:
    heading(result.model, [result.signature], result.inputs)
    labels = ["import and load", "first call", "median", "10th to 90th percentile", "timed calls", "peak memory"]
    table(["", *(f">{timing.name}" for timing in result.timings)], zip(labels, *map(_column, result.timings)))
    ops = [(op.op, op.calls and f"{op.calls:g}", duration(op.seconds), f"{op.share:.1%}") for op in result.profile]
    table(["in one call", ">runs", ">time", ">share"], ops)
    if result.speedup:
        line(f"{result.speedup:.2f} times the speed of {result.timings[1].name}, with --threads {result.threads}")
    if result.problem:
        line(result.problem, BAD)


def _column(timing: Timing) -> list[Any]:
    spread = f"{duration(timing.p10)} to {duration(timing.p90)}"
    memory = size(timing.peak_bytes) if timing.peak_bytes else "unknown"
    return [*map(duration, (timing.load, timing.first_call, timing.median)), spread, timing.runs, memory]
