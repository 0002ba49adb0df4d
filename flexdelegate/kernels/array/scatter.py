"""Writing elements or slices by index."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import check_indices, int_list, require_min_rank
from flexdelegate.kernels.array.gather import flat_positions, ignores_bad_indices, in_bounds
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, sized_by
from flexdelegate.kernels.values import Array, require_rank, zeros

# From this row length on, one vectorized step for each row beats ufunc.at on the elements.
_LONG_ROW = 256


def _write(target: Array, depth: int, positions: Array, updates: Array, combine: np.ufunc | None) -> None:
    """Apply updates in order, at checked row-major positions within the first `depth` dimensions of `target`."""
    if not (target.size and positions.size):
        return
    if combine in (np.minimum, np.maximum) and updates.dtype.kind in "fV":
        # In TensorFlow a NaN in the target stays, and one in the updates has no effect.
        neutral = np.array(np.inf if combine is np.minimum else -np.inf, updates.dtype)
        updates = np.where(np.isnan(updates), neutral, updates)
    width = math.prod(target.shape[depth:])
    rows = np.ascontiguousarray(target).reshape(-1, width)
    values = updates.reshape(-1, width) if updates.ndim else updates
    if combine is None:
        rows[positions] = values
    elif width == 1:
        combine.at(rows.ravel(), positions, updates.ravel())
    elif width < _LONG_ROW:
        # ufunc.at has a fast loop for vectors only.
        elements = positions.astype(np.intp, copy=False)[:, None] * width + np.arange(width)
        combine.at(rows.ravel(), elements.ravel(), updates.ravel())
    else:
        for position, update in zip(positions.tolist(), np.broadcast_to(values, (len(positions), width))):
            row = rows[position]
            combine(row, update, out=row)
    if not target.flags.c_contiguous:
        target[...] = rows.reshape(target.shape)


def _misfit(target: Array, indices: Array, updates: Array) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"updates of shape {list(updates.shape)} do not fit indices of shape {list(indices.shape)} "
        f"into a tensor of shape {list(target.shape)}"
    )


def scatter_rows_into(target: Array, indices: Array, updates: Array, combine: np.ufunc | None) -> None:
    """Update the indexed rows of `target` in place. `updates` may be a scalar; `combine` is None to assign."""
    require_min_rank(target, 1, "the target")
    if updates.ndim and updates.shape != indices.shape + target.shape[1:]:
        raise _misfit(target, indices, updates)
    check_indices(indices, len(target))
    _write(target, 1, indices.ravel(), updates, combine)


def scatter_nd_into(
    target: Array, indices: Array, updates: Array, combine: np.ufunc | None, bad_indices_policy: str = ""
) -> None:
    """Update in place the slices of `target` whose coordinates are the innermost rows of `indices`.

    A vector of indices names one row with each element. `combine` is None to assign.
    """
    require_min_rank(target, 1, "the target")
    require_min_rank(indices, 1, "indices")
    *batch, depth = indices.shape if indices.ndim > 1 else (len(indices), 1)
    if depth > target.ndim or updates.shape != (*batch, *target.shape[depth:]):
        raise _misfit(target, indices, updates)
    if (indices.size or updates.size) and not (target.size and updates.size):
        raise _misfit(target, indices, updates)
    indexed, coordinates = target.shape[:depth], indices.reshape(math.prod(batch), depth)
    if ignores_bad_indices(bad_indices_policy):
        good = in_bounds(coordinates, indexed)
        coordinates, updates = coordinates[good], updates.reshape(len(good), *target.shape[depth:])[good]
    _write(target, depth, flat_positions(coordinates, indexed), updates, combine)


@kernel("ScatterNd", shape=sized_by(2))
def scatter_nd(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str) -> Array:
    require_min_rank(indices, 2, "indices")
    out = zeros(limits.checked_shape(int_list(shape, "shape"), updates.itemsize), updates.dtype)
    scatter_nd_into(out, indices, updates, np.add, bad_indices_policy)
    return out


def _tensor_scatter(
    combine: np.ufunc | None, min_rank: int, x: Array, indices: Array, updates: Array, *, bad_indices_policy: str
) -> Array:
    require_min_rank(indices, min_rank, "indices")
    out = x.copy()
    scatter_nd_into(out, indices, updates, combine, bad_indices_policy)
    return out


def _inplace(combine: np.ufunc | None, x: Array, i: Array, v: Array) -> Array:
    require_rank(i, 1, "i")
    if not x.ndim or v.shape != i.shape + x.shape[1:]:
        raise _misfit(x, i, v)
    out = x.copy()
    # These ops wrap an index that is out of range.
    _write(out, 1, i % max(len(x), 1), v, combine)
    return out


for _name, _combine in {"Update": None, "Add": np.add, "Sub": np.subtract}.items():
    kernel(f"Inplace{_name}", shape=SAME)(partial(_inplace, _combine))
    kernel(f"TensorScatter{_name}", shape=SAME)(partial(_tensor_scatter, _combine, 2))
kernel("TensorScatterMin", shape=SAME)(partial(_tensor_scatter, np.minimum, 2))
kernel("TensorScatterMax", shape=SAME)(partial(_tensor_scatter, np.maximum, 2))
kernel("ScatterNdNonAliasingAdd", shape=SAME)(partial(_tensor_scatter, np.add, 1))
