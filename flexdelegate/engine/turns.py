"""Telling when threads that share an interpreter have spoiled each other's `set_tensor`, `invoke`, `get_tensor`."""

from __future__ import annotations

from threading import get_ident

from flexdelegate.errors import StateError

_ADVICE = "use one Interpreter for each thread, or a signature runner, which threads can share"


class Turns:
    """A thread is told when another has replaced inputs that it set, or outputs that it made, before anyone used them.

    A program that hands one turn from thread to thread, as a pool does, shows that threads say nothing about whose turn
    it is. It is not watched from then on.
    """

    def __init__(self) -> None:
        self.is_watching = True
        self._writers: dict[int, int] = {}
        """The thread that set each input since the last run."""
        self._invoker: int | None = None
        """The thread whose outputs no one has read yet."""
        self._lost_inputs: set[int] = set()
        self._lost_outputs: set[int] = set()

    def wrote(self, index: int) -> None:
        me = get_ident()
        if self._writers.get(index, me) != me:
            self._lost_inputs.add(self._writers[index])
        self._writers[index] = me
        if self._lost_inputs or self._lost_outputs:  # It starts a new turn.
            self._lost_inputs.discard(me)
            self._lost_outputs.discard(me)

    def overwritten(self) -> None:
        """All inputs and outputs are new, by a resize or a signature call."""
        if self._writers or self._invoker:
            me = get_ident()
            self._lost_inputs.update(set(self._writers.values()) - {me})
            self._replace_outputs(me, None)
            self._writers.clear()

    def invoking(self) -> None:
        me = get_ident()
        if me in self._lost_inputs:
            self._lost_inputs.remove(me)
            raise StateError(f"another thread replaced this thread's inputs before invoke; {_ADVICE}")
        if self._writers and me not in self._writers.values():
            self.is_watching = False
        self._writers.clear()
        self._replace_outputs(me, me)

    def _replace_outputs(self, me: int, invoker: int | None) -> None:
        if self._invoker and self._invoker != me:
            self._lost_outputs.add(self._invoker)
        self._lost_outputs.discard(me)
        self._invoker = invoker

    def reading(self) -> None:
        me = get_ident()
        if me in self._lost_outputs:
            self._lost_outputs.remove(me)
            raise StateError(f"another thread replaced this thread's outputs before they were read; {_ADVICE}")
        if self._invoker and self._invoker != me:
            self.is_watching = False
        self._invoker = None
