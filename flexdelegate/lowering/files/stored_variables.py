"""The variables of a model, each with the name, dtype and shape of the tensor that carries it in and out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from flexdelegate.errors import ModelError
from flexdelegate.kernels.state.handles import ANONYMOUS
from flexdelegate.models import flex_ops
from flexdelegate.models.variables import HANDLE_OPS, Name, name_of
from flexdelegate.ops.dims import Dims
from subgraphs import Model, Operator, Subgraph, Tensor

_READS = ("READ_VARIABLE", "FlexReadVariableOp")
_ASSIGNMENTS = ("ASSIGN_VARIABLE", "FlexAssignVariableOp")


class Variable(NamedTuple):
    handle: Operator
    """One of the ops that find it."""
    like: Tensor
    """A tensor that is in no graph, with the dtype, shape and quantization of its values."""


def handles_in(graphs: Iterable[Subgraph]) -> dict[Name, Operator]:
    """An anonymous variable ends with the call that makes it, and does not count."""
    found = {name_of(op): op for graph in graphs for op in graph.ops if op.name in HANDLE_OPS}
    return {name: op for name, op in found.items() if name[1] != ANONYMOUS.encode()}


def variables_of(model: Model) -> dict[str, Variable]:
    """Sorted by name."""
    reads: dict[Name, list[Tensor]] = {}
    assigned: dict[Name, list[Tensor]] = {}
    for op in [op for graph in model.subgraphs for op in graph.ops if op.name in _READS + _ASSIGNMENTS]:
        if (handle := op.inputs[0].producer) and handle.name in HANDLE_OPS:
            if op.name in _READS:
                reads.setdefault(name_of(handle), []).append(op.outputs[0])
            else:
                assigned.setdefault(name_of(handle), []).append(op.inputs[1])
    found: dict[str, Variable] = {}
    for name, handle in sorted(handles_in(model.subgraphs).items()):
        label = b"/".join(filter(None, name)).decode(errors="backslashreplace") or "variable"
        if label in found:
            raise ModelError(f"two variables of the model are both called {label!r}")
        like = _like(label, handle, reads.get(name, []), assigned.get(name, []))
        if like.dtype in ("variant", "resource"):
            raise ModelError(f"the variable {label!r} holds a {like.dtype}, which no input or output can carry")
        found[label] = Variable(handle, like)
    return dict(sorted(found.items()))


def _like(label: str, handle: Operator, reads: list[Tensor], assigned: list[Tensor]) -> Tensor:
    if handle.is_flex:
        attrs = flex_ops.node_of(handle).attrs
        shape = None if attrs["shape"] is None else tuple(size if size >= 0 else None for size in attrs["shape"])
        return Tensor(label, str(attrs["dtype"]), shape)
    if not (values := reads + assigned):
        raise ModelError(f"nothing in the model tells the type of the variable {label!r}")
    # What is assigned is often stored with a dynamic size that it never uses. The runtime relies on the reads.
    fixed = [x for x in assigned if x.is_static]
    shape = _shared_sizes([x.shape for x in reads + fixed] or [x.shape for x in assigned])
    return Tensor(label, values[0].dtype, shape, quantization=values[0].quantization)


def _shared_sizes(shapes: list[Dims | None]) -> Dims | None:
    ranked = [shape for shape in shapes if shape is not None]
    if len({len(shape) for shape in ranked}) != 1:
        return None
    if ranked[0] and len(ranked) < len(shapes):  # Older files store a scalar as they do an unknown rank.
        return (None,) * len(ranked[0])
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*ranked))
