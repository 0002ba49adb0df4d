"""The commands in this process: options, bad files, and models that mean harm."""

import errno
import os
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from flatbuffers import flexbuffers

from flexdelegate import bugs
from flexdelegate.lowering.files.lower import lower, rewrite_for_file
from flexdelegate.models import flex_ops
from flexdelegate.protos.convert import Function
from flexdelegate.tools import inspection
from subgraphs import Model, Operator, Signature, Subgraph, Tensor, build_add
from tests import model_fixtures
from tests.commands import DEMO, GRAPHS, MODELS, erf_plus, invoke, saved, symlink, unknown_op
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
        (["run", DEMO, "--runtime", "micro"], "choose from ai-edge-litert"),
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


@pytest.mark.parametrize("way", ["same", "relative", "folder", "missing folder", "hard link", "link"])
@pytest.mark.parametrize(
    ("victim", "args"),
    [
        ("m", ["run", "m", "-o"]),
        ("m", ["lower", "m", "-o"]),
        ("m", ["inspect", "m", "--dot"]),
        ("x.npy", ["run", "m", "--input", "x=x.npy", "-o"]),
        ("x.npz", ["run", "m", "--input", "x.npz", "-o"]),
        ("x.npy", ["lower", "m", "--input", "x=x.npy", "-o"]),
        ("x.npz", ["lower", "m", "--input", "x.npz", "-o"]),
    ],
)
def test_no_output_takes_the_place_of_an_input(victim, args, way, tmp_path):
    saved(tmp_path, erf_plus(0), "m")
    np.save("x.npy", np.ones((1, 3)))
    np.savez("x.npz", x=np.ones((1, 3)))
    os.mkdir("sub")
    output = {
        "same": victim,
        "relative": tmp_path / victim,
        "folder": f"sub/../{victim}",
        "missing folder": f"absent/../{victim}",
    }.get(way, "other")
    if way.endswith("link"):
        (os.link if way == "hard link" else symlink)(victim, output)
    before = (tmp_path / victim).read_bytes()
    assert f"is the input {victim}" in invoke(*args, output, status=2).error
    assert (tmp_path / victim).read_bytes() == before


def test_functions_does_not_write_over_its_graph(tmp_path):
    graph = saved(tmp_path, (GRAPHS / "calls.pb").read_bytes(), "Halves.pbtxt")
    assert "is the input" in invoke("functions", graph, "--write", ".", status=2).error
    assert os.listdir() == [graph.name]


def test_a_passed_path_is_neither_the_model_nor_the_output(tmp_path):
    model = saved(tmp_path, writer())
    for command in "run", "verify", "bench":
        assert "is the input" in invoke(command, model, "--value", "path=model.tflite", status=2).error
    assert model.read_bytes() == writer()
    reader, text = saved(tmp_path, one_op("ReadFile", "string", ()), "reader"), saved(tmp_path, b"kept", "text")
    assert "is the input" in invoke("run", reader, "--value", "x=text", "-o", text, status=2).error
    assert text.read_bytes() == b"kept"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_an_output_does_not_replace_a_special_file(tmp_path):
    os.mkfifo("pipe")
    assert "not a regular file" in invoke("inspect", DEMO, "--dot", "pipe", status=2).error
    assert (tmp_path / "pipe").is_fifo()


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
    [check] = invoke("lower", model, "-o", "out", "--partial", "--json").json["checks"]
    os.remove("out")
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
    np.savez("calls.npz", path=np.array(b"chosen"))
    assert "--value path=TEXT" in invoke("run", model, "--input", "calls.npz", status=1).error
    harmless = saved(tmp_path, one_op("StringLength", "string", ()), "harmless.tflite")
    assert "touches files" in invoke("verify", harmless, "--against", model, status=2).error
    assert len(os.listdir()) == 3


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


def in_a_branch(add_op):
    """Only a call with a true condition reaches the op."""
    graph, taken, other = Subgraph("main"), Subgraph("taken"), Subgraph("other")
    taken.outputs = [add_op(taken, taken.add_input("", "float32", (1, 4, 4, 1)))]
    other.outputs = [builtin(other, "NEG", other.add_input("", "float32", (1, 4, 4, 1)))]
    inputs = graph.add_input("condition", "bool", ()), graph.add_input("x", "float32", (1, 4, 4, 1))
    y = builtin(graph, "IF", *inputs, dtype="float32", thenSubgraphIndex=taken, elseSubgraphIndex=other)
    return finished(graph, taken, other, y=y)


def custom(name, options=b""):
    return lambda graph, x: graph.append(Operator(name, [x], [Tensor(shape=None)], custom_options=options)).outputs[0]


def test_a_custom_op_that_nothing_provides_needs_partial(tmp_path):
    model = saved(tmp_path, in_a_branch(custom("Theirs")))
    rows = invoke("inspect", model, status=1).rows
    assert "Theirs 1 missing" in rows and rows[-1] == "cannot run: nothing provides the custom op Theirs"
    for options in [], ["--no-check"]:
        assert "custom op Theirs; --partial" in invoke("lower", model, "-o", "out", *options, status=1).rows[-1]
    assert not os.path.exists("out")
    assert "it needs a runtime with Theirs" in invoke("lower", model, "-o", "out", "--partial").rows[-1]


@pytest.mark.parametrize("name", ["TFLite_Detection_PostProcess", "AudioSpectrogram"])
def test_a_custom_op_of_the_stock_runtime_is_no_obstacle(name, tmp_path):
    options = bytes(flexbuffers.Dumps({"window_size": 2, "stride": 1}))
    model = saved(tmp_path, in_a_branch(custom(name, options)))
    assert invoke("inspect", model, "--json").json["custom_ops"] == [{"op": name, "count": 1, "is_provided": True}]
    assert invoke("lower", model, "-o", "out", "--no-check").rows[-1].startswith("wrote out")


def test_a_placeholder_can_never_run(tmp_path):
    def add_op(graph, x):
        return builtin(graph, "ADD", x, flex(graph, "Placeholder", dtype="float32"))

    model = saved(tmp_path, in_a_branch(add_op))
    assert invoke("inspect", model, status=1).rows[-1] == "cannot run: it has a Placeholder that nothing feeds"
    for options in [], ["--partial"], ["--partial", "--no-check"]:
        assert "has a Placeholder" in invoke("lower", model, "-o", "out", *options, status=1).rows[-1]
    assert not os.path.exists("out")


def test_inspect_shows_our_own_bugs(tmp_path, monkeypatch, fallbacks):
    def rewrite(model, **options):
        bugs.report("a pass", IndexError("oops"))
        return rewrite_for_file(model, **options)

    monkeypatch.setattr(inspection, "rewrite_for_file", rewrite)
    model, message = saved(tmp_path, erf_plus(0)), "a bug in flexdelegate: a pass failed with IndexError: oops"
    assert invoke("inspect", model, "--json").json["bugs"] == [message]
    assert invoke("inspect", model).rows[-2].startswith(message)


@pytest.mark.parametrize("content", [counter(), one_op("StringLower", "string"), erf_plus(0)], ids=range(3))
def test_inspect_foretells_what_lower_keeps(content, tmp_path):
    ops = invoke("inspect", saved(tmp_path, content), "--json").json["ops"]
    kept = [op["op"] for op in ops if op["file_fate"] == "kept" for _ in range(op["count"])]
    assert kept == sorted(left.op for left in lower(content).remaining)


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
