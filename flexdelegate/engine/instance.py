"""All that one `Interpreter` has loaded, and the way from an index of the file to the tensor that it names."""

from __future__ import annotations

from typing import Any

from flexdelegate.engine.engine import Engine
from flexdelegate.engine.entry import Entry, Stage
from flexdelegate.engine.forms import Settings
from flexdelegate.errors import Error, ModelError, StateError, UsageError
from flexdelegate.models.mapping import OpenModel
from flexdelegate.runtime.stock import Stock
from subgraphs import Tensor

_WAY_OUT = "Interpreter(..., experimental_preserve_all_tensors=True) keeps every tensor of the file"
# Each new request costs a rewrite, so a caller who goes through the tensors one by one gets them all at once.
_MOST_WATCHED_SINGLY = 4


class Instance:
    def __init__(self, source: OpenModel, settings: Settings) -> None:
        self.source, self.settings = source, settings
        if any(op.custom_options is not None and not op.is_flex for g in source.model.subgraphs for op in g.ops):
            from flexdelegate.delegate.custom_ops import adopt

            adopt(source)
        try:
            self.engine = Engine(source, settings)
        except Error:
            raise
        except ValueError as error:
            raise ModelError(f"{settings.runtime} cannot load {source.name}: {' '.join(str(error).split())}") from None
        numbers = [source.model.subgraphs.index(graph) for graph in source.model.entry_points()]
        self.entries = {number: Entry(self.engine, number) for number in numbers}
        self._by_index: dict[int, dict[int, Tensor]] = {}

    def state_has_changed(self) -> bool:
        return any(entry.has_run and number in self.engine.changing_entries for number, entry in self.entries.items())

    def _tensors(self, subgraph: int) -> dict[int, Tensor]:
        graphs = self.source.model.subgraphs
        if not 0 <= subgraph < len(graphs):
            raise UsageError(f"subgraph_index is out of range: {subgraph}, where the model has {len(graphs)}")
        if subgraph not in self._by_index:
            self._by_index[subgraph] = {tensor.index or 0: tensor for tensor in graphs[subgraph].tensors()}
        return self._by_index[subgraph]

    def indices(self, subgraph: int) -> list[int]:
        return sorted(self._tensors(subgraph))

    def tensor(self, index: int, subgraph: int) -> Tensor:
        tensors = self._tensors(subgraph)
        if index not in tensors:
            raise UsageError(f"Invalid tensor index {index}: subgraph {subgraph} has {len(tensors)} tensors")
        return tensors[index]

    def live(self, index: int, subgraph: int) -> tuple[Stock, int] | None:
        """The interpreter that now holds a tensor under the file's index, and the subgraph's index there."""
        if not self.engine.is_lowered:
            return self.engine.general.stock, subgraph
        entry = self.entries.get(subgraph)
        if entry and index in entry.form.kept(entry.subgraph):
            return entry.form.stock, entry.subgraph
        return None

    def details(self, index: int, subgraph: int) -> dict[str, Any]:
        if not (place := self.live(index, subgraph)):
            self.tensor(index, subgraph)
        stock, there = place or (self.engine.catalogue, subgraph)
        return stock.details(index, there)

    def readable(self, index: int, subgraph: int) -> tuple[Stock, int]:
        """Like `live`, for any tensor whose value can be had."""
        if place := self.live(index, subgraph):
            return place
        tensor = self.tensor(index, subgraph)
        if tensor.data is not None and not tensor.is_variable:
            return self.engine.catalogue, subgraph
        entry = self.entries.get(subgraph)
        if entry is None or self.engine.is_single or not _can_watch(tensor):
            raise UsageError(f"tensor {index} ({tensor.name}) does not outlast the call that makes it; {_WAY_OUT}")
        if entry.stage is Stage.INPUTS_CHANGED:
            raise StateError(
                f"tensor {index} ({tensor.name}) was not kept, and the inputs that gave it are gone. Read it once "
                f"straight after invoke(), and it is kept from then on; or {_WAY_OUT}"
            )
        watched = self.engine.model.subgraphs[subgraph].outputs
        if tensor in watched:
            entry.watch([])
        elif len(watched) - len(entry.graph.outputs) < _MOST_WATCHED_SINGLY:
            entry.watch([tensor])
        else:
            entry.watch([x for x in entry.graph.tensors() if _can_watch(x) and x not in watched])
        return entry.form.stock, entry.subgraph


def _can_watch(tensor: Tensor) -> bool:
    return tensor.producer is not None and tensor.dtype not in ("resource", "variant")
