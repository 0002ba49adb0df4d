"""Random ops with no seed become builtins that draw from the same distributions."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import flexdelegate
from flexdelegate.lowering.rules.math.random import _quantile_series
from subgraphs import Subgraph
from tests.graphs import const, counted_loop, finished, flex
from tests.oracle.models import INSTALLED_RUNTIMES, stock

normal = np.vectorize(NormalDist().cdf)
CUMULATIVE = {
    "RandomUniform": lambda x: x,
    "RandomStandardNormal": normal,
    "TruncatedNormal": lambda x: (normal(x) - normal(-2)) / (normal(2) - normal(-2)),
}
# The draws cannot be seeded. A right one strays so far from its distribution once in 10^13 times.
COUNT, FURTHEST = 20001, 0.028


@pytest.fixture(params=INSTALLED_RUNTIMES)
def runtime(request):
    return request.param


def runner(content, runtime):
    lowered = flexdelegate.lower(content)
    assert not lowered.remaining
    return stock(lowered.content, runtime).get_signature_runner("run")


def distance(shares):
    """Of values that should be uniform on [0, 1], as Kolmogorov measures it."""
    return np.abs(np.sort(shares, None) - np.linspace(0, 1, shares.size)).max()


@pytest.mark.parametrize("op", CUMULATIVE)
def test_floats_follow_their_distribution_at_any_shape(op, runtime):
    graph = Subgraph("main")
    run = runner(finished(graph, y=flex(graph, op, graph.add_input("shape", "int64", [2]), dtype="float32")), runtime)
    y = run(shape=np.int64([3, COUNT // 3]))["y"]
    assert y.shape == (3, COUNT // 3) and y.dtype == np.float32
    shares = CUMULATIVE[op](y)
    assert distance(shares) < FURTHEST and shares.min() >= 0 and shares.max() < 1
    with pytest.raises((RuntimeError, ValueError)):
        run(shape=np.int64([-1, -2]))


@pytest.mark.parametrize("op", CUMULATIVE)
def test_a_draw_may_be_empty(op, runtime):
    graph = Subgraph("main")
    draw = flex(graph, op, graph.add_input("shape", "int32", [1]), dtype="float32")
    run = runner(finished(graph, y=flex(graph, "ConcatV2", [draw, const([7], "float32")], const(0))), runtime)
    assert run(shape=np.int32([0]))["y"].tolist() == [7]


@pytest.mark.parametrize("shape", [(), (3,), (4, 8)])
@pytest.mark.parametrize("op", CUMULATIVE)
def test_no_two_nodes_calls_or_interpreters_draw_alike(op, shape, runtime):
    graph = Subgraph("main")
    size = const(shape)
    content = finished(graph, a=flex(graph, op, size, dtype="float32"), b=flex(graph, op, size, dtype="float32"))
    first, second = runner(content, runtime), runner(content, runtime)
    draws = [y for run in (first, first, second) for y in run().values()]
    assert {y.shape for y in draws} == {shape}
    assert len({y.tobytes() for y in draws}) >= 5 + bool(shape)  # Two lone numbers may be equal by chance.


def test_each_trip_of_a_loop_draws_anew(runtime):
    def step(body, i, total):
        draw = flex(body, "RandomStandardNormal", const([COUNT]), dtype="float32")
        return [flex(body, "AddV2", total, draw)]

    graph = Subgraph("main")
    [total], callees = counted_loop(graph, const(4), [const(np.zeros(COUNT), "float32")], step)
    assert distance(normal(runner(finished(graph, *callees, y=total), runtime)()["y"] / 2)) < FURTHEST


def test_the_series_for_truncated_draws_inverts_the_distribution():
    z = np.linspace(-2, 2, 401)
    shares = np.array([math.erf(x / math.sqrt(2)) for x in z])
    assert np.abs(shares * np.polyval(_quantile_series(), -np.log1p(-(shares**2))) - z).max() < 1e-5


@pytest.mark.parametrize(("dtype", "low", "high"), [("int32", -3, 4), ("int32", -(2**31), 2**30), ("int64", 5, 2**50)])
def test_integers_fill_their_range(dtype, low, high, runtime):
    graph = Subgraph("main")
    y = flex(graph, "RandomUniformInt", const([COUNT]), const(low, dtype), graph.add_input("high", dtype))
    run = runner(finished(graph, y=y), runtime)
    y = run(high=np.array(high, dtype))["y"]
    assert y.dtype == dtype and low <= y.min() and y.max() < high
    assert distance((y.astype(float) - low + np.random.default_rng(0).random(COUNT)) / (high - low)) < FURTHEST
    assert len(np.unique(y % 4)) == 4
    with pytest.raises((RuntimeError, ValueError)):
        run(high=np.array(low, dtype))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_classes_come_as_often_as_their_logits_say(dtype, runtime):
    graph = Subgraph("main")
    y = flex(graph, "Multinomial", graph.add_input("logits", "float32", (None, 3)), const(COUNT), output_dtype=dtype)
    shares = np.float32([[0.2, 0.3, 0.5], [0.7, 0.2, 0.1]])
    y = runner(finished(graph, y=y), runtime)(logits=np.log(shares) + 3)["y"]
    assert y.dtype == dtype
    np.testing.assert_allclose([np.bincount(row) / COUNT for row in y], shares, atol=FURTHEST)


def test_a_shuffle_moves_whole_rows(runtime):
    graph = Subgraph("main")
    run = runner(finished(graph, y=flex(graph, "RandomShuffle", graph.add_input("x", "int32", (None, 2)))), runtime)
    x = np.arange(2 * COUNT, dtype=np.int32).reshape(-1, 2)
    y = run(x=x)["y"]
    assert np.array_equal(y[np.argsort(y[:, 0])], x)
    assert distance((y[:, 0] - x[:, 0]) / x.size % 1) < FURTHEST
    assert run(x=x[:0])["y"].shape == (0, 2)


@pytest.mark.parametrize(
    ("attrs", "reason"), [({"seed": 1}, "seeded"), ({"seed2": 7}, "seeded"), ({"dtype": "float64"}, "--float32")]
)
def test_what_builtins_cannot_draw_stays(attrs, reason):
    graph = Subgraph("main")
    y = flex(graph, "RandomUniform", const([2]), **{"dtype": "float32"} | attrs)
    [left] = flexdelegate.lower(finished(graph, y=y)).remaining
    assert reason in left.reason
