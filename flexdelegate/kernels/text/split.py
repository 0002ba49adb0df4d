"""Splitting strings into tokens, and joining tokens into n-grams."""

from __future__ import annotations

from itertools import chain, pairwise

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import lengths_of, sparse_layout, splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import shaped
from flexdelegate.kernels.text.elements import raw, text_of
from flexdelegate.kernels.values import Array, require_rank, strings


def _as_sparse(rows: list[list[bytes]]) -> tuple[Array, Array, Array]:
    if len(rows) == 1:  # One sentence a call is how these models are served.
        count = len(rows[0])
        indices = np.zeros((count, 2), np.int64)
        indices[:, 1] = np.arange(count)
        return indices, strings(rows[0]), np.array((1, count), np.int64)
    indices, shape = sparse_layout([np.fromiter(map(len, rows), np.int64, len(rows))])
    return indices, np.fromiter(chain.from_iterable(rows), object, len(indices)), shape


@kernel("StringSplit", shape=shaped((None, 2), (None,), (2,)))
def string_split(x: Array, delimiter: Array, *, skip_empty: bool) -> tuple[Array, Array, Array]:
    require_rank(x, 1, "input")
    delimiters = text_of(delimiter, "delimiter")
    if not delimiters:
        return _as_sparse([[item[i : i + 1] for i in range(len(item))] for item in x.tolist()])
    first = delimiters[:1]
    unify = bytes.maketrans(delimiters, first * len(delimiters))
    rows: list[list[bytes]] = [item.translate(unify).split(first) if item else [] for item in x.tolist()]
    return _as_sparse([list(filter(None, row)) for row in rows] if skip_empty else rows)


@kernel("StringSplitV2", shape=shaped((None, 2), (None,), (2,)))
def string_split_v2(x: Array, sep: Array, *, maxsplit: int) -> tuple[Array, Array, Array]:
    require_rank(x, 1, "input")
    separator = text_of(sep, "sep") or None
    if maxsplit == 0:
        return _as_sparse([[item] for item in x.tolist()])
    rows = [item.split(separator, maxsplit) for item in x.tolist()]
    if separator is None and maxsplit > 0:
        # TensorFlow keeps what follows the last split even when that is nothing.
        rows = [[*row, b""] if len(row) == maxsplit else row for row in rows]
    return _as_sparse(rows)


@kernel("StringNGrams", shape=lambda data, splits: [(None,) * len(data.of_rank(1)), splits.shape])
def string_ngrams(
    data: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: list[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    if any(width <= 0 for width in ngram_widths):
        raise InvalidArgumentError(f"ngram_widths must be positive, but are {ngram_widths}")
    if splits.size:
        lengths_of(splits, data.size)
    if not data.size or not splits.size:
        return np.full(data.shape, b"", object), np.zeros_like(splits)
    pads = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in ngram_widths]
    widest = max([pad_width, *pads])
    if widest > 0:
        limits.checked_shape((len(splits), len(pads) + 1, widest, widest), 8)
    join, left, right = raw(separator).join, [raw(left_pad)], [raw(right_pad)]
    tokens = data.ravel().tolist()
    grams: list[bytes] = []
    counts = []
    for start, end in pairwise(splits.tolist()):
        row, before = tokens[start:end], len(grams)
        for width, pad in zip(ngram_widths, pads):
            padded = left * pad + row + right * pad if pad else row
            if width == 1:
                grams += padded
            elif width <= len(padded):
                grams += map(join, zip(*[padded[shift:] for shift in range(width)]))
        if preserve_short_sequences and row and len(grams) == before:
            if pad_width < 0:
                raise InvalidArgumentError("pad_width cannot be negative when there are no ngram_widths")
            grams.append(join(left * pad_width + row + right * pad_width))
        counts.append(len(grams) - before)
    return strings(grams), splits_of(counts, splits.dtype)
