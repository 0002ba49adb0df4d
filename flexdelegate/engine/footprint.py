"""How much memory a form takes that it shares with no other."""

from __future__ import annotations

import math

from flexdelegate.lowering.builtins.table import having
from subgraphs import Model, Tensor

_PACKS = having("packs")
_BYTES_AN_OP = 4096
_LIVE_TENSORS = 4


def weight_bytes(model: Model) -> int:
    """For any shapes."""
    total = 0
    for graph in model.subgraphs:
        for op in graph.ops:
            total += _BYTES_AN_OP
            if op.name in _PACKS:
                total += sum(len(x.data) for x in op.inputs if x and x.data is not None)
            elif op.name == "DEQUANTIZE" and op.inputs[0].data is not None:
                total += _bytes(op.outputs[0])
    return total


def activation_bytes(model: Model) -> int:
    """Of a model whose shapes are fixed. A tensor's memory is reused once it is dead, so only the largest count."""
    total = 0
    for graph in model.subgraphs:
        sizes = sorted(_bytes(x) for x in graph.tensors() if x.data is None)
        total += sum(sizes[-_LIVE_TENSORS:])
    return total


def _bytes(tensor: Tensor) -> int:
    return 4 * math.prod(tensor.initial_shape)
