"""TFLite's string layout: a count, one offset more than that, then the bytes."""

from __future__ import annotations

import struct
from itertools import accumulate, pairwise

import numpy as np

_FEWEST_FOR_ARRAYS = 100


def pack_strings(items: list[bytes]) -> bytes:
    count, text = len(items), b"".join(items)
    start = 4 * (count + 2)
    if count < _FEWEST_FOR_ARRAYS or start + len(text) >= 1 << 31:
        return struct.pack(f"<{count + 2}i", count, *accumulate(map(len, items), initial=start)) + text
    try:
        lengths = np.frombuffer(bytes(map(len, items)), np.uint8)  # By far the quickest way, for words.
    except ValueError:
        lengths = np.fromiter(map(len, items), np.int32, count)
    return struct.pack("<2i", count, start) + (lengths.cumsum(dtype=np.int32) + start).tobytes() + text


def unpack_strings(data: bytes) -> list[bytes]:
    count = int.from_bytes(data[:4], "little")
    if not count:
        return []
    if 4 * (count + 2) > len(data):
        raise ValueError(f"a string buffer of {len(data)} bytes cannot hold {count} strings")
    return [data[start:end] for start, end in pairwise(struct.unpack_from(f"<{count + 1}i", data, 4))]
