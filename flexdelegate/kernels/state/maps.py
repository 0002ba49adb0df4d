"""TensorMap: a value that maps tensors to tensors."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from operator import itemgetter

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.state.elements import stacked
from flexdelegate.kernels.state.handles import held, require_dtype
from flexdelegate.kernels.values import Array, Value, Variant, as_value, dtype_of
from flexdelegate.protos.dtypes import DType

Item = tuple[Array, Value]


def _identity(key: Array) -> Hashable:
    return key.dtype, key.shape, tuple(key.ravel().tolist())


class TensorMap(Variant):
    """Successive maps share one history of changes, and each sees those up to its own version.

    So an update of the newest map copies nothing, and a loop that fills a map takes linear time.
    """

    __slots__ = ("_history", "_next", "_version", "size")

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._history: dict[Hashable, list[tuple[int, Item | None]]] = {
            _identity(item[0]): [(0, item)] for item in items
        }
        self._version, self.size = 0, len(self._history)
        self._next = iter([1])
        """The right to add to the history, which only the first update gets."""

    def _at(self, changes: list[tuple[int, Item | None]]) -> Item | None:
        seen = bisect_right(changes, self._version, key=itemgetter(0))
        return changes[seen - 1][1] if seen else None

    def get(self, key: Array) -> Item | None:
        return self._at(self._history.get(_identity(key), []))

    def require(self, key: Array) -> Value:
        if (item := self.get(key)) is None:
            raise InvalidArgumentError(f"the map has no key {key.tolist()!r}")
        return item[1]

    def items(self) -> Iterator[Item]:
        return filter(None, map(self._at, list(self._history.values())))

    def updated(self, key: Array, value: Value | None) -> TensorMap:
        """None erases the key."""
        version = next(self._next, None)
        # Starting afresh once the history has outgrown the map frees the values that were replaced.
        if version is None or version > 2 * self.size + 8:
            return TensorMap(self.items()).updated(key, value)
        result = TensorMap()
        others = self.size if self.get(key) is None else self.size - 1
        result.size = others if value is None else limits.checked_length(others + 1)
        result._history, result._version, result._next = self._history, version, iter([version + 1])
        self._history.setdefault(_identity(key), []).append((version, None if value is None else (key, value)))
        return result

    def zeros_like(self) -> TensorMap:
        return TensorMap()

    def add(self, other: Value) -> TensorMap:
        from flexdelegate.kernels.math.elementwise import add_n

        total = self
        for key, value in held(other, TensorMap).items():
            mine = self.get(key)
            total = total.updated(key, value if mine is None else as_value(add_n([mine[1], value])))
        return total


@kernel("EmptyTensorMap")
def empty_map() -> TensorMap:
    return TensorMap()


@kernel("TensorMapInsert")
def insert(handle: Value, key: Array, value: Value) -> TensorMap:
    return held(handle, TensorMap).updated(key, value)


@kernel("TensorMapErase", ignores=("value_dtype",))
def erase(handle: Value, key: Array) -> TensorMap:
    source = held(handle, TensorMap)
    source.require(key)
    return source.updated(key, None)


@kernel("TensorMapLookup")
def lookup(handle: Value, key: Array, *, value_dtype: DType) -> Value:
    value = held(handle, TensorMap).require(key)
    require_dtype(dtype_of(value), value_dtype, "the map")
    return value


@kernel("TensorMapHasKey")
def has_key(handle: Value, key: Array) -> bool:
    return held(handle, TensorMap).get(key) is not None


@kernel("TensorMapSize")
def map_size(handle: Value) -> np.int32:
    return np.int32(held(handle, TensorMap).size)


@kernel("TensorMapStackKeys")
def stack_keys(handle: Value, *, key_dtype: DType) -> Array:
    """In the order of insertion. TensorFlow's order changes from run to run."""
    keys = [key for key, _ in held(handle, TensorMap).items()]
    if not keys:
        raise InvalidArgumentError("an empty map has no keys to stack")
    for dtype in set(map(dtype_of, keys)):
        require_dtype(dtype, key_dtype, "the map")
    return stacked(keys)
