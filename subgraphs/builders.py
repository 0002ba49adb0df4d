"""Ready-made subgraphs."""

from __future__ import annotations

from subgraphs.graph import Subgraph, Tensor


def build_binary(name: str, op: str, dtype: str = "int32") -> Subgraph:
    """One builtin op on two inputs, which may be resized to any shapes that broadcast."""
    graph = Subgraph(name)
    inputs = [graph.add_input(input_name, dtype, (None,)) for input_name in ("a", "b")]
    graph.outputs += graph.add_op(op, inputs, [Tensor("result", dtype, (None,))]).outputs
    return graph


def build_add(name: str = "add_subgraph") -> Subgraph:
    return build_binary(name, "ADD")


def build_mul(name: str = "mul_subgraph") -> Subgraph:
    return build_binary(name, "MUL")
