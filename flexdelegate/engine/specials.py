"""The forms of one entry point that only gain speed, and the decision to make another."""

from __future__ import annotations

import enum
import time
from dataclasses import dataclass, field

from flexdelegate.engine import footprint
from flexdelegate.engine.engine import Engine
from flexdelegate.engine.forms import Form, Shapes
from flexdelegate.engine.ledger import Book
from flexdelegate.models import flex_ops
from flexdelegate.ops.dims import Symbol
from subgraphs import Model, Tensor

Pattern = tuple[tuple[int | None, ...], ...]
"""The shapes that a form serves. None is any size."""

# What a first compilation is taken to cost. `benchmarks/thresholds.py` prints what it does cost.
_SECONDS_TO_COMPILE, _SECONDS_AN_OP = 0.05, 0.0003
_LEAST_EXPECTED_GAIN = 0.02
_DOMINANT_SHARE = 0.75
_MAX_CHOICES = 1024


class Kind(enum.Enum):
    COMPILED = enum.auto()
    FIXED = enum.auto()
    """Builtins, for one set of shapes."""


@dataclass(eq=False)
class Special:
    pattern: Pattern
    form: Form | None
    """None marks shapes for which one was tried in vain."""
    kind: Kind
    size: int = 0
    trial: Book | None = field(default_factory=Book)

    def serves(self, shapes: Shapes) -> bool:
        return all(
            len(sizes) == len(shape) and all(size is None or size == given for size, given in zip(sizes, shape))
            for sizes, shape in zip(self.pattern, shapes)
        )


class Specials:
    """Generated code is tried first. Where it cannot be had, or loses, builtins are specialized for fixed shapes."""

    def __init__(self, engine: Engine, number: int) -> None:
        self.engine = engine
        self.number, self.ledger = number, engine.ledger
        self.graph = engine.model.subgraphs[number]
        self.compiled: list[Special] = []
        self.fixed: dict[Shapes, Special] = {}
        self.choices: dict[Shapes, tuple[Special | None, Kind | None]] = {}
        """Deciding anew would take longer than a small model does."""
        self.settled: set[Shapes] = set()
        """Shapes that were warmed up, and must not stall again."""
        self.book = Book()
        """Of the calls that no special form served."""
        self._seconds_before = 0.0
        ops = sum(len(graph.ops) for graph in engine.general.model.subgraphs)
        self._costs = {Kind.COMPILED: _SECONDS_TO_COMPILE + _SECONDS_AN_OP * ops, Kind.FIXED: engine.load_seconds}
        self._gains = dict.fromkeys(Kind, 1.0)

    def choose(self, shapes: Shapes) -> tuple[Special | None, Form, Kind | None]:
        """The special form for these shapes, if any; the form that serves them; and the kind to try next."""
        if choice := self.choices.get(shapes):
            special, kind = choice
            return special, (special and special.form) or self.engine.general, kind
        special = self.find(shapes)
        form = (special and special.form) or self.engine.form_for(self.number, shapes)
        kind = None if special else self.next_kind(shapes, form)
        if (special or form is self.engine.general) and len(self.choices) < _MAX_CHOICES:
            self.choices[shapes] = special, kind
        return special, form, kind

    def settle(self, shapes: Shapes) -> None:
        self.settled.add(shapes)
        self.choices.clear()

    def find(self, shapes: Shapes) -> Special | None:
        if not self.engine.can_specialize or any(0 in shape for shape in shapes):
            return None
        if (special := self.fixed.get(shapes)) and special.form:
            return special
        return next((special for special in self.compiled if special.form and special.serves(shapes)), None)

    def next_kind(self, shapes: Shapes, form: Form) -> Kind | None:
        """The one to try next, for shapes that `form` serves now."""
        engine = self.engine
        if not engine.can_specialize or shapes in self.settled or not form.is_rewritten or any(0 in s for s in shapes):
            return None
        if not self.ledger.has_room(form.weight_bytes + engine.variable_bytes()):
            return None
        if engine.may_compile and not any(special.serves(shapes) for special in self.compiled):
            return Kind.COMPILED
        is_fixed = engine.is_declared(self.number, shapes) and all(x.is_static for x in self.graph.inputs)
        return None if engine.has_state or is_fixed or shapes in self.fixed else Kind.FIXED

    def has_earned(self, shapes: Shapes, kind: Kind) -> bool:
        if kind is Kind.COMPILED:
            seconds = self.book.seconds - self._seconds_before
        else:
            seconds = account.seconds if (account := self.book.accounts.get(shapes)) else 0
        return self.ledger.has_earned(seconds * self._gains[kind], self._costs[kind])

    def make(self, shapes: Shapes, kind: Kind, may_generalize: bool = True) -> None:
        engine, start, is_compiled = self.engine, time.perf_counter(), kind is Kind.COMPILED
        pattern = self._pattern(shapes, may_generalize) if is_compiled else shapes
        special = Special(pattern, None, kind, trial=None)
        if is_compiled:
            self.compiled.append(special)
            self._seconds_before = self.book.seconds
        else:
            self.fixed[shapes] = special
        if made := engine.special_model(self.number, pattern, engine.is_declared(self.number, shapes), is_compiled):
            model, compiled = made
            size = footprint.weight_bytes(model) + (compiled.weight_bytes if compiled else 0)
            activations = footprint.activation_bytes(model) + (compiled.workspace.arena.nbytes if compiled else 0)
            if self.ledger.has_room(size):
                size += engine.make_way_for(activations, self.number)
            if self.ledger.has_room(size) and (form := engine.loaded(model, compiled)):
                special.form, special.size, special.trial = form, size, Book()
                self.ledger.free_bytes -= size
        if not special.form:
            self._gains[kind] = _LEAST_EXPECTED_GAIN
        self._costs[kind] = time.perf_counter() - start
        self.choices.clear()
        self.ledger.note_stall()

    def _pattern(self, shapes: Shapes, may_generalize: bool) -> Pattern:
        """Sizes that count trips are left open, and so are those that vary, unless one shape has most calls."""
        engine, seen = self.engine, [shapes]
        mine = self.book.accounts.get(shapes)
        unserved = {other: account for other, account in self.book.accounts.items() if not self.find(other)}
        if may_generalize and (not mine or mine.calls < _DOMINANT_SHARE * sum(a.calls for a in unserved.values())):
            ranks, is_declared = [*map(len, shapes)], engine.is_declared(self.number, shapes)
            for other in unserved:
                if [*map(len, other)] == ranks and engine.is_declared(self.number, other) == is_declared:
                    seen.append(other)
        counts = _trip_axes(engine.general.model, self.number)
        counts = {(i, axis) for i, axis in counts if _is_open(self.graph.inputs[i], axis) and shapes[i][axis] > 1}
        return tuple(
            tuple(
                None if len(set(sizes)) > 1 or (i, axis) in counts else sizes[0]
                for axis, sizes in enumerate(zip(*column))
            )
            for i, column in enumerate(zip(*seen))
        )

    def judge(self, special: Special) -> bool:
        """Whether its trial has come to an end."""
        assert special.trial
        if (gain := self.ledger.gain(special.trial, self.book)) is None:
            return False
        special.trial = None
        self.choices.clear()
        self._gains[special.kind] = max(gain, _LEAST_EXPECTED_GAIN)
        if not self.ledger.keeps(gain, special.size):
            special.form = None
            self.ledger.free_bytes += special.size
        return True


def _is_open(x: Tensor, axis: int) -> bool:
    return x.shape is not None and x.shape[axis] is None


def _trip_axes(model: Model, number: int) -> set[tuple[int, int]]:
    """The inputs and axes that loops of a rewritten model take rows along."""
    entry = model.subgraphs[number]
    found = set()
    for graph in flex_ops.reachable([entry], flex_ops.callees(model))[1:]:
        for op in graph.ops:
            shape = op.inputs[0].shape if op.name == "GATHER" else None
            size = shape[op.options["axis"]] if shape else None
            if type(size) is Symbol and size.tensor in entry.inputs and size.axis is not None:
                found.add((entry.inputs.index(size.tensor), size.axis))
    return found
