"""The forms of one model, and which of them serves each entry point now."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from flexdelegate import bugs
from flexdelegate.engine.program import Program, Settings
from flexdelegate.errors import MissingKernelError
from flexdelegate.kernels import registry
from flexdelegate.kernels.values import Shape
from flexdelegate.models import flex_ops
from flexdelegate.runtime.values import for_runtime
from subgraphs import Model, Subgraph

Shapes = tuple[Shape, ...]

MAX_SPECIALIZED = 8
MAX_SPECIALIZED_BYTES = 256 << 20
_MAX_COUNTED_SHAPES = 1024


class Engine:
    """The general form serves any shape that the file declares. Other forms are made when a call needs them."""

    def __init__(self, model: Model, content: bytes, settings: Settings) -> None:
        self.model, self.content, self.settings = model, content, settings
        self.specialized: dict[tuple[int, Shapes], Program | None] = {}
        self.rewrite_seconds = 0.0
        self.is_single = True
        self._has_flex = flex_ops.has_flex(model)
        if self._has_flex and settings.lower:
            self.is_single = bool(self.changing_entries or settings.stock.get("experimental_delegates"))
            # A model that cannot move to another form must be ready for any size that its inputs are given.
            self.general = self._rewritten(trust_shapes=not self.is_single) or self.plain
        else:
            self.general = self.plain
        self.entries = {model.subgraphs.index(graph): Entry(self, graph) for graph in model.entry_points()}

    @cached_property
    def changing_entries(self) -> set[Subgraph]:
        from flexdelegate.engine.state import changing_entries

        return changing_entries(self.model)

    def state_has_changed(self) -> bool:
        return any(entry.has_run and entry.graph in self.changing_entries for entry in self.entries.values())

    @cached_property
    def has_all_kernels(self) -> bool:
        return all(registry.has_kernel(node.op) for _, _, node in flex_ops.flex_nodes(self.model))

    @cached_property
    def plain(self) -> Program:
        """The file as it is."""
        self._require_kernels(self.model)
        return Program(self.model, self.content, self.settings, is_rewritten=False)

    @cached_property
    def loose(self) -> Program:
        """For sizes other than those that the file declares, which a stock interpreter also accepts."""
        return self._rewritten(trust_shapes=False) or self.plain

    def _rewritten(self, trust_shapes: bool, entry: Subgraph | None = None, shapes: Shapes = ()) -> Program | None:
        from flexdelegate.lowering.pipeline import rewrite
        from flexdelegate.lowering.target import Target

        start = time.perf_counter()
        target = Target(self.settings.runtime, trust_shapes=trust_shapes)
        model, _ = rewrite(
            self.model, target, dict(zip(entry.inputs, shapes)) if entry else {}, [entry] if entry else []
        )
        if model is self.model:
            return None
        self._require_kernels(model)
        try:
            program = Program(model, model.to_bytes(), self.settings, is_rewritten=True)
        except (ValueError, RuntimeError) as error:
            if self.has_all_kernels and self.plain:  # If the fault is the model's, this reports it in its own terms.
                bugs.report("loading the rewritten model", error)
            return None
        self.rewrite_seconds = time.perf_counter() - start
        return program

    def _require_kernels(self, model: Model) -> None:
        nodes = reversed(list(flex_ops.flex_nodes(model))) if self._has_flex else ()
        if missing := {
            node.op: f"subgraph {graph.name!r}" for graph, _, node in nodes if not registry.has_kernel(node.op)
        }:
            raise MissingKernelError.listing(missing)

    def specialize(self, entry: Entry) -> None:
        room = min(MAX_SPECIALIZED, MAX_SPECIALIZED_BYTES // self.general.size)
        program = self._rewritten(entry.is_declared(), entry.graph, entry.shapes) if room else None
        self.specialized[entry.number, entry.shapes] = program
        while len(self.specialized) > max(room, 1):
            del self.specialized[next(iter(self.specialized))]


class Entry:
    """A subgraph that callers invoke. All forms give its inputs and outputs the indices that the file does."""

    def __init__(self, engine: Engine, graph: Subgraph) -> None:
        self.engine, self.graph = engine, graph
        self.number = engine.model.subgraphs.index(graph)
        self.inputs = [tensor.index or 0 for tensor in graph.inputs]
        self.first_shapes: Shapes = tuple(tensor.initial_shape for tensor in graph.inputs)
        self.shapes = self.first_shapes
        self.program, self.subgraph = engine.general, self.number
        self.is_allocated = False
        self.is_counting = False
        self.has_run = False
        self.is_postponed = False
        self._is_primary = False
        self._spent: dict[Shapes, float] = {}

    def is_declared(self) -> bool:
        return all(tensor.accepts(shape) for tensor, shape in zip(self.graph.inputs, self.shapes))

    def resize(self, shapes: Shapes) -> None:
        """Choose the form for these shapes. It is allocated later."""
        engine, key = self.engine, (self.number, shapes)
        self.shapes, self.is_allocated, self.is_counting, self.is_postponed = shapes, False, False, False
        self.program, self.subgraph = engine.general, self.number
        if engine.is_single:
            return
        if any(0 in shape for shape in shapes) and engine.has_all_kernels:
            self.program = engine.plain  # Some builtins abort the process on an empty tensor.
            return
        if key in engine.specialized:
            special = engine.specialized[key] = engine.specialized.pop(key)  # The last to be dropped.
            if special:
                self.program, self.subgraph = special, 0
                return
        if self.is_declared():
            self.is_counting = key not in engine.specialized and not all(x.is_static for x in self.graph.inputs)
        elif all(x.shape is None or len(x.shape) == len(shape) for x, shape in zip(self.graph.inputs, shapes)):
            self.program, self.is_counting = engine.loose, key not in engine.specialized
        else:
            self.program = engine.plain

    def allocate(self) -> None:
        def step() -> None:
            self.program.allocate(self.subgraph, self.inputs, self.shapes, self._is_primary)

        try:
            step()
        except (RuntimeError, ValueError) as error:
            self._recover(error, step, keep_inputs=False)
        self.is_allocated = True

    def allocate_if_possible(self) -> None:
        """Programs allocate before they resize, when a dynamic size is still 1: too short for a convolution, say.

        TensorFlow lets that pass, as it prepares most ops only when they run. The error comes if the sizes are used.
        """
        self._is_primary = True
        try:
            self.allocate()
        except (RuntimeError, ValueError) as error:
            is_placeholder = self.shapes == self.first_shapes and not all(x.is_static for x in self.graph.inputs)
            if not is_placeholder or isinstance(error, MissingKernelError):
                raise
            self.is_postponed = True

    def invoke(self) -> None:
        self.has_run = True
        if self.is_counting:
            self._invoke_counted()
            return
        try:
            self.program.stock._interpreter.Invoke(self.subgraph)
        except RuntimeError as error:
            self._recover(error, self.invoke, keep_inputs=True)

    def _invoke_counted(self) -> None:
        """A shape gets a form of its own once it has cost as much time as making one does."""
        if self._spent.get(self.shapes, 0) > self.engine.rewrite_seconds:
            del self._spent[self.shapes]
            values = self._input_values()
            self.engine.specialize(self)
            self.resize(self.shapes)
            self._restart(values)
            self.invoke()
            return
        start = time.perf_counter()
        try:
            self.program.stock._interpreter.Invoke(self.subgraph)
        except RuntimeError as error:
            self._recover(error, self.invoke, keep_inputs=True)
            return
        if len(self._spent) > _MAX_COUNTED_SHAPES:
            self._spent.clear()
        # The first call pays for one-off work that a specialized form would not save.
        self._spent[self.shapes] = (
            self._spent[self.shapes] + time.perf_counter() - start if self.shapes in self._spent else 0
        )

    def _recover(self, error: Exception, step: Callable[[], None], keep_inputs: bool) -> None:
        """Where builtins of ours fail, the original ops either succeed or say what is wrong in the model's terms."""
        if (own := self.program.own_error()) is not None:
            raise own from own.__cause__
        if not self.program.is_rewritten or self.engine.is_single or not self.engine.has_all_kernels:
            raise error
        values = self._input_values() if keep_inputs else None
        self.program, self.subgraph, self.is_counting = self.engine.plain, self.number, False
        if values is not None:
            self._restart(values)
        try:
            step()
        except BaseException:
            if values is not None:  # The input was at fault, so the next call starts from the fast form again.
                self.resize(self.shapes)
                self._restart(values)
            raise
        if keep_inputs:
            bugs.report("running the rewritten model", error)

    def follow(self, other: Entry) -> None:
        """Take over the shapes and inputs of this entry point in another engine."""
        self.resize(other.shapes)
        if other.is_allocated:
            self._restart(other._input_values())

    def _input_values(self) -> list[Any]:
        values = []
        for index in self.inputs:
            try:
                values.append(self.program.stock._interpreter.GetTensor(index, self.subgraph))
            except ValueError:  # It is empty, or a string that was never set.
                values.append(None)
        return values

    def _restart(self, values: list[Any]) -> None:
        self.allocate()
        for index, value in zip(self.inputs, values):
            if value is not None:
                self.set(index, value)

    def set(self, index: int, value: Any) -> None:
        self.program.stock._interpreter.SetTensor(index, for_runtime(value), self.subgraph)
