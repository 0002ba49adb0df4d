import numpy as np

from tests.opcases._text import row_splits, texts
from tests.oracle.draw import ANY, INDEX, sampler


def wide_int(draw):
    return draw.choice([draw.int(0, 99), draw.int(0, 2**62), -draw.int(1, 2**62)])


@sampler("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong", recorded=12)
def buckets(draw, case):
    x = (
        texts(draw, (40,), most=8)
        if draw.flag(0.3)
        else texts(draw, draw.shape(max_rank=2), most=draw.choice([4, 200]))
    )
    attrs = {"key": [wide_int(draw), wide_int(draw)]} if case.op.endswith("Strong") else {}
    case.run(case.op, x, num_buckets=draw.choice([1, 10, 1000, 2**31, 2**63 - 1, 2**63 - 1, 0]), **attrs)


@sampler("Fingerprint", recorded=16)
def fingerprint(draw, case):
    dtype = draw.choice([*ANY, *["string"] * 20])
    # For a row of no strings TensorFlow leaves its output unwritten.
    x = draw.array(dtype, draw.shape(draw.flag(0.9), 3, empty=0.08 * (dtype != "string")))
    case.run(case.op, x, b"farmhash64" if draw.flag(0.95) else b"md5")


def features(draw, shape, dtypes=("string", "int64")):
    return draw.array(draw.choice(dtypes), shape, -1000, 1000, special=0.2)


def sparse_columns(draw, batch, count):
    columns = [], [], []
    for _ in range(count):
        indices = np.argwhere(draw.rng.random((batch, 3)) < 0.6)
        for column, part in zip(columns, (indices, features(draw, (len(indices),)), np.array([batch, 3]))):
            column.append(part)
    return columns


@sampler("SparseCross", "SparseCrossV2", "SparseCrossHashed", recorded=14)
def sparse_cross(draw, case):
    batch, count, strong = draw.int(0, 3), draw.int(0, 2), draw.flag()
    # For a strong hash TensorFlow reads a dense integer as an address.
    dtypes = ["string"] if strong and case.op == "SparseCrossHashed" else ["string", "int64"]
    dense = [features(draw, (batch + draw.flag(0.05), draw.int(1, 2)), dtypes) for _ in range(draw.int(not count, 2))]
    inputs = *sparse_columns(draw, batch, count), dense
    bucket_count = draw.choice([0, 100, 2**40])
    if case.op == "SparseCrossV2":
        case.run(case.op, *inputs, draw.choice([b"_X_", b"", b"-"]))
    elif case.op == "SparseCrossHashed":
        case.run(case.op, *inputs, np.int64(bucket_count), np.bool_(strong), np.array([wide_int(draw), wide_int(draw)]))
    else:
        hashed = draw.flag()
        dtype = "int64" if hashed else "string"
        internal = "int64" if any(x.dtype == np.int64 for x in inputs[1] + dense) else dtype
        attrs = {"hashed_output": hashed, "out_type": dtype, "internal_type": internal}
        case.run(case.op, *inputs, num_buckets=bucket_count, hash_key=wide_int(draw), **attrs)


@sampler("RaggedCross", recorded=12)
def ragged_cross(draw, case):
    order, batch, hashed = "".join(draw.choice("RRSD") for _ in range(draw.int(1, 3))), draw.int(1, 3), draw.flag()
    index = draw.choice(INDEX)  # Mixed types of splits abort TensorFlow.
    splits = [row_splits(draw, batch, index) for _ in range(order.count("R"))]
    case.run(
        case.op,
        [features(draw, (part[-1],)) for part in splits],
        splits,
        *sparse_columns(draw, batch, order.count("S")),
        [features(draw, (batch, 2)) for _ in range(order.count("D"))],
        input_order=order,
        hashed_output=hashed,
        num_buckets=draw.choice([0, 100]),
        hash_key=wide_int(draw),
        out_values_type="int64" if hashed else "string",
        out_row_splits_type=index,
    )
