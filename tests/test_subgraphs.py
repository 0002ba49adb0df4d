import io
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import subgraphs
from subgraphs import Model, Signature, Subgraph, Tensor, writer
from tests.graphs import ROOT, builtin, const, finished, python, running_sum
from tests.oracle.models import stock

MODELS = sorted((ROOT / "fixtures" / "models").glob("*.tflite"))


def described(content):
    """A model as the schema's own object API reads it, with references followed so that numbering does not count."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)

    def plain(value):
        if isinstance(value, np.ndarray):
            return value.tolist() or None
        if isinstance(value, list):
            return [plain(item) for item in value] or None
        if hasattr(value, "__dict__"):
            fields = {key: plain(item) for key, item in vars(value).items()}
            if "buffer" in fields:
                fields["buffer"] = plain(model.buffers[value.buffer].data)
            if "opcodeIndex" in fields:
                fields["opcodeIndex"] = plain(model.operatorCodes[value.opcodeIndex])
                fields["builtinOptionsType"] = None  # An empty table of options is the same as none.
            if "hasRank" in fields:
                fields["hasRank"] = value.hasRank or fields["shape"] or fields.get("buffer")
            return {key: item for key, item in fields.items() if item} or None
        return value

    return plain([model.subgraphs, model.signatureDefs, model.metadata, model.description])


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_round_trip_keeps_a_converted_model(path):
    assert described(Model.read(path).to_bytes()) == described(path.read_bytes())


@pytest.mark.parametrize(
    ("build", "want"), [(subgraphs.build_add, [[4, 5], [5, 6]]), (subgraphs.build_mul, [[3, 4], [6, 8]])]
)
def test_ready_made_subgraphs_broadcast(runtime, build, want):
    graph = build("f")
    run = stock(Model([graph], {"f": Signature.of(graph)}).to_bytes(), runtime).get_signature_runner()
    result = run(a=np.array([[1], [2]], np.int32), b=np.array([3, 4], np.int32))["result"]
    assert (result.dtype, result.tolist()) == (np.int32, want)


def test_weights_are_views_of_the_file_and_shared_ones_are_written_once():
    graph = Subgraph("main")
    weights = const(np.arange(10_000), "float32")
    twin = Tensor("twin", "float32", weights.shape, weights.data)
    content = finished(graph, y=builtin(graph, "ADD", weights, twin))
    assert len(content) < 41_000
    read = Model.read(content).subgraphs[0].ops[0].inputs[0].array()
    assert np.shares_memory(read, np.frombuffer(content, np.uint8))
    assert (read.ctypes.data - np.frombuffer(content, np.uint8).ctypes.data) % 16 == 0


def test_appended_zip_and_metadata_survive_an_edit(runtime):
    archive = io.BytesIO(running_sum())
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as files:
        files.writestr("labels.txt", "cat\ndog\n")
    model = Model.read(archive.getvalue())
    model.metadata["note"] = b"x" * 1001
    content = model.to_bytes()
    with zipfile.ZipFile(io.BytesIO(content)) as files:
        assert files.read("labels.txt") == b"cat\ndog\n"
        directory = files.start_dir
    # Readers on phones take the offsets as they stand, counted from the start of the whole file.
    assert int.from_bytes(content[-6:-2], "little") == directory
    assert Model.read(content).metadata["note"] == b"x" * 1001
    assert stock(content, runtime).get_signature_list() == {"run": {"inputs": ["x"], "outputs": ["y"]}}


def test_weights_past_the_flatbuffer_limit_follow_it(runtime, monkeypatch):
    monkeypatch.setattr(writer, "MAX_INLINE_BYTES", 8)
    graph = Subgraph("main")
    total = builtin(graph, "ADD", graph.add_input("x", "int32", (3,)), const([1, 2, 3]), shape=(3,))
    content = finished(graph, y=builtin(graph, "MUL", total, const([2, 3, 4]), shape=(3,)))
    assert "buffer_location" in Model.read(content).metadata
    monkeypatch.undo()
    for form in content, Model.read(content).to_bytes():
        assert stock(form, runtime).get_signature_runner()(x=np.ones(3, np.int32))["y"].tolist() == [4, 9, 16]


def test_positions_of_control_dependencies_are_dropped_once_ops_move():
    model = Model.read(running_sum())
    model.metadata["model_control_dependencies"] = b"\1\0"
    assert "model_control_dependencies" in Model.read(model.to_bytes()).metadata
    builtin(model.subgraphs[0], "ABS", const(1.0, "float32"))
    assert "model_control_dependencies" not in Model.read(model.to_bytes()).metadata


def test_an_op_from_a_newer_schema_is_refused():
    model = schema.ModelT.InitFromPackedBuf(running_sum(), 0)
    model.operatorCodes[0].builtinCode = 9999
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    with pytest.raises(subgraphs.FormatError, match="builtin op 9999"):
        Model.read(bytes(builder.Output()))


def test_a_misspelt_op_or_option_is_named():
    for name, options, message in [
        ("PLUS", {}, "PLUS is not a builtin"),
        ("ADD", {"axis": 1}, "ADD has no option axis"),
    ]:
        graph = Subgraph("main")
        with pytest.raises(ValueError, match=message):
            finished(graph, y=builtin(graph, name, const(1), const(2), **options))


def test_it_does_not_import_flexdelegate():
    script = "import sys, subgraphs; subgraphs.Model.read(subgraphs.Model([subgraphs.build_add()]).to_bytes())"
    assert python(f"{script}; print('flexdelegate' in sys.modules)") == "False\n"
