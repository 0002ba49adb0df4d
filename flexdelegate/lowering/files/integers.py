"""Whether an integer accelerator could take a model from its first QUANTIZE to its last DEQUANTIZE."""

from __future__ import annotations

from flexdelegate.models import flex_ops
from subgraphs import Model, Subgraph, Tensor


def is_all_integer(model: Model) -> bool:
    """It computes on quantized tensors, and no float tensor lies between two of them. Weights alone do not count."""
    return any(_is_activation(x) for graph in model.subgraphs for x in graph.tensors()) and not float_islands(model)


def float_islands(model: Model) -> list[Tensor]:
    """The float tensors that are computed from quantized ones, and from which quantized ones are computed."""
    calls = flex_ops.callees(model)
    found: list[Tensor] = []
    for graph in model.subgraphs:
        after, before = _after_integers(graph), _before_integers(graph)
        for op in graph.ops:
            if not after.isdisjoint(op.inputs) and not before.isdisjoint(op.outputs):
                inner = [x for g in flex_ops.reachable(op.callees(), calls) for x in g.tensors() if x.data is None]
                found += [x for x in [*op.inputs, *op.outputs, *inner] if x and x.data is None and _is_float(x)]
    return list(dict.fromkeys(found))


def _is_float(x: Tensor) -> bool:
    return "float" in x.dtype or "complex" in x.dtype


def _is_activation(x: Tensor) -> bool:
    return x.is_quantized and x.data is None and not _is_float(x)


def _after_integers(graph: Subgraph) -> set[Tensor]:
    found = set(filter(_is_activation, graph.tensors()))
    for op in graph.ops:
        if not found.isdisjoint(op.inputs):
            found.update(op.outputs)
    return found


def _before_integers(graph: Subgraph) -> set[Tensor]:
    found = set(filter(_is_activation, graph.tensors()))
    for op in reversed(graph.ops):
        if not found.isdisjoint(op.outputs):
            found.update(filter(None, op.inputs))
    return found
