"""Values that exist only while a graph is rewritten, such as a tensor list that becomes a buffer and a length."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flexdelegate.lowering.target import Declined
from subgraphs import Operator, Tensor


class Virtual:
    """A rule may return one in place of a tensor, for other rules to take apart. It crosses loops and branches.

    If one reaches an op that cannot take it, the rewrite starts again with the ops that made it left as they are.
    Each `b` is a `Builder`.
    """

    origins: frozenset[Operator] = frozenset()
    """The Flex ops that it stems from. The tracer keeps this up."""

    def parts(self) -> list[Tensor]:
        """The tensors that carry it."""
        raise NotImplementedError

    def with_parts(self, parts: list[Tensor]) -> Virtual:
        raise NotImplementedError

    def adapted(self, b: Any, other: Any) -> Virtual:
        """This value in a form that can also hold `other`, the next iteration's or the other branch's.

        It returns itself if it has that form already; the two then have parts that correspond.
        """
        raise NotImplementedError

    def after_loop(self, b: Any) -> Virtual:
        """This value as a loop leaves it, for checks that would be too slow on every trip."""
        return self

    def through_builtin(self, b: Any, op: Operator, inputs: list[Any]) -> list[Any]:
        """The results of a builtin that has this among its inputs."""
        raise Declined(f"the builtin {op.name} reads it")

    def materialized(self, b: Any) -> Tensor:
        """The real tensor, for an op that stays or for an output."""
        raise Declined("it is needed as it is")


class StartOver(Exception):
    """The ops that a virtual value stems from must stay Flex ops."""

    def __init__(self, values: Iterable[Any], reason: str) -> None:
        self.origins, self.reason = origins_of(values), reason


def origins_of(values: Iterable[Any]) -> frozenset[Operator]:
    return frozenset().union(*[value.origins for value in values if isinstance(value, Virtual)])


def flatten(values: Sequence[Any]) -> list[Tensor]:
    return [part for value in values for part in (value.parts() if isinstance(value, Virtual) else [value])]


def unflatten(values: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    """Values of the same forms as `values`, carried by other tensors."""
    stream: Iterator[Tensor] = iter(tensors)
    return [_rebuilt(value, stream) if isinstance(value, Virtual) else next(stream) for value in values]


def _rebuilt(value: Virtual, stream: Iterator[Tensor]) -> Virtual:
    new = value.with_parts([next(stream) for _ in value.parts()])
    new.origins = value.origins
    return new


def adapt_all(b: Any, values: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """`values`, each adapted to its counterpart."""
    adapted = []
    for value, other in zip(values, others, strict=True):
        if isinstance(value, Virtual) or isinstance(other, Virtual):
            origins = origins_of([value, other])
            try:
                if type(value) is not type(other):
                    raise Declined("control flow merges it with a value that stays with the delegate")
                value = value.adapted(b, other)
            except Declined as reason:
                raise StartOver([value, other], str(reason)) from None
            value.origins = origins
        adapted.append(value)
    return adapted
