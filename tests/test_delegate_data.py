"""DelegateData, and subgraphs as functions."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate import register_function_def_for_subgraphs as register
from flexdelegate.testing import assert_function_def_matches
from subgraphs import Model, Subgraph
from tests.graphs import ROOT, const, finished, flex, summing_model
from tests.oracle.models import delegated, stock

i32 = np.int32


def test_prepare_makes_the_context_once():
    data = flexdelegate.DelegateData()
    assert data.eager_context is None
    data.prepare(flexdelegate.SessionOptions(intra_op_threads=2))
    context = data.eager_context
    data.prepare(flexdelegate.SessionOptions(intra_op_threads=5))
    assert data.eager_context is context
    assert context.options.intra_op_threads == 2


def test_each_context_has_its_own_buffer_map(delegate_data):
    first, second = delegate_data.get_buffer_map("a"), delegate_data.get_buffer_map("b")
    assert first is not second
    assert delegate_data.get_buffer_map("a") is first


def test_the_delegate_keeps_constants_in_its_buffer_map(runtime):
    graph = Subgraph("main")
    content = finished(graph, y=flex(graph, "AddV2", graph.add_input("x", "int32", (2,)), const([7, 8])))
    delegate = flexdelegate.FlexDelegate()
    interpreter = stock(content, runtime, experimental_delegates=[delegate])
    assert delegate.data_for(interpreter) is delegate.data
    [buffers] = delegate.data._buffer_maps.values()
    assert [value.tolist() for value in buffers.values()] == [[7, 8]]


@pytest.mark.parametrize("name", ["add_subgraph", "mul_subgraph"])
def test_function_defs_are_those_of_the_fixtures(eager_context, add_mul_model, name):
    register(add_mul_model, eager_context, select=lambda graphs: {graph.name for graph in graphs})
    assert_function_def_matches(eager_context.get_function_def(name), ROOT / "fixtures" / f"{name}.pbtxt")
    assert eager_context.get_function_def("main") is None


def test_only_selected_subgraphs_are_registered(eager_context, add_mul_model):
    assert register(add_mul_model, eager_context) == []
    assert register(add_mul_model, eager_context, select=lambda graphs: {"add_subgraph", "absent"}) == ["add_subgraph"]
    assert eager_context.get_function_def("mul_subgraph") is None
    with pytest.raises(flexdelegate.Error, match="already exists"):
        register(add_mul_model, eager_context, select=lambda graphs: {"add_subgraph"})


def test_a_model_with_only_main_succeeds(eager_context):
    assert register(Model([Subgraph("main")]), eager_context, select=lambda graphs: {"main", "add_subgraph"}) == []


def test_a_function_runs_its_subgraph_and_resizes_it(eager_context, add_mul_model):
    register(add_mul_model, eager_context, select=lambda graphs: {"add_subgraph", "mul_subgraph"})
    [first] = eager_context.call("add_subgraph", i32([1, 2]), i32([10, 20]))
    [second] = eager_context.call("add_subgraph", i32([[1], [2]]), i32([10, 20]))
    [third] = eager_context.call("mul_subgraph", i32(6), i32(7))
    [empty] = eager_context.call("mul_subgraph", np.zeros((0, 2), i32), i32(7))
    assert (first.tolist(), second.tolist(), third.tolist()) == ([11, 22], [[11, 21], [12, 22]], 42)
    assert empty.shape == (0, 2)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([i32(1)], "takes 2 arguments"),
        ([i32(1), np.float32(1)], "int32.*float32"),
        ([i32([1, 2]), i32([1, 2, 3])], "add_subgraph.*broadcastable"),
    ],
)
def test_a_bad_call_is_an_error_and_the_next_one_works(eager_context, add_mul_model, args, message):
    register(add_mul_model, eager_context, select=lambda graphs: {"add_subgraph"})
    with pytest.raises(flexdelegate.Error, match=message):
        eager_context.call("add_subgraph", *args)
    assert eager_context.call("add_subgraph", i32([1, 2]), i32([3, 4]))[0].tolist() == [4, 6]


def test_a_function_can_hold_flex_ops_and_strings(eager_context):
    graph = Subgraph("shout")
    text = graph.add_input("text", "string", (None,))
    graph.outputs = [flex(graph, "StringUpper", text), text]
    register(Model([Subgraph("main"), graph]), eager_context, select=lambda graphs: {"shout"})
    assert [x.tolist() for x in eager_context.call("shout", [b"a\0", "b"])] == [[b"A\0", b"B"], [b"a\0", b"b"]]


def test_the_default_selection_is_what_flex_nodes_name(eager_context):
    assert register(Model.read(summing_model()), eager_context) == ["add"]


def test_a_flex_node_calls_a_subgraph_of_its_own_interpreter(runtime):
    assert delegated(summing_model(), runtime).get_signature_runner()(x=i32([1, 2, 3]))["y"] == -6


def test_functions_need_attach_with_the_right_model(runtime, add_mul_model):
    delegate = flexdelegate.FlexDelegate()
    interpreter = stock(summing_model(), runtime, experimental_delegates=[delegate])
    with pytest.raises(RuntimeError, match="attach"):
        interpreter.get_signature_runner()(x=i32([1]))
    with pytest.raises(flexdelegate.Error, match="not the one"):
        delegate.attach(interpreter, add_mul_model.to_bytes())
    with pytest.raises(flexdelegate.Error, match="not made with this delegate"):
        flexdelegate.FlexDelegate().attach(interpreter, summing_model())
