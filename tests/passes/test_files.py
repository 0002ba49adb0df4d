"""What a file keeps of the original's interface, and what it gains."""

import numpy as np
import pytest

import flexdelegate
from subgraphs import Model, Signature
from tests.passes.nets import Net, run
from tests.passes.rewriter import rewritten


def test_entry_points_keep_their_indices_when_a_loop_between_them_goes(net):
    other = Net("other")
    other.content(other.op("NEG", other.input(3)))
    net.content(*net.repeat(2, lambda body, i, h: [body.op("SIN", h)], net.input(3)))
    signatures = {"run": Signature.of(net.graph), "other": Signature.of(other.graph)}
    result = rewritten(Model([net.graph, *net.callees, other.graph], signatures).to_bytes())
    assert [[op.name for op in graph.ops] for graph in result.subgraphs] == [["SIN", "SIN"], [], [], ["NEG"]]


def test_a_file_with_fixed_shapes_fails_at_any_other(net):
    content = net.content(net.flex("Mean", net.input(2, 3), [0, 1]))
    x = net.weights(3, 2)
    np.testing.assert_allclose(run(flexdelegate.lower(content).content, {"x0": x}), [x.mean()], 1e-5)
    with pytest.raises(RuntimeError):
        run(flexdelegate.lower(content, shapes={"x0": [2, 3]}).content, {"x0": x})


def test_a_checked_input_outlives_arithmetic_on_its_view(net):
    x = net.input(6, dtype="int32")
    raised = net.op("NEG", net.op("ADD", net.op("RESHAPE", x, [2, 3]), 100))
    lowered = flexdelegate.lower(net.content(raised, net.op("NEG", x)), shapes={"x0": [6]})
    np.testing.assert_array_equal(run(lowered.content, net.feeds)[1], -net.feeds["x0"])


def test_a_size_that_a_rule_does_not_need_stays_open(net):
    y = net.op("MUL", net.flex("Neg", net.input(2, 3)), net.op("CAST", net.size(net.graph.inputs[0]), dtype="float32"))
    x = net.weights(5, 3)
    np.testing.assert_allclose(run(flexdelegate.lower(net.content(y)).content, {"x0": x}), [-5 * x], 1e-5)


def test_a_size_that_weights_fix_is_relied_on(net):
    x = net.input(2, 3)
    y = net.op("MUL", net.flex("Neg", net.dense(x, 4, 3)), net.op("CAST", net.size(x, 1), dtype="float32"))
    assert Model.read(flexdelegate.lower(net.content(y)).content).subgraphs[0].ops[-1].inputs[1].data


def test_each_tensor_has_a_name_of_its_own(net):
    (y,) = net.repeat(net.input(dtype="int32"), lambda body, i, h: [body.flex("Softsign", h)], net.input(3))
    model = Model.read(flexdelegate.lower(net.content(y)).content)
    names = [x.name for graph in model.subgraphs for x in graph.tensors()]
    assert all(names) and len(set(names)) == len(names)
