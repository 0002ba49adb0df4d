import numpy as np

from tests.opcases._arrays import MOVABLE, ints, off
from tests.oracle.draw import INDEX, NUMERIC, REAL, sampler


def ranked(draw):
    """Rows with ties and infinities. NaN is left out: it has no place in the order that TensorFlow sorts by."""
    shape = (*draw.shape(0, 2, 3), draw.choice([1, 3, 6, 9, 20, 300]))
    spread = draw.choice([2, 100])
    x = draw.array(draw.choice(REAL), shape, -spread, spread, special=0.2 * draw.flag(0.3))
    x[x != x] = 0
    return x


@sampler("TopKV2", recorded=40)
def top_k(draw, case):
    x = ranked(draw)
    k = ints(draw, draw.int(0, min(x.shape[-1], 12)), draw.choice(["int32", "int32", "int64", "int16"]))
    case.run(case.op, x, k, sorted=draw.flag(0.7), index_type=draw.choice(["int32", "int32", "int64", "int16"]))


@sampler("NthElement")
def nth_element(draw, case):
    x = ranked(draw)
    case.run(case.op, x, ints(draw, draw.int(0, x.shape[-1] - 1), "int32"), reverse=draw.flag())


@sampler("InTopK", "InTopKV2", recorded=12)
def in_top_k(draw, case):
    predictions = np.round(draw.array("float32", draw.shape(2, 2, 6), special=0.1))
    targets = draw.array(draw.choice(INDEX), off(draw, predictions.shape[:1]), -1, predictions.shape[1])
    if case.op == "InTopK":
        case.run(case.op, predictions, targets, k=draw.int(0, 4))
    else:
        case.run(case.op, predictions, targets, np.array(draw.int(0, 4), targets.dtype))


@sampler("LowerBound", "UpperBound", recorded=16)
def bound(draw, case):
    dtype, rows = draw.choice(REAL), draw.choice([0, 1, 1, 2, 3, 40])
    edges = draw.array(dtype, (rows, draw.int(0, 6)))
    edges = np.sort(edges.astype(np.float64)).astype(dtype)
    values = np.concatenate([draw.array(dtype, (rows, draw.int(0, 4)), special=0.3), edges[:, ::2]], 1)
    case.run(case.op, edges, values[draw.flag(0.05) :], out_type=draw.choice(INDEX))


@sampler("Where", recorded=14)
def where(draw, case):
    case.run(case.op, draw.array(draw.choice((*NUMERIC, *["bool"] * 20)), draw.shape(0, 5), -1, 1, special=0.5))


@sampler("UnravelIndex")
def unravel_index(draw, case):
    dims, dtype = draw.shape(1), draw.choice(INDEX)
    indices = draw.array(dtype, draw.shape(0, 1), 0, max(int(np.prod(dims)) - 1 + draw.flag(0.2), 0))
    case.run(case.op, indices, np.array(dims, dtype))


def repetitive(draw, dtype, shape):
    pool = draw.array(dtype, (draw.choice([2, 5, 30]),), -20, 20, special=0.2)
    if dtype == "bfloat16":
        pool[pool == 0] = 0  # TensorFlow hashes its two zeros apart, so it finds them equal only by chance.
    return pool[draw.rng.integers(0, len(pool), shape)]


@sampler("Unique", "UniqueWithCounts", recorded=14)
def unique(draw, case):
    x = repetitive(draw, draw.choice(MOVABLE), (draw.choice([0, 1, 8, 20, 150]), *[2] * draw.flag(0.05)))
    case.run(case.op, x, out_idx=draw.choice(INDEX))


@sampler("UniqueV2", "UniqueWithCountsV2", recorded=14)
def unique_slices(draw, case):
    x = repetitive(draw, draw.choice(MOVABLE), draw.shape(1, 3, 3))
    axis = draw.axis(x.ndim)
    x = x.take(draw.rng.integers(0, x.shape[axis], draw.int(1, 8)), axis) if x.size else x
    case.run(case.op, x, ints(draw, [axis] * draw.flag(0.85)), out_idx=draw.choice(INDEX))


@sampler("ListDiff", recorded=14)
def list_diff(draw, case):
    both, cut = repetitive(draw, draw.choice(MOVABLE), (draw.choice([0, 8, 20, 150]),)), draw.int(0, 5)
    case.run(case.op, both[cut:], both[:cut], out_idx=draw.choice(INDEX))
