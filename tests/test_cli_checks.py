"""The verdicts of `lower` and `verify`: tolerances, other sizes, and crashes."""

import dataclasses
import os

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import QuantizationParametersT

import flexdelegate
from flexdelegate import limits
from flexdelegate.errors import LimitError
from flexdelegate.tools import checked_lowering
from flexdelegate.tools.equivalence import compare_signatures
from flexdelegate.tools.hosts import Host
from flexdelegate.tools.inputs import InputOptions
from flexdelegate.tools.models import TfliteFile
from flexdelegate.tools.verification import verify
from subgraphs import Model, Subgraph, Tensor
from tests.commands import MODELS, erf_plus, invoke, saved, unknown_op
from tests.graphs import builtin, const, counter, finished, flex, one_op


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lowers_to(monkeypatch, content):
    """Stand in for a faulty rule."""

    def lower(*args, **options):
        return dataclasses.replace(flexdelegate.lower(*args, **options), content=content, remaining=[])

    monkeypatch.setattr(checked_lowering, "lower", lower)


@pytest.mark.parametrize(
    ("original", "result", "reason"),
    [
        (erf_plus(0), erf_plus(0.01), "y: off by up to 0.01,"),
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
    assert "own output is random" in invoke("verify", model, status=1).out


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


def checked(original, result, seed=0):
    [check] = compare_signatures(TfliteFile(original), TfliteFile(result), InputOptions(seed=seed), None, Host())
    return check


def test_both_commands_use_and_show_one_tolerance(tmp_path):
    model = saved(tmp_path, erf_plus(100))
    [lowered] = invoke("lower", model, "-o", "out", "--json").json["checks"]
    [verified] = invoke("verify", "out", "--against", model, "--json").json["checks"]
    first, second = (check["outputs"][0]["tolerance"] for check in (lowered, verified))
    assert first == second | {"absolute": pytest.approx(second["absolute"], rel=0.01)}
    for args in ["lower", model, "-o", "out"], ["verify", model]:
        assert "0.0011 + 0.001% (float32)" in invoke(*args).out
    assert "0.5 (given)" in invoke("verify", model, "--threshold", 0.5).out


@pytest.mark.parametrize("size", [0, 100])
def test_a_hundredth_is_too_much_for_a_float_model(size):
    assert checked(erf_plus(size), erf_plus(size + 0.01)).status == "differs"
    assert not verify(erf_plus(size + 0.01), against=erf_plus(size)).ok


def int8_weights(random, rows, columns, scale):
    weights = const(random.integers(-127, 128, (rows, columns)), "int8")
    weights.quantization = QuantizationParametersT()
    weights.quantization.scale, weights.quantization.zeroPoint = [scale], [0]
    return weights


def hybrid_network(source, gain=1.0, flipped_layer=None):
    """Each layer rounds its input to 8 bits, and the rest magnify that. A gain near 1 tips some of the roundings."""
    graph, random = Subgraph("main"), np.random.default_rng(0)
    if source == "floats":
        x = graph.add_input("x", "float32", (8, 64))
    else:
        table = const(random.normal(size=(9, 64)), "float32")
        x = builtin(graph, "GATHER", table, graph.add_input("x", "int32", (8,)), shape=(8, 64))
    x = builtin(graph, "MUL", x, const(np.linspace(1, gain, 64), "float32"), shape=(8, 64))
    for layer in range(12):
        weights = int8_weights(random, 64, 64, 0.004)
        if layer == flipped_layer:
            weights.data = Tensor.constant(np.vstack([-weights.array()[:4], weights.array()[4:]])).data
        x = builtin(graph, "FULLY_CONNECTED", x, weights, None, shape=(8, 64), asymmetricQuantizeInputs=True)
        x = builtin(graph, "TANH", x, shape=(8, 64))
    return finished(graph, y=x)


@pytest.mark.parametrize("source", ["floats", "ids"])
def test_a_quantized_model_may_round_otherwise_but_not_be_wrong(source):
    original, rounded, wrong = (
        hybrid_network(source),
        hybrid_network(source, gain=1.0002),
        hybrid_network(source, flipped_layer=5),
    )
    for seed in range(3):
        check = checked(original, rounded, seed)
        assert check.status == "same" and "a nudge moves it" in check.outputs[0].tolerance.basis
        assert checked(original, wrong, seed).status == "differs"
    assert verify(rounded, against=original).ok and not verify(wrong, against=original).ok
    assert not verify(rounded, against=original, threshold=1e-3).ok


def test_an_output_that_is_all_noise_is_never_called_the_same():
    def chaotic(factor):
        graph = Subgraph("main")
        large = builtin(graph, "MUL", graph.add_input("x", "float32", (None, 50)), const(factor, "float32"))
        return finished(graph, y=builtin(graph, "SIN", large))

    check = checked(chaotic(1e7), chaotic(2e7))
    assert (check.status, check.reason) == ("not checked", "the original's y is unsteady")
    assert not verify(chaotic(2e7), against=chaotic(1e7)).ok


def test_float16_weights_widen_the_tolerance_only_against_other_weights():
    def scaled(dtype, offset=0):
        graph = Subgraph("main")
        weights = const(np.linspace(1, 2, 50) + offset, dtype)
        if dtype == "float16":
            weights = builtin(graph, "DEQUANTIZE", weights, dtype="float32", shape=(50,))
        return finished(graph, y=builtin(graph, "MUL", graph.add_input("x", "float32", (None, 50)), weights))

    assert verify(scaled("float16"), against=scaled("float32")).ok
    assert not verify(scaled("float16", 0.01), against=scaled("float32")).ok
    assert not verify(scaled("float16", 0.001), against=scaled("float16")).ok


def negated(then=None, stateful=False):
    """y = -x, declared as [1, 4], and then an op that changes nothing at that size. Or the sum of all such so far."""
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (1, 4))
    y = builtin(graph, "NEG", x)
    changed = y
    if then == "first row":
        changed = builtin(graph, "SLICE", y, const([0, 0]), const([1, -1]))
    elif then == "mixed rows":
        changed = builtin(graph, "REVERSE_V2", y, const([0]))
    elif then == "first columns":
        changed = builtin(graph, "GATHER", y, const([0, 1, 2, 3]), axis=1)
    elif then == "reshape":
        changed = builtin(graph, "RESHAPE", y, const([1, 4]))
    if not stateful:
        return finished(graph, y=changed)
    init = Subgraph("init")
    graph.add_op("CALL_ONCE", [], [], initSubgraphIndex=init)
    first, total = (flex(g, "VarHandleOp", dtype="float32", shape=(), shared_name="total") for g in (init, graph))
    flex(init, "AssignVariableOp", first, const(0, "float32"))
    before = flex(graph, "ReadVariableOp", total, dtype="float32")
    flex(graph, "AssignAddVariableOp", total, builtin(graph, "SUM", changed, const([0, 1]), shape=()))
    return finished(graph, init, y=before)


@pytest.mark.parametrize(
    ("then", "stateful", "status", "others"),
    [
        (None, False, "same", ["same", "same"]),
        ("reshape", False, "same", ["refused", "refused"]),
        ("first row", False, "differs", ["differs"]),
        ("mixed rows", False, "differs", ["differs"]),
        ("first columns", False, "differs", ["same", "differs"]),
        (None, True, "same", ["same", "same"]),
        ("reshape", True, "same", ["refused", "refused"]),
        ("first row", True, "differs", ["differs"]),
    ],
)
def test_at_another_size_a_result_is_right_or_fails(then, stateful, status, others):
    check = checked(negated(None, stateful), negated(then, stateful))
    assert (check.status, [other.status for other in check.other_sizes]) == (status, others)


def test_a_size_that_the_original_refuses_is_not_judged():
    check = checked(negated("reshape"), negated("first row"))
    assert (check.status, check.other_sizes) == ("same", [])


def test_lower_varies_the_sizes_that_shape_fixed(tmp_path, monkeypatch):
    lowers_to(monkeypatch, negated("first row"))
    model = saved(tmp_path, one_op("Neg", shape=(None, 4)))
    done = invoke("lower", model, "-o", "out", "--shape", "x=1,4", status=1)
    assert "on x float32[2,4]: y: float32[1,4], expected float32[2,4]" in done.out


def crashing():
    """The runtimes abort on a power that broadcasts over so many axes."""
    graph = Subgraph("main")
    exponents = const(np.ones((2, *[1] * 11)), "float32")
    return finished(graph, y=builtin(graph, "POW", graph.add_input("x", "float32", (None, 3)), exponents))


def test_verify_outlives_a_crash(tmp_path):
    bad, good = saved(tmp_path, crashing(), "bad"), saved(tmp_path, erf_plus(0), "good")
    for model, reference in (bad, good), (good, bad):
        assert f"{bad} crashed the runtime" in invoke("verify", model, "--against", reference, status=1).error


@pytest.mark.parametrize("culprit", ["model.tflite", "the lowered model"])
def test_lower_outlives_a_crash(culprit, tmp_path, monkeypatch):
    original, result = (crashing(), erf_plus(0)) if culprit == "model.tflite" else (erf_plus(0), crashing())
    lowers_to(monkeypatch, result)
    found = invoke("lower", saved(tmp_path, original), "-o", "out", "--json", status=1).json
    assert found["checks"][0]["status"] == "crashed" and f"{culprit} crashed the runtime" in found["refusal"]
    assert not os.path.exists("out")


def test_a_kernel_of_this_program_serves_the_checks(own_kernels):
    flexdelegate.kernel("Mystery")(lambda x: -x)
    assert verify(unknown_op(), against=one_op("Neg", shape=(2,))).ok
    assert not verify(unknown_op(), against=one_op("Abs", shape=(2,))).ok
    assert [check.status for check in checked_lowering.lower_to_file(unknown_op(), "out", partial=True).checks] == [
        "same"
    ]


def test_the_limits_of_this_program_hold_in_the_worker(monkeypatch):
    graph = Subgraph("main")
    model = finished(graph, y=flex(graph, "Fill", graph.add_input("x", "int32", (1,)), const(1)))
    monkeypatch.setattr(limits, "MAX_TENSOR_BYTES", 1000)
    with pytest.raises(LimitError):
        verify(model, InputOptions(values={"x": [1000]}))
