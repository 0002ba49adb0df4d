"""Reductions and scans along axes."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.axes import reduce
from flexdelegate.kernels.math.elementwise import truncating_divide
from flexdelegate.kernels.math.formulas import Function
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, SCALAR
from flexdelegate.kernels.values import Array, normalize_axis, require_rank, widened
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.shapes import axis_of, reduced, replaced
from flexdelegate.protos.dtypes import DType


def divide_by_count(total: Array, count: Array | int) -> Array:
    """A mean from its sum. Integers are rounded toward zero."""
    divisor = np.asarray(count).astype(total.dtype)
    return truncating_divide(total, divisor) if total.dtype.kind in "iu" else total / divisor


def _mean(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    if x.dtype.kind in "iu":
        x = x.astype(f"{x.dtype.kind}8", copy=False)
    total, count = reduce(np.add, x, axes, keep_dims), math.prod([x.shape[axis] for axis in axes])
    # The mean of nothing is NaN for real floats, and otherwise 0.
    return divide_by_count(total, count) if count or x.dtype.kind == "f" else total


def _euclidean_norm(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    total = reduce(np.add, x * x.conj(), axes, keep_dims)
    return np.sqrt(total.astype(np.float64) if x.dtype.kind in "iu" else total)


def _reduction(function: Function, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    rank = x.ndim
    dims = tuple([normalize_axis(axis, rank) for axis in axes.ravel().tolist()])
    if len(dims) > 1 and len(set(dims)) < len(dims):
        raise InvalidArgumentError(f"axes {axes.tolist()} name a dimension twice")
    return function(widened(x), dims, keep_dims).astype(x.dtype, copy=False)


_REDUCTIONS: dict[str, Function] = {
    "Sum": partial(reduce, np.add),
    "Prod": partial(reduce, np.multiply),
    "Max": partial(reduce, np.maximum),
    "Min": partial(reduce, np.minimum),
    "All": partial(reduce, np.logical_and),
    "Any": partial(reduce, np.logical_or),
    "Mean": _mean,
    "EuclideanNorm": _euclidean_norm,
}
for _op, _function in _REDUCTIONS.items():
    kernel(_op, shape=reduced)(partial(_reduction, _function))


@kernel("L2Loss", shape=SCALAR)
def l2_loss(x: Array) -> Array:
    flat = widened(x).ravel()
    return (flat.dot(flat) / 2).astype(x.dtype)


def _arg_extreme(find: Function, worst: float, x: Array, axis: Array, *, output_type: DType) -> Array:
    require_rank(axis, 0, "dimension")
    dim = normalize_axis(axis.item(), x.ndim)
    if not x.shape[dim]:
        raise InvalidArgumentError(f"axis {dim} of shape {list(x.shape)} is empty")
    x = widened(x)
    # NumPy picks a NaN; TensorFlow passes over it. A sum of squares is the cheapest test for one.
    if x.dtype.kind == "f" and math.isnan(np.vdot(x, x)):
        x = np.where(np.isnan(x), worst, x)
    return find(x, dim).astype(output_type.dtype, copy=False)


def _arg_shape(x: Operand, axis: Operand) -> Dims:
    return replaced(x.shape, axis_of(axis, x.rank))


kernel("ArgMax", shape=_arg_shape)(partial(_arg_extreme, np.ndarray.argmax, -np.inf))
kernel("ArgMin", shape=_arg_shape)(partial(_arg_extreme, np.ndarray.argmin, np.inf))


def _scan(ufunc: np.ufunc, x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    require_rank(axis, 0, "axis")
    dim = normalize_axis(axis.item(), x.ndim)
    out = np.empty(x.shape, x.dtype)  # Like TensorFlow, this rounds 16-bit floats at every step.
    source, target = x.swapaxes(0, dim), out.swapaxes(0, dim)
    if reverse:
        source, target = source[::-1], target[::-1]
    if exclusive:
        target[:1] = ufunc.identity
        source, target = source[:-1], target[1:]
    ufunc.accumulate(source, 0, x.dtype.type, target)
    return out


for _op, _ufunc in {"Cumsum": np.add, "Cumprod": np.multiply, "CumulativeLogsumexp": np.logaddexp}.items():
    kernel(_op, shape=SAME)(partial(_scan, _ufunc))
