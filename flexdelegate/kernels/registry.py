"""The one table of kernels. A family's module is imported when one of its ops is first wanted."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from flexdelegate.errors import UsageError
from flexdelegate.kernels.shape_rules import ShapeRule

F = TypeVar("F", bound=Callable[..., Any])


class Kernel(NamedTuple):
    function: Callable[..., Any]
    shape: ShapeRule | None
    ignores: tuple[str, ...]
    keeps_inputs: bool

    @property
    def is_ours(self) -> bool:
        return _is_ours(self.function)


_ours: dict[str, Kernel] = {}
_users: dict[str, Kernel] = {}


def kernel(
    *ops: str,
    shape: ShapeRule | None = None,
    ignores: tuple[str, ...] = (),
    keeps_inputs: bool = False,
    replace: bool = False,
) -> Callable[[F], F]:
    """Register a function as the kernel of the named TensorFlow ops.

    Inputs come by position, a list argument as one list. Attributes come as the keyword-only parameters that the
    function declares; so do `context` (a `KernelContext`) and `state` (a dict that lasts as long as the node).
    It returns one tensor for each output, several as a tuple, a list output as a list, and never writes to an input.

    shape: how the output shapes can be known in advance; see `shape_rules`.
    ignores: attributes that cannot change the result. Any other that it does not declare must be at its default.
    keeps_inputs: it stores an input, or a view of one, past the call. Kernels that take `context` or `state`, or
        return a variant or resource, are taken to do so anyway.
    replace: take the place of a kernel that is already registered.
    """

    def register(function: F) -> F:
        table = _ours if _is_ours(function) else _users
        for op in ops:
            if not replace and (op in table or (table is _users and op in _index())):
                raise UsageError(f"{op} already has a kernel; pass replace=True to take its place")
            table[op] = Kernel(function, shape, ignores, keeps_inputs)
        return function

    return register


def _is_ours(function: Callable[..., Any]) -> bool:
    return getattr(getattr(function, "func", function), "__module__", "").startswith("flexdelegate.")


@cache
def _index() -> dict[str, str]:
    """The module of each of our kernels, as `scripts/index_ops.py` wrote it."""
    with open(os.path.join(os.path.dirname(__file__), "index.tsv"), encoding="ascii") as file:
        return dict(line.split() for line in file)


def find(op: str) -> Kernel | None:
    if op not in _users and op not in _ours and op in _index():
        import_module(f"flexdelegate.{_index()[op]}")
    return _users.get(op) or _ours.get(op)


def has_kernel(op: str) -> bool:
    return op in _users or op in _index()


def is_overridden(op: str) -> bool:
    """Whether a user's kernel defines the op, so that nothing may stand in for it."""
    return op in _users


def names() -> list[str]:
    return sorted({*_index(), *_users})
