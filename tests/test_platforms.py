"""Substitutes for the builtins that a platform lacks, against those builtins; and op versions, against the converter's.

`.ci/targets` runs files on the platforms themselves.
"""

from functools import cache

import numpy as np
import pytest

import flexdelegate
from flexdelegate.lowering.platforms import gaps, porting, versions
from subgraphs import Model, schema
from tests.graphs import ROOT
from tests.passes import builtin_cases
from tests.passes.builtin_cases import Input, cases
from tests.passes.nets import STEPS, Dynamic, Net, quantized, run, tensor

PLATFORMS = {"micro": {"target": "micro"}, "web": {"target": "web"}, "2.7": {"min_runtime": "2.7"}}
WIDE = [[-(2**31), 2**31 - 1, -65536, 65535], [2**24 + 1, -7, 2**24, 12]]
INTS, FLAGS, RANK5 = Input("2 4", "int32", WIDE), Input("2 4", "bool"), Input("2 1 2 1 3")
SMALL, ANGLES = Input("2 3 4", "int32", [-7, 7, 0, 9]), Input("4 2", value=[[0, -0.0], [1, -1], [3, -0.2], [0.5, 1e-9]])
MORE = [
    *cases("NEG ABS SIGN", SMALL, out="int32"),
    *cases("FLOOR_DIV FLOOR_MOD", SMALL, np.int32([2, -2, 5, -1]), out="int32"),
    *cases("ADD_N", SMALL, SMALL, out="int32"),
    *cases("ADD", SMALL, 2, out="int32", fusedActivationFunction=3),
    *cases("SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN", SMALL, [1, -1], out="int32"),
    *cases("CUMSUM", SMALL, 1, out="int32", exclusive=True, reverse=True),
    *cases("ARG_MAX ARG_MIN", INTS, 1, out="int32", outputType=2),
    *cases("TRANSPOSE", INTS, [1, 0], out="int32"),
    *cases("TRANSPOSE", FLAGS, [1, 0], out="bool"),
    *cases("TRANSPOSE", Input("2 3 2 3 2 2"), [5, 3, 1, 4, 2, 0]),
    *cases("GATHER", INTS, Input("3", "int32", [3, 0, 1]), out="int32", axis=1),
    *cases("EXPAND_DIMS", INTS, 1, out="int32"),
    *cases("SELECT_V2", FLAGS, INTS, Input("4", "int32", WIDE[0]), out="int32"),
    *cases("SELECT_V2", FLAGS, FLAGS, Input("4", "bool"), out="bool"),
    *cases("SELECT_V2", Input("2 1 3 1", "bool"), RANK5, 1.0),
    *cases("ADD", RANK5, Input("2 1 3 1")),
    *cases("BATCH_MATMUL", Input("2 1 2 2 3"), Input("3 1 3 2")),
    *cases("BROADCAST_TO", RANK5, [2, 2, 3, 2, 2, 3]),
    *cases("CONCATENATION", *[Input("2 1")] * 23, axis=1),
    *cases("CAST", Input("5", "uint8"), out="float32"),
    *cases("CAST", Input("5", "int8", [-128, 127, 0, -1, 3]), out="int32"),
    *cases("ATAN2", ANGLES, Input("4 2", value=[[-1, -1], [0, 1], [-2, -5], [0.5, 0]])),
    *cases("POW", ANGLES, Input("2", value=[3, -2])),
    *cases("POW", ANGLES, 3.0),
    *cases("GELU", Input("9"), approximate=True),
    *cases("CONV_2D", Input("1 4 4 6"), np.float32(np.arange(12).reshape(4, 1, 1, 3)), np.ones(4, "f"), **STEPS),
    *cases("DYNAMIC_UPDATE_SLICE", Input("5 4 2"), Input("2 3 2"), Input("3", "int32", [9, 1, 0])),
    *cases("SLICE", Input("5 4"), Input("2", "int32", [2, 1]), [2, 3]),
    *cases(
        "STRIDED_SLICE",
        Input("5 4"),
        Input("2", "int32", [-2, 0]),
        [0, 0],
        [1, -1],
        beginMask=2,
        endMask=2,
        shrinkAxisMask=1,
    ),
    *cases("WHERE", SMALL, out="int64"),
    *cases("RANGE", Input("", "int64", 3), np.int64(11), np.int64(3), out="int64"),
    *cases(
        "TRANSPOSE_CONV", [1, 3, 3, 2], np.ones((2, 1, 1, 2), "f"), Input("1 3 3 2"), **STEPS, fusedActivationFunction=1
    ),
]
# These stand in only where shape inference knows what the runtime does not.
ELSEWHERE = {"RESHAPE", "FILL", "SUB", "MUL"}


def ported(content, net, platform):
    shapes = {name: x.shape for name, x in net.feeds.items()} if "target" in PLATFORMS[platform] else None
    return flexdelegate.lower(content, shapes=shapes, **PLATFORMS[platform])


def results(content, feeds):
    inputs = Model.read(content).subgraphs[0].inputs
    return run(content, {x.name: feeds[x.name].astype(x.dtype) for x in inputs})


@pytest.mark.parametrize("name", sorted({*porting.SUBSTITUTES, "CAST"} - ELSEWHERE))
def test_a_substitute_gives_what_the_builtin_does(name):
    replaced = 0
    for case in [case for case in builtin_cases.CASES + MORE if case.name == name]:
        for platform, dynamic in ("micro", False), ("web", False), ("2.7", True):
            net, outputs = builtin_cases.build(case, {"n": 2, "m": 6, "k": 12}, dynamic)
            content = net.content(*outputs)
            lowered = ported(content, net, platform)
            if case in MORE and platform == "2.7":
                assert not lowered.remaining, case
            if not lowered.remaining and lowered.after != lowered.before:
                for got, want in zip(results(lowered.content, net.feeds), run(content, net.feeds), strict=True):
                    tolerance = 1e-5 if want.dtype.kind == "f" else 0
                    want = np.nan_to_num(want)  # Without XNNPACK, arithmetic clamps infinity.
                    np.testing.assert_allclose(
                        np.nan_to_num(got).ravel(), want.ravel(), tolerance, tolerance, err_msg=f"{case} {platform}"
                    )
                replaced += 1
    assert replaced


@pytest.mark.parametrize("case", [case for case in MORE if case.name not in ("WHERE", "RANGE")], ids=str)
@pytest.mark.parametrize("platform", ["micro", "web"])
def test_these_reach_every_platform(case, platform):
    net, outputs = builtin_cases.build(case, {}, False)
    assert ported(net.content(*outputs), net, platform).remaining == []


def per_channel(net, width, depth):
    weights = quantized(tensor(net.rng.integers(-127, 128, (width, depth)).astype(np.int8)))
    weights.quantization.scale = np.linspace(0.001, 0.004, width, dtype=np.float32)
    weights.quantization.zeroPoint = np.zeros(width, np.int64)
    return weights


@pytest.mark.parametrize("is_asymmetric", [False, True])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_hybrid_weights_are_widened_and_activations_still_rounded(platform, is_asymmetric):
    net = Net()
    y = net.op(
        "FULLY_CONNECTED", net.input(3, 40), per_channel(net, 8, 40), None, asymmetricQuantizeInputs=is_asymmetric
    )
    content = net.content(y)
    lowered = ported(content, net, platform)
    assert not lowered.remaining and ("DEQUANTIZE" in lowered.after) == (platform != "micro")
    np.testing.assert_allclose(run(lowered.content, net.feeds)[0], run(content, net.feeds)[0], atol=1e-5)


def test_an_integer_layer_with_a_scale_for_each_channel_is_a_convolution_on_old_runtimes():
    net = Net()
    x = quantized(net.op("QUANTIZE", net.input(Dynamic(3), 40), dtype="int8"), 0.03)
    y = quantized(net.op("FULLY_CONNECTED", x, per_channel(net, 8, 40), None), 0.02, 5)
    content = net.content(net.op("DEQUANTIZE", y, dtype="float32"))
    lowered = ported(content, net, "2.7")
    assert "CONV_2D" in lowered.after and lowered.is_all_integer and not lowered.remaining
    np.testing.assert_allclose(run(lowered.content, net.feeds)[0], run(content, net.feeds)[0], atol=0.021)


def test_micro_refuses_a_constant_that_needs_int64():
    net = Net()
    content = net.content(net.op("MUL", net.input(3, dtype="int64"), np.int64(2**40)))
    with pytest.raises(flexdelegate.Error, match="int64 constant"):
        flexdelegate.lower(content, target="micro")


@cache
def converted():
    return [Model.read(path) for path in sorted((ROOT / "fixtures" / "models").glob("*.tflite"))]


def test_versions_are_the_converters():
    """It gives all ops of a kind the highest version among them."""
    for model in converted():
        ops = [op for graph in model.subgraphs for op in graph.ops]
        for name in {op.name for op in ops}:
            own = [op for op in ops if op.name == name]
            assert max(versions.needs(op)[0] for op in own) == max(op.version for op in own), name
        if stated := model.metadata[versions.METADATA].rstrip(b"\0").decode():  # With Flex ops alone it is empty.
            assert versions.oldest_runtime(model.subgraphs) == versions.release_of(stated)


def test_the_tables_name_real_builtins_and_tests():
    assert versions.STEPS.keys() | gaps.micro_builtins().keys() | gaps.SIZE_OPERANDS.keys() <= schema.OP_NUMBERS.keys()
    used = {test for steps in versions.STEPS.values() for step in steps for test in step.tests}
    assert used - versions.DTYPES.keys() == versions._TESTS.keys()
    assert versions.BUILTINS.keys() <= versions.STEPS.keys()


@pytest.mark.parametrize("name", ["ADD", "MUL"])
def test_integers_are_not_broadcast_at_rank_5_for_a_runtime_that_aborts_on_that(name):
    net = Net()
    content = net.content(net.op(name, net.input(2, 3, 2, 3, 2, dtype="int32"), 3))
    result = flexdelegate.lower(content, min_runtime="2.9")
    [op] = [op for op in Model.read(result.content).subgraphs[0].ops if op.name == name]
    assert versions.rank_of(op) <= 4 and not result.remaining
    np.testing.assert_array_equal(run(result.content, net.feeds), run(content, net.feeds))
