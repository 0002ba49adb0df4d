"""Text as bytes: Keras layers against TensorFlow's recorded results, and single ops against Python and RE2."""

import random
from functools import cache

import numpy as np
import pytest
import re2

import flexdelegate
from flexdelegate.errors import ModelError, UsageError
from flexdelegate.lowering.files.text_bytes import as_bytes, with_text_bytes
from subgraphs import Model
from tests import model_fixtures
from tests.graphs import builtin, const, counted_loop, finished, flex, one_op
from tests.oracle.models import INSTALLED_RUNTIMES, stock
from tests.text_graphs import dense, find, string, table, with_text

LAYERS = ["tfkeras_vectorizers", "keras3_vectorizers"]
WIDTH = 400


@cache
def lowered(source):
    result = flexdelegate.lower(source, text_bytes=True)
    assert not result.remaining
    return result.content


def tensors(content):
    return [x for graph in Model.read(content).subgraphs for x in graph.tensors()]


def with_bytes(calls, length=None):
    return [call._replace(inputs={"text": as_bytes(call.inputs["text"], length)}) for call in calls]


def run(content, texts, **others):
    return stock(lowered(content), INSTALLED_RUNTIMES[0]).get_signature_runner()(text=as_bytes(texts), **others)


def spelled(graph, x, texts):
    """What a vector of strings in the graph holds."""
    splits, points = flex(graph, "UnicodeDecode", x, input_encoding="UTF-8")
    rows = run(finished(graph, y=dense(graph, points, splits, WIDTH)), texts)["y"]
    return ["".join(map(chr, row[row > 0])) for row in rows]


def random_texts(parts, count=60):
    rng = random.Random(0)
    return ["", *("".join(rng.choices(parts, k=rng.randrange(14))) for _ in range(count))]


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_keras_layers_in_every_mode(name, runtime, xnnpack):
    model = model_fixtures.load(name)
    content = lowered(model.path)
    assert not {x.dtype for x in tensors(content)} & {"string", "resource"}
    model.check(stock(content, runtime, xnnpack), with_bytes(model.calls) + with_bytes(model.calls, 500))


def test_with_fixed_sizes_no_tensor_is_dynamic(runtime):
    model = model_fixtures.load("text_classifier")
    [call] = with_bytes([call for call in model.calls if len(call.inputs["text"]) == 2], 200)
    content = flexdelegate.lower(model.path, text_bytes=True, shapes={"text": [2, 200]}).content
    assert all(x.is_static for x in tensors(content))
    model.check(stock(content, runtime), [call])


def test_the_byte_axis_may_be_empty():
    graph, text = with_text()
    content = lowered(finished(graph, y=flex(graph, "StringLength", text)))
    found = stock(content, INSTALLED_RUNTIMES[0]).get_signature_runner()(text=np.zeros((2, 0), np.uint8))
    assert found["y"].tolist() == [0, 0]


@pytest.mark.parametrize("kind", ["builtin", "flex"])
def test_lookup_is_exact(kind):
    rng = random.Random(1)
    count = 50_000 if kind == "builtin" else 300
    words = list(dict.fromkeys("".join(rng.choices("abcdeé", k=rng.randint(1, 12))) for _ in range(3 * count)))
    known = [*words[:count], "", "long" * 500]
    ids = {word: 2**40 + i for i, word in enumerate(known)}
    graph, text = with_text()
    handle, setup = table(graph, known, np.int64(list(ids.values())), kind)
    content = finished(graph, setup, y=find(graph, handle, text))
    assert len(lowered(content)) < 1.5 * len(content) + 30_000
    for texts in [*words, ""], ["long" * 500, "long" * 499 + "lonG", "long" * 501, "long"]:
        assert run(content, texts)["y"].tolist() == [ids.get(text, -1) for text in texts]


def test_a_table_that_other_strings_are_looked_up_in_stays():
    graph, text = with_text()
    handle, setup = table(graph, ["a", "b"], np.int64([5, 6]))
    picked = builtin(graph, "GATHER", string(["b", "c"]), graph.add_input("i", "int32", [None]), shape=[None])
    content = finished(graph, setup, y=find(graph, handle, text), z=find(graph, handle, picked))
    found = run(content, ["a", "ab"], i=np.int32([1, 0]))
    assert (found["y"].tolist(), found["z"].tolist()) == ([5, -1], [-1, 6])


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [
        ("<br />", " "),
        ("[[:punct:]]", r" \0 "),
        ("([.¿é])", r"<\1"),
        (r"[^ a-z¿]", ""),
        (r"\pL+", "w"),
        (r"<[^>]+>|[[:punct:]]", " "),
        (r"<.*?>", "😀"),
        (r"(?i)ab?a|\d{2,3}", "#"),
        (r"^a+|\s+$|\bb\B", "_"),
        (r"(?:a|ab)(?:1|b1)?\S*\.", r"\0|"),
    ],
)
def test_replacements_are_those_of_re2(pattern, rewrite):
    texts = random_texts(["a", "a", "b", "A", "1", "12", " ", "\n", "<", ">", "<br />", ".", "¿", "é", "語", "😀"])
    graph, text = with_text()
    replaced = flex(graph, "StaticRegexReplace", text, pattern=pattern, rewrite=rewrite)

    def replacement(match):
        return rewrite.replace(r"\0", match[0]).replace(r"\1", match[0])

    assert spelled(graph, replaced, texts) == [re2.sub(pattern, replacement, text) for text in texts]


def test_strip_upper_and_join():
    texts = random_texts(["a", "é", " ", "\v", "\t"])
    graph, text = with_text()
    stripped = flex(graph, "StringStrip", flex(graph, "StringUpper", text))
    joined = flex(graph, "StringJoin", [string("[start]"), stripped, text], separator="+")
    assert spelled(graph, joined, texts) == [f"[start]+{t.encode().upper().strip().decode()}+{t}" for t in texts]


@pytest.mark.parametrize("separator", ["", ",", "aa"])
def test_split(separator):
    texts = random_texts(["a", "é", " ", ",", "\r"])
    graph, text = with_text()
    _, tokens, _ = flex(graph, "StringSplitV2", text, string(separator))
    assert spelled(graph, tokens, texts) == [token for text in texts for token in text.split(separator or None)]


def test_ragged_words_and_ranges_become_dense():
    texts = random_texts(["a", "é", " ", " "])
    graph, text = with_text()
    indices, tokens, shape = flex(graph, "StringSplitV2", text, string(""))
    partitions = [builtin(graph, "GATHER", shape, const(0)), builtin(graph, "GATHER", indices, const(0), axis=1)]
    kinds = ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]
    wanted = const([-1, 2], "int64")
    words = flex(graph, "RaggedTensorToTensor", wanted, tokens, string(""), partitions, row_partition_types=kinds)
    assert spelled(graph, words, texts) == [word for text in texts for word in [*text.split(), "", ""][:2]]

    graph, text = with_text()
    splits, values = flex(graph, "RaggedRange", const([1, 5]), flex(graph, "StringLength", text), const(1))
    assert run(finished(graph, y=dense(graph, values, splits, 3)), ["abc", "a"])["y"].tolist() == [[1, 2, 0], [0] * 3]


def test_picking_comparing_and_measuring():
    graph, text = with_text([None, 2])
    column = builtin(graph, "GATHER", text, const(1), axis=1)
    is_yes = builtin(graph, "EQUAL", column, string("yés"), dtype="bool")
    content = finished(graph, y=is_yes, n=flex(graph, "StringLength", column, unit="UTF8_CHAR"))
    found = run(content, [["yés", "no"], ["", "yés"], ["a", "yés!"]])
    assert (found["y"].tolist(), found["n"].tolist()) == ([False, True, False], [2, 3, 4])


def test_text_goes_through_a_loop():
    graph, text = with_text()

    def step(body, i, x):
        return [flex(body, "StaticRegexReplace", x, pattern="a", rewrite="aa")]

    [doubled], others = counted_loop(graph, const(3), [text], step)
    content = finished(graph, *others, y=flex(graph, "StringLength", doubled))
    assert run(content, ["ab", "", "aa"])["y"].tolist() == [9, 0, 16]


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("StringToHashBucketFast", {"num_buckets": 4}, "StringToHashBucketFast cannot work on bytes.*--split"),
        ("StringLower", {"encoding": "utf-8"}, "StringLower.*ASCII"),
        ("StaticRegexReplace", {"pattern": "a*", "rewrite": "b"}, "can match no character"),
        ("StaticRegexReplace", {"pattern": "(ab)+", "rewrite": ""}, "repeats a group"),
        ("StaticRegexReplace", {"pattern": "(a)b", "rewrite": r"\1"}, "its rewrite"),
        ("StaticRegexReplace", {"pattern": "a", "rewrite": "", "replace_global": False}, "replace_global"),
        ("StringLower", {}, "an output is a string"),
    ],
)
def test_what_bytes_cannot_do_is_named(op, attrs, message):
    with pytest.raises(ModelError, match=message):
        with_text_bytes(Model.read(one_op(op, "string", **attrs)))


def test_a_model_needs_a_string_input():
    with pytest.raises(UsageError, match="has none"):
        with_text_bytes(Model.read(one_op("Erf")))


def test_as_bytes():
    assert as_bytes(np.array([["é"], [""]]), 3).tolist() == [[[0xC3, 0xA9, 0]], [[0, 0, 0]]]
    assert as_bytes(np.array(b"")).tolist() == [0]
    for texts, message in (["a\0b"], "NUL"), (["four"], "4 bytes, and there is room for 3"), ([1], "not int"):
        with pytest.raises(UsageError, match=message):
            as_bytes(np.array(texts), 3)
