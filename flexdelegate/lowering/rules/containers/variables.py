"""Flex variables as builtin ones.

The two kinds share no state, and one variable has a handle in each subgraph. So these rules apply only under
`Target.variables`, whose result is used only if it holds no Flex op at all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from flexdelegate.kernels.state.variables import ANONYMOUS
from flexdelegate.kernels.values import Shape
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.virtual import Virtual
from flexdelegate.lowering.registry import rule, through_rules
from flexdelegate.lowering.rules.helpers.guards import fitted
from flexdelegate.lowering.target import Declined
from flexdelegate.protos.dtypes import DType
from subgraphs import Operator, Tensor


@dataclass(eq=False)
class Variable(Virtual):
    """It is known by name, so each use makes a handle of its own and none crosses control flow."""

    container: str
    name: str
    dtype: str
    shape: Shape

    def parts(self) -> list[Tensor]:
        return []

    def with_parts(self, parts: list[Tensor]) -> Variable:
        return replace(self)

    def adapted(self, b: Builder, other: Any) -> Variable:
        if (self.container, self.name) != (other.container, other.name):
            raise Declined("control flow chooses between variables")
        return self

    def _handle(self, b: Builder) -> Tensor:
        op = Operator("VAR_HANDLE", [], [], {"container": self.container, "sharedName": self.name})
        return b.emit(op, [b.tensor("resource", ())])[0]

    def read(self, b: Builder) -> Tensor:
        return b.emit(Operator("READ_VARIABLE", [self._handle(b)], []), [b.tensor(self.dtype, self.shape)])[0]

    def require_like(self, value: Tensor) -> Tensor:
        """READ_VARIABLE copies as many bytes as its output's shape says, so the shape must never change."""
        if (value.dtype, value.shape) != (self.dtype, self.shape):
            raise Declined(f"a value for variable {self.name!r} may differ from it in shape; --shape may fix it")
        return value

    def assign(self, b: Builder, value: Tensor) -> None:
        b.emit(Operator("ASSIGN_VARIABLE", [self._handle(b), self.require_like(value)], []), [])


def variable_of(resource: Any) -> Variable:
    if not isinstance(resource, Variable):
        raise Declined("its variable stays with the delegate")
    return resource


@rule("VarHandleOp", ignores=("debug_name", "allowed_devices"))
def var_handle(b: Builder, *, container: str, shared_name: str, dtype: DType, shape: Shape | None) -> Variable:
    if not b.target.variables:
        raise Declined("variables become builtins only when no other Flex op is left")
    if shared_name == ANONYMOUS:
        raise Declined("it makes a new variable on every run")
    if shape is None or any(size <= 0 for size in shape):
        raise Declined("the variable's shape is dynamic or empty")
    # Builtin variables only copy bytes, so they hold every type of number that builtins can make.
    if not b.target.supports("CAST", str(dtype), len(shape)):
        raise Declined(f"builtin variables do not hold {dtype}")
    first = b.facts.constants.setdefault((Variable, container, shared_name), Tensor("", str(dtype), tuple(shape)))
    if (first.dtype, first.shape) != (str(dtype), tuple(shape)):
        raise Declined("two handles of one variable disagree on its type or shape")
    return Variable(container, shared_name, str(dtype), tuple(shape))


@rule("ReadVariableOp", takes=(Variable,), ignores=("dtype",))
def read_variable(b: Builder, resource: Any) -> Tensor:
    return variable_of(resource).read(b)


@rule("VariableShape", takes=(Variable,))
def variable_shape(b: Builder, resource: Any, *, out_type: DType) -> Tensor:
    return b.constant(variable_of(resource).shape, str(out_type))


@rule("AssignVariableOp", takes=(Variable,), ignores=("validate_shape",))
def assign_variable(b: Builder, resource: Any, value: Tensor) -> None:
    variable_of(resource).assign(b, value)


@rule("AssignAddVariableOp", "AssignSubVariableOp", takes=(Variable,))
def update_variable(b: Builder, resource: Any, value: Tensor, *, op: str) -> None:
    variable = variable_of(resource)
    variable.assign(b, b.op("ADD" if "Add" in op else "SUB", variable.read(b), variable.require_like(value)))


@rule("ResourceGather", takes=(Variable,), ignores=("validate_indices", "dtype"))
def resource_gather(b: Builder, resource: Any, indices: Tensor) -> Tensor:
    return b.gather(variable_of(resource).read(b), indices)


@rule("ResourceGatherNd", takes=(Variable,), ignores=("dtype",))
def resource_gather_nd(b: Builder, resource: Any, indices: Tensor) -> Tensor:
    return through_rules(b, "GatherNd", [variable_of(resource).read(b), indices])


@rule(*(f"ResourceScatterNd{how}" for how in ("Update", "Add", "Sub", "Min", "Max")), takes=(Variable,))
def resource_scatter_nd(b: Builder, resource: Any, indices: Tensor, updates: Tensor, *, op: str) -> None:
    variable, stateless = variable_of(resource), op.replace("ResourceScatterNd", "TensorScatter")
    variable.assign(b, b.reshape(through_rules(b, stateless, [variable.read(b), indices, updates]), variable.shape))


@rule(*(f"ResourceScatter{how}" for how in ("Update", "Add", "Sub", "Min", "Max")), takes=(Variable,))
def resource_scatter(b: Builder, resource: Any, indices: Tensor, updates: Tensor, *, op: str) -> None:
    row = variable_of(resource).shape[1:]
    if updates.shape != ():
        indices = fitted(b, indices, b.shape(updates), [*b.shape(indices), *row], "the updates' shape")
    else:
        updates = b.broadcast_to(updates, [*b.shape(indices), *row])
    nd = op.replace("Scatter", "ScatterNd")
    resource_scatter_nd(b, resource, b.reshape(indices, [-1, 1]), b.reshape(updates, [-1, *row]), op=nd)
