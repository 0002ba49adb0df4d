"""Where a function's tensors live. Buffers whose lives do not overlap share memory."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.native.code import Code, address
from flexdelegate.native.ints import Int, Ints, product
from flexdelegate.native.numbers import SIZES
from flexdelegate.runtime import abi

ALIGNMENT = 64
SLACK = 1024
"""Bytes after a buffer of ours that may be read, though they mean nothing."""

# A slot holds a block of the heap, its size, and its first aligned address.
RESERVE = f"""
define internal i1 @reserve(ptr %slot, i64 %size, i64 %kept) noinline nounwind {{
  %size_at = getelementptr i64, ptr %slot, i64 1
  %data_at = getelementptr i64, ptr %slot, i64 2
  %room = load i64, ptr %size_at
  %fits = icmp ult i64 %size, %room
  br i1 %fits, label %done, label %grow
grow:
  %more = add i64 %size, %kept
  %new_room = add i64 %more, 1
  %asked = add i64 %more, {SLACK + ALIGNMENT}
  %block = call ptr @malloc(i64 %asked)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %fail, label %move
move:
  %past = getelementptr i8, ptr %block, i64 {ALIGNMENT - 1}
  %data = call ptr @llvm.ptrmask.p0.i64(ptr %past, i64 -{ALIGNMENT})
  %old_block = load ptr, ptr %slot
  %old_data = load ptr, ptr %data_at
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %old_data, i64 %kept, i1 false)
  call void @free(ptr %old_block)
  store ptr %block, ptr %slot
  store i64 %new_room, ptr %size_at
  store ptr %data, ptr %data_at
  br label %done
done:
  ret i1 true
fail:
  ret i1 false
}}
"""
RESERVE_NEEDS = {
    "malloc": "declare ptr @malloc(i64)",
    "free": "declare void @free(ptr)",
    "llvm.ptrmask.p0.i64": "declare ptr @llvm.ptrmask.p0.i64(ptr, i64)",
    "llvm.memcpy.p0.p0.i64": "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
    "reserve": RESERVE,
}
_SLOT_BYTES = 24


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros, with slack after them."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + SLACK + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


@dataclass(eq=False)
class Buffer:
    pointer: str
    has_slack: bool = False
    owner: Any = None
    """The block of code that may overwrite it, once nothing is left to read it."""
    constant: np.ndarray | None = None
    size: int | None = None
    """In bytes, if it is part of the arena."""
    slot: str | None = None
    """Its place in the table of blocks of the heap, if its size is known only when the code runs."""
    first: int = 0
    last: int = 0


@dataclass
class _Loop:
    start: int
    used: set[Buffer] = field(default_factory=set)


class Memory:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.owner: Any = None
        self.kept: dict[int, np.ndarray] = {}
        """What the code has the addresses of."""
        self._buffers: list[Buffer] = []
        self._loops: list[_Loop] = []
        self._clock = 0
        self._backdated: int | None = None

    def now(self) -> int:
        self._clock += 1
        return self._clock if self._backdated is None else self._backdated

    def constant(self, array: np.ndarray, has_slack: bool = False) -> Buffer:
        return Buffer(address(array.ctypes.data), has_slack, constant=array)

    def at(self, array: np.ndarray) -> Buffer:
        """Of an array that `aligned` made, and whose values change."""
        return Buffer(address(array.ctypes.data), has_slack=True)

    def allocate(self, shape: Ints, dtype: str) -> Buffer:
        size = self.checked_bytes(shape, dtype)
        buffer = Buffer(self.code.text.fresh(), True, self.owner, first=self.now())
        buffer.last = buffer.first
        self._buffers.append(buffer)
        if isinstance(size, int):
            buffer.size = size
        else:
            buffer.slot = buffer.pointer
            self.resize(buffer, shape, dtype)
        return buffer

    def growable(self) -> Buffer:
        """One that has no room until it is resized."""
        buffer = Buffer("", True, self.owner, slot=self.code.text.fresh(), first=self.now())
        buffer.last = buffer.first
        self._buffers.append(buffer)
        return buffer

    def resize(self, buffer: Buffer, shape: Ints, dtype: str, kept_bytes: Int = 0) -> None:
        """A buffer that keeps its contents at least doubles when it must move."""
        code = self.code
        code.text.declarations.update(RESERVE_NEEDS)
        sizes = [str(code.number(size)) for size in (self.checked_bytes(shape, dtype), kept_bytes)]
        done = code.text.call("i1", "reserve", [f"ptr {buffer.slot}", *sizes])
        code.require(code.number(True, "bool").made(f"and i1 {done}, true"), "out of memory")
        self.locate(buffer)

    def locate(self, buffer: Buffer) -> None:
        """Look up where a growable buffer is now."""
        assert buffer.slot
        buffer.pointer = self.code.load_pointer(buffer.slot, 16)

    def checked_bytes(self, shape: Ints, dtype: str) -> Int:
        message = "a tensor is larger than limits.MAX_TENSOR_BYTES"
        size = product(shape) * SIZES[dtype]
        if isinstance(size, int):
            self.code.require(size <= limits.MAX_TENSOR_BYTES, message)
            return size
        # As a float, which cannot wrap round.
        total = self.code.number(SIZES[dtype] * product(n for n in shape if isinstance(n, int)), "float64")
        for n in shape:
            total = total if isinstance(n, int) else total * self.code.number(n, "float64")
        self.code.require(total <= limits.MAX_TENSOR_BYTES, message)
        return size

    def use(self, buffer: Buffer, time: int) -> None:
        buffer.last = max(buffer.last, time)
        if buffer.constant is not None:  # Weights that were only packed need not be kept.
            self.kept[id(buffer.constant)] = buffer.constant
        if self._loops:
            self._loops[-1].used.add(buffer)

    @contextmanager
    def repeated(self) -> Iterator[int]:
        """Around code that runs many times: what it uses and did not make must last until its end."""
        loop = _Loop(self.now())
        self._loops.append(loop)
        yield loop.start
        self._loops.pop()
        end = self.now()
        for buffer in loop.used:
            if buffer.first <= loop.start:
                self.use(buffer, end)

    @contextmanager
    def backdated(self, time: int) -> Iterator[None]:
        """Around code that is written into an earlier place."""
        before, self._backdated = self._backdated, time
        yield
        self._backdated = before

    def plan(self) -> tuple[int, int]:
        """Give each buffer its place. The result is the bytes of `%arena` and the entries of `%slots` in use."""
        start = self.code.text.start
        in_arena = [buffer for buffer in self._buffers if buffer.size is not None]
        sizes = [-(-(buffer.size or 1) // ALIGNMENT) * ALIGNMENT for buffer in in_arena]
        offsets, arena_bytes = _packed(in_arena, sizes)
        start += [f"{x.pointer} = getelementptr i8, ptr %arena, i64 {at}" for x, at in zip(in_arena, offsets)]
        on_heap = [buffer for buffer in self._buffers if buffer.slot]
        offsets, slots = _packed(on_heap, [1] * len(on_heap))
        start += [f"{x.slot} = getelementptr i8, ptr %slots, i64 {at * _SLOT_BYTES}" for x, at in zip(on_heap, offsets)]
        return arena_bytes, slots


def _packed(buffers: list[Buffer], sizes: list[int]) -> tuple[list[int], int]:
    """Each goes in the first gap among those that are alive when it is made."""
    offsets, total = [0] * len(buffers), 0
    alive: list[tuple[int, int, int]] = []
    for i in sorted(range(len(buffers)), key=lambda i: buffers[i].first):
        alive = sorted(item for item in alive if item[2] >= buffers[i].first)
        for start, end, _ in alive:
            if start - offsets[i] >= sizes[i]:
                break
            offsets[i] = max(offsets[i], end)
        alive.append((offsets[i], offsets[i] + sizes[i], buffers[i].last))
        total = max(total, offsets[i] + sizes[i])
    return offsets, total


class Workspace:
    """The memory that all the functions of one form share, since no two of them run at once."""

    def __init__(self, arena_bytes: int, slots: int) -> None:
        self.arena = aligned((arena_bytes,), np.uint8)
        self.slots = np.zeros((slots, _SLOT_BYTES // ctypes.sizeof(ctypes.c_void_p)), np.uint64)
        weakref.finalize(self, _free_blocks, self.slots).atexit = False


def _free_blocks(slots: np.ndarray) -> None:
    for block in slots[:, 0].tolist():
        abi.free(block)
