"""Spans of text as a tag for each token: B begins one, I is inside, E ends it, S is all of it, and O is outside."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.tokens import VECTORS, columns, rows_of
from flexdelegate.kernels.values import Array, scalar, strings


def _together(fields: tuple[Array, ...], splits: tuple[Array, ...]) -> list[list[Any]]:
    """Rows of tuples, from ragged tensors that must have the same rows."""
    if not all(np.array_equal(splits[0], other) for other in splits):
        raise InvalidArgumentError(f"offsets and tags must have the same rows, but the splits are {splits}")
    return [list(zip(*rows)) for rows in zip(*map(rows_of, fields, splits))]


def _tag(start: int, end: int, spans: deque[tuple[int, int, bytes]], is_strict: bool) -> bytes:
    """The tag of the next token. It drops the spans that end by the end of that token."""
    tag = b"O"
    while spans and end > spans[0][0]:
        first, last, kind = spans[0]
        if start < last and start <= first and end <= last:
            if (start, end) == (first, last):
                return b"S-" + spans.popleft()[2]
            return tag if is_strict and start != first else b"B-" + kind
        if start < last and end < last:
            return b"I-" + kind
        spans.popleft()
        if first <= start < last:
            if is_strict and end != last:
                return tag
            tag = b"E-" + kind
        elif start < last:
            tag = b"B-" + kind
    return tag


@kernel("TFText>OffsetsToBoiseTags", shape=VECTORS)
def offsets_to_tags(*inputs: Array) -> Array:
    """The starts and ends of tokens; the starts, ends and types of spans; the splits of all five; and strictness."""
    tokens, spans = _together(inputs[:2], inputs[5:7]), _together(inputs[2:5], inputs[7:10])
    if len(tokens) != len(spans):
        raise InvalidArgumentError(f"there are {len(tokens)} rows of tokens, but {len(spans)} of spans")
    is_strict = scalar(inputs[10], "use_strict_boundary_mode")
    rows = zip(tokens, [deque(row) for row in spans])
    return strings([_tag(start, end, left, is_strict) for row, left in rows for start, end in row])


def _spans(tokens: list[tuple[int, int, bytes]]) -> Iterator[tuple[int, int, bytes]]:
    first, last, kind = None, 0, b""
    for start, end, tag in tokens:
        if tag[:2] in (b"B-", b"I-", b"E-", b"S-"):
            first, kind = start if first is None else first, tag[2:].partition(b"\0")[0]
        if first is not None and tag.startswith((b"E-", b"S-", b"O")):
            yield first, last if tag.startswith(b"O") else end, kind
            first = None
        last = end
    if first is not None:
        yield first, last, kind


@kernel("TFText>BoiseTagsToOffsets", shape=VECTORS)
def tags_to_offsets(starts: Array, ends: Array, tags: Array, *splits: Array) -> tuple[Array, ...]:
    rows = [list(_spans(tokens)) for tokens in _together((starts, ends, tags), splits)]
    bounds, *fields = columns(rows, (np.int32, np.int32, object))
    return *fields, bounds
