"""The text of one LLVM function. llvmlite's own builder would take longer than LLVM does."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from flexdelegate.native.ints import Int

_serials = itertools.count()


class Text:
    def __init__(self, declarations: dict[str, str]) -> None:
        """`declarations` are those of the whole module, by name."""
        self.declarations = declarations
        self.start: list[Any] = []
        """What runs first, whenever it is written."""
        self.lines: list[Any] = []
        """Where lines go now. A list among them is a place that can be written to later."""
        self._body = self.lines
        self._integers: dict[Int, str] = {}

    def fresh(self, stem: str = "v") -> str:
        return f"%{stem}{next(_serials)}"

    def value(self, instruction: str) -> str:
        name = f"%v{next(_serials)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def label(self, name: str) -> None:
        self.lines.append(f"{name[1:]}:")
        self._integers = {}

    def place(self) -> list[Any]:
        self.lines.append([])
        return self.lines[-1]

    def move_to(self, lines: list[Any]) -> list[Any]:
        """Gives where lines went until now."""
        before, self.lines, self._integers = self.lines, lines, {}
        return before

    def call(self, result: str, function: str, arguments: Sequence[str]) -> str:
        """Each argument is its type, a space and its value."""
        if function not in self.declarations:
            types = ", ".join(
                argument[: argument.index(">") + 1] if argument[0] == "<" else argument.split()[0]
                for argument in arguments
            )
            self.declarations[function] = f"declare {result} @{function}({types})"
        instruction = f"call {result} @{function}({', '.join(arguments)})"
        if result != "void":
            return self.value(instruction)
        self.lines.append(instruction)
        return ""

    def integer(self, value: Int) -> str:
        """As an i64."""
        if isinstance(value, int):
            return str(value)
        if value not in self._integers:
            total = None
            # In the order in which they were made, so that what does not change in an inner loop is summed first.
            for names, factor in sorted(value.terms.items(), key=lambda term: _newest(term[0])):
                term, *rest = [*names, str(factor)] if factor != 1 or not names else names
                for other in rest:
                    term = self.value(f"mul i64 {term}, {other}")
                total = term if total is None else self.value(f"add i64 {total}, {term}")
            self._integers[value] = total or "0"
        return self._integers[value]

    def function(self, head: str) -> str:
        return "\n".join([f"define {head} nounwind {{", *_flat([self.start, self._body]), "}"])


def _newest(names: tuple[str, ...]) -> float:
    return max((int(name[2:]) for name in names), default=float("inf"))


def _flat(lines: list[Any]) -> Iterator[str]:
    for line in lines:
        if isinstance(line, list):
            yield from _flat(line)
        else:
            yield line
