"""The table of lowering rules. A family's module is imported when one of its ops is first met."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from flexdelegate.kernels.binding import Convention
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.target import Declined

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    ignores: tuple[str, ...]
    takes: tuple[type, ...]


_rules: dict[str, list[Rule]] = {}


def rule(*ops: str, ignores: tuple[str, ...] = (), takes: tuple[type, ...] = ()) -> Callable[[F], F]:
    """Register `function(b, *inputs, **attributes)` as a way to write the named TensorFlow ops in builtins.

    It is called as a kernel is, with a `Builder` first and tensors for arrays. It returns a tensor or a `Virtual` for
    each output, or raises `Declined`; what it emitted until then is dropped, as nothing reads it. It may also declare
    `op` (the op's name), `site` (its subgraph and operator in the original model) and `call(b, function, *args)`, which
    inlines a subgraph function.

    ignores: attributes that cannot change the result. Any other that it does not declare must be at its default.
    takes: the kinds of `Virtual` that it accepts as inputs. Rules for one op are tried in turn.
    """

    def register(function: F) -> F:
        for op in ops:
            _rules.setdefault(op, []).append(Rule(function, ignores, takes))
        return function

    return register


@cache
def _index() -> dict[str, list[str]]:
    """The modules with rules for each op, as `scripts/generate.py` wrote them."""
    with open(os.path.join(os.path.dirname(__file__), "rules", "index.tsv"), encoding="ascii") as file:
        return {op: modules for op, *modules in map(str.split, file)}


def find(op: str) -> list[Rule]:
    """In an order that does not depend on what was imported first."""
    for module in _index().get(op, ()):
        import_module(f"flexdelegate.{module}")
    return sorted(_rules.get(op, ()), key=lambda found: (len(found.takes), found.function.__module__))


def names() -> list[str]:
    return sorted({*_index(), *_rules})


def through_rules(b: Builder, op: str, inputs: Sequence[Any], attrs: Mapping[str, Any] | None = None) -> Any:
    """What another op's rules make of plain tensors. A list argument is a list."""
    reason = Declined("builtins cannot express it")
    for found in find(op):
        if not found.takes:
            try:
                return found.function(
                    b, *inputs, **Convention(op, found.function, attrs or {}, {"op": op}, found.ignores).keywords
                )
            except Declined as declined:
                reason = declined
    raise reason
