"""What tokenizers share: rows of tokens, on their way into tensors and out of them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import lengths_of, splits_of
from flexdelegate.kernels.shape_rules import shaped
from flexdelegate.kernels.values import Array, require_rank, strings

Token = tuple[bytes, int, int]
"""Its text, and the bytes of the input at which it starts and ends."""
TOKEN = (object, np.int64, np.int64)

VECTORS = shaped((None,))


def columns(rows: Sequence[Sequence[tuple[Any, ...]]], dtypes: Sequence[Any]) -> list[Array]:
    """The splits of the rows, and then a vector for each field of their items."""
    fields = list(zip(*chain.from_iterable(rows))) or [()] * len(dtypes)
    return [splits_of(map(len, rows)), *(np.array(field, dtype) for field, dtype in zip(fields, dtypes))]


def rows_of(values: Array, splits: Array) -> list[list[Any]]:
    require_rank(values, 1, "the values")
    lengths_of(splits, len(values), exact=False)
    items = values.tolist()
    return [items[start:end] for start, end in pairwise(splits.tolist())]


def require_ids(ids: Array, size: int) -> None:
    if len(wrong := ids[(ids < 0) | (ids >= size)]):
        raise InvalidArgumentError(f"id {wrong[0]} is not in the vocabulary of {size} tokens")


def spelled(ids: Array, splits: Array, first: list[bytes], later: list[bytes]) -> Array:
    """The text of each row of ids, given how each token is spelled at the start of a text and further on."""
    require_ids(ids, len(first))
    return strings(
        [first[row[0]] + b"".join([later[i] for i in row[1:]]) if row else b"" for row in rows_of(ids, splits)]
    )
