"""Keeping a branch from returning a tensor that the runtime computes while it prepares.

IF points a branch's outputs at its own, and runs it. An op that did its work earlier then writes nothing, and the next
preparation frees memory that the branch never owned.
"""

from __future__ import annotations

from flexdelegate.lowering.build.copies import twin_of
from flexdelegate.lowering.builtins.table import BUILTINS, UNKNOWN
from subgraphs import Operator, Subgraph, Tensor, schema

_BORROWS_OUTPUTS = ("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE")


def delay_branch_outputs(graph: Subgraph) -> None:
    for op in graph.ops:
        for branch in op.callees() if op.name in _BORROWS_OUTPUTS else ():
            early = _computed_early(branch)
            branch.outputs = [_late_copy(branch, x) if x in early else x for x in branch.outputs]


def _computed_early(graph: Subgraph) -> set[Tensor]:
    """What follows from constants and shapes alone."""
    early: set[Tensor] = set()
    for op in graph.ops:
        if op.name in ("SHAPE", "RANK") or (_may_run_early(op) and all(_is_fixed(x, early) for x in op.inputs)):
            early.update(op.outputs)
    return early


def _may_run_early(op: Operator) -> bool:
    return bool(BUILTINS.get(op.name, UNKNOWN).dtypes) and op.name != "SELECT"


def _is_fixed(tensor: Tensor | None, early: set[Tensor]) -> bool:
    return tensor is None or tensor.data is not None or tensor in early


def _late_copy(graph: Subgraph, tensor: Tensor) -> Tensor:
    copy = twin_of(tensor)
    if tensor.dtype in BUILTINS["SELECT"].dtypes and tensor.is_static:
        graph.add_op("SELECT", [Tensor.constant(True), tensor, tensor], [copy])
        return copy
    rank = None if tensor.shape is None else len(tensor.shape)
    shape, late_shape = Tensor("", "int32", (rank,)), Tensor("", "int32", (rank,))
    graph.add_op("SHAPE", [tensor], [shape], outType=schema.TYPE_NUMBERS["int32"])
    graph.add_op("SELECT", [Tensor.constant(True), shape, shape], [late_shape])
    graph.add_op("RESHAPE", [tensor, late_shape], [copy])
    return copy
