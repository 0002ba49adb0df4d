from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from flexdelegate.cli import options
from flexdelegate.cli.printing import BAD, GOOD, heading, line, status, table
from flexdelegate.cli.reporting import report

if TYPE_CHECKING:
    from flexdelegate.tools import Progress
    from flexdelegate.tools.verification import Check, Verification

_OWN = ("against", "tensorflow", "threshold", "repeat", "gpu", "skip_cpu", "float16_threshold")


@click.command("verify")
@click.argument("model")
@click.option("--against", metavar="FILE", help="The reference: a .tflite, a GraphDef, or a .npz of recorded calls.")
@options.tensorflow
@options.threshold
@click.option("--repeat", type=options.POSITIVE, default=3, metavar="N", help="Calls to compare; 3 by default.")
@click.option("--gpu", is_flag=True, help="Also run the lowered model on the GPU, in float32 and in float16.")
@click.option("--skip-cpu", is_flag=True, help="With --gpu, leave out the run on the CPU.")
@click.option(
    "--float16-threshold", type=options.THRESHOLD, default=5e-2, metavar="X", help="For GPU float16; 5e-2 by default."
)
@options.call_options
@options.as_json
def command(model: str, as_json: bool, **call: Any) -> None:
    """Compare a model's outputs with a reference's.

    The default reference is the unlowered model on our kernels. Shapes, dtypes and the places of NaNs count too.
    Exits with 1 if an output differs, a model crashes, or --gpu was given and the model did not run wholly on a GPU.

    \b
    Example:
      flexdelegate verify lowered.tflite --against original.tflite --batch-size 4
    """
    settings = {name: call.pop(name) for name in _OWN}

    def work(progress: Progress) -> Verification:
        from flexdelegate.tools.verification import verify

        return verify(model, *options.call_settings(**call), progress=progress, **settings)

    report(work, _render, as_json)


def _render(result: Verification) -> None:
    heading(result.model, result.signatures, result.inputs)
    columns = ["run", "against", "output", ">absolute error", ">relative error", "tolerance", "verdict"]
    table(columns, [row for check in result.checks for row in _rows(check)])
    for note in result.notes:
        line(f"note: {note}")
    failed = [f"{check.subject} against {check.reference}" for check in result.checks if not check.passed]
    passed = f"passed, over {result.calls} calls" if result.calls > 1 else "passed, over 1 call"
    line(f"failed: {', '.join(failed)}" if failed else passed, BAD if failed else GOOD)


def _rows(check: Check) -> Iterator[tuple[Any, ...]]:
    if check.problem:
        yield check.subject, check.reference, None, None, None, None, status("FAIL", check.problem)
    for x in check.outputs:
        errors = (None, None) if x.problem else (f"{x.max_absolute:.3g}", f"{x.max_relative:.3g}")
        detail = f"the reference's own output is {x.doubt}, so nothing can be held to it" if x.doubt else x.problem
        verdict = status("pass" if x.passed else "FAIL", detail)
        yield check.subject, check.reference, x.output, *errors, x.tolerance, verdict
