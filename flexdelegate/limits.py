"""Bounds on what a small file can make us do. They are read at each use, so a program may raise them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from flexdelegate.errors import InvalidArgumentError, LimitError

MAX_TENSOR_BYTES = 4 << 30
MAX_LIST_LENGTH = 1 << 24
MAX_NESTING = 64
MAX_FOLDED_BYTES = 16 << 20
MAX_UNROLLED_OPS = 50_000


def checked_shape(dims: Iterable[int], itemsize: int) -> tuple[int, ...]:
    """The shape of a tensor that is about to be allocated, where values in the model chose its size."""
    shape = tuple(map(int, dims))
    if shape and min(shape) < 0:
        raise InvalidArgumentError(f"shape {list(shape)} has a negative dimension")
    if (size := math.prod(shape) * itemsize) > MAX_TENSOR_BYTES:
        raise LimitError(f"a tensor of shape {list(shape)} needs {size} bytes, over limits.MAX_TENSOR_BYTES")
    return shape


def checked_length(length: int) -> int:
    """The length of a list, array or queue that is about to be made."""
    if length > MAX_LIST_LENGTH:
        raise LimitError(f"a list of {length} elements is over limits.MAX_LIST_LENGTH")
    return length
