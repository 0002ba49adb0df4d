"""Builtins that would split XNNPACK's partition, that a GPU refuses, or that NumPy runs faster."""

import numpy as np
import pytest

from tests.passes.nets import Dynamic, quantized, tensor

FORMS = pytest.mark.parametrize("form", [{"in_process": True}, {"fixed": True}], ids=str)
ARITHMETIC = ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM"]


def top_rank(result):
    """Of what any op but a RESHAPE reads."""
    return max(len(x.shape) for op in result.graph.ops if op.name != "RESHAPE" for x in op.inputs)


@FORMS
def test_a_strided_slice_with_no_stride_is_a_slice(net, form):
    masks = {"ellipsisMask": 1, "shrinkAxisMask": 2, "newAxisMask": 4}
    y = net.op("STRIDED_SLICE", net.input(2, 3, 4), [0, -1, 0, 1], [0, 0, 0, 3], [1] * 4, **masks)
    assert net.rewritten(y, **form).ops == ["SLICE"]
    assert net.rewritten(y).ops == ["STRIDED_SLICE"]


def test_a_slice_with_a_stride_stays(net):
    assert net.rewritten(net.op("STRIDED_SLICE", net.input(5), [0], [5], [2]), in_process=True).ops == ["STRIDED_SLICE"]


@FORMS
def test_an_unpack_is_slices(net, form):
    parts = net.ops("UNPACK", net.input(3, 2), dtypes=["float32"] * 2, axis=-1, num=2)
    assert net.rewritten(*parts, **form).ops == ["SLICE", "RESHAPE"] * 2


@FORMS
def test_an_uneven_split_is_slices(net, form):
    parts = net.ops("SPLIT_V", net.input(2, 5), [2, -1], 1, dtypes=["float32"] * 2, numSplits=2)
    assert net.rewritten(*parts, **form).ops == ["SLICE"] * 2


@FORMS
def test_a_pack_is_a_concatenation(net, form):
    y = net.op("PACK", net.input(2, 3), net.input(2, 3), axis=-2, valuesCount=2)
    assert net.rewritten(y, **form).ops == ["RESHAPE", "RESHAPE", "CONCATENATION"]


@pytest.mark.parametrize(
    ("size", "ops"), [([4, 12], {"CONCATENATION", "RESHAPE"}), ([6, 3], {"RESIZE_NEAREST_NEIGHBOR"})]
)
def test_pixels_that_repeat_by_a_power_of_two_are_concatenated(net, size, ops):
    y = net.op("RESIZE_NEAREST_NEIGHBOR", net.input(1, 2, 3, 2), size)
    assert set(net.rewritten(y, in_process=True).ops) == ops


@pytest.mark.parametrize("name", [*ARITHMETIC, "SQUARED_DIFFERENCE"])
def test_an_op_broadcasts_by_itself(net, name):
    x = net.input(Dynamic(2), 3)
    rows = net.op("BROADCAST_TO", net.input(3), net.shape(x))
    filled = net.op("FILL", net.shape(x), net.input(), dtype="float32")
    assert net.rewritten(net.op(name, rows, x), net.op(name, x, filled)).ops == [name] * 2


@pytest.mark.parametrize(("exponent", "name"), [(2.0, "MUL"), (3.0, "POW")])
def test_a_square_is_a_product(net, exponent, name):
    assert net.rewritten(net.op("POW", net.input(3), exponent)).ops == [name]


def test_a_constant_matrix_becomes_the_weights(net):
    result = net.rewritten(net.op("FULLY_CONNECTED", net.weights(4, 3), net.input(Dynamic(2), 3), None))
    assert result["FULLY_CONNECTED"].inputs[1].data


def test_a_mask_of_whole_rows_selects_rows_except_on_a_gpu(net):
    mask = net.op("TILE", net.input(4, 1, dtype="bool"), [1, 3])
    y = net.op("SELECT_V2", mask, net.input(4, 3), net.input(4, 3), dtype="float32")
    assert net.rewritten(y).ops[:2] == ["RESHAPE", "SELECT"]
    assert "SELECT" not in net.rewritten(y, fixed=True).ops


def test_for_a_gpu_a_state_filled_with_a_float16_scalar_is_a_constant(net):
    y = net.op("ADD", net.input(2, 3), net.op("EXP", net.op("FILL", [2, 3], net.widened(0.5), dtype="float32")))
    assert net.rewritten(y, fixed=True).ops == ["ADD"]


def test_for_a_gpu_a_layer_on_a_constant_is_a_constant(net):
    first = net.op("FULLY_CONNECTED", net.weights(2, 3), net.widened(net.weights(4, 3)), net.weights(4))
    assert net.rewritten(net.op("MUL", net.input(2, 4), first), fixed=True).ops == ["MUL"]


def test_for_a_gpu_a_quantized_layer_on_zeros_is_its_bias(net):
    weights = quantized(tensor(np.ones((4, 3), np.int8)))
    first = net.op("FULLY_CONNECTED", np.zeros((2, 3), np.float32), weights, net.weights(4))
    assert net.rewritten(net.op("MUL", net.input(2, 4), first), fixed=True).ops == ["MUL"]


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_for_a_gpu_indices_are_a_vector(net, shape):
    y = net.op("GATHER", net.input(2, 9, 4), net.input(*shape, dtype="int32"), axis=1)
    assert net.rewritten(y, fixed=True)["GATHER"].inputs[1].shape == (np.prod(shape),)


def test_for_a_gpu_a_transpose_has_four_dimensions(net):
    y = net.op("TRANSPOSE", net.input(2, 3, 2, 4, 2, 3), [4, 0, 1, 3, 5, 2])
    assert top_rank(net.rewritten(y, fixed=True)) == 4
    assert top_rank(net.rewritten(y, fixed=True, in_process=True)) == 6


def test_for_a_gpu_a_slice_has_four_dimensions(net):
    y = net.op("SLICE", net.input(2, 3, 2, 4, 3), [0, 1, 0, 2, 0], [2, 2, -1, 1, 3])
    assert top_rank(net.rewritten(y, fixed=True)) == 4


@pytest.mark.parametrize("name", ARITHMETIC)
def test_for_a_gpu_arithmetic_has_four_dimensions(net, name):
    y = net.op(name, net.input(2, 3, 2, 4, 3), net.weights(3, 2, 1, 1))
    assert top_rank(net.rewritten(y, fixed=True)) == 4


def test_a_faster_kernel_is_kept_outside_loops_only(net):
    x = net.input(3)
    (looped,) = net.repeat(net.input(dtype="int32"), lambda body, i, y: [body.flex("Atan", y)], x)
    result = net.rewritten(net.flex("Atan", x), looped, in_process=True)
    assert "FlexAtan" in result.ops and "FlexAtan" not in result.body.ops
