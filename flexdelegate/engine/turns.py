"""Telling when threads that share an interpreter have spoiled each other's `set_tensor`, `invoke`, `get_tensor`."""

from __future__ import annotations

import threading

from flexdelegate.errors import StateError

_ADVICE = "use one Interpreter for each thread, or a signature runner, which threads can share"


class _Thread(threading.local):
    def __init__(self) -> None:
        self.written: set[int] = set()
        self.unread: set[int] = set()
        self.run = 0


class Turns:
    """Handing work from thread to thread is fine. Using what another thread has overwritten is an error."""

    def __init__(self, outputs: list[int]) -> None:
        self._outputs = outputs
        self._mine = _Thread()
        self._writers: dict[int, int] = {}
        self.runs = 0

    def wrote(self, index: int) -> None:
        self._writers[index] = threading.get_ident()
        self._mine.written.add(index)
        self._mine.unread.clear()

    def overwritten(self) -> None:
        """All inputs and outputs are new, by a resize or a signature call."""
        self._writers.clear()
        self.runs += 1
        self._mine.written.clear()
        self._mine.unread.clear()

    def invoking(self) -> None:
        mine, me = self._mine, threading.get_ident()
        written, mine.written = mine.written, set()
        if any(self._writers.get(index) != me for index in written):
            raise StateError(f"another thread replaced this thread's inputs before invoke; {_ADVICE}")
        mine.run = self.runs = self.runs + 1
        mine.unread.update(self._outputs)

    def reading(self, index: int) -> None:
        mine = self._mine
        if index in mine.unread:
            mine.unread.discard(index)
            if mine.run != self.runs:
                raise StateError(f"another thread replaced this thread's outputs before they were read; {_ADVICE}")
