"""What a shape rule is told of an input, and how it gives up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy.typing as npt

from flexdelegate.ops.dims import Dim, Dims, is_known
from flexdelegate.protos.dtypes import HANDLES, DType

_MAX_UNKNOWN_ELEMENTS = 1024


class Unknown(Exception):
    """A shape rule cannot tell, or the inputs are invalid, which the kernel will report if it ever gets them."""


class Operand:
    """An input before the op runs. Asking for more than is known of it raises `Unknown`."""

    __slots__ = ("_elements", "dtype", "known_shape", "value")

    def __init__(
        self,
        dtype: DType,
        shape: Dims | None,
        value: npt.NDArray[Any] | None = None,
        elements: Sequence[Dim] | None = None,
    ) -> None:
        """`elements` are for a small integer tensor that holds sizes, not all of which are known."""
        self.dtype, self.value, self._elements = dtype, value, elements
        # What a runtime says of a handle's shape is not what the kernel will see.
        self.known_shape = None if dtype in HANDLES else shape

    @property
    def shape(self) -> Dims:
        if self.known_shape is None:
            raise Unknown
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def of_rank(self, *ranks: int) -> Dims:
        """The shape, which must have one of these ranks."""
        require(self.rank in ranks)
        return self.shape

    def of_min_rank(self, rank: int) -> Dims:
        require(self.rank >= rank)
        return self.shape

    def elements(self, count: int | None = None) -> Dims:
        """An integer tensor's values, flat, with None for each that is not known. There must be `count`, if given."""
        require(self.dtype.dtype.kind in "iu")
        found: Sequence[Dim]
        if self.value is not None:
            found = self.value.ravel().tolist()
        elif self._elements is not None:
            found = self._elements
        else:
            size = math.prod(known(self.shape)) if count is None else count
            require(size <= _MAX_UNKNOWN_ELEMENTS)
            found = [None] * size
        require(count in (None, len(found)))
        return tuple(found)

    def element(self) -> Dim:
        return self.elements(1)[0]

    def ints(self, count: int | None = None) -> list[int]:
        """Like `elements`, where all must be known."""
        return known(self.elements(count))


def require(condition: bool) -> None:
    if not condition:
        raise Unknown


def known(dims: Sequence[Dim]) -> list[int]:
    sizes = [dim for dim in dims if is_known(dim)]
    require(len(sizes) == len(dims))
    return sizes
