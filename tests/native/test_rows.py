"""Each row of the table against the stock builtin, and each rule through generated code against TensorFlow."""

import numpy as np
import pytest

from flexdelegate.lowering import registry
from flexdelegate.native.table import ROWS
from tests.native.running import MACHINES, Generated, assert_close, check_generated
from tests.oracle.check import cases_by_op, describe
from tests.oracle.models import STYLES
from tests.passes import builtin_cases
from tests.passes.builtin_cases import Input, cases
from tests.passes.nets import run

MORE = [
    *cases("SOFTMAX", Input("n 3 m"), beta=0.5),
    *cases("BITCAST", Input("n m"), out="int32"),
    *cases("DIV FLOOR_DIV FLOOR_MOD", Input("n 4", "int32", [-7, 7, 0, 9]), np.int32([2, -2, 5, -1]), out="int32"),
    *cases("TOPK_V2", Input("n 300", "int32"), 7, out="int32 int32"),
]
CASES = [case for case in builtin_cases.CASES if case.name in ROWS] + MORE
IN_PROGRAMS = {"WHILE", "IF", "SET_ROW", "GROW", "READ_VARIABLE", "ASSIGN_VARIABLE"}
FLEX_ROWS = {name for name in ROWS if name.startswith("Flex")}
# The first do not fill a vector, and the second leave a part of one over.
SIZES = [{"n": 2, "m": 6, "k": 12}, {"n": 19, "m": 36, "k": 6}]


@pytest.mark.parametrize("name", sorted(ROWS.keys() - IN_PROGRAMS - FLEX_ROWS))
def test_a_row_gives_what_the_builtin_does(name):
    taken, turn = set(), 0
    for case in [case for case in CASES if case.name == name]:
        for sizes in SIZES:
            for dynamic in False, True:
                net, results = builtin_cases.build(case, sizes, dynamic)
                if name == "BITCAST":  # It has no shape rule.
                    results[0].shape = (None, None)
                content, turn = net.content(*results), turn + 1
                generated = Generated(content, list(MACHINES)[turn % len(MACHINES)])
                if not generated.form:
                    continue
                try:
                    want = run(content, net.feeds)
                except RuntimeError:  # These sizes do not suit the case.
                    with pytest.raises(RuntimeError, match=name):
                        generated(net.feeds)
                    continue
                assert_close(generated(net.feeds), want, where=f"{case} {sizes} {dynamic=}")
                taken |= generated.taken
    assert name in taken


WITH_RULES_OR_ROWS = {*registry.names(), *(name.removeprefix("Flex") for name in FLEX_ROWS)}


@pytest.mark.parametrize("name", [name for name in cases_by_op() if name.partition("-")[2] in WITH_RULES_OR_ROWS])
def test_a_flex_op_as_generated_code_gives_what_tensorflow_does(name):
    op, taken = name.partition("-")[2], set()
    for turn, case in enumerate(cases_by_op()[name], len(name)):
        if case.want is not None:
            level = list(MACHINES)[turn % len(MACHINES)]
            outcome, why, ops = check_generated(case, STYLES[turn % len(STYLES)], level)
            assert outcome != "wrong", f"{describe(case)}: {why}"
            taken |= ops
    assert f"Flex{op}" in taken or f"Flex{op}" not in FLEX_ROWS


def test_every_flex_row_has_recorded_cases():
    assert {f"Flex{name.partition('-')[2]}" for name in cases_by_op()} >= FLEX_ROWS
