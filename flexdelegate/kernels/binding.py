"""Binding a kernel to one node: attributes, argument lists and checks are settled once, before any call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from flexdelegate import bugs, limits
from flexdelegate.errors import Error, InvalidArgumentError, MissingKernelError, UnimplementedError
from flexdelegate.kernels import registry
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.values import Array, Shape, Value, as_value, zeros
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import OpDef, op_def

REFUSALS = (Error, ValueError, IndexError, MemoryError)
"""How a kernel refuses its inputs, itself or through NumPy."""

# Hints about devices, locks and compilation, which change no result here.
_HINTS = frozenset(
    {"use_locking", "use_cudnn_on_gpu", "use_inter_op_parallelism", "grad_a", "grad_b", "grad_x", "grad_y"}
)
# Where matrix products are, whose threads must be bounded. Doing so costs microseconds, which others are spared.
_BLAS_MODULES = tuple(
    f"flexdelegate.kernels.{name}"
    for name in """audio. image.crop image.resize math.decompositions math.einsum math.matmul math.solvers
    nn.convolution nn.fused nn.normalization quantization. sparse.arithmetic""".split()
)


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
        self._positional, wanted = _parameters(function)
        offered = {**self.attrs, **extras}
        if missing := [name for name, required in wanted.items() if required and name not in offered]:
            raise InvalidArgumentError(f"attribute {missing[0]} is missing")
        if definition:
            _refuse_unread_attrs(definition, attrs, {*wanted, *ignores})
        self.keywords = {name: offered[name] for name in wanted if name in offered}
        self._spans = _spans(definition, self.attrs) if definition else None

    def grouped(self, inputs: list[Any]) -> list[Any]:
        """Flat inputs, with each list argument as a list."""
        return inputs if self._spans is None else [inputs[span] for span in self._spans]

    def check_counts(self, inputs: int, outputs: int | None = None) -> None:
        if self.definition is None:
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
        self.shape_rule = found.shape
        has_state = "context" in self.keywords or "state" in self.keywords
        self.is_stateful = has_state or not self.definition or self.definition.is_stateful
        self.keeps_inputs = self.is_stateful or found.keeps_inputs or not found.is_ours or self._returns_handles()
        self.may_use_blas = not found.is_ours or _multiplies_matrices(found.function)
        self.run = self._flat(partial(found.function, **self.keywords) if self.keywords else found.function)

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

    def shape_inputs(self, count: int) -> list[int]:
        """The positions of the inputs whose values decide the output shapes."""
        spans = self._spans or range(count)
        names = self.shape_rule.values if self.shape_rule else ()
        wanted = [span for name, span in zip(self._positional, spans) if name in names]
        return [i for span in wanted for i in (range(count)[span] if isinstance(span, slice) else [span])]

    def output_shapes(
        self, shapes: Sequence[Shape], dtypes: Sequence[DType], values: Sequence[Array | None], count: int
    ) -> list[Shape] | None:
        """The shapes of the `count` outputs, if the input shapes and the known input values settle them."""
        rule = self.shape_rule
        if rule is None or DType.VARIANT in dtypes or DType.RESOURCE in dtypes:
            return None
        try:
            if rule.how != "trial":
                return [rule.apply(shapes)] * count
            if any(values[i] is None for i in self.shape_inputs(len(shapes))):
                return None
            trial = [
                zeros(limits.checked_shape(shape, dtype.dtype.itemsize), dtype) if value is None else value
                for shape, dtype, value in zip(shapes, dtypes, values)
            ]
            with np.errstate(all="ignore"):
                return [output.shape for output in self.run(*trial)]
        except REFUSALS:  # Zeros may be invalid where real inputs are not. A true fault shows when the op runs.
            return None
        except Exception as error:
            bugs.report(f"the shape rule of {self.op}", error)
            return None


def _multiplies_matrices(function: Callable[..., Any]) -> bool:
    return getattr(function, "func", function).__module__.startswith(_BLAS_MODULES)


def _flatten(result: Any) -> list[Value]:
    if not isinstance(result, tuple | list):
        return [] if result is None else [as_value(result)]
    flat = []
    for item in result:
        if type(item) is np.ndarray:
            flat.append(item)
        else:
            flat += _flatten(item)
    return flat


@cache
def _parameters(function: Callable[..., Any]) -> tuple[list[str], dict[str, bool]]:
    """The positional parameters, and for each keyword-only one whether it is required."""
    parameters = inspect.signature(function).parameters.values()
    fixed = getattr(function, "keywords", {})
    return (
        [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)],
        {p.name: p.default is p.empty for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in fixed},
    )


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
