"""A whole model: subgraphs, signatures, metadata and appended files."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace

from subgraphs.graph import Operator, Subgraph, Tensor


class FormatError(ValueError):
    """The bytes are not a TFLite model that can be read whole."""


@dataclass(eq=False)
class Signature:
    subgraph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]

    @classmethod
    def of(cls, graph: Subgraph) -> Signature:
        """The signature that names a subgraph's inputs and outputs as their tensors are named."""
        return cls(graph, {t.name: t for t in graph.inputs}, {t.name: t for t in graph.outputs})


@dataclass(eq=False)
class Model:
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature] = field(default_factory=dict)
    metadata: dict[str, bytes] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """The zip archive at the end of the file, which holds labels and vocabularies."""
    description: str = ""
    ops_as_read: list[list[Operator]] | None = field(default=None, repr=False)
    """Metadata that counts positions is written only while the operators stand as they were read."""
    unsupported: str | None = None
    """What the file holds that these objects lack. A model with such a thing cannot be written."""

    @staticmethod
    def read(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Model:
        """Weights stay views of the bytes, and are not copied."""
        from subgraphs.reader import read_model

        if isinstance(source, bytes | bytearray | memoryview):
            data = bytes(source)
        else:
            with open(source, "rb") as file:
                data = file.read()
        model = read_model(data)
        model.require_whole()
        return model

    def require_whole(self) -> None:
        if self.unsupported:
            raise FormatError(self.unsupported)

    def to_bytes(self) -> bytes:
        from subgraphs.writer import write_model

        return write_model(self)

    def with_subgraphs(self, twins: dict[Subgraph, Subgraph]) -> Model:
        """A copy in which each of these subgraphs gives way to its twin, which has the same inputs and outputs."""
        graphs = [twins.get(graph, graph) for graph in self.subgraphs]
        signatures = {key: replace(s, subgraph=twins.get(s.subgraph, s.subgraph)) for key, s in self.signatures.items()}
        return replace(self, subgraphs=graphs, signatures=signatures)

    def entry_points(self) -> list[Subgraph]:
        """The subgraphs that a caller can invoke: the first, and those with a signature."""
        return list(dict.fromkeys([self.subgraphs[0], *(s.subgraph for s in self.signatures.values())]))
