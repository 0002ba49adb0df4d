"""The dataset ops that call no function. The others are in tests/test_datasets.py."""

import numpy as np

from tests.oracle.draw import ANY, FLOATS, sampler

i64 = np.int64


def spec(dtypes):
    return {"output_types": dtypes, "output_shapes": [None] * len(dtypes)}


def slices(draw, case, dtypes, shapes=None):
    count = draw.int(3, 6) * draw.flag(0.95)
    shapes = shapes or [draw.shape(0, 2) for _ in dtypes]
    tensors = [draw.array(dtype, (count + draw.flag(0.02), *shape)) for dtype, shape in zip(dtypes, shapes)]
    return case.run("TensorSliceDataset", tensors, output_shapes=shapes)


def pull(case, dataset, dtypes):
    """Compare the first element, and where the dataset ends."""
    iterator = case.run("AnonymousIteratorV3", **spec(dtypes))
    case.run("MakeIterator", dataset, iterator)
    case.run("IteratorGetNext", iterator, **spec(dtypes))
    for _ in range(6):
        case.run("OptionalHasValue", case.run("IteratorGetNextAsOptional", iterator, **spec(dtypes)))


def transform(draw, case, op, dataset, dtypes):
    size, drop, names = i64(draw.int(1, 4) * draw.flag(0.95)), np.bool_(draw.flag()), np.array([], object)
    count = i64(draw.choice([-1, 0, 1, 2, 2, 3, 9]))
    arguments = {
        "TakeDataset": [count],
        "SkipDataset": [count],
        "RepeatDataset": [count],
        "ShardDataset": [size, i64(draw.int(0, 1))],
        "BatchDatasetV2": [size, drop],
        "ParallelBatchDataset": [size, i64(2), drop],
        "ConcatenateDataset": [dataset],
        "CacheDataset": [b""],
        "PrefetchDataset": [size],
        "OptimizeDatasetV2": [names, names, names],
        "PrivateThreadPoolDataset": [i64(1)],
        "MaxIntraOpParallelismDataset": [i64(1)],
    }
    return case.run(op, dataset, *arguments.get(op, []), **spec(dtypes))


TRANSFORMS = "Take Skip Repeat Shard ParallelBatch Concatenate Cache Prefetch Unbatch Finalize Model"
TRANSFORMS = [f"{name}Dataset" for name in TRANSFORMS.split()]


@sampler(*TRANSFORMS, "BatchDatasetV2", "OptimizeDatasetV2", "PrivateThreadPoolDataset", recorded=6)
@sampler("MaxIntraOpParallelismDataset", recorded=2)
def transformed(draw, case):
    dtypes = [draw.choice(ANY) for _ in range(draw.int(1, 2))]
    dataset = slices(draw, case, dtypes)
    if case.op == "UnbatchDataset":
        dataset = transform(draw, case, "BatchDatasetV2", dataset, dtypes)
    elif draw.flag():
        dataset = case.run("RepeatDataset", dataset, i64(2), **spec(dtypes))
    dataset = transform(draw, case, case.op, dataset, dtypes)
    pull(case, dataset, dtypes)
    if "Batch" not in case.op:
        pull(case, case.run("BatchDatasetV2", dataset, i64(20), np.False_, **spec(dtypes)), dtypes)


@sampler("TensorSliceDataset", "ZipDataset", "WrapDatasetVariant", "UnwrapDatasetVariant", recorded=4)
def zipped(draw, case):
    dtypes = [draw.choice(ANY) for _ in range(2)]
    dataset = case.run("ZipDataset", [slices(draw, case, [dtype]) for dtype in dtypes], **spec(dtypes))
    pull(case, case.run("UnwrapDatasetVariant", case.run("WrapDatasetVariant", dataset)), dtypes)


@sampler("RangeDataset")
def counted(draw, case):
    dtypes = [draw.choice(["int64", "int32", "float32"])]
    step = draw.choice([1, 1, 2, -1, -3, 0])
    dataset = case.run(case.op, i64(draw.int(-2, 2)), i64(draw.int(2, 7) * np.sign(step)), i64(step), **spec(dtypes))
    pull(case, case.run("BatchDatasetV2", dataset, i64(3), np.False_, **spec(dtypes)), dtypes)


@sampler("TensorDataset", "DatasetToSingleElement")
def single(draw, case):
    x = draw.array(draw.choice(ANY), draw.shape())
    dataset = case.run("TensorDataset", [x], output_shapes=[x.shape])
    dataset = case.run("RepeatDataset", dataset, i64(draw.choice([1, 1, 1, 1, 0, 2])), **spec([x.dtype]))
    case.run("DatasetToSingleElement", dataset, **spec([x.dtype]))


@sampler("PaddedBatchDatasetV2", recorded=12)
def padded(draw, case):
    dtypes, rank = [draw.choice(ANY)], draw.int(0, 2)
    parts = [slices(draw, case, dtypes, [draw.shape(rank, rank)]) for _ in range(2)]
    dataset = case.run("ConcatenateDataset", *parts, **spec(dtypes))
    shape = np.array([draw.choice([-1, -1, 3, 4]) for _ in range(rank)], i64)
    size, drop = i64(draw.int(5, 8)), np.bool_(draw.flag(0.2))
    pull(case, case.run(case.op, dataset, size, [shape], [draw.array(dtypes[0])], drop, output_shapes=[None]), dtypes)


@sampler("OptionalFromValue", "OptionalGetValue", "OptionalHasValue", "OptionalNone", recorded=5)
def optional(draw, case):
    summed = draw.flag(0.4)
    values = [draw.array(draw.choice(FLOATS if summed else ANY), draw.shape()) for _ in range(draw.int(1, 3))]
    case.run("OptionalHasValue", none := case.run("OptionalNone"))
    some = case.run("OptionalFromValue", values)
    if summed:
        some = case.run("AddN", [some, some, case.run("ZerosLike", some)])
    case.run("OptionalHasValue", some)
    dtypes, shapes = [value.dtype for value in values], [value.shape for value in values]
    case.run("OptionalGetValue", some if draw.flag(0.9) else none, output_types=dtypes, output_shapes=shapes)
