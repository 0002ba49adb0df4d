"""What happens to any op as it is emitted: folding, sharing, and the removal of ops that do nothing."""

import numpy as np
import pytest

from tests.passes.nets import Dynamic


def test_ops_on_constants_are_folded(net):
    scale = net.op("EXP", net.op("TRANSPOSE", net.weights(2, 3), [1, 0]))
    assert net.rewritten(net.op("MUL", net.input(3, 2), scale)).ops == ["MUL"]


def test_a_flex_op_on_constants_is_folded_although_it_has_no_rule(net):
    inverse = net.flex("StringToNumber", np.array([b"1.5", b"2"]), out_type="float32")
    assert net.rewritten(net.op("MUL", net.input(2), inverse)).ops == ["MUL"]


@pytest.mark.parametrize(
    ("form", "ops"), [({}, ["TILE", "ADD"]), ({"in_process": True}, ["ADD"]), ({"fixed": True}, ["ADD"])]
)
def test_folding_makes_no_file_larger_unless_it_is_for_a_gpu(net, form, ops):
    assert net.rewritten(net.op("ADD", net.input(4000), net.op("TILE", net.weights(4), [1000])), **form).ops == ops


def test_equal_ops_on_equal_constants_are_one(net):
    x = net.input(3)
    first, second = (net.op("TANH", net.op("ADD", x, [1.0, 2.0, 3.0])) for _ in range(2))
    assert net.rewritten(net.op("SUB", first, second)).ops == ["ADD", "TANH", "SUB"]


def test_random_ops_are_not_shared(net):
    first, second = (net.op("RANDOM_UNIFORM", [3], dtype="float32") for _ in range(2))
    assert net.unchecked(net.op("SUB", first, second)).ops == ["RANDOM_UNIFORM", "RANDOM_UNIFORM", "SUB"]


def test_what_nothing_reads_is_dropped_unless_it_has_effects(net):
    x = net.input(3)
    net.op("EXP", net.op("TANH", x))
    net.custom("Log", net.op("ABS", x))
    assert net.unchecked(net.op("NEG", x)).ops == ["ABS", "Log", "NEG"]


def test_fixed_sizes_among_open_ones_are_folded(net):
    x = net.input(Dynamic(2), 3, 4)
    sizes = net.op("CAST", net.op("SLICE", net.shape(x), [1], [2]), dtype="float32")
    assert net.rewritten(net.op("ADD", net.input(2), sizes)).ops == ["ADD"]


def test_open_sizes_are_followed_through_shape_arithmetic(net):
    x = net.input(Dynamic(2), 3)
    wide = net.op("CAST", net.shape(x), dtype="int64")
    same = net.op("CAST", net.op("PACK", net.op("GATHER", wide, 0), np.int64(3), valuesCount=2), dtype="int32")
    assert net.rewritten(net.op("NEG", net.op("RESHAPE", x, same))).ops == ["NEG"]


def test_the_shape_of_a_fixed_tensor_is_a_constant(net):
    sizes = net.shape(net.op("EXP", net.input(2, 3)))
    assert net.rewritten(net.op("ADD", sizes, net.input(2, dtype="int32"))).ops == ["ADD"]


def test_an_open_size_is_read_where_it_arises(net):
    result = net.rewritten(net.shape(net.op("TRANSPOSE", net.op("EXP", net.input(Dynamic(2), 3)), [1, 0])))
    assert result["SHAPE"].inputs == result.graph.inputs
    assert "EXP" not in result.ops


def test_sizes_are_not_folded_when_only_ranks_are_trusted(net):
    assert net.rewritten(net.shape(net.input(2, 3)), trust_shapes=False).ops == ["SHAPE"]


def test_a_flex_op_that_stays_passes_its_sizes_on(net):
    y = net.flex("Lgamma", net.input(Dynamic(2), 3))
    result = net.rewritten(y, net.op("ADD", net.size(y, 1), net.input(dtype="int32")), in_process=True)
    assert result.ops == ["FlexLgamma", "ADD"]


def test_a_known_rank_is_a_constant(net):
    rank = net.op("RANK", net.input(Dynamic(2), 3), dtype="int32")
    assert net.rewritten(net.op("ADD", rank, net.input(dtype="int32"))).ops == ["ADD"]


def test_zeros_do_not_need_the_tensor_that_they_are_like(net):
    result = net.rewritten(net.op("ZEROS_LIKE", net.op("EXP", net.input(Dynamic(2), 3))))
    assert result.ops[-1] == "FILL" and "EXP" not in result.ops


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [("RESHAPE", [[-1, 6]], {}), ("EXPAND_DIMS", [1], {}), ("SQUEEZE", [], {"squeezeDims": [1]})],
)
def test_a_chain_of_reshapes_is_one_by_a_constant(net, name, operands, options):
    x = net.op("RESHAPE", net.input(Dynamic(2), 6, 1), [-1, 1, 2, 3])
    result = net.rewritten(net.op(name, x, *operands, **options))
    assert result.ops == ["RESHAPE"] and result["RESHAPE"].inputs[1].data


def test_a_reshape_and_its_inverse_cancel(net):
    x = net.op("EXPAND_DIMS", net.input(Dynamic(2), Dynamic(3)), 1)
    assert net.rewritten(net.op("NEG", net.op("SQUEEZE", x, squeezeDims=[1]))).ops == ["NEG"]


@pytest.mark.parametrize(("second", "ops"), [([1, 2, 0], ["NEG"]), ([0, -1, 1], ["TRANSPOSE", "NEG"])])
def test_two_transposes_are_one_or_none(net, second, ops):
    x = net.op("TRANSPOSE", net.op("TRANSPOSE", net.input(2, 3, 4), [2, 0, 1]), second)
    assert net.rewritten(net.op("NEG", x)).ops == ops


def test_a_transpose_of_unit_axes_is_a_reshape(net):
    assert net.rewritten(net.op("TRANSPOSE", net.input(Dynamic(2), 1, 3), [1, 0, 2])).ops == ["RESHAPE"]


NO_MARGINS = [[0, 0], [0, 0]]
WHOLE = {
    "SLICE": [[0, 0], [-1, 3]],
    "STRIDED_SLICE": [[0, 0], [2, 9], [1, 1]],
    "TILE": [[1, 1]],
    "BROADCAST_TO": [[2, 3]],
    "PAD": [NO_MARGINS],
    "PADV2": [NO_MARGINS, 1.0],
}


@pytest.mark.parametrize("name", WHOLE)
def test_an_op_that_keeps_every_element_goes(net, name):
    assert net.rewritten(net.op("NEG", net.op(name, net.input(2, 3), *WHOLE[name]))).ops == ["NEG"]


def test_a_slice_that_reverses_stays(net):
    y = net.op("STRIDED_SLICE", net.input(3), [0], [0], [-1], beginMask=1, endMask=1)
    assert net.rewritten(y).ops == ["STRIDED_SLICE"]


@pytest.mark.parametrize("name", ["SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"])
def test_a_reduction_over_no_axes_goes(net, name):
    y = net.op("NEG", net.op(name, net.input(2, 3), np.zeros(0, np.int32)))
    assert net.rewritten(y, want=[-net.feeds["x0"]]).ops == ["NEG"]


def test_a_cast_to_the_same_type_goes(net):
    assert net.rewritten(net.op("NEG", net.op("CAST", net.input(3)))).ops == ["NEG"]


@pytest.mark.parametrize("name", ["LOGICAL_AND", "LOGICAL_OR", "MAXIMUM", "MINIMUM"])
def test_an_op_on_the_same_operand_twice_goes(net, name):
    x = net.input(5, dtype="bool" if "LOGICAL" in name else "float32")
    assert net.rewritten(net.op("CAST", net.op(name, x, x), dtype="int32")).ops == ["CAST"]


NEUTRAL = {"ADD": 0, "SUB": 0, "MUL": 1, "DIV": 1, "FLOOR_DIV": 1, "LOGICAL_AND": True, "LOGICAL_OR": False}


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("name", NEUTRAL)
def test_a_neutral_operand_goes_on_the_side_where_it_is_neutral(net, name, first):
    x = net.input(5, dtype="bool" if "LOGICAL" in name else "int32")
    y = net.op(name, NEUTRAL[name], x) if first else net.op(name, x, NEUTRAL[name])
    stays = first and name in ("SUB", "DIV", "FLOOR_DIV")
    assert net.rewritten(net.op("CAST", y, dtype="float32")).ops == ([name, "CAST"] if stays else ["CAST"])


def test_a_neutral_operand_stays_if_the_op_does_more(net):
    x = net.input(3)
    results = (
        net.op("ADD", x, 0.0, fusedActivationFunction=1),
        net.op("MUL", x, [[1.0]] * 2),
        net.op("FLOOR_DIV", x, 1.0),
    )
    assert net.rewritten(*results).ops == ["ADD", "MUL", "FLOOR_DIV"]


def test_a_row_at_a_known_index_is_a_slice(net):
    assert net.rewritten(net.op("GATHER", net.input(2, 4, 3), 2, axis=-2)).ops == ["SLICE", "RESHAPE"]


@pytest.mark.parametrize(("start", "ops"), [(2, ["NEG"]), (1, ["CONCATENATION", "SLICE", "NEG"])])
def test_a_slice_that_undoes_a_concatenation_is_the_part(net, start, ops):
    joined = net.op("CONCATENATION", net.input(4, 2), net.input(4, 3), axis=-1)
    assert net.rewritten(net.op("NEG", net.op("SLICE", joined, [0, start], [4, 3]))).ops == ops
