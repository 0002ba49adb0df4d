"""One feature of a batch of records, as a dense, sparse or ragged tensor.

The batch is always explicit here; the ops that parse a single record take its dimension away afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import longest, sparse_layout, splits_of
from flexdelegate.kernels.text.batches import Batch, Irregular
from flexdelegate.kernels.text.elements import tensor
from flexdelegate.kernels.values import Array, Shape, zeros
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.example import Example

Message = Any

_FIELDS = {DType.STRING: "bytes_list", DType.FLOAT32: "float_list", DType.INT64: "int64_list"}
_FEWEST_FOR_BATCH = 24
_VALUES = {dtype: attrgetter(f"{field}.value") for dtype, field in _FIELDS.items()}


def parse_records(kind: Message, serialized: Array) -> list[Message]:
    try:
        return list(map(kind.FromString, serialized.ravel().tolist()))
    except (DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgumentError(f"a string is not a serialized {kind.DESCRIPTOR.name}: {error}") from None


def _field(key: str, dtype: DType) -> str:
    if dtype not in _FIELDS:
        raise InvalidArgumentError(f"feature {key!r} must be float32, int64 or string, not {dtype}")
    return _FIELDS[dtype]


class Examples:
    """Serialized Examples, from which features are taken a column at a time."""

    def __init__(self, serialized: Array) -> None:
        self._serialized, self._batch = serialized, None
        if serialized.size >= _FEWEST_FOR_BATCH:
            with suppress(Irregular):
                self._batch = Batch(serialized.ravel().tolist())
        if self._batch is None:
            self._maps = self._parsed()

    def _parsed(self) -> list[Message]:
        return [example.features.feature for example in parse_records(Example, self._serialized)]

    def column(self, key: str, dtype: DType) -> Column:
        if self._batch:
            try:
                return Column(key, *self._batch.column(key, _field(key, dtype), dtype.dtype))
            except Irregular:
                self._batch, self._maps = None, self._parsed()
        return Column.of(self._maps, key, dtype)


class Column:
    """The values of one feature in each of several records or steps."""

    def __init__(self, key: str, values: Array, lengths: Array, absent: list[int]) -> None:
        """`absent` are the rows that hold no list at all, as opposed to an empty one."""
        self.key, self.values, self.lengths, self.absent = key, values, lengths, absent

    @classmethod
    def of(cls, records: list[Message], key: str, dtype: DType) -> Column:
        """From the feature map of each record. Reading a missing key gives a feature that holds no list."""
        return cls.of_features(key, [record[key] for record in records], dtype)

    @classmethod
    def of_features(cls, key: str, features: Sequence[Message], dtype: DType) -> Column:
        wanted = _field(key, dtype)
        rows = [values[:] for values in map(_VALUES[dtype], features)]
        absent = []
        for row in [row for row, values in enumerate(rows) if not values]:
            if (field := features[row].WhichOneof("kind")) is None:
                absent.append(row)
            elif field != wanted:
                raise InvalidArgumentError(f"feature {key!r} holds a {field}, but is parsed as {dtype}")
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(key, tensor(list(chain.from_iterable(rows)), dtype.dtype), lengths, absent)

    def sparse(self, *outer: Array) -> tuple[Array, Array, Array]:
        """`outer` is the number of rows that belong to each record, if the rows are steps."""
        indices, shape = sparse_layout([*outer, self.lengths])
        return indices, self.values, shape

    def ragged(self, splits_dtype: DType) -> tuple[Array, Array]:
        return self.values, splits_of(self.lengths, splits_dtype.dtype)

    def dense(self, shape: Shape | None, default: Array | None = None) -> Array:
        """A row each. A first dimension of -1 is as long as the longest row needs, and `default` pads the others."""
        if shape is None or -1 in shape[1:]:
            raise InvalidArgumentError(f"only the first dimension of feature {self.key!r} may be unknown")
        if default is not None and shape[:1] == (-1,):
            return self._padded(shape[1:], default)
        size, count = math.prod(shape), len(self.lengths)
        full_shape = limits.checked_shape((count, *shape), self.values.itemsize)
        if default is not None and default.size and default.shape != shape:
            raise InvalidArgumentError(
                f"the default of feature {self.key!r} has shape {list(default.shape)}, not {list(shape)}"
            )
        if self.absent and size and (default is None or not default.size):
            raise InvalidArgumentError(f"feature {self.key!r} is required, but could not be found")
        is_full = self.lengths == size
        if np.count_nonzero(is_full) == count:
            return self.values.reshape(full_shape)
        if np.count_nonzero(is_full) + len(self.absent) != count:
            wrong = np.delete(self.lengths, [*self.absent, *is_full.nonzero()[0]])
            raise InvalidArgumentError(f"feature {self.key!r} has {wrong[0]} values, but shape {list(shape)}")
        dense = np.empty(full_shape, self.values.dtype)
        dense[...] = default
        dense[is_full] = self.values.reshape(-1, *shape)
        return dense

    def _padded(self, inner: Shape, padding: Array) -> Array:
        stride = math.prod(inner)
        if padding.size != 1:
            raise InvalidArgumentError(f"the padding of feature {self.key!r} must be one value")
        if not stride or (self.lengths % stride).any():
            raise InvalidArgumentError(f"the values of feature {self.key!r} do not fill rows of shape {list(inner)}")
        steps = self.values.reshape(-1, *inner)
        return pad_steps(steps, self.lengths // stride, padding.reshape(()))


def pad_steps(steps: Array, counts: Array, padding: Array | None = None) -> Array:
    """[batch, most steps, ...] from the steps of all the records, one after another."""
    most = longest(counts)
    padded = zeros(limits.checked_shape((len(counts), most, *steps.shape[1:]), steps.itemsize), steps.dtype)
    if padding is not None:
        padded[...] = padding
    padded[np.arange(most) < counts[:, None]] = steps
    return padded
