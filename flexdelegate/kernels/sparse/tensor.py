"""Checks on the three parts of a sparse tensor."""

from __future__ import annotations

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.gather import in_bounds
from flexdelegate.kernels.values import Array, Shape


def dense_shape(indices: Array, values: Array | None, shape: Array) -> Shape:
    """The shape of a sparse tensor, once its parts are seen to agree in size."""
    if (
        indices.ndim != 2
        or shape.shape != indices.shape[1:]
        or (values is not None and values.shape != indices.shape[:1])
    ):
        parts = [list(part.shape) for part in (indices, values, shape) if part is not None]
        raise InvalidArgumentError(f"tensors of shapes {parts} are not the parts of one sparse tensor")
    dims = tuple(shape.tolist())
    if min(dims, default=0) < 0:
        raise InvalidArgumentError(f"dense shape {list(dims)} has a negative dimension")
    return dims


def check_bounds(indices: Array, shape: Shape) -> None:
    if not (inside := in_bounds(indices, shape)).all():
        raise InvalidArgumentError(f"sparse index {indices[inside.argmin()].tolist()} is outside {list(shape)}")


def check_order(indices: Array) -> None:
    """Refuse indices, already known to be in bounds, that do not strictly ascend in row-major order."""
    if len(indices) < 2 or not indices.size:
        return
    steps = indices[1:] - indices[:-1]
    leading = steps[np.arange(len(steps)), (steps != 0).argmax(1)]
    if leading[worst := leading.argmin()] <= 0:
        fault = "repeated" if leading[worst] == 0 else "out of order; SparseReorder sorts a sparse tensor"
        raise InvalidArgumentError(f"sparse index {indices[worst + 1].tolist()} is {fault}")
