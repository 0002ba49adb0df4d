from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from flexdelegate.cli import options
from flexdelegate.cli.printing import BAD, GOOD, line
from flexdelegate.cli.reporting import report
from flexdelegate.tools import Progress, plain

if TYPE_CHECKING:
    from flexdelegate.tools.functions import Functions


@click.command("functions")
@click.argument("model")
@click.option("--select", multiple=True, metavar="NAME", help="A subgraph; by default, those that Flex ops call.")
@click.option("--write", metavar="DIR", help="Store each as DIR/NAME.pbtxt.")
@click.option("--check", metavar="DIR", help="Compare with the stored ones, as messages; exit with 1 if any differ.")
@options.as_json
def command(model: str, select: tuple[str, ...], write: str | None, check: str | None, as_json: bool) -> None:
    """Print, store or check the FunctionDefs of a model or GraphDef.

    \b
    Example:
      flexdelegate functions model.tflite --select add_subgraph --check expected/
    """

    def work(progress: Progress) -> Functions:
        from flexdelegate.tools.functions import functions

        return functions(model, select, write=write, check=check)

    report(work, _render_definitions if check is None else _render_check, as_json)


def _render_definitions(result: Functions) -> None:
    if not result.functions:
        hint = f"; --select takes {', '.join(result.available)}" if result.available else ""
        print(plain(f"{result.model} has no functions to register{hint}"), file=sys.stderr)
    for path in result.written:
        line(f"wrote {path}")
    if not result.written:
        for name, text in result.functions.items():
            print(f"# {plain(name)}\n{text}")


def _render_check(result: Functions) -> None:
    for path, differences in result.differences.items():
        line(path, "bold")
        for difference in differences:
            line(f"  {difference}")
    if result.ok:
        line(f"functions that match their files: {len(result.functions)}", GOOD)
    else:
        line(f"files that differ: {len(result.differences)}", BAD)
