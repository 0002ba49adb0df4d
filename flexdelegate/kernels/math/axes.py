"""Arithmetic along axes that several families share. It registers no kernel, so it is cheap to import."""

from __future__ import annotations

from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.values import Array

_SHORT_ROW = 24
_MANY_ROWS = 128


def identity_of(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """What reducing no elements gives."""
    if ufunc.identity is not None:
        return ufunc.identity
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if ufunc is np.maximum else np.iinfo(dtype).max
    return -np.inf if ufunc is np.maximum else np.inf


def reduce(ufunc: np.ufunc, x: Array, axes: tuple[int, ...], keep_dims: bool) -> Array:
    """Reduce over non-negative axes. Integers wrap around, where NumPy would widen them."""
    if not x.size:
        limits.checked_shape([size for axis, size in enumerate(x.shape) if axis not in axes], x.itemsize)
        return ufunc.reduce(x, axes, x.dtype.type, keepdims=keep_dims, initial=identity_of(ufunc, x.dtype))
    if axes == (x.ndim - 1,) and x.shape[-1] <= _SHORT_ROW and x.size >= _MANY_ROWS * x.shape[-1]:
        # NumPy starts its inner loop anew for each row, so make the long side the inner one.
        columns = np.ascontiguousarray(x.reshape(-1, x.shape[-1]).T)
        return ufunc.reduce(columns, 0, x.dtype.type).reshape((*x.shape[:-1], 1) if keep_dims else x.shape[:-1])
    return ufunc.reduce(x, axes, x.dtype.type, keepdims=keep_dims)


def _along_rows(ufunc: np.ufunc, x: Array) -> Array:
    if not x.ndim:
        raise InvalidArgumentError("logits must have rank 1 or more, not be a scalar")
    return reduce(ufunc, x, (x.ndim - 1,), True)


def _shifted(logits: Array) -> Array:
    return logits - _along_rows(np.maximum, logits)


def softmax(logits: Array) -> Array:
    out = _shifted(logits)
    np.exp(out, out)
    out /= _along_rows(np.add, out)
    return out


def log_softmax(logits: Array) -> Array:
    out = _shifted(logits)
    out -= np.log(_along_rows(np.add, np.exp(out)))
    return out
