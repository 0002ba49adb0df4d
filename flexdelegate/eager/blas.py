"""Bounding the threads of NumPy's and SciPy's BLAS for the length of a call."""

from __future__ import annotations

import os
import sys
import threading
from functools import cache
from typing import Any


@cache
def _libraries(*loaded: bool) -> list[Any]:
    """SciPy brings a BLAS of its own, so the search is repeated once it is there."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Shared:
    """The setting is one for the process: the first call in sets it, and the last one out puts the old one back."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.saved: list[tuple[Any, int]] = []

    def restore(self) -> None:
        while self.saved:
            library, count = self.saved.pop()
            library.set_num_threads(count)

    def after_fork(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.restore()


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.after_fork)


class blas_threads:
    """A context in which BLAS uses at most `count` threads. Zero sets no bound."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __enter__(self) -> None:
        if self.count:
            with _shared.lock:
                for library in _libraries("scipy.linalg" in sys.modules, "scipy.special" in sys.modules):
                    if (current := library.get_num_threads()) > self.count:
                        _shared.saved.append((library, current))
                        library.set_num_threads(self.count)
                _shared.users += 1

    def __exit__(self, *_: object) -> None:
        if self.count:
            with _shared.lock:
                _shared.users = max(_shared.users - 1, 0)
                if not _shared.users:
                    _shared.restore()
