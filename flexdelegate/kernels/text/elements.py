"""String tensors as Python lists, on which the methods of `bytes` run at C speed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.values import Array, Shape, strings


def raw(attr: str) -> bytes:
    """The bytes of a string attribute."""
    return attr.encode(errors="surrogateescape")


def mapped(function: Callable[[Any], bytes], x: Array) -> Array:
    """The string tensor that holds `function` of each element."""
    if x.ndim == 1:
        return np.fromiter(map(function, x.tolist()), object, len(x))
    return np.fromiter(map(function, x.ravel().tolist()), object, x.size).reshape(x.shape)


def tensor(items: list[Any], dtype: np.dtype[Any], shape: Shape | int = -1) -> Array:
    """A tensor of strings or numbers from a flat list."""
    return (strings(items) if dtype.hasobject else np.array(items, dtype)).reshape(shape)


def text_of(value: Array, name: str) -> bytes:
    """The value of an input that must be a scalar string."""
    if value.ndim:
        raise InvalidArgumentError(f"{name} must be a scalar, but has shape {list(value.shape)}")
    return value.item()
