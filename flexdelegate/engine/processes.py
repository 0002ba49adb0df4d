"""Interpreters in other processes: after a fork, and unpickled in a worker."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from flexdelegate.engine.instance import Instance

_MAX_IDLE = 4
_idle: list[tuple[Hashable, Instance]] = []
_alive: weakref.WeakSet[Any] = weakref.WeakSet()


def borrow(key: Hashable, load: Callable[[], Instance], borrower: object) -> Instance:
    """An instance that no one else is using. When the borrower dies, the next one to ask for `key` gets it."""
    for item in list(_idle):
        if item[0] == key:
            try:
                _idle.remove(item)
            except ValueError:  # Another thread took it.
                continue
            instance = item[1]
            for entry in instance.entries.values():
                entry.reset()
            break
    else:
        instance = load()
    weakref.finalize(borrower, _give_back, key, instance, os.getpid()).atexit = False
    return instance


def _give_back(key: Hashable, instance: Instance, process: int) -> None:
    in_use = any(entry.form.stock.views for entry in instance.entries.values())
    if process == os.getpid() and not in_use and not instance.state_has_changed():
        _idle.append((key, instance))
        del _idle[:-_MAX_IDLE]


def watch_forks(interpreter: Any) -> None:
    _alive.add(interpreter)


def abandon(instance: Instance) -> None:
    """Freeing a runtime's thread pool waits for its threads, and in a forked child they do not exist."""
    from flexdelegate.runtime.abi import keep_for_ever

    keep_for_ever(instance)


def _after_fork() -> None:
    while _idle:
        abandon(_idle.pop()[1])
    for interpreter in list(_alive):
        interpreter._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
