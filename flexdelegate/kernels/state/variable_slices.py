"""Ops that read or update part of a variable, in time that does not depend on the size of the rest."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import check_indices, int_list, require_min_rank
from flexdelegate.kernels.array.gather import gather_nd, gather_v2
from flexdelegate.kernels.array.scatter import scatter_nd_into, scatter_rows_into
from flexdelegate.kernels.array.slicing import strided_index
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.state.handles import held
from flexdelegate.kernels.state.variables import Variable
from flexdelegate.kernels.values import Array, Value, plain
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType


@kernel("ResourceGather", ignores=("validate_indices",), effects=Effect.READS_STATE)
def resource_gather(resource: Value, indices: Array, *, batch_dims: int, dtype: DType) -> Value:
    if batch_dims < 0:
        raise InvalidArgumentError(f"batch_dims must not be negative, but is {batch_dims}")
    variable = held(resource, Variable)
    with variable.lock:
        return gather_v2(plain(variable.peek(dtype)), indices, batch_dims, batch_dims=batch_dims)


@kernel("ResourceGatherNd", effects=Effect.READS_STATE)
def resource_gather_nd(resource: Value, indices: Array, *, dtype: DType) -> Array:
    variable = held(resource, Variable)
    with variable.lock:
        return gather_nd(plain(variable.peek(dtype)), indices)


def rounds(indices: Array) -> Iterator[Array | slice]:
    """Positions in a vector of indices: first where each index first occurs, then where it occurs again, and so on.

    Within a round no index repeats, so an update that depends on the one before can be vectorized.
    """
    order = indices.argsort(kind="stable")
    ranked = indices[order]
    repeats = ranked[1:] == ranked[:-1]
    if not repeats.any():
        yield slice(None)
        return
    places = np.arange(len(indices))
    occurrence = places - np.maximum.accumulate(np.where(np.append(False, repeats), 0, places))
    yield from np.split(order[occurrence.argsort(kind="stable")], np.bincount(occurrence).cumsum()[:-1])


def _divide_rows(target: Array, indices: Array, divisors: Array) -> None:
    """Integer division toward zero, for which NumPy has no ufunc."""
    from flexdelegate.kernels.math.elementwise import truncating_divide

    require_min_rank(target, 1, "the variable")
    check_indices(indices, len(target))
    shape = indices.shape + target.shape[1:]
    if divisors.ndim and divisors.shape != shape:
        raise InvalidArgumentError(f"updates have shape {list(divisors.shape)}, not {list(shape)}")
    if indices.size and not divisors.all():
        raise InvalidArgumentError("integer division by zero")
    flat, divisors = indices.ravel(), np.broadcast_to(divisors, shape).reshape(indices.size, *target.shape[1:])
    for chosen in rounds(flat):
        target[flat[chosen]] = truncating_divide(target[flat[chosen]], divisors[chosen])


def _scatter(combine: np.ufunc | None, resource: Value, indices: Array, updates: Array, *, dtype: DType) -> None:
    variable = held(resource, Variable)
    with variable.lock:
        if combine is np.divide and updates.dtype.kind in "iu":
            _divide_rows(variable.writable(dtype), indices, updates)
        else:
            scatter_rows_into(variable.writable(dtype), indices, updates, combine)


def _scatter_nd(
    combine: np.ufunc | None, resource: Value, indices: Array, updates: Array, *, T: DType, bad_indices_policy: str
) -> None:
    variable = held(resource, Variable)
    with variable.lock:
        scatter_nd_into(variable.writable(T), indices, updates, combine, bad_indices_policy)


_COMBINERS = {"Update": None, "Add": np.add, "Sub": np.subtract, "Min": np.minimum, "Max": np.maximum}
for _name, _combine in _COMBINERS.items():
    kernel(f"ResourceScatter{_name}", effects=Effect.WRITES_STATE)(partial(_scatter, _combine))
    kernel(f"ResourceScatterNd{_name}", effects=Effect.WRITES_STATE)(partial(_scatter_nd, _combine))
kernel("ResourceScatterMul", effects=Effect.WRITES_STATE)(partial(_scatter, np.multiply))
kernel("ResourceScatterDiv", effects=Effect.WRITES_STATE)(partial(_scatter, np.divide))


@kernel("ResourceStridedSliceAssign", effects=Effect.WRITES_STATE)
def strided_slice_assign(
    resource: Value,
    begin: Array,
    end: Array,
    strides: Array,
    value: Array,
    *,
    T: DType,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> None:
    index = strided_index(
        int_list(begin, "begin"),
        int_list(end, "end"),
        int_list(strides, "strides"),
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    variable = held(resource, Variable)
    with variable.lock:
        # With an ellipsis, even a single element comes as a view.
        part = variable.writable(T)[index if ... in index else (*index, ...)]
        if part.size:
            part[...] = value
