"""Registering ops that are only a row of a table: a name, and a function of the inputs. Also shared checks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import ShapeRule
from flexdelegate.kernels.values import Array, Value, widened

Function = Callable[..., Any]


def register(wrap: Callable[[Function], Function], shape: ShapeRule, table: Mapping[str, Function]) -> None:
    """Make a kernel of each function. A key names one op, or several with spaces between."""
    for ops, function in table.items():
        kernel(*ops.split(), shape=shape)(wrap(function))


def direct(function: Function) -> Function:
    """For a function that gives the right dtype by itself."""
    return lambda *inputs: function(*inputs)


def rounded(function: Function) -> Function:
    """For a formula: 16-bit floats are worked in float32, and the result gets the dtype of the first input.

    The last step also undoes NumPy 1's promotion of scalars that meet Python numbers.
    """

    def run(*inputs: Array) -> Array:
        dtype = inputs[0].dtype
        result = function(*map(widened, inputs)) if dtype.itemsize == 2 else function(*inputs)
        return result if result.dtype is dtype else result.astype(dtype)

    return run


def require_same_shape(first: Value, other: Value) -> None:
    if first.shape != other.shape:
        raise InvalidArgumentError(f"inputs must have one shape, not {list(first.shape)} and {list(other.shape)}")


def require_in_range(indices: Array, size: int, name: str) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        raise InvalidArgumentError(f"{name} run from {indices.min()} to {indices.max()}, outside [0, {size})")
