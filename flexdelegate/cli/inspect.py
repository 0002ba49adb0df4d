from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from flexdelegate.cli import options
from flexdelegate.cli.printing import BAD, GOOD, WARNING, custom_op_table, heading, line, size, status, table
from flexdelegate.cli.reporting import report
from flexdelegate.models.atomic import atomic_write, require_separate

if TYPE_CHECKING:
    from flexdelegate.tools import Progress
    from flexdelegate.tools.inspection import Inspection, OpFate


@click.command("inspect")
@click.argument("model")
@click.option("--attributes", is_flag=True, help="Show each op's attributes.")
@click.option("--dot", metavar="FILE", help="Draw the subgraphs, functions and Flex partitions for Graphviz.")
@options.fetches
@options.as_json
def command(model: str, attributes: bool, dot: str | None, fetches: tuple[str, ...], as_json: bool) -> None:
    """Show signatures, subgraphs, and what becomes of each Flex op and custom op.

    The Interpreter may delegate an op that `lower` rewrites, where the kernel is faster, so both fates are shown.
    Exits with 1 if the model cannot run.

    \b
    Example:
      flexdelegate inspect model.tflite --dot model.dot && dot -Tsvg -O model.dot
    """

    def work(progress: Progress) -> Inspection:
        from flexdelegate.tools.drawing import to_dot
        from flexdelegate.tools.inspection import inspect
        from flexdelegate.tools.models import load

        if dot is not None:
            require_separate([dot], [model])
        found = inspect(load(model, fetches), attributes=attributes, progress=progress)
        if dot is not None:
            with atomic_write(dot) as file:
                file.write(to_dot(found).encode())
        return found

    report(work, _render, as_json)


def _render(found: Inspection) -> None:
    heading(f"{found.model}, {size(found.bytes)}")
    tensors = []
    for key, interface in found.signatures.items():
        rows = [("input", x.name, x) for x in interface.inputs] + [("output", x.name, x) for x in interface.outputs]
        tensors += [("" if number else key or "(none)", *row) for number, row in enumerate(rows or [("", "", "")])]
    table(["signature", "", "name", "type"], tensors)
    graphs = [(g.index, g.name, g.ops, g.flex_ops, ", ".join(g.called_by) or "nothing") for g in found.subgraphs]
    extra = ["attributes"] if any(op.attributes for op in found.ops) else []
    if found.is_graph:
        table([">", "function", ">nodes", "called by"], [(*row[:3], row[4]) for row in graphs])
        table(["op", ">count", "runs on", *extra], [_op_row(op, bool(extra)) for op in found.ops])
    else:
        table([">", "subgraph", ">ops", ">Flex", "called by"], graphs)
        columns = ["Flex op", ">count", "in the Interpreter", "in a lowered file", *extra]
        table(columns, [_op_row(op, bool(extra)) for op in found.ops])
    fates = [(x.target, "yes" if x.command else f"no: {x.obstacle}", x.command or "") for x in found.targets]
    table(["target", "can it go there", "command"], fates)
    custom_op_table(found.custom_ops)
    for bug in found.bugs:
        line(f"{bug}; please report it", WARNING)
    if found.no_generated_code:
        line(f"no machine code is generated, so it runs more slowly: {found.no_generated_code}", WARNING)
    line(found.verdict, GOOD if found.ok else BAD)


def _op_row(op: OpFate, with_attributes: bool) -> list[Any]:
    row = [op.op, op.count, status(op.fate, op.reason)]
    if op.file_fate:
        row.append(status(op.file_fate, None if op.file_reason == op.reason else op.file_reason))
    if with_attributes:
        row.append(" ".join(f"{name}={value}" for name, value in (op.attributes or {}).items()))
    return row
