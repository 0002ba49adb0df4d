"""Arithmetic, comparison, logic, selection and casts."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import at_least, fitted
from flexdelegate.lowering.rules.helpers.terms import (
    Formula,
    Term,
    builtin,
    elementwise,
    evaluate,
    evaluate_unclamped,
    formula_rules,
    require_dtype,
    require_one_shape,
)
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor
from subgraphs.graph import numpy_dtype


def _largest(x: Term) -> float:
    return float(np.finfo("float64" if x.tensor.dtype == "float64" else "float32").max)


def _rounding(name: str) -> Formula:
    return lambda x: x.op(name) if x.is_float else x


def _square(x: Term) -> Term:
    return x.op("SQUARE") if x.is_float else x * x


def _rsqrt(x: Term) -> Term:
    """At zero, XNNPACK's RSQRT gives NaN, and without XNNPACK a DIV gives the largest float.

    LEAKY_RELU does not clamp, so doubling a half with it, once for each sign, reaches infinity.
    """
    return (-(-0.5 / x.op("SQRT")).op("LEAKY_RELU", alpha=2.0)).op("LEAKY_RELU", alpha=2.0)


def _is_finite(x: Term) -> Term:
    return abs(x) <= _largest(x)


def _sign(x: Term) -> Term:
    if not x.is_float:
        return x.op("MINIMUM", 1).op("MAXIMUM", -1)
    return x.equals(x).choose(x.op("SIGN"), x)  # The builtin turns NaN into 0.


def _rounds_away(x: Term, y: Term) -> Term:
    """Where the integer quotient is negative and not whole, so that flooring and truncating it differ."""
    return x.op("FLOOR_MOD", y).op("NOT_EQUAL", 0) & (x < 0).op("NOT_EQUAL", y < 0)


def _truncate_mod(x: Term, y: Term) -> Term:
    if x.is_float:  # The floored remainder has the sign of the divisor.
        return x.op("FLOOR_MOD", (x < 0).choose(-abs(y), abs(y)))
    return x.op("FLOOR_MOD", y) - _rounds_away(x, y).choose(y, 0)


def _divide(x: Term, y: Term) -> Term:
    """No builtin divides int64, so float32 estimates are refined, some 20 bits at a time, until nothing is left."""
    if x.tensor.dtype != "int64":
        return x / (y if x.is_float else y.checked(y.equals(0), "it divides by zero"))  # The builtin can abort.
    x.b.prefer_kernel()
    multiple, divisor = x - _truncate_mod(x, y), y.cast("float32")
    # The first estimate errs toward zero, so that int64 can hold it.
    quotient = (multiple.cast("float32") / divisor * (1 - 2**-20)).cast("int64")
    for _ in range(3):
        quotient += ((multiple - quotient * y).cast("float32") / divisor).op("ROUND").cast("int64")
    return quotient


def _truncate_div(x: Term, y: Term) -> Term:
    quotient = _divide(x, y)
    return (quotient < 0).choose(quotient.op("CEIL"), quotient.op("FLOOR")) if x.is_float else quotient


def _floor_div(x: Term, y: Term) -> Term:
    if x.tensor.dtype == "int64":
        return _divide(x, y) - _rounds_away(x, y).cast("int64")
    # FLOOR_DIV divides floats in double precision, so that 1 // 0.1 is 9 where TensorFlow has 10.
    return (x / y).op("FLOOR") if x.is_float else x.op("FLOOR_DIV", y)


def _is_square_or_cube(b: Builder, exponent: Tensor) -> bool:
    return exponent.shape == () and b.value(exponent) in (2, 3)


def _power(x: Term, y: Term) -> Term:
    if _is_square_or_cube(x.b, y.tensor):
        return _square(x) if x.b.value(y.tensor) == 2 else _square(x) * x
    x.b.prefer_kernel()
    return x.op("POW", y)


formula_rules(
    {
        "Abs": abs,
        "Neg": builtin("NEG"),
        "Square": _square,
        "Floor": _rounding("FLOOR"),
        "Ceil": _rounding("CEIL"),
        "Round Rint": _rounding("ROUND"),
        "Reciprocal Inv": lambda x: 1 / x,
        "Sqrt": builtin("SQRT"),
        "Rsqrt": _rsqrt,
        "Log": builtin("LOG"),
        "Sin": builtin("SIN"),
        "Cos": builtin("COS"),
        "Add AddV2": builtin("ADD"),
        "Sub": builtin("SUB"),
        "Mul": builtin("MUL"),
        "Div RealDiv": _divide,
        "FloorDiv": _floor_div,
        "SquaredDifference": lambda x, y: x.op("SQUARED_DIFFERENCE", y) if x.is_float else _square(x - y),
        "Less": builtin("LESS"),
        "LessEqual": builtin("LESS_EQUAL"),
        "Greater": builtin("GREATER"),
        "GreaterEqual": builtin("GREATER_EQUAL"),
        "LogicalNot": builtin("LOGICAL_NOT"),
        "LogicalAnd": builtin("LOGICAL_AND"),
        "LogicalOr": builtin("LOGICAL_OR"),
        "Invert": lambda x: -1 - x,
    }
)
formula_rules(
    {
        "Exp": builtin("EXP"),  # XNNPACK turns NaN into 0.
        "Sign": _sign,
        "IsNan": lambda x: x.op("NOT_EQUAL", x),
        "IsInf": lambda x: abs(x) > _largest(x),
        "IsFinite": _is_finite,
        "TruncateDiv": _truncate_div,
        "FloorMod": builtin("FLOOR_MOD"),
        "Mod TruncateMod": _truncate_mod,
        "DivNoNan": lambda x, y: (x / y.equals(0).choose(1, y)).zero_where(y.equals(0)),
        "MulNoNan": lambda x, y: (x * y).zero_where(y.equals(0)),
        "Xdivy": lambda x, y: x / x.equals(0).choose(1, y),
        "Xlogy": lambda x, y: x * x.equals(0).choose(1, y).log(),
        "BitwiseXor": builtin("BITWISE_XOR"),
    },
    kernel_first=True,
)
formula_rules({"Maximum": builtin("MAXIMUM"), "Minimum": builtin("MINIMUM"), "Tanh": builtin("TANH")}, loses_nan=True)


@rule("ClipByValue")
def clip_by_value(b: Builder, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    require_one_shape(x, *[bound for bound in (low, high) if bound.shape != ()])
    return evaluate_unclamped(b, Term.clipped, x, low, high)


@rule("Pow")
def power(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if not x.dtype.startswith("float") and x.dtype != "int32" and not _is_square_or_cube(b, y):
        raise Declined(f"the builtin POW does not wrap around as {x.dtype} does")
    return evaluate_unclamped(b, _power, x, y)


def _bitwise_and(x: Term, y: Term) -> Term:
    """From x + y = (x ^ y) + 2 (x & y), halved first so that nothing overflows."""
    halves = x.op("RIGHT_SHIFT", 1) + y.op("RIGHT_SHIFT", 1) - x.op("BITWISE_XOR", y).op("RIGHT_SHIFT", 1)
    return halves + x.op("FLOOR_MOD", 2) * y.op("FLOOR_MOD", 2)


formula_rules(
    {
        "BitwiseAnd": _bitwise_and,
        "BitwiseOr": lambda x, y: x.op("BITWISE_XOR", y).op("BITWISE_XOR", _bitwise_and(x, y)),
    },
    kernel_first=True,
)


@rule("LeftShift", "RightShift")
def shift(b: Builder, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    b.prefer_kernel()
    width = 8 * numpy_dtype(x.dtype).itemsize

    def shifted(x: Term, y: Term) -> Term:
        places = y.op("MINIMUM", width - 1).op("MAXIMUM", 0)
        if op == "RightShift":
            return x.op("RIGHT_SHIFT", places)
        return x * b.gather(b.constant((1 << np.arange(width, dtype=np.int64)).astype(x.tensor.dtype)), places.tensor)

    return evaluate(b, shifted, x, y)


@rule("Equal", "NotEqual")
def equality(b: Builder, x: Tensor, y: Tensor, *, op: str, incompatible_shape_error: bool) -> Tensor:
    if not incompatible_shape_error:
        pairs = list(zip(b.shape(x)[::-1], b.shape(y)[::-1]))
        clashes = [pair for pair in pairs if pair[0] != pair[1] and 1 not in pair]
        if any(all(map(is_known, pair)) for pair in clashes):
            return b.constant(op == "NotEqual")
        if clashes:
            raise Declined("its result is a scalar if the dynamic shapes do not broadcast; --shape would fix it")
    return evaluate(b, builtin("EQUAL" if op == "Equal" else "NOT_EQUAL"), x, y)


@rule("ApproximateEqual")
def approximate_equality(b: Builder, x: Tensor, y: Tensor, *, tolerance: float) -> Tensor:
    b.prefer_kernel()
    require_dtype(x, "float32")
    require_one_shape(x, y)
    return (abs(Term(b, x) - y) <= tolerance).tensor


@rule("CheckNumerics", "CheckNumericsV2", ignores=("message",))
def check_numerics(b: Builder, x: Tensor) -> Tensor:
    b.prefer_kernel()
    return evaluate(b, lambda x: x.checked(_is_finite(x).op("LOGICAL_NOT"), "a value is not finite"), x)


@rule("SelectV2")
def select_broadcasting(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ranks.carried(b, "SELECT_V2", partial(elementwise, b, "SELECT_V2", condition), x, y)


@rule("Select")
def select(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A vector of conditions chooses whole rows."""
    require_one_shape(x, y)
    if b.rank(condition) > 1:
        require_one_shape(condition, x)
    if b.rank(condition) == 1:
        condition = fitted(b, condition, b.shape(condition), b.shape(x)[:1], "the condition")
        condition = b.reshape(condition, [*b.shape(condition), *[1] * (b.rank(x) - 1)])
    return select_broadcasting(b, condition, x, y)


@rule("AddN")
@rule("AccumulateNV2", ignores=("shape",))
def add_n(b: Builder, terms: list[Tensor]) -> Tensor:
    """XNNPACK takes ADD but not ADD_N."""
    require_one_shape(*terms)
    return evaluate_unclamped(b, lambda *terms: reduce(builtin("ADD"), terms), *terms)


@rule("Cast")
def cast(b: Builder, x: Tensor, *, DstT: DType, Truncate: bool) -> Tensor:
    source, target = x.dtype, str(DstT)
    if "complex" in source + target:
        raise Declined(f"builtins cannot cast {source} to {target}")
    if Truncate and source.startswith("float") and target.startswith("float") and source > target:
        raise Declined("the builtin CAST rounds, and this one truncates")
    return b.cast(x, target)


@rule("Bitcast")
def bitcast(b: Builder, x: Tensor, *, type: DType) -> Tensor:
    ratio, shape = numpy_dtype(x.dtype).itemsize / type.dtype.itemsize, b.shape(x)
    if ratio < 1 and shape[-1:] != (1 / ratio,):
        raise Declined("the last dimension is not known to fit the new dtype")
    result = b.op("BITCAST", x, dtype=str(type))
    return b.reshape(result, shape[:-1] if ratio < 1 else (*shape, int(ratio)) if ratio > 1 else shape)


@rule("Range")
def range_(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = (b.reshape(x, []) for x in (start, limit, delta))
    if start.dtype == "int32":
        return b.op("RANGE", start, limit, delta)
    b.prefer_kernel()
    require_dtype(start, "float32", "int64")
    first, last, step = (Term(b, x) for x in (start, limit, delta))
    leads_there = ((step > 0) & (first <= last)) | ((step < 0) & (first >= last))
    step = step.checked(leads_there.op("LOGICAL_NOT"), "its steps do not lead to the limit")
    # For floats, the builtin would add the step again and again, so that its error grows.
    count = -_floor_div(first - last, step)
    return (Term(b, b.arange(count.cast("int32").tensor)).cast(start.dtype) * step + first).tensor


@rule("LinSpace")
def lin_space(b: Builder, start: Tensor, stop: Tensor, num: Tensor) -> Tensor:
    b.prefer_kernel()
    require_dtype(start, "float32")
    b.require_rank(0, start, stop, num)
    places = Term(b, b.arange(at_least(b, b.size(num), 1, "num is not positive"))).cast("float32")
    last = (Term(b, num) - 1).op("MAXIMUM", 1).cast("float32")
    between = (Term(b, stop) - start) / last * places + start
    return places.equals(0).choose(start, places.equals(last).choose(stop, between)).tensor
