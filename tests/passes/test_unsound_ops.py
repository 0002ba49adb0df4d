"""Shape rules and simplifiers decline an op that makes no sense. In strict mode, any other exception fails a test."""

import contextlib
import random

import numpy as np
import pytest

import flexdelegate
from subgraphs import Model, Tensor
from tests.passes.builtin_cases import CASES, build
from tests.passes.nets import Dynamic, quantized, run
from tests.passes.rewriter import rewritten
from tests.random_graphs import RandomGraph

OPTIONS = "axis batchDims strideH dilationWFactor filterWidth blockSize ellipsisMask newAxisMask shrinkAxisMask".split()


def other_operands(graph, x):
    """What could stand where `x` does, legally or not."""
    shape = x.initial_shape
    ranks = [(), shape[1:], (*shape, 2), (0, *shape[1:]), tuple(size + 1 for size in shape)]
    yield None
    for new in [None, shape, (None,) * len(shape), *ranks]:
        yield Tensor(f"x{len(graph.inputs)}", x.dtype, new)
    if x.dtype not in ("string", "resource"):
        for new in ranks:
            yield Tensor.constant(np.ones(new, x.dtype))
        for value in 0, -1, -9, 9:
            yield Tensor.constant(np.full(shape, value).astype(x.dtype))
        for dtype in "float32", "int64", "bool":
            yield Tensor.constant(np.ones(shape, dtype))
        yield quantized(Tensor.constant(np.ones(shape, np.int8)))


def spoil(graph, op, rng):
    names = [name for name in OPTIONS if name in op.options]
    kind = rng.random()
    if kind < 0.1:
        op.options, op.options_type = {}, "DequantizeOptions"  # An empty table, for which the runtime takes zeros.
    elif kind < 0.3 and names:
        op.options[rng.choice(names)] = rng.choice([0, 1, 3, 9, -9])
    elif kind < 0.35:
        op.inputs = rng.choice([op.inputs[:-1], op.inputs + op.inputs[:1]])
    elif present := [i for i, x in enumerate(op.inputs) if x]:
        position = rng.choice(present)
        x = op.inputs[position] = rng.choice([*other_operands(graph, op.inputs[position])])
        if x and x.data is None:
            graph.inputs.append(x)


def rewrite_spoiled(content, rng):
    model = Model.read(content)
    graph = model.subgraphs[0]
    op = rng.choice(graph.ops)
    spoil(graph, op, rng)
    if all(x and x.data is not None for x in op.inputs):
        return  # It would go to a kernel, to be folded.
    shapes = {x.name: [3 if size is None else size for size in x.shape or ()] for x in graph.inputs}
    form = rng.choice([{}, {"trust_shapes": False}, {"shapes": shapes}, {"shapes": shapes, "in_process": True}])
    with contextlib.suppress(flexdelegate.Error):
        rewritten(model.to_bytes(), **form)


def test_each_builtin_with_a_spoiled_operand_or_option():
    rng = random.Random(0)
    for case in CASES:
        net, outputs = build(case, {"n": 4, "m": 6, "k": 2}, dynamic=True)
        content = net.content(*outputs)
        for _ in range(8):
            rewrite_spoiled(content, rng)


def test_random_graphs_with_a_spoiled_op():
    for seed in range(100):
        content, rng = RandomGraph(seed, with_flex=False).content, random.Random(seed)
        for _ in range(6):
            rewrite_spoiled(content, rng)


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("SUM", [[3]], {}),
        ("TRANSPOSE", [[0, 1, 5]], {}),
        ("SQUEEZE", [], {"squeezeDims": [5]}),
        ("GATHER", [0], {"axis": 3}),
    ],
)
def test_an_axis_that_is_not_there_is_left_for_the_runtime_to_report(net, name, operands, options):
    y = net.op(name, net.input(2, 3, 1), *operands, **options)
    result = net.unchecked(y, in_process=True)
    assert result.ops == [name]
    with pytest.raises(RuntimeError):
        run(result.model.to_bytes(), net.feeds)


def test_an_op_whose_rank_is_wrong_only_before_the_first_trip_does_not_stop_the_rewrite(net):
    def step(body, i, total, x):
        def joined(inner, total, x):
            return [inner.op("CONCATENATION", inner.op("TRANSPOSE", total, [1, 0]), x, axis=1)]

        return *body.branch(body.op("GREATER", i, 0), joined, lambda inner, _, x: [inner.flex("Neg", x)], total, x), x

    total, _ = net.repeat(net.input(dtype="int32"), step, 0.0, net.input(Dynamic(2), 2))
    then, otherwise = net.unchecked(total).body["IF"].callees()
    assert [op.name for op in then.ops + otherwise.ops] == ["TRANSPOSE", "CONCATENATION", "NEG"]


@pytest.mark.parametrize("name", ["ADD", "WHILE", "IF"])
def test_a_model_with_an_operand_missing_is_left_as_it_is(net, name):
    (y,) = net.repeat(9, lambda body, i, h: [body.op("SIN", h)], net.op("ADD", net.input(3), 1.0))
    (y,) = net.branch(net.input(dtype="bool"), lambda _, x: [x], lambda inner, x: [inner.op("NEG", x)], y)
    next(op for op in net.graph.ops if op.name == name).inputs[0] = None
    assert rewritten(net.content(y)) is None
