"""What a rewrite asks of the code generator: which ops it takes, and their machine code."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.scopes import CONTROL_FLOW
from flexdelegate.lowering.build.tracer import Scope, Tracer
from flexdelegate.lowering.builtins.table import Builtin
from flexdelegate.lowering.passes.pruning import prune
from flexdelegate.lowering.target import Declined
from flexdelegate.models.variables import Name
from flexdelegate.native import float64, loops, regions
from flexdelegate.native.boundary import Compiled
from flexdelegate.native.constants import Constants, stored_constant, variable_name
from flexdelegate.native.machine import Machine
from flexdelegate.native.table import accepts, is_free
from subgraphs import Operator, Subgraph, Tensor

_LAYERS = ("FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_ONLY_HERE = ("SET_ROW", "GROW")
_VARIABLE_OPS = ("READ_VARIABLE", "ASSIGN_VARIABLE")
# `benchmarks/thresholds.py` times these beside other values.
# In multiplications. XNNPACK's threads pay from the first; on one thread, its kernels tie from the second.
_MOST_WORK_BESIDE_THREADS = 2 << 20
_MOST_WORK = 1 << 28
_MOST_QUANTIZED_WEIGHTS = 1 << 17
_FEWEST_OPS = 3


class Generator:
    """It serves one rewrite."""

    def __init__(self, machine: Machine, threads: int, variables: dict[Name, np.ndarray] | None = None) -> None:
        """With `variables`, the model's own live in those arrays."""
        self.machine, self.threads, self.has_variables = machine, threads, variables is not None
        self.constants = Constants(variables or {})
        self.regions: list[Subgraph] = []
        self.compiled: Compiled | None = None
        self._loops: set[Operator] = set()

    def shape_of_variable(self, handle: Tensor) -> tuple[int, ...] | None:
        """Early converters store none for a scalar."""
        array = self.constants.variables.get(variable_name(handle) or (b"", b""))
        return None if array is None else array.shape

    def takes_as_it_is(self, op: Operator) -> bool:
        return accepts(op, self.has_variables)

    def builtins_for(self, op: str) -> Mapping[str, Builtin] | None:
        return float64.WIDE_BUILTINS if op in float64.EXACT_RULES else None

    def _takes(self, op: Operator) -> bool:
        if op in self._loops or accepts(op, self.has_variables) is False:
            return op in self._loops
        return not is_free(op, self.has_variables) and not self._is_better_left(op)

    def _is_better_left(self, op: Operator) -> bool:
        if op.name not in _LAYERS:
            return any(self._is_better_left(inner) for graph in op.callees() for inner in graph.ops)
        weights, work = op.inputs[1], _multiplications(op)
        if weights.is_quantized and _count(weights) > _MOST_QUANTIZED_WEIGHTS:
            return True  # They are kept as floats here, so they are four times as much to read.
        if op.outputs[0].dtype != "float32" or ("CONV" in op.name and not stored_constant(weights)):
            return False
        if self.threads > 1:
            return work > _MOST_WORK_BESIDE_THREADS
        return work > _MOST_WORK and stored_constant(weights) is not None

    def rebuild_loop(
        self, tracer: Tracer, b: Builder, op: Operator, inputs: list[Any], scope: Scope
    ) -> list[Any] | None:
        """The results of a loop of the draft, or None if it is not for generated code."""
        if not self._takes(op):
            return None
        was_draft, b.facts.is_draft = b.facts.is_draft, True  # Rows are written in place, so SET_ROW stays.
        try:
            results = loops.rebuilt(tracer, b, op, inputs, scope)
        finally:
            b.facts.is_draft = was_draft
        self._loops.add(next(new for new in reversed(b.graph.ops) if new.name == "WHILE"))
        return results

    def _fuse(self, graph: Subgraph) -> None:
        regions.fuse(graph, self._takes, self._is_worth_it, self.regions)
        for op in graph.ops:
            is_only_here = op.name in _ONLY_HERE or float64.needs_generated_code(op)
            if is_only_here or (self.has_variables and op.name in _VARIABLE_OPS):
                raise Declined(f"generated code cannot take a {op.name} that it must")
            for callee in op.callees() if op.name in CONTROL_FLOW else ():
                self._fuse(callee)

    def _is_worth_it(self, ops: list[Operator]) -> bool:
        """A few plain float ops are better left inside the XNNPACK partition around them."""
        if len(ops) >= _FEWEST_OPS or any(op.callees() or op.is_flex or op.name in _VARIABLE_OPS for op in ops):
            return True
        return any(op.name in _LAYERS or op.outputs[0].dtype != "float32" for op in ops)

    def generate(self, roots: list[Subgraph]) -> None:
        """Of graphs whose loops and branches still read the tensors around them."""
        for graph in roots:
            prune(graph)
            self._fuse(graph)
        if not self.regions:
            raise Declined("it has nothing for generated code")
        if not all(accepts(op, self.has_variables) for op in self._loops):
            raise Declined("generated code cannot take a loop as it was rebuilt")
        self.compiled = Compiled(self.regions, self.constants, self.machine)


def _count(x: Tensor) -> int:
    """An unknown size is taken to be middling."""
    return math.prod(size if type(size) is int else 32 for size in x.shape or ())


def _multiplications(op: Operator) -> int:
    result, weights = op.outputs[0], op.inputs[1]
    if op.name == "BATCH_MATMUL":
        depth = (op.inputs[0].shape or (1, 1))[-2 if op.options.get("adjX") else -1]
        return _count(result) * (depth if type(depth) is int else 32)
    channels = (result.shape or (1,))[-1]
    return _count(result) * _count(weights) // max(channels if type(channels) is int else 1, 1)
