"""The stages of a tf.data pipeline, each of which knows how to emit the loop that visits its elements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.rules.containers.lists import ListValue, new_list
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor

Values = list[Any]
Step = Callable[[Builder, Values, Values], Values]
"""From an element and the state to the next state."""
Wants = Callable[[Builder, Values], Tensor] | None
"""Whether a state calls for another element. None always does."""
Transform = Callable[[Builder, Values], Values]

# A loop copies the batch that it is filling on every trip.
_MAX_COLLECTED = 1024


class Stage:
    def fold(self, b: Builder, step: Step, state: Values, wants: Wants = None) -> Values:
        """The state after a step for each element. As in TensorFlow, none is computed before it is wanted."""
        raise NotImplementedError

    def mapped(self, transform: Transform) -> Stage:
        return Each(self, lambda b, element: Once(lambda _: transform(b, element)))

    def taken(self, b: Builder, limit: Size) -> Stage:
        return Taken(self, limit)

    def batched(self, b: Builder, size: Size, keeps_rest: Tensor) -> Stage:
        if not is_known(size):
            raise Declined("it collects batches one element at a time, and their size is not a constant")
        if size > _MAX_COLLECTED:
            raise Declined(f"it collects batches of more than {_MAX_COLLECTED} elements one by one")
        return Collected(self, size, keeps_rest)


def _also(b: Builder, test: Tensor, wants: Wants, state: Values) -> Tensor:
    return b.op("LOGICAL_AND", test, wants(b, state)) if wants else test


def _is_false(b: Builder, test: Tensor) -> bool:
    return (value := b.value(test)) is not None and not value


def _while_first(wants: Wants) -> Wants:
    """For a state with a bool put in front of it."""
    return lambda b, state: _also(b, state[0], wants, state[1:])


def _times(b: Builder, count: Size, body: Callable[..., Values], state: Values, wants: Wants) -> Values:
    """`body(b, i, *state)`, up to `count` times."""
    limit = b.size(count)
    if wants is None:
        return b.repeat(limit, body, state, "dataset")
    return b.while_loop(
        lambda c, i, *values: _also(c, c.op("LESS", i, limit), wants, list(values)),
        lambda c, i, *values: [c.op("ADD", i, 1), *body(c, i, *values)],
        [b.constant(0), *state],
        "dataset",
    )[1:]


@dataclass
class Rows(Stage):
    """Rows of tensors, each through a function. Its loop is counted, so stateless work can move out of it."""

    tensors: list[Tensor]
    transform: Transform | None = None

    def _count(self, b: Builder) -> Size:
        return b.shape(self.tensors[0])[0]

    def _element(self, b: Builder, index: Tensor) -> Values:
        row = [b.gather(x, index) for x in self.tensors]
        return self.transform(b, row) if self.transform else row

    def fold(self, b: Builder, step: Step, state: Values, wants: Wants = None) -> Values:
        return _times(b, self._count(b), lambda c, i, *now: step(c, self._element(c, i), list(now)), state, wants)

    def mapped(self, transform: Transform) -> Stage:
        first = self.transform
        return Rows(self.tensors, (lambda b, row: transform(b, first(b, row))) if first else transform)

    def _window(self, b: Builder, start: Size, count: Size) -> list[Tensor]:
        # The others take their size from the first one's shape, so that later passes can tell that it is the same.
        first = b.narrow(self.tensors[0], 0, start, count)
        return [first, *(b.narrow(x, 0, start, b.shape(first)[0]) for x in self.tensors[1:])]

    def taken(self, b: Builder, limit: Size) -> Stage:
        return Rows(self._window(b, 0, b.calc("MINIMUM", self._count(b), limit)), self.transform)

    def batched(self, b: Builder, size: Size, keeps_rest: Tensor) -> Stage:
        """The full batches are rows too, of one static size. A short last one is peeled off."""
        count = b.calc("FLOOR_DIV", self._count(b), size)
        covered = b.calc("MUL", count, size)
        rest = b.calc("SUB", self._count(b), covered)
        has_rest = b.op("LOGICAL_AND", keeps_rest, b.op("GREATER", rest, 0))
        short = Once(lambda c: self._stacked(c, self._window(c, covered, rest)), has_rest)
        if count == 0:
            return short
        first, *others = self._window(b, 0, covered)
        first = b.reshape(first, [count, size, *b.shape(first)[1:]])
        others = [b.reshape(x, [*b.shape(first)[:2], *b.shape(x)[1:]]) for x in others]
        full = Rows([first, *others], self._stacked)
        return full if rest == 0 or _is_false(b, keeps_rest) else Chain([full, short])

    def _stacked(self, b: Builder, tensors: Values) -> Values:
        if not self.transform:
            return tensors
        part, count = Rows(tensors, self.transform), b.shape(tensors[0])[0]

        def store(inner: Builder, index: Tensor, *columns: ListValue) -> Values:
            return _stored(inner, list(columns), index, part._element(inner, index))

        blanks = _blank_columns(b, count, lambda trial: part._element(trial, trial.parameter("int32", ())))
        return [_column(b, column) for column in b.repeat(count, store, blanks, "batch")]


def _blank_columns(b: Builder, length: Size, element: Callable[[Builder], Values]) -> Values:
    """A list for each component. Their dtypes come from tracing an element in a graph that is thrown away."""
    components = element(b.child("trial"))
    if not all(type(x) is Tensor for x in components):
        raise Declined("it batches lists or datasets")
    blanks = [new_list(b, x.dtype, None, length) for x in components]
    return [blank.with_buffer(b, x.shape) if x.is_static else blank for blank, x in zip(blanks, components)]


def _stored(b: Builder, columns: Values, index: Tensor, element: Values) -> Values:
    return [column.stored(b, index, x, may_grow=False) for column, x in zip(columns, element, strict=True)]


def _column(b: Builder, column: ListValue) -> Tensor:
    if column.is_unproven:
        raise Declined("the elements of a batch may differ in shape; --shape may settle it")
    return column.elements(b, None)


@dataclass
class Once(Stage):
    """One element, or none if `test` is false."""

    element: Callable[[Builder], Values]
    test: Tensor | None = None

    def fold(self, b: Builder, step: Step, state: Values, wants: Wants = None) -> Values:
        test = _also(b, self.test or b.constant(True), wants, state)
        return b.branch(test, lambda c: step(c, self.element(c), state), lambda _: state, "element")


@dataclass
class Chain(Stage):
    stages: list[Stage]

    def fold(self, b: Builder, step: Step, state: Values, wants: Wants = None) -> Values:
        for stage in self.stages:
            state = stage.fold(b, step, state, wants)
        return state


@dataclass
class Each(Stage):
    """Each element gives way to the elements of a stage of its own: a map, a filter or a flat map."""

    source: Stage
    expand: Callable[[Builder, Values], Stage]

    def fold(self, b: Builder, step: Step, state: Values, wants: Wants = None) -> Values:
        def visit(inner: Builder, element: Values, now: Values) -> Values:
            stage = self.expand(inner, element)
            # The source has just asked whether one element is wanted.
            return stage.fold(inner, step, now, None if type(stage) is Once else wants)

        return self.source.fold(b, visit, state, wants)


@dataclass
class Taken(Stage):
    source: Stage
    limit: Size

    def fold(self, b: Builder, step: Step, state: Values, wants: Wants = None) -> Values:
        return self.source.fold(
            b,
            lambda c, element, now: [c.op("ADD", now[0], 1), *step(c, element, now[1:])],
            [b.constant(0), *state],
            lambda c, now: _also(c, c.op("LESS", now[0], self.limit), wants, now[1:]),
        )[1:]


@dataclass
class TakenWhile(Stage):
    source: Stage
    predicate: Callable[[Builder, Values], Tensor]

    def fold(self, b: Builder, step: Step, state: Values, wants: Wants = None) -> Values:
        def visit(inner: Builder, element: Values, now: Values) -> Values:
            holds = self.predicate(inner, element)
            return [holds, *Once(lambda _: element, holds).fold(inner, step, now[1:])]

        return self.source.fold(b, visit, [b.constant(True), *state], _while_first(wants))[1:]


@dataclass
class Repeated(Stage):
    source: Stage
    count: Size
    is_endless: Tensor
    """Then a pass with no element is the last."""

    def fold(self, b: Builder, step: Step, state: Values, wants: Wants = None) -> Values:
        if _is_false(b, self.is_endless):
            return _times(b, self.count, lambda c, _, *now: self.source.fold(c, step, list(now), wants), state, wants)
        if b.value(self.is_endless) and wants is None:
            raise Declined("nothing ends its repeats")
        yes, no = b.constant(True), b.constant(False)

        def one_pass(inner: Builder, _: Tensor, __: Tensor, *values: Any) -> Values:
            found, *after = self.source.fold(
                inner,
                lambda c, element, now: [yes, *step(c, element, now[1:])],
                [no, *values],
                wants and (lambda c, now: wants(c, now[1:])),
            )
            return [inner.op("LOGICAL_OR", found, inner.op("LOGICAL_NOT", self.is_endless)), *after]

        return _times(b, self.count, one_pass, [yes, *state], _while_first(wants))[1:]


@dataclass
class Collected(Stage):
    """Batches of elements that arrive one by one."""

    source: Stage
    size: int
    keeps_rest: Tensor

    def _sample(self, b: Builder) -> Values:
        seen: Values = []

        def note(_: Builder, element: Values, state: Values) -> Values:
            seen[:] = element
            return state

        self.source.fold(b, note, [], lambda c, _: c.parameter("bool", ()))
        return seen

    def fold(self, b: Builder, step: Step, state: Values, wants: Wants = None) -> Values:
        blanks = _blank_columns(b, self.size, self._sample)
        split = 1 + len(blanks)

        def visit(inner: Builder, element: Values, now: Values) -> Values:
            columns = _stored(inner, now[1:split], now[0], element)
            filled = inner.op("FLOOR_MOD", inner.op("ADD", now[0], 1), self.size)
            full = Once(lambda c: [_column(c, column) for column in columns], inner.op("EQUAL", filled, 0))
            return [filled, *columns, *full.fold(inner, step, now[split:])]

        inner_wants = wants and (lambda c, now: wants(c, now[split:]))
        after = self.source.fold(b, visit, [b.constant(0), *blanks, *state], inner_wants)
        if _is_false(b, self.keeps_rest):
            return after[split:]

        def short(inner: Builder) -> Values:
            return [inner.narrow(_column(inner, column), 0, 0, inner.sizes(after[0])[0]) for column in after[1:split]]

        has_rest = b.op("LOGICAL_AND", self.keeps_rest, b.op("GREATER", after[0], 0))
        return Once(short, has_rest).fold(b, step, after[split:], wants)
