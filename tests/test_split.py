"""Cutting off a front end that builtins cannot express."""

import dataclasses
import json

import numpy as np
import pytest

import flexdelegate
from flexdelegate.errors import UsageError
from flexdelegate.lowering.files.split import split
from subgraphs import Model, Signature, Subgraph
from tests import model_fixtures
from tests.graphs import builtin, const, counted_loop, finished, flex, one_op
from tests.oracle.models import stock
from tests.text_graphs import dense, find, string, table, with_text


def front_of(parts, key=None):
    return flexdelegate.Interpreter(model_content=parts.front.to_bytes()).get_signature_runner(key)


def described(parts):
    return [(new.name, new.dtype, new.shape) for new in parts.inputs]


@pytest.mark.parametrize("name", ["text_classifier", "tokenizer", "tfkeras_vectorizers"])
def test_the_two_parts_do_what_the_model_does(name, runtime):
    model = model_fixtures.load(name)
    original = Model.read(model.path)
    before = original.to_bytes()
    parts = split(original)
    assert original.to_bytes() == before
    assert all(new.shape is not None for new in parts.inputs)
    assert json.dumps([dataclasses.asdict(new) for new in parts.inputs])
    rest = flexdelegate.lower(parts.rest.to_bytes())
    assert not rest.remaining and not {"CALL_ONCE", "HASHTABLE"} & rest.after.keys()
    front = front_of(parts)
    calls = [call._replace(inputs=front(**call.inputs)) for call in model.calls]
    model.check(flexdelegate.Interpreter(model_content=rest.content, runtime=runtime), calls)


def test_the_vocabulary_file_and_the_steps_give_the_ids():
    model = model_fixtures.load("text_classifier")
    parts = split(Model.read(model.path))
    [new] = parts.inputs
    assert (new.signature, new.dtype, new.shape) == ("serving_default", "int64", [-1, 16])
    for words in "Lower the case", "white space", "vocabulary.txt", "default_value=1", "shape=[-1, 16]":
        assert words in " ".join(new.steps)
    lines = parts.files["vocabulary.txt"].split(b"\n")
    call = model.calls[1]
    for text, ids in zip(call.inputs["text"], call.outputs["tokens"]):
        words = [word.strip(b",.!?") for word in text.lower().split()]
        assert [lines.index(word) if word in lines else 1 for word in words if word][:16] == ids[ids > 0].tolist()


def test_audio_is_cut_after_the_decoder_and_other_inputs_pass(runtime):
    graph, wav = with_text(())
    audio, _ = flex(graph, "DecodeWav", wav, desired_channels=1, desired_samples=4)
    parts = split(Model.read(finished(graph, y=flex(graph, "Mul", audio, graph.add_input("gain")))))
    assert described(parts) == [("audio", "float32", [4, 1])]
    assert "desired_samples=4" in parts.inputs[0].steps[1]
    assert list(parts.front.signatures["run"].outputs) == list(parts.rest.signatures["run"].inputs) == ["audio", "gain"]
    rest = stock(flexdelegate.lower(parts.rest.to_bytes()).content, runtime).get_signature_runner()
    assert rest(audio=np.ones((4, 1), np.float32), gain=np.array(3, np.float32))["y"].tolist() == [[3]] * 4


def test_inputs_are_named_after_their_sources_and_a_signature_without_strings_stays():
    graph, other = Subgraph("main"), Subgraph("other")
    left, right = (flex(graph, "DecodePng", graph.add_input(name, "string"), channels=3) for name in ("left", "right"))
    graph.outputs = [flex(graph, "Maximum", left, right)]
    other.outputs = [flex(other, "Erf", other.add_input("x"))]
    parts = split(Model([graph, other], {"pair": Signature.of(graph), "other": Signature.of(other)}))
    assert described(parts) == [("left_image", "uint8", [-1, -1, 3]), ("right_image", "uint8", [-1, -1, 3])]
    assert list(parts.rest.signatures["other"].inputs) == ["x"]
    assert front_of(parts, "other")(x=np.float32(2)) == {"x": 2}


def test_a_loop_that_decodes_is_described():
    graph, png = with_text(())

    def step(body, i, file, _):
        return [file, flex(body, "DecodePng", file, channels=1)]

    [_, image], others = counted_loop(graph, const(1), [png, const([[[0]]], "uint8")], step)
    [new] = split(Model.read(finished(graph, *others, y=image))).inputs
    assert new.steps[1].startswith("In a loop: Decode the PNG file") and "channels=1" in new.steps[1]


def test_a_flex_table_gives_ids_of_known_rank_and_json_where_lines_will_not_do():
    graph, text = with_text([None, 1])
    handle, setup = table(graph, ["two\nlines", "é"], np.int64([3, 3]), "flex")
    parts = split(Model.read(finished(graph, setup, y=builtin(graph, "NEG", find(graph, handle, text)))))
    assert described(parts) == [("ids", "int64", [-1, 1])]
    assert json.loads(parts.files["vocabulary.json"]) == {"two\nlines": 3, "é": 3}
    assert [op.name for graph in parts.rest.subgraphs for op in graph.ops] == ["NEG"]


def test_weights_stay_out_of_the_front_end():
    graph, text = with_text()
    splits, points = flex(graph, "UnicodeDecode", text, input_encoding="UTF-8")
    scores = builtin(graph, "GATHER", const(np.arange(200), "float32"), points)
    parts = split(Model.read(finished(graph, y=dense(graph, scores, splits, 5))))
    assert described(parts) == [("row_splits", "int64", [-1]), ("code_points", "int32", [-1])]


def test_a_model_without_a_front_end_is_refused():
    graph = Subgraph("main")
    labels = finished(graph, y=builtin(graph, "GATHER", string(["a"]), graph.add_input("i", "int32")))
    for content in one_op("Erf"), labels, model_fixtures.load("train_conv").path:
        with pytest.raises(UsageError, match="--split is for"):
            split(Model.read(content))
