"""The thread pools on which a session can run a graph."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Executor


class LazyPool:
    """Threads that start on first use, and again in a forked child, which inherits none."""

    def __init__(self, name: str, size: int = 0) -> None:
        self._name = name
        self._size = size
        self._by_process: dict[int, Executor] = {}

    def executor(self) -> Executor:
        process = os.getpid()
        if process not in self._by_process:
            from concurrent.futures import ThreadPoolExecutor

            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            # An executor starts no thread until it is used, so the loser of a race here costs nothing.
            self._by_process.setdefault(process, ThreadPoolExecutor(self._size or max(cores, 2), self._name))
        return self._by_process[process]

    def close(self) -> None:
        if executor := self._by_process.get(os.getpid()):
            executor.shutdown()


SHARED = LazyPool("flexdelegate-shared")
