"""Ops that call a function of the library. Its arguments are any state, the element, then the captured inputs."""

from __future__ import annotations

from collections.abc import Iterator

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.data.dataset import DESCRIPTIVE, Dataset, Element
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR
from flexdelegate.kernels.state.elements import check_components
from flexdelegate.kernels.state.handles import held
from flexdelegate.kernels.values import Array, Value, dtype_of
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.effects import Effect
from flexdelegate.ops.operands import Operand, require
from flexdelegate.ops.shapes import from_partial
from flexdelegate.protos.convert import Function, PartialShape
from flexdelegate.protos.dtypes import DType


@kernel(
    "MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2", shape=SCALAR, ignores=DESCRIPTIVE, effects=Effect.CALLS
)
def map_dataset(
    dataset: Value, captured: list[Value], *parallelism: Array, f: Function, context: KernelContext
) -> Dataset:
    source, call, name = held(dataset, Dataset), context.call, f.name
    return Dataset(lambda: (tuple(call(name, *element, *captured)) for element in source))


@kernel("FlatMapDataset", shape=SCALAR, ignores=DESCRIPTIVE, effects=Effect.CALLS)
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
) -> Iterator[tuple[Element, Value]]:
    for element in source:
        result = context.call(name, *element, *captured)
        if len(result) != 1 or result[0].shape or dtype_of(result[0]) is not DType.BOOL:
            raise InvalidArgumentError(f"predicate {name!r} must return one scalar bool")
        yield element, result[0]


@kernel("FilterDataset", "ParallelFilterDataset", shape=SCALAR, ignores=DESCRIPTIVE, effects=Effect.CALLS)
def filter_dataset(
    dataset: Value, captured: list[Value], *parallelism: Array, predicate: Function, context: KernelContext
) -> Dataset:
    source = held(dataset, Dataset)
    return Dataset(lambda: (element for element, keep in _judged(source, captured, predicate.name, context) if keep))


@kernel("TakeWhileDataset", shape=SCALAR, ignores=DESCRIPTIVE, effects=Effect.CALLS)
def take_while(dataset: Value, captured: list[Value], *, predicate: Function, context: KernelContext) -> Dataset:
    source = held(dataset, Dataset)

    def elements() -> Iterator[Element]:
        for element, keep in _judged(source, captured, predicate.name, context):
            if not keep:
                return
            yield element

    return Dataset(elements)


@kernel("ScanDataset", shape=SCALAR, ignores=DESCRIPTIVE, effects=Effect.CALLS)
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


def _declared_shapes(*_: Operand, output_types: list[DType], output_shapes: list[PartialShape]) -> list[Dims]:
    require(len(output_shapes) == len(output_types))
    return [*map(from_partial, output_shapes)]


@kernel("ReduceDataset", shape=_declared_shapes, ignores=DESCRIPTIVE, effects=Effect.CALLS | Effect.MARKED)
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


@kernel("RemoteCall", effects=Effect.CALLS | Effect.MARKED)
def remote_call(
    target: Array, args: list[Value], *, f: Function, Tout: list[DType], context: KernelContext
) -> list[Value]:
    """There is one device, so the function runs here whatever `target` names."""
    result = context.call(f.name, *args)
    check_components(result, Tout, (), "the result")
    return result
