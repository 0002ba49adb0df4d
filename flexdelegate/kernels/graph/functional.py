"""Ops that call functions of the library: calls, conditionals and loops."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.graph.dataflow import branch_number
from flexdelegate.kernels.registry import F, kernel
from flexdelegate.kernels.values import Array, Value, plain, scalar, zeros
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.convert import Function
from flexdelegate.protos.dtypes import DType


def _with_twin(stateful: str, stateless: str, ignores: tuple[str, ...]) -> Callable[[F], F]:
    """Register the two ops that differ only in what TensorFlow knows of their functions."""
    marked = kernel(stateful, ignores=ignores, effects=Effect.CALLS | Effect.MARKED)
    return lambda function: marked(kernel(stateless, ignores=ignores, effects=Effect.CALLS)(function))


@_with_twin("StatefulPartitionedCall", "PartitionedCall", ignores=("Tout", "config", "config_proto", "executor_type"))
def partitioned_call(args: list[Value], *, f: Function, context: KernelContext) -> list[Value]:
    return context.call(f.name, *args)


@kernel("ToBool")
def to_bool(x: Array) -> bool:
    """A scalar is true unless it is zero or the empty string; any other tensor is true unless it is empty."""
    return bool(x.size if x.ndim else x.item())


@_with_twin("If", "StatelessIf", ignores=("Tout", "output_shapes"))
def if_(
    cond: Array, args: list[Value], *, then_branch: Function, else_branch: Function, context: KernelContext
) -> list[Value]:
    return context.call((then_branch if to_bool(cond) else else_branch).name, *args)


@_with_twin("Case", "StatelessCase", ignores=("Tout", "output_shapes"))
def case(branch_index: Array, args: list[Value], *, branches: list[Function], context: KernelContext) -> list[Value]:
    return context.call(branches[branch_number(branch_index, len(branches))].name, *args)


@_with_twin("While", "StatelessWhile", ignores=("output_shapes", "parallel_iterations"))
def while_(values: list[Value], *, cond: Function, body: Function, context: KernelContext) -> list[Value]:
    while True:
        verdict = context.call(cond.name, *values)
        if len(verdict) != 1:
            raise InvalidArgumentError(f"the condition {cond.name!r} gives {len(verdict)} values, not one")
        if not to_bool(plain(verdict[0])):
            return values
        values = context.call(body.name, *values)


@kernel("For", effects=Effect.CALLS)
def for_(
    start: Array, limit: Array, delta: Array, values: list[Value], *, body: Function, context: KernelContext
) -> list[Value]:
    first, end, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if first != end and (end - first) * step <= 0:
        raise InvalidArgumentError(f"a loop from {first} in steps of {step} never reaches {end}")
    for index in range(first, end, step or 1):
        values = context.call(body.name, np.array(index, np.int32), *values)
    return values


@kernel("FakeParam", ignores=("shape",))
def fake_param(*, dtype: DType) -> Array:
    """What one branch returns in place of a tensor that only the other's gradient reads."""
    return zeros((0,), dtype)


@kernel("DeviceIndex", effects=Effect.MARKED)
def device_index(*, device_names: list[str]) -> Array:
    return np.array([*device_names, "CPU"].index("CPU"), np.int32)
