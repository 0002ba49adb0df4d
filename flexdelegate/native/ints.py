"""Sizes, strides and offsets. They stay polynomials until they are used, so that equal ones can be seen to be."""

from __future__ import annotations

import math
from collections.abc import Iterable


class Poly:
    """Over 64-bit values of the generated code. It is never a constant: arithmetic gives an int for one."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[tuple[str, ...], int]) -> None:
        self.terms = terms

    def __add__(self, other: Int) -> Int:
        terms = dict(self.terms)
        for names, factor in _terms(other).items():
            terms[names] = terms.get(names, 0) + factor
        return _simplest(terms)

    def __mul__(self, other: Int) -> Int:
        terms: dict[tuple[str, ...], int] = {}
        for mine, first in self.terms.items():
            for theirs, second in _terms(other).items():
                names = tuple(sorted(mine + theirs))
                terms[names] = terms.get(names, 0) + first * second
        return _simplest(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Int:
        return self * -1

    def __sub__(self, other: Int) -> Int:
        return self + -other

    def __rsub__(self, other: Int) -> Int:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return "+".join("*".join([str(factor), *names]) for names, factor in self.terms.items())


Int = int | Poly
Ints = tuple[Int, ...]


def _terms(value: Int) -> dict[tuple[str, ...], int]:
    return value.terms if isinstance(value, Poly) else {(): value}


def _simplest(terms: dict[tuple[str, ...], int]) -> Int:
    terms = {names: factor for names, factor in terms.items() if factor}
    return Poly(terms) if any(terms) else terms.get((), 0)


def product(values: Iterable[Int]) -> Int:
    return math.prod(values)  # type: ignore[type-var]


def dot(first: Iterable[Int], second: Iterable[Int]) -> Int:
    total: Int = 0
    for x, y in zip(first, second):
        if x and y:
            total += x * y
    return total


def exact_quotient(value: Int, divisor: Int) -> Int | None:
    """None unless the divisor is one term that divides every term of the value."""
    if len(_terms(divisor)) != 1 or divisor == 0:
        return None
    [(divisors, by)] = _terms(divisor).items()
    terms = {}
    for names, factor in _terms(value).items():
        rest = list(names)
        for name in divisors:
            if name not in rest:
                return None
            rest.remove(name)
        if factor % by:
            return None
        terms[tuple(rest)] = factor // by
    return _simplest(terms)


def dense_strides(shape: Ints) -> Ints:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def guess(value: Int) -> int:
    """For choosing among ways that are all right: an unknown is taken to be middling."""
    return sum(factor * 32 ** len(names) for names, factor in _terms(value).items())
