"""Dimensions that are unknown until run time, yet can be told to be equal."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from subgraphs import Tensor


class Symbol:
    """The size of `tensor` along `axis`, or with no axis the value of a scalar that is not negative."""

    __slots__ = ("axis", "serial", "tensor")
    _serials = itertools.count()

    def __init__(self, tensor: Tensor, axis: int | None) -> None:
        self.tensor, self.axis, self.serial = tensor, axis, next(self._serials)

    def __repr__(self) -> str:
        return "?"


class Broadcast(frozenset[Symbol]):
    """The size to which several unknown sizes broadcast."""

    def __repr__(self) -> str:
        return "?"


Dim = int | Symbol | Broadcast | None
"""Shape inference uses None for a size that needs a symbol of its own."""

Dims = tuple[Any, ...]
"""`Dim`s, typed as `Tensor.shape` is, since a rule checks a whole shape at once and then computes with its sizes."""


def is_known(dim: object) -> TypeIs[int]:
    return type(dim) is int


def symbols(dim: Dim) -> frozenset[Symbol]:
    return dim if type(dim) is Broadcast else frozenset([dim] if type(dim) is Symbol else [])


def broadcast_dim(a: Dim, b: Dim) -> Dim:
    if a == b or b == 1:
        return a
    if a == 1 or is_known(b):
        return b
    if is_known(a):
        return a
    return None if a is None or b is None else Broadcast(symbols(a) | symbols(b))


def broadcast(*shapes: Dims) -> Dims:
    rank = max(map(len, shapes))
    result: Dims = (1,) * rank
    for shape in shapes:
        result = tuple(map(broadcast_dim, result, (1,) * (rank - len(shape)) + shape))
    return result


def product(dims: Sequence[Dim]) -> Dim:
    known, rest = math.prod(filter(is_known, dims)), [dim for dim in dims if not is_known(dim)]
    return known if not rest or known == 0 else rest[0] if known == 1 and len(rest) == 1 else None


def total(dims: Sequence[Dim]) -> Dim:
    known, rest = sum(filter(is_known, dims)), [dim for dim in dims if not is_known(dim)]
    return known if not rest else rest[0] if known == 0 and len(rest) == 1 else None


def quotient(dims: Sequence[Dim], by: Sequence[Dim]) -> Dim:
    """The size that -1 stands for when `dims` are reshaped to `by` and -1."""
    rest = [dim for dim in dims if not is_known(dim)]
    for dim in by:
        if not is_known(dim):
            if dim is None or dim not in rest:
                return None
            rest.remove(dim)
    top, bottom = math.prod(filter(is_known, dims)), math.prod(filter(is_known, by))
    return product([*rest, top // bottom]) if bottom and top % bottom == 0 else None


def firmest(dims: Sequence[Dim]) -> Dim:
    """One of several sizes that must be equal."""
    return next(filter(is_known, dims), dims[0])
