"""Substitutes that serve many builtins alike: other weights, another dtype, a lower rank."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.builtins.table import BROADCASTING, BUILTINS
from flexdelegate.lowering.platforms import versions
from flexdelegate.lowering.platforms.gaps import gap
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.target import Declined
from flexdelegate.models.weights import has_plain_scales, real_values
from flexdelegate.ops.dims import Dim
from subgraphs import Operator, Tensor, schema

# For each builtin that only moves values, the inputs that hold them. None is all.
_MOVED: dict[str, Sequence[int] | None] = {
    **dict.fromkeys(
        "GATHER GATHER_ND TRANSPOSE MIRROR_PAD SLICE STRIDED_SLICE REVERSE_V2 UNPACK SPLIT_V".split(), (0,)
    ),
    **dict.fromkeys("SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND PAD TILE".split(), (0,)),
    **dict.fromkeys(["SPLIT", "FILL"], (1,)),
    **dict.fromkeys(["PACK", "CONCATENATION"]),
    "DYNAMIC_UPDATE_SLICE": (0, 1),
    "PADV2": (0, 2),
    "SELECT_V2": (1, 2),
}
_HALF = 1 << 16
_TINY = float(np.finfo(np.float32).tiny)


def redone(b: Builder, op: Operator, inputs: Sequence[Any], dtype: str | None = None, **options: Any) -> list[Tensor]:
    """The op again on other inputs, with results of the same shapes."""
    like = [b.tensor(dtype or x.dtype, x.shape, None if dtype else x.quantization) for x in op.outputs]
    return b.emit(Operator(op.name, list(inputs), [], op.options | options, intermediates=op.intermediates), like)


def _is_decodable(x: Tensor) -> bool:
    return not x.sparsity and (x.dtype == "float16" or has_plain_scales(x))


def _rounded_to_bytes(b: Builder, x: Tensor, depth: Size, is_asymmetric: bool) -> Tensor:
    """Beside quantized weights a runtime quantizes each row too, which is part of the model's results."""
    rows = Term(b, b.reshape(x, [-1, depth]))
    low, high = rows.reduce("REDUCE_MIN", 1).op("MINIMUM", 0), rows.reduce("REDUCE_MAX", 1).op("MAXIMUM", 0)
    step = ((high - low) / 255 if is_asymmetric else high.op("MAXIMUM", -low) / 127).op("MAXIMUM", _TINY)
    steps = (rows / step).op("ROUND")
    if is_asymmetric:
        steps = steps.op("MINIMUM", (low / step).op("ROUND") + 255)
    return (steps * step).reshape(*b.shape(x)).tensor


def with_float_weights(b: Builder, op: Operator) -> list[Tensor] | None:
    def widened(x: Tensor) -> Tensor:
        if not _is_decodable(x):
            raise Declined("its weights cannot be decoded")
        if b.target.platform and b.target.platform.is_micro:
            return b.constant(real_values(x))
        return b.emit(Operator("DEQUANTIZE", [x], []), [b.tensor("float32", x.shape)])[0]

    if op.name == "DEQUANTIZE" and op.inputs[0].data is not None and _is_decodable(op.inputs[0]):
        return [b.constant(real_values(op.inputs[0]))]
    if not versions.is_hybrid(op):
        return None
    inputs = [widened(x) if x and x.is_quantized and x.data is not None else x for x in op.inputs]
    if op.name == "FULLY_CONNECTED":
        inputs[0] = _rounded_to_bytes(b, inputs[0], b.shape(inputs[1])[1], op.options["asymmetricQuantizeInputs"])
    return redone(b, op, inputs, None, **dict.fromkeys({"asymmetricQuantizeInputs"} & op.options.keys(), False))


def dense_layer_as_a_convolution(b: Builder, op: Operator) -> Tensor | None:
    """Convolutions have had a scale for each channel for much longer."""
    if op.name != "FULLY_CONNECTED" or op.inputs[0].dtype != "int8" or op.inputs[1].data is None:
        return None
    x, weights, bias, result = *op.inputs[:2], op.inputs[2] if op.inputs[2:] else None, op.outputs[0]
    width, depth = weights.initial_shape

    def reshaped(source: Tensor, shape: Sequence[Dim], sizes: Sequence[Size]) -> Tensor:
        like = b.tensor(source.dtype, shape, source.quantization)
        return b.emit(Operator("RESHAPE", [source, b.vector(sizes)], []), [like])[0]

    if bias is None:
        scales = copy.copy(weights.quantization)
        scales.scale = scales.scale * x.quantization.scale[0]
        bias = replace(Tensor.constant(np.zeros(width, np.int32)), quantization=scales)
    rows = math.prod(x.initial_shape) // depth if x.is_static else None
    pixels = reshaped(x, [rows, 1, 1, depth], [-1, 1, 1, depth])
    options = schema.default_options("Conv2DOptions") | {"strideH": 1, "strideW": 1}
    options["fusedActivationFunction"] = op.options["fusedActivationFunction"]
    convolution = Operator("CONV_2D", [pixels, replace(weights, shape=(width, 1, 1, depth)), bias], [], options)
    [y] = b.emit(convolution, [b.tensor("int8", (*b.shape(pixels)[:3], width), result.quantization)])
    return reshaped(y, b.shape(result), [*b.shape(x)[:-1], width] if op.options["keepNumDims"] else [-1, width])


def bytes_as_quantized(b: Builder, op: Operator) -> Tensor | None:
    """Micro's CAST lacks uint8, and that of 2.7 int8. DEQUANTIZE has both."""
    if op.name != "CAST" or op.inputs[0].dtype not in ("uint8", "int8"):
        return None
    x, unit = op.inputs[0], schema.object_class("QuantizationParameters")()
    unit.scale, unit.zeroPoint = np.ones(1, np.float32), np.zeros(1, np.int64)
    [marked] = b.emit(Operator("RESHAPE", [x, b.shape_vector(x)], []), [b.tensor(x.dtype, x.shape, unit)])
    [floats] = b.emit(Operator("DEQUANTIZE", [marked], []), [b.tensor("float32", x.shape)])
    return b.cast(floats, op.outputs[0].dtype)


def _runs_in_floats(b: Builder, op: Operator, positions: Sequence[int]) -> bool:
    def as_float(x: Tensor) -> Tensor:
        return Tensor("", "float32", x.shape)

    twin = copy.copy(op)
    twin.inputs = [as_float(x) if i in positions else x for i, x in enumerate(op.inputs)]
    twin.outputs, twin.version = [as_float(x) for x in op.outputs], 1
    assert b.target.platform
    return gap(b.target.platform, twin) != gap(b.target.platform, op)


def moved_as_floats(b: Builder, op: Operator) -> list[Tensor] | None:
    """float32 holds narrow integers exactly, and int32 as two halves."""
    if op.name not in _MOVED or op.outputs[0].is_quantized:
        return None
    positions, dtype = _MOVED[op.name] or range(len(op.inputs)), op.outputs[0].dtype
    if dtype not in ("bool", "uint8", "int8", "int16", "int32") or not _runs_in_floats(b, op, positions):
        return None

    def moved(values: dict[int, Tensor]) -> list[Tensor]:
        inputs = [b.cast(values[i], "float32") if i in values else x for i, x in enumerate(op.inputs)]
        return [b.cast(y, dtype) for y in redone(b, op, inputs, "float32")]

    values = {i: op.inputs[i] for i in positions}
    known = [b.value(x) for x in values.values()]
    if dtype != "int32" or all(x is not None and (abs(x // 2) < 1 << 23).all() for x in known):
        return moved(values)
    highs = {i: b.op("DIV", x, _HALF) for i, x in values.items()}
    lows = {i: b.op("SUB", x, b.op("MUL", highs[i], _HALF)) for i, x in values.items()}
    return [b.op("ADD", b.op("MUL", high, _HALF), low) for high, low in zip(moved(highs), moved(lows))]


def between_floats(b: Builder, op: Operator) -> list[Tensor] | None:
    """A quantized op that the platform has only in floats."""
    x = versions.operand_of(op)
    if op.name not in BUILTINS or op.name.endswith("QUANTIZE") or not x.is_quantized or x.data is not None:
        return None
    if any(y and y.is_quantized and y.data is not None for y in op.inputs) or not op.outputs[0].is_quantized:
        return None

    def converted(name: str, source: Tensor, like: Tensor) -> Tensor:
        return b.emit(Operator(name, [source], []), [b.tensor(like.dtype, source.shape, like.quantization)])[0]

    inputs = [converted("DEQUANTIZE", y, Tensor()) if y and y.is_quantized else y for y in op.inputs]
    return [converted("QUANTIZE", y, like) for y, like in zip(redone(b, op, inputs, "float32"), op.outputs)]


def at_a_lower_rank(b: Builder, op: Operator) -> Tensor | None:
    """Each operand is spread to the result's shape, which needs no rank at all."""
    if op.name not in {*BROADCASTING, "SELECT"} or any(x.is_quantized for x in op.inputs):
        return None
    if len(shape := b.shape(op.outputs[0])) < 5:
        return None
    if op.name == "SELECT" and versions.broadcasts(op):
        return None

    def flat(x: Tensor) -> Tensor:
        if x.is_static and math.prod(x.initial_shape) == 1:
            return b.reshape(x, [])
        return ranks.merged(b, b.broadcast_to(x, shape))

    return b.reshape(b.op(op.name, *map(flat, op.inputs), **op.options), shape)


FIRST = [with_float_weights, dense_layer_as_a_convolution, bytes_as_quantized]
LAST = [moved_as_floats, at_a_lower_rank, between_floats]
