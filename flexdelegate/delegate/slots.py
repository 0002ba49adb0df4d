"""Reading and writing one TFLite tensor as a kernel's value."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate.delegate.handles import HandleTable
from flexdelegate.errors import KernelError, LimitError, UnimplementedError
from flexdelegate.kernels.values import Array, Shape, Value, dtype_of, strings
from flexdelegate.protos.dtypes import DType
from flexdelegate.runtime import abi
from flexdelegate.runtime.abi import MEMORY, ORIGIN, READABLE, WRITABLE
from flexdelegate.runtime.context import Context, read_ints
from subgraphs.strings import pack_strings, unpack_strings

_PADDING = 16  # XNNPACK reads past the end of its inputs.


class Slot:
    """Call `refresh` whenever the runtime may have moved its array of tensors."""

    def __init__(self, context: Context, index: int, dtype: DType) -> None:
        self.context, self.index, self.dtype = context, index, dtype
        self.refresh()

    def refresh(self) -> None:
        self.tensor = self.context.tensor(self.index)

    def dims(self) -> Shape:
        return read_ints(self.tensor.dims)

    def make_dynamic(self) -> None:
        if self.tensor.allocation_type != abi.DYNAMIC:
            self.tensor.allocation_type, self.tensor.data = abi.DYNAMIC, None

    def read(self) -> Value:
        raise NotImplementedError

    def write(self, value: Value) -> None:
        raise NotImplementedError

    def _mismatch(self, value: Value) -> KernelError:
        got = f"{dtype_of(value)}{list(value.shape)}"
        return KernelError(
            f"tensor {self.index} is {self.dtype}{list(self.dims())} in the model, but its value is {got}"
        )

    def _content(self) -> bytes:
        address = self.tensor.data
        return MEMORY[address : address + self.tensor.bytes].tobytes() if address else b""

    def _store(self, data: bytes, shape: Shape) -> None:
        """For strings and handles the runtime sets only the dimensions; the buffer is ours to size."""
        tensor = self.tensor
        if shape != read_ints(tensor.dims):
            self.context.resize(tensor, shape)
        if tensor.allocation_type != abi.DYNAMIC:
            self.make_dynamic()
        if not (address := tensor.data) or tensor.bytes != len(data):
            if not (address := abi.realloc(address, len(data) + _PADDING)):
                raise LimitError(f"out of memory for a tensor of {len(data)} bytes")
            tensor.data, tensor.bytes = address, len(data)
        MEMORY[address : address + len(data)] = data


class NumberSlot(Slot):
    """Reads give a read-only view of the runtime's memory, which the next run overwrites."""

    def read(self) -> Array:
        tensor = self.tensor
        view = np.ndarray(read_ints(tensor.dims), self.dtype.dtype, READABLE, (tensor.data or ORIGIN) - ORIGIN)
        if view.nbytes > (tensor.bytes if tensor.data else 0):
            raise KernelError(f"tensor {self.index} has no data")
        return view

    def write(self, value: Value) -> None:
        tensor, dtype = self.tensor, self.dtype.dtype
        if type(value) is not np.ndarray or value.dtype != dtype:
            raise self._mismatch(value)
        if value.shape != read_ints(tensor.dims) or not tensor.data:
            if tensor.allocation_type == abi.DYNAMIC:
                self.context.resize(tensor, value.shape)
                if not value.size:  # `get_tensor` refuses an empty tensor that has a buffer.
                    abi.free(tensor.data)
                    tensor.data = None
            if value.shape != read_ints(tensor.dims) or (value.size and not tensor.data):
                raise self._mismatch(value)
        np.ndarray(value.shape, dtype, WRITABLE, (tensor.data or ORIGIN) - ORIGIN)[...] = value


class StringSlot(Slot):
    def read(self) -> Value:
        items, shape = unpack_strings(self._content()), read_ints(self.tensor.dims)
        if len(items) != math.prod(shape):
            raise KernelError(f"string tensor {self.index} of shape {list(shape)} holds {len(items)} strings")
        return strings(items, shape)

    def write(self, value: Value) -> None:
        if type(value) is not np.ndarray or not value.dtype.hasobject:
            raise self._mismatch(value)
        self._store(pack_strings(value.ravel().tolist()), value.shape)


class RelaySlot(StringSlot):
    """Strings that one partition makes for another. They wait in the buffer map, so they need no unpacking."""

    def __init__(self, context: Context, index: int, buffers: dict[int, Value], private: set[int]) -> None:
        """`private` are the tensors that nothing but Flex ops will read, which need no packing either."""
        super().__init__(context, index, DType.STRING)
        self._buffers, self._private = buffers, private

    def read(self) -> Value:
        return self._buffers[self.index]

    def write(self, value: Value) -> None:
        if self.index not in self._private:
            super().write(value)
        elif value.shape != read_ints(self.tensor.dims):
            self.context.resize(self.tensor, value.shape)
        self._buffers[self.index] = value


class HandleSlot(Slot):
    def __init__(self, context: Context, index: int, dtype: DType, table: HandleTable) -> None:
        super().__init__(context, index, dtype)
        self._table = table

    def read(self) -> Value:
        return self._table.decode(self._content())

    def write(self, value: Value) -> None:
        self._store(self._table.encode(value), value.shape)


def make_slot(context: Context, index: int, table: HandleTable) -> Slot:
    tensor = context.tensor(index)
    dtype = abi.DTYPES.get(tensor.type, DType.INVALID)
    if dtype is DType.INVALID or tensor.sparsity:
        raise UnimplementedError(f"tensor {index} is sparse, or of a type that TensorFlow's ops do not take")
    if dtype in (DType.RESOURCE, DType.VARIANT):
        return HandleSlot(context, index, dtype, table)
    return (StringSlot if dtype is DType.STRING else NumberSlot)(context, index, dtype)
