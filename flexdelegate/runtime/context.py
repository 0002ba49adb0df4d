"""A thin typed layer over one subgraph's TfLiteContext."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Iterator, Sequence
from ctypes import byref, c_void_p
from typing import NamedTuple

import numpy as np

from flexdelegate.errors import KernelError, StateError
from flexdelegate.runtime import abi
from flexdelegate.runtime.abi import INTS

TENSOR_SIZE = ctypes.sizeof(abi.TfLiteTensor)
_REPORT_BYTES = 500  # The runtime cuts a report at 1023 bytes, after % is doubled.


def read_ints(address: int) -> tuple[int, ...]:
    """The values of a TfLiteIntArray."""
    first = (address >> 2) + 1
    return tuple(INTS[first : first + INTS[first - 1]].tolist())


def _packed(values: Sequence[int]) -> bytes:
    return struct.pack(f"{len(values) + 1}i", len(values), *values)


class NativeNode(NamedTuple):
    number: int
    node: abi.TfLiteNode
    code: int
    name: str
    registration: abi.TfLiteRegistration

    def options(self) -> bytes:
        return ctypes.string_at(self.node.custom_initial_data, self.node.custom_initial_data_size)


class Context:
    def __init__(self, address: int) -> None:
        self.address = address
        self.struct = abi.TfLiteContext.from_address(address)
        self._resize = abi.ResizeTensor(self.struct.ResizeTensor or 0)

    def check_layout(self, tensor_count: int | None) -> None:
        """Refuse a runtime whose structs are not ours, by values that can be checked without calling into it."""
        s = self.struct
        needed = [s.GetExecutionPlan, s.impl_, s.ResizeTensor, s.ReportError, s.AddTensors, s.GetNodeAndRegistration]
        needed += (s.ReplaceNodeSubsetsWithDelegateKernels, s.AcquireSubgraphContext, s.ReleaseSubgraphContext)
        sound = (
            ctypes.sizeof(c_void_p) == 8
            and all((pointer or 0) > 0xFFFF for pointer in needed)
            and not any((s.AllocatePersistentBuffer, s.GetScratchBuffer, s.GetTensor, s.GetEvalTensor))
            and -1 <= s.recommended_num_threads <= 0xFFFF
            and (s.tensors_size < 1 << 28 if tensor_count is None else s.tensors_size == tensor_count)
            and (s.tensors or not s.tensors_size)
        )
        # With another size of tensor, these fields would fall on pointers from the second tensor on.
        if not sound or (self._column("type") > 63).any() or (self._column("allocation_type") > 15).any():
            raise StateError(
                "this runtime's C structs are not those of the 64-bit ai-edge-litert or tflite-runtime 2.14 "
                "that flexdelegate was built for; install one of those"
            )

    def _column(self, field: str) -> np.ndarray:
        if not (count := self.struct.tensors_size):
            return np.empty(0, np.uint32)
        first = self.struct.tensors + getattr(abi.TfLiteTensor, field).offset
        return np.ndarray(count, np.uint32, abi.READABLE, first - abi.ORIGIN, TENSOR_SIZE)

    def tensors_of_type(self, *numbers: int) -> list[int]:
        return [index for index, number in enumerate(self._column("type").tolist()) if number in numbers]

    def tensor(self, index: int) -> abi.TfLiteTensor:
        """Stale once tensors are added, because the array moves when it grows."""
        return abi.TfLiteTensor.from_address(self.struct.tensors + index * TENSOR_SIZE)

    def resize(self, tensor: abi.TfLiteTensor, shape: Sequence[int]) -> None:
        try:
            packed = _packed(shape)
        except struct.error:
            raise KernelError(f"shape {list(shape)} does not fit a TFLite tensor") from None
        dims = abi.realloc(None, len(packed))  # The runtime owns it from here, also on failure.
        abi.MEMORY[dims : dims + len(packed)] = packed
        if self._resize(self.address, ctypes.addressof(tensor), dims):
            raise KernelError(f"the runtime could not resize a tensor to {list(shape)}")

    def point_at(self, index: int, address: int, size: int) -> None:
        """Make a tensor that is not yet allocated a constant, whose data the caller keeps alive."""
        tensor = self.tensor(index)
        tensor.allocation_type, tensor.data, tensor.bytes = abi.MMAP_RO, address, size

    def report(self, message: str) -> None:
        text = f"{message}\n".encode("ascii", "backslashreplace")
        for start in range(0, len(text), _REPORT_BYTES):
            printf_format = text[start : start + _REPORT_BYTES].replace(b"%", b"%%")
            abi.ReportError(self.struct.ReportError)(self.address, printf_format)

    # The rest works only while the runtime applies a delegate.

    def subgraph_contexts(self) -> Iterator[Context]:
        """Every subgraph's context in index order, each open for inspection until the next is asked for."""
        for index in itertools.count():
            if not (address := self._acquire(index)):
                return
            try:
                yield Context(address)
            finally:
                abi.ReleaseSubgraphContext(self.struct.ReleaseSubgraphContext)(self.address, index)

    def _acquire(self, index: int) -> int | None:
        # Asking past the end is the only way to count, and the runtime would repeat its complaint in every later error.
        report, self.struct.ReportError = self.struct.ReportError, abi.DO_NOTHING
        found = c_void_p()
        try:
            status = abi.AcquireSubgraphContext(self.struct.AcquireSubgraphContext)(self.address, index, byref(found))
        finally:
            self.struct.ReportError = report
        return found.value if status == abi.OK else None

    def nodes(self, numbers: Sequence[int] | None = None) -> Iterator[NativeNode]:
        """The given nodes, or those of the execution plan."""
        first, second = c_void_p(), c_void_p()
        if numbers is None:
            _check(abi.GetExecutionPlan(self.struct.GetExecutionPlan)(self.address, byref(first)))
            numbers = read_ints(first.value or 0)
        get = abi.GetNodeAndRegistration(self.struct.GetNodeAndRegistration)
        for number in numbers:
            _check(get(self.address, number, byref(first), byref(second)))
            registration = abi.TfLiteRegistration.from_address(second.value or 0)
            code = registration.builtin_code
            name = registration.custom_name if code in (abi.BUILTIN_CUSTOM, abi.BUILTIN_DELEGATE) else None
            node = abi.TfLiteNode.from_address(first.value or 0)
            yield NativeNode(number, node, code, (name or b"").decode(errors="replace"), registration)

    def replace(self, numbers: Sequence[int], registration: abi.TfLiteRegistration, delegate: int) -> None:
        replace = abi.ReplaceNodeSubsets(self.struct.ReplaceNodeSubsetsWithDelegateKernels)
        _check(replace(self.address, registration, _packed(numbers), delegate))


def _check(status: int) -> None:
    if status != abi.OK:
        raise StateError(f"the runtime refused a call from the delegate, with status {status}")
