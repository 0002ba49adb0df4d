"""Merging layers that read the same input, such as a cell's gates, into one wide layer and a split."""

from __future__ import annotations

import numpy as np

from flexdelegate.lowering.build.scopes import CONTROL_FLOW
from flexdelegate.lowering.build.values import is_quantized
from subgraphs import Operator, Subgraph, Tensor

# `benchmarks/thresholds.py` times this beside other values.
# Wider layers fill the vector units by themselves, and the split would be a copy for nothing.
_MAX_CHANNELS = {"CONV_2D": 32, "FULLY_CONNECTED": 32}
_WEIGHTS_RANK = {"CONV_2D": 4, "FULLY_CONNECTED": 2}


def merge_siblings(graph: Subgraph) -> None:
    groups: dict[tuple[object, ...], list[Operator]] = {}
    for op in graph.ops:
        for callee in op.callees() if op.name in CONTROL_FLOW else ():
            merge_siblings(callee)
        if _is_narrow_layer(op):
            groups.setdefault((op.name, op.inputs[0], op.inputs[1].shape, repr(op.options)), []).append(op)
    merged = {op: _merged(group) if op is group[0] else [] for group in groups.values() if group[1:] for op in group}
    old, graph.ops = graph.ops, []
    for op in old:
        for new in merged.get(op, [op]):
            graph.append(new)


def _is_narrow_layer(op: Operator) -> bool:
    if op.name not in _MAX_CHANNELS or not op.outputs[0].shape or op.outputs[0].dtype != "float32":
        return False
    source, weights, *bias = op.inputs
    if len(weights.shape or ()) != _WEIGHTS_RANK[op.name] or any(x.shape != weights.shape[:1] for x in bias if x):
        return False
    plain = all(x.data and x.dtype == "float32" and not (x.sparsity or is_quantized(x)) for x in op.inputs[1:] if x)
    is_grouped = op.name == "CONV_2D" and (source.shape or [None])[-1] != weights.shape[-1]
    return plain and not is_grouped and weights.shape[0] <= _MAX_CHANNELS[op.name]


def _merged(group: list[Operator]) -> list[Operator]:
    first = group[0]
    channels = first.inputs[1].shape[0]
    weights = np.concatenate([op.inputs[1].array() for op in group])
    biases = [op.inputs[2].array() if op.inputs[2:] and op.inputs[2] else np.zeros(channels, "float32") for op in group]
    wide = Tensor("", "float32", (*(first.outputs[0].shape or ())[:-1], len(weights)))
    inputs = [first.inputs[0], Tensor.constant(weights), Tensor.constant(np.concatenate(biases))]
    axis = Tensor.constant(np.int32(len(wide.shape or ()) - 1))
    return [
        Operator(first.name, inputs, [wide], first.options, version=first.version),
        Operator("SPLIT", [axis, wide], [op.outputs[0] for op in group], {"numSplits": len(group)}),
    ]
