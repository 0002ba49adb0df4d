"""Reductions of the rows that share a segment id, and counting values in bins."""

from __future__ import annotations

import numpy as np

from flexdelegate.lowering.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules import ranks
from flexdelegate.lowering.rules.math_terms import Term, checked, evaluate, require_dtype, widened
from flexdelegate.lowering.target import Declined
from subgraphs import Tensor

_KINDS = ("Sum", "Prod", "Max", "Min")
_SPARSE_KINDS = ("Sum", "Mean", "SqrtN")


def _ids(b: Builder, ids: Tensor) -> Tensor:
    """A flat int32 vector. An id that int32 cannot hold stays out of range."""
    flat = Term(b, widened(b, ranks.merged(b, ids)))
    if flat.tensor.dtype == "int64":
        flat = flat.op("MAXIMUM", -1).op("MINIMUM", np.iinfo(np.int32).max)
    return flat.cast("int32").tensor


def _segments(kind: str, rows: Term, ids: Tensor, count: Size) -> Term:
    """The builtins drop rows with negative ids and refuse ids that are too large, as TensorFlow does."""
    return rows.op(f"UNSORTED_SEGMENT_{kind.upper()}", ids, rows.b.size(count))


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
    kind, rank = next(kind for kind in _KINDS if kind in op), b.rank(segment_ids)
    if kind in ("Max", "Min"):  # An empty segment gets the extreme of the dtype that is computed in.
        require_dtype(data, "float32", "int32")
    rows = b.reshape(data, [ranks.count(b, b.shape(data)[:rank]), *b.shape(data)[rank:]])
    return evaluate(b, lambda rows: _segments(kind, rows, _ids(b, segment_ids), num_segments), rows)


@rule(*(f"Segment{kind}" for kind in (*_KINDS, "Mean")))
def sorted_segments(b: Builder, data: Tensor, segment_ids: Tensor, *, op: str) -> Tensor:
    b.prefer_kernel()
    kind, ids = op.removeprefix("Segment"), _ids(b, segment_ids)
    if kind == "Mean":  # A sum of narrow integers wraps around before it is divided.
        require_dtype(data, "float32", "float16", "int32")
    count = _implied_count(b, ids)

    def formula(rows: Term) -> Term:
        result = _normalized(kind, _segments(kind.replace("Mean", "Sum"), rows, ids, count), ids, count)
        return result.zero_where(_lengths(b, ids, count, rows).equals(0)) if kind in ("Max", "Min") else result

    return evaluate(b, formula, data)


@rule(
    *(f"SparseSegment{kind}{form}" for kind in _SPARSE_KINDS for form in ("", "WithNumSegments")),
    ignores=("sparse_gradient",),
)
def sparse_segments(
    b: Builder, data: Tensor, indices: Tensor, segment_ids: Tensor, num_segments: Tensor | None = None, *, op: str
) -> Tensor:
    b.prefer_kernel()
    kind, ids = next(kind for kind in _SPARSE_KINDS if kind in op), _ids(b, segment_ids)
    count = _implied_count(b, ids) if num_segments is None else b.size(num_segments)
    rows = b.gather(widened(b, data), indices)
    return b.cast(_normalized(kind, _segments("Sum", Term(b, rows), ids, count), ids, count).tensor, data.dtype)


@rule(*(f"SparseSegment{kind}Grad" for kind in _SPARSE_KINDS))
def sparse_segments_grad(
    b: Builder, grad: Tensor, indices: Tensor, segment_ids: Tensor, output_dim0: Tensor, *, op: str
) -> Tensor:
    b.prefer_kernel()
    kind, ids = next(kind for kind in _SPARSE_KINDS if kind in op), _ids(b, segment_ids)
    shares = b.gather(_normalized(kind, Term(b, widened(b, grad)), ids, b.shape(grad)[0]).tensor, ids)
    return b.cast(_segments("Sum", Term(b, shares), _ids(b, indices), output_dim0).tensor, grad.dtype)


def _counted(values: Term, starts: Term | int, shape: list[Size], weights: Tensor, binary: bool) -> Tensor:
    """Bins of the given shape. `starts` has the flat position of the first bin in each value's row."""
    b = values.b
    b.prefer_kernel()
    [total] = b.shape(values.tensor)
    if binary or 0 in b.shape(weights):
        amounts = b.fill([total], 1, "int32")
    else:  # Weights that turn out to be empty count as ones.
        amounts = b.narrow(b.concat([ranks.merged(b, weights), b.fill([total], 1, weights.dtype)], 0), 0, 0, total)
    places = (values < b.size(shape[-1])).choose(checked(values, values < 0) + starts, -1)
    counts = _segments("Sum", Term(b, amounts), places.tensor, b.calc("MUL", *shape))
    return (counts.op("MINIMUM", 1) if binary else counts).cast(weights.dtype).reshape(*map(b.size, shape)).tensor


@rule("Bincount")
def bincount(b: Builder, values: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return _counted(Term(b, _ids(b, values)), 0, [size], weights, False)


@rule("DenseBincount")
def dense_bincount(b: Builder, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool) -> Tensor:
    bins = Term(b, _ids(b, values))
    if b.rank(values) < 2:
        return _counted(bins, 0, [size], weights, binary_output)
    rows, columns = b.shape(values)
    row_of = Term(b, b.arange(*b.shape(bins.tensor))).op("FLOOR_DIV", b.calc("MAXIMUM", columns, 1))
    return _counted(bins, row_of * b.size(size), [rows, size], weights, binary_output)


@rule("SparseBincount")
def sparse_bincount(
    b: Builder, indices: Tensor, values: Tensor, shape: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool
) -> Tensor:
    bins = Term(b, _ids(b, values))
    if b.static(b.shape(shape)[0], "the rank of the sparse tensor") == 1:
        return _counted(bins, 0, [size], weights, binary_output)
    starts = Term(b, _ids(b, b.narrow(indices, 1, 0, 1))) * b.size(size)
    return _counted(bins, starts, [b.narrow(shape, 0, 0, 1), size], weights, binary_output)


@rule("RaggedBincount")
def ragged_bincount(
    b: Builder, splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool
) -> Tensor:
    bins, edges = Term(b, _ids(b, values)), _ids(b, splits)
    [total], [count] = b.shape(bins.tensor), b.shape(edges)
    # A value's row is one less than the number of splits up to its position.
    marks = _segments("Sum", Term(b, b.fill([count], 1, "int32")), edges, b.calc("ADD", total, 1))
    row_of = marks.op("CUMSUM", 0).narrow(0, 0, total) - 1
    return _counted(bins, row_of * b.size(size), [b.calc("SUB", count, 1), size], weights, binary_output)


@rule("Bucketize")
def bucketize(b: Builder, x: Tensor, *, boundaries: list[float]) -> Tensor:
    if boundaries != sorted(boundaries):
        raise Declined("the boundaries are not sorted")
    return b.op("BUCKETIZE", x, boundaries=list(boundaries)) if boundaries else b.zeros(b.shape(x), "int32")
