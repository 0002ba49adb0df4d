"""Slices: reading one, writing one, and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import int_list
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, sized_by
from flexdelegate.kernels.values import Array, Value, zeros
from flexdelegate.ops.shapes import sliced, strided

Index = tuple[Any, ...]


def strided_index(
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Index:
    """The NumPy index of a StridedSlice, whatever the input's shape: a slice, int, None or Ellipsis for each entry."""
    if not len(begin) == len(end) == len(strides):
        raise InvalidArgumentError(f"begin {begin}, end {end} and strides {strides} must have the same length")
    if ellipsis_mask & (ellipsis_mask - 1):
        raise InvalidArgumentError("a slice may have only one ellipsis")
    index: list[Any] = []
    bit = 1
    for start, stop, step in zip(begin, end, strides):
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif step == 0:
            raise InvalidArgumentError(f"strides {strides} holds a zero")
        elif not shrink_axis_mask & bit:
            index.append(slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
        elif step < 0:
            raise InvalidArgumentError("a dimension that is indexed away must have a positive stride")
        else:
            index.append(start)
        bit <<= 1
    return tuple(index)


def _pick(x: Array, begin: Array, end: Array, strides: Array, masks: tuple[int, ...]) -> tuple[Index, Value]:
    """The index of a strided slice, and that part of `x`."""
    if begin.ndim != 1 or end.ndim != 1 or strides.ndim != 1:
        shapes = [list(bound.shape) for bound in (begin, end, strides)]
        raise InvalidArgumentError(f"begin, end and strides must be vectors, but have shapes {shapes}")
    index = strided_index(
        begin.tolist(),
        end.tolist(),
        strides.tolist(),
        begin_mask=masks[0],
        end_mask=masks[1],
        ellipsis_mask=masks[2],
        new_axis_mask=masks[3],
        shrink_axis_mask=masks[4],
    )
    try:
        return index, x[index]
    except IndexError as error:
        raise InvalidArgumentError(f"cannot slice shape {list(x.shape)}: {error}") from None


@kernel("StridedSlice", shape=strided)
def strided_slice(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    return _pick(x, begin, end, strides, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask))[1]


@kernel("StridedSliceGrad", shape=sized_by(0))
def strided_slice_grad(
    shape: Array,
    begin: Array,
    end: Array,
    strides: Array,
    dy: Array,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Array:
    out = zeros(limits.checked_shape(int_list(shape, "shape"), dy.itemsize), dy.dtype)
    index, part = _pick(
        out, begin, end, strides, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    )
    if np.shape(part) != dy.shape:
        raise InvalidArgumentError(f"dy has shape {list(dy.shape)}, but the slice has {list(np.shape(part))}")
    out[index] = dy
    return out


@kernel("TensorStridedSliceUpdate", shape=SAME)
def tensor_strided_slice_update(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    value: Array,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Array:
    index, part = _pick(x, begin, end, strides, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask))
    shape = np.shape(part)
    if 0 in shape:
        return x
    if any(have not in (1, want) for have, want in zip(value.shape[::-1], shape[::-1] + (1,) * value.ndim)):
        raise InvalidArgumentError(f"cannot broadcast shape {list(value.shape)} to the slice's {list(shape)}")
    out = x.copy()
    out[index] = value if shape else value.reshape(())
    return out


@kernel("Slice", shape=sliced)
def slice_(x: Array, begin: Array, size: Array) -> Value:
    starts, sizes = int_list(begin, "begin", x.ndim), int_list(size, "size", x.ndim)
    index = []
    for start, count, limit in zip(starts, sizes, x.shape):
        stop = limit if count == -1 else start + count
        if not 0 <= start <= stop <= limit:
            raise InvalidArgumentError(f"a slice of size {sizes} at {starts} does not fit in shape {list(x.shape)}")
        index.append(slice(start, stop))
    return x[tuple(index)]
