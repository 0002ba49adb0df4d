"""Reading and writing one TFLite tensor as a kernel's value."""

from __future__ import annotations

import math
from ctypes import memmove, string_at
from typing import Any

import numpy as np

from flexdelegate.delegate import abi
from flexdelegate.delegate.context import Context, read_ints
from flexdelegate.delegate.handles import HandleTable
from flexdelegate.errors import KernelError, LimitError, UnimplementedError
from flexdelegate.kernels.values import Array, Shape, Value, dtype_of, strings
from flexdelegate.protos.dtypes import DType
from subgraphs.strings import pack_strings, unpack_strings

_PADDING = 16  # XNNPACK reads past the end of its inputs.


class Slot:
    """Call `refresh` whenever the runtime may have moved its tensors or resized one that is not dynamic."""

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
        memmove(address, data, len(data))


class NumberSlot(Slot):
    """Reads give a read-only view of the runtime's memory, which the next run overwrites."""

    def refresh(self) -> None:
        super().refresh()
        self._address, self._access = -1, 0
        self._view: Any = None

    def _look(self, access: int) -> Array:
        tensor, dtype = self.tensor, self.dtype.dtype
        address, shape = tensor.data, read_ints(tensor.dims)
        if address == self._address and shape == self._view.shape and self._access == access:
            return self._view
        if size := math.prod(shape) * dtype.itemsize:
            if not address or size > tensor.bytes:
                raise KernelError(f"tensor {self.index} has no data")
            self._view = np.ndarray(shape, dtype, abi.memory_at(address, size, access))
        else:
            self._view = np.empty(shape, dtype)
        self._address, self._access = address, access
        return self._view

    def read(self) -> Array:
        tensor = self.tensor
        if tensor.data == self._address and tensor.allocation_type != abi.DYNAMIC:
            return self._view
        return self._look(abi.READ)

    def write(self, value: Array) -> None:
        tensor = self.tensor
        if tensor.allocation_type == abi.DYNAMIC:
            if not tensor.data or value.shape != read_ints(tensor.dims):
                self.context.resize(tensor, value.shape)
                if not tensor.bytes:  # `get_tensor` refuses an empty tensor that has a buffer.
                    abi.free(tensor.data)
                    tensor.data = None
                self._address = -1
            view = self._view if tensor.data == self._address and self._view.shape == value.shape else None
        else:
            view = self._view if tensor.data == self._address else None
        if view is None:
            view = self._look(abi.WRITE)
        if type(value) is not np.ndarray or value.dtype != view.dtype or value.shape != view.shape:
            raise self._mismatch(value)
        view[...] = value


class StringSlot(Slot):
    def read(self) -> Array:
        tensor = self.tensor
        items = unpack_strings(string_at(tensor.data, tensor.bytes)) if tensor.data else []
        shape = read_ints(tensor.dims)
        if len(items) != math.prod(shape):
            raise KernelError(f"string tensor {self.index} of shape {list(shape)} holds {len(items)} strings")
        return strings(items, shape)

    def write(self, value: Array) -> None:
        if type(value) is not np.ndarray or not value.dtype.hasobject:
            raise self._mismatch(value)
        self._store(pack_strings(value.ravel().tolist()), value.shape)


class HandleSlot(Slot):
    def __init__(self, context: Context, index: int, dtype: DType, table: HandleTable) -> None:
        super().__init__(context, index, dtype)
        self._table = table

    def read(self) -> Value:
        tensor = self.tensor
        return self._table.decode(string_at(tensor.data, tensor.bytes) if tensor.data else b"")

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
