import numpy as np

from tests.oracle.draw import COMPLEX, FLOATS, INDEX, REAL, sampler

WIDE = ("float32", "float32", "float32", "float64", *COMPLEX)
PRODUCTS = (*FLOATS, *COMPLEX, *INDEX)


def size(draw, high=4):
    return 0 if draw.flag(0.04) else draw.int(1, high)


def factor(draw, dtype, shape):
    reach = 9 if "int" in dtype else 1
    return draw.array(dtype, shape, -reach, reach)


def factor_shapes(draw, flip_a, flip_b):
    rows, inner, columns = size(draw), size(draw), size(draw)
    return (rows, inner)[:: -1 if flip_a else 1], (inner + draw.flag(0.05), columns)[:: -1 if flip_b else 1]


@sampler("MatMul", "SparseMatMul", recorded=12)
def mat_mul(draw, case):
    dtype = draw.choice(PRODUCTS if case.op == "MatMul" else ("float32", "bfloat16"))
    flip_a, flip_b = draw.flag(), draw.flag()
    a, b = (factor(draw, dtype, shape) for shape in factor_shapes(draw, flip_a, flip_b))
    case.tolerance = 1e-2 if case.op == "SparseMatMul" else None  # TensorFlow may round its inputs to bfloat16.
    case.run(case.op, a, b, transpose_a=flip_a, transpose_b=flip_b)


@sampler("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", recorded=12)
def batch_mat_mul(draw, case):
    dtype, attrs = draw.choice(PRODUCTS), {"adj_x": draw.flag(), "adj_y": draw.flag()}
    if case.op == "BatchMatMulV3":
        dtype, attrs["Tout"] = ("int8", "int32") if draw.flag(0.3) else (dtype, dtype)
    batch = draw.shape(0, 2, 3)
    broadcasts = case.op != "BatchMatMul" or draw.flag(0.1)
    shapes = factor_shapes(draw, attrs["adj_x"], attrs["adj_y"])
    x, y = (factor(draw, dtype, (draw.broadcastable(batch) if broadcasts else batch) + shape) for shape in shapes)
    case.run(case.op, x, y, **attrs)


@sampler("Cross")
def cross(draw, case):
    dtype, shape = draw.choice(REAL), (*draw.shape(0, 2), 3 - draw.flag(0.1))
    case.run("Cross", factor(draw, dtype, shape), factor(draw, dtype, shape))


@sampler("Einsum", recorded=60)
def einsum(draw, case):
    dtype = draw.choice(PRODUCTS)
    sizes = {label: size(draw, 3) for label in "abcD"}
    spread = draw.shape(0, 2, 3) if draw.flag(0.4) else None
    terms, inputs = [], []
    for _ in range(1 + draw.flag(0.8)):
        labels = [str(label) for label in draw.rng.choice(list(sizes), draw.int(0, 3), replace=draw.flag(0.3))]
        shape = [sizes[label] + (sizes[label] > 0 and draw.flag(0.02)) for label in labels]
        if spread is not None and draw.flag(0.8):
            at = draw.int(0, len(labels))
            labels[at:at], shape[at:at] = ["..."], draw.broadcastable(spread)
        terms.append(labels)
        inputs.append(factor(draw, dtype, tuple(shape)))
    used = sorted({label for labels in terms for label in labels})
    output = [label for label in used if draw.flag(0.95 if label == "..." else 0.6)]
    output += [label for label in output if label != "..." and draw.flag(0.08)]
    equation = ",".join(map("".join, terms)) + "->" + "".join(draw.rng.permutation(output))
    case.run("Einsum", inputs, equation=equation)


def transform_rank(op):
    return int(op[-2]) if op.endswith("D") else 1


@sampler("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D", recorded=6)
def complex_transform(draw, case):
    rank = transform_rank(case.op)
    case.run(case.op, draw.array(draw.choice(COMPLEX), draw.shape(rank - draw.flag(0.1), rank + 1, 5), -1, 1))


@sampler("RFFT", "RFFT2D", "RFFT3D", "IRFFT", "IRFFT2D", "IRFFT3D")
def real_transform(draw, case):
    real, complex_ = draw.choice((("float32", "complex64"), ("float32", "complex64"), ("float64", "complex128")))
    rank, inverse = transform_rank(case.op), case.op.startswith("I")
    lengths = [draw.int(1, 9 - 2 * rank) for _ in range(rank)]
    needed = [*lengths[:-1], lengths[-1] // 2 + 1] if inverse else lengths
    shape = (*draw.shape(0, 1, 3), *(max(length + draw.choice((-1, 1, 2, *[0] * 9)), 1) for length in needed))
    x = draw.array(complex_ if inverse else real, shape, -1, 1)
    case.run(case.op, x, np.array(lengths, "int32"), **({"Treal": real} if inverse else {"Tcomplex": complex_}))


def matrices(draw, case, rows=None, columns=None, dtype=None, boost=0):
    """Square unless told otherwise. A boost to the diagonal keeps them well conditioned."""
    rows = size(draw) if rows is None else rows
    columns = rows + draw.flag(0.04) if columns is None else columns
    x = draw.array(dtype or draw.choice(WIDE), (*draw.shape(0, 2, 2, empty=0.04), rows, columns), -1, 1)
    case.tolerance = 2e-4 if x.real.dtype == np.float32 else 1e-9
    return x + boost * np.eye(rows, columns, dtype=x.dtype)


def right_sides(draw, matrix, batch=None):
    batch = matrix.shape[:-2] if batch is None else batch
    return draw.array(matrix.dtype, (*batch, matrix.shape[-2] + draw.flag(0.04), draw.int(1, 3)))


def sometimes_singular(draw, x):
    if draw.flag(0.1):
        x[..., :1, :] = 0
    return x


@sampler("MatrixDeterminant", "LogMatrixDeterminant")
def determinant(draw, case):
    case.run(case.op, sometimes_singular(draw, matrices(draw, case)))


@sampler("MatrixInverse")
def inverse(draw, case):
    case.run(case.op, sometimes_singular(draw, matrices(draw, case, boost=4)), adjoint=draw.flag())


@sampler("MatrixSquareRoot", "MatrixLogarithm")
def matrix_function(draw, case):
    dtype = draw.choice(COMPLEX if case.op == "MatrixLogarithm" else WIDE)
    case.run(case.op, matrices(draw, case, dtype=dtype, boost=4))


@sampler("Cholesky", recorded=12)
def cholesky(draw, case):
    x = matrices(draw, case, boost=5)
    # For a complex matrix that fails, TensorFlow means to give NaN and gives 0.
    if draw.flag(0.3) and x.size and x.dtype.kind == "f":
        x.flat[0] = -1
        # After a failure TensorFlow leaves the upper triangle unwritten.
        case.unchecked = [case.run(case.op, x)]
        case.run("MatrixBandPart", case.unchecked[0], np.int64(-1), np.int64(0))
    else:
        case.run(case.op, x)


@sampler("Lu")
def lu(draw, case):
    case.run(case.op, sometimes_singular(draw, matrices(draw, case)), output_idx_type=draw.choice(INDEX))


@sampler("Qr", recorded=16)
def qr(draw, case):
    x = matrices(draw, case, draw.int(1, 4), draw.int(1, 4))
    case.run(case.op, np.triu(x) if draw.flag(0.2) else x, full_matrices=draw.flag())


def moduli(case, x, dtype):
    """Vectors are defined up to a phase."""
    if dtype.kind == "c":
        return case.run("ComplexAbs", x, Tout=np.finfo(dtype).dtype)
    return case.run("Abs", x)


@sampler("Svd", recorded=12)
def svd(draw, case):
    x = matrices(draw, case, draw.int(1, 4), draw.int(1, 4))
    compute_uv, full = draw.flag(0.7), draw.flag()
    result = case.run(case.op, x, compute_uv=compute_uv, full_matrices=full)
    case.unchecked = [result[1], result[2]]
    if compute_uv and not (full and abs(x.shape[-1] - x.shape[-2]) > 1):
        moduli(case, result[1], x.dtype)
        moduli(case, result[2], x.dtype)


@sampler("SelfAdjointEigV2")
def self_adjoint_eig(draw, case):
    x, compute_v = matrices(draw, case), draw.flag(0.7)
    result = case.run(case.op, x, compute_v=compute_v)
    case.unchecked = [result[1]]
    if compute_v:
        moduli(case, result[1], x.dtype)


@sampler("Eig")
def eig(draw, case):
    x, compute_v = matrices(draw, case), draw.flag(0.7)
    out = np.result_type(x.dtype, np.complex64)
    result = case.run(case.op, x, compute_v=compute_v, Tout=out)
    case.unchecked = [result[1]]
    if x.dtype.kind != "c":  # The eigenvalues come in no defined order.
        case.unchecked.append(result)
        case.run("Prod", result, np.int32(-1))
    elif compute_v:
        moduli(case, result[1], out)


@sampler("MatrixSolve")
def solve(draw, case):
    x = sometimes_singular(draw, matrices(draw, case, boost=4))
    case.run(case.op, x, right_sides(draw, x), adjoint=draw.flag())


@sampler("MatrixTriangularSolve", recorded=16)
def triangular_solve(draw, case):
    x = matrices(draw, case, boost=3)
    batch = draw.choice((x.shape[:-2], draw.broadcastable(x.shape[:-2]), (2, *x.shape[:-2])))
    case.run(case.op, x, right_sides(draw, x, batch), lower=draw.flag(), adjoint=draw.flag())


@sampler("MatrixSolveLs", recorded=12)
def least_squares(draw, case):
    x, fast = matrices(draw, case, draw.int(1, 4), draw.int(1, 4), boost=4), draw.flag()
    regularizer = np.float64(draw.choice((0, 0, 0, 0.5, 2, -1)))
    case.run(case.op, x if fast else sometimes_singular(draw, x), right_sides(draw, x), regularizer, fast=fast)


@sampler("TridiagonalSolve")
def tridiagonal_solve(draw, case):
    diagonals = matrices(draw, case, 3, draw.int(1, 6))
    diagonals[..., 1, :] += 4
    case.run(case.op, diagonals, right_sides(draw, diagonals.swapaxes(-1, -2)), partial_pivoting=draw.flag())


@sampler("TridiagonalMatMul")
def tridiagonal_mat_mul(draw, case):
    diagonals = matrices(draw, case, 3, draw.int(1, 6))
    case.run(case.op, *np.split(diagonals, 3, -2), right_sides(draw, diagonals.swapaxes(-1, -2)))
