"""Interpreters in other processes: after a fork, and unpickled in a worker."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from flexdelegate.engine.engine import Engine

_MAX_IDLE = 4
_idle: list[tuple[Hashable, Engine]] = []
_alive: weakref.WeakSet[Any] = weakref.WeakSet()


def borrow(key: Hashable, load: Callable[[], Engine], borrower: object) -> Engine:
    """An engine that no one else is using. When the borrower dies, the next one to ask for `key` gets it."""
    for item in list(_idle):
        if item[0] == key:
            try:
                _idle.remove(item)
            except ValueError:  # Another thread took it.
                continue
            engine = item[1]
            for entry in engine.entries.values():
                entry.resize(entry.first_shapes)
                entry.program.resize(entry.subgraph, entry.inputs, entry.shapes)
            break
    else:
        engine = load()
    weakref.finalize(borrower, _give_back, key, engine, os.getpid()).atexit = False
    return engine


def _give_back(key: Hashable, engine: Engine, process: int) -> None:
    in_use = not all(entry.program.stock._safe_to_run() for entry in engine.entries.values())
    if process == os.getpid() and not in_use and not engine.state_has_changed():
        _idle.append((key, engine))
        del _idle[:-_MAX_IDLE]


def watch_forks(interpreter: Any) -> None:
    _alive.add(interpreter)


def abandon(engine: Engine) -> None:
    """Freeing a runtime's thread pool waits for its threads, and in a forked child they do not exist."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))


def _after_fork() -> None:
    while _idle:
        abandon(_idle.pop()[1])
    for interpreter in list(_alive):
        interpreter._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
