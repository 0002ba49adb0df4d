"""Reading GraphDefs, and finding what goes into and comes out of one."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from flexdelegate import protos
from flexdelegate.eager.graphs.frames import nesting_depths
from flexdelegate.eager.graphs.nodes import PLACEHOLDERS, Graph, parse_name
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.models.sources import Source, read_source, refuse
from flexdelegate.protos.convert import PartialShape, shape_from_proto
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def

# Up to this version of the format, a placeholder of unknown rank was written with the shape of a scalar.
_LAST_AMBIGUOUS_SCALARS = 21
_INPUTS = PLACEHOLDERS | {"PlaceholderWithDefault"}


class Placeholder(NamedTuple):
    name: str
    dtype: DType
    shape: PartialShape
    has_default: bool


def load_graph_def(source: Source) -> protos.GraphDef:
    """Read a GraphDef from a path or from bytes. Its content, not its name, says whether it is binary or text."""
    data, name = read_source(source)
    graph, fault = protos.GraphDef(), None
    if data.startswith((b"\x08\x01\x12", b"saved_model_schema_version")):
        fault = "it is part of a SavedModel; freeze the model first"
    elif re.search(rb"[\x01-\x08\x0e-\x19]", data[:65536]):  # No text has these; a binary node's op starts with 0x12.
        try:
            graph.ParseFromString(data)
        except (DecodeError, UnicodeDecodeError):
            fault = "it is cut short or damaged (was it copied as text?), or is another kind of file"
    else:
        from flexdelegate.models.text_protos import text_fault

        fault = text_fault(data, graph)
    if fault := fault or _fault(graph):
        refuse(data, name, "a GraphDef", fault)
    return graph


def _fault(graph: protos.GraphDef) -> str | None:
    if not graph.node and not any(function.signature.name for function in graph.library.function):
        return "it holds no nodes"
    for number, node in enumerate(graph.node, 1):
        if not node.name or not node.op or not node.op.isprintable():
            return f"node number {number} has no name or no op"
    try:
        nodes = index(graph)
        for name in nodes.nodes:
            nodes.edges(name)
    except InvalidArgumentError as error:
        return str(error)
    return None


def as_graph_def(graph: Any) -> protos.GraphDef:
    """Our message for one of ours, one of TensorFlow's, a path or bytes."""
    if isinstance(graph, protos.GraphDef):
        return graph
    return load_graph_def(graph.SerializeToString() if hasattr(graph, "SerializeToString") else graph)


def index(graph: protos.GraphDef) -> Graph:
    return Graph(graph.node, {function.signature.name: function for function in graph.library.function}.get)


def placeholders(graph: protos.GraphDef) -> list[Placeholder]:
    """The nodes that are meant to be fed, in the graph's order."""
    nodes = index(graph)
    return [
        Placeholder(name, dtype, declared_shape(graph, node), node.op not in PLACEHOLDERS)
        for name, node in nodes.nodes.items()
        if node.op in _INPUTS
        for dtype in nodes.output_dtypes(name) or []
    ]


def declared_shape(graph: protos.GraphDef, node: protos.NodeDef) -> PartialShape:
    """The shape that a value fed to `node` must fit. Only placeholders declare one."""
    if node.op not in _INPUTS or "shape" not in node.attr:
        return None
    shape = shape_from_proto(node.attr["shape"].shape)
    is_ambiguous = node.op == "Placeholder" and graph.versions.producer <= _LAST_AMBIGUOUS_SCALARS
    return None if shape == () and is_ambiguous else shape


def default_outputs(graph: protos.GraphDef) -> list[str]:
    """The nodes whose values nothing reads, but for unused inputs, assignments, and those inside a branch or loop."""
    nodes = index(graph)
    read = {parse_name(text)[0] for node in graph.node for text in node.input}

    def gives_a_value(op: str) -> bool:
        definition = op_def(op)
        return definition is None or any(not arg.is_ref and arg.dtype != DType.RESOURCE for arg in definition.outputs)

    ends = [name for name, node in nodes.nodes.items() if name not in read and gives_a_value(node.op)]
    depths = nesting_depths(nodes, ends)
    computed = [name for name in ends if nodes.edges(name).data and depths[name] <= 0]
    # A loop has an Exit for each of its variables, wanted or not.
    return [name for name in computed if nodes.nodes[name].op != "Exit"] or computed or ends
