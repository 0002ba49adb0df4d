"""Picking elements or slices by index."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import check_indices, refuse_indices, require_min_rank, strict_int
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, Shape, Value, normalize_axis, zeros
from flexdelegate.ops.shapes import gathered, gathered_by_coordinates


def _take(params: Array, indices: Array, axis: int) -> Value:
    size = params.shape[axis]
    if not (params.size and indices.size):
        # With nothing to copy, TensorFlow does not look at the indices.
        shape = (*params.shape[:axis], *indices.shape, *params.shape[axis + 1 :])
        return np.empty(shape, params.dtype) if 0 in shape else refuse_indices(indices, size)
    if indices.item(indices.argmin()) < 0:
        refuse_indices(indices, size)
    if indices.size > size:
        limits.checked_shape((indices.size, params.size // size), params.itemsize)
    try:
        return params.take(indices, axis)
    except IndexError:
        refuse_indices(indices, size)


@kernel("Gather", shape=gathered, ignores=("validate_indices",))
def gather(params: Array, indices: Array) -> Value:
    require_min_rank(params, 1, "params")
    return _take(params, indices, 0)


@kernel("GatherV2", shape=gathered)
def gather_v2(params: Array, indices: Array, axis: Array | int, *, batch_dims: int = 0) -> Value:
    dim = normalize_axis(axis if isinstance(axis, int) else strict_int(axis, "axis"), params.ndim)
    if batch_dims == 0:
        return _take(params, indices, dim)
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not 0 <= batch <= min(dim, indices.ndim) or params.shape[:batch] != indices.shape[:batch]:
        raise InvalidArgumentError(
            f"batch_dims {batch_dims} does not suit axis {dim}, params of shape {list(params.shape)} "
            f"and indices of shape {list(indices.shape)}"
        )
    before, size, after = params.shape[:dim], params.shape[dim], params.shape[dim + 1 :]
    shape = limits.checked_shape((*before, *indices.shape[batch:], *after), params.itemsize)
    if 0 in shape:
        return np.empty(shape, params.dtype)
    check_indices(indices, size)
    batches, outer = math.prod(before[:batch]), math.prod(before)
    starts = np.arange(0, outer * size, size).reshape(batches, -1, 1)
    return params.reshape(outer * size, -1).take(starts + indices.reshape(batches, 1, -1), 0).reshape(shape)


def ignores_bad_indices(policy: str) -> bool:
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidArgumentError(f"bad_indices_policy must be DEFAULT, ERROR or IGNORE, not {policy!r}")
    return policy == "IGNORE"


def in_bounds(coordinates: Array, shape: Shape) -> Array:
    """Which rows of a matrix of coordinates lie within `shape`."""
    return np.logical_and.reduce((coordinates >= 0) & (coordinates < np.array(shape, np.int64)), 1)


def flat_positions(coordinates: Array, shape: Shape, name: str = "indices") -> Array:
    """The row-major position within `shape` of each row of a matrix of coordinates."""
    if not (shape and len(coordinates)):
        return np.zeros(len(coordinates), np.intp)
    try:
        return np.ravel_multi_index(tuple(coordinates.T), shape)  # type: ignore[return-value]
    except ValueError:
        outside = coordinates[~in_bounds(coordinates, shape)]
        if not len(outside):
            raise InvalidArgumentError(f"shape {list(shape)} has too many elements to index") from None
        raise InvalidArgumentError(f"{name} holds {outside[0].tolist()}, which is outside {list(shape)}") from None


@kernel("GatherNd", shape=gathered_by_coordinates)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    if not (params.ndim and indices.ndim) or indices.shape[-1] > params.ndim:
        raise InvalidArgumentError(f"indices of shape {list(indices.shape)} cannot index shape {list(params.shape)}")
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    indexed, rest = params.shape[:depth], params.shape[depth:]
    shape = indices.shape[:-1] + rest
    lenient = ignores_bad_indices(bad_indices_policy)
    if count == 0:
        return np.empty(shape, params.dtype)
    if params.size == 0:
        raise InvalidArgumentError(f"cannot gather from an empty tensor of shape {list(params.shape)}")
    rows, coordinates = params.reshape(-1, math.prod(rest)), indices.reshape(count, depth)
    if count > len(rows):
        limits.checked_shape(shape, params.itemsize)
    if not lenient:
        return rows.take(flat_positions(coordinates, indexed), 0).reshape(shape)
    out, good = zeros((count, rows.shape[1]), params.dtype), in_bounds(coordinates, indexed)
    out[good] = rows[flat_positions(coordinates[good], indexed)]
    return out.reshape(shape)
