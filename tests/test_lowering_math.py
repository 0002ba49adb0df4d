"""That the main math ops are lowered, and what the samplers do not reach: patterns, high ranks and accuracy."""

import math

import numpy as np
import pytest
import scipy.special

import flexdelegate
from flexdelegate.flex_model import add_flex_op
from subgraphs import Model, Signature, Subgraph, Tensor
from tests.oracle.models import INSTALLED_RUNTIMES, stock

ROOT_HALF = math.sqrt(0.5)
both_shapes = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def normal(*shape):
    return np.random.default_rng([7, *shape]).normal(size=shape).astype(np.float32)


def lowered(build, *arrays, dynamic=False):
    """`build(op, *inputs)` as a file without Flex ops. Operands that are not tensors become constants."""
    graph = Subgraph("main")

    def tensor(x):
        if isinstance(x, Tensor | list):
            return x if isinstance(x, Tensor) else [*map(tensor, x)]
        return Tensor.constant(np.asarray(x, getattr(x, "dtype", np.float32)))

    def op(name, *inputs, **attrs):
        return add_flex_op(graph, name, *map(tensor, inputs), **attrs)[0]

    shapes = [[None if axis < dynamic else size for axis, size in enumerate(x.shape)] for x in arrays]
    inputs = [graph.add_input(f"x{i}", x.dtype.name, shape) for i, (x, shape) in enumerate(zip(arrays, shapes))]
    graph.outputs = [build(op, *inputs)]
    result = flexdelegate.lower(Model([graph], {"run": Signature.of(graph)}).to_bytes())
    assert result.remaining == []
    return result


def runs(result, *arrays):
    for runtime in INSTALLED_RUNTIMES:
        for xnnpack in (True, False):
            runner = stock(result.content, runtime, xnnpack).get_signature_runner("run")
            yield from runner(**{f"x{i}": x for i, x in enumerate(arrays)}).values()


def check(build, arrays, want, dynamic=False, rtol=2e-5, atol=2e-5):
    """The counts of the builtins, once the file has given `want` on every runtime."""
    result = lowered(build, *arrays, dynamic=dynamic)
    for got in runs(result, *arrays):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol, atol)
    return result.after


def gelu(x):
    return x * scipy.special.ndtr(x.astype(np.float64))


def gate(op, x):
    return op("AddV2", op("Erf", op("RealDiv", x, math.sqrt(2))), 1)


GELU_FORMS = {
    "half first": lambda op, x: op("Mul", op("Mul", 0.5, x), gate(op, x)),
    "half in the gate": lambda op, x: op("Mul", x, op("Mul", gate(op, x), 0.5)),
    "half last": lambda op, x: op("Mul", op("Mul", x, gate(op, x)), 0.5),
    "divided last": lambda op, x: op("RealDiv", op("Mul", gate(op, x), x), 2),
    "erfc": lambda op, x: op("Mul", op("Mul", 0.5, x), op("Erfc", op("Mul", op("Neg", x), ROOT_HALF))),
    "subtracted": lambda op, x: op("Mul", x, op("Sub", 0.5, op("Mul", op("Erf", op("Mul", x, -ROOT_HALF)), 0.5))),
}


@both_shapes
@pytest.mark.parametrize("form", GELU_FORMS)
def test_gelu_becomes_one_builtin(form, dynamic):
    x = 3 * normal(2, 3, 8)
    assert check(GELU_FORMS[form], [x], gelu(x), dynamic) == {"GELU": 1}


def test_gelu_with_its_constants_folded_into_weights():
    x, weights, bias = normal(3, 5), normal(5, 4), normal(4)

    def build(op, x):
        half, scaled = (op("AddV2", op("MatMul", x, weights * k), bias * k) for k in (0.5, ROOT_HALF))
        return op("Mul", half, op("AddV2", op("Erf", scaled), 1))

    counts = check(build, [x], gelu(x @ weights + bias))
    assert (counts["GELU"], counts["FULLY_CONNECTED"]) == (1, 1)


def test_gelu_with_other_constants_and_factors():
    x, y = normal(3, 5), normal(5)
    counts = check(
        lambda op, x, y: op("Mul", op("Mul", y, x), op("AddV2", op("Erf", op("Mul", x, 0.7)), 1)),
        [x, y],
        y * x * (1 + scipy.special.erf(0.7 * x)),
    )
    assert counts["GELU"] == 1


@pytest.mark.parametrize("offset, shift", [(1.01, 0), (1, 0.1)])
def test_what_only_resembles_gelu_is_left(offset, shift):
    x = normal(3, 5)
    counts = check(
        lambda op, x: op("Mul", x, op("AddV2", op("Erf", op("AddV2", x, shift)), offset)),
        [x],
        x * (scipy.special.erf(x + shift) + offset),
    )
    assert "GELU" not in counts


def magnitudes(low, high, signed=True):
    x = np.geomspace(low, high, 4001).astype(np.float32)
    return np.concatenate([x, -x]) if signed else x


FUNCTIONS = {
    "Erf": (scipy.special.erf, magnitudes(1e-20, 1e30)),
    "Erfc": (scipy.special.erfc, magnitudes(1e-20, 5)),
    "Softplus": (lambda x: np.logaddexp(x, 0), np.append(magnitudes(1e-5, 80), magnitudes(1e3, 1e38))),
    "Log1p": (np.log1p, np.concatenate([magnitudes(1e-20, 0.999), magnitudes(1, 1e38, False)])),
    "Expm1": (np.expm1, magnitudes(1e-20, 88)),
    "Sinh": (np.sinh, magnitudes(1e-20, 89.4)),
    "Cosh": (np.cosh, magnitudes(1e-20, 89.4)),
    "Tan": (np.tan, magnitudes(1e-20, 1000)),
    "Atan": (np.arctan, magnitudes(1e-20, 1e30)),
    "Asin": (np.arcsin, magnitudes(1e-20, 1)),
    "Acos": (np.arccos, magnitudes(1e-20, 1)),
    "Asinh": (np.arcsinh, magnitudes(1e-20, 1e38)),
    "Acosh": (np.arccosh, 1 + magnitudes(1e-7, 1e38, False)),
    "Atanh": (np.arctanh, magnitudes(1e-20, 0.9999)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_has_a_small_relative_error(name):
    function, x = FUNCTIONS[name]
    # The error of the EXP in XNNPACK grows with its argument.
    rtol = 5e-6 if name in ("Expm1", "Sinh", "Cosh") else 2e-6
    check(lambda op, x: op(name, x), [x], function(x.astype(np.float64)), rtol=rtol, atol=0)


@pytest.mark.parametrize("name, function", [("Lgamma", scipy.special.gammaln), ("Digamma", scipy.special.digamma)])
def test_gamma_functions(name, function):
    x = np.concatenate([magnitudes(1e-10, 1e20, False), -magnitudes(1e-10, 30.5, False)])
    check(lambda op, x: op(name, x), [x], function(x.astype(np.float64)), rtol=4e-6, atol=4e-6)


@both_shapes
@pytest.mark.parametrize(
    "left, right", [((2, 3, 2, 2, 3, 2, 2), (2, 2)), ((2, 1, 2, 1, 2, 1, 2), (3, 1, 3, 1, 3, 1)), ((2,) * 7, ())]
)
@pytest.mark.parametrize("name, function", [("Mul", np.multiply), ("Less", np.less), ("Maximum", np.maximum)])
def test_broadcasting_past_the_rank_limit(name, function, left, right, dynamic):
    x, y = normal(*left), np.asarray(normal(*right))
    check(lambda op, x, y: op(name, x, y), [x, y], function(x, y), dynamic)


@both_shapes
@pytest.mark.parametrize(
    "equation, shapes, transposes",
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)], 0),
        ("bhqd,bhkd->bhkq", [(2, 3, 4, 5), (2, 3, 6, 5)], 0),
        ("bqhd,bkhd->bhqk", [(2, 4, 3, 5), (2, 6, 3, 5)], 2),
        ("...ij,...jk->...ik", [(2, 1, 3, 2, 2, 4, 5), (2, 3, 1, 2, 1, 5, 3)], 0),
        ("abcde,abef->abcdf", [(2, 3, 2, 4, 5), (2, 3, 5, 3)], 0),
        ("bi,bj->bij", [(2, 3), (2, 4)], 0),
        ("bii->b", [(2, 3, 3)], 0),
    ],
)
def test_einsum_transposes_no_more_than_it_must(equation, shapes, transposes, dynamic):
    arrays = [normal(*shape) for shape in shapes]
    counts = check(
        lambda op, *x: op("Einsum", list(x), equation=equation), arrays, np.einsum(equation, *arrays), dynamic
    )
    assert counts.get("TRANSPOSE", 0) == transposes


@pytest.mark.parametrize("dynamic", [0, 1, 2])
def test_weights_become_fully_connected(dynamic):
    x, weights = normal(2, 4, 5), normal(5, 3, 2)
    want = np.einsum("btd,dhk->bthk", x, weights)
    counts = check(lambda op, x: op("Einsum", [weights, x], equation="dhk,btd->bthk"), [x], want, dynamic)
    assert counts["FULLY_CONNECTED"] == 1 and "TRANSPOSE" not in counts
    matrix = weights[:, :, 0].copy()
    assert check(lambda op, x: op("MatMul", x, matrix), [x[0]], x[0] @ matrix, dynamic) == {"FULLY_CONNECTED": 1}


def hard_matrices(size):
    """Zeros on the diagonal, tied pivots and rows of very different scales."""
    shift = np.roll(np.eye(size, dtype=np.float32), 1, 0)
    tied = np.tril(np.ones((size, size), np.float32))[::-1]
    scaled = (normal(size, size) + 3 * shift) * np.geomspace(1e-4, 1e4, size, dtype=np.float32)[:, None]
    return np.stack([shift, tied, scaled, *normal(3, size, size)])


@both_shapes
@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_elimination_pivots(size, dynamic):
    x = hard_matrices(size)
    wide = x.astype(np.float64)
    check(lambda op, x: op("MatrixInverse", x), [x], np.linalg.inv(wide), dynamic, 1e-3, 1e-4)
    check(lambda op, x: op("MatrixDeterminant", x), [x], np.linalg.det(wide), dynamic, 1e-4, 0)


@both_shapes
def test_cholesky_and_triangular_solve(dynamic):
    x, rhs = normal(4, 5, 9), normal(4, 5, 2)
    x = x @ x.swapaxes(1, 2)
    want = np.linalg.solve(np.linalg.cholesky(x), rhs)
    check(lambda op, x, rhs: op("MatrixTriangularSolve", op("Cholesky", x), rhs), [x, rhs], want, dynamic)


def test_cholesky_of_an_indefinite_matrix_is_nan():
    x = np.float32([[[4, 0], [0, 9]], [[1, 2], [2, 1]], [[1, 1], [1, 1]]])
    for got in runs(lowered(lambda op, x: op("Cholesky", x), x), x):
        assert got[0].tolist() == [[2, 0], [0, 3]] and np.isnan(got[1:, [0, 1, 1], [0, 0, 1]]).all()


@pytest.mark.parametrize(
    "name, arrays",
    [
        ("MatrixInverse", [np.float32([[1, 2], [2, 4]])]),
        ("SparseSoftmaxCrossEntropyWithLogits", [normal(2, 3), np.int32([0, 3])]),
        ("Bincount", [np.int32([1, -1]), np.array(3, np.int32), np.float32([1, 1])]),
    ],
)
def test_input_that_tensorflow_refuses_stops_the_model(name, arrays):
    result = lowered(lambda op, *inputs: op(name, *inputs), *arrays)
    with pytest.raises(RuntimeError, match=r"(?i)gather"):
        next(runs(result, *arrays))


@both_shapes
def test_training_ops(dynamic):
    x, dy, labels = normal(4, 3), normal(5, 3)[:4], np.int64([2, 0, 1, 1])
    check(lambda op, dy, x: op("ReluGrad", dy, x), [dy, x], dy * (x > 0), dynamic)
    loss = -scipy.special.log_softmax(x, 1)[range(4), labels]
    check(lambda op, *inputs: op("SparseSoftmaxCrossEntropyWithLogits", *inputs), [x, labels], loss, dynamic)


@both_shapes
def test_reductions_past_the_rank_limit(dynamic):
    x = normal(2, 3, 2, 1, 2, 2, 3)
    check(lambda op, x: op("Sum", x, np.int32([1, 2, -1])), [x], x.sum((1, 2, -1)), dynamic)
    check(lambda op, x: op("Max", x, np.int32([0, 4]), keep_dims=True), [x], x.max((0, 4), keepdims=True), dynamic)
    check(lambda op, x: op("Softmax", x), [x], scipy.special.softmax(x, -1), dynamic)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", ["FloorDiv", "Div", "Mod"])
def test_integer_division_is_exact(name, dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(3)
    drawn = rng.integers(info.min, info.max, 150, dtype) >> rng.integers(0, info.bits - 1, 150, dtype)
    values = np.concatenate([drawn, np.array([info.min, info.min + 1, info.max, 0, 1, 2, -2, 3], dtype)])
    x, y = values[:, None], values[(values != 0) & (values != -1)]
    top, bottom = x.astype(object), y.astype(object)
    truncated = abs(top) // abs(bottom) * np.sign(top) * np.sign(bottom)
    want = {"FloorDiv": top // bottom, "Div": truncated, "Mod": top - truncated * bottom}[name]
    for got in runs(lowered(lambda op, x, y: op(name, x, y), x, y), x, y):
        np.testing.assert_array_equal(got, want.astype(dtype))
