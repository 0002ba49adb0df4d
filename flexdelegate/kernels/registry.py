"""The one table of kernels. A family's module is imported when one of its ops is first wanted."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from flexdelegate.errors import UsageError
from flexdelegate.kernels.shape_rules import ShapeRule
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.op_defs import op_def

F = TypeVar("F", bound=Callable[..., Any])


class Kernel(NamedTuple):
    function: Callable[..., Any]
    is_ours: bool
    ignores: tuple[str, ...]
    shape: ShapeRule | None
    effects: Effect
    keeps_inputs: bool
    uses_blas: bool
    reads_only_shapes: bool


_ours: dict[str, Kernel] = {}
_users: dict[str, Kernel] = {}


def kernel(
    *ops: str,
    shape: ShapeRule | None = None,
    ignores: tuple[str, ...] = (),
    effects: Effect | None = None,
    keeps_inputs: bool = False,
    uses_blas: bool = False,
    reads_only_shapes: bool = False,
    replace: bool = False,
) -> Callable[[F], F]:
    """Register a function as the kernel of the named TensorFlow ops.

    Inputs come by position, a list argument as one list. Attributes come as the keyword-only parameters that the
    function declares; so do `context` (a `KernelContext`) and `state` (a dict that lasts as long as the node).
    It returns one tensor for each output, several as a tuple, a list output as a list, and never writes to an input.

    shape: how the output shapes can be known in advance; see `shape_rules`.
    ignores: attributes that cannot change the result. Any other that it does not declare must be at its default.
    effects: what it does besides computing its outputs. Left out, a kernel of this package is `Effect.PURE`. Any other
        is `Effect.UNDECLARED`, and writes state too if it takes `context` or `state`.
    keeps_inputs: it stores an input, or a view of one, past the call. Kernels that write state, call functions, or
        return a variant or resource are taken to do so anyway.
    uses_blas: it may call BLAS or LAPACK, whose threads are then bounded. That costs microseconds, which others save.
        A user's kernel is always taken to keep its inputs and to use BLAS.
    reads_only_shapes: the values of its inputs do not matter.
    replace: take the place of a kernel that is already registered.
    """
    if effects is not None and not isinstance(effects, Effect):
        raise UsageError(f"effects must be an Effect from flexdelegate.ops.effects, not {effects!r}")

    def register(function: F) -> F:
        is_ours = getattr(getattr(function, "func", function), "__module__", "").startswith("flexdelegate.")
        table = _ours if is_ours else _users
        traits = keeps_inputs or not is_ours, uses_blas or not is_ours, reads_only_shapes
        for op in ops:
            if not replace and (op in table or (not is_ours and op in _index())):
                raise UsageError(f"{op} already has a kernel; pass replace=True to take its place")
            declared = (effects or Effect.PURE) if is_ours else _users_effects(op, function, effects)
            table[op] = Kernel(function, is_ours, ignores, shape, declared, *traits)
        return function

    return register


def _users_effects(op: str, function: Callable[..., Any], declared: Effect | None) -> Effect:
    asked = [name for name in ("context", "state") if name in parameters(function)[1]]
    if declared is None:
        return Effect.UNDECLARED | _stock_effects(op) | (Effect.WRITES_STATE if asked else Effect.PURE)
    if asked and not declared.must_run:
        raise UsageError(f"the kernel of {op} takes `{asked[0]}`, so its effects cannot be {declared.text}")
    return declared


@cache
def parameters(function: Callable[..., Any]) -> tuple[list[str], dict[str, bool]]:
    """The positional parameters, and for each keyword-only one whether it is required."""
    found = inspect.signature(function).parameters.values()
    fixed = getattr(function, "keywords", {})
    return (
        [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)],
        {p.name: p.default is p.empty for p in found if p.kind is p.KEYWORD_ONLY and p.name not in fixed},
    )


@cache
def _index() -> dict[str, list[str]]:
    """The module and the effects of each of our kernels, as `scripts/generate.py` wrote them."""
    with open(os.path.join(os.path.dirname(__file__), "index.tsv"), encoding="ascii") as file:
        return {row[0]: row[1:] for row in map(str.split, file)}


def find(op: str) -> Kernel | None:
    if op not in _users and op not in _ours and op in _index():
        import_module(f"flexdelegate.{_index()[op][0]}")
    return _users.get(op) or _ours.get(op)


def effects_of(op: str) -> Effect:
    """It imports no kernel."""
    return _users[op].effects if op in _users else _stock_effects(op)


@cache
def _stock_effects(op: str) -> Effect:
    """With no kernel of ours to say, the worst that the op's definition allows."""
    if op in _index():
        return Effect.parse(_index()[op][1])
    if (definition := op_def(op)) is None:
        return Effect.UNDECLARED
    effects = Effect.WRITES_STATE if definition.is_stateful else Effect.PURE
    return effects | Effect.CALLS if {"func", "list(func)"} & {*definition.kinds.values()} else effects


def has_kernel(op: str) -> bool:
    return op in _users or op in _index()


def is_overridden(op: str) -> bool:
    """Whether a user's kernel defines the op, so that nothing may stand in for it."""
    return op in _users


def names() -> list[str]:
    return sorted({*_index(), *_users})
