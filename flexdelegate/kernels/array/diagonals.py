"""Diagonals and bands of matrices."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import loose_int_list, require_min_rank, strict_int
from flexdelegate.kernels.array.creation import filled
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given
from flexdelegate.kernels.values import Array, Shape, scalar, zeros
from flexdelegate.ops.dims import Dims, is_known
from flexdelegate.ops.operands import Operand, require


class _Band(NamedTuple):
    """Where the elements of some diagonals lie in a matrix and in their packed form, both flattened."""

    packed_shape: Shape
    in_matrix: Array
    in_packed: Array


def _band(rows: int, cols: int, low: int, high: int, align: str) -> _Band:
    if not all(k == 0 or -rows < k < cols for k in (low, high)):
        raise InvalidArgumentError(f"diagonals {low} to {high} are outside a {rows} by {cols} matrix")
    if align not in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
        raise InvalidArgumentError(f"align {align!r} is not two of LEFT and RIGHT joined by an underscore")
    longest = min(rows + min(high, 0), cols - max(low, 0))
    limits.checked_shape((high - low + 1, longest), 8)
    k = np.arange(high, low - 1, -1)[:, None]
    first_row, first_col = np.maximum(-k, 0), np.maximum(k, 0)
    length = np.minimum(rows - first_row, cols - first_col)
    flush_right = np.where(k > 0, align.startswith("RIGHT"), align.endswith("RIGHT"))
    step = np.arange(longest) - flush_right * (longest - length)
    used = (step >= 0) & (step < length)
    positions = (first_row + step) * cols + first_col + step
    return _Band((longest,) if low == high else used.shape, positions[used], np.flatnonzero(used))


_small_band = lru_cache(64)(_band)


def _find_band(rows: int, cols: int, low: int, high: int, align: str) -> _Band:
    small = (high - low + 1) * min(rows, cols) <= 4096
    return (_small_band if small else _band)(rows, cols, low, high, align)


def _range(k: Array | None) -> tuple[int, int]:
    bounds = [0] if k is None else loose_int_list(k, "k")
    if len(bounds) not in (1, 2) or bounds[0] > bounds[-1]:
        raise InvalidArgumentError(f"k must be one diagonal, or the lowest and the highest, but is {bounds}")
    return bounds[0], bounds[-1]


def _padding(value: Array | None, like: Array) -> Array:
    if value is None:
        return zeros((), like.dtype)
    scalar(value, "padding_value")
    return value.reshape(())


def _copy(target: Array, to: Array, source: Array, origin: Array, batch: Shape) -> Array:
    if target.size and source.size:
        count = math.prod(batch)
        target.reshape(count, -1)[:, to] = source.reshape(count, -1).take(origin, 1)
    return target


@kernel("MatrixDiag", "BatchMatrixDiag", "MatrixDiagV2", "MatrixDiagV3", shape=given("k", "num_rows", "num_cols"))
def matrix_diag(
    diagonal: Array,
    k: Array | None = None,
    num_rows: Array | None = None,
    num_cols: Array | None = None,
    padding_value: Array | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Array:
    low, high = _range(k)
    packed_rank = 1 if low == high else 2
    require_min_rank(diagonal, packed_rank, "diagonal")
    min_rows, min_cols = diagonal.shape[-1] - min(high, 0), diagonal.shape[-1] + max(low, 0)
    rows = -1 if num_rows is None else strict_int(num_rows, "num_rows")
    cols = -1 if num_cols is None else strict_int(num_cols, "num_cols")
    if rows == cols == -1:
        rows = cols = max(min_rows, min_cols)
    rows, cols = min_rows if rows == -1 else rows, min_cols if cols == -1 else cols
    if min(rows - min_rows, cols - min_cols) != 0 or (low < high and diagonal.shape[-2] != high - low + 1):
        raise InvalidArgumentError(
            f"shape {list(diagonal.shape)} is not that of diagonals {low} to {high} of a {rows} by {cols} matrix"
        )
    batch = diagonal.shape[:-packed_rank]
    out = filled((*batch, rows, cols), _padding(padding_value, diagonal))
    if not diagonal.size:
        return out
    # Diagonals that fall outside the matrix are allowed here, and dropped.
    inside = max(low, 1 - rows), min(high, cols - 1)
    band = _find_band(rows, cols, *inside, align)
    return _copy(out, band.in_matrix, diagonal, band.in_packed + (high - inside[1]) * diagonal.shape[-1], batch)


def _diag_part_shape(x: Operand, k: Operand | None = None, *_: Operand) -> Dims:
    *batch, rows, cols = x.of_min_rank(2)
    bounds = [0] if k is None else k.ints()
    require(len(bounds) in (1, 2))
    low, high = bounds[0], bounds[-1]
    longest = min(rows + min(high, 0), cols - max(low, 0)) if is_known(rows) and is_known(cols) else None
    return (*batch, longest) if low == high else (*batch, high - low + 1, longest)


@kernel("MatrixDiagPart", "BatchMatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", shape=_diag_part_shape)
def matrix_diag_part(
    x: Array, k: Array | None = None, padding_value: Array | None = None, *, align: str = "LEFT_LEFT"
) -> Array:
    require_min_rank(x, 2, "input")
    (low, high), padding = _range(k), _padding(padding_value, x)
    band = _find_band(x.shape[-2], x.shape[-1], low, high, align)
    if low == high:
        return x.diagonal(low, -2, -1)
    batch = x.shape[:-2]
    return _copy(filled(batch + band.packed_shape, padding), band.in_packed, x, band.in_matrix, batch)


@kernel("MatrixSetDiag", "BatchMatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", shape=SAME)
def matrix_set_diag(x: Array, diagonal: Array, k: Array | None = None, *, align: str = "LEFT_LEFT") -> Array:
    require_min_rank(x, 2, "input")
    batch, band = x.shape[:-2], _find_band(x.shape[-2], x.shape[-1], *_range(k), align)
    if diagonal.shape != batch + band.packed_shape:
        raise InvalidArgumentError(f"diagonal must have shape {[*batch, *band.packed_shape]}, not {[*diagonal.shape]}")
    return _copy(x.copy(), band.in_matrix, diagonal, band.in_packed, batch)


@kernel("MatrixBandPart", "BatchMatrixBandPart", shape=SAME)
def matrix_band_part(x: Array, num_lower: Array, num_upper: Array) -> Array:
    require_min_rank(x, 2, "input")
    rows, cols = x.shape[-2:]
    lower, upper = strict_int(num_lower, "num_lower"), strict_int(num_upper, "num_upper")
    if lower > rows or upper > cols:
        raise InvalidArgumentError(f"num_lower {lower} or num_upper {upper} exceeds a {rows} by {cols} matrix")
    if not x.size or (lower < 0 and upper < 0):
        return x
    # Whether each diagonal is kept, from the lowest up; each row of the mask is a window on it.
    kept = np.zeros(rows + cols - 1, bool)
    kept[0 if lower < 0 else max(rows - 1 - lower, 0) : None if upper < 0 else rows + upper] = True
    out = zeros(x.shape, x.dtype)
    np.copyto(out, x, where=np.ndarray((rows, cols), bool, kept.data, rows - 1, (-1, 1)))
    return out


@kernel("Diag", shape=given())
def diag(diagonal: Array) -> Array:
    require_min_rank(diagonal, 1, "diagonal")
    out = np.zeros(limits.checked_shape(diagonal.shape * 2, diagonal.itemsize), diagonal.dtype)
    out.ravel()[:: diagonal.size + 1] = diagonal.ravel()
    return out


@kernel("DiagPart", shape=given())
def diag_part(x: Array) -> Array:
    half = x.shape[: x.ndim // 2]
    if not half or x.shape != half * 2:
        raise InvalidArgumentError(f"shape {list(x.shape)} is not two equal halves")
    return x.ravel()[:: math.prod(half) + 1].reshape(half)
