from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import click

from flexdelegate.cli import options
from flexdelegate.cli.printing import heading, status, table
from flexdelegate.cli.reporting import report

if TYPE_CHECKING:
    from flexdelegate.tools import Progress
    from flexdelegate.tools.running import Preview, Run


@click.command("run")
@click.argument("model", required=False)
@click.option("-o", "--output", metavar="FILE.npz", help="Store the outputs by name, and the inputs as in/NAME.")
@options.call_options
@options.as_json
def command(model: str | None, output: str | None, as_json: bool, **call: Any) -> None:
    """Run a model or GraphDef once, and show its outputs.

    Inputs that are not given are generated from a seed. With no MODEL, a small packaged LSTM runs.

    \b
    Example:
      flexdelegate run model.tflite --input readings=x.npy --output result.npz
    """

    def work(progress: Progress) -> Run:
        from flexdelegate.tools.running import DEMO, run

        return run(DEMO if model is None else model, *options.call_settings(**call), output=output, progress=progress)

    report(work, _render, as_json)


def _render(run: Run) -> None:
    heading(run.model, [run.signature])
    sources = {x.name: "generated" if x.name in run.generated else "given" for x in run.inputs}
    table(
        ["input", "dtype", "shape", "source"], [(x.name, x.dtype, list(x.shape), sources[x.name]) for x in run.inputs]
    )
    table(
        ["output", "dtype", "shape", "first values"], [(x.name, x.dtype, [*x.shape], _values(x)) for x in run.outputs]
    )
    table(["Flex op", ">count", "fate"], [(op.op, op.count, status(op.fate, op.reason)) for op in run.flex_ops])


def _values(tensor: Preview) -> str:
    shown = [f"{x:.5g}" if isinstance(x, float | complex) else repr(x) for x in tensor.first_values]
    if len(shown) < math.prod(tensor.shape):
        shown.append("...")
    return " ".join(shown)
