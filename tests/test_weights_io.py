"""`get_weights` and `set_weights`, and checkpoints as their inputs."""

from functools import cache

import numpy as np
import pytest

import flexdelegate
from flexdelegate.errors import UsageError
from flexdelegate.lowering.files.options import with_signatures
from flexdelegate.lowering.files.weights_io import with_weights_io
from flexdelegate.tools.weights import weights_of_checkpoint
from subgraphs import Model, Signature, Subgraph, Tensor
from tests import model_fixtures
from tests.commands import invoke, saved
from tests.graphs import builtin, const, counter, finished, flex, one_op
from tests.oracle.models import INSTALLED_RUNTIMES, stock

CONV = model_fixtures.FOLDER / "train_conv.tflite"
on_each_runtime = pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)


@cache
def shipped(source):
    result = flexdelegate.lower(with_weights_io(Model.read(source)).to_bytes())
    assert not result.remaining
    return result.content


def get_weights(interpreter):
    return interpreter.get_signature_runner("get_weights")(unused=np.zeros(1, np.float32))


def set_weights(interpreter, weights):
    assert interpreter.get_signature_runner("set_weights")(**weights)["count"].tolist() == [len(weights)]


@on_each_runtime
@pytest.mark.parametrize("name", ["train_conv", "train_lstm"])
def test_weights_do_what_tensorflows_checkpoint_did(name, runtime):
    """Each step of the recorded calls runs on a fresh interpreter that is handed the weights."""
    fixture = model_fixtures.load(name)
    content = shipped(fixture.path)
    weights = get_weights(stock(content, runtime))
    for call in fixture.calls:
        if call.signature == "save":
            stored = weights
        elif call.signature == "restore":
            weights = stored
        else:
            interpreter = stock(content, runtime)
            set_weights(interpreter, weights)
            fixture.check(interpreter, [call])
            weights = get_weights(interpreter)


@on_each_runtime
def test_weights_can_be_set_back_on_an_interpreter_that_has_trained(runtime):
    fixture = model_fixtures.load("train_conv")
    interpreter = stock(shipped(CONV), runtime)
    start = get_weights(interpreter)
    for _ in range(2):
        fixture.check(interpreter, fixture.calls[:1])
        set_weights(interpreter, start)


def test_only_signatures_that_touch_files_go_and_the_original_stays_whole():
    model = Model.read(CONV)
    before = model.to_bytes()
    signatures = with_weights_io(model).signatures
    assert list(signatures) == ["infer", "train", "get_weights", "set_weights"]
    assert list(signatures["get_weights"].outputs) == list(signatures["set_weights"].inputs)
    assert model.to_bytes() == before
    fewer = with_weights_io(with_signatures(model, ["infer"])).signatures
    assert list(fewer["set_weights"].inputs) == list(signatures["set_weights"].inputs)


@on_each_runtime
def test_flex_variables_are_carried(runtime):
    first, second = (stock(shipped(counter()), runtime) for _ in range(2))
    first.get_signature_runner("run")(x=np.array(3, np.float32))
    assert get_weights(first) == {"total": 3}
    set_weights(second, get_weights(first))
    assert second.get_signature_runner("run")(x=np.array(4, np.float32))["y"] == 7


@on_each_runtime
def test_a_variable_that_grows_is_carried_at_any_size(runtime):
    def handle(graph):
        return graph.add_op("VAR_HANDLE", [], [Tensor("", "resource")], container="app", sharedName="log").outputs[0]

    graph, init = Subgraph("main"), Subgraph("init")
    init.add_op("ASSIGN_VARIABLE", [handle(init), const([0])], [])
    graph.add_op("CALL_ONCE", [], [], initSubgraphIndex=init)
    log = builtin(graph, "READ_VARIABLE", handle(graph), dtype="int32")
    longer = builtin(graph, "CONCATENATION", log, graph.add_input("x", "int32", [1]))
    graph.add_op("ASSIGN_VARIABLE", [handle(graph), longer], [])
    content = shipped(finished(graph, init, y=longer))
    first, second = stock(content, runtime), stock(content, runtime)
    first.get_signature_runner("run")(x=np.int32([5]))
    assert get_weights(first)["app/log"].tolist() == [0, 5]
    set_weights(second, get_weights(first))
    assert second.get_signature_runner("run")(x=np.int32([6]))["y"].tolist() == [0, 5, 6]


@on_each_runtime
def test_weights_of_another_size_are_refused(runtime):
    interpreter = stock(shipped(CONV), runtime)
    weights = get_weights(interpreter)
    name = max(weights)
    with pytest.raises((RuntimeError, ValueError)):
        set_weights(interpreter, weights | {name: weights[name][:1]})


def test_models_that_cannot_take_the_signatures_are_refused():
    with pytest.raises(UsageError, match="no variables"):
        with_weights_io(Model.read(one_op("Erf")))
    with pytest.raises(UsageError, match="'get_weights' of its own"):
        with_weights_io(Model.read(shipped(CONV)))
    with pytest.raises(UsageError, match="every signature"):
        with_weights_io(with_signatures(Model.read(CONV), ["save"]))


def test_a_signature_that_only_prints_stays():
    model = Model.read(counter())
    graph = Subgraph("log")
    flex(graph, "PrintV2", graph.add_input("text", "string"))
    model.subgraphs.append(graph)
    model.signatures["log"] = Signature.of(graph)
    assert "log" in with_weights_io(model).signatures


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Saved after the first recorded step of training."""
    path = tmp_path_factory.mktemp("weights") / "model.ckpt"
    fixture = model_fixtures.load("train_conv", path)
    fixture.check(flexdelegate.Interpreter(CONV, specialize=False), fixture.calls[:2])
    return path


def test_training_goes_on_from_a_checkpoint(checkpoint):
    fixture = model_fixtures.load("train_conv")
    interpreter = stock(shipped(CONV), INSTALLED_RUNTIMES[0])
    set_weights(interpreter, weights_of_checkpoint(CONV, checkpoint))
    fixture.check(interpreter, fixture.calls[2:4])


def test_the_command_writes_arrays_or_bare_bytes(checkpoint, tmp_path):
    want = weights_of_checkpoint(CONV, checkpoint)
    done = invoke("weights", CONV, checkpoint, "-o", tmp_path / "w.npz")
    assert sum(row.endswith(" checkpoint") for row in done.rows) == len(want)
    with np.load(tmp_path / "w.npz") as got:
        np.testing.assert_equal(dict(got), want)
    invoke("weights", CONV, checkpoint, "-o", tmp_path / "w.bin")
    assert (tmp_path / "w.bin").read_bytes() == b"".join(want[name].tobytes() for name in sorted(want))


def test_the_command_names_what_is_wrong(checkpoint, tmp_path):
    output = tmp_path / "w.npz"
    assert "missing" in invoke("weights", CONV, tmp_path / "missing", "-o", output, status=1).error
    assert ".npz or .bin" in invoke("weights", CONV, checkpoint, "-o", tmp_path / "w.txt", status=2).error
    assert "has restore" in invoke("weights", CONV, checkpoint, "-o", output, "--signature", "save", status=2).error
    lowered = saved(tmp_path, shipped(CONV))
    assert "as it was converted" in invoke("weights", lowered, checkpoint, "-o", output, status=2).error
    assert not output.exists()
