"""Length, case, stripping, substrings and joins."""

from __future__ import annotations

import math
import re
from functools import partial
from itertools import dropwhile, repeat
from operator import itemgetter, not_

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import BROADCAST, SAME, given
from flexdelegate.kernels.text.elements import mapped, raw
from flexdelegate.kernels.values import Array, normalize_axis, scalar, strings
from flexdelegate.ops.shapes import reduced

_TRAIL_BYTES = bytes(range(0x80, 0xC0))
_CHARACTER = rb"(?s).[\x80-\xbf]*"


def _counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise InvalidArgumentError(f"unit must be BYTE or UTF8_CHAR, not {unit!r}")
    return unit == "UTF8_CHAR"


@kernel("StringLength", shape=SAME)
def string_length(x: Array, *, unit: str) -> Array:
    items = x.ravel().tolist()
    if _counts_characters(unit):
        items = [item.translate(None, _TRAIL_BYTES) for item in items]
    return np.fromiter(map(len, items), np.int32, x.size).reshape(x.shape)


def change_case(method: str, x: Array, *, encoding: str) -> Array:
    if not encoding:
        return mapped(getattr(bytes, method), x)
    if encoding != "utf-8":
        raise InvalidArgumentError(f"encoding must be 'utf-8' or empty, not {encoding!r}")
    change = getattr(str, method)
    # TensorFlow hands ICU a C string, which ends at the first NUL.
    return mapped(lambda item: change(item.partition(b"\0")[0].decode(errors="replace")).encode(), x)


kernel("StringLower", shape=SAME)(partial(change_case, "lower"))
kernel("StringUpper", shape=SAME)(partial(change_case, "upper"))


@kernel("StringStrip", shape=SAME)
def string_strip(x: Array) -> Array:
    return mapped(bytes.strip, x)


@kernel("Substr", shape=BROADCAST)
def substr(x: Array, pos: Array, length: Array, *, unit: str) -> Array:
    if pos.shape != length.shape:
        raise InvalidArgumentError(f"pos {list(pos.shape)} and len {list(length.shape)} must have the same shape")
    cut = _cut_characters if _counts_characters(unit) else _cut_bytes
    if not pos.ndim:
        start, count = pos.item(), length.item()
        if cut is _cut_bytes and start == 0 and count >= 0:
            return mapped(itemgetter(slice(count)), x)
        return strings(list(map(cut, x.ravel().tolist(), repeat(start), repeat(count))), x.shape)
    try:
        shape = limits.checked_shape(np.broadcast_shapes(x.shape, pos.shape), x.itemsize)
    except ValueError:
        raise InvalidArgumentError(f"input {list(x.shape)} and pos {list(pos.shape)} do not broadcast") from None
    return strings(list(map(cut, *(np.broadcast_to(a, shape).ravel().tolist() for a in (x, pos, length)))), shape)


def _start(pos: int, size: int, item: bytes) -> int:
    if not -size <= pos <= size:
        raise InvalidArgumentError(f"pos {pos} is out of range for {item!r}")
    return pos + size if pos < 0 else pos


def _cut_bytes(item: bytes, pos: int, length: int) -> bytes:
    start = _start(pos, len(item), item)
    return item[start:] if length < 0 else item[start : start + length]


def _cut_characters(item: bytes, pos: int, length: int) -> bytes:
    characters = re.findall(_CHARACTER, item)
    start = _start(pos, len(characters), item)
    if pos < 0 and length < 0:
        raise InvalidArgumentError("pos and len cannot both be negative when they count characters")
    # Unlike with bytes, a negative length gives nothing.
    return b"".join(characters[start : start + max(length, 0)])


@kernel("StringJoin", shape=BROADCAST)
def string_join(inputs: list[Array], *, separator: str) -> Array:
    shapes = {x.shape for x in inputs if x.ndim}
    if len(shapes) > 1:
        raise InvalidArgumentError(f"inputs must be scalars or have one shape, but have {sorted(shapes)}")
    shape = shapes.pop() if shapes else ()
    columns = [x.ravel().tolist() if x.ndim else [x.item()] * math.prod(shape) for x in inputs]
    return strings(list(map(raw(separator).join, zip(*columns))) if inputs else [b""], shape)


@kernel("ReduceJoin", shape=reduced)
def reduce_join(x: Array, axes: Array, *, keep_dims: bool, separator: str) -> Array:
    reduced = [normalize_axis(axis, x.ndim) for axis in axes.ravel().tolist()]
    if len(set(reduced)) < len(reduced):
        raise InvalidArgumentError(f"reduction_indices {axes.tolist()} name an axis twice")
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    shape = tuple(size if axis in kept else 1 for axis, size in enumerate(x.shape) if keep_dims or axis in kept)
    # The axis named first is joined first, so it varies fastest.
    rows = x.transpose(kept + reduced[::-1]).reshape(math.prod(shape), math.prod(x.shape[axis] for axis in reduced))
    return strings(list(map(raw(separator).join, rows.tolist())), shape)


@kernel("UnsortedSegmentJoin", shape=given("num_segments"))
def unsorted_segment_join(x: Array, segment_ids: Array, num_segments: Array, *, separator: str) -> Array:
    if x.shape[: segment_ids.ndim] != segment_ids.shape:
        raise InvalidArgumentError(f"inputs {list(x.shape)} must start with segment_ids {list(segment_ids.shape)}")
    count = scalar(num_segments, "num_segments")
    shape = limits.checked_shape((count, *x.shape[segment_ids.ndim :]), x.itemsize)
    if ((segment_ids < 0) | (segment_ids >= count)).any():
        raise InvalidArgumentError(f"segment_ids must be in [0, {count})")
    width = math.prod(shape[1:])
    targets = segment_ids.reshape(-1, 1).astype(np.int64) * width + np.arange(width)
    groups: list[list[bytes]] = [[] for _ in range(limits.checked_length(count * width))]
    for target, item in zip(targets.ravel().tolist(), x.ravel().tolist()):
        groups[target].append(item)
    # TensorFlow writes no separator while a segment is still empty.
    join = raw(separator).join
    return strings([join(dropwhile(not_, group)) for group in groups], shape)
