"""Loops that count down, skip or start late, and lists with a capacity, against the same loops in Python."""

import operator

import numpy as np
import pytest

import flexdelegate
from subgraphs import Model, Subgraph, Tensor
from tests.graphs import builtin, const, counted_loop, finished, flex
from tests.oracle.engine import specialize
from tests.oracle.models import stock
from tests.test_loops import grow, length_of, list_loop, push, reserve

TESTS = {"LESS": operator.lt, "LESS_EQUAL": operator.le, "GREATER": operator.gt, "GREATER_EQUAL": operator.ge}


def walking_sum(start, test, limit, step, shift):
    """`rows[i + shift] = total = total + x[i]`. A negative start or limit counts from the length of x."""
    graph, cond, body = Subgraph("main"), Subgraph("loop_cond"), Subgraph("loop_body")
    x = graph.add_input("x", "float32", (None, 3))
    count = length_of(graph, x)
    ends = [builtin(graph, "ADD", count, const(n + 1), shape=()) if n < 0 else const(n) for n in (start, limit)]
    rows = flex(graph, "TensorListReserve", const([3]), count, element_dtype="float32")
    inputs = [*ends, rows, const([0] * 3, "float32"), x]
    for sub in cond, body:
        for tensor in inputs:
            sub.add_input("", tensor.dtype, tensor.shape)
    cond.outputs = [builtin(cond, test, *cond.inputs[:2], dtype="bool", shape=())]
    i, end, rows, total, source = body.inputs
    begin = builtin(body, "PACK", i, const(0), shape=(2,), valuesCount=2)
    masks = {"beginMask": 2, "endMask": 2, "shrinkAxisMask": 1}
    stop = builtin(body, "ADD", begin, const([1, 0]), shape=(2,))
    row = builtin(body, "STRIDED_SLICE", source, begin, stop, const([1, 1]), shape=(3,), **masks)
    total = builtin(body, "ADD", total, row, shape=(3,))
    rows = flex(body, "TensorListSetItem", rows, builtin(body, "ADD", i, const(shift), shape=()), total)
    body.outputs = [builtin(body, "SUB", i, const(-step), shape=()), end, rows, total, source]
    outputs = [Tensor("", tensor.dtype, tensor.shape) for tensor in inputs]
    graph.add_op("WHILE", inputs, outputs, condSubgraphIndex=cond, bodySubgraphIndex=body)
    y = flex(graph, "TensorListStack", outputs[2], const([3]), element_dtype="float32")
    return finished(graph, cond, body, y=y, i=outputs[0])


def expected(x, start, test, limit, step, shift):
    i, limit = (len(x) + 1 + n if n < 0 else n for n in (start, limit))
    rows, total = np.zeros_like(x), 0
    while TESTS[test](i, limit):
        rows[i + shift] = total = total + x[i]
        i += step
    return rows, i


def every_form(content, x, runtime):
    interpreter = flexdelegate.Interpreter(model_content=content, runtime=runtime)
    for shapes in None, {"x": x.shape}:
        lowered = flexdelegate.lower(content, shapes=shapes)
        assert not lowered.remaining
        yield stock(lowered.content, runtime).get_signature_runner()
    yield interpreter.get_signature_runner()
    specialize(interpreter)
    yield interpreter.get_signature_runner()
    assert interpreter._main.form.is_rewritten


@pytest.mark.parametrize(
    "walk",
    [
        (1, "LESS", -1, 1, 0),
        (1, "LESS", -1, 1, -1),
        (0, "LESS_EQUAL", -3, 1, 1),
        (0, "LESS", -1, 3, 0),
        (1, "LESS_EQUAL", -2, 2, 0),
        (-2, "GREATER_EQUAL", 0, -1, 0),
        (-2, "GREATER", 0, -1, -1),
        (-2, "GREATER", 1, -2, 0),
        (-2, "GREATER_EQUAL", 0, -3, 0),
    ],
    ids=str,
)
def test_a_counter_may_start_anywhere_and_step_either_way(runtime, walk):
    content = walking_sum(*walk)
    for length in 1, 2, 9, 40:
        x = np.random.default_rng(length).integers(-9, 9, (length, 3)).astype(np.float32)
        rows, i = expected(x, *walk)
        for call in every_form(content, x, runtime):
            result = call(x=x)
            np.testing.assert_array_equal(result["y"], rows)
            assert result["i"] == i


@pytest.mark.parametrize("walk", [(0, "LESS", -1, 1, 1), (-2, "GREATER_EQUAL", 0, -1, -1)], ids=str)
def test_a_write_past_either_end_fails(runtime, walk):
    run = stock(flexdelegate.lower(walking_sum(*walk)).content, runtime).get_signature_runner()
    with pytest.raises(RuntimeError):
        run(x=np.ones((20, 3), np.float32))


def test_a_loop_that_counts_down_does_not_copy_its_sequence_on_each_trip():
    lowered = flexdelegate.lower(walking_sum(-2, "GREATER_EQUAL", 0, -1, 0), shapes={"x": [40_000, 3]})
    [body] = [graph for graph in Model.read(lowered.content).subgraphs if graph.name == "loop_body"]
    assert max(np.prod(new.shape) for old, new in zip(body.inputs, body.outputs) if old is not new) <= 64 * 3


def test_a_loop_fills_a_list_up_to_its_capacity(runtime):
    def bounded(graph, count):
        return flex(graph, "EmptyTensorList", const([3]), const(6), element_dtype="float32")

    content, x = list_loop(bounded, push), np.arange(21, dtype=np.float32).reshape(7, 3)
    for length in 1, 6:
        for call in every_form(content, x[:length], runtime):
            np.testing.assert_array_equal(call(x=x[:length])["y"], x[:length])
    with pytest.raises(RuntimeError):
        stock(flexdelegate.lower(content).content, runtime).get_signature_runner()(x=x)
    with pytest.raises(flexdelegate.Error):
        flexdelegate.Interpreter(model_content=content, runtime=runtime).get_signature_runner()(x=x)


def test_a_loop_over_strings_does_not_stop_the_rewrite():
    graph = Subgraph("main")
    x = graph.add_input("x", "string", (None,))

    def step(body, i, total, x):
        size = flex(body, "StringLength", builtin(body, "GATHER", x, i, shape=()))
        return flex(body, "AddV2", total, size), x

    (total, _), callees = counted_loop(graph, length_of(graph, x), [const(0), x], step)
    remaining = flexdelegate.lower(finished(graph, *callees, y=total), shapes={"x": [9]}).remaining
    assert [left.op for left in remaining] == ["StringLength"]


def test_float16_constants_of_two_loops_stay_apart(runtime):
    graph, callees = Subgraph("main"), []
    y = graph.add_input("x", "float32", (4,))
    for factor in 2, 0.25, -1:

        def step(body, i, y, factor=factor):
            wide = builtin(body, "DEQUANTIZE", const([factor] * 4, "float16"), dtype="float32", shape=(4,))
            return [flex(body, "Relu6", builtin(body, "ADD", y, wide, shape=(4,)))]

        [y], more = counted_loop(graph, const(5), [y], step, f"loop{len(callees)}")
        callees += more
    interpreter = stock(flexdelegate.lower(finished(graph, *callees, y=y)).content, runtime)
    interpreter.allocate_tensors()  # In tflite-runtime, a signature runner alone does not bring XNNPACK in.
    np.testing.assert_array_equal(interpreter.get_signature_runner()(x=np.zeros(4, np.float32))["y"], [1] * 4)


def test_an_output_outgrows_the_shape_that_the_file_stores(runtime):
    model = Model.read(list_loop(reserve, grow))
    for graph in model.subgraphs:
        for tensor in graph.tensors():
            if tensor.shape and not tensor.is_static:
                tensor.shape = tensor.initial_shape
    model.subgraphs[0].outputs[0].shape = (1, 3)
    interpreter = flexdelegate.Interpreter(model_content=model.to_bytes(), runtime=runtime)
    x = np.arange(60, dtype=np.float32).reshape(20, 3)
    np.testing.assert_array_equal(interpreter.get_signature_runner()(x=x)["y"], x)
    assert interpreter._main.form.is_rewritten


def test_allocating_before_resizing_passes_when_the_placeholder_does_not_fit(runtime):
    graph = Subgraph("main")
    pairs = builtin(graph, "RESHAPE", graph.add_input("x", "float32", (None,)), const([-1, 2]), shape=(None, 2))
    content = finished(graph, y=flex(graph, "Neg", pairs))
    interpreter = flexdelegate.Interpreter(model_content=content, runtime=runtime)
    interpreter.allocate_tensors()
    with pytest.raises(RuntimeError, match=r"RESHAPE|reshape"):
        interpreter.invoke()
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, [4])
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, np.arange(4, dtype=np.float32))
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist() == [[0, -1], [-2, -3]]
