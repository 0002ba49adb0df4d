"""Ragged tensors inside variants, which is how they pass through tensor lists and datasets."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.build import uniform_splits
from flexdelegate.kernels.ragged.splits import lengths_of, nested_lengths, splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, Value, Variant, strings
from flexdelegate.protos.dtypes import DType


class Ragged(Variant):
    __slots__ = ("splits", "values")

    def __init__(self, splits: list[Array], values: Array) -> None:
        self.splits = splits
        self.values = values

    def rows(self, start: int, end: int, level: int) -> Ragged:
        """A run of the rows that the splits at `level` describe."""
        taken = []
        for splits in self.splits[level:]:
            taken.append(splits[start : end + 1] - splits[start])
            start, end = splits[start], splits[end]
        return Ragged(taken, self.values[start:end])


def _elements(encoded: Value) -> list[Value]:
    return encoded.ravel().tolist() if isinstance(encoded, np.ndarray) else [encoded]


@kernel("RaggedTensorToVariant", keeps_inputs=True)
def ragged_tensor_to_variant(nested_splits: list[Array], values: Array, *, batched_input: bool) -> Value:
    whole = Ragged(nested_splits, values)
    if not batched_input:
        return whole
    nested_lengths(nested_splits, values)
    if not nested_splits:
        return strings([Ragged([], values[i, ...]) for i in range(len(values))])
    return strings([whole.rows(start, end, 1) for start, end in pairwise(nested_splits[0].tolist())])


@kernel("RaggedTensorFromVariant")
def ragged_tensor_from_variant(
    encoded: Value, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType, Tsplits: DType
) -> tuple[list[Array], Array]:
    outer_rank = len(encoded.shape)
    rank = max(output_ragged_rank - outer_rank, 0) if input_ragged_rank == -1 else input_ragged_rank
    if (rank or output_ragged_rank) and output_ragged_rank != outer_rank + rank:
        raise InvalidArgumentError(
            f"output_ragged_rank {output_ragged_rank} is not input_ragged_rank {rank} plus input rank {outer_rank}"
        )
    parts = []
    for part in _elements(encoded):
        if not isinstance(part, Ragged) or len(part.splits) != rank:
            raise InvalidArgumentError(f"the variant does not hold a ragged tensor of ragged rank {rank}")
        if part.values.dtype != Tvalues.dtype or any(splits.dtype != Tsplits.dtype for splits in part.splits):
            raise InvalidArgumentError(f"the ragged tensor does not have {Tvalues} values and {Tsplits} splits")
        parts.append(part)
    if not outer_rank:
        return parts[0].splits, parts[0].values

    # A dense result has one new dimension; a ragged one joins the values along their first.
    pieces = [part.values if output_ragged_rank else part.values[None] for part in parts]
    if len({piece.shape[1:] for piece in pieces}) > 1 or not all(piece.ndim for piece in pieces):
        raise InvalidArgumentError(f"values of shapes {[list(part.values.shape) for part in parts]} do not stack")
    values = np.concatenate(pieces) if pieces else np.empty(0, Tvalues)
    if not output_ragged_rank:
        return [], values
    nested = uniform_splits(encoded.shape, Tsplits.dtype)
    nested.append(splits_of([part.splits[0].size - 1 if rank else len(part.values) for part in parts], Tsplits))
    for level in range(rank):
        nested.append(splits_of([n for part in parts for n in lengths_of(part.splits[level]).tolist()], Tsplits))
    return nested, values


@kernel("RaggedTensorToVariantGradient")
def ragged_tensor_to_variant_gradient(encoded: Value, row_splits: Array, shape: Array, *, Tvalues: DType) -> Array:
    gradient = np.zeros(limits.checked_shape(shape.ravel(), Tvalues.dtype.itemsize), Tvalues)
    parts = _elements(encoded)
    if len(parts) == 1 and isinstance(parts[0], Ragged):
        return parts[0].values
    if not gradient.ndim or len(lengths_of(row_splits, len(gradient))) != len(parts):
        raise InvalidArgumentError(f"row_splits must divide {list(gradient.shape)} among {len(parts)} variants")
    for part, (start, end) in zip(parts, pairwise(row_splits.tolist())):
        if not isinstance(part, Ragged):  # No gradient reached this row.
            continue
        if part.values.size != gradient[start:end].size:
            raise InvalidArgumentError(f"a gradient {list(part.values.shape)} does not fit rows {start} to {end}")
        gradient[start:end] = part.values.reshape(end - start, *gradient.shape[1:])
    return gradient
