"""Rewriting a GraphDef into a smaller one that gives the same results, here and in TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from flexdelegate import limits, protos
from flexdelegate.eager.graphs.frames import DATAFLOW_OPS
from flexdelegate.eager.graphs.nodes import CONTROL, Graph, Tensor, called_functions, parse_name
from flexdelegate.eager.graphs.reading import as_graph_def, declared_shape, index
from flexdelegate.errors import Error
from flexdelegate.kernels import registry
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.folding import fold, stored_bytes
from flexdelegate.kernels.values import Array
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.convert import make_node, shape_from_proto, tensor_to_proto

# Inputs known to be smaller than this together stay one AddN, which is quicker than a node for each.
_LARGE_SUM_BYTES = 64 << 10
_NEVER_FOLDED = DATAFLOW_OPS | {"LoopCond", "PlaceholderWithDefault"}


def optimize(graph: Any, fetches: str | Sequence[str]) -> protos.GraphDef:
    """A new GraphDef for `fetches` alone, with constants folded and large sums accumulated in one buffer.

    The fetches and the placeholders that they need keep their names. Any other node may go.
    """
    original = as_graph_def(graph)
    nodes = index(original)
    wanted = [nodes.find(name, "fetch") for name in ([fetches] if isinstance(fetches, str) else fetches)]
    result = _pruned(original, wanted)
    _fold_constants(result, wanted)
    _accumulate_sums(result)
    return _pruned(result, wanted)


def _pruned(graph: protos.GraphDef, fetches: list[Tensor]) -> protos.GraphDef:
    """A copy with only the nodes and functions that the fetches need."""
    nodes = index(graph)
    kept = set(nodes.needed(fetches))
    functions = called_functions(nodes, kept)
    result = protos.GraphDef(node=[node for node in graph.node if node.name in kept], versions=graph.versions)
    result.library.function.extend(f for f in graph.library.function if f.signature.name in functions)
    for node in result.node:
        # TensorFlow refuses a graph in which a node is to be placed with one that is gone.
        if "_class" in node.attr:
            places = node.attr["_class"].list.s
            places[:] = [place for place in places if place.decode(errors="replace").removeprefix("loc:@") in kept]
            if not places:
                del node.attr["_class"]
    return result


def _fold_constants(graph: protos.GraphDef, fetches: list[Tensor]) -> None:
    """Turn into a Const each node whose one output is the same on every run."""
    nodes = index(graph)
    known: dict[Tensor, Array] = {}
    folded: dict[str, Array] = {}
    # Many small results add up too: they may not outweigh the graph itself by more than the limit.
    budget = limits.MAX_FOLDED_BYTES + graph.ByteSize()
    order = nodes.needed(fetches)
    for name in order:
        data, control = nodes.edges(name)
        if not all(tensor in known for tensor in data):
            continue
        values = _evaluated(nodes, name, [known[tensor] for tensor in data], min(limits.MAX_FOLDED_BYTES, budget))
        if values is None:
            continue
        if nodes.nodes[name].op != "Const":
            budget -= stored_bytes(values)
            if len(values) == 1:
                folded[name] = values[0]
        # A control input may tie a node to a branch or loop, so it stays, and the node's readers stay too.
        if not control:
            known |= {(name, number): value for number, value in enumerate(values)}
    for name, value in folded.items():
        node, [dtype] = nodes.nodes[name], nodes.output_dtypes(name) or []
        constant = make_node("Const", {"dtype": dtype}, name=name, input=[f"^{c}" for c in nodes.edges(name).control])
        constant.attr["value"].tensor.CopyFrom(tensor_to_proto(value, dtype))
        node.CopyFrom(constant)


def _evaluated(nodes: Graph, name: str, inputs: list[Array], room: int) -> list[Array] | None:
    """A node's outputs, or None if it has to stay for the run: to act, to draw numbers, or to fail."""
    op = nodes.nodes[name].op
    # TensorFlow draws other numbers from one seed on other devices.
    if op in _NEVER_FOLDED or registry.effects_of(op) != Effect.PURE:
        return None
    try:
        kernel = BoundKernel(op, nodes.attrs(name), None)
        kernel.check_counts(len(inputs))
        dtypes = nodes.output_dtypes(name)
    except Error:
        return None
    return fold(kernel, inputs, dtypes, lambda size: op == "Const" or size <= room) if dtypes else None


def _accumulate_sums(graph: protos.GraphDef) -> None:
    """Turn each large AddN into a chain that adds its inputs to a temporary variable, first to last."""
    nodes = index(graph)
    taken = set(nodes.nodes)

    def add(name: str, op: str, inputs: list[str], attrs: dict[str, Any]) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        graph.node.append(make_node(op, attrs, name=name, input=inputs))
        return name

    for name in [name for name in nodes.nodes if _is_large_sum(graph, nodes, name)]:
        node, dtype = nodes.nodes[name], nodes.attrs(name)["T"]
        first, *rest = [text for text in node.input if parse_name(text)[1] != CONTROL]
        control = [f"^{source}" for source in nodes.edges(name).control]
        # The control input puts the variable in the branch or loop of the first term. It would not tell the two
        # outputs of a Switch apart, so it comes from an Identity.
        first = add(f"{name}/first", "Identity", [first, *control], {"T": dtype})
        attrs = {"dtype": dtype, "shape": (0,), "var_name": name}
        total = add(f"{name}/buffer", "TemporaryVariable", [f"^{first}"], attrs)
        total = add(f"{name}/start", "Assign", [total, first], {"T": dtype, "validate_shape": False})
        for number, term in enumerate(rest, 1):
            total = add(f"{name}/add_{number}", "AssignAdd", [total, term], {"T": dtype})
        node.CopyFrom(make_node("DestroyTemporaryVariable", {"T": dtype, "var_name": name}, name=name, input=[total]))


def _is_large_sum(graph: protos.GraphDef, nodes: Graph, name: str) -> bool:
    """Terms whose size the graph does not state count as large."""
    op, terms = nodes.nodes[name].op, nodes.edges(name).data
    if op not in ("AddN", "AccumulateNV2") or len(terms) < 3 or registry.is_overridden(op):
        return False
    [dtype] = nodes.output_dtypes(name) or []
    if dtype.dtype.hasobject or dtype.name.startswith("Q"):
        return False
    for source, _ in terms:
        node = nodes.nodes[source]
        is_constant = node.op == "Const" and "value" in node.attr
        shape = shape_from_proto(node.attr["value"].tensor.tensor_shape) if is_constant else declared_shape(graph, node)
        if shape is not None and -1 not in shape:
            return math.prod(shape) * dtype.dtype.itemsize * len(terms) >= _LARGE_SUM_BYTES
    return True
