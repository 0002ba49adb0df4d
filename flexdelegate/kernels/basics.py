"""Ops that only make or pass on a value."""

from __future__ import annotations

from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given
from flexdelegate.kernels.values import Array, Value


@kernel("Const", shape=given(), ignores=("dtype",))
def const(*, value: Array) -> Array:
    return value


@kernel("Identity", "StopGradient", "Snapshot", "DebugGradientIdentity", "DeepCopy", shape=SAME)
@kernel("PreventGradient", shape=SAME, ignores=("message",))
@kernel("PlaceholderWithDefault", shape=SAME, ignores=("shape",))
def identity(x: Value) -> Value:
    return x


@kernel("IdentityN", shape=given())
def identity_n(values: list[Value]) -> list[Value]:
    return values


@kernel("NoOp", "ControlTrigger")
def no_op() -> None:
    return None
