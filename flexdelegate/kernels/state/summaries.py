"""Ops that give a serialized Summary message, as TensorBoard reads it."""

from __future__ import annotations

import sys
from collections import Counter
from functools import cache

import numpy as np
from google.protobuf.message import DecodeError

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.protos.summary import MESSAGES

_LARGEST = sys.float_info.max


@kernel("ScalarSummary", shape=SCALAR)
def scalar_summary(tags: Array, values: Array) -> bytes:
    if tags.shape != values.shape:
        raise InvalidArgumentError(f"tags have shape {list(tags.shape)}, but values have {list(values.shape)}")
    pairs = zip(tags.flat, values.astype(np.float32).ravel().tolist())
    return MESSAGES.Summary(value=[{"tag": tag, "simple_value": value} for tag, value in pairs]).SerializeToString()


@cache
def _bucket_limits() -> Array:
    """From 1e-12 to 1e20 in steps of 10%, on both sides of zero."""
    positive = [1e-12]
    while (limit := positive[-1] * 1.1) < 1e20:
        positive.append(limit)
    positive.append(_LARGEST)
    return np.array([*(-limit for limit in reversed(positive)), 0, *positive])


@kernel("HistogramSummary", shape=SCALAR)
def histogram_summary(tag: Array, values: Array) -> bytes:
    require_rank(tag, 0, "tag")
    x, limits = values.astype(np.float64).ravel(), _bucket_limits()
    if not np.isfinite(x).all():
        raise InvalidArgumentError(f"the histogram {tag.item()!r} has a value that is infinite or NaN")
    counts = np.bincount(limits[:-1].searchsorted(x, "right"), minlength=len(limits))
    # A run of empty buckets is stored as its last one.
    kept = counts + np.concatenate([counts[1:], [1]]) > 0
    # Summing in order, as TensorFlow does, gives the same bytes.
    total, squares = (np.concatenate([[0], terms]).cumsum()[-1] for terms in (x, x * x))
    histogram = MESSAGES.HistogramProto(
        min=x.min(initial=_LARGEST),
        max=x.max(initial=-_LARGEST),
        num=x.size,
        sum=total,
        sum_squares=squares,
        bucket_limit=limits[kept].tolist(),
        bucket=counts[kept].tolist(),
    )
    return MESSAGES.Summary(value=[{"tag": tag.item(), "histo": histogram}]).SerializeToString()


@kernel("MergeSummary", shape=SCALAR)
def merge_summary(inputs: list[Array]) -> bytes:
    merged = MESSAGES.Summary()
    try:
        for tensor in inputs:
            for content in tensor.flat:
                merged.MergeFromString(content)
    except DecodeError:
        raise InvalidArgumentError("an input is not a serialized Summary") from None
    if repeated := [tag for tag, count in Counter(value.tag for value in merged.value).items() if tag and count > 1]:
        raise InvalidArgumentError(f"tag {repeated[0]!r} is in more than one summary")
    return merged.SerializeToString()
