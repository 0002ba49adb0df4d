"""The nodes of a GraphDef or FunctionDef by name: their edges, their attributes, and what a set of tensors needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from flexdelegate import protos
from flexdelegate.eager.executor import located
from flexdelegate.errors import Error, InvalidArgumentError, UnimplementedError, UsageError
from flexdelegate.kernels import registry
from flexdelegate.protos.convert import attrs_of
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def

Tensor = tuple[str, int]
"""A node's name and the number of an output, or `CONTROL` for the fact that the node has run."""
CONTROL = -1

Library = Callable[[str], Any]
"""Gives the FunctionDef of a name, or None."""

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
NEXT_ITERATIONS = frozenset({"NextIteration", "RefNextIteration"})


class Edges(NamedTuple):
    data: list[Tensor]
    control: list[str]


def parse_name(name: str) -> Tensor:
    """The tensor for `node`, `node:1` or `^node`."""
    if name.startswith("^"):
        return name[1:], CONTROL
    node, colon, index = name.rpartition(":")
    return (node, int(index)) if colon and index.isdecimal() and len(index) < 10 else (name, 0)


def postorder(roots: Iterable[str], sources: Callable[[str], Iterable[str]]) -> list[str]:
    """All that the roots reach, each after its sources. Depth first, so a tensor is made just before it is used."""
    finished: dict[str, bool] = {}
    order = []
    stack = [("", iter(roots))]
    while stack:
        for name in stack[-1][1]:
            if name not in finished:
                finished[name] = False
                stack.append((name, iter(sources(name))))
                break
            if not finished[name]:
                raise InvalidArgumentError(f"node {name!r} is part of a cycle")
        else:
            name = stack.pop()[0]
            finished[name] = True
            order.append(name)
    return order[:-1]


class Graph:
    """The nodes of a GraphDef. Each is decoded when first asked about, so what is pruned costs next to nothing."""

    def __init__(self, nodes: Collection[protos.NodeDef], library: Library, place: str = "") -> None:
        self.nodes = {node.name: node for node in nodes}
        self.library = library
        self.place = place
        """What follows a node's name in a message."""
        self._edges: dict[str, Edges] = {}
        self._attrs: dict[str, dict[str, Any]] = {}
        if len(self.nodes) != len(nodes):
            last = {node.name: position for position, node in enumerate(nodes)}
            twice = next(node.name for position, node in enumerate(nodes) if last[node.name] != position)
            raise InvalidArgumentError(f"two nodes are named {twice!r}{place}")

    def label(self, name: str) -> str:
        return f"{self.nodes[name].op} node {name!r}{self.place}"

    def attrs(self, name: str) -> dict[str, Any]:
        """A node's attributes, with the defaults of its op."""
        if name not in self._attrs:
            node = self.nodes[name]
            definition = op_def(node.op)
            try:
                for key, attr in node.attr.items():
                    if attr.placeholder:
                        raise UnimplementedError(f"attribute {key} is the template parameter ${attr.placeholder}")
                    if attr.tensor.dtype in (DType.VARIANT, DType.RESOURCE):
                        raise UnimplementedError("constants of type variant or resource are not supported")
                self._attrs[name] = (definition.defaults if definition else {}) | attrs_of(node)
            except Error as error:
                raise located(error, self.label(name)) from error
        return self._attrs[name]

    def output_dtypes(self, name: str) -> list[DType] | None:
        """None for an op that only a user's kernel defines."""
        op = self.nodes[name].op
        if function := self.library(op):
            return [DType.from_proto(arg.type) for arg in function.signature.output_arg]
        definition = op_def(op)
        if definition is None:
            return None
        with suppress(KeyError, TypeError):
            dtypes = definition.output_dtypes(self.attrs(name))
            if all(isinstance(dtype, DType) for dtype in dtypes):
                return dtypes
        raise InvalidArgumentError(f"{self.label(name)}: the attribute that gives its output type is missing or wrong")

    def find(self, name: str, role: str) -> Tensor:
        """The tensor that a caller named. A node without outputs stands for its having run."""
        if not isinstance(name, str):
            raise UsageError(f"a {role} is the name of a node or tensor, not {name!r}")
        node, index = parse_name(name)
        if node not in self.nodes:
            from difflib import get_close_matches

            close = get_close_matches(node, self.nodes)
            hint = f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
            raise UsageError(f"unknown {role} {name!r}: the graph has no such node{hint}")
        dtypes = self.output_dtypes(node)
        if dtypes == [] and name == node:
            return node, CONTROL
        if dtypes is not None and index >= len(dtypes):
            raise UsageError(f"unknown {role} {name!r}: {self.label(node)} has {len(dtypes)} outputs")
        return node, index

    def edges(self, name: str) -> Edges:
        if name not in self._edges:
            tensors = [tensor for text in self.nodes[name].input for tensor in self.resolve(text, self.label, name)]
            data = [tensor for tensor in tensors if tensor[1] != CONTROL]
            self._edges[name] = Edges(data, [source for source, index in tensors if index == CONTROL])
        return self._edges[name]

    def resolve(self, text: str, label: Callable[[str], str], reader: str) -> list[Tensor]:
        """The tensors that one input of `reader` names."""
        tensor = parse_name(text)
        if tensor[0] not in self.nodes:
            raise InvalidArgumentError(f"{label(reader)} reads {text!r}, which does not exist")
        return [tensor]

    def needed(self, fetches: Iterable[Tensor], fed: Collection[Tensor] = ()) -> list[str]:
        """The nodes that must run for `fetches`, each after its sources but for the back edges of loops."""

        def makers(tensors: Iterable[Tensor]) -> list[str]:
            return [tensor[0] for tensor in tensors if not self.is_given(tensor, fed)]

        def sources(name: str) -> Iterator[str]:
            data, control = self.edges(name)
            # Control inputs go first, so that a variable which the node reads is read after them.
            for source in makers([*[(source, CONTROL) for source in control], *data]):
                if self.nodes[source].op in NEXT_ITERATIONS:
                    roots.append(source)
                else:
                    yield source

        roots = makers(fetches)
        return postorder(roots, sources)

    def is_given(self, tensor: Tensor, fed: Collection[Tensor]) -> bool:
        """Whether the feeds stand in for a tensor. They stand in for a node's running only if it is a placeholder."""
        name, index = tensor
        if index != CONTROL:
            return tensor in fed
        return (name, 0) in fed and (name not in self.nodes or self.nodes[name].op in PLACEHOLDERS)

    def callees(self, name: str) -> list[str]:
        """The functions of the library that a node names."""
        node = self.nodes[name]
        named = [function.name for attr in node.attr.values() for function in (attr.func, *attr.list.func)]
        return [function for function in (node.op, *named) if function and self.library(function)]


class FunctionGraph(Graph):
    """The body of a FunctionDef. Its arguments are feeds, and `effects` the nodes that run though unread."""

    def __init__(self, function: protos.FunctionDef, library: Library) -> None:
        signature = function.signature
        super().__init__(function.node_def, library, f" in function {signature.name!r}")
        self.args = dict.fromkeys((arg.name, 0) for arg in signature.input_arg)
        if len(self.args) != len(signature.input_arg) or any(name in self.nodes for name, _ in self.args):
            raise InvalidArgumentError(f"an argument has the name of another, or of a node,{self.place}")

        def result(name: str, text: str) -> list[Tensor]:
            return self.resolve(text, lambda name: f"result {name!r}{self.place}", name)

        self.results = [t for arg in signature.output_arg for t in result(arg.name, function.ret.get(arg.name, ""))]
        self.effects = [(name, CONTROL) for name, node in self.nodes.items() if _has_effects(node.op, library)]
        self.effects += [t for name, node in sorted(function.control_ret.items()) for t in result(name, f"^{node}")]

    def resolve(self, text: str, label: Callable[[str], str], reader: str) -> list[Tensor]:
        """A function says `argument`, `node:output:1`, or `node:output` for the whole of a list."""
        tensor = parse_name(text)
        if (tensor[0], 0) in self.args and tensor[1] <= 0:
            return [tensor]
        node, _, output = tensor[0].partition(":")
        if not output or node not in self.nodes:
            return super().resolve(text, label, reader)
        numbers = self._output_numbers(node, output)
        if numbers is None:
            return [(node, tensor[1])]
        if text == tensor[0] and numbers:
            return [(node, number) for number in numbers]
        if not 0 <= tensor[1] < len(numbers):
            raise InvalidArgumentError(f"{label(reader)} reads {text!r}, which is no output of {self.label(node)}")
        return [(node, numbers[tensor[1]])]

    def _output_numbers(self, name: str, output: str) -> range | None:
        op = self.nodes[name].op
        if function := self.library(op):
            lengths = [(arg.name, 1) for arg in function.signature.output_arg]
        elif definition := op_def(op):
            lengths = [(arg.name, arg.length(self.attrs(name)) if arg.count else 1) for arg in definition.outputs]
        else:
            return None
        start = 0
        for key, length in lengths:
            if key == output:
                return range(start, start + length)
            start += length
        return range(0)

    def needed_for_a_call(self) -> list[str]:
        return self.needed([*self.effects, *self.results], self.args)


def _has_effects(op: str, library: Library) -> bool:
    if function := library(op):
        return function.signature.is_stateful
    return registry.effects_of(op).is_stateful


def called_functions(graph: Graph, names: Iterable[str]) -> dict[str, FunctionGraph]:
    """The functions that the named nodes can reach, through any depth of calls."""
    found: dict[str, FunctionGraph] = {}
    waiting = [callee for name in names for callee in graph.callees(name)]
    while waiting:
        if (function := waiting.pop()) not in found:
            body = found[function] = FunctionGraph(graph.library(function), graph.library)
            waiting += [callee for name in body.nodes for callee in body.callees(name)]
    return found
