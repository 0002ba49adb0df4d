"""Taking a tensor apart into elements and putting it together, for arrays, queues, maps and datasets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.values import Array, Opaque, Shape, Value, dtype_of, plain, strings
from flexdelegate.protos.convert import PartialShape, fits
from flexdelegate.protos.dtypes import DType


def is_known(shape: PartialShape) -> TypeGuard[Shape]:
    return shape is not None and -1 not in shape


def merged(first: PartialShape, second: PartialShape) -> PartialShape:
    """What two descriptions of one shape say together."""
    if first is None or second is None:
        return second if first is None else first
    result = tuple(map(max, first, second))
    if not (fits(result, first) and fits(result, second)):
        raise InvalidArgumentError(f"shapes {shown(first)} and {shown(second)} are incompatible")
    return result


def shown(shape: PartialShape) -> str:
    return "unknown" if shape is None else str(list(shape))


def check_components(
    components: Sequence[Value], dtypes: Sequence[DType], shapes: Sequence[PartialShape], holder: str
) -> None:
    """Refuse an element whose tensors are not of the declared types and shapes."""
    if len(components) != len(dtypes):
        raise InvalidArgumentError(f"{holder} has {len(components)} components, not {len(dtypes)}")
    for index, (component, dtype) in enumerate(zip(components, dtypes)):
        if dtype_of(component).dtype != dtype.dtype:
            raise InvalidArgumentError(f"component {index} of {holder} is {dtype_of(component)}, not {dtype}")
    for index, (component, shape) in enumerate(zip(components, shapes)):
        if not fits(component.shape, shape):
            raise InvalidArgumentError(
                f"component {index} of {holder} has shape {shown(component.shape)}, not {shown(shape)}"
            )


def row_count(components: Sequence[Value]) -> int:
    """The first dimension, which the components must share."""
    sizes = {component.shape[:1] for component in components}
    if len(sizes) != 1 or () in sizes:
        shapes = ", ".join(shown(component.shape) for component in components)
        raise InvalidArgumentError(f"tensors of shapes {shapes} do not share a first dimension to be sliced along")
    return components[0].shape[0]


def rows(tensor: Array) -> Iterator[Value]:
    if tensor.ndim > 1 or dtype_of(tensor) is DType.VARIANT:
        return iter(tensor)
    return (tensor[index, ...] for index in range(len(tensor)))  # Plain iteration would give NumPy scalars.


def stacked(items: Sequence[Value]) -> Array:
    """One or more tensors of one shape, along a new first dimension."""
    first = items[0]
    if len(shapes := {item.shape for item in items}) > 1:
        one, other, *_ = sorted(shapes)
        raise InvalidArgumentError(f"cannot stack tensors of shapes {shown(one)} and {shown(other)}")
    if isinstance(first, Opaque):
        return strings(list(items))
    limits.checked_shape((len(items), *first.shape), first.itemsize)
    # np.array is quicker, but would keep scalar strings wrapped in their arrays.
    return np.stack([*map(plain, items)]) if first.dtype.hasobject else np.array(items, first.dtype)


def padded(items: Sequence[Value], shape: Shape, fill: Array) -> Array:
    """Tensors stacked after padding at the end to `shape`, where -1 is the largest size among them."""
    for item in items:
        if len(item.shape) != len(shape) or any(0 <= room < size for size, room in zip(item.shape, shape)):
            raise InvalidArgumentError(f"cannot pad a tensor of shape {shown(item.shape)} to {shown(shape)}")
    dims = [
        max((item.shape[axis] for item in items), default=0) if size < 0 else size for axis, size in enumerate(shape)
    ]
    result = np.full(limits.checked_shape((len(items), *dims), fill.itemsize), fill, fill.dtype)
    for index, item in enumerate(items):
        corner: Any = (index, *map(slice, item.shape), ...)
        result[corner] = item
    return result
