from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from flexdelegate.cli import options
from flexdelegate.cli.printing import BAD, GOOD, WARNING, custom_op_table, heading, line, size, status, table
from flexdelegate.cli.reporting import report

if TYPE_CHECKING:
    from flexdelegate.tools import Progress
    from flexdelegate.tools.checked_lowering import LoweringReport
    from flexdelegate.tools.equivalence import SignatureCheck


@click.command("lower")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The file to write.")
@click.option(
    "--partial", is_flag=True, help="Write it even if it holds Flex ops, or custom ops that nothing provides."
)
@options.shapes
@click.option("--signature", "signatures", multiple=True, metavar="KEY", help="Keep only the named signatures.")
@click.option("--float32", is_flag=True, help="Narrow float64, inputs and outputs included.")
@options.files
@options.seed
@options.threshold
@click.option("--check/--no-check", default=True, help="Compare the result with the original before writing it.")
@options.as_json
def command(
    model: str, output: str, signatures: tuple[str, ...], inputs: dict[str, Any], as_json: bool, **settings: Any
) -> None:
    """Write a model with builtin ops in place of its Flex ops.

    The original and the result first run on seeded inputs, and a result that differs is not written. --shape fixes an
    input's shape, then folds and unrolls, as GPU delegates need.

    \b
    Example:
      flexdelegate lower model.tflite -o phone.tflite --signature infer --shape x=1,100,8
    """

    def work(progress: Progress) -> LoweringReport:
        from flexdelegate.tools.checked_lowering import lower_to_file

        return lower_to_file(model, output, signatures=signatures or None, progress=progress, **inputs, **settings)

    report(work, _render, as_json)


def _render(result: LoweringReport) -> None:
    heading(result.model)
    before, after = Counter(result.before), Counter(result.after)
    ops = sorted(before | after, key=lambda op: (not op.startswith("Flex"), op))
    totals = [("all ops", before.total(), after.total()), ("size", size(result.bytes_before), size(result.bytes_after))]
    table(["op", ">before", ">after"], [*((op, before[op], after[op]) for op in ops), *totals])
    left = Counter((left.op, left.reason) for left in result.remaining)
    table(["Flex op left", ">count", "reason"], [(op, count, reason) for (op, reason), count in left.items()])
    custom_op_table(result.custom_ops)
    outputs = [(check.signature or "(none)", x) for check in result.checks for x in check.outputs]
    errors = [(key, x.output, None if x.problem else f"{x.max_absolute:.3g}", x.tolerance) for key, x in outputs]
    table(["signature", "output", ">largest error", "tolerance"], errors)
    table(["signature", ">calls", "other sizes", "check"], map(_check_row, result.checks))
    if result.refusal:
        line(f"nothing was written: {result.refusal}", BAD)
    else:
        caveats = list(_caveats(result))
        line("; ".join([f"wrote {result.output}", *caveats]), WARNING if caveats else GOOD)


def _check_row(check: SignatureCheck) -> tuple[Any, ...]:
    others = Counter(other.status for other in check.other_sizes)
    summary = ", ".join(f"{count} {word}" for word, count in others.items())
    return check.signature or "(none)", check.calls, summary, status(check.status, check.reason)


def _caveats(result: LoweringReport) -> Iterator[str]:
    if result.remaining:
        yield f"{len(result.remaining)} Flex ops are left"
    if missing := [custom.op for custom in result.custom_ops if not custom.is_provided]:
        yield f"it needs a runtime with {', '.join(missing)}"
    if unchecked := [check for check in result.checks if check.status == "not checked"]:
        yield f"{len(unchecked)} of {len(result.checks)} signatures were not checked"
