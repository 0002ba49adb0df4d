"""Ops that call a function of the library. Its arguments are any state, the element, then the captured inputs."""

from __future__ import annotations

from collections.abc import Iterator

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.data.dataset import DESCRIPTIVE, Dataset, Element
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.state.elements import check_components
from flexdelegate.kernels.state.handles import held
from flexdelegate.kernels.values import Array, Value, dtype_of
from flexdelegate.protos.convert import Function, PartialShape
from flexdelegate.protos.dtypes import DType


@kernel("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2", ignores=DESCRIPTIVE)
def map_dataset(
    dataset: Value, captured: list[Value], *parallelism: Array, f: Function, context: KernelContext
) -> Dataset:
    source, call, name = held(dataset, Dataset), context.call, f.name
    return Dataset(lambda: (tuple(call(name, *element, *captured)) for element in source))


@kernel("FlatMapDataset", ignores=DESCRIPTIVE)
def flat_map(dataset: Value, captured: list[Value], *, f: Function, context: KernelContext) -> Dataset:
    results = map_dataset(dataset, captured, f=f, context=context)

    def elements() -> Iterator[Element]:
        for result in results:
            if len(result) != 1:
                raise InvalidArgumentError(f"function {f.name!r} must return one dataset, not {len(result)} values")
            yield from held(result[0], Dataset)

    return Dataset(elements)


def _judged(
    source: Dataset, captured: list[Value], name: str, context: KernelContext
) -> Iterator[tuple[Element, Array]]:
    for element in source:
        result = context.call(name, *element, *captured)
        if len(result) != 1 or result[0].shape or dtype_of(result[0]) is not DType.BOOL:
            raise InvalidArgumentError(f"predicate {name!r} must return one scalar bool")
        yield element, result[0]


@kernel("FilterDataset", "ParallelFilterDataset", ignores=DESCRIPTIVE)
def filter_dataset(
    dataset: Value, captured: list[Value], *parallelism: Array, predicate: Function, context: KernelContext
) -> Dataset:
    source = held(dataset, Dataset)
    return Dataset(lambda: (element for element, keep in _judged(source, captured, predicate.name, context) if keep))


@kernel("TakeWhileDataset", ignores=DESCRIPTIVE)
def take_while(dataset: Value, captured: list[Value], *, predicate: Function, context: KernelContext) -> Dataset:
    source = held(dataset, Dataset)

    def elements() -> Iterator[Element]:
        for element, keep in _judged(source, captured, predicate.name, context):
            if not keep:
                return
            yield element

    return Dataset(elements)


@kernel("ScanDataset", ignores=DESCRIPTIVE)
def scan(
    dataset: Value, initial: list[Value], captured: list[Value], *, f: Function, context: KernelContext
) -> Dataset:
    source, count = held(dataset, Dataset), len(initial)

    def elements() -> Iterator[Element]:
        carried = initial
        for element in source:
            result = context.call(f.name, *carried, *element, *captured)
            carried = result[:count]
            yield tuple(result[count:])

    return Dataset(elements)


@kernel("ReduceDataset", ignores=DESCRIPTIVE)
def reduce_dataset(
    dataset: Value,
    carried: list[Value],
    captured: list[Value],
    *,
    f: Function,
    output_types: list[DType],
    output_shapes: list[PartialShape],
    context: KernelContext,
) -> list[Value]:
    call, name = context.call, f.name
    for element in held(dataset, Dataset):
        carried = call(name, *carried, *element, *captured)
    check_components(carried, output_types, output_shapes, "the result")
    return carried


@kernel("RemoteCall")
def remote_call(
    target: Array, args: list[Value], *, f: Function, Tout: list[DType], context: KernelContext
) -> list[Value]:
    """There is one device, so the function runs here whatever `target` names."""
    result = context.call(f.name, *args)
    check_components(result, Tout, (), "the result")
    return result
