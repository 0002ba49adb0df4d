"""The loop passes, on loops built by hand, against NumPy."""

import numpy as np
import pytest

import flexdelegate
from subgraphs import Model, Subgraph
from tests.graphs import builtin, const, counted_loop, finished, flex, running_sum
from tests.oracle.engine import specialize
from tests.oracle.models import stock

f32 = np.float32


def length_of(graph, x):
    return builtin(
        graph, "GATHER", builtin(graph, "SHAPE", x, dtype="int32", shape=(2,), outType=2), const(0), shape=()
    )


def list_loop(make, write):
    """Stacks a list that `make(graph, count)` starts and `write(body, rows, i, row)` gets each row of x for."""
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (None, 3))

    def step(body, i, rows, x):
        return write(body, rows, i, builtin(body, "GATHER", x, i, shape=(3,))), x

    count = length_of(graph, x)
    (rows, _), callees = counted_loop(graph, count, [make(graph, count), x], step)
    return finished(graph, *callees, y=flex(graph, "TensorListStack", rows, const([3]), element_dtype="float32"))


def reserve(graph, count):
    return flex(graph, "TensorListReserve", const(-1), count, element_dtype="float32")


def empty(graph, count):
    return flex(graph, "EmptyTensorList", const(-1), const(-1), element_dtype="float32")


def two_rows(graph, count):
    return flex(graph, "TensorListFromTensor", const(np.ones((2, 3)), "float32"), const([3]))


def push(body, rows, i, row):
    return flex(body, "TensorListPushBack", rows, row)


def grow(body, rows, i, row):
    return flex(body, "TensorListSetItem", rows, i, row, resize_if_index_out_of_bounds=True)


def grow_with_gaps(body, rows, i, row):
    return grow(body, rows, builtin(body, "ADD", i, i, shape=()), row)


def backwards(body, rows, i, row):
    last = builtin(body, "SUB", flex(body, "TensorListLength", rows), const(1), shape=())
    return flex(body, "TensorListSetItem", rows, builtin(body, "SUB", last, i, shape=()), row)


def onto_the_last(body, rows, i, row):
    rows, last = flex(body, "TensorListPopBack", rows, const([3]), element_dtype="float32")
    return push(body, push(body, rows, i, last), i, builtin(body, "ADD", last, row, shape=(3,)))


def with_gaps(x):
    return np.stack([x, 0 * x], 1).reshape(-1, 3)[:-1]


ONES = np.ones((2, 3), f32)
LOOPS = {
    "push": (empty, push, lambda x: x),
    "push onto rows": (two_rows, push, lambda x: np.concatenate([ONES, x])),
    "grow": (empty, grow, lambda x: x),
    "grow over rows": (two_rows, grow, lambda x: np.concatenate([x, ONES[len(x) :]])),
    "grow with gaps": (empty, grow_with_gaps, with_gaps),
    "backwards": (reserve, backwards, lambda x: x[::-1]),
    "pop and push": (two_rows, onto_the_last, lambda x: np.concatenate([ONES, 1 + x.cumsum(0)])),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_lowered_list_loop_is_right_on_every_call(runtime, name):
    make, write, expected = LOOPS[name]
    content = list_loop(make, write)
    lowered = flexdelegate.lower(content)
    assert not lowered.remaining
    run = stock(lowered.content, runtime).get_signature_runner()
    for length in 5, 1, 150, 24, 5:
        x = np.random.default_rng(length).integers(-9, 9, (length, 3)).astype(f32)
        fixed = flexdelegate.lower(content, target="gpu", shapes={"x": x.shape})
        assert "WHILE" not in fixed.after
        interpreter = flexdelegate.Interpreter(model_content=content, runtime=runtime)
        ours = interpreter.get_signature_runner()
        for call in run, stock(fixed.content, runtime).get_signature_runner(), ours:
            np.testing.assert_array_equal(call(x=x)["y"], expected(x))
        assert interpreter._main.form.is_rewritten and specialize(interpreter)
        np.testing.assert_array_equal(ours(x=x)["y"], expected(x))


def test_no_loop_copies_a_whole_sequence_on_each_trip():
    model = Model.read(flexdelegate.lower(running_sum(), shapes={"x": [40_000, 3]}).content)
    [innermost] = [graph for graph in model.subgraphs if graph.name == "loop_body"]
    carried = [new for old, new in zip(innermost.inputs, innermost.outputs) if old is not new]
    assert max(np.prod(tensor.shape) for tensor in carried) <= 64 * 3


def test_the_same_model_gives_the_same_bytes():
    content = list_loop(two_rows, onto_the_last)
    assert len({flexdelegate.lower(content).content for _ in range(3)}) == 1
