"""TensorFlow's DataType, and the NumPy dtype that holds each."""

from __future__ import annotations

from enum import IntEnum
from functools import cache, cached_property
from typing import Any

import numpy as np

from flexdelegate.errors import UnimplementedError


class DType(IntEnum):
    """NumPy takes a member wherever it takes a dtype, through the `dtype` attribute."""

    INVALID = 0
    FLOAT32 = 1
    FLOAT64 = 2
    INT32 = 3
    UINT8 = 4
    INT16 = 5
    INT8 = 6
    STRING = 7
    COMPLEX64 = 8
    INT64 = 9
    BOOL = 10
    QINT8 = 11
    QUINT8 = 12
    QINT32 = 13
    BFLOAT16 = 14
    QINT16 = 15
    QUINT16 = 16
    UINT16 = 17
    COMPLEX128 = 18
    FLOAT16 = 19
    RESOURCE = 20
    VARIANT = 21
    UINT32 = 22
    UINT64 = 23

    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    @property
    def proto_name(self) -> str:
        return {"float32": "float", "float64": "double", "float16": "half"}.get(str(self), str(self))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """Quantized types are their plain integers; strings, resources and variants are objects."""
        if self in (DType.STRING, DType.RESOURCE, DType.VARIANT):
            return np.dtype(object)
        if self is DType.BFLOAT16:
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        if self is DType.INVALID:
            raise UnimplementedError("a tensor has no dtype")
        return np.dtype(str(self).removeprefix("q"))

    @staticmethod
    def from_proto(number: int) -> DType:
        """A reference type counts as its base type."""
        try:
            return DType(number % 100)
        except ValueError:
            raise UnimplementedError(f"TensorFlow dtype number {number} is not supported") from None

    @staticmethod
    def of(dtype: Any) -> DType:
        """The member for a member, its name, or anything that NumPy takes as a dtype."""
        if isinstance(dtype, DType):
            return dtype
        if isinstance(dtype, str) and dtype.upper() in DType.__members__:
            return DType[dtype.upper()]
        return _of_numpy(np.dtype(dtype))


HANDLES = (DType.VARIANT, DType.RESOURCE)


@cache
def _of_numpy(dtype: np.dtype[Any]) -> DType:
    name = "STRING" if dtype.kind in "OSU" else dtype.name.upper()
    if name not in DType.__members__:
        raise UnimplementedError(f"TensorFlow has no dtype {dtype}")
    return DType[name]
