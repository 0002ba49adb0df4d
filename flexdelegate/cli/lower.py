from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from flexdelegate.cli import options
from flexdelegate.cli.reporting import report
from flexdelegate.cli.tables import BAD, GOOD, WARNING, heading, line, size, status, table

if TYPE_CHECKING:
    from flexdelegate.tools import Progress
    from flexdelegate.tools.checked_lowering import LoweringReport, SignatureCheck


@click.command("lower")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The file to write.")
@click.option("--partial", is_flag=True, help="Write it even if Flex ops remain.")
@options.shapes
@click.option("--signature", "signatures", multiple=True, metavar="KEY", help="Keep only the named signatures.")
@click.option("--float32", is_flag=True, help="Narrow float64, inputs and outputs included.")
@options.files
@options.seed
@click.option("--threshold", type=options.THRESHOLD, metavar="X", help="The absolute error that the check allows.")
@click.option("--check/--no-check", default=True, help="Compare the result with the original before writing it.")
@options.as_json
def command(model: str, output: str, signatures: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Write a model with builtin ops in place of its Flex ops.

    The original and the result first run on seeded inputs, and a result that differs is not written. --shape fixes an
    input's shape, then folds and unrolls, as GPU delegates need.

    \b
    Example:
      flexdelegate lower model.tflite -o phone.tflite --signature infer --shape x=1,100,8
    """

    def work(progress: Progress) -> LoweringReport:
        from flexdelegate.tools.checked_lowering import lower_to_file

        return lower_to_file(model, output, signatures=signatures or None, progress=progress, **settings)

    report(work, _render, as_json)


def _render(result: LoweringReport) -> None:
    heading(result.model)
    before, after = Counter(result.before), Counter(result.after)
    ops = sorted(before | after, key=lambda op: (not op.startswith("Flex"), op))
    totals = [("all ops", before.total(), after.total()), ("size", size(result.bytes_before), size(result.bytes_after))]
    table(["op", ">before", ">after"], [*((op, before[op], after[op]) for op in ops), *totals])
    left = Counter((left.op, left.reason) for left in result.remaining)
    table(["Flex op left", ">count", "reason"], [(op, count, reason) for (op, reason), count in left.items()])
    table(["signature", ">calls", ">largest error", "check"], map(_check_row, result.checks))
    unchecked = sum(check.status == "not checked" for check in result.checks)
    if result.ok:
        caveats = f", with {left.total()} Flex ops left" * bool(left)
        caveats += f"; {unchecked} of {len(result.checks)} signatures were not checked" * bool(unchecked)
        line(f"wrote {result.output}{caveats}", WARNING if caveats else GOOD)
    elif result.checks:
        line("nothing was written: the result differs from the original", BAD)
    else:
        line(f"nothing was written: {left.total()} Flex ops remain; --partial writes the file anyway", BAD)


def _check_row(check: SignatureCheck) -> tuple[Any, ...]:
    worst = f"{max(output.max_absolute for output in check.outputs):.3g}" if check.outputs else None
    return check.signature or "(none)", check.calls, worst, status(check.status, check.reason)
