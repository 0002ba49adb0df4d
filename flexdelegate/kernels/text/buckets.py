"""Hashing strings into buckets, and fingerprinting rows."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given
from flexdelegate.kernels.text.elements import text_of
from flexdelegate.kernels.text.hashes import fingerprint64, fingerprints, murmur_hashes, sip_hashes
from flexdelegate.kernels.values import Array, Shape

_FEWEST_FOR_ARRAYS = 16


def _buckets(hashes: Array, count: int, shape: Shape) -> Array:
    if count < 1:
        raise InvalidArgumentError(f"num_buckets must be at least 1, not {count}")
    return (hashes % count).view(np.int64).reshape(shape)


@kernel("StringToHashBucketFast", shape=SAME)
def string_to_hash_bucket_fast(x: Array, *, num_buckets: int) -> Array:
    items = x.ravel().tolist()
    if len(items) < _FEWEST_FOR_ARRAYS and num_buckets > 0:
        return np.array([fingerprint64(item) % num_buckets for item in items], np.int64).reshape(x.shape)
    return _buckets(fingerprints(items), num_buckets, x.shape)


@kernel("StringToHashBucket", shape=SAME)
def string_to_hash_bucket(x: Array, *, num_buckets: int) -> Array:
    return _buckets(murmur_hashes(x.ravel().tolist()), num_buckets, x.shape)


@kernel("StringToHashBucketStrong", shape=SAME)
def string_to_hash_bucket_strong(x: Array, *, num_buckets: int, key: list[int]) -> Array:
    if len(key) != 2:
        raise InvalidArgumentError(f"key must have 2 elements, not {len(key)}")
    return _buckets(sip_hashes(x.ravel().tolist(), key), num_buckets, x.shape)


@kernel("Fingerprint", shape=given("method"))
def fingerprint(data: Array, method: Array) -> Array:
    if text_of(method, "method") != b"farmhash64":
        raise InvalidArgumentError(f"method must be farmhash64, not {method.item()!r}")
    if not data.ndim:
        raise InvalidArgumentError("data must have rank 1 or more")
    count, width = len(data), math.prod(data.shape[1:])
    is_text = data.dtype.hasobject
    # A row of several strings is hashed as the row of their fingerprints.
    hashes = fingerprints(data.ravel().tolist()) if is_text else data
    if not is_text or width != 1:
        hashes = fingerprints([row.tobytes() for row in hashes.reshape(count, width)])
    return hashes.view(np.uint8).reshape(count, 8)
