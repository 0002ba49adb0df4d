"""Arithmetic that merges into layers, layers that merge with each other, and transposes that move or go."""

import math

import numpy as np
import pytest

from tests.passes.nets import STEPS, Dynamic

LAYERS = {
    "FULLY_CONNECTED": ((Dynamic(2), 3), (4, 3), {}),
    "CONV_2D": ((1, 5, 5, 3), (4, 3, 3, 3), STEPS),
    "DEPTHWISE_CONV_2D": ((1, 5, 5, 2), (1, 3, 3, 4), {"depthMultiplier": 2, **STEPS}),
}
REDUCTIONS = ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"]


def layer(net, name, x=None):
    shape, weights, options = LAYERS[name]
    return net.op(name, x or net.input(*shape), net.weights(*weights), net.weights(4), **options)


@pytest.mark.parametrize("activation", ["RELU", "RELU6", "RELU_N1_TO_1"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_scale_a_bias_and_an_activation_merge_into_the_layer(net, name, activation):
    y = net.op("ADD", net.weights(4), net.op("MUL", layer(net, name), 3 * net.weights(4)))
    assert net.rewritten(net.op(activation, y), in_process=True).ops == [name]


def test_a_bias_merges_across_a_reshape(net):
    y = net.op("ADD", net.op("RESHAPE", layer(net, "FULLY_CONNECTED"), [-1, 2, 2]), net.weights(2, 2))
    assert net.rewritten(y).ops == ["FULLY_CONNECTED", "RESHAPE"]


def test_a_file_keeps_its_weights_as_they_are(net):
    assert net.rewritten(net.op("MUL", layer(net, "CONV_2D"), net.weights(4))).ops == ["CONV_2D", "MUL"]


def test_a_layer_with_two_readers_is_not_computed_twice(net):
    y = layer(net, "FULLY_CONNECTED")
    assert net.rewritten(net.op("RELU", y), net.op("NEG", y)).ops == ["FULLY_CONNECTED", "RELU", "NEG"]


def test_a_constant_that_varies_with_the_position_is_no_bias(net):
    assert net.rewritten(net.op("ADD", layer(net, "CONV_2D"), net.weights(5, 4))).ops == ["CONV_2D", "ADD"]


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D"])
def test_narrow_layers_on_one_input_are_one_layer_and_a_split(net, name):
    x = net.input(*LAYERS[name][0])
    gates = [net.op("TANH", layer(net, name, x)) for _ in range(3)]
    assert net.rewritten(*gates, in_process=True, fixed=True).ops == [name, "SPLIT", "TANH", "TANH", "TANH"]
    assert len(net.rewritten(*gates, fixed=True).all(name)) == 3


def test_the_gates_of_a_cell_merge_inside_its_loop(net):
    def step(body, i, h):
        return [body.op("MUL", body.dense(h, 3, 3), body.dense(h, 3, 3))]

    result = net.rewritten(*net.repeat(net.input(dtype="int32"), step, net.input(2, 3)), in_process=True)
    assert len(result.body.all("FULLY_CONNECTED")) == len(result.body.all("SPLIT")) == 1


def test_wide_layers_stay_apart(net):
    x = net.input(2, 3)
    result = net.rewritten(net.dense(x, 64, 3), net.dense(x, 64, 3), in_process=True, fixed=True)
    assert result.ops == ["FULLY_CONNECTED"] * 2


def test_transposes_around_arithmetic_cancel(net):
    x = net.op("TRANSPOSE", net.input(Dynamic(2), 3, 4), [0, 2, 1])
    y = net.op("TANH", net.op("MUL", x, net.weights(4, 3)))
    assert net.rewritten(net.op("TRANSPOSE", y, [0, 2, 1])).ops == ["MUL", "TANH"]


def test_a_transposed_product_is_the_product_the_other_way_round(net):
    product = net.op("BATCH_MATMUL", net.input(2, 3, 4), net.input(2, 5, 4), adjY=True)
    result = net.rewritten(net.op("TRANSPOSE", product, [0, 2, 1]))
    assert result.ops == ["BATCH_MATMUL"] and result["BATCH_MATMUL"].inputs == result.graph.inputs[::-1]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_reads_past_a_transpose(net, name):
    x = net.op("SQUARE", net.op("TRANSPOSE", net.input(2, 3, 4), [2, 0, 1]))
    assert net.rewritten(net.op(name, x, [0])).ops == ["SQUARE", name, "RESHAPE"]


def test_a_transpose_cancels_the_flag_of_a_left_operand(net):
    left = net.op("TRANSPOSE", net.input(2, 3, 4), [0, 2, 1])
    result = net.rewritten(net.op("BATCH_MATMUL", left, net.input(2, 4, 5), adjX=True))
    assert result.ops == ["BATCH_MATMUL"] and not result["BATCH_MATMUL"].options["adjX"]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_no_unit_axis_follows_a_reduced_one(net, name):
    result = net.rewritten(net.op(name, net.input(2, 3, 1, 1), [1], keepDims=True))
    assert result[name].inputs[0].shape == (2, 3)


@pytest.mark.parametrize("name", ["MUL", "DIV"])
def test_a_gelu_that_is_spelled_out_is_the_builtin(net, name):
    x = net.input(Dynamic(9))
    gate = net.op("ADD", net.flex("Erf", net.op("MUL", x, math.sqrt(0.5))), 1.0)
    y = net.op(name, net.op("MUL", x, gate), 0.5 if name == "MUL" else 2.0)
    assert net.rewritten(y).ops == ["GELU"]


def test_a_convolution_in_three_dimensions_is_one_in_two(net):
    y = net.op("CONV_3D", net.input(1, 4, 5, 5, 2), net.weights(2, 3, 3, 2, 4), None, strideD=1, **STEPS)
    result = net.rewritten(y)
    assert "CONV_2D" in result.ops and "CONV_3D" not in result.ops


@pytest.mark.parametrize("in_process", [False, True])
def test_a_spectrum_is_a_matrix_product_in_this_process(net, in_process):
    y = net.op("RFFT2D", net.input(3, 1, 16), [1, 16], dtype="complex64")
    result = net.rewritten(y, in_process=in_process)
    assert ("FULLY_CONNECTED" in result.ops, "RFFT2D" in result.ops) == (in_process, not in_process)


def complex_input(net):
    x = net.input(Dynamic(2), Dynamic(3), 1)
    return net.flex("Complex", x, net.op("EXP", x))


def has_complex_tensors(result):
    return any(x.dtype == "complex64" for x in result.graph.tensors())


@pytest.mark.parametrize("name", ["REAL", "IMAG", "COMPLEX_ABS", "CAST"])
def test_parts_are_not_packed_only_to_be_read(net, name):
    assert not has_complex_tensors(net.rewritten(net.op(name, complex_input(net), dtype="float32")))


ON_PARTS = {
    "MUL": ([np.complex64(2 + 1j)], {}),
    "RESHAPE": ([[1, -1]], {}),
    "EXPAND_DIMS": ([0], {}),
    "SQUEEZE": ([], {"squeezeDims": [2]}),
    "BROADCAST_TO": ([[2, 3, 4]], {}),
}


@pytest.mark.parametrize("name", ON_PARTS)
def test_builtins_on_a_complex_tensor_work_on_its_parts(net, name):
    operands, options = ON_PARTS[name]
    y = net.op("IMAG", net.op(name, complex_input(net), *operands, **options), dtype="float32")
    assert not has_complex_tensors(net.rewritten(y))
