"""Two ops of our own that drafts use for lists, so that the loop passes can see what they mean.

SET_ROW(rows, index, row) replaces one row. GROW(rows, count) adds rows of zeros until there are at least `count`.
"""

from __future__ import annotations

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.builtins.limits import advice_for
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Tensor

simplifies = Peepholes()


def check_rows(b: Builder, dtype: str, rank: int) -> None:
    if not b.target.supports("DYNAMIC_UPDATE_SLICE", dtype, rank):
        raise Declined(f"the builtin DYNAMIC_UPDATE_SLICE does not take {dtype} of rank {rank}{advice_for(dtype)}")


def scalar(b: Builder, size: Size) -> Tensor:
    size = b.size(size)
    return b.constant(size) if is_known(size) else size


def set_row(b: Builder, rows: Tensor, index: Size, row: Tensor) -> Tensor:
    check_rows(b, rows.dtype, b.rank(rows))
    index, count = b.size(index), b.shape(rows)[0]
    if is_known(index) and is_known(count) and not 0 <= index < count:
        raise Declined(f"index {index} is outside a list of {count} elements")
    if is_known(index) and count == 1 and row.shape == b.shape(rows)[1:]:
        return b.expand(row, 0)
    return b.op("SET_ROW", rows, index, row)


def grow(b: Builder, rows: Tensor, count: Size) -> Tensor:
    have, count = b.shape(rows)[0], b.size(count)
    if is_known(have) and is_known(count):
        return _extended(b, rows, count - have) if count > have else rows
    return b.op("GROW", rows, count)


def _extended(b: Builder, rows: Tensor, extra: Size) -> Tensor:
    zeros = b.zeros([extra, *b.shape(rows)[1:]], rows.dtype)
    return zeros if b.shape(rows)[0] == 0 else b.concat([rows, zeros], 0)


def checked_index(b: Builder, index: Tensor, count: Size) -> Tensor:
    """The index, after an op that fails unless it is in [0, count)."""
    inside = b.op("LOGICAL_AND", b.op("GREATER_EQUAL", index, 0), b.op("LESS", index, b.size(count)))
    return guarded(b, index, inside)


def guarded(b: Builder, number: Tensor, condition: Tensor) -> Tensor:
    """An int32 scalar, after a GATHER that is out of range unless the condition holds."""
    position = b.cast(b.op("LOGICAL_NOT", condition), "int32")
    return b.op("ADD", number, b.gather(b.constant([0]), position))


def write_rows(b: Builder, rows: Tensor, start: Size, update: Tensor) -> Tensor:
    """`rows` with `update` from row `start` on. The builtin clamps a start that is out of range, so it must not be."""
    have, count, start = b.shape(rows)[0], b.shape(update)[0], b.size(start)
    if update.shape == rows.shape:
        return update
    if "DYNAMIC_UPDATE_SLICE" in b.target.avoids and all(map(is_known, (have, count, start))):
        parts = [(0, start), None, (start + count, have - start - count)]
        return b.concat([b.narrow(rows, 0, *part) if part else update for part in parts if not part or part[1]], 0)
    corner = b.constant([0] * (b.rank(rows) - 1), "int32")
    begin = b.reshape(b.constant(start) if is_known(start) else start, [1])
    return b.op("DYNAMIC_UPDATE_SLICE", rows, update, b.concat([begin, corner], 0) if corner.data else begin)


@simplifies("SET_ROW")
def expand_set_row(b: Builder, op: Operator) -> Tensor | None:
    rows, index, row = op.inputs
    if b.facts.is_draft:
        return None
    index, update = checked_index(b, index, b.shape(rows)[0]), b.expand(row, 0)
    # Where the only row is replaced, nothing else would read the index, and its check would be dropped.
    return b.gather(update, b.expand(index, 0)) if update.shape == rows.shape else write_rows(b, rows, index, update)


@simplifies("GROW")
def expand_grow(b: Builder, op: Operator) -> Tensor | None:
    rows, count = op.inputs
    if b.facts.is_draft:
        return None
    extra = b.calc("MAXIMUM", b.calc("SUB", count, b.shape(rows)[0]), 0)
    return rows if extra == 0 else _extended(b, rows, extra)
