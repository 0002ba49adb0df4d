"""Reductions of the rows that share a segment id, and counting values in bins."""

from __future__ import annotations

import numpy as np

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.array.indexing import rows_and_ids
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import as_int32, checked, fitted, in_range, require_equal
from flexdelegate.lowering.rules.helpers.operands import scalar_of
from flexdelegate.lowering.rules.helpers.terms import Term, evaluate, require_dtype, widened
from flexdelegate.lowering.target import Declined
from subgraphs import Tensor

_KINDS = ("Sum", "Prod", "Max", "Min")
_SPARSE_KINDS = ("Sum", "Mean", "SqrtN")


def _ids(b: Builder, ids: Tensor) -> Tensor:
    """A flat int32 vector."""
    return as_int32(b, ranks.merged(b, ids))


def _sorted(b: Builder, ids: Tensor, rows: Size) -> Tensor:
    """An int32 vector with an id for each row, if they do not fall and none is negative."""
    ids = as_int32(b, fitted(b, ids, b.shape(ids), [rows], "the shape of the ids"))
    before = b.narrow(b.concat([b.constant([0]), ids], 0), 0, 0, b.shape(ids)[0])
    return checked(b, ids, b.op("LESS", ids, before), "the ids are negative or not sorted")


def _segments(kind: str, rows: Term, ids: Tensor, count: Size) -> Term:
    """The builtins drop rows with negative ids and refuse ids that are too large, as TensorFlow does."""
    result = rows.op(f"UNSORTED_SEGMENT_{kind.upper()}", ids, rows.b.size(count))
    if kind in ("Max", "Min") and rows.is_float:  # These pass over NaN.
        return _any(rows.op("NOT_EQUAL", rows), ids, count).choose(np.nan, result)
    return result


def _any(flags: Term, ids: Tensor, count: Size) -> Term:
    return _segments("Sum", flags.cast("int32"), ids, count).cast("bool")


def _lengths(b: Builder, ids: Tensor, count: Size, like: Term) -> Term:
    """Each segment's length, shaped to broadcast over its row."""
    lengths = _segments("Sum", Term(b, b.fill(b.shape(ids), 1, "int32")), ids, count)
    return lengths.reshape(count, *[1] * (b.rank(like.tensor) - 1))


def _normalized(kind: str, rows: Term, ids: Tensor, count: Size) -> Term:
    if kind not in ("Mean", "SqrtN"):
        return rows
    lengths = _lengths(rows.b, ids, count, rows).op("MAXIMUM", 1).cast(rows.tensor.dtype)
    return rows / (lengths if kind == "Mean" else lengths.op("SQRT"))


def _implied_count(b: Builder, ids: Tensor) -> Size:
    return b.size((Term(b, b.concat([b.constant([-1]), ids], 0)).reduce("REDUCE_MAX", 0, keep=False) + 1).tensor)


@rule(*(f"UnsortedSegment{kind}" for kind in _KINDS), *(f"Segment{kind}V2" for kind in _KINDS))
def unsorted_segments(b: Builder, data: Tensor, segment_ids: Tensor, num_segments: Tensor, *, op: str) -> Tensor:
    b.prefer_kernel()
    kind, count = next(kind for kind in _KINDS if kind in op), scalar_of(b, num_segments, "num_segments")
    if kind in ("Max", "Min"):  # An empty segment gets the extreme of the dtype that is computed in.
        require_dtype(data, "float32", "int32")
    rows, ids = rows_and_ids(b, data, segment_ids)
    return evaluate(b, lambda rows: _segments(kind, rows, as_int32(b, ids), count), rows)


@rule(*(f"Segment{kind}" for kind in (*_KINDS, "Mean")))
def sorted_segments(b: Builder, data: Tensor, segment_ids: Tensor, *, op: str) -> Tensor:
    b.prefer_kernel()
    kind, ids = op.removeprefix("Segment"), _sorted(b, segment_ids, b.shape(data, min_rank=1)[0])
    if kind == "Mean":  # A sum of narrow integers wraps around before it is divided.
        require_dtype(data, "float32", "float16", "int32")
    count = _implied_count(b, ids)

    def formula(rows: Term) -> Term:
        result = _normalized(kind, _segments(kind.replace("Mean", "Sum"), rows, ids, count), ids, count)
        if kind not in ("Max", "Min"):
            return result
        if rows.is_float:  # The builtins start from a finite value.
            start = -np.inf if kind == "Max" else np.inf
            result = _any(rows.op("NOT_EQUAL", start), ids, count).choose(result, start)
        return result.zero_where(_lengths(b, ids, count, rows).equals(0))

    return evaluate(b, formula, data)


@rule(
    *(f"SparseSegment{kind}{form}" for kind in _SPARSE_KINDS for form in ("", "WithNumSegments")),
    ignores=("sparse_gradient",),
)
def sparse_segments(
    b: Builder, data: Tensor, indices: Tensor, segment_ids: Tensor, num_segments: Tensor | None = None, *, op: str
) -> Tensor:
    b.prefer_kernel()
    kind, ids = next(kind for kind in _SPARSE_KINDS if kind in op), _sorted(b, segment_ids, b.shape(indices, 1)[0])
    count = _implied_count(b, ids) if num_segments is None else scalar_of(b, num_segments, "num_segments")
    rows = b.gather(widened(b, data), indices)
    return b.cast(_normalized(kind, _segments("Sum", Term(b, rows), ids, count), ids, count).tensor, data.dtype)


@rule(*(f"SparseSegment{kind}Grad" for kind in _SPARSE_KINDS))
def sparse_segments_grad(
    b: Builder, grad: Tensor, indices: Tensor, segment_ids: Tensor, output_dim0: Tensor, *, op: str
) -> Tensor:
    b.prefer_kernel()
    kind, ids = next(kind for kind in _SPARSE_KINDS if kind in op), _ids(b, segment_ids)
    count = scalar_of(b, output_dim0, "output_dim0")
    targets = fitted(b, in_range(b, indices, count), b.shape(indices, 1), b.shape(segment_ids), "the shape of the ids")
    shares = b.gather(_normalized(kind, Term(b, widened(b, grad)), ids, b.shape(grad, min_rank=1)[0]).tensor, ids)
    return b.cast(_segments("Sum", Term(b, shares), targets, count).tensor, grad.dtype)


def _counted(
    b: Builder, bins: Tensor, rows: Term | None, outer: list[Size], size: Tensor, weights: Tensor, binary: bool
) -> Tensor:
    """Counts of shape [*outer, size]. `rows` has each value's place in `outer`."""
    b.prefer_kernel()
    values, shape = Term(b, _ids(b, bins)), [*outer, scalar_of(b, size, "size")]
    [total] = b.shape(values.tensor)
    if weights.is_static and 0 not in b.shape(weights):
        require_equal(b.shape(weights), b.shape(bins), "the weights' shape")
    given = Term(b, b.reshape(b.vector([ranks.count(b, b.shape(weights))]), []))
    misfit = (given > 0) & given.op("NOT_EQUAL", b.size(total))
    values = values.checked(values < 0, "a value is negative").checked(misfit, "the weights do not fit")
    if binary or 0 in b.shape(weights):
        amounts = b.fill([total], 1, "int32")
    else:  # Weights that turn out to be empty count as ones.
        amounts = b.narrow(b.concat([ranks.merged(b, weights), b.fill([total], 1, weights.dtype)], 0), 0, 0, total)
    places = (values < b.size(shape[-1])).choose(values + rows * b.size(shape[-1]) if rows else values, -1)
    counts = _segments("Sum", Term(b, amounts), places.tensor, b.calc("MUL", *shape))
    return (counts.op("MINIMUM", 1) if binary else counts).cast(weights.dtype).reshape(*map(b.size, shape)).tensor


@rule("Bincount")
def bincount(b: Builder, values: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return _counted(b, values, None, [], size, weights, False)


@rule("DenseBincount")
def dense_bincount(b: Builder, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool) -> Tensor:
    if b.rank(values) < 2:
        return _counted(b, values, None, [], size, weights, binary_output)
    rows, columns = b.shape(values, 2)
    row_of = Term(b, b.arange(*b.shape(_ids(b, values)))).op("FLOOR_DIV", b.calc("MAXIMUM", columns, 1))
    return _counted(b, values, row_of, [rows], size, weights, binary_output)


@rule("SparseBincount")
def sparse_bincount(
    b: Builder, indices: Tensor, values: Tensor, shape: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool
) -> Tensor:
    rank = b.static(b.shape(shape, 1)[0], "the rank of the sparse tensor")
    values = fitted(b, values, b.shape(indices), [*b.shape(values, 1), rank], "the shape of the indices")
    if rank == 1:
        return _counted(b, values, None, [], size, weights, binary_output)
    if rank == 0:
        raise Declined("its sparse tensor is a scalar")
    rows = b.size(b.narrow(shape, 0, 0, 1))
    row_of = in_range(b, ranks.merged(b, b.narrow(indices, 1, 0, 1)), rows)
    return _counted(b, values, Term(b, row_of), [rows], size, weights, binary_output)


@rule("RaggedBincount")
def ragged_bincount(
    b: Builder, splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool
) -> Tensor:
    [total], [count] = b.shape(_ids(b, values)), b.shape(splits, 1)
    edges = _sorted(b, splits, count)
    ends = b.gather(edges, b.vector([0, b.calc("SUB", count, 1)]))
    edges = checked(b, edges, b.op("NOT_EQUAL", ends, b.vector([0, total])), "the splits do not span the values")
    # A value's row is one less than the number of splits up to its position.
    marks = _segments("Sum", Term(b, b.fill([count], 1, "int32")), edges, b.calc("ADD", total, 1))
    row_of = marks.op("CUMSUM", 0).narrow(0, 0, total) - 1
    return _counted(b, values, row_of, [b.calc("SUB", count, 1)], size, weights, binary_output)


@rule("Bucketize")
def bucketize(b: Builder, x: Tensor, *, boundaries: list[float]) -> Tensor:
    if boundaries != sorted(boundaries):
        raise Declined("the boundaries are not sorted")
    return b.op("BUCKETIZE", x, boundaries=list(boundaries)) if boundaries else b.zeros(b.shape(x), "int32")
