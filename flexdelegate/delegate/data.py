"""What the delegate keeps for one interpreter."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from flexdelegate.eager.context import EagerContext, SessionOptions
from flexdelegate.kernels.values import Value


class BufferMap(dict[int, Value]):
    """The values of one subgraph's constant tensors by tensor index, decoded once for all its partitions."""

    # Maps are told apart by identity, and exist whether or not they hold anything.
    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __bool__(self) -> bool:
        return True


class DelegateData:
    """One eager context, shared by all subgraphs and signatures, and a buffer map for each TfLiteContext."""

    def __init__(self) -> None:
        self.eager_context: EagerContext = None  # type: ignore[assignment]
        """None until `prepare`."""
        self._buffer_maps: dict[Hashable, BufferMap] = {}

    def prepare(self, options: SessionOptions | None = None) -> None:
        """Make the eager context. Later calls do nothing, whatever their options."""
        if self.eager_context is None:
            self.eager_context = EagerContext(options)

    def get_buffer_map(self, context: Hashable) -> BufferMap:
        return self._buffer_maps.setdefault(context, BufferMap())

    def forget(self, contexts: Iterable[Hashable]) -> None:
        """Drop the maps of contexts that are gone: they view freed memory, and the addresses can come back."""
        for context in contexts:
            self._buffer_maps.pop(context, None)
