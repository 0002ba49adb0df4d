"""Slices of saved tensors: how ops spell them, how files store them, and how a tensor is put together from them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import DataLossError, InvalidArgumentError, NotFoundError, UnimplementedError
from flexdelegate.kernels.values import Array, Shape
from flexdelegate.protos.dtypes import DType

Extents = tuple[tuple[int, int], ...]
"""A start and a length for each dimension."""

WHOLE = (0, -1)
FORMAT_VERSION = 1


class Piece(NamedTuple):
    """A tensor to save, as all or part of the tensor `name` of this shape."""

    name: bytes
    dtype: DType
    shape: Shape
    extents: Extents
    values: Array


class Stored(NamedTuple):
    """A saved tensor: each of its slices, with the function that reads it given its shape."""

    dtype: DType
    shape: Shape
    slices: list[tuple[Extents, Callable[[Shape], Array]]]


def quoted(name: bytes) -> str:
    return repr(name.decode(errors="replace"))


def parse_spec(spec: bytes) -> tuple[Shape, Extents]:
    """A spec such as `200 2 100,1:-` is the full shape, then `start,length` or `-` for each dimension."""
    *sizes, last = spec.split() or [b""]
    parts = [re.fullmatch(rb"-|(\d{1,18}),0*([1-9]\d{0,17})", part) for part in last.split(b":")]
    if len(parts) == len(sizes) and all(parts) and all(re.fullmatch(rb"\d{1,18}", size) for size in sizes):
        shape = tuple(map(int, sizes))
        extents = tuple((int(part[1]), int(part[2])) if part and part[1] else WHOLE for part in parts)
        if _is_inside(extents, shape):
            return shape, extents
    raise InvalidArgumentError(f"{quoted(spec)} is not a shape and a slice of it, such as '200 2 100,1:-'")


def _is_inside(extents: Extents, shape: Shape) -> bool:
    return len(extents) == len(shape) and all(
        (start, length) == WHOLE or 0 <= start <= start + length <= size
        for (start, length), size in zip(extents, shape)
    )


def slice_shape(extents: Extents, shape: Shape) -> Shape:
    return tuple(size if length < 0 else length for (_, length), size in zip(extents, shape))


def extents_to_proto(extents: Extents) -> dict[str, Any]:
    return {"extent": [{} if extent == WHOLE else {"start": extent[0], "length": extent[1]} for extent in extents]}


def extents_from_proto(proto: Any) -> Extents:
    return tuple((extent.start, extent.length) if extent.HasField("length") else WHOLE for extent in proto.extent)


def slice_key(name: bytes, extents: Extents) -> bytes:
    """The table key of a slice, in the order-preserving code that TensorFlow uses."""
    escaped = b"\x00\xff".join(part.replace(b"\xff", b"\xff\x00") for part in name.split(b"\x00"))
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    return b"".join([b"\x00", escaped, b"\x00\x01", rank, *(_signed(n) for extent in extents for n in extent)])


def _signed(number: int) -> bytes:
    """Two's complement in n bytes, of which the first n bits are flipped."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size, "big")


def check_version(version: Any, path: str) -> None:
    if version.min_consumer > FORMAT_VERSION or FORMAT_VERSION in version.bad_consumers:
        raise UnimplementedError(f"checkpoint file {path!r} is in a newer format, version {version.producer}")


def stored_dtype(number: int) -> DType:
    dtype = DType.from_proto(number)
    if dtype in (DType.INVALID, DType.RESOURCE, DType.VARIANT):
        raise UnimplementedError(f"a checkpoint cannot hold a tensor of type {dtype}")
    return dtype


def overlap(first: Extents, second: Extents, shape: Shape) -> list[range]:
    """The indices that two slices share in each dimension."""
    bounds = zip(first, slice_shape(first, shape), second, slice_shape(second, shape))
    return [range(max(a, b), min(a + m, b + n)) for (a, _), m, (b, _), n in bounds]


def assemble(name: bytes, stored: Stored, spec: bytes, dtype: DType) -> Array:
    """The part of a saved tensor that `spec` asks for; an empty spec asks for all of it."""
    label, full = f"tensor {quoted(name)}", stored.shape
    if stored.dtype is not dtype:
        raise InvalidArgumentError(f"{label} was saved as {stored.dtype}, but the op restores {dtype}")
    if min(full, default=0) < 0 or not all(_is_inside(extents, full) for extents, _ in stored.slices):
        raise DataLossError(f"the checkpoint is damaged: the slices of {label} do not fit its shape {list(full)}")
    asked, wanted = parse_spec(spec) if spec else (full, (WHOLE,) * len(full))
    if asked != full:
        raise InvalidArgumentError(f"{label} was saved with shape {list(full)}, not {list(asked)}")
    shape = limits.checked_shape(slice_shape(wanted, full), dtype.dtype.itemsize)
    if len(stored.slices) == 1 and stored.slices[0][0] == wanted:
        return stored.slices[0][1](shape)

    shares = [(extents, load, overlap(extents, wanted, full)) for extents, load in stored.slices]
    shares = [share for share in shares if all(share[2])]
    covered = sum(math.prod(map(len, ranges)) for _, _, ranges in shares)
    if covered < math.prod(shape):
        raise NotFoundError(f"the checkpoint holds only part of what is wanted of {label}")
    if covered == math.prod(shape) and len({extents for extents, _, _ in shares}) == len(shares):
        # Reading comes first, so that only a file that holds the data can make us allocate for it.
        parts = [load(slice_shape(extents, full))[_within(ranges, extents)] for extents, load, ranges in shares]
        result, filled = np.empty(shape, dtype), np.zeros(shape, bool)
        for part, (_, _, ranges) in zip(parts, shares):
            place = _within(ranges, wanted)
            result[place], filled[place] = part, True
        if filled.all():
            return result
    raise DataLossError(f"the checkpoint holds overlapping slices of {label}")


def _within(ranges: Sequence[range], extents: Extents) -> tuple[Any, ...]:
    return (*(slice(part.start - start, part.stop - start) for part, (start, _) in zip(ranges, extents)), ...)
