"""Evenly spaced values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import sized_by
from flexdelegate.kernels.values import Array, require_rank, scalar
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand


def _progression(start: Array, limit: Array, delta: Array) -> tuple[Any, Any, int]:
    """The first value, the step, and the number of values."""
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if step == 0 or not (first <= last if step > 0 else first >= last):
        raise InvalidArgumentError(f"steps of {step} do not lead from {first} to {last}")
    if start.dtype.kind in "iu":
        return first, step, -((first - last) // step)
    # The count depends on rounding in the op's own type.
    steps = abs(((limit - start) / delta).item())
    if not math.isfinite(steps):
        raise InvalidArgumentError(f"the range from {first} to {last} by {step} has no finite length")
    return first, step, math.ceil(steps)


def _range_shape(start: Operand, limit: Operand, delta: Operand) -> Dims:
    if start.value is not None and limit.value is not None and delta.value is not None:
        with np.errstate(all="ignore"):
            return _progression(start.value, limit.value, delta.value)[2:]
    counts_up = start.dtype.dtype.kind == "i" and (start.element(), delta.element()) == (0, 1)
    return (limit.element() if counts_up else None,)


@kernel("Range", shape=_range_shape)
def range_(start: Array, limit: Array, delta: Array) -> Array:
    first, step, count = _progression(start, limit, delta)
    dtype = start.dtype
    limits.checked_shape([count], dtype.itemsize)
    out = np.arange(count, dtype=dtype) if dtype.kind in "iu" else np.arange(count).astype(dtype)
    if step != 1:
        out *= delta.reshape(())
    if first:
        out += start.reshape(())
    return out


@kernel("LinSpace", shape=sized_by(2, rank=1))
def lin_space(start: Array, stop: Array, num: Array) -> Array:
    for name, value in (("start", start), ("stop", stop), ("num", num)):
        require_rank(value, 0, name)
    if num <= 0:
        raise InvalidArgumentError(f"num must be positive, not {num}")
    [count] = limits.checked_shape([num.item()], start.itemsize)
    if count == 1:
        return start.reshape(1)
    out = start + (stop - start) / start.dtype.type(count - 1) * np.arange(count).astype(start.dtype)
    out[0], out[-1] = start, stop
    return out
