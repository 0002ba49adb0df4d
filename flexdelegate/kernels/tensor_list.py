"""TensorList ops. A list is a value, so an update makes a new one; it shares all but a few nodes with the old."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR
from flexdelegate.kernels.state import elements
from flexdelegate.kernels.state.elements import merged, stacked
from flexdelegate.kernels.values import (
    Array,
    Opaque,
    Value,
    Variant,
    as_value,
    plain,
    require_rank,
    scalar,
    strings,
    zeros,
)
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand, known, require
from flexdelegate.ops.shapes import from_partial
from flexdelegate.protos.convert import PartialShape
from flexdelegate.protos.dtypes import DType

_BITS = 6
_WIDTH = 1 << _BITS
_BLANK = (None,) * _WIDTH


class TensorList(Variant):
    """Elements sit in a tree of tuples, 64 wide, so an update copies one path. None is an unset element or subtree."""

    __slots__ = ("_root", "_shift", "element_dtype", "element_shape", "length", "max_length")

    def __init__(
        self, dtype: DType, shape: PartialShape, items: Sequence[Value | None] = (), max_length: int = -1
    ) -> None:
        self.element_dtype, self.element_shape, self.max_length, self.length = dtype, shape, max_length, len(items)
        level: tuple[Any, ...] = tuple(items)
        self._shift = 0
        while len(level) > _WIDTH:
            level = tuple((level[i : i + _WIDTH] + _BLANK)[:_WIDTH] for i in range(0, len(level), _WIDTH))
            self._shift += _BITS
        self._root: Any = (level + _BLANK)[:_WIDTH]

    def with_items(self, items: Sequence[Value | None]) -> TensorList:
        return TensorList(self.element_dtype, self.element_shape, items, self.max_length)

    def grown(self, length: int) -> TensorList:
        """A copy with unset elements added, up to `length`."""
        new = object.__new__(TensorList)
        new.element_dtype, new.element_shape, new.max_length = self.element_dtype, self.element_shape, self.max_length
        new.length, new._root, new._shift = limits.checked_length(length), self._root, self._shift
        while length > _WIDTH << new._shift:
            new._root, new._shift = (new._root, *_BLANK[1:]), new._shift + _BITS
        return new

    def with_item(self, index: int, item: Value | None) -> TensorList:
        new = self.grown(max(self.length, index + 1))
        new._root = _updated(new._root, new._shift, index, item)
        return new

    def get(self, index: int) -> Value:
        if not 0 <= index < self.length:
            raise InvalidArgumentError(f"index {index} is outside a list of {self.length} elements")
        node = self._root
        for shift in range(self._shift, -1, -_BITS):
            if (node := node[(index >> shift) % _WIDTH]) is None:
                break
        return node

    def items(self) -> list[Value]:
        nodes: Iterator[Any] = iter(self._root)
        for _ in range(0, self._shift, _BITS):
            nodes = chain.from_iterable(node or _BLANK for node in nodes)
        return list(islice(nodes, self.length))

    def zeros_like(self) -> TensorList:
        def blank(item: Value) -> Value:
            return item.zeros_like() if isinstance(item, Opaque) else zeros(item.shape, item.dtype)

        return self.with_items([None if item is None else blank(item) for item in self.items()])

    def add(self, other: Value) -> TensorList:
        other = _as_list(other, self.element_dtype)
        if self.length != other.length:
            raise InvalidArgumentError(f"cannot add lists of {self.length} and {other.length} elements")
        shape = merged(self.element_shape, other.element_shape)
        return TensorList(self.element_dtype, shape, [_sum(a, b) for a, b in zip(self.items(), other.items())])


def _updated(node: Any, shift: int, index: int, item: Value | None) -> tuple[Any, ...]:
    children = list(node or _BLANK)
    slot = (index >> shift) % _WIDTH
    children[slot] = _updated(children[slot], shift - _BITS, index, item) if shift else item
    return tuple(children)


def _sum(a: Value, b: Value) -> Value:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, Opaque):
        return a.add(b)
    if a.shape != b.shape:
        raise InvalidArgumentError(f"cannot add elements of shapes {list(a.shape)} and {list(b.shape)}")
    return as_value(a + b)


def _as_list(value: Value, dtype: DType | None = None) -> TensorList:
    if type(value) is not TensorList:
        raise InvalidArgumentError(f"the input is a {type(value).__name__}, not a tensor list")
    if dtype is not None and dtype is not value.element_dtype:
        raise InvalidArgumentError(f"the list holds {value.element_dtype}, but the op asks for {dtype}")
    return value


def partial_shape(shape: Array) -> PartialShape:
    """A shape argument: the scalar -1 is an unknown rank."""
    dims = shape.tolist()
    if dims == -1:
        return None
    if shape.ndim != 1 or min(dims, default=0) < -1:
        raise InvalidArgumentError(f"{dims} is not a shape")
    return tuple(dims)


def _blank(shape: PartialShape, dtype: DType) -> Value:
    """What an unset element reads as."""
    if shape is None or -1 in shape:
        raise InvalidArgumentError(f"an element is unset, and its shape {shape} is not fully known")
    if dtype is DType.VARIANT:
        return TensorList(DType.INVALID, None)
    return zeros(limits.checked_shape(shape, dtype.dtype.itemsize), dtype)


def _refined(shape: PartialShape, items: Iterable[Value]) -> PartialShape:
    for found in {item.shape for item in items if item is not None}:
        shape = merged(shape, found)
    return shape


def _stacked(source: TensorList, items: list[Value], element_shape: Array) -> Array:
    shape = _refined(merged(source.element_shape, partial_shape(element_shape)), items)
    dtype = source.element_dtype
    if not items or any(item is None for item in items):
        blank = _blank(shape, dtype)
        items = [blank if item is None else item for item in items]
    return stacked(items) if items else zeros((0, *(shape or ())), dtype)


def _rows(tensor: Array) -> list[Value]:
    if tensor.ndim == 0:
        raise InvalidArgumentError("the tensor must have at least rank 1")
    limits.checked_length(len(tensor))
    return list(elements.rows(tensor))


def _count(value: Array, name: str) -> int:
    if (count := scalar(value, name)) < 0:
        raise InvalidArgumentError(f"{name} is negative: {count}")
    return count


@kernel("EmptyTensorList", shape=SCALAR)
def empty(element_shape: Array, max_num_elements: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, partial_shape(element_shape), (), scalar(max_num_elements, "max_num_elements"))


@kernel("TensorListReserve", shape=SCALAR)
def reserve(element_shape: Array, num_elements: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, partial_shape(element_shape)).grown(_count(num_elements, "num_elements"))


@kernel("TensorListFromTensor", shape=SCALAR)
def from_tensor(tensor: Array, element_shape: Array, *, element_dtype: DType) -> TensorList:
    rows, shape = _rows(tensor), partial_shape(element_shape)
    merged(shape, tensor.shape[1:])
    return TensorList(element_dtype, shape, rows)


@kernel("TensorListLength", shape=SCALAR)
def length(source: Value) -> np.int32:
    return np.int32(_as_list(source).length)


@kernel("TensorListElementShape")
def declared_shape(source: Value, *, shape_type: DType) -> Array:
    shape = _as_list(source).element_shape
    return np.array(-1 if shape is None else shape, shape_type)


@kernel("TensorListSetItem", shape=SCALAR)
def set_item(
    source: Value, index: Array, item: Value, *, element_dtype: DType, resize_if_index_out_of_bounds: bool
) -> TensorList:
    source, position = _as_list(source, element_dtype), _count(index, "index")
    if position >= source.length and not resize_if_index_out_of_bounds:
        raise InvalidArgumentError(f"index {position} is outside a list of {source.length} elements")
    merged(source.element_shape, item.shape)
    return source.with_item(position, item)


def _item_shape(*inputs: Operand) -> Dims:
    """The last input is `element_shape`. Only its rank is relied on, as an element that is set is not held to it."""
    return (None,) * known(inputs[-1].of_rank(1))[0]


@kernel("TensorListGetItem", shape=_item_shape)
def get_item(source: Value, index: Array, element_shape: Array, *, element_dtype: DType) -> Value:
    source = _as_list(source, element_dtype)
    if (item := source.get(scalar(index, "index"))) is not None:
        return item
    shape = merged(source.element_shape, partial_shape(element_shape))
    return _blank(_refined(shape, source.items()) if shape is None or -1 in shape else shape, element_dtype)


@kernel("TensorListPushBack", shape=SCALAR)
def push_back(source: Value, item: Value, *, element_dtype: DType) -> TensorList:
    source = _as_list(source, element_dtype)
    if 0 <= source.max_length <= source.length:
        raise InvalidArgumentError(f"the list is full, at {source.max_length} elements")
    merged(source.element_shape, item.shape)
    return source.with_item(source.length, item)


@kernel("TensorListPopBack", shape=lambda source, element_shape: [(), _item_shape(element_shape)])
def pop_back(source: Value, element_shape: Array, *, element_dtype: DType) -> tuple[TensorList, Value]:
    source = _as_list(source, element_dtype)
    if not source.length:
        raise InvalidArgumentError("cannot pop from an empty list")
    if (item := source.get(source.length - 1)) is None:
        item = _blank(merged(source.element_shape, partial_shape(element_shape)), element_dtype)
    rest = source.with_item(source.length - 1, None)
    rest.length -= 1
    return rest, item


def _stack_shape(source: Operand, element_shape: Operand, *, num_elements: int) -> Dims:
    require(element_shape.rank == 1)
    return from_partial((num_elements, *element_shape.elements()))


@kernel("TensorListStack", shape=_stack_shape)
def stack(source: Value, element_shape: Array, *, element_dtype: DType, num_elements: int) -> Array:
    source = _as_list(source, element_dtype)
    if num_elements not in (-1, source.length):
        raise InvalidArgumentError(f"expected a list of {num_elements} elements, but it has {source.length}")
    return _stacked(source, source.items(), element_shape)


@kernel("TensorListGather")
def gather(source: Value, indices: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    source = _as_list(source, element_dtype)
    return _stacked(source, [source.get(index) for index in indices.ravel().tolist()], element_shape)


@kernel("TensorListResize")
def resize(source: Value, size: Array) -> TensorList:
    source, count = _as_list(source), _count(size, "size")
    return source.grown(count) if count >= source.length else source.with_items(source.items()[:count])


@kernel("TensorListScatterIntoExistingList")
def scatter_into(source: Value, tensor: Array, indices: Array, *, element_dtype: DType) -> TensorList:
    source, rows = _as_list(source, element_dtype), _rows(tensor)
    require_rank(indices, 1, "indices")
    if len(indices) != len(rows) or indices.min(initial=0) < 0:
        raise InvalidArgumentError(f"indices {indices.tolist()} do not place {len(rows)} rows in a list")
    items = source.grown(max(source.length, int(indices.max(initial=-1)) + 1)).items()
    for index, row in zip(indices.tolist(), rows):
        items[index] = row
    return source.with_items(items)


@kernel("TensorListScatter", "TensorListScatterV2")
def scatter(
    tensor: Array, indices: Array, element_shape: Array, num_elements: Array | None = None, *, element_dtype: DType
) -> TensorList:
    count = -1 if num_elements is None else scalar(num_elements, "num_elements")
    if count < -1 or (count >= 0 and indices.max(initial=-1) >= count):
        raise InvalidArgumentError(f"indices {indices.tolist()} do not fit a list of {count} elements")
    blank = TensorList(element_dtype, partial_shape(element_shape)).grown(max(count, 0))
    return scatter_into(blank, tensor, indices, element_dtype=element_dtype)


@kernel("TensorListSplit")
def split(tensor: Array, element_shape: Array, lengths: Array, *, element_dtype: DType) -> TensorList:
    require_rank(lengths, 1, "lengths")
    if tensor.ndim == 0 or lengths.min(initial=0) < 0 or lengths.sum() != len(tensor):
        raise InvalidArgumentError(f"lengths {lengths.tolist()} do not divide a tensor of shape {list(tensor.shape)}")
    shape = partial_shape(element_shape)
    merged(shape and (-1, *shape[1:]), (-1, *tensor.shape[1:]))
    return TensorList(element_dtype, shape, np.split(tensor, np.cumsum(lengths))[:-1])


@kernel("TensorListConcatV2")
def concat_v2(source: Value, element_shape: Array, leading_dims: Array, *, element_dtype: DType) -> tuple[Array, Array]:
    return _concat(_as_list(source, element_dtype), partial_shape(element_shape), leading_dims.ravel().tolist())


@kernel("TensorListConcat")
def concat(source: Value, *, element_dtype: DType, element_shape: PartialShape) -> tuple[Array, Array]:
    return _concat(_as_list(source, element_dtype), element_shape, [])


def _concat(source: TensorList, shape: PartialShape, leading_dims: list[int]) -> tuple[Array, Array]:
    items, dtype = source.items(), source.element_dtype
    shapes = [source.element_shape, shape, *{item.shape for item in items if item is not None}]
    if () in shapes:
        raise InvalidArgumentError("scalar elements cannot be concatenated")
    trailing = None
    for found in shapes:
        trailing = merged(trailing, found and found[1:])
    firsts = {found[0] for found in shapes[2:] if found}
    # An unset element is as long as `leading_dims` says, or else as the list declares or all the set ones are.
    common = max(min(firsts) if len(firsts) == 1 else -1, source.element_shape[0] if source.element_shape else -1)
    for i, item in enumerate(items):
        if item is None:
            first = leading_dims[i] if i < len(leading_dims) else common
            items[i] = _blank(None if trailing is None else (first, *trailing), dtype)
    parts = items or [_blank(None if trailing is None else (0, *trailing), dtype)]
    return np.concatenate([*map(plain, parts)]), np.array([item.shape[0] for item in items], np.int64)


@kernel("TensorListConcatLists")
def concat_lists(a: Value, b: Value, *, element_dtype: DType) -> Value:
    def joined(left: Value, right: Value) -> TensorList:
        left, right = _as_list(left, element_dtype), _as_list(right, element_dtype)
        merged(left.element_shape, right.element_shape)
        limits.checked_length(left.length + right.length)
        return left.with_items(left.items() + right.items())

    if a.shape != b.shape:
        raise InvalidArgumentError(f"the inputs have shapes {list(a.shape)} and {list(b.shape)}")
    return strings([*map(joined, plain(a).flat, plain(b).flat)], a.shape) if a.shape else joined(a, b)


@kernel("TensorListPushBackBatch")
def push_back_batch(lists: Array, tensor: Array, *, element_dtype: DType) -> Array:
    rows = _rows(tensor)
    if lists.shape != (len(rows),):
        raise InvalidArgumentError(f"lists of shape {list(lists.shape)} cannot take {len(rows)} rows")
    return strings([push_back(source, row, element_dtype=element_dtype) for source, row in zip(lists, rows)])
