"""TFLite's string layout: a count, one offset more than that, then the bytes."""

from __future__ import annotations

import struct
from itertools import accumulate, pairwise


def pack_strings(items: list[bytes]) -> bytes:
    count = len(items)
    offsets = accumulate(map(len, items), initial=4 * (count + 2))
    return struct.pack(f"<{count + 2}i", count, *offsets) + b"".join(items)


def unpack_strings(data: bytes) -> list[bytes]:
    count = int.from_bytes(data[:4], "little")
    if not count:
        return []
    if 4 * (count + 2) > len(data):
        raise ValueError(f"a string buffer of {len(data)} bytes cannot hold {count} strings")
    return [data[start:end] for start, end in pairwise(struct.unpack_from(f"<{count + 1}i", data, 4))]
