"""Passing the outer tensors that loop bodies and branches read into them as inputs."""

from __future__ import annotations

import numpy as np

from flexdelegate.lowering.build.copies import copy_of, twin_of
from flexdelegate.lowering.build.scopes import CONTROL_FLOW, outer_tensors
from subgraphs import Operator, Subgraph, Tensor


def close(graph: Subgraph) -> None:
    """Make every subgraph below this one self-contained. Inner ones go first, as what they read must pass through."""
    for op in graph.ops:
        if op.name in CONTROL_FLOW:
            for callee in op.callees():
                close(callee)
            _pass_in(op)


def _pass_in(op: Operator) -> None:
    for graph in op.callees():
        _dequantize_in_place(graph)
    outer = list(dict.fromkeys(x for graph in op.callees() for x in outer_tensors(graph)))
    if op.name == "WHILE" and not op.inputs and not outer:
        outer = [Tensor.constant(np.int32(0))]  # A WHILE needs at least one variable.
    for graph in op.callees():
        twins = {x: twin_of(x) for x in outer}
        graph.inputs += twins.values()
        graph.replace_uses(twins)
        is_body = graph is op.options.get("bodySubgraphIndex")
        # Outputs are copied one by one over memory that the inputs share, so each must be a tensor of its own.
        own_outputs(graph, keep=graph.inputs if is_body else [])
        if is_body:
            graph.outputs += twins.values()
            op.outputs += map(twin_of, outer)
    op.inputs += outer


def _dequantize_in_place(graph: Subgraph) -> None:
    """XNNPACK packs float16 weights only if the DEQUANTIZE is in the graph that uses them."""
    for tensor in outer_tensors(graph):
        op = tensor.producer
        if op and op.name == "DEQUANTIZE" and op.inputs[0].data is not None:
            twin = twin_of(tensor)
            graph.replace_uses({tensor: twin})
            twin.producer = Operator(op.name, list(op.inputs), [twin], version=op.version)
            graph.ops.insert(0, twin.producer)


def own_outputs(graph: Subgraph, keep: list[Tensor]) -> None:
    """Copy each output that is a constant, an input or a repeat, unless it is what `keep` has in that position."""
    seen = set(graph.inputs)
    for i, tensor in enumerate(graph.outputs):
        is_kept = i < len(keep) and keep[i] is tensor
        if not is_kept and (tensor in seen or not tensor.producer) and tensor.dtype not in ("variant", "resource"):
            graph.outputs[i] = copy_of(graph, tensor)
        seen.add(tensor)
