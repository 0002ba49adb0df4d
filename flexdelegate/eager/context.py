"""The eager context: a function library, resources, and a way to run single ops."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from flexdelegate import limits, protos
from flexdelegate.eager.executor import Plan, located
from flexdelegate.errors import InvalidArgumentError, LimitError, NotFoundError, UsageError
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.context import Resources
from flexdelegate.kernels.file_policy import FilePolicy, Folders
from flexdelegate.kernels.values import Value, dtype_of, from_user
from flexdelegate.protos.op_defs import op_def


@dataclass(frozen=True)
class SessionOptions:
    """Zero threads leaves the choice to the libraries (within an op) or to the core count (between ops)."""

    intra_op_threads: int = 0
    inter_op_threads: int = 0
    allow_files: Folders = ()

    def __post_init__(self) -> None:
        if self.intra_op_threads < 0 or self.inter_op_threads < 0:
            raise UsageError(f"thread counts cannot be negative: {self}")


class EagerContext:
    def __init__(self, options: SessionOptions | None = None) -> None:
        self.options = options or SessionOptions()
        self.resources = Resources()
        self.files = FilePolicy(self.options.allow_files)
        self._functions: dict[str, protos.FunctionDef] = {}
        self._plans: dict[str, Plan] = {}
        self._thread = threading.local()

    def add_function_def(self, function: protos.FunctionDef) -> None:
        name = function.signature.name
        if name in self._functions:
            raise UsageError(f"function {name!r} already exists")
        self._functions[name] = function

    def get_function_def(self, name: str) -> protos.FunctionDef | None:
        return self._functions.get(name)

    def function_names(self) -> list[str]:
        return sorted(self._functions)

    def call(self, function: str, /, *args: Any) -> list[Value]:
        """Run a function of the library."""
        plan = self._plans.get(function) or self._plan(function)
        if len(args) != plan.feed_count:
            raise InvalidArgumentError(f"function {function!r} takes {plan.feed_count} arguments, not {len(args)}")
        depth = getattr(self._thread, "depth", 0)
        if depth >= limits.MAX_NESTING:
            raise LimitError(f"calls nest deeper than limits.MAX_NESTING at function {function!r}")
        self._thread.depth = depth + 1
        try:
            return plan.run([from_user(arg) for arg in args])
        finally:
            self._thread.depth = depth

    def _plan(self, name: str) -> Plan:
        from flexdelegate.eager.graphs.planner import plan_function

        if name not in self._functions:
            known = ", ".join(self.function_names()) or "none (a FlexDelegate needs `attach` to find a model's)"
            raise NotFoundError(f"no function named {name!r}; the library has {known}")
        return self._plans.setdefault(name, plan_function(self._functions[name], self.get_function_def, self))

    def execute(self, op: str, /, *inputs: Any, **attrs: Any) -> list[Value]:
        """Run one op, and give its outputs flat. A list argument is a list; type attributes follow from the inputs."""
        definition = op_def(op)
        is_list = [bool(arg.count) for arg in definition.inputs] if definition else []
        is_list += [False] * len(inputs)
        groups = [[from_user(item) for item in (value if many else [value])] for value, many in zip(inputs, is_list)]
        try:
            if definition:
                attrs = definition.complete(attrs, [[dtype_of(value) for value in group] for group in groups])
            kernel, flat = BoundKernel(op, attrs, self), [value for group in groups for value in group]
            if not definition:
                kernel.check_counts(len(flat))
            if kernel.keeps_inputs:  # The caller may change its arrays afterwards.
                flat = [value.copy() if isinstance(value, np.ndarray) else value for value in flat]
            with np.errstate(all="ignore"):
                return kernel.run(*flat)
        except Exception as error:
            raise located(error, op) from error
