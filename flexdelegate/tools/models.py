"""A TFLite model or a GraphDef behind one face: named signatures, with their inputs and outputs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from flexdelegate import protos
from flexdelegate.errors import ModelError, UsageError
from flexdelegate.kernels import registry as kernels
from flexdelegate.kernels.file_policy import FilePolicy, Folders
from flexdelegate.models import flex_ops
from flexdelegate.models.sources import Source, read_model, source_name
from flexdelegate.runtime.stock import RUNTIMES
from flexdelegate.runtime.values import for_runtime
from subgraphs import Model, Signature, Subgraph, Tensor

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Spec:
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None
    is_optional: bool = False

    def __str__(self) -> str:
        return type_text(self.dtype, self.shape)


def type_text(dtype: str, shape: Sequence[int | None] | None) -> str:
    return f"{dtype}[{'...' if shape is None else ','.join('?' if n is None else str(n) for n in shape)}]"


def dtype_name(array: np.ndarray) -> str:
    return "string" if array.dtype.kind in "OSU" else array.dtype.name


def described(arrays: Arrays) -> dict[str, str]:
    return {name: type_text(dtype_name(array), array.shape) for name, array in arrays.items()}


@dataclass(frozen=True)
class Interface:
    inputs: list[Spec]
    outputs: list[Spec]
    file_ops: list[str]
    """The ops that it can reach which read or write files."""


@dataclass(frozen=True)
class Runtime:
    """How to run a model on our kernels."""

    threads: int = 1
    lower: bool = True
    runtime: str | None = None
    allow_files: Folders = ()

    def __post_init__(self) -> None:
        if self.runtime not in (None, *RUNTIMES):
            raise UsageError(f"unknown runtime {self.runtime!r}; choose from {', '.join(RUNTIMES)}")

    def options(self) -> dict[str, Any]:
        """As the Interpreter takes them."""
        folders = FilePolicy(self.allow_files).folders
        return {"num_threads": self.threads, "lower": self.lower, "runtime": self.runtime, "allow_files": folders}


class Recorded(NamedTuple):
    """A call, with its outputs where they are known."""

    signature: str
    inputs: Arrays
    outputs: Arrays


class ModelFile:
    """A model with no signatures, like a GraphDef, has one whose key is empty."""

    is_graph: bool
    name: str
    content: bytes
    path: str | None = None
    """Of a TFLite file that another process can open too."""

    @property
    def source(self) -> str | bytes:
        return self.path or self.content

    @cached_property
    def signatures(self) -> dict[str, Interface]:
        raise NotImplementedError

    def signature(self, key: str | None) -> str:
        """The key that was asked for; else serving_default, or the first that touches no file."""
        if key is None:
            return min(self.signatures, key=lambda k: (k != "serving_default", bool(self.signatures[k].file_ops)))
        if key not in self.signatures:
            raise UsageError(f"{self.name} has no signature {key!r}; it has {', '.join(self.signatures) or 'none'}")
        return key

    def feeds(self, signature: str, inputs: Arrays) -> Arrays:
        """The inputs in the order and form that the runtime takes."""
        return inputs

    def needs_this_process(self, runtime: Runtime) -> bool:
        """Whether it would run on a kernel or a rule that this program registered."""
        raise NotImplementedError


class TfliteFile(ModelFile):
    is_graph = False

    def __init__(self, source: Source, name: str | None = None) -> None:
        self.name = name or source_name(source)
        self.model, self.content = read_model(source)
        if isinstance(source, str | os.PathLike) and os.path.isfile(path := os.path.realpath(source)):
            self.path = path

    @cached_property
    def signatures(self) -> dict[str, Interface]:
        calls = flex_ops.callees(self.model)

        def interface(signature: Signature) -> Interface:
            graphs = flex_ops.reachable([signature.subgraph], calls)
            nodes = [node for _, _, node in flex_ops.flex_nodes(Model(graphs))]
            inputs, outputs = (
                [Spec(name, x.dtype, x.shape) for name, x in side.items()]
                for side in (signature.inputs, signature.outputs)
            )
            return Interface(inputs, outputs, _file_ops((n.op, n.attrs.get("output_stream", "")) for n in nodes))

        return {key: interface(signature) for key, signature in signatures_of(self.model).items()}

    def feeds(self, signature: str, inputs: Arrays) -> Arrays:
        return {spec.name: for_runtime(inputs[spec.name]) for spec in self.signatures[signature].inputs}

    def needs_this_process(self, runtime: Runtime) -> bool:
        from flexdelegate.lowering import registry as rules

        ops = {node.op for _, _, node in flex_ops.flex_nodes(self.model)}
        if any(map(kernels.is_overridden, ops)):
            return True
        homes = [rule.function.__module__ for op in ops for rule in rules.find(op)] if runtime.lower else []
        return not all(home.startswith("flexdelegate.") for home in homes)


class GraphFile(ModelFile):
    is_graph = True

    def __init__(self, source: Source, fetches: Sequence[str] = ()) -> None:
        from flexdelegate.eager.graphs.nodes import called_functions
        from flexdelegate.eager.graphs.reading import default_outputs, index, load_graph_def

        self.name, self.graph = source_name(source), load_graph_def(source)
        self.content = self.graph.SerializeToString()
        nodes = self._nodes = index(self.graph)
        self._fetches = {name: nodes.find(name, "fetch") for name in fetches or default_outputs(self.graph)}
        self._needed = dict.fromkeys(nodes.needed(self._fetches.values()))
        self.needed_nodes = [nodes.nodes[name] for name in self._needed]
        for body in called_functions(nodes, self._needed).values():
            self.needed_nodes += [body.nodes[name] for name in body.needed_for_a_call()]

    @cached_property
    def signatures(self) -> dict[str, Interface]:
        from flexdelegate.eager.graphs.planner import kernel_op
        from flexdelegate.eager.graphs.reading import placeholders

        inputs = [
            Spec(name, str(dtype), shape and tuple(None if n < 0 else n for n in shape), has_default)
            for name, dtype, shape, has_default in placeholders(self.graph)
            if name in self._needed
        ]
        outputs = []
        for name, (node, number) in self._fetches.items():
            dtypes = self._nodes.output_dtypes(node)
            outputs.append(Spec(name, str(dtypes[number]) if dtypes and number >= 0 else "unknown", None))
        file_ops = _file_ops((kernel_op(node.op), _stream(node)) for node in self.needed_nodes)
        return {"": Interface(inputs, outputs, file_ops)}

    def needs_this_process(self, runtime: Runtime) -> bool:
        return any(kernels.is_overridden(node.op) for node in self.needed_nodes)


def load(source: Source, fetches: Sequence[str] = ()) -> TfliteFile | GraphFile:
    """The content decides which it is. For a file that is neither, the name decides what the error expects."""
    try:
        model = TfliteFile(source)
    except ModelError as error:
        try:
            return GraphFile(source, fetches)
        except ModelError as other:
            raise (other if source_name(source).endswith((".pb", ".pbtxt")) else error) from None
    if fetches:
        raise UsageError(f"--fetch names the nodes of a GraphDef, and {model.name} is a TFLite model")
    return model


def signatures_of(model: Model) -> dict[str, Signature]:
    return model.signatures or {"": positional_signature(model.subgraphs[0])}


def positional_signature(graph: Subgraph) -> Signature:
    """Tensors go by their names, with their positions where a name is missing or shared."""

    def named(tensors: list[Tensor]) -> dict[str, Tensor]:
        counts = Counter(x.name for x in tensors)
        return {x.name if x.name and counts[x.name] == 1 else f"{x.name}#{i}": x for i, x in enumerate(tensors)}

    return Signature(graph, named(graph.inputs), named(graph.outputs))


def _stream(node: protos.NodeDef) -> str:
    return node.attr["output_stream"].s.decode(errors="replace") if "output_stream" in node.attr else ""


def _file_ops(nodes: Iterable[tuple[str, Any]]) -> list[str]:
    """Of ops, each with its output stream."""
    ops = {op for op, stream in nodes if op != "PrintV2" or "file://" in str(stream)}
    return sorted(op for op in ops if kernels.effects_of(op).touches_files)
