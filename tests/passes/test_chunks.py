"""Work that moves out of a loop takes bounded memory, and a branch returns nothing that was computed early."""

import numpy as np
import pytest

from tests.passes.nets import Dynamic


def recurrent(net, steps, batch, width, units=128):
    x = net.input(steps, batch, width)

    def step(inner, i, state, x):
        gates = inner.op(
            "ADD", inner.dense(inner.op("GATHER", x, i), 2 * units, width), inner.dense(state, 2 * units, units)
        )
        first, second = inner.ops("SPLIT", 1, inner.op("TANH", gates), dtypes=["float32"] * 2, numSplits=2)
        return inner.op("MUL", first, second), x

    start = net.op("FULLY_CONNECTED", net.op("GATHER", x, 0), net.weights(units, width), None)
    return net.repeat(net.size(x), step, start, x)[0]


def rows_multiplied(view):
    """For each level of the loop, the leading sizes of what its layers multiply."""
    return [
        [op.inputs[0].shape[0] for op in body.all("FULLY_CONNECTED") if len(op.inputs[0].shape) == 3]
        for body in view.bodies()
    ]


@pytest.mark.parametrize("steps", [Dynamic(1), Dynamic(8), Dynamic(21), 21, 24])
def test_a_wide_projection_is_made_a_chunk_at_a_time(net, steps):
    view = net.rewritten(recurrent(net, steps, Dynamic(3), 64))
    assert len(view.all("FULLY_CONNECTED")) == 1
    assert rows_multiplied(view) == [[8], []]


def test_a_small_fixed_projection_is_made_at_once(net):
    view = net.rewritten(recurrent(net, 21, 3, 64))
    assert len(view.all("FULLY_CONNECTED")) == 2 and rows_multiplied(view) == [[]]


def test_a_narrow_projection_joins_the_states_product(net):
    body = net.rewritten(recurrent(net, Dynamic(21), Dynamic(3), 6)).body
    assert body["FULLY_CONNECTED"].inputs[1].shape == (256, 134)
    assert [op.outputs[0].dtype for op in body.all("ADD")] == ["int32"]


@pytest.mark.parametrize("count", [1, 7, 8, 9, 100])
def test_a_map_with_a_wide_layer_writes_whole_chunks(net, count):
    x = net.input(Dynamic(count), 1, 4)
    rows = net.flex("TensorListReserve", [1, 2], net.size(x), element_dtype="float32")

    def step(inner, i, rows, x):
        row = inner.dense(inner.op("TANH", inner.dense(inner.op("GATHER", x, i), 64, 4)), 2, 64)
        return inner.flex("TensorListSetItem", rows, i, row), x

    view = net.rewritten(
        net.flex("TensorListStack", net.repeat(net.size(x), step, rows, x)[0], [1, 2], element_dtype="float32")
    )
    assert rows_multiplied(view)[-1] == [8, 8] and "FULLY_CONNECTED" not in view.ops


@pytest.mark.parametrize("flag", [True, False])
def test_a_branch_writes_its_constants_and_sizes_when_it_runs(net, flag):
    x, test = net.input(Dynamic(5)), net.input(dtype="bool", value=flag)
    outputs = net.branch(
        test,
        lambda inner, x: [inner.op("ADD", inner.size(x), 1), np.float32([1, 2]), np.float64([3])],
        lambda inner, x: [inner.op("MUL", inner.size(x), 2), np.float32([3, 4]), np.float64([4])],
        x,
    )
    want = (
        [np.int32(6), np.float32([1, 2]), np.float64([3])]
        if flag
        else [np.int32(10), np.float32([3, 4]), np.float64([4])]
    )
    view = net.rewritten(*outputs, want=want)
    for branch in view["IF"].callees():
        assert [x.producer.name for x in branch.outputs] == ["SELECT", "SELECT", "RESHAPE"]
        assert branch.outputs[2].producer.inputs[1].producer.name == "SELECT"
