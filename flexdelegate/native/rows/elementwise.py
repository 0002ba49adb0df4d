"""Ops that are a function of each element."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from flexdelegate.native import maths, tensors
from flexdelegate.native.nests import MAXIMUM
from flexdelegate.native.numbers import SIZES, Num
from flexdelegate.native.table import ANY, FLOATS, NUMBERS, row
from flexdelegate.native.tensors import Lazy, Uniform
from flexdelegate.native.translator import Translator
from subgraphs import Operator

_BOOLS = frozenset(["bool"])
_INTEGERS = ANY - FLOATS - _BOOLS
_ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH"}
_SERIES, _LIBRARY_CALL = 20, 100


def _sign(x: Num) -> Num:
    return (x > 0).where(x.like(1), (x < 0).where(-1, x))


def _shifted_right(x: Num, count: Num) -> Num:
    return x >> count.at_least(0).at_most(8 * SIZES[x.dtype] - 1)


# The function, its cost, and the dtypes that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Num], int, frozenset[str]]] = {
    "ADD": (Num.__add__, 1, NUMBERS),
    "SUB": (Num.__sub__, 1, NUMBERS),
    "MUL": (Num.__mul__, 1, NUMBERS),
    "NEG": (Num.__neg__, 1, NUMBERS),
    "ABS": (abs, 1, NUMBERS),
    "SIGN": (_sign, 2, NUMBERS),
    "SQUARE": (lambda x: x * x, 1, NUMBERS),
    "SQUARED_DIFFERENCE": (lambda x, y: _FUNCTIONS["SQUARE"][0](x - y), 2, NUMBERS),
    "MAXIMUM": (Num.maximum, 2, ANY - _BOOLS),
    "MINIMUM": (Num.minimum, 2, ANY - _BOOLS),
    "RELU": (lambda x: x.at_least(0), 1, NUMBERS),
    "RELU6": (lambda x: x.at_least(0).at_most(6), 2, NUMBERS),
    "RELU_0_TO_1": (lambda x: x.at_least(0).at_most(1), 2, FLOATS),
    "RELU_N1_TO_1": (lambda x: x.at_least(-1).at_most(1), 2, NUMBERS),
    "PRELU": (lambda x, slope: (x < 0).where(x * slope, x), 2, FLOATS),
    "HARD_SWISH": (lambda x: x * (x + 3).at_least(0).at_most(6) * (1 / 6), 5, FLOATS),
    "ELU": (lambda x: (x < 0).where(maths.expm1(x), x), _SERIES, FLOATS),
    "FLOOR": (lambda x: x.call("floor"), 1, FLOATS),
    "CEIL": (lambda x: x.call("ceil"), 1, FLOATS),
    "ROUND": (lambda x: x.call("rint"), 1, FLOATS),
    "SQRT": (lambda x: x.call("sqrt"), 8, FLOATS),
    "RSQRT": (lambda x: 1 / x.call("sqrt"), 12, FLOATS),
    "EXP": (maths.exp, _SERIES, FLOATS),
    "LOG": (maths.log, _SERIES, FLOATS),
    "TANH": (maths.tanh, _SERIES, FLOATS),
    "LOGISTIC": (maths.logistic, _SERIES, FLOATS),
    "SIN": (lambda x: maths.sine(x, 0), 2 * _SERIES, FLOATS),
    "COS": (lambda x: maths.sine(x, 1), 2 * _SERIES, FLOATS),
    "ATAN2": (lambda y, x: y.call("atan2", x), _LIBRARY_CALL, FLOATS),
    "LOGICAL_AND": (Num.__and__, 1, _BOOLS),
    "LOGICAL_OR": (Num.__or__, 1, _BOOLS),
    "LOGICAL_NOT": (Num.__invert__, 1, _BOOLS),
    "BITWISE_XOR": (Num.__xor__, 1, _INTEGERS),
    "RIGHT_SHIFT": (_shifted_right, 2, _INTEGERS),
    "EQUAL": (Num.equals, 1, ANY),
    "NOT_EQUAL": (Num.differs, 1, ANY),
    "LESS": (Num.__lt__, 1, ANY),
    "LESS_EQUAL": (Num.__le__, 1, ANY),
    "GREATER": (Num.__gt__, 1, ANY),
    "GREATER_EQUAL": (Num.__ge__, 1, ANY),
    "SELECT_V2": (Num.where, 1, _BOOLS),
}


def has_known_activation(op: Operator) -> bool:
    return op.options.get("fusedActivationFunction", 0) in (0, *_ACTIVATIONS)


def activated(t: Translator, op: Operator, x: Lazy) -> Lazy:
    if name := _ACTIVATIONS.get(op.options.get("fusedActivationFunction", 0)):
        function, cost, _ = _FUNCTIONS[name]
        return t.map(function, x, cost=cost)
    return x


def _plain(t: Translator, op: Operator) -> Lazy:
    function, cost, _ = _FUNCTIONS[op.name]
    return activated(t, op, t.map(function, *[t[x] for x in op.inputs], dtype=op.outputs[0].dtype, cost=cost))


for _name, _entry in _FUNCTIONS.items():
    row(_name, _entry[2], when=has_known_activation)(_plain)


@row("ADD_N", NUMBERS)
def add_all(t: Translator, op: Operator) -> Lazy:
    return reduce(lambda x, y: t.map(Num.__add__, x, y), [t[x] for x in op.inputs])


@row("CAST")
def cast(t: Translator, op: Operator) -> Lazy:
    dtype = op.outputs[0].dtype
    return t.map(lambda x: x.to(dtype), t[op.inputs[0]], dtype=dtype)


@row("BITCAST", ANY - _BOOLS, when=lambda op: SIZES[op.inputs[0].dtype] == SIZES[op.outputs[0].dtype] > 1)
def bitcast(t: Translator, op: Operator) -> Lazy:
    dtype = op.outputs[0].dtype
    return t.map(lambda x: x.bits_as(dtype), t[op.inputs[0]], dtype=dtype, cost=0)


@row("LEAKY_RELU", FLOATS)
def leaky_relu(t: Translator, op: Operator) -> Lazy:
    return t.map(lambda x: (x < 0).where(x * op.options["alpha"], x), t[op.inputs[0]], cost=2)


@row("GELU", frozenset(["float32"]))
def gelu(t: Translator, op: Operator) -> Lazy:
    return t.map(lambda x: maths.gelu(x, op.options.get("approximate", False)), t[op.inputs[0]], cost=2 * _SERIES)


@row("SELECT", _BOOLS)
def select(t: Translator, op: Operator) -> Lazy:
    """A vector of flags chooses whole rows."""
    flags, x, y = (t[operand] for operand in op.inputs)
    if len(flags.shape) == 1:
        flags = tensors.arranged(flags, [0, *[None] * (len(x.shape) - 1)])
    return t.map(Num.where, flags, x, y, dtype=x.dtype)


def require_none(t: Translator, x: Lazy, is_bad: Callable[[Num], Num], message: str) -> None:
    """Now, and for every element, though what is made of them may never be computed."""
    t.code.require(~t.total(MAXIMUM, t.map(is_bad, x, dtype="bool")), message)


def _divided(x: Num, y: Num) -> tuple[Num, Num]:
    """Rounded towards zero, and the remainder. A processor traps on 0, and on the lowest integer by -1."""
    quotient = y.equals(-1).where(-x, x.binary("sdiv", (y.equals(0) | y.equals(-1)).where(1, y)))
    return quotient, x - quotient * y


def _overshoots(remainder: Num, y: Num) -> Num:
    return remainder.differs(0) & ((remainder < 0) ^ (y < 0))


def _floor_div(x: Num, y: Num) -> Num:
    if x.is_float:
        return (x / y).call("floor")
    quotient, remainder = _divided(x, y)
    return quotient - _overshoots(remainder, y).to(x.dtype)


def _floor_mod(x: Num, y: Num) -> Num:
    remainder = x.binary("frem", y) if x.is_float else _divided(x, y)[1]
    return _overshoots(remainder, y).where(remainder + y, remainder)


_DIVISIONS = {
    "DIV": lambda x, y: x / y if x.is_float else _divided(x, y)[0],
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": _floor_mod,
}


@row("DIV FLOOR_DIV FLOOR_MOD", NUMBERS, when=has_known_activation)
def divide(t: Translator, op: Operator) -> Lazy:
    x, y = (t[operand] for operand in op.inputs)
    if x.dtype not in FLOATS:
        require_none(t, y, lambda divisor: divisor.equals(0), "division by 0")
    is_quick = x.dtype in FLOATS and op.name != "FLOOR_MOD"
    return activated(t, op, t.map(_DIVISIONS[op.name], x, y, cost=6 if is_quick else _LIBRARY_CALL))


@row("POW", FLOATS)
def power(t: Translator, op: Operator) -> Lazy:
    x, y = (t[operand] for operand in op.inputs)
    exponent: Any = y.value if isinstance(y, Uniform) else None
    if isinstance(exponent, float) and exponent in (2, 3, 4):
        return t.map(lambda base, _: reduce(Num.__mul__, [base] * int(exponent)), x, y, cost=2)
    return t.map(maths.power, x, y, cost=_LIBRARY_CALL)
