"""tfjs-tflite notes where the outputs lie before it runs a model, and reads them there afterwards.

In that runtime a variable is read into a dynamic tensor, so the ops after it get their memory only during the first
run. Ops in front of them give the outputs their places, and make the arena so large that it need not move later.
"""

from __future__ import annotations

import math

import numpy as np

from flexdelegate.lowering.job import Job
from subgraphs import Operator, Subgraph, Tensor, schema

_SPARE_BYTES = 256
"""For each tensor's alignment, and small temporaries."""


def pin_outputs(job: Job) -> None:
    graph = job.result.subgraphs[0]
    if not any(op.name == "READ_VARIABLE" for inner in job.result.subgraphs for op in inner.ops):
        return
    room = Tensor("arena", "float32", (_most_bytes(graph) // 4 + 1,))
    computed = [x for x in dict.fromkeys(graph.outputs) if x.producer and x.is_static]
    # Memory is given back only after something has read it.
    read = Operator("SHAPE", [room], [Tensor("arena/size", "int32", (1,))], {"outType": schema.TYPE_NUMBERS["int32"]})
    graph.ops[:0] = [*map(_filled, [*computed, room]), read]


def _filled(x: Tensor) -> Operator:
    """It does not become the tensor's producer, which comes later."""
    zero = Tensor.constant(np.zeros((), x.dtype))
    zero.quantization = x.quantization
    return Operator("BROADCAST_TO", [zero, Tensor.constant(np.array(x.shape, np.int32))], [x])


def _most_bytes(graph: Subgraph) -> int:
    """Every result, a transposed copy of every operand, and the patches of the largest convolution."""

    def size(x: Tensor) -> int:
        return 8 * math.prod(x.initial_shape) + _SPARE_BYTES

    products = [
        op for op in graph.ops if op.name == "BATCH_MATMUL" or "CONV" in op.name or op.name == "FULLY_CONNECTED"
    ]
    scratch = [sum(size(x) for x in op.inputs if x) + size(op.outputs[0]) * _depth(op) for op in products]
    return sum(size(x) for op in graph.ops for x in op.outputs) + max(scratch, default=0)


def _depth(op: Operator) -> int:
    """How many values of a patch there are for each value of the result."""
    if "CONV" not in op.name:
        return 1
    return math.prod(op.inputs[1].initial_shape) // op.outputs[0].initial_shape[-1] ** 2 + 1
