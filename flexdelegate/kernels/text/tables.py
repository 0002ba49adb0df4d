"""The kinds of lookup table. Each keeps its entries in a dict, as the Python values that `tolist` gives."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError, KernelError, UnimplementedError
from flexdelegate.kernels.text.hashes import murmur_hashes
from flexdelegate.kernels.values import Array, Resource, Shape, Value, zeros
from flexdelegate.protos.dtypes import DType


class Table(Resource):
    """A mutable table from scalar keys to values of one shape."""

    key_shape: Shape = ()

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Shape = ()) -> None:
        self.dtypes = (key_dtype, value_dtype)
        self.key_dtype, self.value_dtype = key_dtype.dtype, value_dtype.dtype
        self.value_shape = value_shape
        self.entries: dict[Any, Any] = {}

    def find(self, keys: Array, default: Array) -> Array:
        items, shape = self._keys(keys), self._values_shape(keys)
        self._check_dtype(default, self.value_dtype, "default_value")
        if default.shape not in (self.value_shape, shape):
            raise InvalidArgumentError(
                f"default_value must have shape {list(self.value_shape)} or {list(shape)}, not {list(default.shape)}"
            )
        found = map(self.entries.get, items, self._defaults(default, len(items)))
        if self.value_shape:
            limits.checked_shape(shape, self.value_dtype.itemsize)
            return np.array(list(found), self.value_dtype).reshape(shape)
        return np.fromiter(found, self.value_dtype, len(items)).reshape(shape)

    def insert(self, keys: Array, values: Array) -> None:
        self.entries.update(self._pairs(keys, values))

    def remove(self, keys: Array) -> None:
        for key in self._keys(keys):
            self.entries.pop(key, None)

    def load(self, keys: Array, values: Array) -> None:
        self.entries = dict(self._pairs(keys, values))

    def export(self) -> tuple[Array, Array]:
        values = np.array(list(self.entries.values()), self.value_dtype)
        return np.array(list(self.entries), self.key_dtype), values.reshape(len(values), *self.value_shape)

    def _defaults(self, default: Array, count: int) -> Iterable[Any]:
        if default.shape == self.value_shape:
            return repeat(default.tolist())
        return default.reshape(count, *self.value_shape).tolist()

    def _keys(self, keys: Array) -> list[Any]:
        self._check_dtype(keys, self.key_dtype, "keys")
        return keys.ravel().tolist()

    def _values_shape(self, keys: Array) -> Shape:
        return keys.shape[: keys.ndim - len(self.key_shape)] + self.value_shape

    def _pairs(self, keys: Array, values: Array) -> list[tuple[Any, Any]]:
        items, shape = self._keys(keys), self._values_shape(keys)
        self._check_dtype(values, self.value_dtype, "values")
        if values.shape != shape:
            raise InvalidArgumentError(f"values must have shape {list(shape)}, not {list(values.shape)}")
        return list(zip(items, values.reshape(len(items), *self.value_shape).tolist()))

    @staticmethod
    def _check_dtype(x: Array, dtype: np.dtype[Any], name: str) -> None:
        if x.dtype != dtype:
            raise InvalidArgumentError(f"{name} must be {DType.of(dtype)} for this table, not {DType.of(x.dtype)}")


def table_of(handle: Value) -> Table:
    if not isinstance(handle, Table):
        raise InvalidArgumentError("the handle is not that of a table made by a Flex op")
    return handle


class StaticTable(Table):
    """A table that is filled once."""

    is_filled = False

    def find(self, keys: Array, default: Array) -> Array:
        self._require_filled()
        return super().find(keys, default)

    def insert(self, keys: Array, values: Array) -> None:
        raise UnimplementedError("a static hash table cannot be changed")

    def remove(self, keys: Array) -> None:
        raise UnimplementedError("a static hash table cannot be changed")

    def load(self, keys: Array, values: Array) -> None:
        if not keys.size:
            raise InvalidArgumentError("a static hash table cannot be initialized with no keys")
        if self.is_filled:  # Initializers may run again, and TensorFlow compares only the sizes.
            if keys.size != len(self.entries):
                raise InvalidArgumentError(f"the table already has {len(self.entries)} entries, not {keys.size}")
            return
        pairs = self._pairs(keys, values)
        entries = dict(pairs)
        if len(entries) < len(pairs):
            for key, value in pairs:
                if entries[key] is not value and entries[key] != value:
                    raise InvalidArgumentError(f"key {key!r} has two values: {value!r} and {entries[key]!r}")
        self.entries, self.is_filled = entries, True

    def export(self) -> tuple[Array, Array]:
        self._require_filled()
        return super().export()

    def _defaults(self, default: Array, count: int) -> Iterable[Any]:
        return repeat(default.item(0)) if count else ()

    def _require_filled(self) -> None:
        if not self.is_filled:
            raise KernelError("the table is not initialized")


class DenseTable(Table):
    """An open-addressed table, whose keys may be vectors.

    Export shows its buckets, so they are tracked as TensorFlow would fill them; lookups still go to the dict.
    """

    def __init__(
        self, empty: Array, deleted: Array, value_dtype: DType, value_shape: Shape, size: int, max_load: float
    ) -> None:
        super().__init__(DType.of(empty.dtype), value_dtype, value_shape)
        if empty.ndim > 1 or not empty.size or empty.shape != deleted.shape or np.array_equal(empty, deleted):
            raise InvalidArgumentError("empty_key and deleted_key must be different scalars or vectors of one shape")
        if len(value_shape) > 1 or not 0 < max_load < 1:
            raise InvalidArgumentError("value_shape must be a scalar or a vector, and max_load_factor in (0, 1)")
        self.key_shape = empty.shape
        self.empty, self.deleted = self._rows(empty)[0], self._rows(deleted)[0]
        self.max_load = max_load
        self._clear(size)

    def insert(self, keys: Array, values: Array) -> None:
        pairs = self._pairs(keys, values)
        size = self.size
        while len(self.entries) + len(pairs) > np.float32(size * self.max_load):
            size = limits.checked_length(size * 2)
        if size > self.size:
            old = [self.buckets[bucket] for bucket in sorted(self.bucket_of.values())]
            self._clear(size)
            self._place(old)
        self._place(pairs)

    def remove(self, keys: Array) -> None:
        for key in self._keys(keys):
            if key in self.entries:
                self.buckets[self.bucket_of.pop(key)] = (self.deleted, self.entries.pop(key))

    def load(self, keys: Array, values: Array) -> None:
        """Takes whole buckets, as `export` gave them."""
        self._check_dtype(keys, self.key_dtype, "keys")
        self._check_dtype(values, self.value_dtype, "values")
        size = len(keys) if keys.ndim else 0
        if (keys.shape, values.shape) != self._bucket_shapes(size):
            raise InvalidArgumentError(f"keys {list(keys.shape)} and values {list(values.shape)} are not buckets")
        self._clear(size)
        for bucket, (key, value) in enumerate(zip(self._rows(keys), values.reshape(size, *self.value_shape).tolist())):
            if key in self.entries:  # A second copy frees its bucket, so that probing always finds a free one.
                key = self.deleted
            if key != self.empty:
                self.buckets[bucket] = (key, value)
            if key not in (self.empty, self.deleted):
                self.bucket_of[key], self.entries[key] = bucket, value

    def export(self) -> tuple[Array, Array]:
        key_shape, value_shape = self._bucket_shapes(self.size)
        keys = np.empty(limits.checked_shape(key_shape, 8), self.key_dtype)
        keys[:] = np.array(self.empty, self.key_dtype)
        values = zeros(limits.checked_shape(value_shape, 8), self.value_dtype)
        if used := list(self.buckets):
            for array, items in zip((keys, values), zip(*self.buckets.values())):
                array[used] = np.array(items, array.dtype).reshape(len(used), array.shape[1])
        return keys, values

    def _bucket_shapes(self, size: int) -> tuple[Shape, Shape]:
        return (size, math.prod(self.key_shape)), (size, math.prod(self.value_shape))

    def _clear(self, size: int) -> None:
        if size < 4 or size & (size - 1):
            raise InvalidArgumentError(f"the number of buckets must be a power of 2 and at least 4, not {size}")
        self.size = size
        self.entries = {}
        self.buckets: dict[int, tuple[Any, Any]] = {}
        self.bucket_of: dict[Any, int] = {}

    def _place(self, pairs: list[tuple[Any, Any]]) -> None:
        for (key, value), bucket in zip(pairs, self._hashes([key for key, _ in pairs])):
            if key not in self.bucket_of:
                step = 0
                while (held := self.buckets.get(bucket % self.size)) and held[0] != self.deleted:
                    step += 1
                    bucket += step
                self.bucket_of[key] = bucket % self.size
            self.buckets[self.bucket_of[key]], self.entries[key] = (key, value), value

    def _hashes(self, keys: list[Any]) -> list[int]:
        parts = np.array(keys, self.key_dtype).ravel()
        hashes = murmur_hashes(parts.tolist()) if parts.dtype.hasobject else parts.astype(np.uint64)
        if (width := math.prod(self.key_shape)) == 1:
            return hashes.tolist()
        combined = np.zeros(len(keys), np.uint64)
        for part in hashes.reshape(-1, width).T:
            combined ^= part + 0x9E3779B97F4A7800 + (combined << 10) + (combined >> 4)
        return combined.tolist()

    def _rows(self, keys: Array) -> list[Any]:
        return [*map(tuple, keys.reshape(-1, *self.key_shape).tolist())] if self.key_shape else keys.ravel().tolist()

    def _keys(self, keys: Array) -> list[Any]:
        self._check_dtype(keys, self.key_dtype, "keys")
        if self.key_shape and keys.shape[-1:] != self.key_shape:
            raise InvalidArgumentError(f"keys {list(keys.shape)} must end in the key shape {list(self.key_shape)}")
        rows = self._rows(keys)
        if self.empty in rows or self.deleted in rows:
            raise InvalidArgumentError("empty_key and deleted_key cannot be used as keys")
        return rows

    def _defaults(self, default: Array, count: int) -> Iterable[Any]:
        return repeat(default.reshape(-1, *self.value_shape)[:1].tolist()[0]) if default.size else repeat([])
