"""Evenly spaced values."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.values import Array, require_rank, scalar


@kernel("Range", shape=given("start", "limit", "delta"))
def range_(start: Array, limit: Array, delta: Array) -> Array:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if step == 0 or not (first <= last if step > 0 else first >= last):
        raise InvalidArgumentError(f"steps of {step} do not lead from {first} to {last}")
    dtype = start.dtype
    if dtype.kind in "iu":
        count = -((first - last) // step)
    else:
        # The count depends on rounding in the op's own type.
        steps = abs(((limit - start) / delta).item())
        if not math.isfinite(steps):
            raise InvalidArgumentError(f"the range from {first} to {last} by {step} has no finite length")
        count = math.ceil(steps)
    limits.checked_shape([count], dtype.itemsize)
    out = np.arange(count, dtype=dtype) if dtype.kind in "iu" else np.arange(count).astype(dtype)
    if step != 1:
        out *= delta.reshape(())
    if first:
        out += start.reshape(())
    return out


@kernel("LinSpace", shape=given("num"))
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
