"""One form of a model, loaded in a stock interpreter."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from flexdelegate.engine import footprint
from flexdelegate.models.flex_ops import has_flex
from flexdelegate.models.mapping import OpenModel
from flexdelegate.runtime.loading import load
from flexdelegate.runtime.stock import Stock
from subgraphs import Model, Tensor
from subgraphs.writer import number_tensors

if TYPE_CHECKING:
    from flexdelegate.delegate.binding import Binding
    from flexdelegate.native.boundary import Compiled

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Settings:
    runtime: str
    lower: bool = True
    specialize: bool = True
    allow_files: tuple[str, ...] = ()
    delegates: tuple[Any, ...] = ()
    stock: dict[str, Any] = field(default_factory=dict)
    """Arguments for `Stock`."""

    @property
    def threads(self) -> int:
        return self.stock.get("num_threads", 1)


class Form:
    def __init__(
        self, model: Model, source: OpenModel, settings: Settings, is_rewritten: bool, compiled: Compiled | None = None
    ) -> None:
        """`model` is the source's, or was made from it."""
        self.model, self.is_rewritten, self.compiled = model, is_rewritten, compiled
        self._source, self._settings = source, settings
        self._kept: dict[int, set[int]] = {}
        self._numbers: dict[int, dict[Tensor, int]] = {}
        self.reload()

    def reload(self) -> None:
        """A runtime never gives back the memory of its largest call, so that takes a new interpreter."""
        model, settings = self.model, self._settings
        self.binding: Binding | None = None
        self._shapes: dict[int, Shapes] = {}
        self._allocated: set[int] = set()
        self.stock = stock = open_stock(model, self._source, settings)
        if any(not x.shape for graph in model.entry_points() for x in graph.inputs):
            stock.find_contexts()  # They may have to be made scalars again.
        if self.compiled:
            from flexdelegate.runtime.probe import contexts_of

            stock.needs.append(self.compiled)
            contexts_of(stock, self.compiled.attach)
        if has_flex(model):
            from flexdelegate.delegate.embedding import serve

            self.binding = serve(stock, model, settings.threads, settings.allow_files, self.is_rewritten)
        stock.add_delegates(settings.delegates)

    @cached_property
    def weight_bytes(self) -> int:
        return footprint.weight_bytes(self.model)

    def kept(self, subgraph: int) -> set[int]:
        """The indices at which an entry point has the file's tensors, with values that outlast a call."""
        if subgraph not in self._kept:
            graph = self.model.subgraphs[subgraph]
            numbers = number_tensors(graph)
            tensors = [*graph.inputs, *graph.outputs, *(x for x in numbers if x.is_variable)]
            self._kept[subgraph] = {numbers[x] for x in tensors if numbers[x] == x.index}
        return self._kept[subgraph]

    def resize(self, subgraph: int, inputs: list[int], shapes: Shapes) -> None:
        if self._shapes.get(subgraph) != shapes:
            self._shapes.pop(subgraph, None)
            self._allocated.discard(subgraph)
            for index, shape in zip(inputs, shapes):
                self._resize_tensor(index, shape, subgraph)
            self._shapes[subgraph] = shapes

    def resize_state(self, index: int, shape: tuple[int, ...]) -> None:
        self._allocated.discard(0)
        self._resize_tensor(index, shape, 0)

    def _resize_tensor(self, index: int, shape: tuple[int, ...], subgraph: int) -> None:
        """Only making a scalar needs the contexts."""
        self.stock.resize(index, shape, subgraph, () if shape else self.stock.find_contexts())

    def allocate(self, subgraph: int, inputs: list[int], shapes: Shapes, as_primary: bool) -> None:
        self.resize(subgraph, inputs, shapes)
        if subgraph not in self._allocated:
            self.stock.allocate(None if as_primary else subgraph)
            if error := self.own_error():  # Early LiteRT passes over a delegate that fails to prepare.
                raise error
            self._allocated.add(subgraph)

    def run_subgraph(self, position: int, values: list[np.ndarray]) -> list[np.ndarray]:
        """One that is no entry point, and whose shapes are fixed."""
        graph, number = self.model.subgraphs[position], position % len(self.model.subgraphs)
        if number not in self._numbers:
            self._numbers[number] = number_tensors(graph)
        indices = self._numbers[number]
        self.allocate(number, [], (), as_primary=False)
        for x, value in zip(graph.inputs, values):
            self.stock.set(indices[x], value, number)
        self.stock.invoke(number)
        return [self.stock.get(indices[x], number) for x in graph.outputs]

    def own_error(self) -> BaseException | None:
        """What a kernel raised, if that is why the runtime just failed."""
        return self.binding.take_error() if self.binding else None


def open_stock(model: Model, source: OpenModel, settings: Settings) -> Stock:
    """A file with no Flex op goes to the runtime as it would without us."""
    if model is not source.model or has_flex(model):
        return load(model, [source.content], settings.runtime, **settings.stock)
    if path := source.current_path():
        return Stock(settings.runtime, model_path=path, **settings.stock)
    return Stock(settings.runtime, model_content=source.content[:], **settings.stock)
