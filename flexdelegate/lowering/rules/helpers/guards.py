"""Refusing invalid operands: by declining where the fault is known, and else by an op that stops the model.

That op is a GATHER whose index is out of range. The value that it guards depends on it, so it runs first and goes
only if the value does.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from flexdelegate.lowering.build import row_ops
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor


def checked(b: Builder, x: Tensor, fails: Tensor, fault: str) -> Tensor:
    """`x`, unless an element of `fails` is true."""
    if (known := b.value(fails)) is not None:
        if known.any():
            raise Declined(fault)
        return x
    index = b.cast(b.reduce("REDUCE_ANY", fails, range(b.rank(fails))), "int32")
    if x.dtype in ("int32", "int64") and x.shape is not None and len(x.shape) <= 6:
        return b.op("ADD", x, b.gather(b.constant([0], x.dtype), index))
    if x.dtype == "string":
        return b.reshape(x, checked(b, b.shape_vector(x), fails, fault))
    passes = b.gather(b.constant([True]), index)
    return ranks.carried(b, "SELECT", lambda x: b.op("SELECT", passes, x, x), x)


def at_least(b: Builder, size: Size, least: Size, fault: str) -> Size:
    """A size, which must not be below another."""
    if is_known(size) and is_known(least):
        if size < least:
            raise Declined(fault)
        return size
    if least == 0 and (type(size) is not Tensor or b.elements(size) != [None]):
        return size  # It is the size of a tensor.
    number = row_ops.scalar(b, size)
    return checked(b, number, b.op("LESS", number, b.size(least)), fault)


def require_equal(sizes: Sequence[Size], others: Sequence[Size], what: str) -> None:
    """Decline shapes that are known to differ, so that the kernel reports them. None matches any size."""
    if len(sizes) != len(others) or any(is_known(m) and is_known(n) and m != n for m, n in zip(sizes, others)):
        raise Declined(f"{what} does not fit: {list(sizes)} against {list(others)}")


def fitted(b: Builder, x: Tensor, sizes: Sequence[Size], others: Sequence[Size], what: str) -> Tensor:
    """`x`, if two shapes are equal. Unlike `require_equal`, it compares dynamic sizes when the model runs."""
    require_equal(sizes, others, what)
    pairs = [(b.size(m), b.size(n)) for m, n in zip(sizes, others) if m != n and None not in (m, n)]
    if not (differences := [b.op("NOT_EQUAL", m, n) for m, n in pairs if m != n]):
        return x
    return checked(b, x, reduce(partial(b.op, "LOGICAL_OR"), differences), f"{what} does not fit")


def as_int32(b: Builder, indices: Tensor) -> Tensor:
    """An index that int32 cannot hold stays out of range."""
    if indices.dtype in ("int64", "uint32"):
        indices = b.op("MAXIMUM", b.op("MINIMUM", b.cast(indices, "int64"), np.iinfo(np.int32).max), -1)
    return b.cast(indices, "int32")


def in_range(b: Builder, indices: Tensor, counts: Size) -> Tensor:
    """As int32, if each is in [0, count). `counts` is a size, or an int32 vector with one for each column."""
    if len(indices.shape or ()) > 4:  # Comparisons broadcast no further.
        return b.reshape(in_range(b, ranks.merged(b, indices), counts), b.shape(indices))
    indices = as_int32(b, indices)
    limit = counts if type(counts) is Tensor and counts.shape else b.size(counts)
    outside = b.op("LOGICAL_OR", b.op("LESS", indices, 0), b.op("GREATER_EQUAL", indices, limit))
    return checked(b, indices, outside, "an index is out of range")


def permutation(b: Builder, order: Tensor, count: Size) -> Tensor:
    """As int32, if it has each of [0, count) once. It must have `count` elements."""
    order = in_range(b, order, count)
    times = b.op("UNSORTED_SEGMENT_SUM", b.fill([count], 1, "int32"), order, b.size(count))
    return checked(b, order, b.op("NOT_EQUAL", times, 1), "it is not a permutation")
