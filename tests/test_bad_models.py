"""Files that are not what they should be, and models that ask for too much."""

import contextlib
import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flexdelegate
from flexdelegate import limits
from flexdelegate.models import flex_ops
from subgraphs import Model, Subgraph, Tensor
from tests.graphs import ROOT, builtin, const, counted_loop, finished, flex, python, running_sum
from tests.oracle.models import delegated, stock

DEMO = (ROOT / "flexdelegate" / "demo_lstm.tflite").read_bytes()


def keras_archive():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("config.json", "{}")
    return archive.getvalue()


def attach(path):
    delegate = flexdelegate.FlexDelegate()
    delegate.attach(stock(DEMO, None, experimental_delegates=[delegate]), path)


BAD_FILES = {
    "it is empty": b"",
    "cut short": DEMO[: len(DEMO) // 2],
    "CRLF": DEMO.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "HTML": b"\n<!DOCTYPE html>\n<html></html>",
    "Keras archive": keras_archive(),
    "TFL3 identifier": b"just some text",
    "folder": None,
    "No such file": None,
}


@pytest.mark.parametrize("entry", [flexdelegate.Interpreter, flexdelegate.lower, attach])
@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(tmp_path, entry, cause):
    path = tmp_path / "model.tflite"
    if cause == "folder":
        path.mkdir()
    elif BAD_FILES[cause] is not None:
        path.write_bytes(BAD_FILES[cause])
    with pytest.raises(ValueError) as caught:
        entry(path)
    assert isinstance(caught.value, flexdelegate.Error)
    assert str(path) in str(caught.value) and cause in str(caught.value).replace(str(path), "")


def test_a_model_cut_anywhere_is_refused():
    for length in range(0, len(DEMO) - 8, 97):
        with pytest.raises(flexdelegate.Error):
            flexdelegate.lower(DEMO[:length])


def mutated(data, edits):
    data = bytearray(data)
    for position, value in edits:
        data[position % len(data)] = value
    return bytes(data)


EDITS = st.lists(
    st.tuples(st.integers(0, 1 << 20), st.sampled_from([0, 1, 2, 4, 8, 32, 127, 128, 255])), min_size=1, max_size=4
)


@pytest.mark.usefixtures("fallbacks")  # A builtin with senseless operands looks to the analysis like a bug.
@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(EDITS)
def test_a_damaged_model_is_lowered_or_refused_with_our_error(edits):
    with contextlib.suppress(flexdelegate.Error):
        Model.read(flexdelegate.lower(mutated(running_sum(), edits)).content)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(EDITS)
def test_damaged_flex_options_are_read_or_refused_with_our_error(edits):
    stored = flex_ops.encode("Const", {"dtype": "int32", "value": np.arange(3, dtype=np.int32)}, 0)
    with contextlib.suppress(flexdelegate.Error):
        assert isinstance(flex_ops.decode(mutated(stored, edits)).op, str)


def test_a_loop_that_runs_itself_is_refused():
    model = Model.read(running_sum())
    _, cond, body = model.subgraphs
    body.add_op("WHILE", body.inputs, [Tensor() for _ in body.inputs], condSubgraphIndex=cond, bodySubgraphIndex=body)
    with pytest.raises(flexdelegate.Error, match="'loop_body' calls itself"):
        flexdelegate.Interpreter(model_content=model.to_bytes())


def nested(depth):
    graphs = []

    def step(graph, x, level):
        if level == depth:
            return flex(graph, "Neg", x)
        [y], callees = counted_loop(graph, const(1), [x], lambda body, i, x: [step(body, x, level + 1)], f"loop{level}")
        graphs.extend(callees)
        return y

    main = Subgraph("main")
    y = step(main, main.add_input("x", "float32", ()), 0)
    return finished(main, *graphs, y=y)


def test_deep_nesting_runs_up_to_the_limit_and_is_refused_past_it():
    run = flexdelegate.Interpreter(model_content=nested(limits.MAX_NESTING - 1)).get_signature_runner()
    assert run(x=np.array(2, np.float32))["y"] == -2
    with pytest.raises(flexdelegate.Error, match="MAX_NESTING"):
        flexdelegate.Interpreter(model_content=nested(limits.MAX_NESTING))


def greedy(kind):
    graph = Subgraph("main")
    x, huge = graph.add_input("x", "float32", ()), const([1 << 20, 1 << 20])
    if kind == "list":
        rows = flex(graph, "TensorListReserve", const([]), const(2**31 - 1), element_dtype="float32")
        return finished(graph, y=flex(graph, "TensorListStack", rows, const([]), element_dtype="float32"))
    if kind == "declared":
        return finished(
            graph, y=flex(graph, "Neg", builtin(graph, "FILL", huge, x, dtype="float32", shape=(1 << 20,) * 2))
        )
    return finished(graph, y=flex(graph, "Fill", huge, x if kind == "run" else const(1, "float32")))


@pytest.mark.parametrize("kind", ["list", "declared", "run", "folded"])
def test_a_huge_request_is_refused_under_a_cap_on_memory_and_time(kind):
    script = """
import resource, sys, numpy as np, flexdelegate
from tests.test_bad_models import greedy
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
try:
    flexdelegate.Interpreter(model_content=greedy(sys.argv[1])).get_signature_runner()(x=np.array(1, np.float32))
except flexdelegate.Error as error:
    print(error)
"""
    assert "limits.MAX_" in python(script, kind)


def test_a_loop_too_long_to_unroll_stays_a_loop():
    lowered = flexdelegate.lower(running_sum(), shapes={"x": [limits.MAX_UNROLLED_OPS, 3]})
    assert "WHILE" in lowered.after and not lowered.remaining
    x = np.ones((limits.MAX_UNROLLED_OPS, 3), np.float32)
    assert stock(lowered.content, None).get_signature_runner()(x=x)["y"][-1, 0] == len(x)


def test_a_node_with_too_few_inputs_is_refused_at_load():
    graph = Subgraph("main")
    y = flex(graph, "AddV2", *[graph.add_input("x", "float32", ())] * 2)
    graph.ops[0].inputs.pop()
    with pytest.raises(RuntimeError, match="1 inputs, but the op has 2"):
        delegated(finished(graph, y=y), None)


def test_folding_stops_when_it_has_made_too_much_in_all(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDED_BYTES", 40_000)
    graph = Subgraph("main")
    y = graph.add_input("x", "float32", (None,))
    for i in range(200):
        y = flex(graph, "Maximum", y, flex(graph, "Fill", const([10_000]), const(i, "float32")))
    lowered = flexdelegate.lower(finished(graph, y=y), target="gpu", shapes={"x": [10_000]})
    assert 10 * 40_000 < len(lowered.content) < 18 * 40_000
    assert (stock(lowered.content, None).get_signature_runner()(x=np.zeros(10_000, np.float32))["y"] == 199).all()
