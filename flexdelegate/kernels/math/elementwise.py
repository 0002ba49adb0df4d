"""Arithmetic, comparison, logic and selection, element by element."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.formulas import Function, direct, register, require_same_shape, rounded
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import BROADCAST, SAME, shaped
from flexdelegate.kernels.values import Array, Opaque, Value, plain, strings, widened
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.effects import Effect
from flexdelegate.ops.operands import Operand, known
from flexdelegate.ops.shapes import broadcast_shape


def _keeps_integers(rounding: Function) -> Function:
    return lambda x: x if x.dtype.kind in "iu" else rounding(x)


def _sign(x: Array) -> Array:
    # NumPy 1 gives the sign of the real part.
    return _div_no_nan(x, np.abs(x)) if x.dtype.kind == "c" else np.sign(x)


def _population_count(x: Array) -> Array:
    octets = np.ascontiguousarray(x).view(np.uint8).reshape(*x.shape, x.itemsize)
    return np.unpackbits(octets, axis=-1).sum(-1, np.uint8)


register(
    direct,
    SAME,
    {
        "Abs": np.abs,
        "Neg": np.negative,
        "Square": np.square,
        "Sign": _sign,
        "Floor": np.floor,
        "Ceil": np.ceil,
        "Round Rint": _keeps_integers(np.rint),
        "IsFinite": np.isfinite,
        "IsInf": np.isinf,
        "IsNan": np.isnan,
        "LogicalNot": np.logical_not,
        "Invert": np.invert,
        "PopulationCount": _population_count,
    },
)
register(
    rounded,
    SAME,
    {
        "Reciprocal Inv": lambda x: 1 / x,
        "Sqrt": np.sqrt,
        "Rsqrt": lambda x: 1 / np.sqrt(x),
        "Exp": np.exp,
        "Expm1": np.expm1,
        "Log": np.log,
        "Log1p": np.log1p,
        "Sin": np.sin,
        "Cos": np.cos,
        "Tan": np.tan,
        "Asin": np.arcsin,
        "Acos": np.arccos,
        "Atan": np.arctan,
        "Sinh": np.sinh,
        "Cosh": np.cosh,
        "Tanh": np.tanh,
        "Asinh": np.arcsinh,
        "Acosh": np.arccosh,
        "Atanh": np.arctanh,
    },
)


def truncating_divide(x: Array, y: Array) -> Array:
    """Integer division toward zero, where NumPy's rounds down. The caller has rejected zero divisors."""
    return (x - np.fmod(x, y)) // y


def _division(integers: Function, floats: Function) -> Function:
    def divide(x: Array, y: Array) -> Array:
        if x.dtype.kind not in "iu":
            return floats(x, y)
        if np.count_nonzero(y) < y.size and x.size:
            raise InvalidArgumentError("integer division by zero")
        return integers(x, y)

    return divide


def zero_where(mask: Array, values: Array) -> Array:
    return np.where(mask, np.zeros((), values.dtype), values) if np.count_nonzero(mask) else values


def _div_no_nan(x: Array, y: Array) -> Array:
    return zero_where(y == 0, x / y)


def _squared_difference(x: Array, y: Array) -> Array:
    difference = x - y
    return difference * (difference.conj() if x.dtype.kind == "c" else difference)


def _power(x: Array, y: Array) -> Array:
    if y.ndim == 0 and x.dtype.kind == "f":
        # The general routine is many times slower than multiplying.
        exponent = y.item()
        if exponent == 2:
            return x * x
        if exponent == 3:
            return x * x * x
        if exponent == 0.5:  # NumPy 2 takes the square root, which differs from pow at minus infinity.
            return np.sqrt(np.where(x == -np.inf, -x, x))
    if x.dtype.kind == "i" and x.size and (y < 0).any():
        raise InvalidArgumentError("integers cannot be raised to negative powers")
    return np.power(x, y)


def _shift(ufunc: np.ufunc) -> Function:
    return lambda x, y: ufunc(x, np.clip(y, 0, 8 * x.itemsize - 1).astype(x.dtype))


register(
    direct,
    BROADCAST,
    {
        "Add AddV2": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Div RealDiv": _division(truncating_divide, np.divide),
        "TruncateDiv": _division(truncating_divide, lambda x, y: np.trunc(x / y)),
        # NumPy's floor_divide rounds the exact quotient, TensorFlow the computed one: 1 // 0.1 is 9 and 10.
        "FloorDiv": _division(np.floor_divide, lambda x, y: np.floor(x / y)),
        "SquaredDifference": _squared_difference,
        "NextAfter": np.nextafter,
        "Less": np.less,
        "LessEqual": np.less_equal,
        "Greater": np.greater,
        "GreaterEqual": np.greater_equal,
        "LogicalAnd": np.logical_and,
        "LogicalOr": np.logical_or,
        "BitwiseAnd": np.bitwise_and,
        "BitwiseOr": np.bitwise_or,
        "BitwiseXor": np.bitwise_xor,
        "LeftShift": _shift(np.left_shift),
        "RightShift": _shift(np.right_shift),
        "SelectV2": np.where,
    },
)
register(
    rounded,
    BROADCAST,
    {
        "Maximum": np.maximum,
        "Minimum": np.minimum,
        "FloorMod": _division(np.mod, np.mod),
        "Mod TruncateMod": _division(np.fmod, np.fmod),
        "Pow": _power,
        "Atan2": np.arctan2,
        "DivNoNan": _div_no_nan,
        "MulNoNan": lambda x, y: zero_where(y == 0, x * y),
        "Xdivy": lambda x, y: zero_where(x == 0, x / y),
        "Xlogy": lambda x, y: zero_where(x == 0, x * np.log(y)),
        "Xlog1py": lambda x, y: zero_where(x == 0, x * np.log1p(y)),
    },
)


def _compare(ufunc: np.ufunc, x: Array, y: Array, *, incompatible_shape_error: bool) -> Array:
    try:
        return ufunc(x, y)
    except ValueError:
        if incompatible_shape_error:
            raise
        return np.array(ufunc is np.not_equal)


def _compared_shape(x: Operand, y: Operand, *, incompatible_shape_error: bool) -> Dims:
    if not incompatible_shape_error and x.shape and y.shape:  # Sizes that turn out not to fit give a scalar.
        known((*x.shape, *y.shape))
    return broadcast_shape(x.shape, y.shape)


kernel("Equal", shape=_compared_shape)(partial(_compare, np.equal))
kernel("NotEqual", shape=_compared_shape)(partial(_compare, np.not_equal))


@kernel("ApproximateEqual", shape=SAME)
def approximate_equal(x: Array, y: Array, *, tolerance: float) -> Array:
    require_same_shape(x, y)
    return np.abs(x - y) <= np.array(tolerance).astype(x.real.dtype)


@kernel("Select", shape=shaped(1))
def select(condition: Array, x: Array, y: Array) -> Array:
    require_same_shape(x, y)
    if condition.ndim == 0:
        return x if condition else y
    if condition.shape == x.shape[:1]:
        condition = condition.reshape(condition.shape + (1,) * (x.ndim - 1))
    else:
        require_same_shape(condition, x)
    return np.where(condition, x, y)


@kernel("ClipByValue", shape=SAME)
def clip_by_value(x: Array, low: Array, high: Array) -> Array:
    for bound in (low, high):
        if bound.ndim:
            require_same_shape(x, bound)
    return np.maximum(np.minimum(widened(x), widened(high)), widened(low)).astype(x.dtype, copy=False)


@kernel("AddN", shape=SAME)
@kernel("AccumulateNV2", shape=SAME, ignores=("shape",))
def add_n(terms: list[Value]) -> Value:
    first, *rest = terms
    for term in rest:
        require_same_shape(first, term)
    if isinstance(first, Opaque):
        return reduce(lambda total, term: total.add(term), rest, first)
    total = first
    for term in rest:
        if first.dtype.hasobject:
            total = strings([a.add(b) for a, b in zip(total.flat, plain(term).flat)], first.shape)
        elif total is first:
            total = first + term
        else:
            total += term
    return total


@kernel("CheckNumerics", "CheckNumericsV2", shape=SAME, effects=Effect.REPORTS)
def check_numerics(x: Array, *, message: str) -> Array:
    if not np.isfinite(x).all():
        found = " and ".join(name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(x).any())
        raise InvalidArgumentError(f"{message}: the tensor has {found} values")
    return x
