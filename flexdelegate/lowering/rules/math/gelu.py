"""The error function, and the builtin GELU for any product that holds `x (1 + erf(k x))` or `x erfc(k x)`."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from flexdelegate.kernels.math import erf as kernels
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.values import Facts, is_quantized
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers.terms import Term, builtin, evaluate
from flexdelegate.lowering.target import Fault
from subgraphs import Operator, Tensor

simplifies = Peepholes()

_ROUNDING = 3e-7
"""How far apart float32 rounding can put two constants that stand for the same number."""
_DEPTH = 4
_LINEAR_LAYERS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL")

_error_functions: WeakKeyDictionary[Facts, dict[Tensor, tuple[float, float, Tensor]]] = WeakKeyDictionary()
"""For each rewrite, the tensors that are `offset + slope erf(u)`, with offset, slope and u."""


def _erf(x: Term) -> Term:
    """The kernel's formula. Past 4 the result is 1 whatever the polynomial, which then need not grow."""
    result = (abs(x).op("MINIMUM", 4).op("SQUARE").polynomial(kernels.ERF) * x).op("TANH")
    return result.keeping_nan(x) if Fault.TANH_LOSES_NAN in x.b.target.faults else result


def _erfc(x: Term) -> Term:
    """The kernel's formula, which is accurate in the tail. Past 11 the result is 0."""
    t, near = 3 / (abs(x) + 3), abs(x).op("MINIMUM", 11)
    tail = t.polynomial(kernels.ERFC) * t * (-near * near).op("EXP")
    return (x < 0).choose(2 - tail, tail)


@rule("Erf", "Erfc")
def error_function(b: Builder, x: Tensor, *, op: str) -> Tensor:
    result = evaluate(b, _erf if op == "Erf" else _erfc, x)
    if x.dtype == "float32":
        _error_functions.setdefault(b.facts, {})[result] = (0, 1, x) if op == "Erf" else (1, -1, x)
    return result


@simplifies("MUL", "DIV")
def product_as_gelu(b: Builder, op: Operator) -> Tensor | None:
    if b.facts not in _error_functions or op.inputs[0].dtype != "float32" or op.options.get("fusedActivationFunction"):
        return None
    scale, factors = _factors_of(b, op, _DEPTH)
    if len(factors) == 1 and b.producer(factors[0], "GELU") and factors[0] not in op.inputs:
        return _times(b, factors[0], scale)  # A half that comes after the product cancels the 2 left below.
    for i, gate in enumerate(factors):
        offset, slope, u = _as_error_function(b, gate, _DEPTH)
        if u is None or not offset or not _is_close(abs(offset), abs(slope)):
            continue
        # The gate is 2 offset Φ(z), where z = reach u and GELU(z) = z Φ(z).
        reach = math.copysign(math.sqrt(2), slope / offset)
        for j, x in enumerate(factors):
            if j != i and (ratio := _ratio(b, x, u, _DEPTH)):
                gelu = Term(b, _times(b, x, reach / ratio)).op("GELU")
                result = Term(b, _times(b, gelu.tensor, 2 * scale * offset * ratio / reach))
                others = [other for k, other in enumerate(factors) if k not in (i, j)]
                return reduce(builtin("MUL"), others, result).tensor
    return None


def _is_close(a: Any, b: Any) -> bool:
    return bool(np.allclose(a, b, _ROUNDING, 0))


def _times(b: Builder, x: Tensor, scale: float) -> Tensor:
    return x if _is_close(scale, 1) else (Term(b, x) * scale).tensor


def _weights(b: Builder, x: Tensor | None) -> Any:
    """A float constant's values, also where the file stores them as float16; or None."""
    half = b.producer(x, "DEQUANTIZE")
    value = b.value(half.inputs[0] if half else x)
    return None if value is None else value.astype(np.float64)


def _number(b: Builder, op: Operator, position: int) -> float | None:
    """An operand that is one finite number, other than zero, and that leaves the other's shape as it is."""
    x, other = op.inputs[position], op.inputs[1 - position]
    if x.shape != () and (other.shape is None or other.shape != op.outputs[0].shape):
        return None
    spread = b.producer(x, "BROADCAST_TO")
    value = _weights(b, spread.inputs[0] if spread else x)
    if value is None or not value.size or (value != value.flat[0]).any():
        return None
    return float(value.flat[0]) if 0 < abs(value.flat[0]) < math.inf else None


def _factors(b: Builder, x: Tensor, depth: int) -> tuple[float, list[Tensor]]:
    """A number and the tensors whose product is `x`."""
    op = b.producer(x, "MUL", "DIV", "NEG")
    if op is None or not depth or x in _error_functions[b.facts]:
        return 1, [x]
    return _factors_of(b, op, depth - 1)


def _factors_of(b: Builder, op: Operator, depth: int) -> tuple[float, list[Tensor]]:
    if op.name == "NEG":
        scale, factors = _factors(b, op.inputs[0], depth)
        return -scale, factors
    for position in (1, 0) if op.name == "MUL" else (1,):
        if number := _number(b, op, position):
            scale, factors = _factors(b, op.inputs[1 - position], depth)
            return scale * number if op.name == "MUL" else scale / number, factors
    if op.name == "DIV":
        return 1, list(op.outputs)
    (left_scale, left), (right_scale, right) = (_factors(b, x, depth) for x in op.inputs)
    return left_scale * right_scale, left + right


def _scaled(b: Builder, x: Tensor) -> tuple[float, Tensor]:
    """`x` as a number times one tensor."""
    scale, factors = _factors(b, x, _DEPTH)
    return (scale, factors[0]) if len(factors) == 1 else (1, x)


def _as_error_function(b: Builder, x: Tensor, depth: int) -> tuple[float, float, Tensor | None]:
    """`x` as `offset + slope erf(u)`. If it is no such thing, u is None."""
    scale, x = _scaled(b, x)
    if x in _error_functions[b.facts]:
        offset, slope, u = _error_functions[b.facts][x]
        return scale * offset, scale * slope, u
    if depth and (op := b.producer(x, "ADD", "SUB")):
        signs = (scale, -scale if op.name == "SUB" else scale)
        for i in (0, 1):
            if number := _number(b, op, 1 - i):
                offset, slope, inner = _as_error_function(b, op.inputs[i], depth - 1)
                return signs[i] * offset + signs[1 - i] * number, signs[i] * slope, inner
    return 0, 0, None


def _ratio(b: Builder, x: Tensor, y: Tensor, depth: int) -> float | None:
    """The number that `x` is times `y`, if any. A converter may have folded it into a copy of a layer's weights."""
    (x_scale, x), (y_scale, y) = _scaled(b, x), _scaled(b, y)
    ratio = 1.0 if x is y else _constant_ratio(b, x, y) or (depth and _layer_ratio(b, x, y, depth - 1))
    return ratio * x_scale / y_scale if ratio else None


def _constant_ratio(b: Builder, x: Tensor, y: Tensor) -> float | None:
    top, bottom = _weights(b, x), _weights(b, y)
    if top is None or bottom is None or top.shape != bottom.shape or not bottom.any():
        return None
    largest = np.abs(bottom).argmax()
    ratio = float(top.flat[largest] / bottom.flat[largest])
    return ratio if math.isfinite(ratio) and _is_close(top, ratio * bottom) else None


def _layer_ratio(b: Builder, x: Tensor, y: Tensor, depth: int) -> float | None:
    first, second = (b.producer(tensor, "RESHAPE", "ADD", "MUL", *_LINEAR_LAYERS) for tensor in (x, y))
    if not first or not second or (first.name, first.options) != (second.name, second.options):
        return None
    pairs = list(zip(first.inputs, second.inputs))
    if len(first.inputs) != len(second.inputs) or any(map(is_quantized, [*first.inputs, *second.inputs])):
        return None
    if first.name == "RESHAPE":
        same_shape = first.inputs[1:] == second.inputs[1:] or x.shape == y.shape is not None
        return _ratio(b, *pairs[0], depth) if same_shape else None
    left, right = (_ratio(b, *pair, depth) for pair in pairs[:2])
    if not left or not right:
        return None
    if first.name == "ADD":
        return left if _is_close(left, right) else None
    for biases in pairs[2:]:
        values = [0 if bias is None else _weights(b, bias) for bias in biases]
        if any(value is None for value in values) or not _is_close(values[0], left * right * values[1]):
            return None
    return left * right
