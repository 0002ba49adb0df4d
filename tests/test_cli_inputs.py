"""Inputs as people have them."""

import json

import numpy as np
import pytest

from flexdelegate.errors import Error
from flexdelegate.tools.inputs import InputOptions, Inputs
from flexdelegate.tools.models import load
from subgraphs import Subgraph
from tests.commands import invoke, saved
from tests.graphs import builtin, finished, flex, one_op

TABLE = [[0.5, -1234.5, 3], [4, 0.001, 6.25]]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, shape=(None, None), dtype="float32", name="x.csv", **options):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    model = load(one_op("Identity", dtype, shape))
    return Inputs(model, InputOptions(files={"x": name}, **options)).draw()["x"]


@pytest.mark.parametrize(
    "content",
    [
        "0.5,-1234.5,3\n4,1e-3,6.25",
        "\ufeff0.5,-1234.5,3\r\n4,1.00E-03,6.25\r\n,,\r\n",
        "0.5, -1234.5, 3,\r4, .001, +6.25,\r",
        "sep=;\r\n0,5;-1234,5;3\r\n4;0,001;6,25\r\n",
        "0,5;\u22121.234,5;3\n4;0,001;6,25\n",
        "0,5;-1\u202f234,5;3\n4;0,001;6,25\n",
        '"0.5","-1,234.5","3"\n"4","0.001","6.25"\n',
        '"0,5","-1234,5",3\n4,"0,001","6,25"\n',
        "Readings; run 2,,\n\nx,y,z\n0.5,-1234.5,3\n\n4,0.001,6.25\n",
        "Höhe;b;c\n0,5;-1234,5;3\n4;0,001;6,25\n".encode("cp1252"),
        "x\ty\tz\r\n0.5\t-1234.5\t3\r\n4\t0.001\t6.25\r\n".encode("utf-16"),
        ",0,1,2\n0,0.5,-1234.5,3\n1,4,0.001,6.25\n",
        ",x,y,z\n,0.5,-1234.5,3\n,4,0.001,6.25\n",
        "# 3 columns\n5.0e-01  -1.2345e+03 3\n4 1e-03 6.25\n",
    ],
)
def test_a_table_as_spreadsheets_save_it(content):
    assert np.array_equal(read(content), np.float32(TABLE))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3\n4,,6\n", "line 2, value 2: it is empty"),
        ("1,2,3\n4,5\n", "line 2, value 3: it is empty"),
        (",2,5\n4,5,6\n", "line 1, value 1: it is empty"),
        ("a,b,c\n1,2,\n4,5,\n", "line 2, value 3: it is empty"),
        ("#N/A\n1\n", "line 1, value 1: '#N/A' is not a number"),
        ("a,b\n1.5,2\nTotal,2\n", "line 3, value 1: 'Total' is not a number"),
        ("1.5,20%\n", "'20%' is not a number"),
        ("1;1.234\n", "line 1, value 2: '1.234' may be 1.234 or 1234"),
        ('1,"1,234"\n', "may be 1234 or 1.234"),
        ("0,5\n1,25\n", "two numbers, or one with a decimal comma"),
        ("0,1,2\n0.5,0.25,3\n", "may number the columns"),
        ("a,b\n", "holds no numbers"),
        ("", "holds no numbers"),
    ],
)
def test_a_table_that_is_unclear_names_the_cause(content, message):
    with pytest.raises(Error, match=message):
        read(content)


@pytest.mark.parametrize(
    ("table", "declared", "shape"),
    [
        ((1, 1), (), ()),
        ((1, 4), (None,), (4,)),
        ((4, 1), (None,), (4,)),
        ((4, 1), (1, 4), (1, 4)),
        ((5, 4), (1, 4), (5, 4)),
        ((5, 4), (None, None, 4), (1, 5, 4)),
        ((5, 4), (1, 5, 4, 1), (1, 5, 4, 1)),
        ((3, 20), (None, 5, 4, 1), (3, 5, 4, 1)),
        ((5, 4), None, (5, 4)),
        ((4, 5), (1, 5, 4), None),
        ((5, 8), (None, None, 4), None),
    ],
)
def test_a_table_takes_the_shape_of_the_input(table, declared, shape):
    values = np.arange(np.prod(table)) + 0.5
    content = "\n".join(",".join(map(str, row)) for row in values.reshape(table))
    if shape is None:
        with pytest.raises(Error, match="do not fit input 'x'"):
            read(content, declared)
    else:
        assert np.array_equal(read(content, declared), values.reshape(shape))


def test_the_input_settles_what_a_table_leaves_open():
    assert read("0,5\n1,25\n", (None,)).tolist() == [0.5, 1.25]
    assert read("0,5\n1,25\n2,0", (None, 2)).tolist() == [[0, 5], [1, 25], [2, 0]]
    assert read("0,5\n1,25\n", shapes={"x": (1, 2)}).tolist() == [[0.5, 1.25]]
    assert read(f"{2**62 + 1},2\n", dtype="int64").tolist() == [[2**62 + 1, 2]]
    assert read("TRUE;FALSE", dtype="bool", name="X.CSV").tolist() == [[True, False]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("value", [TABLE, {"x": TABLE}])
def test_json_as_windows_saves_it(value, encoding):
    content = json.dumps(value, indent=1).replace("\n", "\r\n").encode(encoding)
    assert np.array_equal(read(content, name="x.json"), np.float32(TABLE))


@pytest.mark.parametrize(
    ("content", "message"),
    [("[[1,]]", "x.json is not JSON"), ("[[1,null]]", "not null"), ("[[1],[2,3]]", "unequal"), ('"1"', "cannot hold")],
)
def test_bad_json_names_the_cause(content, message):
    with pytest.raises(Error, match=message):
        read(content, name="x.json")


@pytest.fixture
def pair(tmp_path):
    graph = Subgraph("main")
    a, b = (graph.add_input(name, "float32", (None,)) for name in "ab")
    return saved(tmp_path, finished(graph, y=builtin(graph, "SUB", flex(graph, "Abs", a), b)))


def first_values(*args):
    return invoke("run", *args, "--json").json["outputs"][0]["first_values"]


def test_a_feed_gives_several_inputs(pair, tmp_path):
    np.savez("lr=1.npz", a=[5, 6], b=[1, 3])
    saved(tmp_path, b'{"a": [5, 6], "b": [1, 3]}', "feed.json")
    assert first_values(pair, "--input", "lr=1.npz", "-o", "call.npz") == [4, 3]
    assert first_values(pair, "--input", "call.npz") == first_values(pair, "--input", "feed.json") == [4, 3]
    assert first_values(pair, "--input", "call.npz", "--value", "b=[0,0]") == [5, 6]
    assert first_values(pair, "--input", "a=call.npz", "--input", "b=feed.json") == [4, 3]
    assert invoke("lower", pair, "-o", "out", "--input", "call.npz", "--json").json["checks"][0]["status"] == "same"


def test_a_feed_that_does_not_fit_is_refused(pair):
    np.savez("typo.npz", a=[5], B=[1])
    np.savez("nameless.npz", [5])
    for command in ["run", pair], ["lower", pair, "-o", "out"]:
        assert "no input 'B', which typo.npz holds" in invoke(*command, "--input", "typo.npz", status=2).error
        assert "pass NAME=nameless.npz" in invoke(*command, "--input", "nameless.npz", status=2).error


def test_the_only_input_needs_no_name(tmp_path):
    assert first_values(saved(tmp_path, one_op("Neg")), "--input", saved(tmp_path, b"1.5\n2\n", "x.csv")) == [-1.5, -2]


def text_value(text, shape):
    return Inputs(load(one_op("Identity", "string", shape)), InputOptions(values={"x": text})).draw()["x"].tolist()


@pytest.mark.parametrize(
    ("text", "shape", "want"),
    [
        ('["a","é"]', (None,), [b"a", "é".encode()]),
        ('["a","b"]', (None, 1), [[b"a"], [b"b"]]),
        ('[["a","b"]]', (None, None), [[b"a", b"b"]]),
        ('["a","b"]', (), b'["a","b"]'),
        ('["[\\"a\\"]"]', (None,), [b'["a"]']),
        ("[CLS] yes, no [SEP]", (None,), [b"[CLS] yes, no [SEP]"]),
        ("[MASK]", (1, 1), [[b"[MASK]"]]),
        ("12", (None,), [b"12"]),
    ],
)
def test_text_is_a_list_where_the_rank_says_so(text, shape, want):
    assert text_value(text, shape) == want


@pytest.mark.parametrize("text", ["[a,b]", "['a','b']", '["a","b"', '["a",1]', '[["a"],["b","c"]]', '[["a"]]'])
def test_a_list_that_does_not_serve_is_never_one_string(text):
    with pytest.raises(Error, match=r"looks like a list|does not fit"):
        text_value(text, (None,))
