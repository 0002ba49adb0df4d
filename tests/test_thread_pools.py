"""Sessions on threads. Time-outs here only keep a failure from hanging."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import flexdelegate
from flexdelegate import Session, SessionOptions, errors
from flexdelegate.protos.dtypes import DType
from tests.graph_defs import GRAPHS, POOLS, call, const, function, graph_of, node

pytestmark = pytest.mark.usefixtures("own_kernels")

FEEDS = {"input": np.arange(10)[None], "scale": 1}
TIMEOUT = 30


class InlineExecutor(Executor):
    def submit(self, work, /, *args):
        future = Future()
        future.set_result(work(*args))
        return future


@pytest.fixture
def session():
    with Session(GRAPHS / "scaled_sum.pbtxt", SessionOptions(inter_op_threads=2)) as session:
        yield session


@pytest.fixture(params=["session", "shared", "executor"])
def threads(request):
    with ThreadPoolExecutor(2) as executor:
        yield executor if request.param == "executor" else request.param


def fan(op, count):
    terms = [node(f"t{i}", op, "x") for i in range(count)]
    return graph_of(const("x", 1), *terms, node("y", "AddN", *[term.name for term in terms]))


def register_meeting(count):
    """An op that returns only once `count` threads are in it."""
    barrier = threading.Barrier(count)
    flexdelegate.kernel("Meet")(lambda x: (barrier.wait(TIMEOUT), x)[1])


def test_every_pool_gives_46(session, threads):
    for pool in (threads, "no_threads", None, InlineExecutor()):
        assert session.run(["output"], FEEDS, thread_pool=pool)[0].tolist() == [[46]]


@pytest.mark.parametrize("pool", ["fast", "", 4])
def test_an_unknown_pool_lists_the_valid_ones(session, pool):
    with pytest.raises(flexdelegate.Error, match=r"'no_threads', 'session', 'shared' or a concurrent.futures.Executor"):
        session.run(["output"], FEEDS, thread_pool=pool)


def test_independent_nodes_run_at_the_same_time(threads):
    register_meeting(2)
    with Session(fan("Meet", 2), SessionOptions(inter_op_threads=2)) as session:
        assert session.run("y", thread_pool=threads) == 2


def test_the_sessions_pool_has_the_size_asked_for_and_ends_with_it():
    register_meeting(5)
    before = set(threading.enumerate())
    with Session(fan("Meet", 10), SessionOptions(inter_op_threads=5)) as session:
        assert session.run("y") == 10
        assert len(set(threading.enumerate()) - before) == 5
    assert set(threading.enumerate()) <= before


def test_no_threads_means_the_callers_thread():
    seen = set()
    flexdelegate.kernel("Where?")(lambda x: (seen.add(threading.current_thread()), x)[1])
    Session(fan("Where?", 4), SessionOptions(inter_op_threads=4)).run("y", thread_pool="no_threads")
    assert seen == {threading.current_thread()}


@pytest.mark.parametrize("pool", POOLS)
def test_several_threads_may_run_at_once(session, pool):
    with ThreadPoolExecutor(6) as callers:
        results = callers.map(lambda scale: session.run("output", FEEDS | {"scale": scale}, pool).item(), range(200))
        assert list(results) == [46 * scale for scale in range(200)]


@pytest.mark.parametrize("pool", ["no_threads", "session"])
def test_concurrent_runs_do_not_lend_each_other_their_paths(tmp_path, pool):
    register_meeting(2)
    (path := tmp_path / "note").write_bytes(b"text")
    nodes = [node("fed", "Placeholder", dtype=object), const("path", bytes(path), dtype=object)]
    nodes += [node("met", "Meet", "path"), node("read", "ReadFile", "met")]
    with Session(graph_of(*nodes), SessionOptions(inter_op_threads=2)) as session, ThreadPoolExecutor(2) as callers:
        allowed, other = (callers.submit(session.run, "read", {"fed": text}, pool) for text in (str(path), "other"))
        assert allowed.result().item() == b"text"
        assert isinstance(other.exception(), errors.FileAccessError)


def test_updates_that_the_graph_leaves_unordered_happen_in_one_order(threads):
    nodes = [node("v", "VariableV2", shape=()), const("zero", 0), node("init", "Assign", "v", "zero")]
    for i, term in enumerate([1e8, 1, -1e8, 1]):
        slow = [node(f"w{i}_{j + 1}", "Identity", f"w{i}_{j}") for j in range(40 - 10 * i)]
        nodes += [const(f"w{i}_0", term), *slow, node(f"add{i}", "AssignAdd", "v", slow[-1].name, "^init")]
    with Session(graph_of(*nodes, node("y", "Identity", "v", *[f"^add{i}" for i in range(4)]))) as session:
        assert {session.run("y", thread_pool=pool).item() for pool in ["no_threads", *[threads] * 20]} == {1}


def test_functions_nest_inside_a_pool_of_one():
    inner = function("inner", [node("n", "Neg", "x")], "n:y:0")
    calls = [call("a", "inner", "x"), call("b", "inner", "x"), node("sum", "AddV2", "a:output:0", "b:output:0")]
    functions = [inner, function("outer", calls, "sum:z:0")]
    graph = graph_of(const("x", 1), call("a", "outer", "x"), call("b", "outer", "x"), functions=functions)
    with Session(graph, SessionOptions(inter_op_threads=1)) as session:
        assert session.run(["a", "b"], thread_pool="session") == [-2, -2]


def test_a_pools_only_thread_may_run_on_that_pool(session):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(session.run, "output", FEEDS, pool).result(TIMEOUT).item() == 46


def test_an_executor_that_is_shut_down_is_a_clear_error(session):
    (pool := ThreadPoolExecutor(1)).shutdown()
    with pytest.raises(errors.StateError, match="takes no more work"):
        session.run("output", FEEDS, pool)


def test_a_pool_that_cannot_take_a_node_leaves_it_to_the_caller(session):
    class PicklingExecutor(Executor):
        def submit(self, work, /, *args):
            future = Future()
            future.set_exception(TypeError("cannot pickle"))
            return future

    with pytest.warns(RuntimeWarning, match="the pool cannot run nodes, so this thread does: cannot pickle"):
        assert session.run("output", FEEDS, PicklingExecutor()).item() == 46


def test_intra_op_threads_bounds_blas():
    flexdelegate.kernel("Threads")(
        lambda: max((i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"), default=1)
    )
    assert Session(graph_of(node("y", "Threads")), SessionOptions(intra_op_threads=1)).run("y") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("pool", ["session", "shared"])
def test_a_forked_child_gets_threads_of_its_own(pool):
    register_meeting(2)
    with Session(fan("Meet", 2), SessionOptions(inter_op_threads=2)) as session:
        session.run("y", thread_pool=pool)
        child = multiprocessing.get_context("fork").Process(target=session.run, args=("y", {}, pool))
        child.start()
        child.join(2 * TIMEOUT)
        child.kill()
        assert child.exitcode == 0


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("pool", POOLS)
def test_ctrl_c_stops_an_endless_loop(pool):
    pending = [signal.SIGINT]

    @flexdelegate.kernel("Interrupt")
    def interrupt(x):
        if pending:
            os.kill(os.getpid(), pending.pop())
        return x

    forever = function("forever", [const("yes", True, dtype=bool)], "yes:output:0", DType.BOOL)
    body = function("body", [node("n", "Interrupt", "x")], "n:out:0")
    loop = node("y", "While", "x", T=[DType.FLOAT32], cond="forever", body="body")
    # Closing waits for the session's threads, so it shows that the loop has ended.
    with Session(graph_of(const("x", 1), loop, functions=[forever, body])) as session:
        with pytest.raises(KeyboardInterrupt):
            session.run("y", thread_pool=pool)
        assert session.run("x", thread_pool=pool) == 1
