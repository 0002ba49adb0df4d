"""Each builtin's shape rule against the shapes that the stock runtime gives, with fixed sizes and with open ones."""

import numpy as np
import pytest

from tests.passes.builtin_cases import CASES, build
from tests.passes.nets import invoked
from tests.passes.rewriter import builtins_with_shape_rules

# Values for the open sizes. No two are equal, and any sum, product or quotient of them differs between the rows.
SIZES = [{"n": 4, "m": 6, "k": 10}, {"n": 12, "m": 18, "k": 14}]
# Drafts use these for lists, and no runtime has them. The tests of loops rely on their shapes.
OUR_OWN = {"SET_ROW", "GROW"}


def true_shapes(case, sizes):
    net, outputs = build(case, sizes, dynamic=True)
    return [tuple(detail["shape"]) for detail in invoked(net.content(*outputs), net.feeds).get_output_details()]


def inferred_shapes(case, dynamic):
    """The shapes of the op's results and of the graph's inputs, as an op that reads them all is given them."""
    net, outputs = build(case, SIZES[0], dynamic)
    copies = [net.op("CAST", x, dtype="float64") for x in net.graph.inputs]
    shapes = [x.shape for x in net.unchecked(net.custom("Probe", *outputs, *copies))["Probe"].inputs]
    return shapes[: len(outputs)], shapes[len(outputs) :]


def test_every_shape_rule_has_a_case():
    assert {case.name for case in CASES} == builtins_with_shape_rules() - OUR_OWN


@pytest.mark.parametrize("case", CASES, ids=str)
def test_fixed_sizes_give_fixed_sizes(case):
    for got, want in zip(inferred_shapes(case, dynamic=False)[0], true_shapes(case, SIZES[0]), strict=True):
        assert len(got) == len(want)
        assert all(size == true or (type(size) is not int and case.depends_on_values) for size, true in zip(got, want))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_size_is_fixed_or_an_inputs_exactly_where_the_runtimes_is(case):
    results, inputs = inferred_shapes(case, dynamic=True)
    values = {}
    for shape, *fed in zip(inputs, *[build(case, sizes, True)[0].feeds.values() for sizes in SIZES]):
        values |= {size: true for size, true in zip(shape, zip(*map(np.shape, fed))) if type(size) is not int}
    for got, *want in zip(results, *[true_shapes(case, sizes) for sizes in SIZES], strict=True):
        assert len(got) == len(want[0])
        for size, true in zip(got, zip(*want)):
            if type(size) is int:
                assert true == (size, size)
            elif size in values:
                assert true == values[size]
            elif not case.depends_on_values:
                assert true[0] != true[1] and true not in values.values(), "the size could have been known"
