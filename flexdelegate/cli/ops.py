from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from flexdelegate.cli import options
from flexdelegate.cli.printing import line, table
from flexdelegate.cli.reporting import report

if TYPE_CHECKING:
    from flexdelegate.tools import Progress
    from flexdelegate.tools.op_coverage import Coverage, OpDetail, OpSupport

_COLUMNS = ["op", "allowlist", "rule", "kernel"]


@click.command("ops")
@click.argument("name", required=False)
@options.as_json
def command(name: str | None, as_json: bool) -> None:
    """List the ops with kernels and lowering rules, or describe one.

    Exits with 1 if the named op has neither.

    \b
    Example:
      flexdelegate ops TensorListReserve
    """

    def work(progress: Progress) -> Any:
        from flexdelegate.tools.op_coverage import coverage, op_detail

        return coverage() if name is None else op_detail(name)

    report(work, _render_all if name is None else _render_one, as_json)


def _row(op: OpSupport) -> list[str]:
    return [
        op.op,
        *("yes" if flag else "no" for flag in (op.allowlisted, op.rule)),
        f"no: {op.reason}" if op.reason else "yes",
    ]


def _render_all(found: Coverage) -> None:
    table(_COLUMNS, map(_row, found.ops))
    line(f"{found.kernels} ops have kernels, and {found.rules} have lowering rules.")
    counts = f"{found.allowlisted_with_kernel} have kernels and {found.allowlisted_with_rule} have rules"
    line(f"Of the {found.allowlisted} on TensorFlow's allowlist, {counts}.")


def _render_one(op: OpDetail) -> None:
    table(_COLUMNS, [_row(op)])
    attributes = [f"{name} ({kind})" for name, kind in op.attributes.items()]
    for label, items in ("inputs", op.inputs), ("outputs", op.outputs), ("attributes", attributes):
        if items:
            line(f"{label}: {', '.join(items)}")
