"""The commands in this process: options, bad files, and models that mean harm."""

import dataclasses
import errno
import inspect
import os
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from flexdelegate.kernels import registry
from flexdelegate.lowering import pipeline
from flexdelegate.models import flex_ops
from flexdelegate.protos.convert import Function
from flexdelegate.tools import checked_lowering
from flexdelegate.tools.models import FILE_OPS
from subgraphs import Model, Operator, Signature, Subgraph, Tensor, build_add
from tests import model_fixtures
from tests.commands import DEMO, GRAPHS, MODELS, erf_plus, invoke, saved, unknown_op
from tests.graphs import ROOT, builtin, const, counter, finished, flex, one_op

BAD_FILES = {
    "it is empty": b"",
    "is not a TFLite model": DEMO.read_bytes()[:5000],
    "CRLF": DEMO.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "HTML": b"<!DOCTYPE html><html></html>",
    "Keras archive": b"PK\3\4....config.json",
    "folder": None,
}
NASTY = '[bold red]x[/] :smile: \x1b[2J\x07\u202e\n"<b>&\\N/../y'


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_one_message_from_every_command(cause, tmp_path):
    if BAD_FILES[cause] is None:
        os.mkdir("bad.tflite")
    else:
        saved(tmp_path, BAD_FILES[cause], "bad.tflite")
    commands = [["run"], ["inspect"], ["lower", "-o", "out"], ["verify"], ["bench"], ["functions"]]
    for command in [*commands, ["verify", DEMO, "--against"]]:
        done = invoke(*command, "bad.tflite", "--json", status=1)
        assert "bad.tflite" in done.error and cause in done.error
        assert done.json == {"ok": False, "error": done.error.removeprefix("error: ")}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", DEMO, "--batch-size", 0], "--batch-size"),
        (["bench", DEMO, "--repeat", 0], "--repeat"),
        (["verify", DEMO, "--threshold", "nan"], "threshold"),
        (["verify", DEMO, "--skip-cpu"], "without --gpu"),
        (["run", DEMO, "--shape", "readings=1,x"], "NAME=1,100,8"),
        (["run", DEMO, "--shape", "readings=1,2,5"], "does not fit input 'readings', which is float32[?,?,6]"),
        (["run", DEMO, "--shape", "x=1"], "no input 'x'; it has readings"),
        (["run", DEMO, "--signature", "train"], "no signature 'train'; it has serving_default"),
        (["run", DEMO, "--value", "readings=[1,"], "not a number"),
        (["run", DEMO, "--fetch", "x"], "is a TFLite model"),
        (["run", MODELS / "transformer.tflite", "--value", "tokens=[[1.5]]"], "cannot hold"),
        (["run", MODELS / "tfkeras_stateful_rnn.tflite", "--batch-size", 3], "fixed at 2"),
        (["lower", DEMO, "-o", "out", "--signature", "train"], "serving_default"),
        (["lower", GRAPHS / "calls.pb", "-o", "out"], "is a GraphDef"),
        (["verify", GRAPHS / "calls.pb"], "pass --against or --tensorflow"),
        (["functions", DEMO, "--select", "f"], "no function 'f'; it has sequential/lstm/while_cond, sequential"),
    ],
)
def test_wrong_usage(args, message):
    assert message in invoke(*args, status=2).err
    assert not os.listdir()


@pytest.mark.parametrize("option", [["--input", "readings=x.npy"], ["--against", "x.npz"]])
def test_a_damaged_numpy_file_is_named(option, tmp_path):
    name = option[1].rpartition("=")[2]
    for content in b"", b"\x93NUMPY\1\0\xff", b"PK\3\4 cut short":
        saved(tmp_path, content, name)
        assert f"{name} is not a .np" in invoke("verify", DEMO, *option, status=1).error


@pytest.mark.parametrize(
    "args",
    [
        ["lower", DEMO, "-o", "out"],
        ["run", DEMO, "-o", "out"],
        ["inspect", DEMO, "--dot", "out"],
        ["functions", GRAPHS / "calls.pb", "--select", "Halves", "--write", "."],
    ],
)
def test_an_existing_output_is_kept_when_a_write_fails(args, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    name = "Halves.pbtxt" if args[0] == "functions" else "out"
    old = saved(tmp_path, b"old", name)
    monkeypatch.setattr(os, "fsync", fail)
    assert "No space left" in invoke(*args, status=1).error
    assert os.listdir() == [name] and old.read_bytes() == b"old"


def writer(path=None):
    """Writes the file that its input names, or else a fixed one."""
    graph = Subgraph("main")
    name = graph.add_input("path", "string", ()) if path is None else const(os.fsencode(path), object)
    flex(graph, "WriteFile", name, const(b"written", object))
    return finished(graph, y=flex(graph, "Erf", graph.add_input("x", "float32", (1,))))


@pytest.mark.parametrize("path", [None, "fixed"])
def test_a_model_writes_only_where_the_user_says(path, tmp_path):
    model = saved(tmp_path, writer(path))
    invoke("inspect", model)
    invoke("functions", model)
    [check] = invoke("lower", model, "-o", model, "--partial", "--json").json["checks"]
    assert check["status"] == "not checked"
    for command in "run", "verify", "bench":
        assert ("allow_files" if path else "--value path=TEXT") in invoke(command, model, status=1).error
    assert os.listdir() == [model.name]
    invoke("run", model, *(["--allow-files", "."] if path else ["--value", "path=fixed"]))
    assert (tmp_path / "fixed").read_bytes() == b"written"


def test_text_from_a_recording_or_another_model_is_no_path(tmp_path):
    model = saved(tmp_path, writer())
    np.savez("calls.npz", path=np.array(b"chosen"), x=np.zeros(1, "f"), y=np.zeros(1, "f"))
    assert "touches files" in invoke("verify", model, "--against", "calls.npz", status=2).error
    harmless = saved(tmp_path, one_op("StringLength", "string", ()), "harmless.tflite")
    assert "touches files" in invoke("verify", harmless, "--against", model, status=2).error
    assert len(os.listdir()) == 3


def test_every_kernel_that_touches_files_is_known_to_the_commands():
    def touches_files(op):
        function = registry.find(op).function
        return "context.files" in inspect.getsource(inspect.unwrap(getattr(function, "func", function)))

    found = set(filter(touches_files, registry.names()))
    assert {"WriteFile", "SaveV2"} <= found <= FILE_OPS


@pytest.fixture
def nasty(tmp_path):
    graph = Subgraph(NASTY + "main")
    x = graph.add_input(NASTY, "float32", (1,))
    graph.outputs = [flex(graph, "Erf", x)]
    graph.outputs[0].name = NASTY + "out"
    return Model([graph, build_add(NASTY), build_add(".."), build_add("a" * 300)], {NASTY: Signature.of(graph)})


def test_names_stay_plain_in_the_terminal(nasty, tmp_path):
    model = saved(tmp_path, nasty.to_bytes())
    for args in ["inspect"], ["run"], ["verify"], ["lower", "-o", "out"], ["functions", "--select", NASTY]:
        out = invoke(args[0], model, *args[1:]).out
        assert "[bold red]x[/] :smile: \\x1b[2J\\x07\\u202e\\n" in out and out.replace("\n", "").isprintable()
    assert invoke("run", model, "--signature", "x", status=2).error.isprintable()
    done = invoke("inspect", model, "--json")
    assert list(done.json["signatures"]) == [NASTY] and done.out.isascii()


def test_names_stay_inside_the_folder(nasty, tmp_path):
    model = saved(tmp_path, nasty.to_bytes())
    select = [f"--select={graph.name}" for graph in nasty.subgraphs[1:]]
    invoke("functions", model, *select, "--write", "a/defs")
    names = os.listdir("a/defs")
    assert os.listdir("a") == ["defs"] and len(names) == 3
    assert all(name.isascii() and name.isprintable() and name[0] != "." for name in names)
    invoke("functions", model, *select, "--check", "a/defs")


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_names_stay_plain_in_a_drawing(nasty, tmp_path):
    nasty.subgraphs[1].name = '"<b>&\\N\x1b'
    invoke("inspect", saved(tmp_path, nasty.to_bytes()), "--dot", "model.dot")
    svg = subprocess.run(["dot", "-Tsvg", "model.dot"], capture_output=True, check=True).stdout
    assert '1: "<b>&\\N\\x1b' in ElementTree.fromstring(svg).itertext()


def test_a_drawing_shows_calls_and_folds_repeated_layers(tmp_path):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (1,))
    for _ in range(40):
        x = builtin(graph, "ABS", flex(graph, "Erf", x), shape=(1,))
    attrs = {"f": Function("inner")}
    graph.append(flex_ops.flex_operator("Mystery", [x], [Tensor()], attrs))
    invoke("inspect", saved(tmp_path, finished(graph, build_add("inner"), y=x)), "--dot", "model.dot", status=1)
    drawing = (tmp_path / "model.dot").read_text()
    assert drawing.count("Erf") == 1 and "the next 2 rows, 40 times" in drawing
    assert "-> g1:head:w [label=<Mystery>]" in drawing and "1 unsupported" in drawing


def test_a_model_that_cannot_run_says_why(tmp_path):
    assert "no kernel for Mystery" in invoke("run", saved(tmp_path, unknown_op()), status=1).error
    graph = Subgraph("main")
    op = graph.append(Operator("Theirs", [graph.add_input("x")], [Tensor()], custom_options=b""))
    done = invoke("inspect", saved(tmp_path, finished(graph, y=op.outputs[0])), status=1)
    assert done.rows[-1].startswith("cannot run: Encountered unresolved custom op: Theirs")


@pytest.mark.parametrize("content", [counter(), one_op("StringLower", "string"), erf_plus(0)], ids=range(3))
def test_inspect_foretells_what_lower_keeps(content, tmp_path):
    ops = invoke("inspect", saved(tmp_path, content), "--json").json["ops"]
    kept = [op["op"] for op in ops if op["file_fate"] == "kept" for _ in range(op["count"])]
    assert kept == sorted(left.op for left in pipeline.lower(content).remaining)


def test_an_encoded_input_is_asked_for_by_name(tmp_path):
    model = saved(tmp_path, one_op("DecodeBase64", "string", ()))
    assert invoke("run", saved(tmp_path, one_op("DecodePng", "string", ()), "png"), status=1).error.endswith("x=FILE")
    saved(tmp_path, b"aGk", "input.txt")
    assert invoke("run", model, "--input", "x=input.txt", "--json").json["outputs"][0]["first_values"] == ["hi"]


def test_functions_check_ignores_form_but_not_files(tmp_path, add_mul_model):
    command = ["functions", saved(tmp_path, add_mul_model.to_bytes()), "--select", "add_subgraph", "--check", "."]
    assert "the file is missing" in invoke(*command, status=1).rows
    *rest, last = (ROOT / "fixtures" / "add_subgraph.pbtxt").read_text().splitlines()
    stored = saved(tmp_path, "\r\n".join(["\ufeff" + last, "# moved", *rest]).encode(), "add_subgraph.pbtxt")
    invoke(*command)
    saved(tmp_path, b"", "old.pbtxt")
    assert list(invoke(*command, "--json", status=1).json["differences"]) == [os.path.join(".", "old.pbtxt")]
    stored.write_text("signature {\n  nome: 1\n}")
    assert "add_subgraph.pbtxt is not a FunctionDef in text format: line 2" in invoke(*command, status=1).error


def test_functions_lists_those_that_flex_ops_call():
    model = MODELS / "data_batched_scores.tflite"
    named = {name for _, _, node in flex_ops.flex_nodes(Model.read(model)) for name in node.functions()}
    assert named and invoke("functions", model, "--json").json["functions"].keys() == named


def test_graph_defs():
    graph = GRAPHS / "scaled_sum.pbtxt"
    values = ["--value", f"input={[list(range(10))]}", "--value", "scale=1"]
    assert invoke("run", graph, *values, "--json").json["outputs"][0]["first_values"] == [46]
    assert invoke("run", graph, *values[:2], "--fetch", "sum", "--json").json["outputs"][0]["first_values"] == [45]
    assert "4 Halves 3 call in 0" in invoke("inspect", GRAPHS / "calls.pb").rows
    assert "# Halves" in invoke("functions", GRAPHS / "calls.pb").rows
    invoke("verify", GRAPHS / "keras3_lstm_lowered.pb", "--against", GRAPHS / "keras3_lstm_functional.pb")


def test_verify_pairs_a_model_with_its_frozen_graph(tmp_path):
    text = """
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "Identity" op: "Erf" input: "x" attr { key: "T" value { type: DT_FLOAT } } }"""
    graph = saved(tmp_path, text.encode(), "frozen.pbtxt")
    done = invoke("verify", saved(tmp_path, erf_plus(0)), "--against", graph)
    assert "note: y is paired with the reference's Identity by position" in done.rows
    invoke("verify", saved(tmp_path, erf_plus(0.01)), "--against", graph, status=1)


def test_verify_replays_recorded_calls_in_order():
    name = "tfkeras_stateful_rnn"
    found = invoke("verify", MODELS / f"{name}.tflite", "--against", MODELS / f"{name}.npz", "--json").json
    assert found["calls"] == len(model_fixtures.load(name).calls) > 1


def lowers_to(monkeypatch, content):
    """Stand in for a faulty rule."""

    def lower(*args, **options):
        return dataclasses.replace(pipeline.lower(*args, **options), content=content, remaining=[])

    monkeypatch.setattr(checked_lowering, "lower", lower)


@pytest.mark.parametrize(
    ("original", "result", "reason"),
    [
        (erf_plus(0), erf_plus(0.01), "y: off by up to 0.01"),
        (counter(), one_op("Identity", shape=()), "y: off by"),  # Only the first call is right.
        (erf_plus(0, (2,)), unknown_op(), "the result fails: no kernel"),
    ],
    ids=["values", "state", "error"],
)
def test_lower_refuses_a_result_that_differs(original, result, reason, tmp_path, monkeypatch):
    lowers_to(monkeypatch, result)
    [check] = invoke("lower", saved(tmp_path, original), "-o", "out", "--json", status=1).json["checks"]
    assert check["status"] == "differs" and check["reason"].startswith(reason)
    assert not os.path.exists("out")


def test_lower_does_not_vouch_for_random_outputs(tmp_path):
    graph = Subgraph("main")
    model = saved(tmp_path, finished(graph, y=flex(graph, "RandomUniform", const([50]), dtype="float32")))
    done = invoke("lower", model, "-o", "out", "--partial")
    assert "not checked: the original's y is random" in done.out and "1 of 1 signatures were not checked" in done.out


@pytest.mark.parametrize(
    ("name", "options", "signatures"),
    [
        ("float64_network", ["--float32"], ["serving_default"]),
        ("tfkeras_gru_int8", [], ["serving_default"]),
        ("train_conv", ["--signature", "infer"], ["infer"]),
    ],
)
def test_lower_checks_what_it_was_asked_for(name, options, signatures):
    found = invoke("lower", MODELS / f"{name}.tflite", "-o", "out", *options, "--json").json
    assert [(x["signature"], x["status"], x["calls"]) for x in found["checks"]] == [(s, "same", 3) for s in signatures]
    model = Model.read("out")
    assert list(model.signatures) == signatures
    assert all(x.dtype != "float64" for graph in model.subgraphs for x in graph.tensors())
