"""Each row of the table against the stock builtin, and each rule through generated code against TensorFlow."""

import numpy as np
import pytest

from flexdelegate.lowering import registry
from flexdelegate.native.table import ROWS
from flexdelegate.runtime.values import for_runtime
from tests.native.running import MACHINES, Generated, assert_close
from tests.oracle.check import cases_by_op, compare, describe
from tests.oracle.models import STYLES, CaseModel, arrays_of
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
# The first do not fill a vector, and the second leave a part of one over.
SIZES = [{"n": 2, "m": 6, "k": 12}, {"n": 19, "m": 36, "k": 6}]


@pytest.mark.parametrize("name", sorted(ROWS.keys() - IN_PROGRAMS))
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


def is_usable(case):
    """The Interpreter gives empty inputs to the original ops."""
    return case.want is not None and CaseModel.can_hold(case) and all(x.size for x in arrays_of(case))


@pytest.mark.parametrize("name", [name for name in cases_by_op() if name.partition("-")[2] in registry.names()])
def test_a_rule_as_generated_code_gives_what_tensorflow_does(name):
    for turn, case in enumerate(filter(is_usable, cases_by_op()[name]), len(name)):
        model = CaseModel(case, STYLES[turn % len(STYLES)])
        generated = Generated(model.content, list(MACHINES)[turn % len(MACHINES)])
        if generated.form:
            outputs = generated({key: for_runtime(x) for key, x in model.inputs.items()})
            got = {y.name: value for y, value in zip(generated.graph.outputs, outputs)}
            results = [[got.get(tensor.name) for tensor in step] for step in model.steps]
            assert compare(case, results, case.want) is None, describe(case)
