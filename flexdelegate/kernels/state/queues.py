"""First-in, first-out queues. Where TensorFlow would wait for another thread, an op raises."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError, KernelError
from flexdelegate.kernels.array.arguments import strict_int
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.state.elements import check_components, is_known, padded, row_count, rows, stacked
from flexdelegate.kernels.state.handles import held, shared
from flexdelegate.kernels.values import Array, Resource, Value, zeros
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.convert import PartialShape
from flexdelegate.protos.dtypes import DType

Element = tuple[Value, ...]


class Queue(Resource):
    def __init__(self, dtypes: list[DType], shapes: list[Any], capacity: int, pads: bool) -> None:
        if (shapes or pads) and len(shapes) != len(dtypes):
            raise InvalidArgumentError(f"there are {len(shapes)} shapes for {len(dtypes)} components")
        if not all(shape is not None if pads else is_known(shape) for shape in shapes):
            raise InvalidArgumentError(f"each component needs a known {'rank' if pads else 'shape'}: {shapes}")
        self.settings = self.dtypes, self.shapes, self.capacity, self.pads = dtypes, shapes, capacity, pads
        self.elements: deque[Element] = deque()
        self.is_closed = False
        self._lock = threading.Lock()

    def put(self, elements: Iterable[Element], count: int) -> None:
        with self._lock:
            if self.is_closed:
                raise KernelError("the queue is closed")
            if 0 <= self.capacity < limits.checked_length(len(self.elements) + count):
                raise KernelError(f"the queue has no room for {count} more of {self.capacity}, and would wait forever")
            self.elements.extend(elements)

    def take(self, count: int, dtypes: list[DType], or_fewer: bool = False) -> list[Element]:
        if dtypes != self.dtypes:
            raise InvalidArgumentError(f"the queue holds {', '.join(map(str, self.dtypes))}")
        with self._lock:
            size = len(self.elements)
            if size < count and not (or_fewer and self.is_closed and size):
                why = "is closed" if self.is_closed else "would wait forever"
                raise KernelError(f"the queue holds {size} of the {count} elements wanted, and {why}")
            return [self.elements.popleft() for _ in range(min(count, size))]


def _create(
    pads: bool,
    *,
    component_types: list[DType],
    shapes: list[PartialShape],
    capacity: int,
    container: str,
    shared_name: str,
    context: KernelContext,
    state: dict[str, Any],
) -> Queue:
    settings = component_types, shapes, max(capacity, -1), pads
    queue = shared(Queue, partial(Queue, *settings), container, shared_name, context, state)
    if queue.settings != settings:
        raise InvalidArgumentError(f"queue {shared_name!r} already exists with other types, shapes or capacity")
    return queue


kernel("FIFOQueueV2", effects=Effect.READS_STATE)(partial(_create, False))
kernel("PaddingFIFOQueueV2", effects=Effect.READS_STATE)(partial(_create, True))


@kernel("QueueEnqueueV2", effects=Effect.WRITES_STATE)
def enqueue(handle: Value, components: list[Value]) -> None:
    queue = held(handle, Queue)
    check_components(components, queue.dtypes, queue.shapes, "the element")
    queue.put([tuple(components)], 1)


@kernel("QueueEnqueueManyV2", effects=Effect.WRITES_STATE)
def enqueue_many(handle: Value, components: list[Array]) -> None:
    queue, count = held(handle, Queue), row_count(components)
    check_components(components, queue.dtypes, [(count, *shape) for shape in queue.shapes], "the batch")
    queue.put(zip(*map(rows, components)), count)


@kernel("QueueDequeueV2", effects=Effect.WRITES_STATE)
def dequeue(handle: Value, *, component_types: list[DType]) -> Element:
    return held(handle, Queue).take(1, component_types)[0]


def _dequeue_batch(or_fewer: bool, handle: Value, n: Array, *, component_types: list[DType]) -> list[Array]:
    queue, count = held(handle, Queue), strict_int(n, "n")
    if count < 0:
        raise InvalidArgumentError(f"cannot dequeue {count} elements")
    if not queue.shapes:
        raise InvalidArgumentError("only a queue that was given shapes can dequeue a batch")
    elements = queue.take(count, component_types, or_fewer)
    columns = [[element[index] for element in elements] for index in range(len(queue.dtypes))]
    return [
        stacked(column) if column and is_known(shape) else padded(column, shape, zeros((), dtype))
        for column, shape, dtype in zip(columns, queue.shapes, queue.dtypes)
    ]


kernel("QueueDequeueManyV2", effects=Effect.WRITES_STATE)(partial(_dequeue_batch, False))
kernel("QueueDequeueUpToV2", effects=Effect.WRITES_STATE)(partial(_dequeue_batch, True))


@kernel("QueueSizeV2", effects=Effect.READS_STATE)
def queue_size(handle: Value) -> np.int32:
    return np.int32(len(held(handle, Queue).elements))


@kernel("QueueCloseV2", ignores=("cancel_pending_enqueues",), effects=Effect.WRITES_STATE)
def close(handle: Value) -> None:
    held(handle, Queue).is_closed = True


@kernel("QueueIsClosedV2", effects=Effect.READS_STATE)
def is_closed(handle: Value) -> bool:
    return held(handle, Queue).is_closed
