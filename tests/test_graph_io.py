"""Reading GraphDefs."""

import io
import zipfile

import pytest

import subgraphs
from flexdelegate import Session, errors, load_graph_def, protos
from flexdelegate.eager.graphs.reading import default_outputs, placeholders
from flexdelegate.models.text_protos import parse_text
from flexdelegate.protos.dtypes import DType
from tests.graph_defs import GRAPHS, graph_of, node, recorded_runs

TEXT = (GRAPHS / "scaled_sum.pbtxt").read_bytes()
BINARY = (GRAPHS / "keras3_dense.pb").read_bytes()


def keras_archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", "{}")
    return buffer.getvalue()


def test_text_and_binary_forms_are_one_graph():
    graph = load_graph_def(GRAPHS / "annotated.pbtxt")
    assert graph == load_graph_def(str(GRAPHS / "annotated.pb"))
    assert len(graph.library.function) == 3
    assert graph.debug_info.files == ["model.py"]


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + TEXT,
        TEXT.replace(b"\n", b"\r\n"),
        b"# \xc3\xa9\r" + TEXT.replace(b"\n", b"\r"),
        b"\n\n" + TEXT,
    ],
    ids=["byte-order mark", "CRLF", "CR", "blank lines"],
)
def test_text_may_come_as_editors_save_it(tmp_path, text):
    (path := tmp_path / "graph.pb").write_bytes(text)
    assert load_graph_def(path) == parse_text(path, protos.GraphDef()) == load_graph_def(TEXT)


BAD_FILES = {
    "empty": b"",
    "holds no nodes": b"# nothing\n",
    "cut short": BINARY[: len(BINARY) // 2],
    "line ends": BINARY.replace(b"\n", b"\r\n"),
    "copied as text": BINARY.replace(b"\n", b"\r"),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML page": b"<!DOCTYPE html>\n<html></html>",
    "Keras archive": keras_archive(),
    "part of a SavedModel": b"\x08\x01\x12\x04\x12\x02\x22\x00",
    "TFLite model": subgraphs.Model([subgraphs.build_add("main")]).to_bytes(),
    'line 3: .*no field named "po"': TEXT.replace(b"  op:", b"  po:", 1),
    r"line \d+: Expected": TEXT[: TEXT.index(b"dim {") + 5],
    "line 1 is not UTF-8": TEXT.decode().encode("utf-16"),
    "reads 'gone', which does not exist": graph_of(node("y", "Neg", "gone")).SerializeToString(),
    "node number 1 has no name or no op": b'node { name: "x" }',
    "recursion": b"node { " + b"attr { value { func { " * 2000,
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(tmp_path, cause):
    (path := tmp_path / "graph.pb").write_bytes(BAD_FILES[cause])
    with pytest.raises(errors.ModelError, match=f"graph.pb is not a GraphDef: .*{cause}"):
        load_graph_def(path)


def test_a_folder_or_a_missing_file_is_named(tmp_path):
    with pytest.raises(errors.ModelError, match="folder"):
        load_graph_def(tmp_path)
    with pytest.raises(errors.ModelError, match=r"cannot read .*gone.pb"):
        load_graph_def(tmp_path / "gone.pb")


def test_a_syntax_error_in_any_text_message_names_the_file_and_line(tmp_path):
    (path := tmp_path / "function.pbtxt").write_text('signature {\n  name "f"\n}\n')
    with pytest.raises(errors.ModelError, match=r"function.pbtxt is not a FunctionDef in text format: line 2"):
        parse_text(path, protos.FunctionDef())


def test_placeholders_have_a_dtype_and_a_shape():
    assert placeholders(load_graph_def(TEXT)) == [
        ("input", DType.FLOAT32, (-1, 10), False),
        ("scale", DType.FLOAT32, (), False),
    ]


def test_in_the_oldest_graphs_a_scalar_placeholder_takes_any_shape():
    graph = graph_of(node("x", "Placeholder", shape=()))
    graph.versions.producer = 21
    assert Session(graph).run("x", {"x": [1, 2]}).tolist() == [1, 2]


@pytest.mark.parametrize("file", ["scaled_sum.pbtxt", "keras2_conv.pb", "keras3_lstm_lowered.pb", "v1_control_flow.pb"])
def test_default_outputs_are_those_that_the_author_meant(file):
    outputs = default_outputs(load_graph_def(GRAPHS / file))
    assert [f"{name}:0" for name in outputs] == list(recorded_runs()[file][0]["fetch"])
