"""Variables that no signature changes, as constants: layers then get packed weights, and static runtimes take them."""

from __future__ import annotations

from flexdelegate.lowering.build.copies import copy_of
from flexdelegate.models.variables import HANDLE_OPS, Name, name_of
from subgraphs import Model, Operator, Tensor

_READS = ("READ_VARIABLE", "FlexReadVariableOp")
_ASSIGNMENTS = ("ASSIGN_VARIABLE", "FlexAssignVariableOp")


def freeze_variables(model: Model) -> None:
    """It changes the model. A variable is frozen if one constant is assigned at the start, and it is only read."""
    starts = {init for graph in model.subgraphs for op in graph.ops if op.name == "CALL_ONCE" for init in op.callees()}
    first: dict[Name | None, Tensor] = {}
    changed: set[Name | None] = {None}
    for graph in model.subgraphs:
        changed.update(map(_name, graph.outputs))
        for op in graph.ops:
            name = _name(op.inputs[0]) if op.inputs else None
            if op.name in _ASSIGNMENTS and graph in starts and op.inputs[1].data is not None and name not in first:
                first[name] = op.inputs[1]
            elif op.name not in _READS or graph in starts:
                changed.update(map(_name, op.inputs))
    values = {name: value for name, value in first.items() if name not in changed}
    for graph in model.subgraphs:
        frozen = [op for op in graph.ops if op.name in _READS + _ASSIGNMENTS and _name(op.inputs[0]) in values]
        reads = {op.outputs[0]: values[_name(op.inputs[0])] for op in frozen if op.name in _READS}
        graph.ops = [op for op in graph.ops if op not in frozen and not _finds_one_of(op, values)]
        for op in graph.ops:
            op.inputs = [reads.get(x, x) for x in op.inputs]
        for output in reads.keys() & set(graph.outputs):
            copy_of(graph, reads[output])
            output.producer = graph.ops[-1]
            graph.ops[-1].outputs = [output]
    for graph in model.subgraphs:
        graph.ops = [op for op in graph.ops if op.name != "CALL_ONCE" or any(init.ops for init in op.callees())]


def _name(handle: Tensor | None) -> Name | None:
    op = handle and handle.producer
    return name_of(op) if op and op.name in HANDLE_OPS else None


def _finds_one_of(op: Operator, names: dict[Name | None, Tensor]) -> bool:
    return op.name in HANDLE_OPS and name_of(op) in names
