"""A subgraph that callers invoke: its shapes, its inputs, and the form that serves it now."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from flexdelegate import bugs
from flexdelegate.engine.engine import Engine
from flexdelegate.engine.forms import Shapes
from flexdelegate.engine.specials import Specials
from flexdelegate.errors import MissingKernelError, StateError
from flexdelegate.runtime.values import for_runtime
from subgraphs import Tensor

if TYPE_CHECKING:
    from flexdelegate.engine.variables import Variables

_RUNTIME_ERRORS = (RuntimeError, ValueError)


class Stage(enum.IntEnum):
    UNALLOCATED = 0
    POSTPONED = 1
    """The caller has allocated, but we have not, as when a dynamic size is a placeholder on which the model fails."""
    ALLOCATED = 2
    RAN = 3
    INPUTS_CHANGED = 4
    """It ran, on other inputs than it has now."""


_ALLOCATED, _RAN = Stage.ALLOCATED, Stage.RAN  # Looking up an enum's member would show in a small model's time.


class Entry:
    """All forms give its inputs and outputs the indices that the file does. An input keeps its value across them."""

    def __init__(self, engine: Engine, number: int) -> None:
        self.engine, self.number = engine, number
        self.graph = engine.source.model.subgraphs[number]
        self.inputs = [tensor.index or 0 for tensor in self.graph.inputs]
        self.first_shapes: Shapes = tuple(tensor.initial_shape for tensor in self.graph.inputs)
        self.has_run = False
        self._variables = engine.variables if engine.variables and engine.variables.first else None
        self._changes_state = engine.has_state and number in engine.changing_entries
        self.specials = Specials(engine, number)
        engine.entries.add(self)
        self.reset()

    def reset(self) -> None:
        self._held: dict[int, Any] = {}
        """The values of inputs, while no form has room for them."""
        self.stage = Stage.UNALLOCATED
        self._choose(self.first_shapes)
        self.form.resize(self.subgraph, self.inputs, self.shapes)

    def _choose(self, shapes: Shapes) -> None:
        self.shapes, self.stage = shapes, Stage.UNALLOCATED
        if self.specials.ledger is not self.engine.ledger:  # The engine has started again.
            self.specials = Specials(self.engine, self.number)
        self.special, self.form, self._next_kind = self.specials.choose(shapes)
        self.subgraph = 0 if self.special else self.number
        self._is_timed = (self.special.trial if self.special else self._next_kind) is not None
        self._failure: Exception | None = None
        """Why the rewritten form gave way to the plain one, which has yet to run."""

    # The way of resize_tensor_input, allocate_tensors, set_tensor and invoke.

    def resize_input(self, index: int, shape: tuple[int, ...]) -> bool:
        """Whether the shape is a new one."""
        shapes = tuple(shape if at == index else old for at, old in zip(self.inputs, self.shapes))
        if shapes == self.shapes:
            return False
        self._hold([other for other in self.inputs if other != index])
        self._held.pop(index, None)
        self._choose(shapes)
        self.form.resize(self.subgraph, self.inputs, shapes)
        return True

    def resize_state(self, index: int, shape: tuple[int, ...]) -> None:
        if shape != self.form.stock.shape(index, self.subgraph):
            self._hold(self.inputs)
            self.form.resize_state(index, shape)
            self.stage = Stage.UNALLOCATED

    def allocate_tensors(self) -> None:
        """Programs allocate before they resize, when a dynamic size is still 1: too short for a convolution, say.

        TensorFlow lets that pass, as it prepares most ops only when they run. The error comes if the sizes are used.
        """
        self.engine.allocates_as_primary = True
        if self.stage >= _ALLOCATED:
            return
        try:
            self._allocate()
        except _RUNTIME_ERRORS as error:
            is_placeholder = self.shapes == self.first_shapes and not all(x.is_static for x in self.graph.inputs)
            if not is_placeholder or isinstance(error, MissingKernelError):
                raise
            self.stage = Stage.POSTPONED

    def set(self, index: int, value: Any) -> None:
        if self.stage < _ALLOCATED:
            if self.stage is Stage.UNALLOCATED:
                self._held[index] = for_runtime(np.array(value))
                return
            self._allocate()
        self.form.stock.set(index, value, self.subgraph)
        self.note_new_inputs()

    def note_new_inputs(self) -> None:
        if self.stage is _RAN:
            self.stage = Stage.INPUTS_CHANGED

    def invoke_allocated(self) -> None:
        if self.stage < _ALLOCATED:
            if self.stage is Stage.UNALLOCATED:
                raise StateError("Invoke called on model that is not ready: call allocate_tensors() first")
            self._allocate()
        self._invoke()

    # The way of a signature runner.

    def call(self, values: Sequence[Any], shapes: Shapes) -> None:
        """Run on a value for each input. None leaves one as it is."""
        self._feed(values, shapes)
        self._invoke()

    def _feed(self, values: Sequence[Any], shapes: Shapes) -> None:
        if shapes != self.shapes or self.stage < _ALLOCATED:
            self.form.stock.require_no_views()
            unfed = [index for index, value in zip(self.inputs, values) if value is None]
            self._held = {index: value for index, value in self._held.items() if index in unfed}
            self._hold(unfed)
            self._choose(shapes)
            self._allocate()
        write, subgraph = self.form.stock.set, self.subgraph
        for index, value in zip(self.inputs, values):
            if value is not None:
                write(index, value, subgraph)

    def warm_up(self, values: Sequence[Any], shapes: Shapes) -> None:
        """Do now what later calls with these shapes would stall for. It runs nothing that changes state."""
        self._feed(values, shapes)
        self.note_new_inputs()
        may_run = not self._changes_state
        if may_run:
            self._invoke()  # For its error, if the inputs are at fault.
        while self._is_timed:
            special = self.special
            for _ in range(2 if may_run else 0):
                self._run_timed()
            if self._next_kind is not None:
                self.specials.make(shapes, self._next_kind, may_generalize=False)
            elif special and special.trial and not may_run:
                break  # Its trial goes on in the calls to come.
            elif special and special.trial and not self.specials.judge(special):
                continue
            self._move()
        self.specials.settle(shapes)
        if may_run:
            self._invoke()

    # Running, and moving between forms.

    def _allocate(self) -> None:
        try:
            self.form.allocate(self.subgraph, self.inputs, self.shapes, self._is_primary())
        except _RUNTIME_ERRORS as error:
            self._turn_to_plain(error)
            self._allocate()
            return
        self.stage = _ALLOCATED
        while self._held:
            self.form.stock.set(*self._held.popitem(), self.subgraph)

    def _is_primary(self) -> bool:
        return self.number == 0 and self.engine.allocates_as_primary

    def _invoke(self) -> None:
        self.has_run = True
        if self._failure is None:
            try:
                if self._is_timed:
                    self._invoke_timed()
                else:
                    if self._variables:
                        self._fetch_variables(self._variables)
                    self.form.stock.invoke(self.subgraph)
                self.stage = _RAN
                return
            except RuntimeError as error:
                self.note_new_inputs()
                self._turn_to_plain(error)
        self._invoke_after_failure()

    def _invoke_timed(self) -> None:
        special, kind = self.special, self._next_kind
        if self.form.stock.views:
            pass  # A move would leave them showing the old form.
        elif kind is not None and self.specials.has_earned(self.shapes, kind):
            self.specials.make(self.shapes, kind)
            self._move()
        elif special and (not special.trial or self.specials.judge(special)):
            self._move()
        self._run_timed()

    def _run_timed(self) -> None:
        if self._variables:
            self._fetch_variables(self._variables)
        start = perf_counter()
        self.form.stock.invoke(self.subgraph)
        seconds = perf_counter() - start
        self.engine.ledger.calls_to_wait -= 1
        if book := self.special.trial if self.special else self.specials.book:
            book.add(self.shapes, seconds)

    def _fetch_variables(self, variables: Variables) -> None:
        if self.form.compiled and not (variables.is_in_arrays or variables.bring_to_arrays(self.engine.general)):
            self.engine.can_specialize = False
            self._move()
        if self.form.compiled:
            variables.is_in_general &= not self._changes_state
        elif self.engine.has_state:
            variables.bring_to_general(self.form)
            variables.is_in_arrays &= not self._changes_state

    def has_unread_outputs(self) -> bool:
        """A signature runner takes its outputs at once."""
        return self.stage >= _RAN and self._is_primary()

    def step_aside(self) -> None:
        """Its form is about to lose its memory."""
        self._hold(self.inputs)
        self.stage = min(self.stage, Stage.POSTPONED)

    def _move(self) -> None:
        """To the form that should serve the present shapes, with the present inputs."""
        self._hold(self.inputs)
        self.specials.choices.clear()
        self._choose(self.shapes)
        self._allocate()

    def _hold(self, indices: list[int]) -> None:
        if self.stage < _ALLOCATED:
            return
        for index in indices:
            try:
                value = self.form.stock.get(index, self.subgraph)
            except ValueError:  # A string that was never set.
                continue
            self._held[index] = for_runtime(value)

    def _turn_to_plain(self, error: Exception) -> None:
        """Where builtins of ours fail, the original ops either succeed or say what is wrong in the model's terms."""
        if (own := self.form.own_error()) is not None:
            raise own from own.__cause__
        if not self.form.is_rewritten or self.engine.is_single or not self.engine.has_all_kernels:
            raise error
        self._hold(self.inputs)
        self.form, self.subgraph, self._is_timed = self.engine.plain(), self.number, False
        self.stage, self._failure = Stage.UNALLOCATED, error

    def _invoke_after_failure(self) -> None:
        failure, self._failure = self._failure, None
        assert failure
        try:
            if self.stage < _ALLOCATED:
                self._allocate()
            self._invoke()
        except BaseException:
            self._move()  # The input was at fault, so the next call starts from the fast form again.
            raise
        bugs.report("running the rewritten model", failure)

    def watch(self, tensors: list[Tensor]) -> None:
        """Move to forms that keep these inner tensors, and compute them for the last call if its inputs are here."""
        stage = self.stage
        self.form.stock.require_no_views()
        self._hold(self.inputs)
        if tensors:
            self.engine.watch(self.number, tensors)
        self._choose(self.shapes)
        if stage >= _ALLOCATED:
            self._allocate()
        if stage is _RAN:
            self._invoke()

    def follow(self, other: Entry) -> None:
        """Take over the shapes and inputs of this entry point in another engine."""
        other._hold(other.inputs)
        self._held = dict(other._held)
        self._choose(other.shapes)
        if other.stage >= _ALLOCATED:
            self._allocate()
