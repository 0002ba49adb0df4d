"""How a kernel's output shapes follow from its inputs, for those who must know before it runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flexdelegate.kernels.values import Shape


class ShapeRule(NamedTuple):
    how: str
    values: tuple[str, ...] = ()

    def apply(self, shapes: Sequence[Shape]) -> Shape:
        """The shape of every output, for the rules that need no trial run."""
        return shapes[0] if self.how == "same" else np.broadcast_shapes(*shapes)


SAME = ShapeRule("same")
"""Every output has the shape of the first input."""

BROADCAST = ShapeRule("broadcast")
"""Every output has the shape to which all inputs broadcast."""


def given(*parameters: str) -> ShapeRule:
    """Output shapes depend only on the input shapes and on the values of the named parameters of the kernel.

    They are found by running the kernel once with zeros for its other inputs, so it must have no side effects.
    """
    return ShapeRule("trial", parameters)
