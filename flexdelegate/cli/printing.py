"""Printing. Every string goes out as plain text, since most come from a model."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from flexdelegate.tools import plain

if TYPE_CHECKING:
    from flexdelegate.tools.obstacles import CustomOp

GOOD, WARNING, BAD = "green", "yellow", "bold red"

_STYLES = {
    GOOD: ("lowered", "kernel", "pass", "same", "provided"),
    WARNING: ("delegated", "kept", "not checked"),
    BAD: ("unsupported", "FAIL", "differs", "crashed", "missing"),
}
_PIPED_WIDTH = 200


class Styled(NamedTuple):
    text: str
    style: str


def status(word: str, detail: str | None = None) -> Styled:
    style = next((style for style, words in _STYLES.items() if word in words), "")
    return Styled(f"{word}: {detail}" if detail else word, style)


def _console() -> Any:
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)


def _text(cell: Any) -> Any:
    from rich.text import Text

    text, style = cell if isinstance(cell, Styled) else ("" if cell is None else str(cell), "")
    return Text(plain(text), style)


def line(text: str, style: str = "") -> None:
    _console().print(_text(Styled(text, style)), soft_wrap=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A column whose title starts with > is set to the right. A table with no rows is left out."""
    from rich.table import Table

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for title in columns:
        grid.add_column(_text(title.lstrip(">")), justify="right" if title[:1] == ">" else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(_text, row))
    if grid.row_count:
        console = _console()
        with console.capture() as capture:
            console.print(grid)
        print(*(row.rstrip() for row in capture.get().splitlines()), "", sep="\n")


def heading(model: str, signatures: Sequence[str] = (), inputs: Mapping[str, str] | None = None) -> None:
    keys = ", ".join(key for key in signatures if key)
    shapes = ", ".join(f"{name} {shape}" for name, shape in (inputs or {}).items())
    parts = [model]
    if keys:
        parts.append(f"signature {keys}")
    if shapes:
        parts.append(f"on {shapes}")
    line(", ".join(parts), "bold")
    print()


def custom_op_table(ops: Sequence[CustomOp]) -> None:
    rows = [
        (op.op, op.count, "served by a kernel" if op.is_served else status("provided" if op.is_provided else "missing"))
        for op in ops
    ]
    table(["custom op", ">count", "in the runtime"], rows)


def size(count: int) -> str:
    power = min((max(count, 1).bit_length() - 1) // 10, 3)
    return f"{count / 1024**power:.1f} {('KiB', 'MiB', 'GiB')[power - 1]}" if power else f"{count} B"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"
