"""What a rewrite is for, and how it says no."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


class Declined(Exception):
    """A rewrite cannot show that builtins are equivalent here. The text says why, and what would help."""


@dataclass(frozen=True)
class Target:
    runtime: str | None = None
    """The runtime of this process, if the result runs here with the delegate at hand. None is a file to ship."""
    unroll: bool = False
    """Unroll every counted loop and fold every constant, as GPU delegates need."""
    trust_shapes: bool = True
    """Inputs keep to the dimensions that the file declares. If not, only their ranks are relied on."""
    trust_stored: bool = True
    """The sizes that the file stores for other tensors are real ones."""
    variables: bool = False
    """Flex variables may become builtin ones. The two kinds share no state, so the result counts only if Flex-free."""

    generator: Any = None
    """Makes machine code of what it can."""

    @property
    def in_process(self) -> bool:
        return self.runtime is not None
