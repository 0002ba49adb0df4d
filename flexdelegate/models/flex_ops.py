"""How a TensorFlow op is stored in a TFLite file: a FlexBuffer vector of its name and its NodeDef."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from flexdelegate import protos
from flexdelegate.errors import Error, ModelError
from flexdelegate.protos.convert import Function, attrs_of, make_node
from flexdelegate.protos.op_defs import op_def

if TYPE_CHECKING:
    from subgraphs import Model, Operator, Subgraph, Tensor

_STRING, _VECTOR = 5, 10


class FlexNode(NamedTuple):
    op: str
    attrs: dict[str, Any]
    """With the op's defaults filled in. Nodes that are stored alike share them, so they must not be changed."""

    def functions(self) -> list[str]:
        """The subgraphs that single-function attributes name."""
        return [value.name for value in self.attrs.values() if isinstance(value, Function)]


@lru_cache(maxsize=1024)
def decode(options: bytes) -> FlexNode:
    from google.protobuf.message import DecodeError

    try:
        name, node_def = _two_strings(options)
        op, attrs = name.decode(), attrs_of(protos.NodeDef.FromString(node_def))
    except (ValueError, IndexError, DecodeError, Error) as error:
        raise ModelError(f"the options of a Flex op are damaged: {error}") from None
    definition = op_def(op)
    return FlexNode(op, definition.defaults | attrs if definition else attrs)


def _two_strings(data: bytes) -> Iterator[bytes]:
    """The library's reader would decode the NodeDef as text, and check no bounds."""

    def number(start: int, width: int) -> int:
        if start < 0 or start + width > len(data):
            raise ValueError("an offset points outside them")
        return int.from_bytes(data[start : start + width], "little")

    root, width = len(data) - 2 - data[-1], 1 << (data[-2] & 3)
    vector = root - number(root, data[-1])
    if data[-2] >> 2 != _VECTOR or (count := number(vector - width, width)) < 2:
        raise ValueError("they are not a vector of two strings")
    for i in range(2):
        slot, kind = vector + i * width, number(vector + count * width + i, 1)
        start = slot - number(slot, width)
        size = number(start - (1 << (kind & 3)), 1 << (kind & 3))
        if kind >> 2 != _STRING or start + size > len(data):
            raise ValueError("they are not a vector of two strings")
        yield data[start : start + size]


def encode(op: str, attrs: Mapping[str, Any], input_count: int) -> bytes:
    definition = op_def(op)
    node = make_node(op, attrs, definition.kinds if definition else None, input=[""] * input_count)
    data, starts = b"", []
    for text in op.encode(), node.SerializeToString(deterministic=True):
        starts.append(len(data) + 4)
        data += len(text).to_bytes(4, "little") + text + bytes(4 - len(text) % 4)
    vector = len(data) + 4
    data += b"".join(n.to_bytes(4, "little") for n in (2, vector - starts[0], vector + 4 - starts[1]))
    return data + bytes([_STRING << 2 | 2] * 2 + [10, _VECTOR << 2 | 2, 1])


def flex_operator(op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> Operator:
    from subgraphs import Operator

    return Operator(f"Flex{op}", list(inputs), list(outputs), custom_options=encode(op, attrs, len(inputs)))


def node_of(op: Operator) -> FlexNode:
    return decode(op.custom_options or b"")


def has_flex(model: Model) -> bool:
    return any(op.is_flex for graph in model.subgraphs for op in graph.ops)


def flex_nodes(model: Model) -> Iterator[tuple[Subgraph, Operator, FlexNode]]:
    for graph in model.subgraphs:
        for op in graph.ops:
            if op.is_flex:
                yield graph, op, node_of(op)


def callees(model: Model) -> dict[Subgraph, list[Subgraph]]:
    """The subgraphs that each one runs, through control flow or as functions."""
    by_name = {graph.name: graph for graph in model.subgraphs}
    found = {graph: [callee for op in graph.ops for callee in op.callees()] for graph in model.subgraphs}
    for graph, _, node in flex_nodes(model):
        found[graph] += [by_name[name] for name in node.functions() if name in by_name]
    return found


def reachable(roots: Sequence[Subgraph], calls: Mapping[Subgraph, Sequence[Subgraph]]) -> list[Subgraph]:
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        new = [callee for callee in dict.fromkeys(calls[pending.pop()]) if callee not in found]
        found |= dict.fromkeys(new)
        pending += new
    return list(found)
