"""Sessions: graphs that TensorFlow made, feeds and fetches, and errors."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate import EagerContext, Session, SessionOptions, errors, limits, load_graph_def, protos
from flexdelegate.eager.graphs.planner import Planner
from flexdelegate.protos.dtypes import DType
from tests.graph_defs import (
    GRAPHS,
    POOLS,
    call,
    check_runs,
    const,
    function,
    graph_of,
    node,
    recorded_runs,
)

pytestmark = pytest.mark.usefixtures("own_kernels")

ROW = np.arange(10, dtype=np.float32)[None]
FEEDS = {"input": ROW, "scale": 1}


@pytest.fixture
def session():
    with Session(load_graph_def(GRAPHS / "scaled_sum.pbtxt")) as session:
        yield session


@pytest.mark.parametrize("file", recorded_runs())
def test_graph_gives_tensorflows_results_and_the_same_bits_on_every_pool(file):
    results = set()
    for pool in POOLS:
        with Session(load_graph_def(GRAPHS / file), SessionOptions(inter_op_threads=3)) as session:
            results.add(tuple(value.tobytes() for value in check_runs(session, file, thread_pool=pool)))
    assert len(results) == 1


def test_names_work_with_and_without_an_output_number(session):
    results = session.run(["output", "output:0", "^output", "input"], {"input:0": ROW, "scale": 2})
    assert [None if value is None else value.tolist() for value in results] == [[[92]], [[92]], None, ROW.tolist()]
    assert session.run("output", FEEDS).tolist() == [[46]]
    assert session.run([]) == []


def test_only_what_the_fetches_need_is_run_or_must_be_fed(session):
    assert session.run("sum", {"input": ROW}).item() == 45
    assert session.run("output", {"sum": [[9]], "scale": 3}).item() == 30
    assert session.run("sum", {"input": ROW, "ones": np.full([10, 1], 2)}).item() == 90


def test_one_output_of_a_node_can_be_fed_while_another_is_computed():
    nodes = [const("axis", 0, dtype=np.int32), const("x", [1, 2]), node("parts", "Split", "axis", "x", num_split=2)]
    session = Session(graph_of(*nodes, node("y", "Sub", "parts", "parts:1")))
    for pool in POOLS:
        assert [v.item() for v in session.run(["y", "parts:0"], {"parts:0": [10]}, pool)] == [8, 10]


def test_plans_are_cached(session, monkeypatch):
    session.run(["output"], FEEDS)
    monkeypatch.delattr(Planner, "plan")
    assert session.run(["output"], FEEDS | {"scale": 2})[0].item() == 92


@pytest.mark.parametrize("pool", POOLS)
def test_control_edges_order_nodes_and_pull_them_in(pool):
    seen = []
    flexdelegate.kernel("Note")(lambda *, text: seen.append(text))
    notes = [node("c", "Note", "^b", text="c"), node("b", "Note", "^a", "^x", text="b"), node("a", "Note", text="a")]
    graph = graph_of(*notes, node("unused", "Note", text="!"), node("x", "Placeholder"), const("y", 1, "^c"))
    assert Session(graph).run("y", {"x": 0}, pool) == 1
    assert seen == ["a", "b", "c"]


def test_results_and_variables_share_no_memory_with_the_caller():
    nodes = [node("v", "VariableV2", shape=(2,)), node("x", "Placeholder"), node("set", "Assign", "v", "x")]
    session = Session(graph_of(*nodes, const("c", [1, 2])))
    fed = np.float32([3, 4])
    for value in [*session.run(["set", "c"], {"x": fed}), fed]:
        value[:] = 0
    assert [value.tolist() for value in session.run(["v", "c"])] == [[3, 4], [1, 2]]


def test_each_session_has_its_own_variables():
    graph = load_graph_def(GRAPHS / "reference_variables.pb")
    Session(graph).run("init")
    with pytest.raises(errors.NotFoundError, match="variable 'count' has no value"):
        Session(graph).run("counted")


def test_a_random_stream_goes_on_across_plans():
    draw = node("r", "RandomUniform", "shape", T=DType.INT32, seed=1, seed2=2)
    session = Session(graph_of(const("shape", [4], dtype=np.int32), draw))
    assert session.run("r").tolist() != session.run("r:0").tolist()


@pytest.mark.parametrize(
    ("dtype", "fed", "want"),
    [
        (np.float64, 0.1, np.float64(0.1)),
        (np.float32, np.float64([0.1]), np.float32([0.1])),
        (np.int32, np.int64([7]), np.int32([7])),
        (np.uint8, [255], np.uint8([255])),
        (np.bool_, [0, 1], np.bool_([False, True])),
        (np.complex64, 2, np.complex64(2)),
        (object, ["é", b"a\0"], np.array(["é".encode(), b"a\0"], object)),
        (object, [], np.array([], object)),
    ],
)
def test_a_feed_takes_the_placeholders_dtype(dtype, fed, want):
    got = Session(graph_of(node("x", "Placeholder", dtype=dtype))).run("x", {"x": fed})
    assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())


@pytest.mark.parametrize(
    ("dtype", "fed"),
    [
        (np.int32, 1.5),
        (np.int32, 2**40),
        (np.uint8, -1),
        (np.float32, "1"),
        (np.float32, None),
        (np.float32, 1j),
        (np.float32, [[1], [1, 2]]),
        (object, 1),
    ],
)
def test_a_feed_that_would_change_is_refused(dtype, fed):
    with pytest.raises(errors.UsageError, match="the feed 'x' must be"):
        Session(graph_of(node("x", "Placeholder", dtype=dtype))).run("x", {"x": fed})


@pytest.mark.parametrize(
    ("fetches", "feeds", "message"),
    [
        (["outptu"], FEEDS, "unknown fetch 'outptu'.*did you mean 'output'"),
        (["output:1"], FEEDS, "unknown fetch 'output:1'.*has 1 outputs"),
        (["output"], FEEDS | {"nothing": 1}, "unknown feed 'nothing'"),
        (["output"], {}, "need a feed for Placeholder node 'input', Placeholder node 'scale'"),
        (
            ["output"],
            FEEDS | {"input": ROW.T},
            r"'input' has shape \[10, 1\], but the placeholder has shape \[\?, 10\]",
        ),
        (["output"], FEEDS | {"scale": [1]}, r"'scale' has shape \[1\]"),
        (["output"], FEEDS | {"input:0": ROW}, "'input' and 'input:0' are one tensor"),
        (["output"], {"^input": ROW}, "cannot feed"),
        (["output"], [ROW], "feeds a dict"),
        ([["output"]], FEEDS, "a list of names"),
        ([3], FEEDS, "not 3"),
    ],
)
def test_a_wrong_call_is_a_clear_error(session, fetches, feeds, message):
    with pytest.raises(errors.UsageError, match=message):
        session.run(fetches, feeds)


def test_a_closed_session_says_so(session):
    session.run("output", FEEDS)
    session.close()
    with pytest.raises(errors.StateError, match="closed"):
        session.run("output", FEEDS)


@pytest.mark.parametrize("pool", POOLS)
def test_a_failing_node_is_named_and_the_session_goes_on(session, pool):
    with pytest.raises(errors.InvalidArgumentError, match="MatMul node 'sum'"):
        session.run("output", FEEDS | {"ones": np.ones([3, 1])}, pool)
    assert session.run("output", FEEDS, pool).item() == 46


def test_one_error_lists_every_missing_kernel_that_the_fetches_need():
    body = function("f", [node("inner", "Inner", "x")], "inner:out:0")
    nodes = [const("x", 1), node("a", "Outer", "x"), call("y", "f", "a"), node("spare", "Unneeded")]
    session = Session(graph_of(*nodes, functions=[body]))
    with pytest.raises(errors.MissingKernelError) as caught:
        session.run("y")
    assert "for Inner (in node 'inner' in function 'f'), Outer (in node 'a');" in str(caught.value)
    assert session.run("x") == 1


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("y", "Neg", "z"), node("z", "Neg", "y")], "part of a cycle"),
        ([node("y", "Neg", "gone")], "Neg node 'y' reads 'gone', which does not exist"),
        ([const("x", 1), node("y", "Neg", "x:1")], "has 1 outputs, but output 1 is read"),
        ([const("x", 1), node("y", "Neg", "x", "x")], "Neg node 'y': the node has 2 inputs"),
        ([protos.NodeDef(name="y", op="Placeholder", attr={"dtype": {"b": True}})], "output type is missing or wrong"),
        ([const("y", 1), const("y", 2)], "two nodes are named 'y'"),
        ([const("x", 1), node("y", "Exit", "x")], "is in no loop"),
        ([const("x", 1), node("e", "Enter", "x", frame_name="f"), node("y", "Neg", "e")], "inside the loop 'f'"),
        (
            [
                const("x", 1),
                node("e", "Enter", "x", frame_name="f"),
                node("s", "Sub", "e", "x"),
                node("y", "Exit", "s"),
            ],
            "inside a loop that its input 'x' is not",
        ),
        (
            [const("x", 1), const("no", False, dtype=bool), node("s", "Switch", "x", "no"), node("y", "Neg", "s:1")],
            "Neg node 'y': it has no value, because its branch was not taken",
        ),
    ],
)
def test_a_faulty_graph_is_a_clear_error(nodes, message):
    with pytest.raises(flexdelegate.Error, match=message):
        Session(graph_of(*nodes)).run("y")


@pytest.mark.parametrize("result", ["gone:y:0", "n:z:0", "n:y:1", ""])
def test_a_faulty_function_is_a_clear_error(result):
    context = EagerContext()
    context.add_function_def(function("f", [node("n", "Neg", "x")], result))
    with pytest.raises(errors.InvalidArgumentError, match="result 'y' in function 'f' reads"):
        context.call("f", 1.0)


def test_endless_recursion_meets_the_nesting_limit():
    endless = function("f", [call("again", "f", "x")], "again:output:0")
    with pytest.raises(errors.LimitError, match="MAX_NESTING"):
        Session(graph_of(const("x", 1), call("y", "f", "x"), functions=[endless])).run("y")


def test_loops_meet_the_nesting_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NESTING", 1)
    with pytest.raises(errors.LimitError, match="MAX_NESTING"):
        Session(GRAPHS / "v1_control_flow.pb").run("looped", {"x": [1, 2, 3], "n": 1})


@pytest.mark.parametrize("pool", ["no_threads", "shared"])
def test_a_deep_graph_needs_no_recursion(pool):
    chain = [node(f"n{i + 1}", "AddV2", f"n{i}", "n0") for i in range(5000)]
    assert Session(graph_of(*reversed(chain), const("n0", 1))).run("n5000", thread_pool=pool) == 5001


@pytest.mark.parametrize("pool", POOLS)
def test_a_file_op_may_touch_only_a_path_fed_to_its_own_run(tmp_path, pool):
    (path := tmp_path / "note").write_bytes(b"text")
    default = node("path", "PlaceholderWithDefault", "fixed", dtype=object, shape=())
    graph = graph_of(const("fixed", bytes(path), dtype=object), default, node("read", "ReadFile", "path"))
    session = Session(graph)
    assert session.run("read", {"path": str(path)}, pool).item() == b"text"
    with pytest.raises(errors.FileAccessError):
        session.run("read", thread_pool=pool)
    assert Session(graph, SessionOptions(allow_files=tmp_path)).run("read", thread_pool=pool).item() == b"text"
