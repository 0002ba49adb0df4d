"""Whole graphs, loops and branches as generated code, against the stock runtime or TensorFlow's recorded results."""

import random

import numpy as np
import pytest

from tests import model_fixtures
from tests.graphs import running_sum
from tests.native.reference import Reference
from tests.native.running import MACHINES, Generated, assert_close
from tests.oracle.check import difference
from tests.oracle.models import stock
from tests.passes.nets import Dynamic, Net, run
from tests.random_graphs import RandomGraph


def level_for(seed):
    return list(MACHINES)[seed % len(MACHINES)]


@pytest.mark.parametrize("seed", range(90))
def test_random_graphs(seed):
    graph = RandomGraph(seed, with_flex=False)
    reference = stock(graph.content, None, xnnpack=False).get_signature_runner()
    is_fixed = seed % 2
    generated = Generated(graph.content, level_for(seed), {"x": graph.calls[0].shape} if is_fixed else None)
    for x in graph.calls[: 1 if is_fixed else None] if generated.form else ():
        want = reference(x=x)
        assert_close(generated({"x": x}), [want[y.name] for y in graph.graph.outputs], 1e-3)


def random_step(rng, net, i, values, depth):
    """New values for three square matrices, made in ways that tempt a write in place, and a vector that may grow."""
    *squares, tail = values
    side = squares[0].shape[0]

    def pick():
        return rng.choice(squares)

    def branches():
        seeds = rng.random(), rng.random()
        first, second = (
            lambda inner, i, *xs, s=s: random_step(random.Random(s), inner, i, xs, depth - 1) for s in seeds
        )
        return net.branch(net.op("EQUAL", net.op("FLOOR_MOD", i, 2), 0), first, second, i, *squares, tail)

    def inner_loop():
        return net.repeat(i, lambda inner, j, *xs: random_step(rng, inner, j, xs, depth - 1), *squares, tail)

    def row_written():
        start = net.op("PACK", net.op("FLOOR_MOD", i, side), 0, valuesCount=2)
        return net.op("DYNAMIC_UPDATE_SLICE", pick(), net.op("SLICE", pick(), [side - 1, 0], [1, side]), start)

    makers = [
        pick,
        row_written,
        row_written,
        lambda: net.op("TRANSPOSE", pick(), [1, 0]),
        lambda: net.op("REVERSE_V2", pick(), [rng.randrange(2)]),
        lambda: net.op("TANH", net.op("SUB", pick(), pick())),
        lambda: net.op("TANH", net.op("BATCH_MATMUL", pick(), pick(), adjY=rng.random() < 0.5)),
        lambda: net.op("SUB", pick(), net.op("GATHER", pick(), net.op("FLOOR_MOD", i, side))),
        lambda: net.dense(pick(), side, side),
    ]
    for _ in range(rng.randint(1, 4)):
        if depth and rng.random() < 0.3:
            *squares, tail = rng.choice([branches, inner_loop])()
        else:
            squares[rng.randrange(3)] = rng.choice(makers)()
        for x in squares:
            x.shape = (side, side)
        tail.shape = (None,)
    if rng.random() < 0.4:
        tail = net.op("CONCATENATION", *rng.sample([tail, net.op("GATHER", pick(), 0)], 2))
    rng.shuffle(squares)
    return [*squares, tail]


@pytest.mark.parametrize("seed", range(90))
def test_random_loops_and_branches(seed):
    net, rng = Net(), random.Random(seed)
    side, trips = rng.choice([2, 5, 19]), net.input(dtype="int32", value=0)
    x, y, tail = net.input(side, side), net.input(side, side), net.input(Dynamic(3))
    first = net.op("NEG", x)
    first.shape = x.shape
    results = net.repeat(trips, lambda inner, i, *xs: random_step(rng, inner, i, xs, 2), first, first, y, tail)
    content = net.content(*results, net.op("ABS", first))
    generated = Generated(content, level_for(seed))
    assert set(generated.left) <= {"SHAPE", "RESHAPE"}  # Those copy a result that is two outputs.
    for count in 4, 0, 1:
        feeds = net.feeds | {"x0": np.array(count, np.int32)}
        assert_close(generated(feeds), Reference(content)(feeds), 1e-3)


STATELESS = [
    name for name in model_fixtures.NAMES if not name.startswith(("train", "data_updates", "tfkeras_stateful"))
]


@pytest.mark.parametrize("name", STATELESS)
def test_converted_models_with_one_compilation_for_all_sizes(name, level):
    model = model_fixtures.load(name)
    generated = Generated(model.path.read_bytes(), level)
    if not generated.form:
        pytest.skip("it has nothing that the generator takes")
    [signature] = generated.form.model.signatures.values()
    for _, inputs, outputs in model.calls:
        if all(x.size for x in inputs.values()):
            got = dict(
                zip(generated.graph.outputs, generated({signature.inputs[k].name: x for k, x in inputs.items()}))
            )
            for key, want in outputs.items():
                assert difference(got[signature.outputs[key]], want, model.tolerance) is None
    assert "keras" not in name or "vectorizers" in name or not generated.left


def test_rows_are_written_in_place_with_no_op_of_the_runtime(level, runtime):
    generated = Generated(running_sum(), level, runtime=runtime)
    assert not generated.left and "SET_ROW" in generated.taken
    for length in 1, 50_000, 7:
        x = np.ones((length, 3), np.float32)
        np.testing.assert_array_equal(generated({"x": x})[0], x.cumsum(0))


@pytest.mark.parametrize("steps", [1, 47, 48, 49, 200])
def test_a_wide_projection_is_made_a_chunk_ahead(net, steps):
    x = net.input(Dynamic(steps), 1, 100)

    def step(inner, i, state, x):
        gates = inner.op("ADD", inner.dense(inner.op("GATHER", x, i), 100, 100), inner.dense(state, 100, 100))
        return inner.op("TANH", gates), x

    content = net.content(net.repeat(net.size(x), step, np.zeros((1, 100), np.float32), x)[0])
    generated = Generated(content, level_for(steps))
    [region] = generated.regions
    [chunks] = [op.options["bodySubgraphIndex"] for op in region.ops if op.name == "WHILE"]
    assert {"FULLY_CONNECTED", "WHILE"} <= {op.name for op in chunks.ops}
    assert_close(generated(net.feeds), run(content, net.feeds))


def test_sizes_that_turn_out_to_be_one_are_broadcast(net, level):
    generated = Generated(net.content(net.op("SUB", *(net.input(Dynamic(1), Dynamic(1)) for _ in "xy"))), level)
    for first, second in ((3, 21), (1, 21)), ((3, 1), (3, 21)), ((1, 21), (3, 1)), ((3, 21), (3, 21)), ((0, 5), (1, 1)):
        x, y = net.weights(*first), net.weights(*second)
        np.testing.assert_array_equal(generated({"x0": x, "x1": y})[0], x - y)
    with pytest.raises(RuntimeError, match="SUB: its operands' shapes do not agree"):
        generated({"x0": net.weights(3, 21), "x1": net.weights(3, 20)})


@pytest.mark.parametrize("axes", [[], [0], [-1], [0, 1]])
def test_a_sum_over_axes_that_come_from_data(net, level, axes):
    x = net.input(3, 21)
    y = net.op("SUM", x, net.input(Dynamic(len(axes)), dtype="int32", value=axes), keepDims=True)
    y.shape = (None, None)
    assert_close(Generated(net.content(y), level)(net.feeds), [net.feeds["x0"].sum(tuple(axes), keepdims=True)])


BAD = {
    "GATHER": lambda net, x, i: net.op("GATHER", x, i),
    "GATHER_ND": lambda net, x, i: net.op("GATHER_ND", x, i),
    "SCATTER_ND": lambda net, x, i: net.op("SCATTER_ND", i, net.op("SUM", x, [0, 1]), [4, 4], dtype="float32"),
    "SLICE": lambda net, x, i: net.op("SLICE", x, i, [1, 1]),
    "STRIDED_SLICE": lambda net, x, i: net.op("STRIDED_SLICE", x, i, i, [1, 1], shrinkAxisMask=3),
    "FILL": lambda net, x, i: net.op("FILL", net.op("MUL", i, net.op("REVERSE_V2", i, [0])), 1.0, dtype="float32"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_number_from_data_that_is_out_of_range_is_an_error(net, level, name):
    generated = Generated(
        net.content(BAD[name](net, net.input(4, 4), net.input(2, dtype="int32", value=[1, 1]))), level
    )
    assert not generated.left
    for bad in ([1, -5], [2**31 - 1, 1], [1, -(2**31)], *[[4, 0]] * (name != "FILL")):
        with pytest.raises(RuntimeError, match=name):
            generated(net.feeds | {"x1": np.int32(bad)})
    assert generated(net.feeds)[0].size
