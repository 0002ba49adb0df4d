"""Values from Philox words, each made from the same words, in the same way, as in TensorFlow."""

from __future__ import annotations

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.random.philox import BLOCKS_PER_VALUE, Stream
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.protos.dtypes import DType

# The bits of 1.0, and those of the mantissa.
_LAYOUTS = {DType.FLOAT16: (0x3C00, 0x3FF), DType.BFLOAT16: (0x3F80, 0x7F), DType.FLOAT32: (0x3F800000, 0x7FFFFF)}


def _words_for_each(dtype: DType) -> int:
    if dtype is not DType.FLOAT64 and dtype not in _LAYOUTS:
        raise InvalidArgumentError(f"dtype must be a floating-point type, but is {dtype}")
    return 2 if dtype is DType.FLOAT64 else 1


def to_uniform(words: Array, dtype: DType) -> Array:
    """Values in [0, 1): random bits become the mantissa of 1.0. A float64 takes two words along the last axis."""
    if dtype is DType.FLOAT64:
        high = words[..., ::2] & 0xFFFFF | 0x3FF00000
        return (high.astype(np.uint64) << 32 | words[..., 1::2]).view(np.float64) - 1
    one, mantissa = _LAYOUTS[dtype]
    return (words & mantissa | one).astype(f"u{dtype.dtype.itemsize}", copy=False).view(dtype) - dtype.dtype.type(1)


def to_normal(words: Array, dtype: DType) -> Array:
    """Box-Muller on pairs along the last axis. 16-bit types are left as float32."""
    values = to_uniform(words, dtype if dtype is DType.FLOAT64 else DType.FLOAT32)
    radius = np.sqrt(-2 * np.log(np.maximum(values[..., ::2], 1e-7)))
    angle = (values[..., 1::2].astype(np.float64) * (2 * np.pi)).astype(values.dtype)
    values[..., ::2], values[..., 1::2] = radius * np.sin(angle), radius * np.cos(angle)
    return values


def uniform(stream: Stream, count: int, dtype: DType) -> Array:
    return to_uniform(stream.words(count * _words_for_each(dtype)), dtype)


def normal(stream: Stream, count: int, dtype: DType) -> Array:
    words = stream.words((count + count % 2) * _words_for_each(dtype))
    return to_normal(words, dtype)[:count].astype(dtype, copy=False)


def truncated_normal(stream: Stream, count: int, dtype: DType) -> Array:
    """Each group of values has its own stretch of the stream, and takes the first normals there that are below 2."""
    group = 4 // _words_for_each(dtype)
    values = np.empty((-(-count // group), group), dtype)
    pending, depth = np.arange(len(values)), 2
    while len(pending):
        words = stream.blocks(pending[:, None] * (group * BLOCKS_PER_VALUE // 4) + np.arange(depth))
        normals = to_normal(words.reshape(len(pending), -1), dtype)
        small = abs(normals) < 2
        ranks = small.cumsum(1)
        done = ranks[:, -1] >= group
        values[pending[done]] = normals[small & (ranks <= group) & done[:, None]].reshape(-1, group)
        pending, depth = pending[~done], depth * 2
    return values.ravel()[:count]


def full_integers(stream: Stream, count: int, dtype: DType) -> Array:
    if dtype not in (DType.INT32, DType.INT64, DType.UINT32, DType.UINT64):
        raise InvalidArgumentError(f"dtype must be an integer type of 32 or 64 bits, but is {dtype}")
    return stream.words(count * dtype.dtype.itemsize // 4).view(dtype)


def integers(stream: Stream, count: int, minval: Array, maxval: Array) -> Array:
    require_rank(minval, 0, "minval")
    require_rank(maxval, 0, "maxval")
    if count and minval >= maxval:
        raise InvalidArgumentError(f"minval {minval} must be less than maxval {maxval}")
    bits = full_integers(stream, count, DType.of(minval.dtype)).view(f"u{minval.itemsize}")
    return (bits % bits.dtype.type(abs(int(maxval) - int(minval)))).view(minval.dtype) + minval


def categories(stream: Stream, logits: Array, samples: int) -> Array:
    """[rows, samples] class numbers. A logit that is not finite is never drawn."""
    wide = logits.astype(np.float64)
    wide[~np.isfinite(wide)] = -np.inf
    wide -= wide.max(1, keepdims=True, initial=np.finfo(np.float64).min)
    totals = np.exp(wide, out=wide).cumsum(1)
    targets = uniform(stream, len(logits) * samples, DType.FLOAT64).reshape(len(logits), samples) * totals[:, -1:]
    if samples * logits.shape[1] < 2048:
        return (totals[:, None, :] <= targets[:, :, None]).sum(2)
    return np.array([row.searchsorted(wanted, "right") for row, wanted in zip(totals, targets)]).reshape(targets.shape)


def shuffled(stream: Stream, value: Array) -> Array:
    if value.size <= 1:
        return value
    count = len(value)
    order, positions = list(range(count)), np.arange(count - 1)
    for i, j in enumerate((positions + stream.words(count - 1) % (count - positions)).tolist()):
        order[i], order[j] = order[j], order[i]  # Each swap depends on those before it.
    return value.take(order, 0)
