"""Resource variables, and the ops that read or assign one whole."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError, NotFoundError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.state.handles import ANONYMOUS, held, require_dtype
from flexdelegate.kernels.values import Array, Reference, Value, as_value, dtype_of, plain
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType


class Variable(Reference):
    """A tensor that is copied on write: what `read` gave never changes, and updates between reads work in place."""

    __slots__ = ("_is_private", "_value", "lock", "name")

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.lock = threading.RLock()
        """Held across each update that depends on the old value."""
        self._value: Value | None = None
        self._is_private = False

    @property
    def is_initialized(self) -> bool:
        return self._value is not None

    def peek(self, dtype: DType | None = None) -> Value:
        """The value, for a caller that holds the lock and keeps no view of it."""
        value = self._value
        if value is None:
            raise NotFoundError(f"variable {self.name!r} has no value: it was never assigned, or was destroyed")
        if dtype is not None and not (type(value) is np.ndarray and value.dtype == dtype.dtype):
            require_dtype(dtype_of(value), dtype, f"variable {self.name!r}")
        return value

    def read(self, dtype: DType | None = None) -> Value:
        with self.lock:
            value = self.peek(dtype)
            if self._is_private and type(value) is np.ndarray:
                value.flags.writeable = self._is_private = False
            return value

    def writable(self, dtype: DType | None = None) -> Array:
        """The value, contiguous, for a caller that holds the lock to change in place."""
        value = self.peek(dtype)
        if not self._is_private or type(value) is not np.ndarray:
            value = self._value = np.array(value, order="C")
            self._is_private = True
        return value

    def assign(self, value: Value) -> None:
        """Keep `value`, which nobody may change afterwards."""
        value = as_value(value)
        if type(value) is np.ndarray and value.flags.writeable:
            value = value.view()
            value.flags.writeable = False
        with self.lock:
            self._value, self._is_private = value, False

    def clear(self) -> None:
        with self.lock:
            self._value, self._is_private = None, False


@kernel("VarHandleOp", ignores=("dtype", "shape", "debug_name", "allowed_devices"), effects=Effect.READS_STATE)
def var_handle(*, container: str, shared_name: str, context: KernelContext) -> Variable:
    if shared_name == ANONYMOUS:
        return Variable()
    return context.resources.find_or_create((container, Variable, shared_name), partial(Variable, shared_name))


@kernel("ReadVariableOp", effects=Effect.READS_STATE)
def read_variable(resource: Value, *, dtype: DType) -> Value:
    return held(resource, Variable).read(dtype)


@kernel("AssignVariableOp", effects=Effect.WRITES_STATE)
def assign_variable(resource: Value, value: Value, *, dtype: DType, validate_shape: bool) -> None:
    variable = held(resource, Variable)
    with variable.lock:
        if variable.is_initialized:
            old = variable.peek(dtype)
            if validate_shape:
                require_same_shape(old, value, "the value")
        variable.assign(value)


def _update(combine: Any, resource: Value, value: Array, *, dtype: DType) -> None:
    variable = held(resource, Variable)
    with variable.lock:
        old = variable.peek(dtype)
        require_same_shape(old, value, "the value")
        variable.assign(combine(old, value))


kernel("AssignAddVariableOp", effects=Effect.WRITES_STATE)(partial(_update, np.add))
kernel("AssignSubVariableOp", effects=Effect.WRITES_STATE)(partial(_update, np.subtract))


def require_same_shape(variable: Value, other: Value, name: str) -> None:
    if variable.shape != other.shape:
        raise InvalidArgumentError(f"the variable has shape {list(variable.shape)}, but {name} has {list(other.shape)}")


@kernel("VarIsInitializedOp", effects=Effect.READS_STATE)
def var_is_initialized(resource: Value) -> bool:
    return held(resource, Variable).is_initialized


@kernel("VariableShape", effects=Effect.READS_STATE)
def variable_shape(resource: Value, *, out_type: DType) -> Array:
    return np.array(held(resource, Variable).peek().shape, out_type)


@kernel("DisableCopyOnRead", effects=Effect.READS_STATE)
def disable_copy_on_read(resource: Value) -> None:
    held(resource, Variable).peek()


@kernel("ResourceCountUpTo", effects=Effect.WRITES_STATE)
def count_up_to(resource: Value, *, limit: int, T: DType) -> Array:
    variable = held(resource, Variable)
    with variable.lock:
        count = plain(variable.read(T))
        if count.ndim:
            raise InvalidArgumentError(f"the counter must be a scalar, but has shape {list(count.shape)}")
        if count.item() >= limit:
            raise InvalidArgumentError(f"the counter has reached its limit of {limit}")
        variable.assign(count + count.dtype.type(1))
        return count


@kernel("DestroyResourceOp", effects=Effect.WRITES_STATE)
def destroy_resource(resource: Value, *, ignore_lookup_error: bool, context: KernelContext) -> None:
    if isinstance(resource, Variable):
        # It stays registered, so that old and new handles agree once it is assigned again.
        found = resource.is_initialized
        resource.clear()
    else:
        key = next((key for key, kept in list(context.resources.items()) if kept is resource), None)
        found = context.resources.pop(key, None) is not None
    if not found and not ignore_lookup_error:
        raise NotFoundError("the resource does not exist")
