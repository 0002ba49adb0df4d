"""Binding a kernel to one node: attributes, argument lists and checks are settled once, before any call."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from flexdelegate import bugs, limits
from flexdelegate.errors import Error, InvalidArgumentError, MissingKernelError, UnimplementedError
from flexdelegate.kernels import registry
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.shape_rules import SymbolicRule, Trial
from flexdelegate.kernels.values import Value, as_value, zeros
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand, Unknown, known, require
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import OpDef, op_def

REFUSALS = (Error, ValueError, IndexError, MemoryError)
"""How a kernel refuses its inputs, itself or through NumPy."""

# Hints about devices, locks and compilation, which change no result here.
_HINTS = frozenset(
    {"use_locking", "use_cudnn_on_gpu", "use_inter_op_parallelism", "grad_a", "grad_b", "grad_x", "grad_y"}
)
# How TensorFlow's definitions name the length of a list.
_LENGTH_NAME = r"[A-Z].*|n|num.*"
_MAX_TRIAL_ELEMENTS = 1 << 24


class Convention:
    """How a kernel or a lowering rule is called for one node: which keywords it gets, and how its inputs group."""

    def __init__(
        self,
        op: str,
        function: Callable[..., Any],
        attrs: Mapping[str, Any],
        extras: Mapping[str, Any],
        ignores: Sequence[str],
    ) -> None:
        self.op = op
        self.definition = definition = op_def(op)
        self.attrs = {**definition.defaults, **attrs} if definition else dict(attrs)
        self._positional, wanted = registry.parameters(function)
        offered = {**self.attrs, **extras}
        if missing := [name for name, required in wanted.items() if required and name not in offered]:
            raise InvalidArgumentError(f"attribute {missing[0]} is missing")
        if definition:
            _refuse_unread_attrs(definition, attrs, {*wanted, *ignores})
        else:
            self._lengths = _possible_lengths(attrs, {*wanted, *ignores})
        self.keywords = {name: offered[name] for name in wanted if name in offered}
        self._spans = _spans(definition, self.attrs) if definition else None

    def grouped(self, inputs: list[Any]) -> list[Any]:
        """Flat inputs, with each list argument as a list."""
        return inputs if self._spans is None else [inputs[span] for span in self._spans]

    def check_counts(self, inputs: int, outputs: int | None = None) -> None:
        if self.definition is None:
            for name, length in self._lengths.items():
                if not 0 <= length <= max(inputs, outputs or 0):
                    raise _undeclared(name, length)
            return
        for what, args, got in (
            ("inputs", self.definition.inputs, inputs),
            ("outputs", self.definition.outputs, outputs),
        ):
            if got is not None and got != (wanted := sum(arg.length(self.attrs) for arg in args)):
                raise InvalidArgumentError(f"the node has {got} {what}, but the op has {wanted}")


class BoundKernel(Convention):
    """`run(*inputs)` takes the node's inputs flat, and gives its outputs as a flat list."""

    def __init__(self, op: str, attrs: Mapping[str, Any], context: KernelContext | None) -> None:
        found = registry.find(op)
        if found is None:
            raise MissingKernelError.listing({op: ""})
        super().__init__(op, found.function, attrs, {"context": context, "state": {}}, found.ignores)
        self.facts = found
        self.keeps_inputs = found.keeps_inputs or found.effects.may_store_inputs or self._returns_handles()
        self.run = self._flat(partial(found.function, **self.keywords) if self.keywords else found.function)

    @property
    def is_stateful(self) -> bool:
        """Whether it must keep its place among the other such nodes of a graph."""
        return self.facts.effects.must_run

    def _returns_handles(self) -> bool:
        assert self.definition
        kinds = [
            self.attrs.get(arg.dtype) if isinstance(arg.dtype, str) else arg.dtype for arg in self.definition.outputs
        ]
        flat = [kind for item in kinds for kind in (item if isinstance(item, list) else [item])]
        return DType.VARIANT in flat or DType.RESOURCE in flat

    def _flat(self, function: Callable[..., Any]) -> Callable[..., list[Value]]:
        if any(isinstance(span, slice) for span in self._spans or ()):
            inner = function

            def function(*inputs: Value) -> Any:
                return inner(*self.grouped(list(inputs)))

        outputs = self.definition.outputs if self.definition else []
        if len(outputs) == 1 and not outputs[0].count:
            return lambda *inputs: [as_value(function(*inputs))]
        return lambda *inputs: _flatten(function(*inputs))

    def output_shapes(self, inputs: Sequence[Operand], dtypes: Sequence[DType]) -> list[Dims | None]:
        """What is known, before the op runs, of the shapes of its outputs, which have these dtypes."""
        try:
            if self._shape_rule:
                found = self._shape_rule(*inputs)
                shapes = found if isinstance(found, list) else [found] * len(dtypes)
                require(len(shapes) == len(dtypes))  # A node's attributes may disagree about its outputs.
                return [*map(_if_possible, shapes, dtypes)]
        except (Unknown, Error):
            pass
        except Exception as error:
            self.report(f"the shape rule of {self.op}", error)
        return [None] * len(dtypes)

    @cached_property
    def _shape_rule(self) -> SymbolicRule | None:
        """The kernel's rule, as a function of the operands alone."""
        rule = self.facts.shape
        if isinstance(rule, Trial):
            return partial(self._tried, rule)
        if rule is None or not (wanted := registry.parameters(rule)[1]):
            return rule
        return partial(rule, **{name: self.attrs[name] for name in wanted if name in self.attrs})

    def _tried(self, trial: Trial, *inputs: Operand) -> list[Dims]:
        require("context" not in self.keywords and "state" not in self.keywords)
        for name, group in zip(self._positional, self.grouped(list(inputs))):
            if name in trial.values:
                require(all(x.value is not None for x in (group if isinstance(group, list) else [group])))
        shapes = [known(x.shape) for x in inputs]
        require(sum(math.prod(shape) for x, shape in zip(inputs, shapes) if x.value is None) <= _MAX_TRIAL_ELEMENTS)
        try:
            values = [zeros(tuple(shape), x.dtype) if x.value is None else x.value for x, shape in zip(inputs, shapes)]
            with np.errstate(all="ignore"):
                return [output.shape for output in self.run(*values)]
        except REFUSALS:  # Zeros may be invalid where real inputs are not. A true fault shows when the op runs.
            raise Unknown from None

    def report(self, place: str, error: Exception) -> None:
        """For an error ahead of the run that is no refusal. If the kernel is a user's, the bug is not ours."""
        if self.facts.is_ours:
            bugs.report(place, error)
        else:
            warnings.warn(f"{place} failed with {error!r}", RuntimeWarning, stacklevel=2)


def _if_possible(shape: Dims, dtype: DType) -> Dims | None:
    """An invalid or huge output is left for the kernel to refuse. The runtime would set memory aside for it."""
    size = dtype.dtype.itemsize
    for dim in shape:
        if type(dim) is int:
            if not 0 <= dim < 1 << 31:
                return None
            size *= dim
        elif isinstance(dim, np.integer):
            return _if_possible(tuple(n.item() if isinstance(n, np.integer) else n for n in shape), dtype)
    return shape if size <= limits.MAX_TENSOR_BYTES else None


def _flatten(result: Any) -> list[Value]:
    if not isinstance(result, tuple | list):
        return [] if result is None else [as_value(result)]
    flat: list[Value] = []
    for item in result:
        if type(item) is np.ndarray:
            flat.append(item)
        else:
            flat += _flatten(item)
    return flat


def _spans(definition: OpDef, attrs: Mapping[str, Any]) -> list[int | slice]:
    spans: list[int | slice] = []
    start = 0
    for arg in definition.inputs:
        end = start + arg.length(attrs)
        spans.append(slice(start, end) if arg.count else start)
        start = end
    return spans


def _refuse_unread_attrs(definition: OpDef, attrs: Mapping[str, Any], read: set[str]) -> None:
    implied = {name for arg in definition.inputs for name in (arg.dtype, arg.count)}
    for name, value in attrs.items():
        unread = name in definition.kinds and name not in read and name not in implied and name not in _HINTS
        if unread and (name not in definition.defaults or not np.array_equal(value, definition.defaults[name])):
            raise UnimplementedError(f"attribute {name}={value!r} is not supported")


def _possible_lengths(attrs: Mapping[str, Any], read: set[str]) -> dict[str, int]:
    """Of the unread attributes of an op with no definition, those that may count its inputs or outputs.

    Types pass too, since the node's tensors imply them. Any other is refused, as no default is known for it.
    """
    lengths = {}
    for name, value in attrs.items():
        if name in read or name in _HINTS or name.startswith("_") or _holds_types(name, value):
            continue
        if type(value) is not int or not re.fullmatch(_LENGTH_NAME, name):
            raise _undeclared(name, value)
        lengths[name] = value
    return lengths


def _holds_types(name: str, value: Any) -> bool:
    if isinstance(value, list):  # An empty one does not say what it is a list of.
        return all(_holds_types(name, item) for item in value) if value else name.startswith("T") or "type" in name
    return isinstance(value, DType | np.dtype | type)


def _undeclared(name: str, value: Any) -> UnimplementedError:
    return UnimplementedError(
        f"attribute {name}={value!r} would be ignored: declare it as a keyword-only parameter, or name it in ignores="
    )
