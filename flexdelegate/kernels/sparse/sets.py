"""Set operations, where each row along the last dimension of a dense or sparse tensor is a set."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.gather import flat_positions
from flexdelegate.kernels.array.searching import coordinates_of
from flexdelegate.kernels.array.unique import equal_runs
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.sparse.tensor import check_bounds, check_order, dense_shape
from flexdelegate.kernels.values import Array, Shape

Sparse = tuple[Array, Array, Array]

# Whether an element is kept when it is in neither set, only the first, only the second, or both.
_KEEPS = {
    "a-b": (False, True, False, False),
    "b-a": (False, False, True, False),
    "intersection": (False, False, False, True),
    "union": (False, True, True, True),
}


class _Sets(NamedTuple):
    """Elements, each with the row-major position of its set within `shape`."""

    owners: Array
    values: Array
    shape: Shape


def _outer(shape: Shape) -> Shape:
    if len(shape) < 2:
        raise InvalidArgumentError(f"a tensor of sets must have rank 2 or more, but has shape {list(shape)}")
    return shape[:-1]


def _dense(x: Array) -> _Sets:
    shape = _outer(x.shape)
    return _Sets(np.arange(x.size) // max(x.shape[-1], 1), x.ravel(), shape)


def _sparse(indices: Array, values: Array, shape: Array, validate: bool) -> _Sets:
    dims = dense_shape(indices, values, shape)
    outer = _outer(dims)
    check_bounds(indices, dims)
    if validate:
        check_order(indices)
    return _Sets(flat_positions(indices[:, :-1], outer), values, outer)


def _members(owners: Array, values: Array) -> tuple[Array, Array]:
    """`equal_runs` for the pairs of set and element."""
    # Strings and uint64 cannot share a matrix with int64, but their ranks can.
    keys = values if np.can_cast(values.dtype, np.int64) else np.unique(values, return_inverse=True)[1]
    return equal_runs(np.array([owners, keys], np.int64).T)


def _combine(a: _Sets, b: _Sets, operation: str) -> Sparse:
    if (keeps := _KEEPS.get(operation.lower())) is None:
        raise InvalidArgumentError(f"set_operation must be one of {', '.join(_KEEPS)}, not {operation!r}")
    if a.shape != b.shape:
        raise InvalidArgumentError(f"the sets are arranged in different shapes, {list(a.shape)} and {list(b.shape)}")
    owners, values = np.concatenate((a.owners, b.owners)), np.concatenate((a.values, b.values))
    order, starts = _members(owners, values)
    found_in = np.bitwise_or.reduceat((order >= len(a.values)) + 1, starts.nonzero()[0])
    chosen = order[starts][np.array(keeps)[found_in]]
    owners = owners[chosen].astype(np.int64, copy=False)
    places = np.arange(len(owners)) - owners.searchsorted(owners)
    indices = np.concatenate((coordinates_of(owners, a.shape), places[:, None]), 1)
    return indices, values[chosen], np.array([*a.shape, places.max(initial=-1) + 1], np.int64)


@kernel("DenseToDenseSetOperation", ignores=("validate_indices",))
def dense_to_dense(a: Array, b: Array, *, set_operation: str) -> Sparse:
    return _combine(_dense(a), _dense(b), set_operation)


@kernel("DenseToSparseSetOperation")
def dense_to_sparse(
    a: Array, indices: Array, values: Array, shape: Array, *, set_operation: str, validate_indices: bool
) -> Sparse:
    return _combine(_dense(a), _sparse(indices, values, shape, validate_indices), set_operation)


@kernel("SparseToSparseSetOperation")
def sparse_to_sparse(*parts: Array, set_operation: str, validate_indices: bool) -> Sparse:
    a, b = (_sparse(indices, values, shape, validate_indices) for indices, values, shape in (parts[:3], parts[3:]))
    return _combine(a, b, set_operation)


@kernel("SetSize", shape=given("shape"))
def set_size(indices: Array, values: Array, shape: Array, *, validate_indices: bool) -> Array:
    sets = _sparse(indices, values, shape, validate_indices)
    order, starts = _members(sets.owners, sets.values)
    out = np.zeros(limits.checked_shape(sets.shape, 4), np.int32)
    np.add.at(out.ravel(), sets.owners[order[starts]], np.int32(1))
    return out
