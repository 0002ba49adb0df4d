"""`lower` for a named target: what it changes about a model's interface, what it refuses, and what it advises."""

import shlex

import numpy as np
import pytest

import flexdelegate
from flexdelegate.lowering.platforms import versions
from subgraphs import Model
from tests import model_fixtures
from tests.commands import DEMO, MODELS, invoke, saved
from tests.graphs import running_sum
from tests.oracle.models import stock
from tests.passes.nets import Dynamic, Net, quantized, run

RECURRENT = [name for name in model_fixtures.NAMES if "keras" in name and model_fixtures.load(name).lowers]
OPTIONS = {"web": {"target": "web"}, "micro": {"target": "micro"}, "2.7": {"min_runtime": "2.7"}}


@pytest.mark.parametrize("platform", OPTIONS)
@pytest.mark.parametrize("name", [*RECURRENT, "transformer", "video_classifier"])
def test_converted_models_reach_each_platform_and_give_what_tensorflow_did(name, platform):
    fixture = model_fixtures.load(name)
    call, is_static = fixture.calls[0], platform != "2.7"
    shapes = {key: x.shape for key, x in call.inputs.items()} if is_static else None
    lowered = flexdelegate.lower(fixture.path, shapes=shapes, **OPTIONS[platform])
    assert not lowered.remaining and (is_static or versions.release_of(lowered.min_runtime) <= (2, 7))
    fixture.check(stock(lowered.content, None), [call] if is_static else None)


@pytest.mark.parametrize("target", ["mobile", "web", "micro", "gpu"])
def test_only_a_gpu_unrolls_a_loop_that_needs_nothing_else(target):
    lowered = flexdelegate.lower(DEMO, target=target, shapes={"readings": [1, 40, 6]})
    assert ("WHILE" in lowered.after) == (target != "gpu") and lowered.notes == []


def test_a_file_states_the_runtime_that_it_needs():
    for asked, needed, has_updates in (None, "2.9", True), ("2.8", "1.15", False):
        lowered = flexdelegate.lower(running_sum(), min_runtime=asked)
        assert (lowered.min_runtime, "DYNAMIC_UPDATE_SLICE" in lowered.after) == (needed, has_updates)
        assert Model.read(lowered.content).metadata["min_runtime_version"] == f"{needed}.0".encode().ljust(16, b"\0")


def test_no_newer_runtime_is_needed_where_that_costs_nothing():
    net = Net()
    lowered = flexdelegate.lower(net.content(net.flex("Abs", net.input(Dynamic(300), dtype="int32"))))
    assert "ABS" not in lowered.after and versions.release_of(lowered.min_runtime) < (2, 7)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "tv"},
        {"min_runtime": "2.6"},
        {"min_runtime": 2.10},
        {"target": "micro", "min_runtime": "2.9"},
        {"text_bytes": True, "split": True},
    ],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(flexdelegate.errors.UsageError):
        flexdelegate.lower(DEMO, **options)


def test_a_size_may_stay_dynamic_and_signatures_may_differ():
    shapes = {"x": [4, -1, -1, -1], "infer/x": [-1, 8, 8, 1], "train/labels": [4]}
    lowered = flexdelegate.lower(MODELS / "train_conv.tflite", signatures=["train", "infer"], shapes=shapes)
    signatures = Model.read(lowered.content).signatures
    assert [signatures[key].inputs["x"].shape for key in ("train", "infer")] == [(4, 8, 8, 1), (None, 8, 8, 1)]
    infer = stock(lowered.content, None).get_signature_runner("infer")
    assert infer(x=np.ones((3, 8, 8, 1), np.float32))["scores"].shape == (3, 3)


def test_variables_that_nothing_changes_become_constants():
    fixture = model_fixtures.load("train_conv")
    lowered, x = flexdelegate.lower(fixture.path, signatures=["infer"]), fixture.calls[0].inputs["x"]
    assert not [name for name in lowered.after if "VAR" in name or name == "CALL_ONCE"]
    want = flexdelegate.Interpreter(fixture.path, lower=False).get_signature_runner("infer")(x=x)["scores"]
    np.testing.assert_allclose(stock(lowered.content, None).get_signature_runner()(x=x)["scores"], want, 1e-5)
    assert "ASSIGN_VARIABLE" in flexdelegate.lower(fixture.path, signatures=["train"]).after


def test_the_web_gets_dtypes_and_ranks_that_it_can_pass(tmp_path):
    net = Net()
    ids, codes = net.input(Dynamic(3), dtype="int64"), quantized(net.input(2, dtype="int8"), 0.5, -3)
    outputs = net.flex("Sum", ids, 0), net.op("LESS", ids, np.int64(4)), quantized(net.op("RELU", codes), 0.5, -3)
    source, output = saved(tmp_path, net.content(*outputs)), tmp_path / "web.tflite"
    found = invoke("lower", source, "-o", output, "--target", "web", "--json").json
    assert [check["status"] for check in found["checks"]] == ["same"]
    assert "input x0 is fixed at its stored shape, [1]; --shape gives another" in found["notes"]
    got = run(output.read_bytes(), {"x0": np.int32([3]), "x1": np.uint8([100, 200])})
    assert [(y.dtype.name, y.tolist()) for y in got] == [("int32", [3]), ("int32", [1]), ("uint8", [125, 200])]


def test_outputs_get_their_memory_before_a_variable_is_read():
    model = Model.read(flexdelegate.lower(MODELS / "tfkeras_stateful_rnn.tflite", target="web").content)
    graph = model.subgraphs[0]
    assert graph.ops[0].outputs == graph.outputs and graph.ops[1].outputs[0].name == "arena"


@pytest.mark.parametrize(
    ("name", "asked", "advised"),
    [
        ("train_conv", [], "--weights-io"),
        ("train_conv", ["--target", "web"], "--target web --signature infer"),
        ("float64_network", [], "--float32"),
        ("text_classifier", [], "--text-bytes"),
        ("detector", ["--target", "micro"], "out.tflite"),
    ],
)
def test_a_refusal_gives_a_command_that_works(name, asked, advised, tmp_path):
    output = tmp_path / "out.tflite"
    done = invoke("lower", MODELS / f"{name}.tflite", "-o", output, *asked, status=1)
    command = done.out.splitlines()[-2].removeprefix("this would work: ")
    assert command.rstrip("'").endswith(advised) and not output.exists()
    assert invoke(*shlex.split(command)[1:]).rows[-1].startswith("wrote") and output.exists()


def test_a_stateful_model_for_the_web_passes_the_check_and_runs_here(tmp_path):
    output = tmp_path / "out.tflite"
    invoke("lower", MODELS / "tfkeras_stateful_rnn.tflite", "-o", output, "--target", "web")
    assert invoke("inspect", output).rows[-1].startswith("runs") and invoke("run", output).rows


def test_stored_shapes_that_are_too_small_are_refused(tmp_path):
    done = invoke("lower", MODELS / "audio_denoiser.tflite", "-o", tmp_path / "out.tflite", "--target", "web", status=1)
    assert "--shape" in done.out + done.err


def test_a_split_model_is_checked_through_its_front_end(tmp_path):
    found = invoke("lower", MODELS / "tokenizer.tflite", "-o", tmp_path / "rest.tflite", "--split", "--json").json
    assert [check["status"] for check in found["checks"]] == ["same"] and found["new_inputs"][0]["steps"]
    assert sorted(map(str, tmp_path.iterdir())) == sorted([found["output"], *found["files"]])


def test_inspect_tells_where_a_model_can_go():
    targets = {x["target"]: x for x in invoke("inspect", MODELS / "detector.tflite", "--json").json["targets"]}
    assert [name for name, x in targets.items() if x["command"]] == ["mobile", "web", "gpu"]
    assert "TFLite Micro lacks it" in targets["micro"]["obstacle"]


def test_a_model_that_cannot_be_rewritten_for_a_target_is_advised_too(tmp_path):
    net = Net()
    model = tmp_path / "model.tflite"
    model.write_bytes(net.content(net.op("ADD", net.input(3, dtype="int64"), np.int64([1, 2**40, 3]))))
    done = invoke("lower", model, "-o", tmp_path / "out.tflite", "--target", "micro", status=1)
    assert "int32 cannot hold" in done.err and "this would work: flexdelegate lower" in done.err
