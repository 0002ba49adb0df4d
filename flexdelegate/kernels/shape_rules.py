"""How a kernel's output shapes follow from its inputs, for those who must know before it runs.

A rule is a function. It takes an `Operand` for each input, flat, and the attributes that it declares as keyword-only
parameters. It returns the shape of every output, or a list with one for each, where None is a size that it cannot
tell. It raises `Unknown` if it cannot even tell the ranks. `flexdelegate.ops.shapes` has more rules than these.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand, require
from flexdelegate.ops.shapes import broadcast_shape


class Trial(NamedTuple):
    values: tuple[str, ...]


SymbolicRule = Callable[..., Dims | list[Dims]]
ShapeRule = SymbolicRule | Trial


def shaped(*outputs: int | Dims) -> SymbolicRule:
    """For each output, the position of the input whose shape it has, or else its shape. One entry serves for all."""
    last = max((entry for entry in outputs if isinstance(entry, int)), default=-1)

    def rule(*inputs: Operand) -> Dims | list[Dims]:
        require(len(inputs) > last)
        shapes = [inputs[entry].shape if isinstance(entry, int) else entry for entry in outputs]
        return shapes if len(shapes) > 1 else shapes[0]

    return rule


def sized_by(position: int, rank: int | None = None) -> SymbolicRule:
    """The input at this position holds the output's shape."""
    return lambda *inputs: inputs[position].elements(rank)


def _broadcast(*inputs: Operand) -> Dims:
    return broadcast_shape(*[x.shape for x in inputs])


SAME = shaped(0)
"""Every output has the shape of the first input."""

BROADCAST: SymbolicRule = _broadcast
"""Every output has the shape to which all inputs broadcast."""

SCALAR = shaped(())
"""Every output is a scalar."""


def given(*parameters: str) -> Trial:
    """Output shapes depend only on the input shapes and on the values of the named parameters of the kernel.

    They are found by running the kernel once with zeros for its other inputs, so it must have no side effects. This
    is the last resort: it costs that run, and tells nothing unless every size is known.
    """
    return Trial(parameters)
