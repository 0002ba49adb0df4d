"""Elementwise formulas written with Python's operators, at any rank and in narrow dtypes too."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partialmethod
from itertools import groupby
from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.builtins.limits import advice_for
from flexdelegate.lowering.builtins.table import BROADCASTING
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import guards, ranks
from flexdelegate.lowering.target import Declined, Fault
from flexdelegate.ops.dims import broadcast
from subgraphs import Tensor

Formula = Callable[..., "Term"]

# Casting back rounds a float once and wraps an integer around, as computing in the narrow type does.
_WIDER = {"float16": "float32", "uint32": "int64", **dict.fromkeys(["int8", "uint8", "int16", "uint16"], "int32")}
_COMPUTED = ("float32", "int32", "int64", "bool", "string")


def widened(b: Builder, x: Tensor) -> Tensor:
    """`x` in a dtype that builtins compute in."""
    if not (x.dtype == "float64" and b.target.supports("ADD", x.dtype)):
        require_dtype(x, *_COMPUTED, *_WIDER)
    return b.cast(x, _WIDER.get(x.dtype, x.dtype))


def from_half(b: Builder, x: Tensor) -> Tensor:
    """`widened` for layers, which take floats only. XNNPACK sees constant weights through DEQUANTIZE."""
    if x.dtype != "float16":
        return x
    b.prefer_kernel()
    return widened(b, x) if x.data is None else b.op("DEQUANTIZE", x)


def require_dtype(x: Tensor, *dtypes: str) -> None:
    if x.dtype not in dtypes:
        raise Declined(f"builtins do not compute it in {x.dtype}{advice_for(x.dtype)}")


def elementwise(b: Builder, name: str, *operands: Any, **options: Any) -> Tensor:
    """Like `b.op`. Past the builtin's rank limit, neighbouring axes that broadcast alike are merged."""
    shapes: list[Any] = [x.shape if type(x) is Tensor else () for x in operands]
    if name not in BROADCASTING or None in shapes or len(set(shapes)) == 1:
        return b.op(name, *operands, **options)
    full, top_rank = broadcast(*shapes), b.target.top_rank(name)
    if len(full) <= top_rank:
        return b.op(name, *operands, **options)
    shapes = [(1,) * (len(full) - len(shape)) + shape for shape in shapes]

    def pattern(axis: int) -> Any:
        # A dynamic size that is not the result's may turn out to be 1, so its axis stays apart.
        is_settled = all(shape[axis] in (1, full[axis]) for shape in shapes)
        return [shape[axis] == 1 for shape in shapes] if is_settled else axis

    groups = [list(axes) for _, axes in groupby((axis for axis, dim in enumerate(full) if dim != 1), pattern)]
    if len(groups) > top_rank:
        flat = [b.reshape(b.broadcast_to(x, full), [-1]) if type(x) is Tensor else x for x in operands]
    else:
        flat = [
            b.reshape(x, [ranks.count(b, [shape[axis] for axis in axes]) for axes in groups])
            if type(x) is Tensor
            else x
            for x, shape in zip(operands, shapes)
        ]
    return b.reshape(b.op(name, *flat, **options), full)


class Term:
    """A tensor whose operators emit builtins. Python numbers take its dtype."""

    def __init__(self, b: Builder, tensor: Tensor) -> None:
        self.b, self.tensor = b, tensor

    @property
    def is_float(self) -> bool:
        return self.tensor.dtype in ("float32", "float64")

    def op(self, name: str, *others: Any, **options: Any) -> Term:
        return self._emit(name, self, *others, **options)

    def _reflected(self, name: str, other: Any) -> Term:
        return self._emit(name, other, self)

    def _emit(self, name: str, *operands: Any, **options: Any) -> Term:
        plain = [x.tensor if type(x) is Term else x for x in operands]
        return Term(self.b, elementwise(self.b, name, *plain, **options))

    def cast(self, dtype: str) -> Term:
        return Term(self.b, self.b.cast(self.tensor, dtype))

    def narrow(self, axis: int, start: int, count: Size = 1) -> Term:
        return Term(self.b, self.b.narrow(self.tensor, axis, start, count))

    def reshape(self, *shape: Size) -> Term:
        return Term(self.b, self.b.reshape(self.tensor, shape))

    def reduce(self, name: str, *axes: int, keep: bool = True) -> Term:
        """Past the builtin's rank limit, neighbouring axes are merged if both are reduced or both are kept."""
        b, shape = self.b, self.b.shape(self.tensor)
        if len(shape) <= b.target.top_rank(name) or not axes:
            return Term(b, b.reduce(name, self.tensor, axes, keep))
        goes = [axis in axes or axis - len(shape) in axes for axis in range(len(shape))]
        cuts = [axis for axis in range(1, len(shape)) if goes[axis] != goes[axis - 1]]
        result = b.reduce(name, ranks.merged(b, self.tensor, *cuts), range(not goes[0], len(cuts) + 1, 2))
        return Term(b, b.reshape(result, [1 if gone else dim for dim, gone in zip(shape, goes) if keep or not gone]))

    def keeping_nan(self, *sources: Term) -> Term:
        """NaN wherever a source has it. Minima, maxima and XNNPACK's EXP and TANH can lose it; RELU keeps it."""
        floats = [x for x in sources if x.is_float]
        unsure = [abs(x) for x in floats if (value := x.b.value(x.tensor)) is None or np.isnan(value).any()]
        return self + (-sum(unsure[1:], unsure[0])).op("RELU") if unsure else self

    def log(self) -> Term:
        """On ARM, XNNPACK's LOG makes a number of NaN."""
        return self.op("LOG").keeping_nan(self)

    def clipped(self, low: Term, high: Term) -> Term:
        return self.op("MINIMUM", high).op("MAXIMUM", low).keeping_nan(self, low, high)

    def checked(self, fails: Term, fault: str) -> Term:
        return Term(self.b, guards.checked(self.b, self.tensor, fails.tensor, fault))

    def choose(self, then: Any, otherwise: Any) -> Term:
        return self.op("SELECT_V2", then, otherwise)

    def zero_where(self, mask: Term) -> Term:
        return mask.choose(0, self)

    def polynomial(self, coefficients: Sequence[Any]) -> Term:
        """The highest power comes first."""
        total = self * float(coefficients[0])
        for coefficient in coefficients[1:-1]:
            total = (total + float(coefficient)) * self
        return total + float(coefficients[-1])

    def __abs__(self) -> Term:
        return self.op("ABS") if self.is_float else self.op("MAXIMUM", -self)

    __neg__ = partialmethod(op, "NEG")
    __add__ = __radd__ = partialmethod(op, "ADD")
    __mul__ = __rmul__ = partialmethod(op, "MUL")
    __sub__, __rsub__ = partialmethod(op, "SUB"), partialmethod(_reflected, "SUB")
    __truediv__, __rtruediv__ = partialmethod(op, "DIV"), partialmethod(_reflected, "DIV")
    __lt__, __gt__ = partialmethod(op, "LESS"), partialmethod(op, "GREATER")
    __le__, __ge__ = partialmethod(op, "LESS_EQUAL"), partialmethod(op, "GREATER_EQUAL")
    __and__, __or__ = partialmethod(op, "LOGICAL_AND"), partialmethod(op, "LOGICAL_OR")
    equals = partialmethod(op, "EQUAL")


def evaluate(b: Builder, formula: Formula, *inputs: Tensor) -> Tensor:
    """The formula in the inputs' widened dtype. A result of that dtype is narrowed again."""
    terms = [Term(b, widened(b, x)) for x in inputs]
    result = formula(*terms).tensor
    return b.cast(result, inputs[-1].dtype) if result.dtype == terms[-1].tensor.dtype else result


def evaluate_unclamped(b: Builder, formula: Formula, *inputs: Tensor) -> Tensor:
    """Leaves float arithmetic to the kernel on tflite-runtime, which often runs it without XNNPACK and then clamps."""
    mark = len(b.graph.ops)
    result = evaluate(b, formula, *inputs)
    arithmetic = [op for op in b.graph.ops[mark:] if op.name in ("ADD", "SUB", "MUL", "DIV")]
    if Fault.CLAMPS_INFINITY in b.target.faults and any(op.outputs[0].dtype == "float32" for op in arithmetic):
        b.prefer_kernel()
    return result


def builtin(name: str) -> Formula:
    return lambda x, *others: x.op(name, *others)


def require_one_shape(*inputs: Tensor) -> None:
    """Builtins would broadcast."""
    shapes = [x.shape for x in inputs if x.shape is not None]
    for shape in shapes[1:]:
        guards.require_equal(shape, shapes[0], "an input")


def formula_rules(
    table: Mapping[str, Formula], *, kernel_first: bool = False, loses_nan: bool = False, broadcasts: bool = True
) -> None:
    """Register a rule for each row, whose key lists ops.

    kernel_first: the formula is slower than the kernel.
    loses_nan: it is a builtin that does not treat NaN as TensorFlow does.
    """

    def register(ops: str, formula: Formula) -> None:
        @rule(*ops.split())
        def lower(b: Builder, *inputs: Tensor) -> Tensor:
            if not broadcasts:
                require_one_shape(*inputs)
            if kernel_first:
                b.prefer_kernel()
            if loses_nan and inputs[0].dtype.startswith("float"):
                b.prefer_kernel_outside_builtins(*inputs)
            return evaluate_unclamped(b, formula, *inputs)

    for ops, formula in table.items():
        register(ops, formula)
