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

_NOTABLE_GROWTH = 1.1


@click.command("lower")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The file to write.")
@click.option("--partial", is_flag=True, help="Write it even if it holds ops that the target lacks.")
@click.option(
    "--target",
    type=click.Choice(["mobile", "web", "micro", "gpu"]),
    default="mobile",
    help="Where it is to run; mobile by default.",
)
@click.option("--min-runtime", metavar="X.Y", help="The oldest TensorFlow Lite that must run it, from 2.7 on.")
@options.fixed_shapes
@click.option("--signature", "signatures", multiple=True, metavar="KEY", help="Keep only the named signatures.")
@click.option("--float32", is_flag=True, help="Narrow float64, inputs and outputs included.")
@click.option("--weights-io", is_flag=True, help="Put get_weights and set_weights in the place of save and restore.")
@click.option("--text-bytes", is_flag=True, help="Take each string input as its UTF-8 bytes, and tokenize in builtins.")
@click.option("--split", is_flag=True, help="Leave a front end that cannot be lowered to the app, and describe it.")
@options.files
@options.seed
@options.threshold
@click.option("--check/--no-check", default=True, help="Compare the result with the original before writing it.")
@options.as_json
def command(
    model: str, output: str, signatures: tuple[str, ...], inputs: dict[str, Any], as_json: bool, **settings: Any
) -> None:
    """Write a model with builtin ops in place of its Flex ops.

    The original and the result first run on seeded inputs, and a result that differs is not written. The targets
    web, micro and gpu fix the inputs' shapes, to the stored ones unless --shape is given.

    \b
    Example:
      flexdelegate lower model.tflite -o page.tflite --target web --signature infer --shape x=1,100,8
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
    table(["op left", ">count", "reason"], [(op, count, reason) for (op, reason), count in left.items()])
    custom_op_table(result.custom_ops)
    outputs = [(check.signature or "(none)", x) for check in result.checks for x in check.outputs]
    errors = [(key, x.output, None if x.problem else f"{x.max_absolute:.3g}", x.tolerance) for key, x in outputs]
    table(["signature", "output", ">largest error", "tolerance"], errors)
    table(["signature", ">calls", "other sizes", "check"], map(_check_row, result.checks))
    for new in result.new_inputs:
        line(f"new input {new.name}, {new.dtype}{new.shape if new.shape is not None else ''}. The app must:")
        for number, step in enumerate(new.steps, 1):
            line(f"  {number}. {step}")
    for note in [*result.notes, *_facts(result)]:
        line(note)
    if result.refusal:
        if result.advice:
            line(f"this would work: {result.advice}")
        elif result.remaining:
            line("no option of this command helps; flexdelegate.Interpreter runs the original without TensorFlow")
        line(f"nothing was written: {result.refusal}", BAD)
    else:
        caveats = list(_caveats(result))
        line("; ".join([f"wrote {', '.join([result.output, *result.files])}", *caveats]), WARNING if caveats else GOOD)


def _facts(result: LoweringReport) -> Iterator[str]:
    if result.refusal:
        return
    if result.bytes_after > _NOTABLE_GROWTH * result.bytes_before:
        yield f"it is {result.bytes_after / result.bytes_before:.1f} times the size of the original"
    if result.is_all_integer is not None:
        yield "it is all-integer" if result.is_all_integer else "it is not all-integer: floats lie between integers"
    if result.target in ("mobile", "gpu"):
        yield f"it needs TensorFlow Lite {result.min_runtime} or later"
    if result.target == "gpu" and (loops := [op for op in ("WHILE", "IF") if op in result.after]):
        yield f"even for fixed shapes it needs {' and '.join(loops)}, which GPU delegates do not take"


def _check_row(check: SignatureCheck) -> tuple[Any, ...]:
    others = Counter(other.status for other in check.other_sizes)
    summary = ", ".join(f"{count} {word}" for word, count in others.items())
    return check.signature or "(none)", check.calls, summary, status(check.status, check.reason)


def _caveats(result: LoweringReport) -> Iterator[str]:
    if result.remaining:
        yield f"{len(result.remaining)} ops are left that need Flex, or that the target lacks"
    if missing := [custom.op for custom in result.custom_ops if custom.needs_help]:
        yield f"it needs a runtime with {', '.join(missing)}"
    if unchecked := [check for check in result.checks if check.status == "not checked"]:
        yield f"{len(unchecked)} of {len(result.checks)} signatures were not checked"
