"""A tensor index means in the Interpreter what it means in the file, whichever form is running."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate import Interpreter
from subgraphs import Model, Subgraph, Tensor
from tests.graphs import builtin, const, counter, finished, flex
from tests.oracle.engine import eager, special_forms
from tests.oracle.models import delegated, stock

f32 = np.float32
WEIGHTS = np.arange(12, dtype=f32).reshape(4, 3) / 10


def layers():
    """y = cumprod(embedding) * scale, where embedding = relu(x @ WEIGHTS.T)."""
    graph = Subgraph("main")
    x, scale = graph.add_input("x", "float32", (None, 3)), graph.add_input("scale", "float32", ())
    product = builtin(graph, "FULLY_CONNECTED", x, Tensor.constant(WEIGHTS, "weights"), None, shape=(None, 4))
    embedding = builtin(graph, "RELU", product, shape=(None, 4))
    product.name, embedding.name = "product", "embedding"
    return finished(graph, y=builtin(graph, "MUL", flex(graph, "Cumprod", embedding, const(1)), scale))


def fused_lstm(dtype="float32", batch=1):
    """A fused LSTM of two units beside a Flex op. As float16, a DEQUANTIZE makes each state tensor."""
    graph, random = Subgraph("main"), np.random.default_rng(0)

    def stored(value, is_variable=False):
        if dtype == "float32" and is_variable:
            return Tensor("", "float32", value.shape, is_variable=True)
        tensor = const(value, dtype)
        if dtype == "float16":
            tensor = builtin(graph, "DEQUANTIZE", tensor, dtype="float32", shape=value.shape)
        tensor.is_variable = is_variable
        return tensor

    x = graph.add_input("x", "float32", (batch, 5, 2))
    weights = [stored(random.normal(size=(2, 2))) for _ in range(8)]
    biases = [stored(random.normal(size=2)) for _ in range(4)]
    states = [stored(np.zeros((batch, 2)), is_variable=True) for _ in range(2)]
    states[0].name, states[1].name = "hidden", "cell"
    inputs = [x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    y = builtin(graph, "UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, shape=(batch, 5, 2), fusedActivationFunction=4)
    y.name = "sequence"
    return finished(graph, y=flex(graph, "Softsign", y))


def indices(interpreter):
    return {tensor["name"]: tensor["index"] for tensor in interpreter.get_tensor_details()}


def feed(interpreter, index, x):
    interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, x)
    interpreter.invoke()


def rows(count):
    return np.random.default_rng(count).normal(size=(count, 3)).astype(f32)


def embedded(x):
    return np.maximum(x @ WEIGHTS.T, 0)


def test_an_input_that_is_set_once_lasts_through_every_form(runtime):
    interpreter = eager(Interpreter(model_content=layers(), runtime=runtime))
    at = indices(interpreter)
    interpreter.allocate_tensors()
    for turn in range(60):
        scale, x = f32(1 + turn // 7), rows([2, 5, 0, 9][turn % 4])
        if turn % 7 == 0:
            interpreter.set_tensor(at["scale"], scale)
        feed(interpreter, at["x"], x)
        np.testing.assert_allclose(interpreter.get_tensor(at["y"]), embedded(x).cumprod(1) * scale, 1e-5)
    assert special_forms(interpreter)


def test_the_tensors_listed_are_the_files(runtime):
    interpreter = Interpreter(model_content=layers(), runtime=runtime)
    assert repr(interpreter.get_tensor_details()) == repr(stock(layers(), runtime).get_tensor_details())
    assert [op["op_name"] for op in interpreter._get_ops_details()] == ["FULLY_CONNECTED", "RELU", "FlexCumprod", "MUL"]


def test_weights_and_inner_tensors_can_be_read_in_every_form(runtime):
    interpreter = Interpreter(model_content=layers(), runtime=runtime)
    at = indices(interpreter)
    interpreter.set_tensor(at["scale"], f32(2))
    for turn in range(12):
        x = rows(3 + turn // 6)
        feed(eager(interpreter), at["x"], x)
        np.testing.assert_allclose(interpreter.get_tensor(at["embedding"]), embedded(x), 1e-5)
        np.testing.assert_allclose(interpreter.tensor(at["product"])().copy(), x @ WEIGHTS.T, 1e-5)
        np.testing.assert_allclose(interpreter.get_tensor(at["y"]), embedded(x).cumprod(1) * 2, 1e-5)
        np.testing.assert_array_equal(interpreter.get_tensor(at["weights"]), WEIGHTS)
    assert special_forms(interpreter)
    assert not interpreter.tensor(at["weights"])().flags.writeable


def test_what_cannot_be_given_is_refused_with_the_way_out(runtime):
    interpreter = Interpreter(model_content=layers(), runtime=runtime)
    at = indices(interpreter)
    feed(interpreter, at["x"], rows(2))
    interpreter.set_tensor(at["x"], -rows(2))
    with pytest.raises(flexdelegate.Error, match="experimental_preserve_all_tensors"):
        interpreter.get_tensor(at["embedding"])
    with pytest.raises(ValueError, match="Invalid tensor index"):
        interpreter.get_tensor(max(at.values()) + 1)
    for name in "weights", "embedding":
        with pytest.raises(ValueError, match="neither an input nor a state"):
            interpreter.set_tensor(at[name], WEIGHTS)
    stateful = Interpreter(model_content=fused_lstm(), runtime=runtime)
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        stateful.get_tensor(indices(stateful)["sequence"])


def test_every_tensor_of_a_model_is_given_or_refused(runtime):
    for content in layers(), counter():
        ours = Interpreter(model_content=content, runtime=runtime)
        theirs = delegated(content, runtime)
        for interpreter in ours, theirs:
            interpreter.allocate_tensors()
        for tensor in Model.read(content).subgraphs[0].tensors():
            if tensor.dtype == "resource":
                with pytest.raises(ValueError, match="does not outlast"):
                    ours.get_tensor(tensor.index)
            elif tensor.data is not None:
                np.testing.assert_array_equal(ours.get_tensor(tensor.index), theirs.get_tensor(tensor.index))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_state_of_a_fused_lstm_lasts_and_can_be_read(runtime, dtype):
    content, x = fused_lstm(dtype), np.ones((1, 5, 2), f32)
    reference, at = delegated(content, runtime), indices(stock(content, runtime))
    others = [Interpreter(model_content=content, runtime=runtime), stock(flexdelegate.lower(content).content, runtime)]
    for _ in range(3):
        want = reference.get_signature_runner()(x=x)["y"]
        for interpreter in others:
            np.testing.assert_allclose(interpreter.get_signature_runner()(x=x)["y"], want, 1e-5)
            np.testing.assert_allclose(interpreter.get_tensor(at["cell"]), reference.get_tensor(at["cell"]), 1e-5)


def test_the_state_of_a_fused_lstm_can_be_resized_and_set(runtime):
    interpreter = Interpreter(model_content=fused_lstm(), runtime=runtime)
    reference = delegated(fused_lstm(batch=3), runtime)
    at, x = indices(interpreter), np.random.default_rng(0).normal(size=(3, 5, 2)).astype(f32)
    interpreter.resize_tensor_input(at["x"], x.shape)
    for name in "hidden", "cell":
        interpreter.resize_tensor_input(at[name], [3, 2])
    for one in interpreter, reference:
        one.allocate_tensors()
        one.set_tensor(at["cell"], x[:, 0])
        one.set_tensor(at["x"], x)
        one.invoke()
    np.testing.assert_allclose(interpreter.get_tensor(at["y"]), reference.get_tensor(at["y"]), 1e-5)
