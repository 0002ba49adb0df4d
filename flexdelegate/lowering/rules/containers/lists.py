"""A tensor list becomes a buffer with a row for each element, and a length."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from flexdelegate.lowering.build import row_ops
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.build.virtual import Virtual
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers.guards import at_least, fitted
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dims, firmest, is_known
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor


@dataclass(eq=False)
class ListValue(Virtual):
    dtype: str
    declared: Dims | None
    """The element shape that the list was made with; None is an unknown rank or size."""
    length: Tensor
    buffer: Tensor | None = None
    """None until the element shape is known. Unset elements are zeros."""
    has_spare_rows: bool = False
    """The buffer may be longer than the list."""
    has_stale_rows: bool = False
    """The spare rows may hold elements that were popped."""
    is_unproven: bool = False
    """The elements could not be shown to have one shape. Stacking them is still right, as that demands one."""
    stretches: bool = False
    """Some sizes of the buffer are 1 until the first element is stored."""
    declares_all: bool = False
    """`declared` is all that the list was made with: no size in it was left to run time."""
    capacity: Tensor | None = None
    """The most elements that pushes may give it, or -1."""
    loops_at_birth: int = 0
    """How many loops lie round the op that gave it a capacity."""
    may_overflow: bool = False
    """A loop has pushed onto it since its length was last held to the capacity."""

    def parts(self) -> list[Tensor]:
        return [self.length, self.buffer] if self.buffer else [self.length]

    def with_parts(self, parts: list[Tensor]) -> ListValue:
        return replace(self, length=parts[0], buffer=parts[1] if self.buffer else None)

    def adapted(self, b: Builder, other: ListValue) -> ListValue:
        if self.dtype != other.dtype:
            raise Declined("control flow merges lists of two dtypes")
        if self.capacity is not other.capacity:
            raise Declined("control flow merges lists of two capacities")
        new = self
        if other.buffer and not self.buffer:
            shape = b.shape(other.buffer)[1:]
            sizes = tuple(dim if b.can_compute(dim) else 1 for dim in shape)
            new = replace(self.with_buffer(b, sizes), stretches=sizes != shape, is_unproven=sizes != shape)
        flags = [flag for flag in _FLAGS if getattr(other, flag) and not getattr(new, flag)]
        if new.buffer and other.buffer and b.rank(new.buffer) != b.rank(other.buffer):
            raise Declined("its elements differ in rank")
        differs = new.declared != other.declared or not other.declares_all
        if differs and (new.declares_all or new.declared not in (None, other.declared)):
            new = replace(new, declared=new.declared if new.declared == other.declared else None, declares_all=False)
        return replace(new, **dict.fromkeys(flags, True)) if flags else new  # type: ignore[arg-type]

    def after_loop(self, b: Builder) -> ListValue:
        if not (self.may_overflow and self.capacity):
            return self
        fits = b.op("LOGICAL_OR", b.op("LESS_EQUAL", self.length, self.capacity), b.op("EQUAL", self.capacity, -1))
        length = row_ops.guarded(b, self.length, fits)
        # The length now depends on the check, and whatever reads the buffer on the length.
        new = replace(self, length=length, may_overflow=False, has_spare_rows=True)
        new.origins = self.origins
        return new

    def with_buffer(self, b: Builder, *hints: Dims | None) -> ListValue:
        if self.buffer:
            return self
        shape = _merged(self.declared, *hints)
        if shape is None or not all(map(b.can_compute, shape)):
            raise Declined("an element may be read before its shape is known")
        row_ops.check_rows(b, self.dtype, len(shape) + 1)
        return replace(self, buffer=b.zeros([*b.sizes(self.length), *shape], self.dtype))

    def elements(self, b: Builder, hint: Dims | None) -> Tensor:
        """All the rows that count."""
        buffer = self.with_buffer(b, hint).buffer
        assert buffer
        if not self.stretches:
            _merged(hint, b.shape(buffer)[1:])
        return b.narrow(buffer, 0, 0, b.sizes(self.length)[0]) if self.has_spare_rows else buffer

    def row(self, b: Builder, index: Tensor, hint: Dims | None) -> Tensor:
        if self.is_unproven:
            raise Declined("its elements may differ in shape; a full element_shape, or --shape, would settle it")
        buffer = self.with_buffer(b, hint).buffer
        assert buffer
        index = row_ops.scalar(b, index)
        return b.gather(buffer, row_ops.checked_index(b, index, self.length) if self.has_spare_rows else index)

    def holding(self, b: Builder, shape: Dims) -> ListValue:
        """This list, with a buffer that takes elements of this shape."""
        if not self.buffer:
            new = self.with_buffer(b, shape)
            assert new.buffer
            return replace(new, is_unproven=new.is_unproven or not new._fits(b, shape))
        if len(shape) + 1 != b.rank(self.buffer):
            raise Declined("its elements differ in rank")
        if self.stretches:
            wide = [b.shape(self.buffer)[0], *shape]
            return replace(self, buffer=b.broadcast_to(self.buffer, wide) if wide[0] else b.zeros(wide, self.dtype))
        if any(x != y and is_known(x) and is_known(y) for x, y in zip(shape, b.shape(self.buffer)[1:])):
            raise Declined("its elements differ in shape")
        return self if self._fits(b, shape) else replace(self, is_unproven=True)

    def _fits(self, b: Builder, shape: Dims) -> bool:
        """TensorFlow itself refuses an element that departs from a declared size."""
        assert self.buffer
        declared = self.declared or (None,) * len(shape)
        return all(x == y or z is not None for x, y, z in zip(shape, b.shape(self.buffer)[1:], declared))

    def stored(self, b: Builder, index: Tensor, item: Tensor, may_grow: bool) -> ListValue:
        if item.dtype != self.dtype:
            raise Declined(f"it stores {item.dtype} in a list of {self.dtype}")
        _merged(self.declared, b.shape(item))
        rows_now = b.shape(self.buffer) if self.buffer and not (self.has_spare_rows or self.stretches) else ()
        if rows_now[:1] == (1,) and b.size(index) == 0 and len(rows_now) == b.rank(item) + 1:
            # The only element is replaced, so there is no other whose shape it must share.
            return replace(self, buffer=b.expand(item, 0))
        new, index = self.holding(b, b.shape(item)), row_ops.scalar(b, index)
        assert new.buffer
        if may_grow:
            count = b.op("ADD", index, 1)
            if new.has_stale_rows and index is not new.length:
                raise Declined("it grows a list from which elements were popped")
            length = count if index is new.length else b.op("MAXIMUM", new.length, count)
            new = replace(new, buffer=row_ops.grow(b, new.buffer, count), length=length)
            assert new.buffer
            new.has_spare_rows = b.shape(new.buffer)[0] != b.size(length)
        elif new.has_spare_rows:
            index = row_ops.checked_index(b, index, new.length)
        assert new.buffer
        return replace(new, buffer=row_ops.set_row(b, new.buffer, index, item))


_FLAGS = ("has_spare_rows", "has_stale_rows", "is_unproven", "stretches", "may_overflow")
_LIST = (ListValue,)


def _merged(*shapes: Dims | None) -> Dims | None:
    known = [shape for shape in shapes if shape is not None]
    if len({len(shape) for shape in known}) > 1:
        raise Declined("its element shapes differ in rank")
    columns = [[dim for dim in column if dim is not None] for column in zip(*known)]
    if any(len(set(filter(is_known, column))) > 1 for column in columns):
        raise Declined("its element shapes disagree")
    return tuple(firmest(column[::-1]) if column else None for column in columns) if known else None


def element_shape(b: Builder, shape: Tensor) -> Dims | None:
    """What a shape argument tells for certain."""
    if not shape.is_static:
        return None
    sizes = b.elements(shape)
    is_negative = any(is_known(size) and size < -1 for size in sizes)
    if is_negative or b.rank(shape) > 1 or (shape.shape == () and sizes not in ([-1], [None])):
        raise Declined("its element_shape is not a shape")
    return tuple(None if size == -1 else size for size in sizes) if shape.shape else None


def _declared_by(b: Builder, shape: Tensor, new: ListValue) -> ListValue:
    return replace(new, declares_all=shape.is_static and None not in b.elements(shape))


def as_list(value: Any, dtype: DType | None = None) -> ListValue:
    if not isinstance(value, ListValue):
        raise Declined("its list stays with the delegate")
    if dtype is not None and str(dtype) != value.dtype:
        raise Declined(f"it asks for {dtype} from a list of {value.dtype}")
    return value


def new_list(b: Builder, dtype: str, declared: Dims | None, length: Size) -> ListValue:
    row_ops.check_rows(b, dtype, 0)
    if is_known(length := b.size(length)) and length < 0:
        raise Declined("its length is negative")
    return ListValue(dtype, declared, row_ops.scalar(b, length))


def from_rows(b: Builder, tensor: Tensor, declared: Dims | None) -> ListValue:
    row_ops.check_rows(b, tensor.dtype, len(b.shape(tensor, min_rank=1)))
    _merged(declared, b.shape(tensor)[1:])
    return ListValue(tensor.dtype, declared, row_ops.scalar(b, b.shape(tensor)[0]), tensor)


def gathered(b: Builder, source: ListValue, indices: Tensor, hint: Dims | None) -> Tensor:
    if source.is_unproven:
        raise Declined("its elements may differ in shape; a full element_shape, or --shape, would settle it")
    return b.gather(source.elements(b, hint), b.reshape(indices, [-1]) if b.rank(indices) != 1 else indices)


def scattered(b: Builder, source: ListValue, tensor: Tensor, indices: Tensor, may_grow: bool) -> ListValue:
    count, counting = b.shape(tensor, min_rank=1)[0], b.producer(indices, "RANGE")
    in_order = counting and [b.size(x) for x in counting.inputs[::2]] == [0, 1] and indices.shape == (count,)
    if is_known(count) and (known := b.value(indices)) is not None:
        in_order = known.tolist() == list(range(count))
    if in_order and not source.buffer and b.sizes(source.length)[0] in ((count, 0) if may_grow else (count,)):
        return from_rows(b, tensor, source.declared)
    indices = fitted(b, indices, b.shape(indices), [count], "the indices' shape")

    def store(inner: Builder, i: Tensor, target: ListValue) -> list[ListValue]:
        return [target.stored(inner, inner.gather(indices, i), inner.gather(tensor, i), may_grow)]

    return b.repeat(count, store, [source], "scatter")[0]


def concatenated(b: Builder, source: ListValue, hint: Dims | None) -> tuple[Tensor, Tensor]:
    if source.is_unproven or not source.buffer:
        raise Declined("its elements may differ in length")
    stacked = source.elements(b, hint)
    count, each, *rest = b.shape(stacked, min_rank=2)
    lengths = b.fill([count], b.cast(row_ops.scalar(b, each), "int64"), "int64")
    return b.reshape(stacked, [b.calc("MUL", count, each), *rest]), lengths


def _loops_round(b: Builder) -> int:
    outer = _loops_round(b.parent) if b.parent else 0
    return outer + 1 if b.is_loop else outer


@rule("TensorListReserve")
def reserve(b: Builder, shape: Tensor, count: Tensor, *, element_dtype: DType) -> ListValue:
    return _declared_by(b, shape, new_list(b, str(element_dtype), element_shape(b, shape), count))


@rule("EmptyTensorList")
def empty(b: Builder, shape: Tensor, max_num_elements: Tensor, *, element_dtype: DType) -> ListValue:
    new = _declared_by(b, shape, new_list(b, str(element_dtype), element_shape(b, shape), 0))
    if b.size(max_num_elements) == -1:
        return new
    return replace(new, capacity=row_ops.scalar(b, max_num_elements), loops_at_birth=_loops_round(b))


@rule("TensorListFromTensor")
def from_tensor(b: Builder, tensor: Tensor, shape: Tensor) -> ListValue:
    return _declared_by(b, shape, from_rows(b, tensor, element_shape(b, shape)))


@rule("TensorListLength", takes=_LIST)
def length(b: Builder, source: Any) -> Tensor:
    return as_list(source).length


@rule("TensorListElementShape", takes=_LIST)
def declared_shape(b: Builder, source: Any, *, shape_type: DType) -> Tensor:
    declared = as_list(source).declared
    if not as_list(source).declares_all:
        raise Declined("the list's element shape is computed at run time")
    sizes = b.constant(-1) if declared is None else b.vector([-1 if dim is None else dim for dim in declared])
    return b.cast(sizes, str(shape_type))


@rule("TensorListSetItem", takes=_LIST)
def set_item(b: Builder, source: Any, index: Tensor, item: Tensor, *, resize_if_index_out_of_bounds: bool) -> ListValue:
    return as_list(source).stored(b, index, item, resize_if_index_out_of_bounds)


@rule("TensorListGetItem", takes=_LIST)
def get_item(b: Builder, source: Any, index: Tensor, shape: Tensor, *, element_dtype: DType) -> Tensor:
    return as_list(source, element_dtype).row(b, index, element_shape(b, shape))


@rule("TensorListPushBack", takes=_LIST)
def push_back(b: Builder, source: Any, item: Tensor) -> ListValue:
    new = as_list(source).stored(b, as_list(source).length, item, may_grow=True)
    new = replace(new, may_overflow=bool(new.capacity))
    # A loop that carries the list checks its length once, at the end.
    return new if _loops_round(b) > new.loops_at_birth else new.after_loop(b)


@rule("TensorListPopBack", takes=_LIST)
def pop_back(b: Builder, source: Any, shape: Tensor, *, element_dtype: DType) -> tuple[ListValue, Tensor]:
    source = as_list(source, element_dtype).after_loop(b).with_buffer(b, element_shape(b, shape))
    last = b.op("SUB", source.length, 1)
    item = replace(source, has_spare_rows=False).row(b, last, None)
    return replace(source, length=last, has_spare_rows=True, has_stale_rows=True), item


@rule("TensorListStack", takes=_LIST)
def stack(b: Builder, source: Any, shape: Tensor, *, element_dtype: DType, num_elements: int) -> Tensor:
    stacked = as_list(source, element_dtype).elements(b, element_shape(b, shape))
    count, *rest = b.shape(stacked)
    if num_elements in (-1, count):
        return stacked
    return b.reshape(fitted(b, stacked, [count], [num_elements], "the list"), [num_elements, *rest])


@rule("TensorListGather", takes=_LIST)
def gather(b: Builder, source: Any, indices: Tensor, shape: Tensor, *, element_dtype: DType) -> Tensor:
    return gathered(b, as_list(source, element_dtype), indices, element_shape(b, shape))


@rule("TensorListScatter", "TensorListScatterV2")
def scatter(b: Builder, tensor: Tensor, indices: Tensor, shape: Tensor, count: Tensor | None = None) -> ListValue:
    size = -1 if count is None else b.size(count)
    if not is_known(size) and b.elements(size) == [None]:
        raise Declined("its length may be -1, which stands for the largest index")
    blank = new_list(b, tensor.dtype, element_shape(b, shape), 0 if size == -1 else size)
    return scattered(b, blank, tensor, indices, may_grow=size == -1)


@rule("TensorListScatterIntoExistingList", takes=_LIST)
def scatter_into(b: Builder, source: Any, tensor: Tensor, indices: Tensor) -> ListValue:
    return scattered(b, as_list(source), tensor, indices, may_grow=True)


@rule("TensorListResize", takes=_LIST)
def resize(b: Builder, source: Any, size: Tensor) -> ListValue:
    source, size = as_list(source), row_ops.scalar(b, at_least(b, b.size(size), 0, "its length is negative"))
    new = replace(source, length=size)
    if not source.buffer:
        return new
    buffer = b.narrow(row_ops.grow(b, source.elements(b, None), size), 0, 0, b.sizes(new.length)[0])
    return replace(new, buffer=buffer, has_spare_rows=False, has_stale_rows=False)


@rule("TensorListConcat", takes=_LIST, ignores=("element_shape",))
def concat(b: Builder, source: Any, *, element_dtype: DType) -> tuple[Tensor, Tensor]:
    return concatenated(b, as_list(source, element_dtype), None)


@rule("TensorListConcatV2", takes=_LIST)
def concat_v2(b: Builder, source: Any, shape: Tensor, leading_dims: Tensor, *, element_dtype: DType) -> Any:
    if leading_dims.shape != (0,):
        raise Declined("leading_dims may give unset elements other lengths")
    return concatenated(b, as_list(source, element_dtype), None)


@rule("TensorListConcatLists", takes=_LIST)
def concat_lists(b: Builder, first: Any, second: Any, *, element_dtype: DType) -> ListValue:
    first, second = as_list(first, element_dtype), as_list(second, element_dtype)
    head, tail = first.elements(b, None), second.elements(b, None)
    joined = from_rows(b, b.concat([head, tail], 0), first.declared)
    unproven = first.is_unproven or second.is_unproven or b.shape(head)[1:] != b.shape(tail)[1:]
    return replace(joined, is_unproven=unproven, declares_all=first.declares_all)


@rule("ZerosLike", takes=_LIST)
def zeros_like(b: Builder, source: Any) -> ListValue:
    source = as_list(source)
    return replace(source, buffer=source.buffer and b.zeros(b.shape(source.buffer), source.dtype), capacity=None)


@rule("AddN", takes=_LIST)
def add_lists(b: Builder, sources: list[Any]) -> ListValue:
    lists = [as_list(source) for source in sources]
    filled = [source for source in lists if source.buffer]
    if len(filled) < 2:
        return replace((filled or lists)[0])
    if any(source.stretches for source in filled):
        raise Declined("the shapes of its elements are not known")
    total, *others = [source.elements(b, None) for source in filled]
    for other in others:
        total = b.op("ADD", total, other)
    return replace(from_rows(b, total, filled[0].declared), is_unproven=any(x.is_unproven for x in filled))


@rule("Identity", "StopGradient", "Snapshot", "DebugGradientIdentity", "DeepCopy", takes=(Virtual,))
@rule("PreventGradient", takes=(Virtual,), ignores=("message",))
@rule("PlaceholderWithDefault", takes=(Virtual,), ignores=("shape",))
@rule("IdentityN", takes=(Virtual,))
def passed_on(b: Builder, value: Any) -> Any:
    return value
