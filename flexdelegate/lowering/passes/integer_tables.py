"""Functions of one quantized tensor, as tables with an entry for each integer that it can hold."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flexdelegate.errors import Error
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.folding import fold
from flexdelegate.kernels.registry import is_overridden
from flexdelegate.kernels.values import Array
from flexdelegate.lowering.builtins import twins
from flexdelegate.lowering.builtins.table import BROADCASTING, UNARY
from flexdelegate.models import flex_ops
from subgraphs import Operator, Tensor

_CODE_DTYPES = ("int8", "uint8", "int16")

_CLIPS = {"RELU": (0, np.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1)}
_FUSED = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}

_FLEX_OPS = frozenset(
    """BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1
    Dawsn Erfinv Expint FresnelCos FresnelSin Igamma Igammac Ndtri Polygamma Spence Zeta""".split()
)
"""Elementwise ops that have no rule. A table needs only their kernels."""


def _gelu(x: Array, options: dict[str, Any]) -> Array:
    if options.get("approximate"):
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2))


_WITHOUT_TWINS: dict[str, Callable[[Array, dict[str, Any]], Array]] = {
    "ELU": lambda x, _: np.where(x > 0, x, np.expm1(x)),
    "GELU": _gelu,
    "HARD_SWISH": lambda x, _: x * np.clip(x + 3, 0, 6) / 6,
    "LEAKY_RELU": lambda x, options: np.where(x > 0, x, x * options.get("alpha", 0)),
    "ZEROS_LIKE": lambda x, _: np.zeros_like(x),
}


def has_one_scale(x: Tensor) -> bool:
    if x.dtype not in _CODE_DTYPES or not x.is_quantized or x.sparsity:
        return False
    found = x.quantization
    return found.details is None and found.zeroPoint is not None and len(found.scale) == 1 and found.scale[0] > 0


def encoding(x: Tensor) -> tuple[str, float, int]:
    """The dtype, scale and zero point."""
    return x.dtype, float(x.quantization.scale[0]), int(x.quantization.zeroPoint[0])


def all_codes(dtype: str) -> Array:
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def dequantized(codes: Array, like: Tensor) -> Array:
    _, scale, zero_point = encoding(like)
    return np.asarray((codes.astype(np.float32) - np.float32(zero_point)) * np.float32(scale))


def quantized(values: Array, like: Tensor) -> Array:
    """Runtimes differ on ties, and on NaN. This rounds as XNNPACK does, and takes NaN for zero."""
    dtype, scale, zero_point = encoding(like)
    with np.errstate(over="ignore"):
        steps = np.nan_to_num(np.rint(values * (np.float32(1) / np.float32(scale))))
    return np.asarray(np.clip(steps + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def is_elementwise(op: Operator) -> bool:
    if op.is_flex:
        name = op.name.removeprefix("Flex")
        return name in _FLEX_OPS and not is_overridden(name)
    return op.name in UNARY or op.name in BROADCASTING or op.name in ("SELECT", "ZEROS_LIKE")


def evaluated(op: Operator, operands: list[Array]) -> Array | None:
    """An elementwise op on tables and scalars, or None if we cannot compute it."""
    options, dtype = dict(op.options), op.outputs[0].dtype
    fused = options.pop("fusedActivationFunction", 0)
    with np.errstate(all="ignore"):
        result = _without_activation(op, operands, options)
    if result is None or (fused and fused not in _FUSED):
        return None
    return np.asarray(np.clip(result, *_CLIPS[_FUSED[fused]]) if fused else result, dtype)


def _without_activation(op: Operator, operands: list[Array], options: dict[str, Any]) -> Array | None:
    if op.name in _CLIPS:
        return np.clip(operands[0], *_CLIPS[op.name])
    if op.name in _WITHOUT_TWINS:
        return _WITHOUT_TWINS[op.name](operands[0], options)
    operands = list(np.broadcast_arrays(*operands))
    results = None
    if op.is_flex:
        try:
            results = fold(BoundKernel(*flex_ops.node_of(op), None), operands)
        except Error:
            return None
    elif twins.can_fold(op.name, options):
        results = twins.fold(op.name, operands, options, [op.outputs[0].dtype])
    return results[0] if results else None
