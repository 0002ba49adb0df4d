"""One feature of a batch of records, as a dense, sparse or ragged tensor.

The batch is always explicit here; the ops that parse a single record take its dimension away afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.rows import longest, sparse_layout, splits_of
from flexdelegate.kernels.text.elements import tensor
from flexdelegate.kernels.values import Array, Shape, zeros
from flexdelegate.protos.dtypes import DType

Message = Any

_FIELDS = {DType.STRING: "bytes_list", DType.FLOAT32: "float_list", DType.INT64: "int64_list"}
_VALUES = {dtype: attrgetter(f"{field}.value") for dtype, field in _FIELDS.items()}


def parse_records(kind: Message, serialized: Array) -> list[Message]:
    try:
        return list(map(kind.FromString, serialized.ravel().tolist()))
    except (DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgumentError(f"a string is not a serialized {kind.DESCRIPTOR.name}: {error}") from None


class Column:
    """The values of one feature in each of several records or steps."""

    def __init__(self, key: str, features: Sequence[Message], dtype: DType) -> None:
        if dtype not in _FIELDS:
            raise InvalidArgumentError(f"feature {key!r} must be float32, int64 or string, not {dtype}")
        self.key, self.dtype = key, dtype.dtype
        self.rows = [values[:] for values in map(_VALUES[dtype], features)]
        self.lengths = list(map(len, self.rows))
        self.absent = []
        """The rows that hold no list at all, as opposed to an empty one."""
        if 0 in self.lengths:
            for row in [row for row, length in enumerate(self.lengths) if not length]:
                if (field := features[row].WhichOneof("kind")) is None:
                    self.absent.append(row)
                elif field != _FIELDS[dtype]:
                    raise InvalidArgumentError(f"feature {key!r} holds a {field}, but is parsed as {dtype}")

    @classmethod
    def of(cls, records: list[Message], key: str, dtype: DType) -> Column:
        """From the feature map of each record. Reading a missing key gives a feature that holds no list."""
        return cls(key, [record[key] for record in records], dtype)

    def values(self) -> Array:
        return tensor(list(chain.from_iterable(self.rows)), self.dtype)

    def sparse(self, *outer: Array) -> tuple[Array, Array, Array]:
        """`outer` is the number of rows that belong to each record, if the rows are steps."""
        indices, shape = sparse_layout([*outer, np.array(self.lengths, np.int64)])
        return indices, self.values(), shape

    def ragged(self, splits_dtype: DType) -> tuple[Array, Array]:
        return self.values(), splits_of(self.lengths, splits_dtype.dtype)

    def dense(self, shape: Shape | None, default: Array | None = None) -> Array:
        """A row each. A first dimension of -1 is as long as the longest row needs, and `default` pads the others."""
        if shape is None or -1 in shape[1:]:
            raise InvalidArgumentError(f"only the first dimension of feature {self.key!r} may be unknown")
        if default is not None and shape[:1] == (-1,):
            return self._padded(shape[1:], default)
        size, count = math.prod(shape), len(self.rows)
        full_shape = limits.checked_shape((count, *shape), self.dtype.itemsize)
        if default is not None and default.size:
            if default.shape != shape:
                raise InvalidArgumentError(
                    f"the default of feature {self.key!r} has shape {list(default.shape)}, not {list(shape)}"
                )
            for row in self.absent:
                self.rows[row], self.lengths[row] = default.ravel().tolist(), size
        elif self.absent and size:
            raise InvalidArgumentError(f"feature {self.key!r} is required, but could not be found")
        if self.lengths.count(size) != count:
            wrong = next(length for length in self.lengths if length != size)
            raise InvalidArgumentError(f"feature {self.key!r} has {wrong} values, but shape {list(shape)}")
        return self.values().reshape(full_shape)

    def _padded(self, inner: Shape, padding: Array) -> Array:
        stride = math.prod(inner)
        if padding.size != 1:
            raise InvalidArgumentError(f"the padding of feature {self.key!r} must be one value")
        if not stride or any(length % stride for length in self.lengths):
            raise InvalidArgumentError(f"the values of feature {self.key!r} do not fill rows of shape {list(inner)}")
        steps = self.values().reshape(-1, *inner)
        return pad_steps(steps, np.array(self.lengths, np.int64) // stride, padding.reshape(()))


def pad_steps(steps: Array, counts: Array, padding: Array | None = None) -> Array:
    """[batch, most steps, ...] from the steps of all the records, one after another."""
    most = longest(counts)
    padded = zeros(limits.checked_shape((len(counts), most, *steps.shape[1:]), steps.itemsize), steps.dtype)
    if padding is not None:
        padded[...] = padding
    padded[np.arange(most) < counts[:, None]] = steps
    return padded
