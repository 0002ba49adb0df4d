"""Diagonals and bands of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from flexdelegate.kernels.array import diagonals as kernels
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.array.shapes import scalar
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import checked, fitted, require_equal
from flexdelegate.lowering.rules.helpers.operands import entries, known_int, known_ints
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor

_MAX_TABLE = 1 << 14


def _matrices(b: Builder, x: Tensor) -> tuple[Sequence[Size], Size, Size]:
    *batch, rows, cols = b.shape(x, min_rank=2)
    return batch, rows, cols


@rule("MatrixBandPart", "BatchMatrixBandPart")
def matrix_band_part(b: Builder, x: Tensor, num_lower: Tensor, num_upper: Tensor) -> Tensor:
    batch, rows, cols = _matrices(b, x)
    if batch:
        b.prefer_kernel()
    row, col = b.expand(b.arange(rows), 1), b.expand(b.arange(cols), 0)
    kept = None
    for operand, size, near, far in ((num_lower, rows, col, row), (num_upper, cols, row, col)):
        b.require_rank(0, operand)
        [width] = entries(b, operand, "the band's width", 1)
        if not is_known(width):
            width = b.op("SELECT_V2", b.op("LESS", b.size(width), 0), b.size(size), b.size(width))
        elif width < 0:
            continue
        if width != 0:
            near = checked(b, near, b.op("GREATER", width, b.size(size)), "the band is wider than the matrix")
        inside = b.op("LESS_EQUAL", far, b.op("ADD", near, width))
        kept = inside if kept is None else b.op("LOGICAL_AND", kept, inside)
    if kept is None or 0 in b.shape(x):
        return x
    view = ranks.merged(b, x, len(batch), len(batch) + 1) if len(batch) > 2 else x
    view = ranks.carried(b, "SELECT_V2", lambda x: b.op("SELECT_V2", kept, x, 0), view)
    return b.reshape(view, b.shape(x))


def _numbered(b: Builder, shape: Sequence[Size], first: int = 0) -> Any:
    """An array of positions. What a kernel makes of it says where each element of its result comes from."""
    sizes = [b.static(size, "the size of a matrix") for size in shape]
    _require_small(math.prod(sizes))
    return np.arange(first, first + math.prod(sizes), dtype=np.int32).reshape(sizes)


def _require_small(count: int) -> None:
    if count > _MAX_TABLE:
        raise Declined("these diagonals would need a large table of indices")


def _flattened(b: Builder, x: Tensor, axes: int) -> Tensor:
    """With the last axes merged."""
    shape = b.shape(x)
    return b.reshape(x, [*shape[:-axes], ranks.count(b, shape[-axes:])])


def _looked_up(b: Builder, x: Tensor, axes: int, table: Any, padding: Tensor | None) -> Tensor:
    """Position 0 in the table is the padding, and the elements of the last axes of `x` follow."""
    flat = _flattened(b, x, axes)
    last = b.rank(flat) - 1
    padded = ranks.pad(b, flat, {last: (1, 0)}, padding and b.reshape(padding, []))
    return ranks.gather(b, padded, b.constant(table), last)


def _diagonals(b: Builder, k: Tensor | None) -> Any:
    if k is not None and k.shape not in ((), (1,), (2,)) and b.value(k) is not None:
        raise Declined("k is not one number or two")
    return np.array([0] if k is None else known_ints(b, k, "k"))


@rule("MatrixDiag", "BatchMatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(
    b: Builder,
    diagonal: Tensor,
    k: Tensor | None = None,
    num_rows: Tensor | None = None,
    num_cols: Tensor | None = None,
    padding_value: Tensor | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Tensor:
    band, length = _diagonals(b, k), b.shape(diagonal, min_rank=1)[-1]
    b.require_rank(0, num_rows, num_cols, padding_value)
    sizes = [np.array(known_int(b, size, "the size of the result") if size else -1) for size in (num_rows, num_cols)]
    padding = b.value(padding_value or scalar(b, 0, diagonal.dtype))
    is_plain = not band.any() and all(size.item() in (-1, length) for size in sizes)
    if is_plain and padding is not None and not any(padding.tobytes()):
        return ranks.carried(b, "MATRIX_DIAG", lambda x: b.op("MATRIX_DIAG", x), diagonal)
    b.prefer_kernel()
    axes = 1 + int(band[0] != band[-1])
    positions = _numbered(b, b.shape(diagonal)[-axes:], 1)
    _require_small((positions.shape[-1] + int(abs(band).max())) * max(positions.shape[-1], *map(int, sizes)))
    table = kernels.matrix_diag(positions, band, sizes[0], sizes[1], align=align)
    return _looked_up(b, diagonal, axes, table, padding_value)


@rule("MatrixDiagPart", "BatchMatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    b: Builder, x: Tensor, k: Tensor | None = None, padding_value: Tensor | None = None, *, align: str = "LEFT_LEFT"
) -> Tensor:
    (batch, rows, cols), band = _matrices(b, x), _diagonals(b, k)
    b.require_rank(0, padding_value)
    if band.any():
        b.prefer_kernel()
        return _looked_up(
            b, x, 2, kernels.matrix_diag_part(_numbered(b, (rows, cols), 1), band, align=align), padding_value
        )
    step = b.calc("ADD", cols, 1)
    stop = b.calc("MUL", b.calc("MINIMUM", rows, cols), step)
    return ranks.strided(b, _flattened(b, x, 2), {len(batch): slice(None, stop, step)})


@rule("MatrixSetDiag", "BatchMatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(
    b: Builder, x: Tensor, diagonal: Tensor, k: Tensor | None = None, *, align: str = "LEFT_LEFT"
) -> Tensor:
    (batch, rows, cols), band = _matrices(b, x), _diagonals(b, k)
    if not band.any():
        side = rows if rows == cols else b.calc("MINIMUM", rows, cols)
        diagonal = fitted(b, diagonal, b.shape(diagonal), [*batch, side], "the diagonal")
        return ranks.carried(b, "MATRIX_SET_DIAG", lambda *values: b.op("MATRIX_SET_DIAG", *values), x, diagonal)
    b.prefer_kernel()
    require_equal(b.shape(diagonal, min_rank=len(batch) + 1)[: len(batch)], batch, "the diagonal")
    old, packed = _numbered(b, (rows, cols)), b.shape(diagonal)[len(batch) :]
    table = kernels.matrix_set_diag(old, _numbered(b, packed, old.size), band, align=align)
    both = ranks.concat(b, [_flattened(b, x, 2), _flattened(b, diagonal, len(packed))], len(batch))
    return ranks.gather(b, both, b.constant(table), len(batch))


@rule("Diag")
def diag(b: Builder, diagonal: Tensor) -> Tensor:
    if not b.rank(diagonal):
        raise Declined("its input is a scalar")
    return b.reshape(matrix_diag(b, ranks.merged(b, diagonal)), b.shape(diagonal) * 2)


@rule("DiagPart")
def diag_part(b: Builder, x: Tensor) -> Tensor:
    half = b.shape(x)[: max(b.rank(x) // 2, 1)]
    x = fitted(b, x, b.shape(x), half * 2 or [1], "the input")
    return b.reshape(matrix_diag_part(b, ranks.merged(b, x, len(half))), half)
