"""Moving a model's variables between its general form and the arrays in which generated code keeps them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from flexdelegate.lowering.builtins.effects import changes_later_calls, draws
from flexdelegate.lowering.passes.pruning import prune
from flexdelegate.models import flex_ops
from flexdelegate.models.variables import HANDLE_OPS, Name, name_of
from subgraphs import Model, Operator, Subgraph, Tensor
from subgraphs.graph import with_callees

if TYPE_CHECKING:
    from flexdelegate.engine.forms import Form

_ASSIGNMENTS = ("ASSIGN_VARIABLE", "FlexAssignVariableOp")
_DTYPES = ("float32", "float64", "int32", "int64", "bool")


def _initializers(model: Model) -> list[Subgraph]:
    calls = [op for graph in model.subgraphs for op in graph.ops if op.name == "CALL_ONCE"]
    return list(dict.fromkeys(init for op in calls for init in op.callees()))


def first_values(model: Model) -> dict[Name, Operator] | None:
    """The op that first assigns to each variable; or None if the model has other state, which cannot be moved."""
    inits = _initializers(model)
    if len(inits) > 1 or any(draws(op) for init in inits for op in init.ops):
        return None
    found = {}
    for op in [op for init in inits for op in init.ops if op.name in _ASSIGNMENTS]:
        handle, value = op.inputs[0].producer, op.inputs[1]
        if not handle or handle.name not in HANDLE_OPS or not value.is_static or value.dtype not in _DTYPES:
            return None
        found[name_of(handle)] = op
    ops = [op for graph in model.subgraphs if graph not in inits for op in graph.ops]
    if any(op.is_flex and changes_later_calls(op) for op in ops) and any(map(_makes_other_resource, ops)):
        return None
    for op in ops:
        if op.name in HANDLE_OPS and name_of(op) not in found:
            return None
        if changes_later_calls(op) and not _is_movable(op):
            return None
    return found


def _makes_other_resource(op: Operator) -> bool:
    return op.is_flex and op.name not in HANDLE_OPS and any(x.dtype == "resource" for x in op.outputs)


def _is_movable(op: Operator) -> bool:
    if op.is_flex:  # An op that no rule turns into builtins on variables is found out when a form is made.
        return not draws(op)
    return op.name == "ASSIGN_VARIABLE" or (draws(op) and not op.options["seed"] and not op.options["seed2"])


def without_first_values(model: Model) -> Model:
    """For a form whose variables already hold their values."""
    empty = {
        init: replace(init, ops=[op for op in init.ops if op.name not in _ASSIGNMENTS]) for init in _initializers(model)
    }
    for init in empty.values():
        init.ops = [op for op in init.ops if op.name not in HANDLE_OPS]
        prune(init)
    twins = dict(empty)
    for graph in model.entry_points():
        twins[graph] = replace(graph, ops=[])
        for op in graph.ops:
            if op.name != "CALL_ONCE":
                twins[graph].ops.append(op)
            elif empty[op.callees()[0]].ops:
                twins[graph].ops.append(replace(op, options=with_callees(op.options, empty.__getitem__)))
    return model.with_subgraphs(twins)


def add_accessors(model: Model, first: dict[Name, Operator]) -> tuple[Subgraph, Subgraph]:
    """Two more subgraphs, of which one gives every variable and one takes them."""
    getter, setter = Subgraph("get_variables"), Subgraph("set_variables")
    for graph in getter, setter:
        for init in _initializers(model):
            graph.add_op("CALL_ONCE", [], [], initSubgraphIndex=init)
    for assignment in first.values():
        value, source = assignment.inputs[1], assignment.inputs[0].producer
        handles = [Tensor("", "resource", ()) for _ in range(2)]
        for graph, handle in zip((getter, setter), handles):
            graph.append(replace(source, inputs=[], outputs=[handle]))
        getter.outputs.append(result := Tensor("", value.dtype, value.shape))
        if assignment.is_flex:
            getter.append(flex_ops.flex_operator("ReadVariableOp", handles[:1], [result], {"dtype": value.dtype}))
        else:
            getter.add_op("READ_VARIABLE", handles[:1], [result])
        setter.append(
            replace(assignment, inputs=[handles[1], setter.add_input("", value.dtype, value.shape)], outputs=[])
        )
    model.subgraphs += [getter, setter]
    return getter, setter


class Variables:
    """They are copied only when a call comes to the side that does not have their latest values."""

    def __init__(self, first: dict[Name, Operator]) -> None:
        self.first = first
        self.arrays: dict[Name, np.ndarray] = {}
        self.is_in_general, self.is_in_arrays = True, False

    @property
    def size(self) -> int:
        return sum(
            np.dtype(op.inputs[1].dtype).itemsize * int(np.prod(op.inputs[1].shape)) for op in self.first.values()
        )

    def make_arrays(self) -> dict[Name, np.ndarray]:
        from flexdelegate.native.memory import aligned

        if not self.arrays:
            self.arrays = {name: aligned(op.inputs[1].shape, op.inputs[1].dtype) for name, op in self.first.items()}
        return self.arrays

    def bring_to_arrays(self, general: Form) -> bool:
        """False if some variable has been given another shape."""
        if not self.is_in_arrays:
            values = general.run_subgraph(-2, [])
            if any(value.shape != array.shape for value, array in zip(values, self.arrays.values())):
                return False
            for value, array in zip(values, self.arrays.values()):
                array[...] = value
            self.is_in_arrays = True
        return True

    def bring_to_general(self, general: Form) -> None:
        if not self.is_in_general:
            general.run_subgraph(-1, list(self.arrays.values()))
            self.is_in_general = True
