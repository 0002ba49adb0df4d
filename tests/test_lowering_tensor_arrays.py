"""A tensor array is lowered only if each op on it has the flow of the latest write."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate.flex_model import add_flex_op
from flexdelegate.protos.dtypes import DType
from subgraphs import Model, Signature, Subgraph, Tensor
from tests.oracle.models import INSTALLED_RUNTIMES, delegated, stock

FLOAT = {"dtype": DType.FLOAT32}
X = np.float32([[1, 2], [3, 4], [5, 6]])


def number(value):
    return Tensor.constant(np.int32(value))


def new_array(size=3):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", X.shape)
    array = add_flex_op(graph, "TensorArrayV3", number(size), element_shape=(2,), clear_after_read=False, **FLOAT)
    return graph, x, *array


def write(graph, handle, index, value, flow):
    return add_flex_op(graph, "TensorArrayWriteV3", handle, index, value, flow)[0]


def row(graph, x, index):
    return graph.add_op("GATHER", [x, index], [Tensor("", "float32", (2,))]).outputs[0]


def stack(graph, handle, flow):
    return add_flex_op(graph, "TensorArrayGatherV3", handle, number([0, 1, 2]), flow, **FLOAT)[0]


def check(graphs, result, want, reason=None):
    graphs[0].outputs = [result]
    lowered = flexdelegate.lower(Model(graphs, {"run": Signature.of(graphs[0])}).to_bytes())
    assert reason in lowered.remaining[0].reason if reason else lowered.remaining == []
    for runtime in INSTALLED_RUNTIMES:
        [got] = (delegated if reason else stock)(lowered.content, runtime).get_signature_runner()(x=X).values()
        np.testing.assert_array_equal(got, np.float32(want), strict=True)


def test_scatter_then_gather():
    graph, x, handle, flow = new_array()
    [flow] = add_flex_op(graph, "TensorArrayScatterV3", handle, number([2, 0, 1]), x, flow)
    result = stack(graph, handle, flow)
    add_flex_op(graph, "TensorArrayCloseV3", handle)
    check([graph], result, X[[1, 2, 0]])


def test_split_then_concat():
    graph, x, handle, flow = new_array()
    flat = graph.add_op("RESHAPE", [x, number([6])], [Tensor("", "float32", (6,))]).outputs[0]
    [flow] = add_flex_op(graph, "TensorArraySplitV3", handle, flat, Tensor.constant(np.int64([2, 2, 2])), flow)
    check([graph], add_flex_op(graph, "TensorArrayConcatV3", handle, flow, **FLOAT)[0], X.ravel())


def test_two_writes_from_one_flow_stay():
    graph, x, handle, flow = new_array()
    flows = [write(graph, handle, number(i), row(graph, x, number(i)), flow) for i in (0, 1)]
    check([graph], stack(graph, handle, flows[1]), [X[0], X[1], [0, 0]], "flow of the latest write")


def test_a_gradient_array_stays():
    graph, x, handle, flow = new_array()
    gradient, flow = add_flex_op(graph, "TensorArrayGradV3", handle, flow, source="loss")
    for i in (0, 1):
        flow = write(graph, gradient, number(0), row(graph, x, number(i)), flow)
    check([graph], stack(graph, gradient, flow), [X[0] + X[1], [0, 0], [0, 0]], "needs the array itself")


@pytest.mark.parametrize("carries_flow", [True, False])
def test_a_loop_must_carry_the_flow_of_its_writes(carries_flow):
    graph, x, handle, flow = new_array()
    start, cond, body = [number(0), x, handle, flow], Subgraph("cond"), Subgraph("body")
    for inner in (cond, body):
        inner.inputs = [Tensor("", value.dtype, value.shape) for value in start]
    cond.outputs = cond.add_op("LESS", [cond.inputs[0], number(3)], [Tensor("", "bool", ())]).outputs
    i, rows, array, before = body.inputs
    after = write(body, array, i, row(body, rows, i), before)
    [following] = body.add_op("ADD", [i, number(1)], [Tensor("", "int32", ())]).outputs
    body.outputs = [following, rows, array, after if carries_flow else before]
    finals = [Tensor("", value.dtype, value.shape) for value in start]
    graph.add_op("WHILE", start, finals, condSubgraphIndex=cond, bodySubgraphIndex=body)
    check([graph, cond, body], stack(graph, handle, finals[3]), X, None if carries_flow else "flow of the latest write")
