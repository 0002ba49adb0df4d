"""Sorting values into bins, and counting them."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.formulas import require_in_range
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given, sized_by
from flexdelegate.kernels.values import Array, Shape, require_rank
from flexdelegate.protos.dtypes import DType


def _count(values: Array, size: Array, weights: Array, binary: bool, rows: Array | None, batch: Shape) -> Array:
    """Bins of shape [*batch, size]. `rows` has the row of each value, if there is a batch."""
    require_rank(size, 0, "size")
    shape = limits.checked_shape((*batch, size.item()), 8)
    if weights.size and weights.shape != values.shape:
        raise InvalidArgumentError(f"weights {list(weights.shape)} are neither empty nor {list(values.shape)}")
    bins, amounts = values.ravel(), weights.ravel()
    if bins.size and bins.min() < 0:
        raise InvalidArgumentError(f"values must not be negative, but one is {bins.min()}")
    kept = bins < shape[-1] if bins.size and bins.max() >= shape[-1] else slice(None)
    bins = (bins if rows is None else rows * shape[-1] + bins)[kept]
    if binary or not weights.size:
        counts = np.bincount(bins, minlength=math.prod(shape))
        return (counts > 0 if binary else counts).astype(weights.dtype).reshape(shape)
    # bincount would add in float64, which cannot hold every int64.
    out = np.zeros(math.prod(shape), weights.dtype)
    np.add.at(out, bins, amounts[kept])
    return out.reshape(shape)


@kernel("Bincount", shape=sized_by(1, rank=1))
def bincount(values: Array, size: Array, weights: Array) -> Array:
    return _count(values.ravel(), size, weights.ravel(), False, None, ())


@kernel("DenseBincount", shape=lambda values, size, weights: (*values.of_rank(0, 1, 2)[:-1], size.element()))
def dense_bincount(values: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
    if values.ndim < 2:
        return _count(values, size, weights, binary_output, None, ())
    require_rank(values, 2, "input")
    rows = np.arange(len(values)).repeat(values.shape[1])
    return _count(values, size, weights, binary_output, rows, values.shape[:1])


@kernel("SparseBincount", shape=given("dense_shape", "size"))
def sparse_bincount(
    indices: Array, values: Array, dense_shape: Array, size: Array, weights: Array, *, binary_output: bool
) -> Array:
    require_rank(values, 1, "values")
    require_rank(dense_shape, 1, "dense_shape")
    if indices.shape != (values.size, dense_shape.size) or not dense_shape.size:
        raise InvalidArgumentError(
            f"indices {list(indices.shape)} do not fit {values.size} values in shape {dense_shape.tolist()}"
        )
    for column, length in zip(indices.T, dense_shape.tolist()):
        require_in_range(column, length, "indices")
    if dense_shape.size == 1:
        return _count(values, size, weights, binary_output, None, ())
    return _count(values, size, weights, binary_output, indices[:, 0], (dense_shape[0],))


@kernel("RaggedBincount", shape=given("splits", "size"))
def ragged_bincount(splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
    require_rank(splits, 1, "splits")
    lengths = splits[1:] - splits[:-1]
    if not splits.size or splits[0] != 0 or splits[-1] != values.size or (lengths < 0).any():
        raise InvalidArgumentError(f"splits must rise from 0 to the number of values, {values.size}")
    return _count(values, size, weights, binary_output, np.arange(lengths.size).repeat(lengths), lengths.shape)


@kernel("HistogramFixedWidth", shape=given("value_range", "nbins"))
def histogram_fixed_width(values: Array, value_range: Array, nbins: Array, *, dtype: DType) -> Array:
    require_rank(nbins, 0, "nbins")
    if value_range.shape != (2,) or not value_range[0] < value_range[1] or nbins <= 0:
        raise InvalidArgumentError(f"cannot divide the range {value_range.tolist()} into {nbins} bins")
    if np.isnan(values).any():
        raise InvalidArgumentError("the values contain NaN")
    [count] = limits.checked_shape([nbins.item()], 8)
    low, high = value_range[:1], value_range[1:]
    step = float(high[0]) / count - float(low[0]) / count
    offsets = (np.maximum(values.ravel(), low) - low).astype(np.float64)
    return np.bincount(np.minimum(offsets / step, count - 1).astype(np.intp), minlength=count).astype(dtype.dtype)


@kernel("Bucketize", shape=SAME)
def bucketize(x: Array, *, boundaries: list[float]) -> Array:
    edges = np.array(boundaries, np.float32)
    if (edges[1:] < edges[:-1]).any():
        raise InvalidArgumentError(f"boundaries must be sorted, not {boundaries}")
    # As in C++, an integer is compared as a float32.
    return edges.searchsorted(x.astype(np.float32) if x.dtype.kind == "i" else x, "right").astype(np.int32)
