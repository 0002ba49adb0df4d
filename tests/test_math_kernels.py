"""What recorded cases cannot show: accuracy over a whole range, paths for large inputs, and ops with no CPU oracle."""

import math
import subprocess
import sys

import numpy as np
import pytest

from flexdelegate import EagerContext
from flexdelegate.errors import InvalidArgumentError, LimitError
from flexdelegate.kernels.values import Variant, strings


def run(op, *inputs, **attrs):
    outputs = EagerContext().execute(op, *inputs, **attrs)
    return outputs[0] if len(outputs) == 1 else outputs


def uniform(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def test_float32_erf_is_accurate_everywhere():
    magnitudes = np.concatenate([np.linspace(0, 12, 30_000), np.geomspace(1e-30, 3e38, 3000), [np.inf]])
    x = np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(np.float32)
    np.testing.assert_allclose(run("Erf", x), [math.erf(value) for value in x], rtol=5e-7)


@pytest.mark.parametrize(("low", "high", "rtol"), [(-20, 2, 1e-6), (2, 9, 6e-6)])
def test_float32_erfc_keeps_its_relative_accuracy(low, high, rtol):
    x = np.linspace(low, high, 40_000, dtype=np.float32)
    np.testing.assert_allclose(run("Erfc", x), [math.erfc(value) for value in x], rtol=rtol)


def test_common_float32_ops_do_not_import_scipy():
    code = """
import sys, numpy as np, flexdelegate
context, x = flexdelegate.EagerContext(), np.eye(4, dtype="f")
for op in ("Erf", "Erfc", "Sigmoid", "Softmax", "MatrixInverse", "Cholesky", "Qr"):
    context.execute(op, x)
context.execute("MatrixTriangularSolve", x, x)
if not np.__version__.startswith("1."):
    context.execute("RFFT", x, [4])
sys.exit("scipy" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_round_leaves_integers_alone():
    assert run("Round", np.int64([2**62 + 1, -3])).tolist() == [2**62 + 1, -3]


class Tally(Variant):
    def __init__(self, count):
        self.count = count

    def add(self, other):
        return Tally(self.count + other.count)


def test_add_n_asks_variants_to_add_themselves():
    assert run("AddN", [Tally(1), Tally(2), Tally(4)]).count == 7
    vector = strings([Tally(1), Tally(2)])
    assert [item.count for item in run("AddN", [vector, vector])] == [2, 4]


def test_accumulate_n_adds():
    assert run("AccumulateNV2", [[1, 2], [10, 20], [100, 200]], shape=[2]).tolist() == [111, 222]


@pytest.mark.parametrize(
    ("op", "want"),
    [
        ("SegmentSumV2", [5, 0, 4, 0]),
        ("SegmentProdV2", [6, 1, 4, 1]),
        ("SegmentMaxV2", [3, -(2**31), 4, -(2**31)]),
        ("SegmentMinV2", [2, 2**31 - 1, 4, 2**31 - 1]),
    ],
)
def test_v2_segment_ops_fill_empty_segments_with_the_identity(op, want):
    assert run(op, [2, 3, 4], [0, 0, 2], 4).tolist() == want


@pytest.mark.parametrize("ids", [np.arange(600) // 7, np.arange(600) // 590 * 40], ids=["even", "skewed"])
@pytest.mark.parametrize(("op", "reducer"), [("SegmentMean", np.mean), ("SegmentMin", np.min)])
def test_large_segments(op, reducer, ids):
    data = uniform(600, 4, 8)
    want = [reducer(data[ids == i], 0) if i in ids else np.zeros((4, 8)) for i in range(ids[-1] + 1)]
    np.testing.assert_allclose(run(op, data, ids), want, atol=1e-6)


@pytest.mark.parametrize("lower", [False, True])
def test_large_triangular_solve(lower):
    matrix, rhs = uniform(2, 75, 75, dtype=float) + 9 * np.eye(75), uniform(75, 3, dtype=float)
    triangle = np.tril(matrix) if lower else np.triu(matrix)
    np.testing.assert_allclose(triangle @ run("MatrixTriangularSolve", matrix, rhs, lower=lower), [rhs, rhs])


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_decompositions_rebuild_their_input(dtype):
    x = uniform(2, 4, 4, dtype=dtype)
    x += 1j * x[::-1] if dtype is np.complex64 else 0
    s, u, v = run("Svd", x)
    np.testing.assert_allclose(u * s[:, None] @ v.conj().swapaxes(1, 2), x, atol=1e-5)
    for op, matrix, attrs in [("Eig", x, {"Tout": "complex64"}), ("SelfAdjointEigV2", x + x.conj().swapaxes(1, 2), {})]:
        values, vectors = run(op, matrix, **attrs)
        np.testing.assert_allclose(matrix @ vectors, vectors * values[:, None], atol=1e-5)
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


def test_svd_gives_nan_only_for_the_matrix_that_is_not_finite():
    s, _, _ = run("Svd", np.float32([[[np.inf, 0], [0, 1]], [[2, 0], [0, -3]]]))
    np.testing.assert_array_equal(s, [[np.nan, np.nan], [3, 2]])


@pytest.mark.parametrize(
    ("op", "want"),
    [
        ("BatchMatrixDeterminant", [36]),
        ("BatchMatrixInverse", [[[1 / 4, 0], [0, 1 / 9]]]),
        ("BatchCholesky", [[[2, 0], [0, 3]]]),
        ("BatchFFT", [[[4, 4], [9, -9]]]),
    ],
)
def test_retired_names_still_run(op, want):
    np.testing.assert_allclose(run(op, np.complex64([[[4, 0], [0, 9]]])), want, atol=1e-6)


HUGE = np.int64(2**40)
NOTHING = np.zeros(0, np.float32)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Range", [np.int64(0), HUGE, np.int64(1)]),
        ("LinSpace", [0.0, 1.0, HUGE]),
        ("UnsortedSegmentSum", [[1.0], [0], HUGE]),
        ("SegmentMean", [[1.0], HUGE.reshape(1)]),
        ("DenseBincount", [np.int64([1]), HUGE, NOTHING]),
        ("MatMul", [NOTHING.reshape(2**20, 0), NOTHING.reshape(0, 2**20)]),
        ("Sum", [NOTHING.reshape(HUGE, 0), 1]),
        ("RFFT", [NOTHING.reshape(2**20, 0), [2**20]]),
    ],
)
def test_sizes_chosen_by_a_model_are_limited(op, inputs):
    with pytest.raises(LimitError, match="MAX_TENSOR_BYTES"):
        run(op, *inputs)


@pytest.mark.parametrize("equation", ["ij,jk", "ij->ik", "i.j,jk->ik", "ij,jk->iz", "...j,jk->k", "ijk,jk->i"])
def test_einsum_names_the_equation_that_it_refuses(equation):
    with pytest.raises(InvalidArgumentError, match=r"equation|ellipsis"):
        run("Einsum", [uniform(2, 2), uniform(2, 2)], equation=equation)
