"""Keeping the XNNPACK of tflite-runtime from overwriting constants that it has widened."""

from __future__ import annotations

import numpy as np

from flexdelegate.models.weights import has_plain_scales, real_values
from subgraphs import Subgraph, Tensor

_READ_IN_PLACE = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "CONCATENATION")


def widen_operands(graph: Subgraph) -> None:
    """Store as float32 the narrow constants of ops that XNNPACK does not pack weights for.

    In tflite-runtime it widens them into one buffer, which the next subgraph's constants overwrite.
    """
    widened: dict[Tensor, Tensor] = {}
    for op in graph.ops:
        for i, x in enumerate(op.inputs) if op.name in _READ_IN_PLACE else ():
            if x not in widened and (value := _dequantized(x)) is not None:
                widened[x] = Tensor.constant(value)
            op.inputs[i] = widened.get(x, x)
    unread = widened.keys() - {*graph.outputs, *(x for op in graph.ops for x in op.inputs)}
    graph.ops = [op for op in graph.ops if unread.isdisjoint(op.outputs)]


def _dequantized(tensor: Tensor | None) -> np.ndarray | None:
    op = tensor and tensor.producer
    if not op or op.name != "DEQUANTIZE" or (constant := op.inputs[0]).data is None or constant.sparsity:
        return None
    return real_values(constant) if constant.dtype == "float16" or has_plain_scales(constant) else None
