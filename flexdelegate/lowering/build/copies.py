"""Copying a tensor in a finished graph, with no builder to simplify the copy away."""

from __future__ import annotations

import numpy as np

from subgraphs import Subgraph, Tensor, schema


def twin_of(tensor: Tensor) -> Tensor:
    return Tensor(tensor.name, tensor.dtype, tensor.shape, quantization=tensor.quantization)


def copy_of(graph: Subgraph, tensor: Tensor) -> Tensor:
    if tensor.is_static:
        shape = Tensor.constant(np.array(tensor.shape, np.int32))
    else:
        shape = Tensor("", "int32", (None if tensor.shape is None else len(tensor.shape),))
        graph.add_op("SHAPE", [tensor], [shape], outType=schema.TYPE_NUMBERS["int32"])
    return graph.add_op("RESHAPE", [tensor, shape], [twin_of(tensor)]).outputs[0]
