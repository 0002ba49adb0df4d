"""Datasets that call no function: sources, and those that select, repeat, join or batch elements."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.data.dataset import DESCRIPTIVE, Dataset, Element, Slices, argument
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR
from flexdelegate.kernels.state.elements import padded, shown, stacked
from flexdelegate.kernels.state.handles import held
from flexdelegate.kernels.values import Array, Resource, Value, plain, scalar
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.convert import PartialShape, fits
from flexdelegate.protos.dtypes import DType


@kernel("TensorSliceDataset", shape=SCALAR, ignores=(*DESCRIPTIVE, "is_files"), effects=Effect.MARKED)
def tensor_slices(components: list[Array], *, output_shapes: list[PartialShape]) -> Dataset:
    dataset = Slices(components)
    for component, shape in zip(components, output_shapes):
        if not fits(component.shape[1:], shape):
            raise InvalidArgumentError(f"the slices have shape {shown(component.shape[1:])}, not {shown(shape)}")
    return dataset


@kernel("TensorDataset", ignores=DESCRIPTIVE, effects=Effect.MARKED)
def tensors(components: list[Value]) -> Dataset:
    return Dataset(lambda: [tuple(components)])


@kernel("RangeDataset", ignores=DESCRIPTIVE, effects=Effect.MARKED)
def numbers(start: Array, stop: Array, step: Array, *, output_types: list[DType]) -> Dataset:
    if argument(step, "step") == 0:
        raise InvalidArgumentError("step must not be zero")
    values = range(argument(start, "start"), argument(stop, "stop"), int(step))
    return Dataset(lambda: ((np.array(value, np.int64).astype(output_types[0]),) for value in values))


@kernel("WrapDatasetVariant", "UnwrapDatasetVariant")
@kernel("FinalizeDataset", ignores=(*DESCRIPTIVE, "has_captured_ref"))
@kernel("ModelDataset", ignores=(*DESCRIPTIVE, "algorithm", "cpu_budget", "ram_budget"))
@kernel("OptionsDataset", ignores=(*DESCRIPTIVE, "serialized_options"))
@kernel("OptimizeDataset", "OptimizeDatasetV2", ignores=(*DESCRIPTIVE, "optimization_configs"))
@kernel("PrefetchDataset", ignores=(*DESCRIPTIVE, "slack_period", "legacy_autotune", "buffer_size_min"))
@kernel("MaxIntraOpParallelismDataset", "PrivateThreadPoolDataset", "RewriteDataset", ignores=DESCRIPTIVE)
def same_elements(dataset: Value, *tuning: Array) -> Dataset:
    return held(dataset, Dataset)


@kernel("TakeDataset", ignores=DESCRIPTIVE)
def take(dataset: Value, count: Array) -> Dataset:
    source, stop = held(dataset, Dataset), argument(count, "count")
    return source if stop < 0 else Dataset(lambda: itertools.islice(source, stop))


@kernel("SkipDataset", ignores=DESCRIPTIVE)
def skip(dataset: Value, count: Array) -> Dataset:
    source, start = held(dataset, Dataset), argument(count, "count")
    return Dataset(lambda: () if start < 0 else itertools.islice(source, start, None))


@kernel("ShardDataset", ignores=DESCRIPTIVE)
def shard(dataset: Value, num_shards: Array, index: Array) -> Dataset:
    source, step, start = held(dataset, Dataset), argument(num_shards, "num_shards", 1), argument(index, "index", 0)
    if start >= step:
        raise InvalidArgumentError(f"index {start} is not one of {step} shards")
    return Dataset(lambda: itertools.islice(source, start, None, step))


@kernel("RepeatDataset", ignores=DESCRIPTIVE)
def repeat(dataset: Value, count: Array) -> Dataset:
    source, times = held(dataset, Dataset), argument(count, "count")

    def elements() -> Iterator[Element]:
        for _ in itertools.count() if times < 0 else range(times):
            element = None
            for element in source:
                yield element
            if element is None and times < 0:
                return

    return Dataset(elements)


@kernel("ZipDataset", ignores=DESCRIPTIVE)
def zipped(datasets: list[Value]) -> Dataset:
    sources = [held(dataset, Dataset) for dataset in datasets]
    return Dataset(lambda: (sum(elements, ()) for elements in zip(*sources)))


@kernel("ConcatenateDataset", ignores=DESCRIPTIVE)
def concatenate(first: Value, second: Value) -> Dataset:
    sources = held(first, Dataset), held(second, Dataset)
    return Dataset(lambda: (element for source in sources for element in source))


@kernel("DummyMemoryCache", effects=Effect.MARKED)
def dummy_memory_cache() -> Resource:
    return Resource()


@kernel("CacheDataset", ignores=DESCRIPTIVE)
@kernel("CacheDatasetV2", ignores=DESCRIPTIVE, effects=Effect.MARKED)
def cache(dataset: Value, filename: Array, *dummy: Value) -> Dataset:
    if scalar(filename, "filename"):
        raise UnimplementedError("a dataset can be cached in memory only; give cache() no file name")
    source = held(dataset, Dataset)
    kept: list[Element] | None = None

    def first_pass() -> Iterator[Element]:
        nonlocal kept
        seen = []
        for element in source:
            seen.append(element)
            limits.checked_length(len(seen))
            yield element
        kept = seen  # A pass that stops early caches nothing.

    return Dataset(lambda: first_pass() if kept is None else kept)


def _groups(source: Dataset, size: int, drop_remainder: bool) -> Iterator[Iterator[tuple[Value, ...]]]:
    """For each batch, the tensors of each component."""
    elements = iter(source)
    while group := list(itertools.islice(elements, min(size, limits.MAX_LIST_LENGTH + 1))):
        if limits.checked_length(len(group)) == size or not drop_remainder:
            yield zip(*group)


@kernel("BatchDataset", "BatchDatasetV2", shape=SCALAR, ignores=DESCRIPTIVE)
def batch(dataset: Value, batch_size: Array, drop_remainder: Array | None = None) -> Dataset:
    source, size = held(dataset, Dataset), argument(batch_size, "batch_size", 1)
    drop = drop_remainder is not None and bool(argument(drop_remainder, "drop_remainder"))
    if isinstance(source, Slices):
        end = source.length - source.length % size if drop else source.length
        whole, starts = source.tensors, range(0, end, size)
        return Dataset(lambda: (tuple([tensor[start : start + size] for tensor in whole]) for start in starts))
    return Dataset(lambda: (tuple(map(stacked, columns)) for columns in _groups(source, size, drop)))


@kernel("ParallelBatchDataset", ignores=DESCRIPTIVE)
def parallel_batch(dataset: Value, batch_size: Array, num_parallel_calls: Array, drop_remainder: Array) -> Dataset:
    return batch(dataset, batch_size, drop_remainder)


@kernel("PaddedBatchDataset", "PaddedBatchDatasetV2", ignores=DESCRIPTIVE)
def padded_batch(
    dataset: Value, batch_size: Array, shapes: list[Array], fills: list[Array], drop_remainder: Array | None = None
) -> Dataset:
    source, size = held(dataset, Dataset), argument(batch_size, "batch_size", 1)
    drop = drop_remainder is not None and bool(argument(drop_remainder, "drop_remainder"))
    if len(shapes) != len(fills) or any(shape.ndim != 1 or fill.ndim for shape, fill in zip(shapes, fills)):
        raise InvalidArgumentError("each component needs a vector for its padded shape and a scalar to pad with")
    dims = [tuple(shape.tolist()) for shape in shapes]

    def elements() -> Iterator[Element]:
        for columns in _groups(source, size, drop):
            yield tuple(padded(*component) for component in zip(columns, dims, fills, strict=True))

    return Dataset(elements)


@kernel("UnbatchDataset", ignores=DESCRIPTIVE)
def unbatch(dataset: Value) -> Dataset:
    source = held(dataset, Dataset)
    return Dataset(lambda: (row for element in source for row in Slices([*map(plain, element)])))
