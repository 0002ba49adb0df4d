"""Loops and branches: what leaves them, what they carry, and how they are nested, repeated or unrolled."""

import numpy as np
import pytest

from tests.passes.nets import STEPS, Dynamic

TRIPS = 37


def trips(net):
    """A count that is known only when the graph runs."""
    return net.input(dtype="int32", value=5)


def scan(net, x, each=lambda body, row: row, read=lambda body, x, i: body.op("GATHER", x, i), count=None, shape=(2, 3)):
    """The states of `h = tanh(h + each(x[i]))`, collected in a list."""

    def step(body, i, rows, h, x):
        h = body.op("TANH", body.op("ADD", h, each(body, read(body, x, i))))
        return body.flex("TensorListSetItem", rows, i, h), h, x

    count = net.size(x) if count is None else count
    rows = net.flex("TensorListReserve", shape, count, element_dtype="float32")
    rows, _, _ = net.repeat(count, step, rows, net.weights(*shape), x)
    return net.flex("TensorListStack", rows, shape, element_dtype="float32")


def last_state(net, count, step=lambda body, h: body.op("SIN", h), shape=(2, 3)):
    return net.repeat(count, lambda body, i, h: [step(body, h)], net.input(*shape))[0]


def inside(result):
    """The ops of all loops."""
    return [name for body in result.bodies() for name in body.ops]


INVARIANT = {
    "EXP": lambda body, x: body.op("EXP", x),
    "MAXIMUM": lambda body, x: body.op("MAXIMUM", x, 0.5),
    "TRANSPOSE": lambda body, x: body.op("TRANSPOSE", x, [0, 2, 1, 3]),
    "FULLY_CONNECTED": lambda body, x: body.dense(x, 3, 3, keepNumDims=True),
    "BATCH_MATMUL": lambda body, x: body.op("BATCH_MATMUL", x, x),
    "CONV_2D": lambda body, x: body.op("CONV_2D", x, body.weights(3, 1, 1, 3), body.weights(3), **STEPS),
}


@pytest.mark.parametrize("name", INVARIANT)
def test_work_that_is_the_same_on_each_trip_leaves_the_loop(net, name):
    def step(body, i, h, x):
        return body.op("SUB", INVARIANT[name](body, x), h), x

    result = net.rewritten(net.repeat(trips(net), step, net.input(1, 3, 3, 3), net.input(1, 3, 3, 3))[0])
    assert name in result.ops and name not in inside(result)


def test_an_op_that_can_fail_stays_in_a_loop_that_may_make_no_trip(net):
    def step(body, i, h, x, index):
        return body.op("ADD", h, body.op("GATHER", x, index)), x, index

    count, index = net.input(dtype="int32", value=0), net.input(dtype="int32", value=9)
    assert "GATHER" in inside(net.rewritten(net.repeat(count, step, net.input(3), net.input(2, 3), index)[0]))


def test_a_constant_that_a_loop_passes_on_is_a_constant_inside_it(net):
    def step(body, i, h, weights):
        return body.op("FULLY_CONNECTED", h, weights, None), weights

    result = net.rewritten(net.repeat(trips(net), step, net.input(2, 3), net.weights(3, 3) / 3)[0])
    assert result.body["FULLY_CONNECTED"].inputs[1].data


def test_a_variable_keeps_the_sizes_that_no_trip_changes(net):
    y = last_state(net, trips(net), lambda body, h: body.op("PAD", h, [[0, 1], [0, 0]]))
    rows, columns = net.rewritten(y).body["PAD"].inputs[0].shape
    assert type(rows) is not int and columns == 3


def test_a_variable_that_nothing_needs_is_dropped(net):
    def step(body, h, unread):
        return body.op("MUL", h, 2.0), body.op("COS", unread)

    h, _ = net.loop(lambda cond, h, _: cond.op("LESS", h, 50.0), step, net.input(value=1), net.input(3))
    assert net.rewritten(h).body.ops == ["MUL"]


PER_ROW = {
    "EXP": lambda body, row: body.op("EXP", row),
    "MAXIMUM": lambda body, row: body.op("MAXIMUM", row, body.weights(3)),
    "FULLY_CONNECTED": lambda body, row: body.dense(row, 3, 3),
    "DEQUANTIZE": lambda body, row: body.op("FULLY_CONNECTED", row, body.widened(body.weights(3, 3)), None),
    "BATCH_MATMUL": lambda body, row: body.op("BATCH_MATMUL", row, body.weights(3, 3)),
    "SUM": lambda body, row: body.op("SUM", row, [-1], keepDims=True),
    "COS": lambda body, row: body.op("RESHAPE", body.op("COS", body.op("RESHAPE", row, [3, 2])), [2, 3]),
}


@pytest.mark.parametrize("length", [TRIPS, Dynamic(TRIPS)], ids=["fixed", "open"])
@pytest.mark.parametrize("name", PER_ROW)
def test_work_on_the_inputs_rows_is_done_for_all_trips_at_once(net, name, length):
    result = net.rewritten(scan(net, net.input(length, 2, 3), PER_ROW[name]))
    assert inside(result) and not {name, "FULLY_CONNECTED"} & set(inside(result))


def second_axis(body, x, i):
    begin, end = (body.op("PACK", 0, at, valuesCount=2) for at in (i, body.op("ADD", i, 1)))
    return body.op("STRIDED_SLICE", x, begin, end, [1, 1], beginMask=1, endMask=1, shrinkAxisMask=2)


@pytest.mark.parametrize(
    ("shape", "read"),
    [
        ((2, TRIPS, 3), second_axis),
        ((2, TRIPS, 3), lambda body, x, i: body.op("GATHER", x, i, axis=1)),
        ((TRIPS + 4, 2, 3), lambda body, x, i: body.op("GATHER", x, body.op("ADD", i, 2))),
    ],
)
def test_rows_may_lie_along_any_axis_and_start_late(net, shape, read):
    result = net.rewritten(scan(net, net.input(*shape), PER_ROW["EXP"], read, TRIPS))
    assert "EXP" in result.ops and "EXP" not in inside(result)


def test_a_loop_with_no_state_goes(net):
    def step(body, i, rows, x):
        return body.flex("TensorListSetItem", rows, i, body.op("EXP", body.op("GATHER", x, i))), x

    x = net.input(Dynamic(TRIPS), 3)
    rows, _ = net.repeat(net.size(x), step, net.flex("TensorListReserve", [3], net.size(x), element_dtype="float32"), x)
    assert net.rewritten(net.flex("TensorListStack", rows, [3], element_dtype="float32")).ops == ["EXP"]


@pytest.mark.parametrize(
    ("start", "test", "limit", "step", "count"),
    [
        (0, "LESS", 4, 1, 4),
        (1, "LESS", 8, 3, 3),
        (2, "LESS_EQUAL", 6, 2, 3),
        (3, "GREATER", 0, -1, 3),
        (9, "GREATER_EQUAL", 0, -3, 4),
        (5, "LESS", 2, 1, 0),
    ],
)
def test_a_loop_of_a_few_trips_is_unrolled_however_it_counts(net, start, test, limit, step, count):
    def trip(body, i, h):
        return body.op("ADD", i, step) if step > 0 else body.op("SUB", i, -step), body.op("SIN", h)

    i, h = net.loop(lambda cond, i, _: cond.op(test, i, limit), trip, start, net.input(3))
    assert net.rewritten(net.op("ADD", h, net.op("CAST", net.op("ADD", i, 9), dtype="float32"))).ops == [
        "SIN"
    ] * count + ["ADD"]


def test_the_lower_of_two_limits_ends_a_loop(net):
    def test(cond, i, j, _):
        return cond.op("LOGICAL_AND", cond.op("LESS", i, 50), cond.op("GREATER", 3, j))

    def trip(body, i, j, h):
        return body.op("ADD", i, 1), body.op("ADD", 1, j), body.op("SIN", h)

    assert net.rewritten(net.loop(test, trip, 0, 0, net.input(3))[2]).ops == ["SIN"] * 3


def test_a_long_loop_is_unrolled_only_for_a_gpu(net):
    y = scan(net, net.input(TRIPS, 2, 3))
    assert "WHILE" in net.rewritten(y, fixed=True, in_process=True).ops
    assert set(net.rewritten(y, fixed=True).ops) == {"SLICE", "RESHAPE", "ADD", "TANH", "CONCATENATION"}


@pytest.mark.parametrize(
    ("count", "shape", "repeats"), [(40, (3,), 8), (35, (3,), 7), (37, (3,), 1), (40, (40_000,), 1)]
)
def test_a_small_body_makes_several_trips_at_once(net, count, shape, repeats):
    assert len(net.rewritten(last_state(net, count, shape=shape)).body.all("SIN")) == repeats


def test_a_body_with_state_of_its_own_is_not_repeated(net):
    y = last_state(net, 4, lambda body, h: body.op("ADD", h, body.op("RANDOM_UNIFORM", [3], dtype="float32")))
    assert len(net.unchecked(y).body.all("RANDOM_UNIFORM")) == 1


def test_nested_loops_collect_rows_in_small_buffers(net):
    result = net.rewritten(scan(net, net.input(1009, 2, 3)))
    buffers = [body["DYNAMIC_UPDATE_SLICE"].inputs[0].shape[0] for body in result.bodies()]
    assert buffers == [1024, 64, 8]


def test_an_open_length_gets_nested_loops_too(net):
    result = net.rewritten(scan(net, net.input(Dynamic(100), 2, 3)))
    assert [body.ops.count("TANH") for body in result.bodies()] == [0, 0, 0, 1]


def test_a_list_of_unknown_length_grows_in_an_outer_loop(net):
    def step(body, h, rows):
        return body.op("ADD", h, 1.0), body.flex("TensorListPushBack", rows, h)

    empty = net.flex("EmptyTensorList", np.int32([]), -1, element_dtype="float32")
    _, rows = net.loop(lambda cond, h, _: cond.op("LESS", h, 100.0), step, net.input(value=0), empty)
    outer, inner = net.rewritten(net.flex("TensorListStack", rows, np.int32([]), element_dtype="float32")).bodies()
    assert "FILL" in outer.ops
    assert "DYNAMIC_UPDATE_SLICE" in inner.ops and "FILL" not in inner.ops


def with_row_set(net, index, **attrs):
    rows = net.flex("TensorListFromTensor", net.input(4, 30), [30])
    rows = net.flex("TensorListSetItem", rows, index, net.input(30), **attrs)
    return net.flex("TensorListStack", rows, [30], element_dtype="float32")


@pytest.mark.parametrize(("index", "grows"), [(2, False), (2, True), (6, True)])
def test_a_row_outside_a_loop_is_set_by_builtins(net, index, grows):
    y = with_row_set(net, net.input(dtype="int32", value=index), resize_if_index_out_of_bounds=grows)
    result = net.rewritten(y)
    assert "DYNAMIC_UPDATE_SLICE" in result.ops and ("FILL" in result.ops) == grows


def test_for_a_gpu_a_row_is_set_by_a_concatenation(net):
    assert set(net.rewritten(with_row_set(net, 2), fixed=True).ops) == {"SLICE", "RESHAPE", "CONCATENATION"}


def test_a_loop_whose_faster_form_is_past_the_builtins_limits_stays_as_it_is(net):
    shape = (1, 1, 1, 1, 1, 2)
    assert len(net.rewritten(scan(net, net.input(3, *shape), shape=shape)).bodies()) == 1


def sine_or_cosine(net, test):
    def then(inner, x):
        return inner.op("SIN", x), x, inner.op("EXP", x)

    def otherwise(inner, x):
        return inner.op("COS", x), x, inner.op("NEG", x)

    return net.branch(test, then, otherwise, net.input(3))


@pytest.mark.parametrize(("limit", "name"), [(2, "SIN"), (9, "COS")])
def test_a_branch_on_a_known_condition_is_taken(net, limit, name):
    test = net.op("GREATER", net.size(net.input(Dynamic(2), 3), 1), limit)
    assert net.rewritten(sine_or_cosine(net, test)[0]).ops == [name]


def test_a_branch_returns_only_what_differs_and_is_read(net):
    chosen, same, _ = sine_or_cosine(net, net.input(dtype="bool"))
    assert [[op.name for op in graph.ops] for graph in net.rewritten(net.op("ADD", chosen, same))["IF"].callees()] == [
        ["SIN"],
        ["COS"],
    ]


@pytest.mark.parametrize("value", [False, True])
def test_a_branch_that_picks_a_flag_is_a_select(net, value):
    test, flag = net.input(dtype="bool", value=value), net.input(dtype="bool", value=False)
    (y,) = net.branch(test, lambda inner, x: [inner.op("LOGICAL_NOT", x)], lambda _, x: [x], flag)
    assert net.rewritten(y, in_process=True).ops == ["LOGICAL_NOT", "SELECT_V2"]
