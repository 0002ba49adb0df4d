"""Rows of differing lengths over one flat vector, and the ways to describe them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.values import Array
from flexdelegate.ops.dims import Dims, product, total
from flexdelegate.ops.operands import Operand


def splits_shape(x: Operand) -> Dims:
    """The shape of the splits that give each element of `x` a row."""
    return (total([product(x.shape), 1]),)


def splits_of(lengths: Array | Iterable[int], dtype: Any = np.int64) -> Array:
    """Where each row starts, and then where the last one ends."""
    if not isinstance(lengths, np.ndarray):
        return np.array([0, *accumulate(lengths)], dtype)
    splits = np.zeros(len(lengths) + 1, dtype)
    np.add.accumulate(lengths, out=splits[1:])
    return splits


def lengths_of(splits: Array, total: int | None = None, *, exact: bool = True) -> Array:
    """The row lengths of splits that a model gave. They must cover `total` values, or at most that many."""
    if splits.ndim != 1 or not splits.size:
        raise InvalidArgumentError(f"row splits must be a non-empty vector, but have shape {list(splits.shape)}")
    if splits.item(0) != 0 or np.count_nonzero(splits[1:] < splits[:-1]):
        raise InvalidArgumentError(f"row splits must start at 0 and never fall, but are {splits}")
    end = splits.item(-1)
    if total is not None and (end != total if exact else end > total):
        raise InvalidArgumentError(f"row splits end at {end}, but there are {total} values")
    return splits[1:] - splits[:-1]


def nested_lengths(nested_splits: list[Array], values: Array, *, exact: bool = True) -> list[Array]:
    """The row lengths at each level of a ragged tensor, whose levels must fit one another."""
    if not values.ndim:
        raise InvalidArgumentError("the values of a ragged tensor must have rank 1 or more")
    totals = [*(splits.size - 1 for splits in nested_splits[1:]), len(values)]
    return [lengths_of(splits, total, exact=exact) for splits, total in zip(nested_splits, totals)]


def row_ids(lengths: Array) -> Array:
    """The row of each value."""
    return np.arange(len(lengths)).repeat(lengths)


def ranges(starts: Array | int, lengths: Array) -> Array:
    """For each row in turn, as many integers as its length, counting from its start. From 0, these are the columns."""
    shifts = (starts + lengths - np.add.accumulate(lengths, dtype=np.int64)).repeat(lengths)
    shifts += np.arange(len(shifts))
    return shifts


def longest(lengths: Array) -> int:
    # argmax has a fraction of the fixed cost of max.
    return lengths.item(lengths.argmax()) if len(lengths) else 0


def sparse_layout(levels: list[Array]) -> tuple[Array, Array]:
    """The indices and dense shape of a sparse tensor whose rows have these lengths, outermost level first."""
    coordinates = [np.arange(len(levels[0]))]
    for lengths in levels:
        coordinates = [*(outer.repeat(lengths) for outer in coordinates), ranges(0, lengths)]
    indices = np.empty((len(coordinates[0]), len(coordinates)), np.int64)
    for axis, coordinate in enumerate(coordinates):
        indices[:, axis] = coordinate
    return indices, np.array([len(levels[0]), *map(longest, levels)], np.int64)
