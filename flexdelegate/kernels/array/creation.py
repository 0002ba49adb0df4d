"""Making a tensor from a shape and a value or two."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import int_list, loose_int_list, strict_int
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, sized_by
from flexdelegate.kernels.values import Array, Shape, Value, dtype_of, require_rank, strings, zeros
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.effects import Effect
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.shapes import axis_of, inserted
from flexdelegate.protos.dtypes import DType


def filled(dims: Shape | list[int], value: Array) -> Array:
    """A tensor, of a size that the model chose, in which every element is the scalar `value`."""
    out = np.empty(limits.checked_shape(dims, value.itemsize), value.dtype)
    out[...] = value
    return out


@kernel("Fill", shape=sized_by(0))
def fill(dims: Array, value: Array) -> Array:
    if value.shape not in ((), (1,)):
        raise InvalidArgumentError(f"value must be a scalar, but has shape {list(value.shape)}")
    return filled(loose_int_list(dims, "dims"), value.reshape(()))


@kernel("Empty", shape=sized_by(0), ignores=("init",), effects=Effect.MARKED)
def empty(shape: Array, *, dtype: DType) -> Array:
    return zeros(limits.checked_shape(int_list(shape, "shape"), dtype.dtype.itemsize), dtype.dtype)


@kernel("ZerosLike", shape=SAME)
def zeros_like(x: Value) -> Value:
    if not isinstance(x, np.ndarray):
        return x.zeros_like()
    if x.dtype.hasobject and dtype_of(x) is DType.VARIANT:
        return strings([item.zeros_like() for item in x.flat], x.shape)
    return zeros(x.shape, x.dtype)


@kernel("OnesLike", shape=SAME)
def ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


def _one_hot_shape(indices: Operand, depth: Operand, *_: Operand, axis: int) -> Dims:
    return inserted(indices.shape, axis_of(axis, indices.rank + 1), depth.element())


@kernel("OneHot", shape=_one_hot_shape)
def one_hot(indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int) -> Array:
    require_rank(on_value, 0, "on_value")
    require_rank(off_value, 0, "off_value")
    if not -1 <= axis <= indices.ndim:
        raise InvalidArgumentError(f"axis must be -1 or in [0, {indices.ndim}], but is {axis}")
    size, dim = strict_int(depth, "depth"), indices.ndim if axis == -1 else axis
    out = filled((*indices.shape[:dim], size, *indices.shape[dim:]), off_value)
    if out.size:
        inner = math.prod(indices.shape[dim:])
        ids = indices.ravel().astype(np.int64)
        (hot,) = (ids.view(np.uint64) < size).nonzero()
        starts = hot * size if inner == 1 else hot // inner * (inner * size) + hot % inner
        out.ravel()[starts + ids[hot] * inner] = on_value
    return out
