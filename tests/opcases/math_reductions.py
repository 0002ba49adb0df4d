import numpy as np

from tests.oracle.draw import COMPLEX, FLOATS, INDEX, INTS, NUMERIC, REAL, sampler

WIDE = ("float32", "float32", "float64")
COUNTS = (*WIDE, *INDEX)


def values(draw, dtype, shape, special=0.15):
    # Sums of 16-bit floats are kept small, since TensorFlow rounds them at every step.
    reach = 1 if dtype in ("float16", "bfloat16") else 2 if dtype not in INTS else 9
    return draw.array(dtype, shape, -reach, reach, special * (dtype not in COMPLEX and draw.flag(0.3)))


def without_nan(x):
    """Whether Eigen's plain min and max pass on a NaN depends on its position and on the vector width."""
    x[x != x] = 0
    return x


@sampler("Sum", "Prod", "Mean", "Max", "Min", "EuclideanNorm", "All", "Any", recorded=14)
def reduction(draw, case):
    dtype = "bool" if case.op in ("All", "Any") else draw.choice(REAL if case.op in ("Max", "Min") else NUMERIC)
    shape = draw.shape(max_size=3)
    rank = len(shape)
    axes = [axis - rank * draw.flag(0.3) for axis in draw.rng.permutation(rank)[: draw.int(0, rank)]]
    if draw.flag(0.1):
        axes.append(draw.int(-rank - 1, rank))
    elif draw.flag(0.08):
        shape, axes = (65, 2, 3), [-1]
    axes = np.array(axes[0] if len(axes) == 1 and draw.flag() else axes, draw.choice(INDEX))
    # The norm of integers whose squares overflow is undefined.
    x = draw.array(dtype, shape, -1, 1) if case.op == "EuclideanNorm" else values(draw, dtype, shape)
    case.run(case.op, x, axes, keep_dims=draw.flag())


@sampler("ArgMax", "ArgMin", recorded=16)
def arg_extreme(draw, case):
    shape = draw.shape(1)
    axis = np.array(draw.int(-len(shape), len(shape) - draw.flag(0.9)), draw.choice(INDEX))
    case.run(case.op, values(draw, draw.choice((*REAL, "bool")), shape), axis, output_type=draw.choice(INDEX))


@sampler("Cumsum", "Cumprod", "CumulativeLogsumexp", recorded=12)
def scan(draw, case):
    dtype = draw.choice(FLOATS if case.op == "CumulativeLogsumexp" else NUMERIC)
    shape = draw.shape(1)
    axis = np.array(draw.int(-len(shape), len(shape) - draw.flag(0.9)), draw.choice(INDEX))
    x = values(draw, dtype, shape)
    case.run(case.op, without_nan(x) if "Log" in case.op else x, axis, exclusive=draw.flag(), reverse=draw.flag())


@sampler("Cumsum", recorded=4)
def long_sum_in_16_bits(draw, case):
    case.run(case.op, draw.array(draw.choice(("float16", "bfloat16")), (600,), 1, 1), np.int32(0))


@sampler("Range", recorded=24)
def value_range(draw, case):
    dtype = draw.choice((*COUNTS, *COUNTS, "float16", "bfloat16"))
    unit = 1 if dtype in INDEX else draw.choice((1, 0.1, 0.3))
    start, step = draw.int(-9, 9), draw.int(-4, 4)
    limit = start + draw.int(-1, 30) * np.sign(step)
    case.run("Range", *(np.array(value * unit).astype(dtype) for value in (start, limit, step)))


@sampler("LinSpace")
def lin_space(draw, case):
    dtype = draw.choice(WIDE)
    case.run("LinSpace", draw.array(dtype), draw.array(dtype), draw.array(draw.choice(INDEX), (), 0, 9))


def sorted_ids(draw, length):
    ids = draw.array(draw.choice(INDEX), (length,), -draw.flag(0.05), 5)
    return ids if draw.flag(0.05) else np.sort(ids)


def segment_data(draw, op, shape):
    if op.endswith(("Max", "Min")):
        return without_nan(values(draw, draw.choice(REAL), shape))
    return values(draw, draw.choice(NUMERIC), shape)


@sampler("SegmentSum", "SegmentProd", "SegmentMean", "SegmentMax", "SegmentMin", recorded=12)
def sorted_segments(draw, case):
    length = draw.int(0, 8)
    data = segment_data(draw, case.op, (length + draw.flag(0.04), *draw.shape(0, 2)))
    case.run(case.op, data, sorted_ids(draw, length))


@sampler("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin", recorded=12)
def unsorted_segments(draw, case):
    outer, count = draw.shape(0, 2), draw.int(1, 5)
    data = segment_data(draw, case.op, outer + draw.shape(0, 2))
    ids = draw.array(draw.choice(INDEX), outer, -draw.flag(0.3), count - draw.flag(0.93))
    case.run(case.op, data, ids, np.array(count, draw.choice(INDEX)))


@sampler("UnsortedSegmentSum", "UnsortedSegmentMax", recorded=1)
def many_wide_rows(draw, case):
    data = draw.array("int32", (260, 32), -1, 1).astype(draw.choice(("float32", "int32")))
    case.run(case.op, data, draw.array("int32", (260,), 0, 19), np.int32(21))


SPARSE = [f"SparseSegment{name}" for name in ("Sum", "Mean", "SqrtN")]


@sampler(*SPARSE, *(f"{op}WithNumSegments" for op in SPARSE))
def sparse_segments(draw, case):
    rows, length = draw.int(1, 5), draw.int(0, 12)
    data = values(draw, draw.choice(REAL if "Sum" in case.op else FLOATS), (rows, *draw.shape(0, 2)))
    indices = draw.array(draw.choice(INDEX), (length,), 0, rows - draw.flag(0.95))
    count = [np.array(draw.int(5, 8), draw.choice(INDEX))] * case.op.endswith("Segments")
    case.run(case.op, data, indices, sorted_ids(draw, length), *count)


@sampler(*(f"{op}Grad{version}" for op in SPARSE for version in ("", "V2")))
def sparse_segment_gradient(draw, case):
    rows, length = draw.int(1, 5), draw.int(1, 8)
    ids = np.sort(draw.array(draw.choice(INDEX), (length,), 0, 4))
    grad = values(draw, draw.choice(FLOATS), (ids[-1] + draw.choice((0, 2, *[1] * 9)), *draw.shape(0, 2, empty=0)))
    case.run(case.op, grad, draw.array(draw.choice(INDEX), (length,), 0, rows - draw.flag(0.95)), ids, np.int32(rows))


def bin_inputs(draw, shape, index):
    """Values, size and weights."""
    weights = draw.array(draw.choice(COUNTS), shape if draw.flag() else (0,))
    return draw.array(index, shape, -draw.flag(0.05), 7), draw.array(index, (), -draw.flag(0.2), 9), weights


@sampler("Bincount", recorded=12)
def bincount(draw, case):
    case.run(case.op, *bin_inputs(draw, draw.shape(0, 3), "int32"))


@sampler("DenseBincount", recorded=12)
def dense_bincount(draw, case):
    case.run(case.op, *bin_inputs(draw, draw.shape(1, 2, 6), draw.choice(INDEX)), binary_output=draw.flag())


@sampler("SparseBincount", recorded=12)
def sparse_bincount(draw, case):
    shape = draw.shape(1, 2, 5, empty=0)
    indices = np.argwhere(draw.array("bool", shape))
    data, size, weights = bin_inputs(draw, indices.shape[:1], draw.choice(INDEX))
    # TensorFlow does not check for negative values here, and writes outside the row.
    case.run(case.op, indices, np.abs(data), np.array(shape), size, weights, binary_output=draw.flag())


@sampler("RaggedBincount", recorded=12)
def ragged_bincount(draw, case):
    splits = np.cumsum([0, *draw.array("int64", (draw.int(1, 4),), 0, 4)])
    inputs = bin_inputs(draw, (splits[-1] + draw.flag(0.05),), draw.choice(INDEX))
    case.run(case.op, splits, *inputs, binary_output=draw.flag())


@sampler("HistogramFixedWidth", recorded=12)
def histogram(draw, case):
    dtype = draw.choice(COUNTS)
    limits = np.array([draw.int(-4, 0), draw.int(0, 4)], dtype)
    x = draw.array(dtype, draw.shape(), special=0.2 * (dtype in WIDE and draw.flag(0.3)))
    case.run(case.op, x, limits, np.int32(draw.int(0, 9)), dtype=draw.choice(INDEX))


@sampler("Bucketize", recorded=12)
def bucketize(draw, case):
    boundaries = [draw.int(-6, 6) / 2 for _ in range(draw.int(0, 5))]
    x = draw.array(draw.choice(COUNTS), draw.shape(), special=0.3)
    case.run(case.op, x, boundaries=boundaries if draw.flag(0.1) else sorted(boundaries))
