"""The drop-in Interpreter."""

import inspect
import pickle

import numpy as np
import pytest

import flexdelegate
from flexdelegate import Interpreter
from flexdelegate.delegate.profiling import profile_ops
from flexdelegate.runtime.stock import runtime_module
from subgraphs import Subgraph
from tests.graphs import ROOT, builtin, const, counter, finished, flex, one_op, running_sum
from tests.oracle.engine import eager, special_forms
from tests.oracle.models import stock

f32 = np.float32
MODELS = sorted((ROOT / "fixtures" / "models").glob("*.tflite"))


def rows(count, seed=0):
    return np.random.default_rng(seed).integers(-9, 9, (count, 3)).astype(f32)


def classic(interpreter, x):
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_it_has_every_argument_and_method_of_the_stock_one(runtime):
    original = runtime_module(runtime).Interpreter
    assert {name for name in vars(original) if not name.startswith("_")} <= set(vars(Interpreter))
    arguments = list(inspect.signature(original).parameters)
    assert list(inspect.signature(Interpreter).parameters)[: len(arguments)] == arguments


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_inputs_and_outputs_are_described_as_in_the_file(runtime, path):
    def details(interpreter):
        runners = {key: interpreter.get_signature_runner(key) for key in interpreter.get_signature_list()}
        sides = [(runner.get_input_details(), runner.get_output_details()) for runner in runners.values()]
        return repr(
            [interpreter.get_signature_list(), interpreter.get_input_details(), interpreter.get_output_details(), sides]
        )

    try:
        want = details(stock(path.read_bytes(), runtime))
    except ValueError:
        pytest.skip("this runtime is too old for the model's builtins")
    assert details(Interpreter(path, runtime=runtime)) == want
    assert details(stock(flexdelegate.lower(path).content, runtime)) == want


@pytest.mark.parametrize("length", [1, 2, 8, 9, 17, 64, 65, 513, 5000])
def test_a_loop_makes_no_python_call_at_any_length(runtime, length):
    interpreter, x = eager(Interpreter(model_content=running_sum(), runtime=runtime)), rows(length)
    for _ in range(4):
        with profile_ops() as delegated:
            np.testing.assert_array_equal(interpreter.get_signature_runner()(x=x)["y"], x.cumsum(0))
        assert not delegated
    assert special_forms(interpreter)


def test_lower_false_delegates_every_op(runtime):
    run = Interpreter(model_content=running_sum(), runtime=runtime, lower=False).get_signature_runner()
    with profile_ops() as delegated:
        run(x=rows(2))
    assert delegated["TensorListSetItem"][0] == 2


def test_set_tensor_and_views_work_across_specialization(runtime):
    interpreter = eager(Interpreter(model_content=running_sum(), runtime=runtime))
    x, y = (side[0]["index"] for side in (interpreter.get_input_details(), interpreter.get_output_details()))
    interpreter.resize_tensor_input(x, [20, 3])
    interpreter.allocate_tensors()
    write, read = interpreter.tensor(x), interpreter.tensor(y)
    for seed in range(6):
        write()[:] = rows(20, seed)
        interpreter.invoke()
        np.testing.assert_array_equal(read(), rows(20, seed).cumsum(0))
    assert special_forms(interpreter)
    assert interpreter.get_input_details()[0]["shape_signature"].tolist() == [-1, 3]
    assert interpreter.get_output_details()[0]["shape"].tolist() == [20, 3]
    np.testing.assert_array_equal(classic(interpreter, rows(5)), rows(5).cumsum(0))
    held = write()
    for action in interpreter.invoke, lambda: interpreter.get_signature_runner()(x=rows(7)):
        with pytest.raises(RuntimeError, match="reference to internal data"):
            action()
    assert held.shape == (5, 3)


def test_an_input_may_be_resized_past_what_the_file_declares(runtime):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (1, 3))
    size = builtin(graph, "CAST", flex(graph, "Size", x), dtype="float32")
    content = finished(graph, y=builtin(graph, "ADD", flex(graph, "Roll", x, const(1), const(0)), size, shape=(1, 3)))
    interpreter = eager(Interpreter(model_content=content, runtime=runtime))
    for x in [rows(1), rows(4), rows(4), rows(4), rows(4), rows(2).ravel(), rows(1)]:
        np.testing.assert_array_equal(classic(interpreter, x), np.roll(x, 1, 0) + x.size)
    with pytest.raises(RuntimeError, match="ResizeInputTensorStrict"):
        interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [4, 3], strict=True)


def test_an_error_in_lowered_code_is_told_in_the_models_terms(runtime):
    content = running_sum(reserve=4)
    run = Interpreter(model_content=content, runtime=runtime).get_signature_runner()
    with pytest.raises(flexdelegate.Error, match=r"TensorListSetItem.*index 4 is outside a list of 4"):
        run(x=rows(5))
    assert run(x=np.ones((2, 3), f32))["y"][:, 0].tolist() == [1, 2, 0, 0]
    with pytest.raises(RuntimeError):
        stock(flexdelegate.lower(content).content, runtime).get_signature_runner()(x=rows(5))


@pytest.mark.parametrize(
    "text", ["é", b"\xc3\xa9", np.array("é"), np.array("é", object), np.str_("é"), np.array(b"\xc3\xa9")]
)
def test_a_scalar_string_may_come_in_any_form(runtime, text):
    run = Interpreter(model_content=one_op("StringLength", "string", ()), runtime=runtime).get_signature_runner()
    assert (run(x=text)["y"], run(x="")["y"]) == (2, 0)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda content: Interpreter(), "must be specified"),
        (lambda content: Interpreter("a.tflite", content), "both"),
        (lambda content: Interpreter(model_content=content, num_threads=0), "num_threads"),
        (lambda content: Interpreter(model_content=content, runtime="torch"), "ai-edge-litert, tflite-runtime"),
        (lambda content: Interpreter(model_content=content).get_signature_runner("walk"), r"walk.*\['run'\]"),
        (lambda content: Interpreter(model_content=content).get_signature_runner()(z=rows(1)), r"\(z\).*\['x'\]"),
        (lambda content: Interpreter(model_content=content).get_signature_runner()(), "expected 1 vs provided 0"),
    ],
)
def test_wrong_usage_is_the_stock_value_error(action, message):
    with pytest.raises(ValueError, match=message) as caught:
        action(running_sum())
    assert isinstance(caught.value, flexdelegate.Error)


def test_invoke_needs_allocate_tensors():
    with pytest.raises(RuntimeError, match="allocate_tensors"):
        Interpreter(model_content=running_sum()).invoke()


def test_state_lasts_however_often_a_shape_comes(runtime):
    run = eager(Interpreter(model_content=counter(), runtime=runtime)).get_signature_runner()
    assert [run(x=np.array(1, f32))["y"] for _ in range(6)] == [1, 2, 3, 4, 5, 6]


def test_a_pickle_holds_the_model_and_loads_once(runtime, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(running_sum())
    pickled = pickle.dumps(Interpreter(path, runtime=runtime, num_threads=2))
    path.unlink()
    first, second = pickle.loads(pickled), pickle.loads(pickled)
    assert first._instance is not second._instance
    np.testing.assert_array_equal(classic(first, rows(4)), rows(4).cumsum(0))
    loaded = first._instance
    del first
    third = pickle.loads(pickled)
    assert third._instance is loaded
    assert third.get_input_details()[0]["shape"].tolist() == [1, 3]
    assert (loaded.settings.runtime, loaded.settings.stock) == (runtime, {"num_threads": 2})


def test_gained_state_is_neither_pickled_away_nor_handed_on():
    pickled = pickle.dumps(Interpreter(model_content=counter()).get_signature_runner())
    run = pickle.loads(pickled)
    assert run(x=np.array(5, f32))["y"] == 5
    with pytest.raises(flexdelegate.Error, match="checkpoint"):
        pickle.dumps(run)
    del run
    assert pickle.loads(pickled)(x=np.array(1, f32))["y"] == 1


def test_a_model_touches_only_the_paths_of_the_call_and_allowed_folders(runtime, tmp_path):
    graph = Subgraph("main")
    path = flex(graph, "StringJoin", [graph.add_input("path", "string", ()), graph.add_input("more", "string", ())])
    content = finished(graph, y=flex(graph, "ReadFile", path))
    (tmp_path / "open").mkdir()
    for name in "secret", "open/note":
        (tmp_path / name).write_bytes(name.encode())
    (tmp_path / "open" / "link").symlink_to(tmp_path / "secret")
    run = Interpreter(model_content=content, runtime=runtime, allow_files=[tmp_path / "open"]).get_signature_runner()
    assert run(path=str(tmp_path / "secret"), more="")["y"] == b"secret"
    assert run(path=str(tmp_path), more="/open/note")["y"] == b"open/note"
    for more in "/secret", "/open/../secret", "/open/link":
        with pytest.raises(flexdelegate.Error, match="allow_files"):
            run(path=str(tmp_path), more=more)


def test_an_empty_sequence_gives_an_empty_result(runtime):
    assert Interpreter(model_content=running_sum(), runtime=runtime).get_signature_runner()(x=rows(0))["y"].shape == (
        0,
        3,
    )


def test_a_path_is_taken_as_its_text_and_other_objects_are_refused(runtime, tmp_path):
    interpreter = Interpreter(model_content=one_op("Identity", "string", None), runtime=runtime)
    run, text = interpreter.get_signature_runner(), bytes(tmp_path)
    assert run(x=tmp_path)["y"] == run(x=np.array(tmp_path))["y"] == text
    assert run(x=[tmp_path, "a"])["y"].tolist() == run(x=np.array([tmp_path, b"a"]))["y"].tolist() == [text, b"a"]
    interpreter.resize_tensor_input(0, [])
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, tmp_path)
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]) == text
    for value, name in (object(), "object"), (None, "NoneType"), ([b"a", 5], "int"), (np.float32([1]), "float32"):
        for action in lambda x: run(x=x), lambda x: interpreter.set_tensor(0, x):
            with pytest.raises(ValueError, match=f"str, bytes or a path, not {name}"):
                action(value)


@pytest.mark.parametrize("lower", [True, False])
def test_a_scalar_may_follow_a_vector_in_an_input_that_is_declared_a_vector(runtime, lower):
    graph = Subgraph("main")
    content = finished(graph, y=flex(graph, "Cosh", graph.add_input("x", "float32", (None,))))
    run = flexdelegate.Interpreter(model_content=content, runtime=runtime, lower=lower).get_signature_runner()
    for x in np.float32([1, 2]), np.array(3, np.float32), np.float32([4]):
        np.testing.assert_allclose(run(x=x)["y"].ravel(), np.cosh(x).ravel(), 1e-5)
