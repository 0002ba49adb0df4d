"""Small models, built by hand, that several test files use."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from flexdelegate.flex_model import add_flex_op
from subgraphs import Model, Signature, Subgraph, Tensor, build_add

ROOT = Path(__file__).parent.parent


def const(value, dtype="int32"):
    return Tensor.constant(np.array(value, dtype))


def builtin(graph, name, *inputs, dtype=None, shape=None, **options):
    return graph.add_op(name, inputs, [Tensor("", dtype or inputs[0].dtype, shape)], **options).outputs[0]


def flex(graph, op, *inputs, **attrs):
    outputs = add_flex_op(graph, op, *inputs, **attrs)
    return outputs[0] if len(outputs) == 1 else outputs


def finished(graph, *others, **outputs):
    """The bytes of a model whose signature `run` is this graph."""
    for name, tensor in outputs.items():
        tensor.name = name
        graph.outputs.append(tensor)
    return Model([graph, *others], {"run": Signature.of(graph)}).to_bytes()


def one_op(op, dtype="float32", shape=(None,), **attrs):
    graph = Subgraph("main")
    return finished(graph, y=flex(graph, op, graph.add_input("x", dtype, shape), **attrs))


def counted_loop(graph, count, start, step, name="loop"):
    """`step(body, i, *values)` for i below `count`. Gives the final values, and the two subgraphs."""
    inputs = [const(0), count, *start]
    cond, body = Subgraph(f"{name}_cond"), Subgraph(f"{name}_body")
    for sub in (cond, body):
        for tensor in inputs:
            sub.add_input("", tensor.dtype, tensor.shape)
    cond.outputs = [builtin(cond, "LESS", *cond.inputs[:2], dtype="bool", shape=())]
    i, limit, *values = body.inputs
    body.outputs = [builtin(body, "ADD", i, const(1), shape=()), limit, *step(body, i, *values)]
    outputs = [Tensor("", tensor.dtype, tensor.shape) for tensor in inputs]
    graph.add_op("WHILE", inputs, outputs, condSubgraphIndex=cond, bodySubgraphIndex=body)
    return outputs[2:], [cond, body]


def running_sum(width=3, reserve=None):
    """y = cumsum(x, axis 0) for x of shape [n, width], as a loop that fills a tensor list."""
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (None, width))
    count = builtin(
        graph, "GATHER", builtin(graph, "SHAPE", x, dtype="int32", shape=(2,), outType=2), const(0), shape=()
    )
    size = count if reserve is None else const(reserve)
    rows = flex(graph, "TensorListReserve", const([width]), size, element_dtype="float32")

    def step(body, i, rows, total, x):
        total = builtin(body, "ADD", total, builtin(body, "GATHER", x, i, shape=(width,)), shape=(width,))
        return flex(body, "TensorListSetItem", rows, i, total), total, x

    (rows, _, _), callees = counted_loop(graph, count, [rows, const([0] * width, "float32"), x], step)
    y = flex(graph, "TensorListStack", rows, const([width]), element_dtype="float32")
    y.shape = (None, width)
    return finished(graph, *callees, y=y)


def summing_model():
    """y = -sum(x), as a dataset that is reduced by the subgraph `add`."""
    graph, add = Subgraph("main"), build_add("add")
    types = {"output_shapes": [()]}
    rows = flex(graph, "TensorSliceDataset", [graph.add_input("x", "int32", (None,))], **types)
    total = flex(graph, "ReduceDataset", rows, [const(0)], [], f="add", output_types=["int32"], **types)
    return finished(graph, add, y=builtin(graph, "NEG", total))


def counter(shape=()):
    """Adds x, or its sum, to a Flex variable that starts at zero, and gives the total."""

    def handle(graph):
        return flex(graph, "VarHandleOp", dtype="float32", shape=(), shared_name="total")

    graph, init = Subgraph("main"), Subgraph("init")
    flex(init, "AssignVariableOp", handle(init), const(0, "float32"))
    graph.add_op("CALL_ONCE", [], [], initSubgraphIndex=init)
    variable = handle(graph)
    x = graph.add_input("x", "float32", shape)
    flex(graph, "AssignAddVariableOp", variable, builtin(graph, "SUM", x, const([0]), shape=()) if shape else x)
    return finished(graph, init, y=flex(graph, "ReadVariableOp", variable, dtype="float32"))


def python(script, *args, timeout=120):
    """Run a script in a process of its own, which must end well; gives what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, args)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stderr[-3000:]}"
    return done.stdout
