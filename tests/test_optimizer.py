"""The graph optimizer."""

import tracemalloc

import numpy as np
import pytest

import flexdelegate
from flexdelegate import Session, errors, limits, load_graph_def, optimize
from flexdelegate.protos.dtypes import DType
from tests.graph_defs import (
    GRAPHS,
    POOLS,
    check_runs,
    const,
    function,
    graph_of,
    node,
    recorded_runs,
)

pytestmark = pytest.mark.usefixtures("own_kernels")


def ops(graph):
    return {item.name: item.op for item in graph.node}


def ints(name, value):
    return const(name, value, dtype=np.int32)


@pytest.mark.parametrize("file", recorded_runs())
def test_an_optimized_graph_gives_tensorflows_results(file):
    fetches = [name for run in recorded_runs()[file] for name in run["fetch"]]
    with Session(optimize(load_graph_def(GRAPHS / file), fetches)) as session:
        check_runs(session, file)


def test_it_prunes_and_folds_and_leaves_its_argument_alone():
    nodes = [const("two", 2), node("four", "Square", "two"), node("five", "AddV2", "four", "one"), const("one", 1)]
    nodes += [node("x", "Placeholder"), node("y", "Mul", "x", "five"), node("spare", "Neg", "y")]
    graph = graph_of(*nodes, functions=[function("unused", [], "x")])
    before = graph.SerializeToString(deterministic=True)
    result = optimize(graph, ["y:0", "four"])
    assert ops(result) == {"four": "Const", "five": "Const", "x": "Placeholder", "y": "Mul"}
    assert not result.library.function
    assert Session(result).run(["y", "four"], {"x": 3}) == [15, 4]
    assert graph.SerializeToString(deterministic=True) == before


def test_a_fetched_output_of_many_survives():
    parts = node("parts", "Split", "axis", "x", num_split=2)
    result = optimize(
        graph_of(ints("axis", 0), const("x", [1, 2]), parts, node("y", "Neg", "parts:1")), ["y", "parts:1"]
    )
    assert ops(result)["y"] == "Const"
    assert [value.item() for value in Session(result).run(["y", "parts:1"])] == [-2, 2]


@pytest.mark.parametrize(
    "kept",
    [
        node("y", "RandomUniform", "shape", T=DType.INT32, seed=1),
        node("y", "StatelessRandomUniform", "shape", "shape", T=DType.INT32, Tseed=DType.INT32),
        node("y", "PlaceholderWithDefault", "x", shape=None),
        node("y", "CheckNumerics", "x", message=""),
        node("y", "Reshape", "x", "shape"),
        node("y", "NoKernel", "x"),
        node("y", "Neg", "x"),
    ],
    ids=lambda kept: kept.op,
)
def test_what_draws_acts_fails_or_is_the_users_is_not_folded(kept):
    flexdelegate.kernel("Neg", replace=True)(lambda x: x)
    assert ops(optimize(graph_of(ints("shape", [2, 2]), const("x", 1), kept), "y"))["y"] == kept.op


def test_folding_keeps_control_edges():
    nodes = [node("effect", "Effect"), const("x", 1), node("y", "Neg", "x", "^effect"), node("z", "Neg", "y")]
    result = optimize(graph_of(*nodes), "z")
    assert [(item.op, item.input) for item in result.node] == [("Effect", []), ("Const", ["^effect"]), ("Neg", ["y"])]


def test_folding_is_limited_for_each_tensor_and_in_all(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDED_BYTES", 40_000)
    nodes = [const("one", 1), ints("fits", [10_000]), ints("over", [10_001])]
    nodes += [node("large", "Fill", "over", "one"), node("a", "Fill", "fits", "one"), node("b", "Fill", "fits", "one")]
    result = ops(optimize(graph_of(*nodes), ["large", "a", "b"]))
    assert [result[name] for name in ("large", "a", "b")] == ["Fill", "Const", "Fill"]


def test_no_node_is_placed_with_one_that_is_gone():
    placed = node("y", "Neg", "x", _class=["loc:@gone", "loc:@x"])
    result = optimize(graph_of(const("gone", 1), node("x", "Placeholder"), placed), "y")
    assert result.node[1].attr["_class"].list.s == [b"loc:@x"]


def test_an_unknown_fetch_is_a_clear_error():
    with pytest.raises(errors.UsageError, match="unknown fetch 'z'"):
        optimize(graph_of(const("y", 1)), ["z"])


@pytest.mark.parametrize("pool", POOLS)
def test_a_sum_of_random_tensors_is_accumulated(pool):
    fetches = ["a", "b", "c", "square"]
    result = optimize(load_graph_def(GRAPHS / "random_sum.pbtxt"), fetches)
    assert "AddN" not in ops(result).values()
    with Session(result) as session:
        (a, b, c, square), (again, *_) = (session.run(fetches, thread_pool=pool) for _ in range(2))
    assert square.shape == (128, 128, 8)
    np.testing.assert_array_equal(square, np.square(a + b + c))
    assert not np.array_equal(a, again)


def test_a_small_sum_stays():
    graph = graph_of(node("x", "Placeholder", shape=(4,)), node("y", "AddN", "x", "x", "x"))
    assert ops(optimize(graph, "y"))["y"] == "AddN"


def test_an_accumulated_sum_still_refuses_terms_of_different_shapes():
    graph = graph_of(node("x", "Placeholder"), node("y/first", "Placeholder"), node("y", "AddN", "x", "x", "y/first"))
    session = Session(optimize(graph, "y"))
    assert session.run("y", {"x": [1, 2], "y/first": [3, 4]}).tolist() == [5, 8]
    with pytest.raises(errors.InvalidArgumentError, match="shape"):
        session.run("y", {"x": [1, 2], "y/first": [3]})


def test_the_terms_of_an_accumulated_sum_are_not_all_alive_at_once():
    terms = [item for i in range(32) for item in (const(f"k{i}", i), node(f"t{i}", "Mul", "x", f"k{i}"))]
    graph = graph_of(node("x", "Placeholder"), *terms, node("y", "AddN", *[f"t{i}" for i in range(32)]))
    x = np.ones(1 << 18, np.float32)

    def peak_in_terms(session):
        assert (session.run("y", {"x": x}) == 496).all()
        tracemalloc.start()
        try:
            session.run("y", {"x": x})
            return tracemalloc.get_traced_memory()[1] / x.nbytes
        finally:
            tracemalloc.stop()

    assert peak_in_terms(Session(graph)) > 32
    assert peak_in_terms(Session(optimize(graph, "y"))) < 5
