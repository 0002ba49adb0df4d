"""What holds of any lowered file: it is right or loud at other sizes, and Google's tools can read it."""

from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated

import flexdelegate
from subgraphs import Model, Subgraph
from tests import model_fixtures
from tests.graphs import builtin, const, finished, flex
from tests.oracle.models import stock

SIZES = [(1, 4, 3), (5, 4, 3), (1, 6, 3), (1, 4, 7), (4, 1, 3), (1, 3, 4), (2, 2, 3), (1, 1, 1)]
CASES = {
    "cumprod": (lambda g, x: flex(g, "Cumprod", x, const(1)), lambda x: x.cumprod(1)),
    "roll": (lambda g, x: flex(g, "Roll", x, const(1), const(2)), lambda x: np.roll(x, 1, 2)),
    "size": (lambda g, x: flex(g, "Size", x), np.size),
    "fft": (
        lambda g, x: flex(g, "ComplexAbs", flex(g, "FFT", flex(g, "Complex", x, x))),
        lambda x: abs(np.fft.fft(x + 1j * x)),
    ),
}


def declared(case):
    graph = Subgraph("main")
    return finished(graph, y=CASES[case][0](graph, graph.add_input("x", "float32", SIZES[0])))


def sizes_that_run(content, case, runtime, xnnpack):
    """At each of them, the result is right."""
    found = []
    for size in SIZES:
        x = np.random.default_rng(0).random(size, np.float32)
        interpreter = stock(content, runtime, xnnpack)
        try:
            interpreter.resize_tensor_input(0, size)
            interpreter.allocate_tensors()
            got = interpreter.get_signature_runner()(x=x)["y"]
        except RuntimeError:
            continue
        assert got.shape == np.shape(CASES[case][1](x))
        np.testing.assert_allclose(got, CASES[case][1](x), 1e-4, 1e-5)
        found.append(size)
    return found


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_a_file_runs_at_any_size_that_its_rules_allow_and_fails_at_the_rest(runtime, case, xnnpack):
    lowered = flexdelegate.lower(declared(case))
    assert not lowered.remaining
    fixed_axes = {"cumprod": [1], "fft": [2]}.get(case, [])
    allowed = [size for size in SIZES if all(size[axis] == SIZES[0][axis] for axis in fixed_axes)]
    for content in lowered.content, flexdelegate.lower(lowered.content, float32=True).content:
        assert sizes_that_run(content, case, runtime, xnnpack) == allowed


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_a_file_with_fixed_shapes_fails_at_every_other(runtime, case, xnnpack):
    lowered = flexdelegate.lower(declared(case), shapes={"x": SIZES[0]})
    assert sizes_that_run(lowered.content, case, runtime, xnnpack) == SIZES[:1]


def test_a_width_that_weights_fix_is_still_used_for_speed():
    lowered = flexdelegate.lower(model_fixtures.load("keras3_stacked_lstm").path)
    main = Model.read(lowered.content).subgraphs[0]
    assert any(x.name.startswith("size_check/") for x in main.tensors())


def test_a_model_that_needs_no_size_gets_no_check():
    graph = Subgraph("main")
    layer = builtin(graph, "FULLY_CONNECTED", graph.add_input("x", "float32", (1, 2)), const([[1, 2]], "float32"), None)
    assert flexdelegate.lower(finished(graph, y=flex(graph, "Neg", layer))).after == {"FULLY_CONNECTED": 1, "NEG": 1}


@pytest.mark.parametrize("name", ["keras3_masked_bilstm", "data_filters", "detector", "train_lstm"])
def test_tensors_have_unique_names_and_constants_have_buffers(name):
    path = model_fixtures.load(name).path
    content = flexdelegate.lower(path).content
    interface = {x.name for graph in Model.read(path).entry_points() for x in graph.inputs + graph.outputs}
    graphs = generated.ModelT.InitFromPackedBuf(content, 0).subgraphs
    names = Counter(x.name.decode() for graph in graphs for x in graph.tensors)
    assert "" not in names and {name for name, count in names.items() if count > 1} <= interface
    for graph in graphs:
        made = {*graph.inputs, *(i for op in graph.operators for i in op.outputs), -1}
        assert all(graph.tensors[i].buffer for op in graph.operators for i in op.inputs if i not in made)


def test_a_name_says_which_op_of_the_original_a_tensor_serves():
    graph = Subgraph("main")
    y = flex(graph, "Softsign", graph.add_input("x", "float32", (None,)))
    y.name = "gate"
    main = Model.read(flexdelegate.lower(finished(graph, y=builtin(graph, "NEG", y))).content).subgraphs[0]
    assert {op.outputs[0].name.partition("/")[0] for op in main.ops} == {"gate", "y"}
