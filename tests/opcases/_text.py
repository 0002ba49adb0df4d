"""Random text and rows, for the samplers of string and ragged ops."""

import math

import numpy as np

ASCII = [b"a", b"b", b"ab", b"Z", b"the", b"7", b" ", b" ", b"  ", b",", b".", b"!", b"\t", b"\n", b"\v", b"\0", b"_"]
UNICODE = [c.encode() for c in "\xe9\xc9\xdf\u0130\u03a3\u0436\u4e2d\xa0\ufffd\ufeff\U0001f600"]
BROKEN = [b"\x80", b"\xff", b"\xc3", b"\xe4\xb8", b"\xf0\x9f\x98", b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90\x80\x80"]


def tensor(items, shape=-1):
    return np.array(items, object).reshape(shape)


def texts(draw, shape=None, pieces=None, least=0, most=7):
    shape = draw.shape(max_rank=3) if shape is None else shape
    pieces = pieces or draw.choice([ASCII, ASCII + UNICODE, ASCII + UNICODE, ASCII + UNICODE + BROKEN])
    items = [b"".join(draw.choice(pieces) for _ in range(draw.int(least, most))) for _ in range(math.prod(shape))]
    return tensor(items, shape)


def row_splits(draw, rows, dtype="int64", most=3):
    return np.cumsum([0, *(draw.int(0, most) for _ in range(rows))]).astype(dtype)


def nested_splits(draw, rank, dtype="int64", least_rows=0):
    """The splits of each level, and the number of values."""
    nested, count = [], draw.int(least_rows, 4)
    for _ in range(rank):
        nested.append(row_splits(draw, count, dtype))
        count = int(nested[-1][-1])
    return nested, count
