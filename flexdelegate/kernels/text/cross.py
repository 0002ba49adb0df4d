"""Feature crosses: for each row, every way to take one value from each column, joined or hashed."""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import lengths_of, ranges, row_ids, sparse_layout, splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.elements import mapped, text_of
from flexdelegate.kernels.text.hashes import MASK, combined_fingerprints, fingerprints, sip_hashes
from flexdelegate.kernels.values import Array, require_rank, scalar, strings
from flexdelegate.protos.dtypes import DType

_SEPARATOR = b"_X_"


class Column(NamedTuple):
    lengths: Array
    values: Array


def _sparse_column(indices: Array, values: Array, shape: Array) -> Column:
    if values.ndim != 1 or indices.shape != (len(values), 2) or shape.shape != (2,):
        raise InvalidArgumentError(
            f"indices {list(indices.shape)}, values {list(values.shape)} and shape {list(shape.shape)} "
            "do not make a sparse matrix"
        )
    (count,) = limits.checked_shape(shape[:1], 8)
    rows = indices[:, 0]
    if len(rows) and (rows[0] < 0 or rows[-1] >= count or (rows[1:] < rows[:-1]).any()):
        raise InvalidArgumentError(f"the rows of a sparse input must be sorted and in [0, {count})")
    return Column(np.bincount(rows, minlength=count), values)


def _dense_column(values: Array) -> Column:
    require_rank(values, 2, "a dense input")
    return Column(np.full(len(values), values.shape[1]), values.ravel())


def _columns(indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]) -> list[Column]:
    if len(indices) != len(values):
        raise InvalidArgumentError(f"there are {len(indices)} sparse indices for {len(values)} sparse values")
    return [*map(_sparse_column, indices, values, shapes), *map(_dense_column, dense)]


def _choices(columns: list[Column]) -> tuple[Array, list[Array]]:
    """The number of crosses in each row, and for each column the position of the value that each cross takes."""
    if len(sizes := {len(column.lengths) for column in columns}) != 1:
        raise InvalidArgumentError(f"the inputs must have one batch size, but have {sorted(sizes)}")
    if any(column.values.dtype not in (object, np.int64) for column in columns):
        raise InvalidArgumentError("only string and int64 values can be crossed")
    # Multiplied as floats, which do not wrap around.
    counts = np.prod([column.lengths for column in columns], axis=0, dtype=np.float64)
    limits.checked_shape((int(min(counts.sum(), 2**62)), len(columns)), 8)
    counts = counts.astype(np.int64)
    rows, number = row_ids(counts), ranges(0, counts)
    choices = []
    for column in reversed(columns):
        number, digit = np.divmod(number, column.lengths[rows])
        choices.append(splits_of(column.lengths)[rows] + digit)
    return counts, choices[::-1]


def _joined(columns: list[Column], separator: bytes) -> tuple[Array, Array]:
    counts, choices = _choices(columns)
    texts = [values if values.dtype.hasobject else mapped(b"%d".__mod__, values) for _, values in columns]
    return counts, strings(list(map(separator.join, zip(*[t[choice].tolist() for t, choice in zip(texts, choices)]))))


def _hashed(columns: list[Column], bucket_count: int, seed: int | None) -> tuple[Array, Array]:
    """Strings count as their fingerprints, and integers as themselves."""
    if bucket_count < 0:
        raise InvalidArgumentError(f"num_buckets cannot be negative, but is {bucket_count}")
    counts, choices = _choices(columns)
    hashes = [fingerprints(v.tolist()) if v.dtype.hasobject else v.view(np.uint64) for _, v in columns]
    terms = [column[choice] for column, choice in zip(hashes, choices)]
    if seed is not None:
        terms.insert(0, np.array([seed & MASK], np.uint64))
    return counts, (reduce(combined_fingerprints, terms) % (bucket_count or 2**63 - 1)).view(np.int64)


def _as_sparse(counts: Array, values: Array) -> tuple[Array, Array, Array]:
    indices, shape = sparse_layout([counts])
    return indices, values, shape


@kernel("SparseCross", ignores=("hashed_output", "internal_type"))
def sparse_cross(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    *,
    num_buckets: int,
    hash_key: int,
    out_type: DType,
) -> tuple[Array, Array, Array]:
    columns = _columns(indices, values, shapes, dense)
    # TensorFlow too goes by out_type, whatever hashed_output says.
    if out_type is DType.STRING:
        return _as_sparse(*_joined(columns, _SEPARATOR))
    return _as_sparse(*_hashed(columns, num_buckets, hash_key))


@kernel("SparseCrossV2")
def sparse_cross_v2(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array], sep: Array
) -> tuple[Array, Array, Array]:
    return _as_sparse(*_joined(_columns(indices, values, shapes, dense), text_of(sep, "sep")))


@kernel("SparseCrossHashed")
def sparse_cross_hashed(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    num_buckets: Array,
    strong_hash: Array,
    salt: Array,
) -> tuple[Array, Array, Array]:
    if salt.size != 2:
        raise InvalidArgumentError(f"salt must have 2 elements, not {salt.size}")
    is_strong = scalar(strong_hash, "strong_hash")
    hashes = partial(sip_hashes, key=salt.ravel().tolist()) if is_strong else fingerprints
    columns = []
    for position, (lengths, items) in enumerate(_columns(indices, values, shapes, dense)):
        if items.dtype.hasobject:
            items = hashes(items.tolist()).view(np.int64)
        elif is_strong or position < len(values):
            # TensorFlow hashes only the low four bytes of an integer.
            items = hashes(items.astype("<u4").view("V4").tolist()).view(np.int64)
        columns.append(Column(lengths, items))
    return _as_sparse(*_hashed(columns, scalar(num_buckets, "num_buckets"), None))


@kernel("RaggedCross", ignores=("hashed_output",))
def ragged_cross(
    ragged_values: list[Array],
    ragged_splits: list[Array],
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    *,
    input_order: str,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
    out_row_splits_type: DType,
) -> tuple[Array, Array]:
    waiting = {
        "R": [Column(lengths_of(splits, v.size), v.ravel()) for v, splits in zip(ragged_values, ragged_splits)],
        "S": _columns(indices, values, shapes, []),
        "D": [*map(_dense_column, dense)],
    }
    if sorted(input_order) != sorted(kind for kind, columns in waiting.items() for _ in columns):
        raise InvalidArgumentError(f"input_order {input_order!r} does not match the inputs")
    columns = [waiting[kind].pop(0) for kind in input_order]
    is_text = out_values_type is DType.STRING
    counts, crosses = _joined(columns, _SEPARATOR) if is_text else _hashed(columns, num_buckets, hash_key)
    return crosses, splits_of(counts, out_row_splits_type)
