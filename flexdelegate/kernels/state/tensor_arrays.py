"""Tensor arrays and stacks. Each run makes new ones, which live as long as a handle to them does."""

from __future__ import annotations

import threading

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import int_list, require_min_rank, strict_int
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR, shaped
from flexdelegate.kernels.state.elements import is_known, merged, row_count, rows, shown, stacked
from flexdelegate.kernels.state.handles import held, require_dtype
from flexdelegate.kernels.values import Array, Resource, Shape, Value, as_value, dtype_of, plain, zeros
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.convert import PartialShape, fits
from flexdelegate.protos.dtypes import DType

_FLOW = np.broadcast_to(np.float32(0), ())


class TensorArray(Resource):
    """Elements that are written once and, by default, read once. A gradient array adds up repeated writes."""

    shape = (2,)

    def __init__(self, size: int, dtype: DType, element_shape: PartialShape) -> None:
        self.size, self.dtype, self.element_shape = size, dtype, element_shape
        self.grows = self.infers_shape = self.is_gradient = self.is_closed = self.has_summed = False
        self.clears = True
        self.values: dict[int, Value] = {}
        self.shapes: dict[int, Shape] = {}
        """Of every element written so far. One that has no value is zeros, or else was read and cleared."""
        self.was_read: set[int] = set()
        self.gradients: dict[str, TensorArray] = {}
        self._lock = threading.Lock()

    def write(self, index: int, value: Value) -> None:
        if index < 0 or (index >= self.size and not self.grows):
            raise InvalidArgumentError(f"cannot write index {index} of a tensor array of size {self.size}")
        if not fits(value.shape, self.element_shape):
            raise InvalidArgumentError(f"the elements have shape {shown(self.element_shape)}, not {shown(value.shape)}")
        with self._lock:
            if index in self.was_read:
                raise InvalidArgumentError(f"cannot write index {index}, which has already been read")
            if index in self.shapes:
                if not self.is_gradient:
                    raise InvalidArgumentError(f"index {index} has already been written")
                if value.shape != self.shapes[index]:
                    raise InvalidArgumentError(f"cannot add shape {shown(value.shape)} to {shown(self.shapes[index])}")
                if index in self.values:
                    value, self.has_summed = as_value(plain(self.values[index]) + value), True
            if index >= self.size:
                self.size = limits.checked_length(index + 1)
            if self.infers_shape:
                self.element_shape = value.shape
            self.values[index], self.shapes[index] = value, value.shape

    def read(self, index: int) -> Value:
        if index < 0 or (index >= self.size and not self.is_gradient):
            raise InvalidArgumentError(f"cannot read index {index} of a tensor array of size {self.size}")
        with self._lock:
            if self.clears and index in self.was_read:
                raise InvalidArgumentError(f"index {index} was cleared by an earlier read; set clear_after_read=False")
            value = self.values.pop(index, None) if self.clears else self.values.get(index)
            if value is None:
                shape = self.shapes.get(index, self.element_shape)
                if not is_known(shape):
                    raise InvalidArgumentError(f"index {index} is unwritten, and its shape is {shown(shape)}")
                value = zeros(limits.checked_shape(shape, self.dtype.dtype.itemsize), self.dtype)
                self.shapes[index] = shape
                self.size = max(self.size, limits.checked_length(index + 1))
            self.was_read.add(index)
            return value


def _open(handle: Value, dtype: DType | None = None) -> TensorArray:
    array = held(handle, TensorArray)
    if array.is_closed:
        raise InvalidArgumentError("the tensor array is closed")
    if dtype is not None:
        require_dtype(array.dtype, dtype, "the tensor array")
    return array


def _no_elements(shape: PartialShape, dtype: DType) -> Array:
    if not is_known(shape):
        raise InvalidArgumentError(f"joining no elements needs their full shape, but it is {shown(shape)}")
    return np.empty((0, *shape), dtype)


@kernel("TensorArrayV3", shape=shaped((2,), ()), ignores=("tensor_array_name",), effects=Effect.LOCAL_STATE)
def create(
    size: Array,
    *,
    dtype: DType,
    element_shape: PartialShape,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool,
) -> tuple[TensorArray, Array]:
    if strict_int(size, "size") < 0:
        raise InvalidArgumentError(f"size must not be negative, but is {size}")
    array = TensorArray(limits.checked_length(int(size)), dtype, element_shape)
    array.grows, array.clears, array.infers_shape = dynamic_size, clear_after_read, identical_element_shapes
    return array, _FLOW


@kernel("TensorArrayGradV3", "TensorArrayGradWithShape", effects=Effect.LOCAL_STATE)
def gradient(handle: Value, flow: Array, prepend: Array | None = None, *, source: str) -> tuple[TensorArray, Array]:
    forward = _open(handle)
    forward.grows = False
    if forward.has_summed:
        raise InvalidArgumentError("a tensor array that has added up repeated writes has no gradient")
    if source not in forward.gradients:
        outer = () if prepend is None else tuple(int_list(prepend, "shape_to_prepend"))
        shape = None if forward.element_shape is None else outer + forward.element_shape
        array = TensorArray(forward.size, forward.dtype, shape)
        array.is_gradient, array.infers_shape = True, forward.infers_shape
        array.shapes = {index: outer + inner for index, inner in forward.shapes.items()}
        forward.gradients.setdefault(source, array)
    return forward.gradients[source], flow


@kernel("TensorArrayWriteV3", shape=shaped(3), effects=Effect.LOCAL_STATE)
def write(handle: Value, index: Array, value: Value, flow: Array, *, T: DType) -> Array:
    _open(handle, T).write(strict_int(index, "index"), value)
    return flow


@kernel("TensorArrayReadV3", effects=Effect.LOCAL_STATE)
def read(handle: Value, index: Array, flow: Array, *, dtype: DType) -> Value:
    return _open(handle, dtype).read(strict_int(index, "index"))


@kernel("TensorArrayGatherV3", effects=Effect.LOCAL_STATE)
def gather(handle: Value, indices: Array, flow: Array, *, dtype: DType, element_shape: PartialShape) -> Array:
    array = _open(handle, dtype)
    array.element_shape = merged(array.element_shape, element_shape)
    wanted = int_list(indices, "indices")
    if not wanted:
        return _no_elements(element_shape, dtype)
    if is_known(array.element_shape):
        limits.checked_shape((len(wanted), *array.element_shape), dtype.dtype.itemsize)
    result = stacked([array.read(index) for index in wanted])
    merged(result.shape[1:], element_shape)
    return result


@kernel("TensorArrayScatterV3", shape=shaped(3), effects=Effect.LOCAL_STATE)
def scatter(handle: Value, indices: Array, value: Array, flow: Array, *, T: DType) -> Array:
    array = _open(handle, T)
    for index, row in zip(int_list(indices, "indices", row_count([value])), rows(value)):
        array.write(index, row)
    return flow


@kernel("TensorArrayConcatV3", effects=Effect.LOCAL_STATE)
def concat(handle: Value, flow: Array, *, dtype: DType, element_shape_except0: PartialShape) -> tuple[Array, Array]:
    array = _open(handle, dtype)
    if not array.size:
        return _no_elements(element_shape_except0, dtype), np.zeros(0, np.int64)
    if is_known(array.element_shape):
        limits.checked_shape((array.size, *array.element_shape), dtype.dtype.itemsize)
    parts = [plain(array.read(index)) for index in range(array.size)]
    for part in parts:
        require_min_rank(part, 1, "each element")
        element_shape_except0 = merged(part.shape[1:], element_shape_except0)
    return np.concatenate(parts), np.array([len(part) for part in parts], np.int64)


@kernel("TensorArraySplitV3", shape=shaped(3), effects=Effect.LOCAL_STATE)
def split(handle: Value, value: Array, lengths: Array, flow: Array, *, T: DType) -> Array:
    array, sizes = _open(handle, T), int_list(lengths, "lengths")
    if min(sizes, default=0) < 0 or sum(sizes) != row_count([value]):
        raise InvalidArgumentError(f"lengths {sizes} do not divide a tensor of shape {shown(value.shape)}")
    if len(sizes) < array.size or (len(sizes) > array.size and not array.grows):
        raise InvalidArgumentError(f"cannot split into {len(sizes)} parts for a tensor array of size {array.size}")
    for index, part in enumerate(np.split(value, lengths.cumsum())[:-1]):
        array.write(index, part)
    return flow


@kernel("TensorArraySizeV3", shape=SCALAR, effects=Effect.LOCAL_STATE)
def array_size(handle: Value, flow: Array) -> np.int32:
    return np.int32(_open(handle).size)


@kernel("TensorArrayCloseV3", effects=Effect.LOCAL_STATE)
def close(handle: Value) -> None:
    array = held(handle, TensorArray)
    array.is_closed, array.values = True, {}


class Stack(Resource):
    shape = (2,)

    def __init__(self, dtype: DType, max_size: int) -> None:
        self.dtype, self.max_size = dtype, max_size
        self.items: list[Value] | None = []
        """None once it is closed."""

    def open_items(self) -> list[Value]:
        if self.items is None:
            raise InvalidArgumentError("the stack is closed")
        return self.items


@kernel("StackV2", ignores=("stack_name",), effects=Effect.LOCAL_STATE)
def create_stack(max_size: Array, *, elem_type: DType) -> Stack:
    return Stack(elem_type, strict_int(max_size, "max_size"))


@kernel("StackPushV2", ignores=("swap_memory",), effects=Effect.LOCAL_STATE)
def push(handle: Value, element: Value) -> Value:
    stack = held(handle, Stack)
    items = stack.open_items()
    require_dtype(stack.dtype, dtype_of(element), "the stack")
    if 0 <= stack.max_size < limits.checked_length(len(items) + 1):
        raise InvalidArgumentError(f"the stack is full at its max_size of {stack.max_size}")
    items.append(element)
    return element


@kernel("StackPopV2", effects=Effect.LOCAL_STATE)
def pop(handle: Value, *, elem_type: DType) -> Value:
    stack = held(handle, Stack)
    require_dtype(stack.dtype, elem_type, "the stack")
    if not (items := stack.open_items()):
        raise InvalidArgumentError("the stack is empty")
    return items.pop()


@kernel("StackCloseV2", effects=Effect.LOCAL_STATE)
def close_stack(handle: Value) -> None:
    held(handle, Stack).items = None
