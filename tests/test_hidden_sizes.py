"""Convolutions whose channel count a reshape hides."""

import numpy as np
import pytest

import flexdelegate
from subgraphs import Subgraph
from tests.graphs import builtin, const, finished, flex
from tests.oracle.models import INSTALLED_RUNTIMES, delegated, stock

RNG = np.random.default_rng(0)


def model_of(depth, merges_batch=False, channels=8):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (None, None, channels))
    masked = builtin(graph, "MUL", x, graph.add_input("mask", "float32", (None, None, 1)))
    sizes = builtin(graph, "SHAPE", x, dtype="int32", shape=(3,), outType=2)
    batch, length = (builtin(graph, "GATHER", sizes, const(axis), shape=()) for axis in (0, 1))
    if merges_batch:
        batch, length = const(1), builtin(graph, "MUL", batch, length, shape=())
    shape = builtin(graph, "PACK", batch, const(1), length, const(-1), shape=(4,), valuesCount=4)
    image = builtin(graph, "RESHAPE", masked, shape, shape=(None, 1, None, None))
    weights = const(RNG.normal(size=(1, 3, depth, 8)), "float32")
    return finished(graph, y=flex(graph, "Conv2D", image, weights, strides=[1] * 4, padding="SAME"))


def feeds(batch, masks):
    return {"x": RNG.random((batch, 5, 8), np.float32), "mask": RNG.random((masks, 5, 1), np.float32)}


@pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)
@pytest.mark.parametrize("merges_batch", [False, True])
@pytest.mark.parametrize("depth", [1, 2, 8])
def test_the_channels_are_worked_out(depth, merges_batch, runtime):
    content = model_of(depth, merges_batch)
    lowered = flexdelegate.lower(content)
    assert not lowered.remaining
    for inputs in feeds(3, 3), feeds(2, 1):
        want = delegated(content, runtime).get_signature_runner("run")(**inputs)["y"]
        got = stock(lowered.content, runtime).get_signature_runner("run")(**inputs)["y"]
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)
def test_a_broadcast_that_makes_more_channels_stops_the_file_but_not_the_interpreter(runtime):
    content, inputs = model_of(8), feeds(1, 2)
    with pytest.raises((RuntimeError, ValueError)):
        stock(flexdelegate.lower(content).content, runtime).get_signature_runner("run")(**inputs)
    interpreter = flexdelegate.Interpreter(model_content=content, runtime=runtime)
    assert interpreter.get_signature_runner("run")(**inputs)["y"].shape == (1, 1, 5, 8)


def test_channels_that_the_caller_chooses_are_not_guessed():
    [left] = flexdelegate.lower(model_of(2, channels=None)).remaining
    assert "number of channels is dynamic" in left.reason
