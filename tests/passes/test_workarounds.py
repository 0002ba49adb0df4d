"""Forms that the runtimes get wrong, and that the rewriter therefore never leaves."""

import numpy as np
import pytest

from tests.passes.nets import STEPS, Dynamic, View, quantized, tensor


def test_a_transpose_times_itself_has_two_operands(net):
    x = net.op("TRANSPOSE", net.input(2, 3, 3), [0, 2, 1])
    product = net.rewritten(net.op("BATCH_MATMUL", x, x))["BATCH_MATMUL"]
    assert product.inputs[0] is not product.inputs[1] and product.options["adjY"]


def test_an_image_as_small_as_its_filter_is_padded_first(net):
    y = net.op("CONV_2D", net.input(1, 2, 2, 3), net.weights(4, 2, 2, 3), net.weights(4), **STEPS)
    assert net.rewritten(y).ops == ["PAD", "CONV_2D"]


def test_a_filter_smaller_than_its_stride_is_not_left_to_pad(net):
    y = net.flex("Conv2D", net.input(1, 3, 3, 2), net.weights(1, 3, 2, 4), strides=[1, 5, 3, 1], padding="SAME")
    assert net.rewritten(y)["CONV_2D"].options["padding"] == 1


def test_a_view_that_is_overwritten_has_a_source_of_its_own(net):
    x = np.arange(6, dtype=np.int32)
    shared = net.op("SUB", net.op("NEG", net.input(6, dtype="int32", value=x)), 6)
    raised = net.op("NEG", net.op("ADD", net.op("RESHAPE", shared, [2, 3]), 100))
    result = net.rewritten(raised, net.op("NEG", shared), want=[(x - 94).reshape(2, 3), x + 6])
    assert len(result.all("SUB")) == 2
    assert result.graph.readers()[result["RESHAPE"].inputs[0]] == [result["RESHAPE"]]


def test_float16_weights_are_widened_in_the_loop_that_reads_them(net):
    def step(body, i, h, weights):
        return body.op("FULLY_CONNECTED", h, weights, None), weights

    h, _ = net.repeat(net.input(dtype="int32"), step, net.input(2, 3), net.widened(net.weights(3, 3) / 3))
    body = net.rewritten(h).body
    assert body["FULLY_CONNECTED"].inputs[1].producer is body["DEQUANTIZE"]


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_narrow_operands_of_arithmetic_are_stored_wide_beside_a_loop(net, dtype):
    def add_constant(inner, x):
        narrow = tensor(np.array([3, -2, 7], dtype))
        wide = inner.op("DEQUANTIZE", quantized(narrow, zero=1) if dtype == "int8" else narrow, dtype="float32")
        return inner.op("ADD", x, wide)

    y = add_constant(net, net.input(3))
    assert net.rewritten(y).ops == ["DEQUANTIZE", "ADD"]
    result = net.rewritten(*net.repeat(net.input(dtype="int32"), lambda body, i, y: [add_constant(body, y)], y))
    assert "DEQUANTIZE" not in result.ops + result.body.ops


def test_tflite_runtime_gets_no_float16_result_from_a_rule(net):
    half = net.flex("Identity", net.input(3, dtype="float16"))
    y = net.op("CAST", half, dtype="float32")
    assert net.unchecked(y, in_process=True, runtime="tflite-runtime").ops == ["FlexIdentity", "CAST"]
    assert net.unchecked(y, in_process=True).ops == ["CAST"]


def test_each_output_of_a_body_is_a_tensor_of_its_own(net):
    def step(body, i, a, b, c, d):
        twice = body.op("ADD", c, d)
        return b, a, twice, twice

    start = [net.input(3) for _ in range(4)]
    a, b, c, d = net.feeds.values()
    want = [b, a, 4 * (c + d), 4 * (c + d)]
    body = net.rewritten(*net.repeat(net.input(dtype="int32", value=3), step, *start), want=want).body
    assert len(set(body.carried()) - set(body.graph.inputs)) == len(body.carried()) == 5


def test_an_output_that_became_an_input_or_another_output_is_copied(net):
    x = net.input(Dynamic(3))
    result = net.rewritten(net.op("MUL", x, 1.0), net.op("NEG", x), net.op("NEG", x))
    assert len({*result.graph.inputs, *result.graph.outputs}) == 4
    assert [y.name for y in result.graph.outputs] == ["y0", "y1", "y2"]


def test_a_slice_is_no_output_whose_stored_shape_is_a_placeholder(net):
    y = net.op("GATHER", net.op("EXPAND_DIMS", net.input(Dynamic(4), 3), 0), 0)
    y = net.flex("Slice", y, [1, 0], [-1, 3])
    y.shape = (1, 3)
    assert net.rewritten(y).ops[-1] == "RESHAPE"


def test_xnnpack_sees_the_true_rank_of_an_output_that_is_past_its_limit(net):
    y = net.flex("Reshape", net.input(2, 64), [2] * 7)
    y.shape = None
    assert net.rewritten(y).graph.outputs[0].initial_shape == (2,) * 7


@pytest.mark.parametrize("size", [3, Dynamic(3)], ids=["fixed", "open"])
def test_a_branch_returns_nothing_that_is_computed_while_it_is_prepared(net, size):
    def sizes(inner, x):
        return [inner.op("RANGE", 0, inner.size(x), 1)]

    x = net.input(size, dtype="int32")
    (y,) = net.branch(net.input(dtype="bool", value=True), sizes, lambda inner, x: [inner.op("NEG", x)], x)
    then, otherwise = net.rewritten(y, want=[np.int32([0, 1, 2])])["IF"].callees()
    assert "SELECT" in [op.name for op in then.ops]
    assert [op.name for op in otherwise.ops] == ["NEG"]


def test_a_loop_that_only_has_effects_keeps_a_variable(net):
    def test(cond, _):
        return cond.op("GREATER", cond.op("RANDOM_UNIFORM", np.int32([]), dtype="float32"), 0.5)

    def step(body, unread):
        body.custom("Log")
        return [unread]

    x = net.input(3)
    net.loop(test, step, x)
    result = net.unchecked(net.op("NEG", x))
    assert len(result["WHILE"].inputs) == 1
    assert View(result["WHILE"].options["condSubgraphIndex"], result.model).ops == ["RANDOM_UNIFORM", "GREATER"]
