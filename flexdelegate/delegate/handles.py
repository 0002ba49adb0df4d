"""Variants and resources in TFLite tensors, which control flow copies bytewise and never announces."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from flexdelegate.errors import KernelError
from flexdelegate.kernels.values import Resource, Value
from flexdelegate.protos.dtypes import DType
from flexdelegate.runtime import abi
from flexdelegate.runtime.context import Context

# The leading zero makes `get_tensor`, which reads these tensors as strings, find none.
_HANDLE = struct.Struct("=4xQ")
_HANDLE_TYPES = [number for number, dtype in abi.DTYPES.items() if dtype in (DType.RESOURCE, DType.VARIANT)]


@dataclass(frozen=True)
class BuiltinResource(Resource):
    """A variable or table that the runtime holds. It can only be passed on, to a subgraph function."""

    id: bytes


class HandleTable:
    """A handle names a value, not a slot: every write gets a fresh one, or a loop that swaps two lists would alias."""

    def __init__(self, contexts: list[Context]) -> None:
        self._holders = [(context, i) for context in contexts for i in context.tensors_of_type(*_HANDLE_TYPES)]
        self._values: dict[bytes, Value] = {}
        self._count = 0
        self._sweep_at = 0

    def __len__(self) -> int:
        return len(self._values)

    def encode(self, value: Value) -> bytes:
        """The bytes for a tensor. They must be stored before the next call, or the value may be swept."""
        if type(value) is BuiltinResource:
            return value.id
        if len(self._values) > self._sweep_at:
            self._sweep()
        self._count += 1
        handle = _HANDLE.pack(self._count)
        self._values[handle] = value
        return handle

    def decode(self, handle: bytes) -> Value:
        if handle in self._values:
            return self._values[handle]
        if len(handle) == 4:
            return BuiltinResource(handle)
        raise KernelError("a variant or resource input holds no value that a Flex op made")

    def _sweep(self) -> None:
        tensors = [context.tensor(index) for context, index in self._holders]
        # A freed tensor keeps its size, so it is the pointer that tells.
        held = [t for t in tensors if t.data and t.allocation_type == abi.DYNAMIC and t.bytes == _HANDLE.size]
        live = {abi.MEMORY[tensor.data : tensor.data + _HANDLE.size].tobytes() for tensor in held}
        self._values = {handle: value for handle, value in self._values.items() if handle in live}
        self._sweep_at = len(self._values) + 8 + len(tensors)
