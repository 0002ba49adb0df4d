import numpy as np

from tests.opcases._arrays import MOVABLE, ints, like, off, replaced, some_axes, sparse
from tests.oracle.draw import COMPLEX, FLOATS, INDEX, NUMERIC, REAL, sampler

SET_TYPES = ("int32", "int64", "int32", "int8", "int16", "uint8", "uint16", "string", "string")


@sampler("SparseToDense", recorded=20)
def to_dense(draw, case):
    indices, values, shape = sparse(draw, draw.shape(1, 3), draw.choice(MOVABLE), draw.flag(0.3))
    indices = ints(draw, indices, wrong=0.1)
    if len(shape) == 1 and draw.flag():
        indices = indices.reshape(() if indices.size == 1 else -1)
    default = like(draw, values, ())
    values = like(draw, values, ()) if draw.flag(0.2) else values
    case.run(case.op, indices, shape.astype(indices.dtype), values, default, validate_indices=draw.flag())


@sampler("SparseReorder")
def reorder(draw, case):
    indices, values, shape = sparse(draw, draw.shape(1), draw.choice(MOVABLE), True)
    case.run(case.op, indices, values[draw.flag(0.05) :], shape)


@sampler("SparseReshape", recorded=14)
def reshape(draw, case):
    indices, _, shape = sparse(draw, draw.shape(1), "bool", draw.flag())
    dims = draw.rng.permutation([*shape, *[1] * draw.flag()]).tolist()
    if len(dims) > 1 and draw.flag():
        dims[:2] = [dims[0] * dims[1]]
    if draw.flag():
        dims[draw.axis(len(dims))] = -1
    case.run(case.op, indices, shape, ints(draw, dims, "int64", 0.1))


@sampler("SparseSlice", recorded=12)
def slices(draw, case):
    parts = sparse(draw, draw.shape(1, 3, 5), draw.choice(MOVABLE), draw.flag())
    rank = parts[2].shape
    case.run(case.op, *parts, ints(draw, draw.array("int64", rank, 0, 2), "int64"), draw.array("int64", rank, 0, 5))


@sampler("SparseSplit")
def split(draw, case):
    shape = draw.shape(1, 3, 6)
    axis = draw.axis(len(shape))
    parts = sparse(draw, shape, draw.choice(MOVABLE), draw.flag())
    case.run(case.op, ints(draw, axis, "int64"), *parts, num_split=draw.int(1, max(shape[axis], 2)))


@sampler("SparseConcat")
def concat(draw, case):
    shape, dtype = draw.shape(1, 3), draw.choice(MOVABLE)
    axis = draw.axis(len(shape))
    parts = [sparse(draw, off(draw, replaced(shape, axis, draw.int(0, 3))), dtype) for _ in range(draw.int(2, 3))]
    case.run(case.op, *map(list, zip(*parts)), concat_dim=axis)


@sampler("SparseFillEmptyRows", recorded=14)
def fill_empty_rows(draw, case):
    indices, values, shape = sparse(draw, (draw.int(0, 6), *draw.shape(0, 2, 2)), draw.choice(MOVABLE), draw.flag())
    case.run(case.op, ints(draw, indices, "int64", 0.1), values, shape, like(draw, values, ()))


@sampler("SparseFillEmptyRowsGrad")
def fill_empty_rows_grad(draw, case):
    grad = draw.array(draw.choice(NUMERIC), (draw.int(0, 8),))
    case.run(case.op, ints(draw, draw.rng.permutation(len(grad))[: draw.int(0, 8)], "int64", 0.1), grad)


@sampler("SparseAdd", "SparseSparseMaximum", "SparseSparseMinimum", recorded=12)
def two_sparse(draw, case):
    shape, dtype = draw.shape(1, 3), draw.choice(NUMERIC if case.op == "SparseAdd" else REAL)
    parts = [*sparse(draw, shape, dtype), *sparse(draw, off(draw, shape), dtype)]
    thresh = np.array(draw.choice([0, 0, 1, 3]), {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype))
    case.run(case.op, *parts, *[thresh] * (case.op == "SparseAdd"))


@sampler("SparseTensorDenseAdd")
def dense_add(draw, case):
    dims, index_type = draw.shape(1), draw.choice(INDEX)
    indices, values, shape = sparse(draw, dims, draw.choice(NUMERIC), True)
    dense = like(draw, values, off(draw, dims))
    case.run(case.op, ints(draw, indices, index_type), values, shape.astype(index_type), dense)


@sampler("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def dense_cwise(draw, case):
    dims = draw.shape(1)
    indices, values, shape = sparse(draw, dims, draw.choice(REAL), True)
    dense = draw.array(values.dtype, off(draw, draw.broadcastable(dims)), 1, 5)
    case.beyond_tensorflow = 0 in dims
    case.run(case.op, ints(draw, indices, "int64"), values, shape, dense)


@sampler("SparseTensorDenseMatMul", recorded=20)
def dense_mat_mul(draw, case):
    (m, k, n), adjoint_a, adjoint_b = draw.shape(3, 3, 5), draw.flag(), draw.flag()
    dtype = draw.choice((*FLOATS, *COMPLEX, "int32"))
    indices, values, shape = sparse(draw, (k, m) if adjoint_a else (m, k), dtype, True)
    b = draw.array(dtype, off(draw, (n, k) if adjoint_b else (k, n)), -1, 1)
    case.run(case.op, ints(draw, indices), values, shape, b, adjoint_a=adjoint_a, adjoint_b=adjoint_b)


@sampler("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse", recorded=12)
def reduce(draw, case):
    shape = draw.shape(1, 3)
    indices, values, dims = sparse(draw, shape, draw.choice(NUMERIC if "Sum" in case.op else REAL), draw.flag())
    axes = draw.axis(len(shape)) if draw.flag(0.3) else some_axes(draw, len(shape))
    if values.itemsize == 2 and values.dtype.kind not in "iu":
        values = np.round(values.astype(np.float32)).astype(values.dtype)  # Exact sums, in whatever order.
    case.run(case.op, indices, values, dims, ints(draw, axes, "int32"), keep_dims=draw.flag())


@sampler("SparseSoftmax")
def softmax(draw, case):
    case.run(case.op, *sparse(draw, draw.shape(2 - draw.flag(0.1), 3), draw.choice(FLOATS), draw.flag()))


@sampler("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation", recorded=16)
def set_operation(draw, case):
    outer, dtype, validate = draw.shape(1 - draw.flag(0.05), 2, 3), draw.choice(SET_TYPES), draw.flag(0.7)
    pool, inputs = draw.array(dtype, (6,)), []
    for kind in case.op.removesuffix("SetOperation").split("To"):
        shape = (*off(draw, outer, 0.03), draw.int(0, 5))
        if kind == "Dense":
            inputs.append(pool[draw.rng.integers(0, 6, shape)])
        else:
            indices, _, dims = sparse(draw, shape, dtype, validate and draw.flag(0.05))
            inputs += [indices, pool[draw.rng.integers(0, 6, len(indices))], dims]
    operation = draw.choice(["a-b", "b-a", "intersection", "union"] * 5 + ["UNION", "xor"])
    case.run(case.op, *inputs, set_operation=operation, validate_indices=validate)


@sampler("SetSize")
def set_size(draw, case):
    case.run(case.op, *sparse(draw, draw.shape(2 - draw.flag(0.1), 3), draw.choice(SET_TYPES), draw.flag(0.1)))
