"""Running the independent steps of a plan at the same time, on a pool of threads."""

from __future__ import annotations

import contextvars
import heapq
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flexdelegate.eager.executor import Node, Plan, located
from flexdelegate.eager.graphs.nodes import Tensor
from flexdelegate.errors import StateError
from flexdelegate.kernels.values import Value

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Run = Callable[..., list[Value]]

# How long a run waits for a pool to lend it a thread, in seconds, before the caller's thread does the work.
_PATIENCE = 0.05

_current_run: contextvars.ContextVar[_Run | None] = contextvars.ContextVar("run", default=None)


class Task(NamedTuple):
    """A node of a graph, ready to run."""

    name: str
    label: str
    run: Run
    inputs: list[Tensor]
    outputs: list[Tensor]
    after: list[str]
    """The tasks that it waits for, besides those that make its inputs."""
    is_ordered: bool
    """It uses shared state. Such tasks keep the plan's order among themselves, so every pool gives one result."""
    only_forwards: bool = False
    """Its outputs are its first input, so it needs no step unless it waits for something else."""


class _Schedule(NamedTuple):
    followers: list[list[int]]
    waits: list[int]
    """For each step, how many must finish before it starts."""
    readers: list[int]
    """For each slot, how many reads it must outlast."""


class GraphPlan(Plan):
    """A plan that knows which of its steps depend on which."""

    def __init__(
        self, feeds: Sequence[Tensor], tasks: list[Task], fetches: Sequence[Tensor], constants: Mapping[Tensor, Value]
    ) -> None:
        fed = set(feeds)
        same: dict[Tensor, Tensor] = {}
        self._tasks, nodes = [], []
        self._stand_ins: dict[str, str] = {}
        """For a task that has no step, the one to wait for in its place."""
        for task in tasks:
            inputs = [same.get(tensor, tensor) for tensor in task.inputs]
            if task.only_forwards and len(inputs) == 1 and not task.after:
                same |= {tensor: inputs[0] for tensor in task.outputs if tensor not in fed}
                self._stand_ins[task.name] = inputs[0][0]
            else:
                self._tasks.append(task)
                nodes.append(Node(task.label, task.run, inputs, task.outputs))
        super().__init__(feeds, nodes, [same.get(tensor, tensor) for tensor in fetches], constants)

    def run(self, feeds: Sequence[Value]) -> list[Value]:
        # Ctrl-C reaches only the main thread. Every turn of a loop passes here, so one on a pool ends too.
        if (outer := _current_run.get()) and outer.error:
            raise StateError("the run was stopped")
        return Plan.run(self, feeds)

    def run_on(self, pool: Executor, feeds: Sequence[Value]) -> list[Value]:
        slots = [*feeds, *self._unfed]
        _Run(self, slots).finish_on(pool)
        return [slots[i] for i in self.fetches]

    @cached_property
    def schedule(self) -> _Schedule:
        position = {name: index for index, task in enumerate(self._tasks) for name in (task.name, *dict(task.outputs))}
        position |= {name: position[other] for name, other in self._stand_ins.items() if other in position}
        maker = {slot: index for index, step in enumerate(self.steps) for slot in step.outputs}
        schedule = _Schedule([[] for _ in self.steps], [], [0] * (self.feed_count + len(self._unfed)))
        last_ordered: list[int] = []
        for index, (task, step) in enumerate(zip(self._tasks, self.steps)):
            sources = {maker[slot] for slot in step.inputs if slot in maker}
            # A stand-in whose output is fed may come later, and is not waited for.
            sources.update(position[name] for name in task.after if position.get(name, index) < index)
            if task.is_ordered:
                sources.update(last_ordered)
                last_ordered = [index]
            for source in sources:
                schedule.followers[source].append(index)
            schedule.waits.append(len(sources))
            for slot in step.inputs:
                schedule.readers[slot] += 1
        for slot in self.fetches:
            schedule.readers[slot] += 1
        return schedule


class _Run:
    """One run on a pool. Workers take steps until none is ready and never wait, so a bounded pool cannot deadlock."""

    def __init__(self, plan: GraphPlan, slots: list[Value]) -> None:
        self.steps = plan.steps
        self.slots = slots
        self.followers = plan.schedule.followers
        self.waits = plan.schedule.waits.copy()
        self.readers = plan.schedule.readers.copy()
        # A heap: the earliest step goes first, which frees tensors about as soon as one thread would.
        self.ready = [index for index, count in enumerate(self.waits) if not count]
        self.lock = threading.Lock()
        self.changed = threading.Condition(self.lock)
        self.working = 0
        self.is_worker_queued = False
        self.error: BaseException | None = None

    def finish_on(self, pool: Executor) -> None:
        """Ask the pool for one more worker whenever a step is ready and none is on its way."""
        future: Future[None] | None = None
        try:
            while action := self._next_action():
                if action == "submit":
                    future = self._submit(pool)
                    continue
                if future and future.done() and not future.cancelled() and (refusal := future.exception()):
                    warnings.warn(f"the pool cannot run nodes, so this thread does: {refusal}", RuntimeWarning, 4)
                contextvars.copy_context().run(self._work, False)
        except BaseException as error:
            self.error = error
            raise
        finally:
            if future:
                future.cancel()
        if self.error:
            raise self.error

    def _next_action(self) -> str | None:
        with self.lock:
            while self.working or (self.ready and not self.error):
                if self.ready and not self.error and not self.is_worker_queued:
                    self.is_worker_queued = True
                    return "submit"
                if not self.changed.wait(_PATIENCE) and self.is_worker_queued and not self.working:
                    return "work"  # The pool is full, perhaps with this very thread.
        return None

    def _submit(self, pool: Executor) -> Future[None]:
        try:
            return pool.submit(contextvars.copy_context().run, self._work, True)
        except RuntimeError as error:
            raise StateError(f"the thread pool takes no more work: {error}") from error

    def _work(self, was_queued: bool) -> None:
        _current_run.set(self)
        with self.lock:
            self.working += 1
            self.is_worker_queued &= not was_queued
            index = self._take()
        try:
            with np.errstate(all="ignore"):
                while index is not None:
                    index = self._step(index)
        except BaseException as error:
            with self.lock:
                self.error = self.error or error
        finally:
            with self.lock:
                self.working -= 1
                if not self.working:
                    self.changed.notify()

    def _step(self, index: int) -> int | None:
        """Run a step, and take the next."""
        label, run, inputs, outputs, _ = self.steps[index]
        slots: list[Any] = self.slots
        try:
            for slot, value in zip(outputs, run(*[slots[i] for i in inputs]), strict=True):
                slots[slot] = value if self.readers[slot] else None
        except Exception as error:
            raise located(error, label) from error
        with self.lock:
            for slot in inputs:
                self.readers[slot] -= 1
                if not self.readers[slot]:
                    slots[slot] = None
            for follower in self.followers[index]:
                self.waits[follower] -= 1
                if not self.waits[follower]:
                    heapq.heappush(self.ready, follower)
            return self._take()

    def _take(self) -> int | None:
        if self.error or not self.ready:
            return None
        index = heapq.heappop(self.ready)
        if self.ready and not self.is_worker_queued:
            self.changed.notify()
        return index
