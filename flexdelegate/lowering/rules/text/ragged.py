"""The ops that make rows of tokens dense. Each function is called as a rule is."""

from __future__ import annotations

from typing import Any

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import through_rules
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.rules.text import vectors as v
from flexdelegate.lowering.rules.text.values import Counted, Text
from flexdelegate.lowering.target import Declined
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor


def _real(b: Builder, x: Tensor | Counted) -> Tensor:
    return x.materialized(b) if isinstance(x, Counted) else x


def _edges(b: Builder, kind: str, partition: Tensor | Counted, rows: Size) -> Term:
    if kind == "ROW_SPLITS":
        return Term(b, _real(b, partition)).cast("int32")
    if kind != "VALUE_ROWIDS":
        raise Declined(f"it has a partition of type {kind}")
    if isinstance(partition, Counted):
        ids = Counted(b.cast(partition.rows, "int32"), partition.count).filled(b, b.size(rows))
    else:
        ids = Term(b, partition).cast("int32")
    return v.running(v.sums_at(ids, ids * 0 + 1, b.calc("ADD", rows, 1)), exclusive=True)


def to_tensor(
    b: Builder,
    shape: Tensor,
    values: Tensor | Counted,
    default: Tensor,
    partitions: list[Any],
    *,
    row_partition_types: list[str],
) -> Tensor:
    source = values.rows if isinstance(values, Counted) else values
    if source.dtype == "string" or b.rank(source) != 1 or default.shape != ():
        raise Declined("its values are not a vector of numbers")
    levels = list(zip(row_partition_types, partitions))
    if row_partition_types[0] == "FIRST_DIM_SIZE":
        rows = b.size(levels.pop(0)[1])
    else:
        rows = b.calc("SUB", b.shape(_real(b, partitions[0]), 1)[0], 1)
    wanted = b.known(shape, "its shape").tolist() if b.rank(shape) else [-1] * (len(levels) + 1)

    # Entries are numbered from 1, and 0 is padding. A size that the text decides gets a spare entry until the end.
    sizes: list[Any] = [rows if wanted[0] < 0 else wanted[0]]
    entries = v.arange(b, sizes[0])
    entries = (entries < rows).choose(entries + 1, 0)
    for (kind, partition), width in zip(levels, wanted[1:], strict=True):
        edges = _edges(b, kind, partition, rows)
        lengths, rows = v.chained([0], v.lengths_of(edges)), v.last_of(edges).tensor
        sizes.append(width if width >= 0 else lengths.reduce("REDUCE_MAX", 0, keep=False).tensor)
        columns = v.arange(b, b.calc("MAXIMUM", sizes[-1], 1))
        entries = Term(b, b.expand(entries.tensor, -1))
        entries = (columns < v.take(lengths, entries)).choose(v.take(v.chained([0], edges), entries) + columns + 1, 0)
    dense = v.take(v.chained(Term(b, default).reshape(1), Term(b, source)), entries)
    for axis, size in enumerate(sizes[1:], 1):
        dense = dense.narrow(axis, 0, size)
    return dense.tensor


def strings_to_tensor(
    b: Builder, shape: Tensor, values: Text, default: Tensor, partitions: list[Any], *, row_partition_types: list[str]
) -> Text:
    if type(default) is not Tensor or b.known(default, "its default").tolist() != b"":
        raise Declined("it pads with another string than the empty one")
    numbers = (v.arange(b, b.shape(values.lengths, 1)[0]) + 1).tensor
    dense = Term(b, to_tensor(b, shape, numbers, b.constant(0), partitions, row_partition_types=row_partition_types))
    # The strings that are left keep their order, and none comes twice.
    starts, lengths = (v.take(v.chained([0], x), dense) for x in (values.edges(b), Term(b, values.lengths)))
    codes = v.copied(Term(b, values.codes), starts.reshape(-1), lengths.reshape(-1), values.room(b))
    return Text(codes.tensor, lengths.tensor)


def ranges(b: Builder, starts: Any, limits: Any, deltas: Tensor, *, Tsplits: DType) -> tuple[Tensor, Counted]:
    starts, limits = _real(b, starts), _real(b, limits)
    if "int" not in starts.dtype or b.rank(starts) != 1 or b.known(deltas, "its step").tolist() != 1:
        raise Declined("its ranges are not rows of consecutive integers")
    edges = v.edges_of((Term(b, limits) - starts).op("MAXIMUM", 0))
    count = v.last_of(edges)
    room = (count + 1).tensor
    rows = v.owners_of(edges, room)
    offsets = (v.arange(b, room) - v.take(edges, rows)).cast(starts.dtype)
    values = v.take(v.chained(Term(b, starts), v.constant(b, [0], starts.dtype)), rows) + offsets
    return edges.cast(str(Tsplits)).tensor, Counted(values.tensor, count.tensor)


def _unweighted(b: Builder, values: Counted, size: Tensor, weights: Tensor) -> Tensor:
    """Values that are not below the size go uncounted."""
    if not isinstance(values, Counted) or type(weights) is not Tensor or 0 not in b.shape(weights):
        raise Declined("it has weights")
    return values.filled(b, b.reshape(size, [])).tensor


def dense_bincount(b: Builder, values: Counted, size: Tensor, weights: Tensor, *, binary_output: bool) -> Tensor:
    inputs = [_unweighted(b, values, size, weights), size, weights]
    return through_rules(b, "DenseBincount", inputs, {"binary_output": binary_output})


def bincount(b: Builder, values: Counted, size: Tensor, weights: Tensor) -> Tensor:
    return dense_bincount(b, values, size, weights, binary_output=False)


def ragged_bincount(
    b: Builder, splits: Tensor, values: Counted, size: Tensor, weights: Tensor, *, binary_output: bool
) -> Tensor:
    bins = _unweighted(b, values, size, weights)
    # The spare room is one more row.
    longer = b.concat([b.cast(_real(b, splits), "int32"), b.vector(b.shape(bins))], 0)
    counts = through_rules(b, "RaggedBincount", [longer, bins, size, weights], {"binary_output": binary_output})
    return v.without_last(Term(b, counts)).tensor
