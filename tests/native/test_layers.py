"""Products and convolutions of many sizes, with weights that are constant or not, against the stock runtime."""

import random

import numpy as np
import pytest

from tests.native.running import MACHINES, Generated, assert_close
from tests.passes.nets import Dynamic, Net, quantized, run, tensor

SIZES = [1, 2, 3, 5, 8, 13, 16, 17, 33, 48, 70, 130]


def check(net, seed, y, tolerance=1e-4):
    content = net.content(y)
    generated = Generated(content, list(MACHINES)[seed % len(MACHINES)])
    assert not generated.left
    assert_close(generated(net.feeds), run(content, net.feeds), tolerance)


def drawn(seed):
    net, rng = Net(), random.Random(seed)

    def operand(*shape, may_be_constant=False):
        if may_be_constant and rng.random() < 0.5:
            return net.weights(*shape)
        return net.input(*[Dynamic(size) if rng.random() < 0.25 else size for size in shape])

    return net, rng, operand


@pytest.mark.parametrize("seed", range(60))
def test_matrix_products(seed):
    net, rng, operand = drawn(seed)
    rows, depth, columns = rng.choices(SIZES, k=3)
    if seed % 2:
        weights = operand(columns, depth, may_be_constant=True)
        y = net.op("FULLY_CONNECTED", operand(2, rows, depth), weights, net.weights(columns), keepNumDims=True)
    else:
        flips = {"adjX": rng.random() < 0.5, "adjY": rng.random() < 0.5}
        left = operand(*rng.choice([(), (3,), (2, 1)]), *(depth, rows) if flips["adjX"] else (rows, depth))
        sides = (columns, depth) if flips["adjY"] else (depth, columns)
        y = net.op("BATCH_MATMUL", left, operand(*rng.choice([(), (3,), (1,)]), *sides, may_be_constant=True), **flips)
    check(net, seed, y)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rows", "depth", "columns"), [(27, 30_000, 20), (50, 700, 300), (1, 700, 300)])
def test_products_that_overflow_the_cache(net, seed, rows, depth, columns):
    right = net.input(depth, columns) if depth > 1000 else net.weights(depth, columns)
    check(net, seed, net.op("BATCH_MATMUL", net.input(rows, depth), right))


@pytest.mark.parametrize("seed", range(60))
def test_convolutions(seed):
    net, rng, operand = drawn(seed)
    name = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D"][seed % 4]
    axes = "DHW" if name == "CONV_3D" else "HW"
    window, space = [rng.randint(1, 3) for _ in axes], [rng.randint(5, 9) for _ in axes]
    inputs, outputs = rng.choices(SIZES[:9], k=2)
    options = {f"stride{axis}": rng.randint(1, 2) for axis in axes} | {"padding": rng.randrange(2)}
    if name == "TRANSPOSE_CONV":
        steps = options["strideH"], options["strideW"]
        small = [(n - (k - 1) * options["padding"] + step - 1) // step for n, k, step in zip(space, window, steps)]
        operands = (
            [2, *space, outputs],
            operand(outputs, *window, inputs, may_be_constant=True),
            operand(2, *small, inputs),
        )
        return check(net, seed, net.op(name, *operands, dtype="float32", **options))
    options |= {f"dilation{axis}Factor": rng.randint(1, 2) for axis in axes}
    if name == "DEPTHWISE_CONV_2D":
        options["depthMultiplier"] = rng.randint(1, 3)
        outputs = inputs * options["depthMultiplier"]
    shape = {"CONV_2D": (outputs, *window, inputs), "CONV_3D": (*window, inputs, outputs)}.get(
        name, (1, *window, outputs)
    )
    x, weights = operand(2, *space, inputs), operand(*shape, may_be_constant=True)
    check(net, seed, net.op(name, x, weights, net.weights(outputs), fusedActivationFunction=seed % 3, **options))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_asymmetric", [True, False])
def test_quantized_weights_round_the_input_as_the_runtime_does(net, seed, is_asymmetric):
    weights = quantized(tensor(net.rng.integers(-127, 128, (20, 33)).astype(np.int8)))
    x = net.input(3, 33, value=net.weights(3, 33) * [[1], [0], [5]])
    check(
        net, seed, net.op("FULLY_CONNECTED", x, weights, net.weights(20), asymmetricQuantizeInputs=is_asymmetric), 1e-5
    )


@pytest.mark.parametrize("seed", range(12))
def test_suppression_and_top_k_of_many(net, seed):
    count = [3, 40, 500][seed % 3] + seed
    corners = net.rng.random((count, 2))
    boxes = net.input(Dynamic(count), 4, value=np.hstack([corners, corners + net.rng.normal(0, 0.2, (count, 2))]))
    scores = net.input(Dynamic(count))
    kept, number = net.ops("NON_MAX_SUPPRESSION_V4", boxes, scores, 25, 0.3, -0.5, dtypes=["int32"] * 2)
    best = net.ops("TOPK_V2", net.op("ROUND", scores), min(count, 1 + 2 * seed), dtypes=["float32", "int32"])
    content = net.content(kept, number, *best)
    assert_close(Generated(content, list(MACHINES)[seed % len(MACHINES)])(net.feeds), run(content, net.feeds), 0)
