"""What flows between kernels.

A tensor is a NumPy array. Strings are object arrays of `bytes`. A scalar resource or variant is a bare `Resource` or
`Variant`, and a variant tensor of higher rank is an object array of them.
"""

from __future__ import annotations

from typing import Any, ClassVar, overload

import numpy as np
import numpy.typing as npt

from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.protos.dtypes import DType

Array = npt.NDArray[Any]
Shape = tuple[int, ...]


class Opaque:
    __slots__ = ()
    kind: ClassVar[DType]
    shape: Shape = ()

    def zeros_like(self) -> Opaque:
        raise UnimplementedError(f"a {type(self).__name__} has no zero")

    def add(self, other: Value) -> Opaque:
        raise UnimplementedError(f"a {type(self).__name__} cannot be added to")


class Resource(Opaque):
    """Mutable state, or a handle to it, that ops share."""

    __slots__ = ()
    kind = DType.RESOURCE


class Reference(Resource):
    """A variable, which a graph passes to ordinary ops as if it were its value."""

    __slots__ = ()

    def read(self) -> Value:
        raise NotImplementedError


class Variant(Opaque):
    """A value: an op that updates one returns another, and what older holders see stays as it was."""

    __slots__ = ()
    kind = DType.VARIANT


Value = Array | Opaque


def as_value(value: Any) -> Value:
    """The tensor for what a kernel returned, which may be a NumPy scalar or `bytes`."""
    if type(value) is np.ndarray or isinstance(value, Opaque):
        return value
    return np.array(value, object) if isinstance(value, bytes) else np.asarray(value)


def plain(value: Value) -> Array:
    """A value that must be an ordinary tensor."""
    if isinstance(value, Opaque):
        raise InvalidArgumentError(f"expected a tensor, but got a {type(value).__name__}")
    return value


@overload
def from_user(value: npt.ArrayLike) -> Array: ...
@overload
def from_user(value: Opaque) -> Opaque: ...
def from_user(value: Any) -> Value:
    """The tensor for what a caller passed, with text as UTF-8 and Python numbers typed as TensorFlow types them."""
    if (type(value) is np.ndarray and value.dtype.kind not in "OSU") or isinstance(value, Opaque):
        return value
    array = np.asarray(value)
    typed = isinstance(value, np.ndarray | np.generic)
    if array.dtype.kind in "OSU":
        items = array if typed else np.array(value, object)  # The S dtype would drop trailing NULs.
        return strings([s.encode() if isinstance(s, str) else s for s in items.ravel().tolist()], array.shape)
    if not typed and array.dtype == np.float64:
        return array.astype(np.float32)
    if not typed and array.dtype == np.int64 and (array == array.astype(np.int32)).all():
        return array.astype(np.int32)
    return array


def strings(items: list[Any], shape: Shape | None = None) -> Array:
    """A string tensor (or one of variants) from a flat list; a vector unless `shape` says otherwise."""
    array = np.empty(len(items), object)
    array[:] = items
    return array if shape is None else array.reshape(shape)


def dtype_of(value: Value) -> DType:
    if isinstance(value, Opaque):
        return value.kind
    if value.dtype.hasobject and value.size and isinstance(first := value.flat[0], Opaque):
        return first.kind
    return DType.of(value.dtype)


def zeros(shape: Shape, dtype: Any) -> Array:
    """Zeros, or empty strings."""
    return np.full(shape, b"", object) if np.dtype(dtype).hasobject else np.zeros(shape, dtype)


def scalar(value: Array, name: str) -> Any:
    """The Python value of an input that must hold exactly one element."""
    if value.size != 1:
        raise InvalidArgumentError(f"{name} must be a scalar, but has shape {list(value.shape)}")
    return value.item()


def normalize_axis(axis: Array | int, rank: int) -> int:
    index = axis if isinstance(axis, int) else scalar(np.asarray(axis), "axis")
    if not -rank <= index < rank:
        raise InvalidArgumentError(f"axis {index} is out of range for rank {rank}")
    return int(index % rank)


def require_rank(value: Array, rank: int, name: str) -> None:
    if value.ndim != rank:
        raise InvalidArgumentError(f"{name} must have rank {rank}, but has shape {list(value.shape)}")


def widened(x: Array) -> Array:
    """float16 and bfloat16 as float32, the type in which TensorFlow computes them; anything else as it is."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else x
