import numpy as np

from tests.opcases._text import nested_splits
from tests.oracle.draw import ANY, INDEX, sampler

VALUES = (*ANY, *["string", "int64", "float32"] * 5)


def ragged(draw, rank, index, dtype=None, least_rows=0):
    nested, count = nested_splits(draw, rank, index, least_rows)
    return nested, draw.array(dtype or draw.choice(VALUES), (count, *draw.choice([(), (), (), (2,), (2, 3)])))


@sampler("RaggedTensorToTensor", recorded=40)
def to_tensor(draw, case):
    index, rank = draw.choice(INDEX), draw.choice([1, 1, 2, 3])
    nested, values = ragged(draw, rank, index)
    kinds = [draw.choice(["ROW_SPLITS", "VALUE_ROWIDS"]) for _ in nested]
    partitions = [
        splits if kind == "ROW_SPLITS" else np.arange(len(splits) - 1, dtype=index).repeat(np.diff(splits))
        for kind, splits in zip(kinds, nested)
    ]
    if kinds[0] == "VALUE_ROWIDS":
        kinds, partitions = ["FIRST_DIM_SIZE", *kinds], [np.array(len(nested[0]) - 1, index), *partitions]
    shape = [draw.choice([-1, draw.int(0, 5)]) for _ in range(rank + 1)]
    shape += [draw.choice([-1, size]) for size in values.shape[1:]] + [1] * draw.flag(0.03)
    shape = np.array(shape if draw.flag(0.7) else -1, draw.choice(INDEX))
    default = draw.array(values.dtype, draw.broadcastable(values.shape[1:]))
    # TensorFlow checks a default of lower rank against the first dimensions, yet broadcasts it along the last.
    case.beyond_tensorflow = 0 < default.ndim < values.ndim - 1
    case.run(case.op, shape, values, default, partitions, row_partition_types=kinds)


@sampler("RaggedTensorToSparse", recorded=16)
def to_sparse(draw, case):
    nested, values = ragged(draw, draw.int(1, 3), draw.choice(INDEX))
    if draw.flag(0.1):
        nested[-1] = nested[-1] + 1
    case.run(case.op, nested, values)


@sampler("RaggedGather", recorded=20)
def gather(draw, case):
    nested, values = ragged(draw, draw.int(1, 3), draw.choice(INDEX), least_rows=1)
    shape = draw.shape(draw.flag(0.9), 3, 3)
    indices = draw.array(draw.choice(INDEX), shape, -draw.flag(0.05), len(nested[0]) - 2 + draw.flag(0.05))
    case.run(case.op, nested, values, indices, OUTPUT_RAGGED_RANK=len(nested) + indices.ndim - 1)


@sampler("RaggedRange", recorded=24)
def ragged_range(draw, case):
    dtype, rows = draw.choice([*INDEX, *INDEX, "float32", "float64"]), draw.shape(1, 1)
    starts, ends, deltas = (draw.array(dtype, draw.choice([rows, rows, ()]), -6, 6) for _ in range(3))
    deltas = np.where(abs(deltas) < 0.2, draw.flag(0.9), deltas).astype(dtype)
    case.run(case.op, starts, ends, deltas, Tsplits=draw.choice(INDEX))


@sampler("RaggedFillEmptyRows", recorded=12)
def fill_empty_rows(draw, case):
    count, dtype = draw.int(1, 5), draw.choice(VALUES)
    rows = draw.array("int64", (draw.int(0, 6),), 0, count - draw.flag(0.9))
    rows = np.sort(rows) if draw.flag(0.7) else rows
    case.run(case.op, rows, draw.array(dtype, rows.shape), np.int64(count), draw.array(dtype))


@sampler("RaggedTensorToVariant", "RaggedTensorFromVariant", recorded=16)
def through_variant(draw, case):
    index, rank, batched = draw.choice(INDEX), draw.int(0, 3), draw.flag(0.7)
    dtype = draw.choice(["float32", "int32", "int64", "string", "bool", "float64"])
    nested, values = ragged(draw, rank, index if rank else "int64", dtype)
    encoded = case.run("RaggedTensorToVariant", nested, values, batched_input=batched)
    inner = max(rank - batched, 0)
    case.run(
        "RaggedTensorFromVariant",
        encoded,
        input_ragged_rank=draw.choice([inner, -1]),
        output_ragged_rank=rank + draw.flag(0.05),
        Tvalues=dtype if draw.flag(0.95) else "int8",
        Tsplits=index,
    )


@sampler("RaggedTensorToVariantGradient")
def variant_gradient(draw, case):
    nested, values = ragged(draw, 1, draw.choice(INDEX), "float32", least_rows=1)
    encoded = case.run("RaggedTensorToVariant", nested, values, batched_input=draw.flag(0.7))
    case.run(case.op, encoded, nested[0], np.array(values.shape, np.int32), Tvalues="float32")
