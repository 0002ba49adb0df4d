"""TensorFlow 1's variables. A reference tensor is the `Variable` itself; the executor reads it for ordinary ops."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.state.handles import held
from flexdelegate.kernels.state.variables import Variable, require_same_shape, var_handle
from flexdelegate.kernels.values import Array, Value
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType


@kernel("Variable", "VariableV2", ignores=("dtype", "shape"), effects=Effect.READS_STATE)
def variable(*, container: str, shared_name: str, context: KernelContext) -> Variable:
    return var_handle(container=container, shared_name=shared_name, context=context)


@kernel("TemporaryVariable", ignores=("dtype", "shape"), effects=Effect.LOCAL_STATE)
def temporary_variable(*, var_name: str) -> Variable:
    return Variable(var_name)


@kernel("DestroyTemporaryVariable", ignores=("var_name",), effects=Effect.LOCAL_STATE)
def destroy_temporary_variable(ref: Value) -> Value:
    return held(ref, Variable).read()


@kernel("IsVariableInitialized", effects=Effect.READS_STATE)
def is_initialized(ref: Value) -> bool:
    return held(ref, Variable).is_initialized


@kernel("Assign", effects=Effect.WRITES_STATE)
def assign(ref: Value, value: Array, *, validate_shape: bool) -> Variable:
    target = held(ref, Variable)
    with target.lock:
        if validate_shape and target.is_initialized:
            require_same_shape(target.peek(), value, "the value")
        target.assign(value)
    return target


def _update_in_place(combine: Any, ref: Value, value: Array, *, T: DType) -> Variable:
    target = held(ref, Variable)
    with target.lock:
        buffer = target.writable(T)
        require_same_shape(buffer, value, "the value")
        combine(buffer, value, out=buffer)
    return target


kernel("AssignAdd", effects=Effect.WRITES_STATE)(partial(_update_in_place, np.add))
kernel("AssignSub", effects=Effect.WRITES_STATE)(partial(_update_in_place, np.subtract))
