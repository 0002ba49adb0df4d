"""Every form of a random graph gives what the stock runtime's own kernels give for the graph as it was written."""

import itertools

import numpy as np
import pytest

import flexdelegate
from flexdelegate.lowering.workarounds.aliasing import separate_overwritten_views
from subgraphs import Subgraph
from tests.graphs import builtin, const, finished, flex
from tests.oracle.engine import specialize
from tests.oracle.models import stock
from tests.random_graphs import RandomGraph


def check_random_graph(seed, runtime):
    reference = stock(RandomGraph(seed, with_flex=False).content, runtime, False).get_signature_runner("run")
    graph = RandomGraph(seed, with_flex=True)
    interpreter = flexdelegate.Interpreter(model_content=graph.content, runtime=runtime)
    run, lowered = interpreter.get_signature_runner("run"), flexdelegate.lower(graph.content)
    assert not lowered.remaining
    for x in graph.calls:
        want = reference(x=x)

        def check(form, runner, x=x, want=want):
            for name, got in runner(x=x).items():
                where = f"seed {seed}, {form}, {name} for {x.shape}"
                assert got.shape == want[name].shape, where
                np.testing.assert_allclose(got, want[name], 1e-3, 1e-4 * max(1, abs(want[name]).max()), err_msg=where)

        check("general", run)
        assert interpreter._main.form.is_rewritten, f"seed {seed}: the general form failed"
        special = specialize(interpreter)
        check("specialized", run)
        assert special is None or interpreter._main.form is special, f"seed {seed}"
        for form, result in ("file", lowered), ("fixed file", flexdelegate.lower(graph.content, shapes={"x": x.shape})):
            for xnnpack in (True, False):
                check(f"{form}, XNNPACK {xnnpack}", stock(result.content, runtime, xnnpack).get_signature_runner("run"))


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_keep_their_results(first, runtime):
    for seed in range(first, first + 50):
        check_random_graph(seed, runtime)


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1), (1, 0, 2)])
def test_a_transposed_tensor_times_itself(order, runtime):
    x = np.random.default_rng(0).normal(size=(3, 3, 3)).astype(np.float32)
    for adj_x, adj_y in itertools.product([False, True], repeat=2):
        graph = Subgraph("main")
        t = builtin(graph, "TRANSPOSE", graph.add_input("x", "float32", x.shape), const(order), shape=x.shape)
        content = finished(graph, y=flex(graph, "BatchMatMulV2", t, t, adj_x=adj_x, adj_y=adj_y))
        left, right = (x.transpose(order).swapaxes(1, 2 if adjoint else 1) for adjoint in (adj_x, adj_y))
        got = stock(flexdelegate.lower(content).content, runtime, True).get_signature_runner("run")(x=x)["y"]
        np.testing.assert_allclose(got, left @ right, atol=1e-5)


def test_placeholder_sizes_of_a_resize_are_not_believed(runtime):
    """Old converters stored 1 for an unknown size, with no mark."""
    graph = Subgraph("main")
    x, size = graph.add_input("x", "uint8", (1, 2, 2, 3)), graph.add_input("size", "int32", (2,))
    resized = x
    for _ in range(2):
        resized = flex(graph, "ResizeBicubic", resized, size)
        resized.shape = (1, 1, 1, 3)
    content = finished(graph, y=builtin(graph, "SHAPE", resized, dtype="int32", shape=(4,), outType=2))
    run = flexdelegate.Interpreter(model_content=content, runtime=runtime).get_signature_runner("run")
    assert run(x=np.zeros(x.shape, np.uint8), size=np.int32([4, 5]))["y"].tolist() == [1, 4, 5, 3]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 2), (2, 1), (2, 2)])
def test_an_image_as_small_as_its_filter(size, stride, runtime):
    x = np.arange(1, 1 + np.prod(size), dtype=np.float32).reshape(1, *size, 1)
    graph = Subgraph("main")
    inputs = graph.add_input("x", "float32", x.shape), const(np.ones((*size, 1, 1)), "float32")
    content = finished(graph, y=flex(graph, "Conv2D", *inputs, strides=[1, stride, stride, 1], padding="SAME"))
    sums_to_the_corner = x[:, ::-1, ::-1].cumsum(1).cumsum(2)[:, ::-1, ::-1]
    got = stock(flexdelegate.lower(content).content, runtime, False).get_signature_runner("run")(x=x)["y"]
    np.testing.assert_array_equal(got, sums_to_the_corner[:, ::stride, ::stride])


@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("first", ["SUB", "RESHAPE"])
def test_a_result_outlives_arithmetic_on_its_view(first, views, runtime):
    graph, x = Subgraph("main"), np.arange(6, dtype=np.int32)
    owner = builtin(graph, "NEG", graph.add_input("x", "int32", (6,)), shape=(6,))
    view = shared = builtin(graph, first, owner, const([6]), shape=(6,))
    for shape in [(2, 3), (3, 2)][:views]:
        view = builtin(graph, "RESHAPE", view, const(shape), shape=shape)
    raised = builtin(graph, "NEG", builtin(graph, "ADD", view, const(100), shape=shape), shape=shape)
    graph.outputs = [builtin(graph, "NEG", shared, shape=(6,))]
    separate_overwritten_views(graph)
    got = stock(finished(graph, kept=graph.outputs.pop(), raised=raised), runtime, False).get_signature_runner("run")(
        x=x
    )
    want = x + 6 * (first == "SUB")
    assert (got["kept"].tolist(), got["raised"].ravel().tolist()) == (want.tolist(), (want - 100).tolist())


@pytest.mark.parametrize("width", [1, 3])
def test_a_stride_longer_than_the_filter(width, runtime):
    x = np.arange(18, dtype=np.float32).reshape(1, 3, 3, 2)
    graph = Subgraph("main")
    inputs = graph.add_input("x", "float32", x.shape), const(np.ones((1, width, 2, 1)), "float32")
    content = finished(graph, y=flex(graph, "Conv2D", *inputs, strides=[1, 5, 3, 1], padding="SAME"))
    interpreter = stock(flexdelegate.lower(content).content, runtime)
    interpreter.allocate_tensors()
    assert interpreter.get_signature_runner()(x=x)["y"].item() == x[0, 0, :width].sum()
