"""What a model must satisfy before a runtime or a rewrite follows its references."""

from __future__ import annotations

import math
from graphlib import CycleError, TopologicalSorter

from flexdelegate import limits
from flexdelegate.errors import ModelError
from flexdelegate.models import flex_ops
from subgraphs import FormatError, Model, Subgraph


def check_model(model: Model) -> None:
    try:
        calls = flex_ops.callees(model)
        order = list(TopologicalSorter(calls).static_order())
    except ModelError as error:
        raise FormatError(str(error)) from None
    except CycleError as error:
        # The runtime would recurse until the stack overflows.
        raise FormatError(f"subgraph {error.args[1][0].name!r} calls itself") from None
    depth: dict[Subgraph, int] = {}
    # A model with no Flex op goes to the runtime as it is, and must not be refused where the runtime would take it.
    is_rewritten = any(op.is_flex for graph in order for op in graph.ops)
    for graph in order:
        depth[graph] = 1 + max((depth[callee] for callee in calls[graph]), default=0)
        if depth[graph] > limits.MAX_NESTING:
            raise FormatError(f"its loops and functions nest deeper than limits.MAX_NESTING ({limits.MAX_NESTING})")
        if is_rewritten:
            _check_dataflow(graph)
        _check_sizes(graph)


def _check_sizes(graph: Subgraph) -> None:
    for tensor in graph.tensors():
        # Few types are narrower than this, and the limit need not be sharp.
        if tensor.data is None and math.prod(tensor.initial_shape) * 4 > limits.MAX_TENSOR_BYTES:
            raise FormatError(f"tensor {tensor!r} is larger than limits.MAX_TENSOR_BYTES")


def _check_dataflow(graph: Subgraph) -> None:
    written = set(graph.inputs)
    for op in graph.ops:
        # An old RESHAPE has its shape in its options, and the runtime does not read a second input.
        for tensor in op.inputs[:1] if op.name == "RESHAPE" and op.options.get("newShape") else op.inputs:
            if tensor is None and op.is_flex:
                raise FormatError(f"it is damaged: an input of {op.name} is left out")
            if tensor is not None and tensor not in written and tensor.data is None and not tensor.is_variable:
                raise FormatError(f"it is damaged: {op.name} reads tensor {tensor.name!r}, which nothing has written")
        for tensor in op.outputs:
            if tensor in written or tensor.data is not None:
                raise FormatError(f"it is damaged: {op.name} overwrites tensor {tensor.name!r}")
            # A file for the web fills its outputs before it computes them, to give them their places.
            if op.name != "BROADCAST_TO" or tensor.producer is op or tensor not in graph.outputs:
                written.add(tensor)
    for tensor in graph.outputs:
        if tensor not in written and tensor.data is None and not tensor.is_variable:
            raise FormatError(f"it is damaged: nothing writes the output {tensor.name!r}")
