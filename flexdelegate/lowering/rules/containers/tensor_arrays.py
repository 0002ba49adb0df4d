"""TensorFlow 1's tensor arrays, as lists that the flow value carries.

An array is mutable and a list is not. The two agree if every op is given the flow of the latest write, which is proved
once, where the array is made. Programs that TensorFlow stops, such as for a second write to an index, are not stopped.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.virtual import Virtual
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.containers import lists
from flexdelegate.lowering.rules.containers.lists import ListValue, as_list
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dims
from flexdelegate.protos.convert import PartialShape
from flexdelegate.protos.dtypes import DType
from subgraphs import Operator, Subgraph, Tensor

_WRITES = tuple(f"FlexTensorArray{verb}V3" for verb in ("Write", "Scatter", "Split"))
_READS = tuple(f"FlexTensorArray{verb}V3" for verb in ("Read", "Gather", "Concat", "Size"))


@dataclass(eq=False)
class ArrayHandle(Virtual):
    grows: bool

    def parts(self) -> list[Tensor]:
        return []

    def with_parts(self, parts: list[Tensor]) -> ArrayHandle:
        return ArrayHandle(self.grows)

    def adapted(self, b: Builder, other: ArrayHandle) -> ArrayHandle:
        return self  # `FlowProof` lets a handle merge only with itself.


_ARRAY = (ArrayHandle, ListValue)


class FlowProof:
    """Follows one array through the original graphs, and declines unless each op on it has an up-to-date flow."""

    def __init__(self) -> None:
        self.changes = 0
        self.enters_loop = False

    def follow(self, graph: Subgraph, handles: set[Tensor], fresh: set[Tensor]) -> tuple[set[int], set[int]]:
        """Which of the graph's outputs are the handle, and which are up-to-date flows."""
        for op in graph.ops:
            if op.name == "FlexIdentity":
                for group in (handles, fresh):
                    group.update(op.outputs if op.inputs[0] in group else ())
            elif handles.isdisjoint(op.inputs):
                continue
            elif op.name in ("WHILE", "IF"):
                before, inputs = self.changes, op.inputs[1:] if op.name == "IF" else op.inputs
                follow = self._loop if op.name == "WHILE" else self._branches
                same, current = follow(op, _positions(inputs, handles), _positions(inputs, fresh))
                handles |= _at(op.outputs, same)
                fresh = _at(op.outputs, current) | (fresh if self.changes == before else set())
            elif op.name == "FlexTensorArrayCloseV3":
                self.changes, fresh = self.changes + 1, set()
            elif op.name not in _WRITES + _READS or not handles.isdisjoint(op.inputs[1:]):
                raise Declined(f"{op.name.removeprefix('Flex')} needs the array itself")
            elif op.inputs[-1] not in fresh:
                raise Declined(f"{op.name[4:]} is not given the flow of the latest write")
            elif op.name in _WRITES:
                self.changes, fresh = self.changes + 1, set(op.outputs)
        return _positions(graph.outputs, handles), _positions(graph.outputs, fresh)

    def _call(self, graph: Subgraph, handles: set[int], fresh: set[int]) -> tuple[set[int], set[int]]:
        return self.follow(graph, _at(graph.inputs, handles), _at(graph.inputs, fresh))

    def _loop(self, op: Operator, handles: set[int], fresh: set[int]) -> tuple[set[int], set[int]]:
        self.enters_loop = True
        while True:
            before = self.changes
            self._call(op.options["condSubgraphIndex"], handles, fresh)
            if self.changes != before:
                raise Declined("the condition of a loop writes to the array")
            same, current = self._call(op.options["bodySubgraphIndex"], handles, fresh)
            if same != handles:
                raise Declined("a loop moves the array between its variables")
            if fresh <= current:
                return handles, fresh
            fresh = fresh & current

    def _branches(self, op: Operator, handles: set[int], fresh: set[int]) -> tuple[set[int], set[int]]:
        then, otherwise = (self._call(op.options[f"{k}SubgraphIndex"], handles, fresh) for k in ("then", "else"))
        if then[0] != otherwise[0]:
            raise Declined("a branch chooses between arrays")
        return then[0], then[1] & otherwise[1]


def _positions(tensors: list[Any], among: set[Tensor]) -> set[int]:
    return {i for i, x in enumerate(tensors) if x in among}


def _at(tensors: list[Any], positions: set[int]) -> set[Tensor]:
    return {x for i, x in enumerate(tensors) if i in positions}


def _dims(shape: PartialShape) -> Dims | None:
    return None if shape is None else tuple(None if size < 0 else size for size in shape)


def _opened(handle: Any, flow: Any, dtype: DType | None = None) -> ListValue:
    if not isinstance(handle, ArrayHandle):
        raise Declined("its array stays with the delegate")
    return as_list(flow, dtype)


@rule("TensorArrayV3", ignores=("tensor_array_name", "clear_after_read", "identical_element_shapes"))
def create(
    b: Builder,
    size: Tensor,
    *,
    dtype: DType,
    element_shape: PartialShape,
    dynamic_size: bool,
    site: tuple[Subgraph, Operator],
) -> tuple[ArrayHandle, ListValue]:
    (graph, op), proof = site, FlowProof()
    if proof.follow(graph, {op.outputs[0]}, {op.outputs[1]})[0]:
        raise Declined("the array leaves the graph that makes it")
    if not proof.enters_loop:
        b.prefer_kernel()
    return ArrayHandle(dynamic_size), lists.new_list(b, str(dtype), _dims(element_shape), size)


@rule("TensorArrayWriteV3", takes=_ARRAY)
def write(b: Builder, handle: Any, index: Tensor, value: Tensor, flow: Any) -> ListValue:
    return _opened(handle, flow).stored(b, index, value, handle.grows)


@rule("TensorArrayReadV3", takes=_ARRAY)
def read(b: Builder, handle: Any, index: Tensor, flow: Any, *, dtype: DType) -> Tensor:
    return _opened(handle, flow, dtype).row(b, index, None)


@rule("TensorArrayGatherV3", takes=_ARRAY)
def gather(b: Builder, handle: Any, indices: Tensor, flow: Any, *, dtype: DType, element_shape: PartialShape) -> Tensor:
    source, counting = _opened(handle, flow, dtype), b.producer(indices, "RANGE")
    if counting and [b.size(x) for x in counting.inputs] == [0, b.size(source.length), 1]:
        return source.elements(b, _dims(element_shape))
    return lists.gathered(b, source, indices, _dims(element_shape))


@rule("TensorArrayScatterV3", takes=_ARRAY)
def scatter(b: Builder, handle: Any, indices: Tensor, value: Tensor, flow: Any, *, T: DType) -> ListValue:
    return lists.scattered(b, _opened(handle, flow, T), value, indices, handle.grows)


@rule("TensorArraySplitV3", takes=_ARRAY)
def split(b: Builder, handle: Any, value: Tensor, lengths: Tensor, flow: Any, *, T: DType) -> ListValue:
    b.require_rank(1, lengths)
    target, sizes = _opened(handle, flow, T), b.known(lengths, "lengths").tolist()
    total, *rest = b.shape(value, min_rank=1)
    if len(set(sizes)) != 1 or b.size(target.length) != len(sizes) or b.static(total, "its length") != sum(sizes):
        raise Declined("it does not fill the array with parts of one length")
    parts = b.reshape(value, [len(sizes), sizes[0], *rest])
    return lists.scattered(b, target, parts, b.arange(len(sizes)), may_grow=False)


@rule("TensorArrayConcatV3", takes=_ARRAY, ignores=("element_shape_except0",))
def concat(b: Builder, handle: Any, flow: Any, *, dtype: DType) -> tuple[Tensor, Tensor]:
    return lists.concatenated(b, _opened(handle, flow, dtype), None)


@rule("TensorArraySizeV3", takes=_ARRAY)
def size(b: Builder, handle: Any, flow: Any) -> Tensor:
    return _opened(handle, flow).length


@rule("TensorArrayCloseV3", takes=_ARRAY)
def close(b: Builder, handle: Any) -> None:
    if not isinstance(handle, ArrayHandle):
        raise Declined("its array stays with the delegate")
