"""Ops that only make or pass on a value."""

from __future__ import annotations

from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.kernels.values import Array, Value
from flexdelegate.ops.effects import Effect


@kernel("Const", shape=lambda *, value: value.shape, ignores=("dtype",))
def const(*, value: Array) -> Array:
    return value


@kernel("Identity", "StopGradient", "Snapshot", "DebugGradientIdentity", shape=SAME)
@kernel("DeepCopy", shape=SAME, effects=Effect.MARKED)
@kernel("PreventGradient", shape=SAME, ignores=("message",))
@kernel("PlaceholderWithDefault", shape=SAME, ignores=("shape",))
def identity(x: Value) -> Value:
    return x


@kernel("IdentityN", shape=lambda *inputs: [x.shape for x in inputs])
def identity_n(values: list[Value]) -> list[Value]:
    return values


@kernel("NoOp", "ControlTrigger")
def no_op() -> None:
    return None
