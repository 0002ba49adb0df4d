"""Numbers in a CSV file, as spreadsheets save them. What could be read in two ways is refused."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flexdelegate.errors import ModelError, UsageError
from flexdelegate.tools.models import Spec

_WORDS = {"true": 1, "false": 0, "nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_NO_VALUE = {"na", "n/a", "null", "none"}
_SPACES = " '\xa0\u202f\u2019"


class _Notation:
    def __init__(self, point: str, group: str) -> None:
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)"
        self._pattern = re.compile(rf"[-+]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?")
        self._to_python = str.maketrans(point, ".", group + _SPACES)

    def value(self, cell: str) -> float | None:
        text = cell.lower().replace("\u2212", "-")
        if not self._pattern.fullmatch(text):
            return _WORDS.get(text)
        text = text.translate(self._to_python)
        return float(text) if "." in text or "e" in text else int(text)


_POINT, _COMMA = _Notation(".", ","), _Notation(",", ".")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(data: bytes, name: str, spec: Spec, shape: Sequence[int] | None) -> np.ndarray:
    """In the shape that was asked for, or else in one that fits the input."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    delimiter = _delimiter(text)
    rows = _body(_rows(text, delimiter, name), name)
    readings = [(rows, delimiter)]
    if delimiter == "," and "float" in spec.dtype and _may_be_one_column(rows):
        readings = [([_Row(line, [",".join(cells)]) for line, cells in rows], ";")]
        if all(len(cells) == 2 for _, cells in rows):
            readings.insert(0, (rows, delimiter))
    tables = [_numbers(own, mark, name) for own, mark in readings]
    choices = _declared(spec) if shape is None else [shape]
    fitting = [table.reshape(found) for table in tables if (found := _fitted(table.shape, choices)) is not None]
    if len(fitting) > 1:
        raise ModelError(
            f"{name}, line {rows[0].line}: {','.join(rows[0].cells)!r} is two numbers, or one with a decimal comma; "
            f"say which with --shape {spec.name}=SIZES"
        )
    if not fitting:
        count, width = tables[0].shape
        wanted = f"input {spec.name!r}, which is {spec}" if shape is None else f"the shape {list(shape)}"
        raise UsageError(f"the {count} rows of {width} numbers in {name} do not fit {wanted}")
    return fitting[0]


def _delimiter(text: str) -> str:
    """By the last line with a value, since titles and headers may hold any mark."""
    last = next((line for line in reversed(text.splitlines()) if re.search(r"\w", line)), "")
    bare = re.sub(r'"[^"]*"', "0", last.strip(" "))
    return next((mark for mark in "\t;,| " if mark in bare), ",")


def _rows(text: str, delimiter: str, name: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip(" \t\xa0\x1a\ufeff") for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ModelError(f"{name}, line {reader.line_num}: {error}") from None
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    return [row for row in rows if row.cells]


def _body(rows: list[_Row], name: str) -> list[_Row]:
    """Without titles, the header, and columns at the left that are empty or, like a data frame's index, unnamed."""
    start = next((number for number, row in enumerate(rows) if not _is_heading(row.cells)), None)
    if start is None:
        raise ModelError(f"{name} holds no numbers")
    body = rows[start:]
    header = rows[start - 1].cells if start and len(rows[start - 1].cells) > 1 else []
    line, cells = body[0]
    body[0] = _Row(line, cells + [""] * (len(header) - len(cells)))  # A column with a name may not be left out.
    skipped = _indent(header) if header else min(_indent(cells) for _, cells in body)
    body = [_Row(line, cells[skipped:]) for line, cells in body]
    if not start and len(body) > 1 and len(body[0].cells) > 2 and _counts_up(body[0].cells):
        raise ModelError(f"{name}, line {body[0].line}: 0, 1, 2... may number the columns; remove it or add a header")
    return body


def _indent(cells: list[str]) -> int:
    return next(number for number, cell in enumerate(cells) if cell)


def _is_heading(cells: list[str]) -> bool:
    if len(cells) > 2 and not cells[0] and _counts_up(cells[1:]):
        return True
    words = [cell.lower() for cell in cells if cell]
    is_comment = re.match(r"#(?!\S*[!?]|n/a)", words[0])  # Not a spreadsheet's error value.
    return bool(is_comment) or all(re.match(r"[^\W\d]", x) and x not in _WORDS and x not in _NO_VALUE for x in words)


def _counts_up(cells: list[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells))


def _may_be_one_column(rows: list[_Row]) -> bool:
    """One column needs no separator, so nothing marks its commas as decimal ones."""
    pattern = re.compile(r"[-+\u2212]?\d+(,\d+([eE][-+]?\d+)?)?")
    return any(len(cells) == 2 for _, cells in rows) and all(pattern.fullmatch(",".join(cells)) for _, cells in rows)


def _numbers(rows: list[_Row], delimiter: str, name: str) -> np.ndarray:
    width = max(len(cells) for _, cells in rows)
    cells = [cell for row in rows for cell in row.cells + [""] * (width - len(row.cells))]

    def fault(position: int, problem: str) -> ModelError:
        return ModelError(f"{name}, line {rows[position // width].line}, value {position % width + 1}: {problem}")

    notations = [_POINT, _COMMA] if delimiter == ";" or any("," in cell for cell in cells) else [_POINT]
    readings = [[notation.value(cell) for cell in cells] for notation in notations]
    whole = [values for values in readings if None not in values]
    if not whole:
        position = min(readings, key=lambda values: values.count(None)).index(None)
        raise fault(position, f"{cells[position]!r} is not a number" if cells[position] else "it is empty")
    for position, (first, second) in enumerate(zip(whole[0], whole[-1])):
        if first is not second and first != second:
            raise fault(
                position, f"{cells[position]!r} may be {first} or {second}; save it with another count of decimals"
            )
    return np.array(whole[0]).reshape(len(rows), width)


def _declared(spec: Spec) -> list[Sequence[int | None]]:
    """The runtimes let a batch of 1 be resized."""
    if spec.shape is None:
        return [(None, None)]
    return [spec.shape, (None, *spec.shape[1:])] if spec.shape[:1] == (1,) else [spec.shape]


def _fitted(table: tuple[int, ...], choices: Sequence[Sequence[int | None]]) -> tuple[int, ...] | None:
    """Columns fill the last axes, as few as will do, and rows those before."""
    for sizes in choices:
        for split in (*reversed(range(len(sizes))), len(sizes)):
            rows, columns = _filled(sizes[:split], table[0]), _filled(sizes[split:], table[1])
            if rows is not None and columns is not None:
                return rows + columns
    return None


def _filled(sizes: Sequence[int | None], count: int) -> tuple[int, ...] | None:
    """Fixed sizes must hold just that many. If they are all 1, the last dynamic size takes them."""
    shape = [1 if size is None else size for size in sizes]
    if math.prod(shape) == 1 and None in sizes:
        shape[max(axis for axis, size in enumerate(sizes) if size is None)] = count
    return tuple(shape) if math.prod(shape) == count else None
