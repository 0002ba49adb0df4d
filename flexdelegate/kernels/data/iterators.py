"""Optionals, and ways to pull single elements from a dataset."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from typing import Any

from flexdelegate.errors import InvalidArgumentError, KernelError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.data.dataset import DESCRIPTIVE, Dataset, Element
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.state.elements import check_components
from flexdelegate.kernels.state.handles import held, shared
from flexdelegate.kernels.values import Resource, Value, Variant, as_value
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.convert import PartialShape
from flexdelegate.protos.dtypes import DType


class OptionalElement(Variant):
    __slots__ = ("element",)

    def __init__(self, element: Element | None) -> None:
        self.element = element

    def zeros_like(self) -> OptionalElement:
        from flexdelegate.kernels.array.creation import zeros_like

        return OptionalElement(self.element and tuple(map(zeros_like, self.element)))

    def add(self, other: Value) -> OptionalElement:
        from flexdelegate.kernels.math.elementwise import add_n

        mine, theirs = self.element or (), held(other, OptionalElement).element or ()
        if len(mine) != len(theirs):
            raise InvalidArgumentError(f"cannot add optionals of {len(mine)} and {len(theirs)} components")
        return OptionalElement(self.element and tuple(as_value(add_n(list(pair))) for pair in zip(mine, theirs)))


@kernel("OptionalFromValue")
def optional_from_value(components: list[Value]) -> OptionalElement:
    return OptionalElement(tuple(components))


@kernel("OptionalNone")
def optional_none() -> OptionalElement:
    return OptionalElement(None)


@kernel("OptionalHasValue")
def optional_has_value(optional: Value) -> bool:
    return held(optional, OptionalElement).element is not None


@kernel("OptionalGetValue")
def optional_get_value(optional: Value, *, output_types: list[DType], output_shapes: list[PartialShape]) -> Element:
    element = held(optional, OptionalElement).element
    if element is None:
        raise InvalidArgumentError("the optional has no value")
    check_components(element, output_types, output_shapes, "the optional")
    return element


@kernel("DatasetToSingleElement", ignores=DESCRIPTIVE, effects=Effect.CALLS | Effect.MARKED)
def single_element(dataset: Value, *, output_types: list[DType], output_shapes: list[PartialShape]) -> Element:
    elements = list(itertools.islice(held(dataset, Dataset), 2))
    if len(elements) != 1:
        raise InvalidArgumentError(f"the dataset has {'more than one' if elements else 'no'} element")
    check_components(elements[0], output_types, output_shapes, "the element")
    return elements[0]


class DatasetIterator(Resource):
    __slots__ = ("elements", "lock")

    def __init__(self) -> None:
        self.elements: Iterator[Element] | None = None
        self.lock = threading.RLock()

    def pull(self) -> Element | None:
        with self.lock:
            if self.elements is None:
                raise InvalidArgumentError("the iterator has no dataset: MakeIterator has not run")
            return next(self.elements, None)


@kernel("AnonymousIterator", "AnonymousIteratorV3", ignores=DESCRIPTIVE, effects=Effect.LOCAL_STATE)
def anonymous_iterator() -> DatasetIterator:
    return DatasetIterator()


@kernel("Iterator", "IteratorV2", ignores=DESCRIPTIVE, effects=Effect.READS_STATE)
def named_iterator(
    *, container: str, shared_name: str, context: KernelContext, state: dict[str, Any]
) -> DatasetIterator:
    return shared(DatasetIterator, DatasetIterator, container, shared_name, context, state)


@kernel("MakeIterator", effects=Effect.WRITES_STATE)
def make_iterator(dataset: Value, iterator: Value) -> None:
    held(iterator, DatasetIterator).elements = iter(held(dataset, Dataset))


@kernel("IteratorGetNext", "IteratorGetNextSync", effects=Effect.WRITES_STATE | Effect.CALLS)
def get_next(iterator: Value, *, output_types: list[DType], output_shapes: list[PartialShape]) -> Element:
    element = held(iterator, DatasetIterator).pull()
    if element is None:
        raise KernelError("the iterator is at the end of its dataset")
    check_components(element, output_types, output_shapes, "the element")
    return element


@kernel("IteratorGetNextAsOptional", ignores=DESCRIPTIVE, effects=Effect.WRITES_STATE | Effect.CALLS)
def get_next_as_optional(iterator: Value) -> OptionalElement:
    return OptionalElement(held(iterator, DatasetIterator).pull())
