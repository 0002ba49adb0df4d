"""Array and sparse kernels in situations that eager TensorFlow cannot answer, or that recorded cases would bloat."""

import numpy as np
import pytest

from flexdelegate import EagerContext, limits
from flexdelegate.errors import InvalidArgumentError, LimitError
from flexdelegate.kernels.array.scatter import scatter_nd_into, scatter_rows_into
from flexdelegate.kernels.array.slicing import strided_index
from flexdelegate.kernels.values import Variant
from tests.oracle.check import difference, recorded_cases


def run(op, *inputs, **attrs):
    return EagerContext().execute(op, *inputs, **attrs)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def assert_same(got, want):
    assert [difference(a, b) for a, b in zip(got, want, strict=True)] == [None] * len(want)


def valid_cases(family, op):
    found = [(*case.steps[0][1:], case.want[0]) for case in recorded_cases(family) if case.op == op and case.want]
    assert found
    return found


@pytest.mark.parametrize("op", ["MatrixDiag", "MatrixDiagPart", "MatrixSetDiag", "MatrixBandPart"])
def test_retired_batch_op_gives_what_its_successor_does(op):
    for inputs, attrs, want in valid_cases("array_blocks", op):
        if op == "MatrixBandPart":
            inputs = [inputs[0], *map(i64, inputs[1:])]
        assert_same(run(f"Batch{op}", *inputs, **attrs), want)


def test_retired_top_k_gives_what_its_successor_does():
    for (x, k), attrs, (values, indices) in valid_cases("array_search", "TopKV2"):
        assert_same(run("TopK", x, k=k.item(), sorted=attrs["sorted"]), [values, i32(indices)])


@pytest.mark.parametrize("op", ["SpaceToDepth", "DepthToSpace"])
def test_channels_first_is_channels_last_transposed(op):
    for (x,), attrs, (want,) in valid_cases("array_blocks", op):
        assert_same(run(op, x.transpose(0, 3, 1, 2), data_format="NCHW", **attrs), [want.transpose(0, 3, 1, 2)])


def test_tile_grad_sums_the_tiles():
    assert_same(run("TileGrad", i32([[1, 2, 3, 4], [10, 20, 30, 40]]), i32([2, 2])), [i32([[44, 66]])])
    with pytest.raises(InvalidArgumentError, match="divide"):
        run("TileGrad", i32([1, 2, 3]), i32([2]))


def test_parallel_concat_joins_single_rows():
    assert_same(run("ParallelConcat", [i32([[1, 4]]), i32([[2, 5]])], shape=(2, 2)), [i32([[1, 4], [2, 5]])])
    with pytest.raises(InvalidArgumentError, match="one row"):
        run("ParallelConcat", [i32([[1], [2]])], shape=(2, 1))


def test_strided_index_is_the_python_expression():
    masks = {"begin_mask": 0, "end_mask": 1, "ellipsis_mask": 2, "new_axis_mask": 4, "shrink_axis_mask": 8}
    assert strided_index([1, 0, 0, -1], [0, 0, 0, 0], [2, 1, 1, 1], **masks) == np.s_[1::2, ..., None, -1]


@pytest.mark.parametrize("width", [1, 3, 300])
@pytest.mark.parametrize("order", "CF")
def test_scatter_updates_any_layout_in_place(width, order):
    target = np.ones((3, width), np.int32, order)
    scatter_rows_into(target, i32([2, 0, 2]), i32(5), np.multiply)
    scatter_nd_into(target, i32([1, 1]), np.full((2, width), 3, np.int32), np.subtract)
    assert target.tolist() == [[value] * width for value in (5, -5, 25)]


def test_a_refused_scatter_changes_nothing():
    target = np.zeros(3, np.int32)
    with pytest.raises(InvalidArgumentError, match="-1"):
        scatter_rows_into(target, i32([0, -1]), i32([7, 7]), None)
    assert not target.any()


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "complex64"])
def test_large_sparse_product_equals_the_dense_one(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-1, 2, (50, 40)).astype(dtype), rng.integers(-2, 3, (50, 64)).astype(dtype)
    got = run("SparseTensorDenseMatMul", i64(np.argwhere(a)), a[a != 0], i64(a.shape), b, adjoint_a=True)
    assert_same(got, [a.T @ b])


def test_top_k_of_rows_with_nan_still_names_distinct_positions():
    x = np.tile(np.arange(300, dtype=np.float32) % 7, (3, 1))
    x[1, :10] = np.nan
    _, indices = run("TopKV2", x, i32(4))
    assert indices[[0, 2]].tolist() == [[6, 13, 20, 27]] * 2
    assert len(set(indices[1])) == 4


class Box(Variant):
    def __init__(self, content):
        self.content = content

    def zeros_like(self):
        return Box(0)


def test_variants_pass_through_shape_ops():
    a, b = Box(1), Box(2)
    [packed] = run("Pack", [a, b])
    assert run("Unpack", packed, num=2) == [a, b]
    assert run("Squeeze", *run("ExpandDims", a, i32(0))) == run("Reshape", a, i32([])) == [a]
    assert run("GatherV2", packed, i32(1), i32(0)) == [b]
    assert [box.content for box in (*run("ZerosLike", a), *run("ZerosLike", packed)[0])] == [0, 0, 0]


ONE, ROW = np.float32(1), np.ones((1, 100), np.float32)
GROWING = {
    "Fill": [i32([100, 100]), ONE],
    "BroadcastTo": [ROW, i32([100, 100])],
    "Tile": [ROW, i32([100, 1])],
    "Pad": [ROW, i32([[0, 99], [0, 0]])],
    "OneHot": [i32([0]), i32(10_000), ONE, ONE],
    "Diag": [ROW],
    "MatrixDiag": [ROW],
    "Gather": [ROW, i32([0] * 100)],
    "GatherNd": [ROW, i32([[0]] * 100)],
    "ScatterNd": [i32([[0]]), ROW, i32([100, 100])],
    "DynamicStitch": [[i32([99])], [ROW]],
    "SparseToDense": [i32([0]), i32([10_000]), ONE, ONE],
    "SparseFillEmptyRows": [i64([[0]]), ROW[0, :1], i64([10_000]), ONE],
    "SparseReduceSum": [i64([[0]]), ROW[0, :1], i64([10_000]), i32([])],
}


@pytest.mark.parametrize("op", GROWING)
def test_a_size_that_the_model_chose_is_limited(op, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TENSOR_BYTES", 10_000)
    with pytest.raises(LimitError):
        run(op, *GROWING[op])
