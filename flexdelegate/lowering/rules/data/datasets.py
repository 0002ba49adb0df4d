"""A tf.data pipeline that ends in a reduction becomes loops over its inlined functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flexdelegate.kernels.data.dataset import DESCRIPTIVE
from flexdelegate.lowering.build import row_ops
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.build.virtual import Virtual
from flexdelegate.lowering.builtins.effects import has_own_state
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.data.stages import (
    Chain,
    Each,
    Once,
    Repeated,
    Rows,
    Stage,
    TakenWhile,
    Transform,
    Values,
)
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import firmest, is_known
from flexdelegate.protos.convert import Function
from subgraphs import Tensor

Call = Callable[..., Values]

_ANY = (Virtual,)
_UNLIMITED = 2**31 - 1


@dataclass(eq=False)
class DatasetValue(Virtual):
    """It emits nothing until it is reduced. Inner graphs can read the tensors that it holds, so none carries it."""

    stage: Stage

    def parts(self) -> list[Tensor]:
        return []

    def with_parts(self, parts: list[Tensor]) -> DatasetValue:
        return DatasetValue(self.stage)

    def adapted(self, b: Builder, other: DatasetValue) -> DatasetValue:
        if other.stage is not self.stage:
            raise Declined("control flow chooses between datasets")
        return self


def _stage(dataset: Any) -> Stage:
    if not isinstance(dataset, DatasetValue):
        raise Declined("its dataset stays with the delegate")
    return dataset.stage


def _inlined(call: Call, function: Function, captured: Values) -> Transform:
    def transform(b: Builder, arguments: Values) -> Values:
        mark = len(b.graph.ops)
        results = call(b, function, *arguments, *captured)
        # A function may be inlined in several places, and each copy of a random op would draw the same numbers.
        for op in b.graph.ops[mark:]:
            if has_own_state(op) and not (op.is_flex and any(x.dtype == "resource" for x in op.inputs)):
                raise Declined(f"function {function.name!r} has state of its own, in {op.name}")
        return results

    return transform


def _only(results: Values, function: Function) -> Any:
    if len(results) != 1:
        raise Declined(f"function {function.name!r} must have one result")
    return results[0]


def _predicate(call: Call, function: Function, captured: Values) -> Callable[[Builder, Values], Tensor]:
    def holds(b: Builder, element: Values) -> Tensor:
        result = _only(_inlined(call, function, captured)(b, element), function)
        if type(result) is not Tensor or (result.dtype, result.shape) != ("bool", ()):
            raise Declined(f"predicate {function.name!r} is not known to return a scalar bool")
        return result

    return holds


def _limit(b: Builder, count: Tensor) -> Size:
    """An int64 count, of which a negative one means no limit, as a size."""
    if count.shape != ():
        raise Declined("its count is not known to be a scalar")
    bounded = b.op("SELECT_V2", b.op("LESS", count, 0), _UNLIMITED, b.op("MINIMUM", count, _UNLIMITED))
    return b.size(bounded)


@rule("TensorSliceDataset", ignores=(*DESCRIPTIVE, "is_files"))
def tensor_slices(b: Builder, components: list[Tensor]) -> DatasetValue:
    count = firmest([b.shape(x, min_rank=1)[0] for x in components])

    def with_that_count(x: Tensor) -> Tensor:
        if (own := b.shape(x)[0]) == count:
            return x
        if is_known(own):
            raise Declined("its components differ in length")
        return b.narrow(x, 0, row_ops.guarded(b, b.constant(0), b.op("EQUAL", b.size(own), b.size(count))), count)

    return DatasetValue(Rows([with_that_count(x) for x in components]))


@rule("WrapDatasetVariant", "UnwrapDatasetVariant", takes=_ANY)
@rule("FinalizeDataset", takes=_ANY, ignores=(*DESCRIPTIVE, "has_captured_ref"))
@rule("ModelDataset", takes=_ANY, ignores=(*DESCRIPTIVE, "algorithm", "cpu_budget", "ram_budget"))
@rule("OptimizeDatasetV2", takes=_ANY, ignores=(*DESCRIPTIVE, "optimization_configs"))
def same_elements(b: Builder, dataset: Any, *tuning: Tensor) -> DatasetValue:
    return DatasetValue(_stage(dataset))


@rule("MapDataset", takes=_ANY, ignores=DESCRIPTIVE)
def map_dataset(b: Builder, dataset: Any, captured: Values, *, f: Function, call: Call) -> DatasetValue:
    return DatasetValue(_stage(dataset).mapped(_inlined(call, f, captured)))


@rule("FlatMapDataset", takes=_ANY, ignores=DESCRIPTIVE)
def flat_map(b: Builder, dataset: Any, captured: Values, *, f: Function, call: Call) -> DatasetValue:
    def expand(inner: Builder, element: Values) -> Stage:
        return _stage(_only(_inlined(call, f, captured)(inner, element), f))

    return DatasetValue(Each(_stage(dataset), expand))


@rule("FilterDataset", takes=_ANY, ignores=DESCRIPTIVE)
def filter_dataset(b: Builder, dataset: Any, captured: Values, *, predicate: Function, call: Call) -> DatasetValue:
    holds = _predicate(call, predicate, captured)
    return DatasetValue(Each(_stage(dataset), lambda inner, element: Once(lambda _: element, holds(inner, element))))


@rule("TakeWhileDataset", takes=_ANY, ignores=DESCRIPTIVE)
def take_while(b: Builder, dataset: Any, captured: Values, *, predicate: Function, call: Call) -> DatasetValue:
    return DatasetValue(TakenWhile(_stage(dataset), _predicate(call, predicate, captured)))


@rule("TakeDataset", takes=_ANY, ignores=DESCRIPTIVE)
def take(b: Builder, dataset: Any, count: Tensor) -> DatasetValue:
    limit = _limit(b, count)
    return DatasetValue(_stage(dataset) if limit == _UNLIMITED else _stage(dataset).taken(b, limit))


@rule("RepeatDataset", takes=_ANY, ignores=DESCRIPTIVE)
def repeat(b: Builder, dataset: Any, count: Tensor) -> DatasetValue:
    return DatasetValue(Repeated(_stage(dataset), _limit(b, count), b.op("LESS", count, 0)))


@rule("ConcatenateDataset", takes=_ANY, ignores=DESCRIPTIVE)
def concatenate(b: Builder, first: Any, second: Any) -> DatasetValue:
    return DatasetValue(Chain([_stage(first), _stage(second)]))


@rule("BatchDatasetV2", takes=_ANY, ignores=DESCRIPTIVE)
def batch(b: Builder, dataset: Any, batch_size: Tensor, drop_remainder: Tensor) -> DatasetValue:
    size, is_valid = _limit(b, batch_size), b.op("GREATER", batch_size, 0)
    if drop_remainder.shape != () or (is_known(size) and not b.value(is_valid)):
        raise Declined("it needs a positive batch size and a scalar drop_remainder")
    if not is_known(size):
        size = b.sizes(row_ops.guarded(b, row_ops.scalar(b, size), is_valid))[0]
    return DatasetValue(_stage(dataset).batched(b, size, b.op("LOGICAL_NOT", drop_remainder)))


@rule("ReduceDataset", takes=_ANY, ignores=DESCRIPTIVE)
def reduce_dataset(b: Builder, dataset: Any, state: Values, captured: Values, *, f: Function, call: Call) -> Values:
    step = _inlined(call, f, captured)
    return _stage(dataset).fold(b, lambda inner, element, now: step(inner, [*now, *element]), state)
