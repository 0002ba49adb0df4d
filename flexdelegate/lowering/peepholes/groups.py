"""Which peepholes a rewrite tries. That follows from the model and the target alone."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple, TypeVar

from flexdelegate.lowering.build.values import Peephole
from flexdelegate.lowering.target import Target
from subgraphs import Model

F = TypeVar("F", bound=Peephole)


class Peepholes:
    """A module's own, which it calls `simplifies` and uses as a decorator."""

    def __init__(self) -> None:
        self.entries: list[tuple[str, Peephole]] = []

    def __call__(self, *builtins: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.entries += [(name, function) for name in builtins]
            return function

        return register


class Group(NamedTuple):
    module: str
    wanted_by: tuple[str, ...] = ()
    """Ops or dtypes, one of which the model must have. It is imported only then."""
    is_extra: bool = False
    """The target must name it."""


GROUPS = [
    Group("peepholes.identities"),
    Group("peepholes.fusion"),
    Group("peepholes.joined_layers"),
    Group("peepholes.layout"),
    Group("workarounds.layers"),
    Group("peepholes.equivalents"),
    Group("build.row_ops"),
    Group("peepholes.gpu", is_extra=True),
    Group("peepholes.conv3d", ("CONV_3D",)),
    Group("rules.math.gelu", ("FlexErf", "FlexErfc")),
    Group("rules.math.complex", ("complex64",)),
    Group("rules.signal.fourier", ("RFFT2D",), is_extra=True),
]
"""In the order in which they are tried."""


def active(model: Model, target: Target) -> dict[str, list[Peephole]]:
    ops = [op for graph in model.subgraphs for op in graph.ops]
    present = {op.name for op in ops} | {x.dtype for op in ops for x in op.outputs}
    found: dict[str, list[Peephole]] = {}
    for module, wanted_by, is_extra in GROUPS:
        is_wanted = not wanted_by or not present.isdisjoint(wanted_by)
        if is_wanted and (not is_extra or module in target.extra_peepholes):
            for name, function in import_module(f"flexdelegate.lowering.{module}").simplifies.entries:
                found.setdefault(name, []).append(function)
    return found
