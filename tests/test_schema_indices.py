"""Every field of the schema that holds a position still means the same after a rewrite."""

import inspect
import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated

import flexdelegate
from subgraphs import FormatError, Model, Subgraph, Tensor, schema
from tests.graphs import builtin, const, finished, flex, running_sum
from tests.oracle.models import stock

TABLES = [name[:-1] for name, value in vars(generated).items() if name.endswith("T") and isinstance(value, type)]


@pytest.mark.parametrize("table", TABLES)
def test_someone_has_looked_at_every_field(table):
    listed = [slot.partition(":")[0] for slot in schema.slots(table)]
    for field in vars(schema.object_class(table)()):
        adder = inspect.getsource(getattr(generated, f"{table}Add{field[0].upper()}{field[1:]}"))
        slot = int(re.search(r"Slot\((\d+),", adder)[1])
        assert listed[slot : slot + 1] == [field], "if it holds a position, follow it; then add it to fields.txt"


def test_a_field_that_no_one_has_looked_at_stops_a_rewrite_but_not_a_plain_model(monkeypatch):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (1, 2))
    plain = finished(graph, y=builtin(graph, "SOFTMAX", x, beta=2.0))
    with_flex = finished(graph, z=flex(graph, "Erf", x))
    monkeypatch.setitem(schema._reviewed(), "SoftmaxOptions", [])
    with pytest.raises(FormatError, match="SoftmaxOptions has a field that is unknown"):
        Model.read(plain)
    with pytest.raises(flexdelegate.Error, match="newer schema"):
        flexdelegate.Interpreter(model_content=with_flex)
    assert (
        flexdelegate.Interpreter(model_content=plain).get_signature_runner()(x=np.ones((1, 2), "f"))["y"][0, 0] == 0.5
    )


@pytest.mark.parametrize("name", schema.POSITIONAL_METADATA)
def test_metadata_that_counts_positions_does_not_outlive_them(name):
    model = Model.read(running_sum())
    model.metadata |= {name: bytes(12), "note": b"kept"}
    assert name in Model.read(model.to_bytes()).metadata
    kept = Model.read(flexdelegate.lower(model.to_bytes()).content).metadata
    assert name not in kept and kept["note"] == b"kept"


@pytest.mark.parametrize("name", schema.BUFFER_METADATA)
def test_metadata_that_names_buffers_is_refused(name):
    model = Model.read(running_sum())
    model.metadata[name] = bytes(12)
    with pytest.raises(flexdelegate.Error, match=name):
        flexdelegate.lower(model.to_bytes())


def every_form(content):
    yield flexdelegate.Interpreter(model_content=content).get_signature_runner()
    yield stock(flexdelegate.lower(content).content, None).get_signature_runner()


@pytest.mark.skipif(not hasattr(generated, "BlockwiseQuantizationT"), reason="this runtime is too old")
def test_blockwise_scales_stay_with_their_weights():
    random, graph = np.random.default_rng(0), Subgraph("main")
    values, scales = random.integers(-8, 8, (16, 64)), random.integers(1, 5, (16, 2)) / 8
    nibbles = (values & 15).astype(np.uint8).reshape(-1, 2)
    weights = Tensor("weights", "int4", values.shape, (nibbles[:, 0] | nibbles[:, 1] << 4).data)
    weights.quantization = generated.QuantizationParametersT()
    weights.quantization.detailsType = generated.QuantizationDetails.BlockwiseQuantization
    details = weights.quantization.details = generated.BlockwiseQuantizationT()
    details.scales, details.zeroPoints, details.blockSize = const(scales, "float16"), None, 32
    negated = flex(graph, "Neg", graph.add_input("x", "float32", (None, 64)))
    negated.shape = (None, 64)
    content = finished(graph, y=builtin(graph, "FULLY_CONNECTED", negated, weights, None, shape=(None, 16)))
    for run in every_form(content):
        got = run(x=np.eye(64, dtype=np.float32))["y"]
        np.testing.assert_allclose(got, -(values * scales.repeat(32, 1)).T, 0.02, 0.02)


@pytest.mark.skipif("STABLEHLO_CASE" not in schema.OP_NUMBERS, reason="this runtime is too old")
def test_each_branch_of_a_case_stays_in_its_place():
    branches = [Subgraph(f"branch{i}") for i in range(3)]
    for branch, op in zip(branches, ["Neg", "Square", "Abs"]):
        branch.outputs = [flex(branch, op, branch.add_input("", "float32", (2,)))]
        branch.outputs[0].shape = (2,)
    graph = Subgraph("main")
    inputs = graph.add_input("which", "int32", ()), graph.add_input("x", "float32", (2,))
    y = builtin(graph, "STABLEHLO_CASE", *inputs, dtype="float32", shape=(2,), branchSubgraphIndices=branches)
    for run in every_form(finished(graph, Subgraph("unread"), *branches[::-1], y=y)):
        got = [run(which=np.array(i, np.int32), x=np.float32([-2, 3]))["y"].tolist() for i in range(3)]
        assert got == [[2, -3], [4, 9], [2, 3]]
