"""What lies between a DEQUANTIZE and a QUANTIZE is done on integers, with the results that the floats gave."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate.lowering.files.integers import is_all_integer
from subgraphs import Model, Subgraph, schema
from tests.graphs import builtin, const, counted_loop, finished, flex, one_op
from tests.oracle.models import INSTALLED_RUNTIMES, delegated, stock

SHAPE = (2, 8, 8, 4)
# The scale and the zero point of the input, and of the output.
ENCODINGS = {
    "int8": [(0.0213, -7), (0.0171, 12)],
    "uint8": [(0.0213, 121), (0.0171, 140)],
    "int16": [(0.000083, 0), (0.000071, 0)],
}


def quantized(tensor, scale, zero_point):
    tensor.quantization = schema.object_class("QuantizationParameters")()
    tensor.quantization.scale, tensor.quantization.zeroPoint = np.float32([scale]), np.int64([zero_point])
    return tensor


def island(graph, x, middle, encoding):
    y = middle(graph, builtin(graph, "DEQUANTIZE", x, dtype="float32", shape=x.shape))
    return quantized(builtin(graph, "QUANTIZE", y, dtype=x.dtype), *encoding)


def model_of(middle, dtype="int8", same_scale=False):
    graph, (first, second) = Subgraph("main"), ENCODINGS[dtype]
    x = quantized(graph.add_input("x", dtype, (None, *SHAPE[1:])), *first)
    return finished(graph, y=island(graph, x, middle, first if same_scale else second))


def check(content, dtype="int8"):
    """The lowered file, once it has been compared with the original on every code of 8 bits."""
    lowered = flexdelegate.lower(content)
    assert not lowered.remaining
    codes = np.linspace(np.iinfo(dtype).min, np.iinfo(dtype).max, np.prod(SHAPE)).round()
    x = np.random.default_rng(0).permutation(codes).astype(dtype).reshape(SHAPE)
    want = delegated(content, INSTALLED_RUNTIMES[0]).get_signature_runner("run")(x=x)["y"]
    for runtime in INSTALLED_RUNTIMES:
        for xnnpack in (True, False):
            got = stock(lowered.content, runtime, xnnpack).get_signature_runner("run")(x=x)["y"]
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            # With 16 bits, a float's last digit can tip the rounding.
            assert np.abs(got.astype(int) - want).max() <= (dtype == "int16")
    return Model.read(lowered.content)


def patches(graph, x):
    ones = [1, 1, 1, 1]
    return flex(graph, "ExtractImagePatches", x, ksizes=[1, 3, 2, 1], strides=[1, 2, 1, 1], rates=ones, padding="SAME")


def as_volume(graph, x):
    return builtin(graph, "EXPAND_DIMS", x, const(0))


def pool_3d(graph, x):
    return pool_of_volume(graph, builtin(graph, "RESHAPE", x, const([-1, 2, 4, 8, 4])))


def pool_of_volume(graph, volume):
    return flex(graph, "MaxPool3D", volume, ksize=[1, 2, 3, 3, 1], strides=[1, 1, 2, 2, 1], padding="SAME")


def unary(op):
    return lambda graph, x: flex(graph, op, x)


def chain(*steps):
    def middle(graph, x):
        for step in steps:
            x = step(graph, x)
        return x

    return middle


def gelu(graph, x):
    gate = builtin(graph, "ADD", flex(graph, "Erf", builtin(graph, "MUL", x, const(0.7071, "f"))), const(1, "f"))
    return builtin(graph, "MUL", builtin(graph, "MUL", x, const(0.5, "f")), gate)


def chosen(graph, x):
    """A condition on one tensor picks from another."""
    is_high = builtin(graph, "GREATER", x, const(0.3, "f"), dtype="bool")
    return flex(graph, "SelectV2", is_high, flex(graph, "Roll", x, const(1), const(2)), const(-0.4, "f"))


MIDDLES = {
    "patches": patches,
    "pool": pool_3d,
    "erf": unary("Erf"),
    "gelu": gelu,
    "atan": unary("Atan"),
    "no rule": unary("BesselI0e"),
    "function of a pool": chain(pool_3d, unary("Erf")),
    "function of a volume of any size": chain(as_volume, pool_of_volume, unary("Erf")),
    "pool of a falling function": chain(unary("Erfc"), pool_3d),
    "patches of a function that moves zero": chain(unary("Cosh"), patches),
    "padding that is no code": lambda g, x: flex(g, "PadV2", x, const([[0, 1]] * 4), const(0.777, "f")),
    "two functions joined": lambda g, x: flex(g, "ConcatV2", [flex(g, "Erf", x), flex(g, "Softsign", x)], const(1)),
    "chosen": chosen,
    "largest": lambda g, x: flex(g, "Max", flex(g, "Cos", x), const([2])),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_no_float_is_left(name):
    content = model_of(MIDDLES[name])
    assert not is_all_integer(Model.read(content))
    result = check(content)
    assert is_all_integer(result)
    assert "float32" not in {x.dtype for op in result.subgraphs[0].ops for x in op.inputs + op.outputs}


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("name", ["patches", "pool", "gelu"])
def test_other_integer_types(name, dtype):
    assert is_all_integer(check(model_of(MIDDLES[name], dtype), dtype))


def test_one_scale_needs_no_table():
    result = check(model_of(pool_3d, same_scale=True))
    assert is_all_integer(result)
    assert "CAST" not in {op.name for op in result.subgraphs[0].ops}


@pytest.mark.parametrize(
    "middle",
    [
        lambda g, x: builtin(g, "ADD", x, flex(g, "Roll", x, const(1), const(2))),
        lambda g, x: builtin(g, "MUL", flex(g, "Softsign", x), const([1, 2, 3, 4], "f")),
        chain(unary("Cosh"), pool_3d, unary("Softsign")),
    ],
    ids=["two tensors", "a factor for each channel", "a function of a pool of values out of order"],
)
def test_what_needs_floats_keeps_them(middle):
    assert not is_all_integer(check(model_of(middle)))


def test_the_body_of_a_loop_stays_integer():
    graph, (first, _) = Subgraph("main"), ENCODINGS["int8"]
    x = quantized(graph.add_input("x", "int8", SHAPE), *first)

    def step(body, i, value):
        result = island(body, quantized(value, *first), unary("Erf"), first)
        result.shape = SHAPE
        return [result]

    [y], callees = counted_loop(graph, const(30), [x], step)
    quantized(callees[0].inputs[-1], *first)
    content = finished(graph, *callees, y=quantized(y, *first))
    assert not is_all_integer(Model.read(content))
    assert is_all_integer(check(content))


def test_floats_may_come_first_and_last_but_a_float_model_is_not_integer():
    graph = Subgraph("main")
    x = quantized(builtin(graph, "QUANTIZE", graph.add_input("x", "float32", (2,)), dtype="int8"), 0.1, 0)
    assert is_all_integer(Model.read(finished(graph, y=builtin(graph, "DEQUANTIZE", x, dtype="float32"))))
    assert not is_all_integer(Model.read(one_op("Erf")))
