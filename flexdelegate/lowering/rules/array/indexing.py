"""Reading and writing by index. Builtins check a flattened position at most, so each coordinate is checked first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from flexdelegate.kernels.array.gather import ignores_bad_indices
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.array.shapes import filled, rank_of, scalar
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import checked, fitted, in_range, permutation, require_equal
from flexdelegate.lowering.rules.helpers.operands import known_axis, known_int, vector_of
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor


def _indices(b: Builder, indices: Tensor) -> Tensor:
    return indices if indices.dtype == "int64" else b.cast(indices, "int32")


@rule("Gather", ignores=("validate_indices",))
def gather(b: Builder, params: Tensor, indices: Tensor) -> Tensor:
    return ranks.gather(b, params, _indices(b, indices), ranks.axis_of(0, b.rank(params)))


def _gather_on_any_axis(b: Builder, params: Tensor, indices: Tensor, axis: Tensor) -> Tensor:
    """For an axis that is known only at run time, as in tf.signal.frame on a tensor of unknown rank."""
    shape, dim = b.reshape(b.shape_vector(params), [-1]), b.cast(b.reshape(axis, []), "int32")
    dim = b.op("SELECT_V2", b.op("LESS", dim, 0), b.op("ADD", dim, rank_of(b, params)), dim)
    size = b.gather(shape, dim)
    before, after = (
        ranks.strided(b, shape, {0: part}) for part in (slice(None, dim), slice(b.op("ADD", dim, 1), None))
    )
    outer, inner = (b.reduce("REDUCE_PROD", sizes, [0]) for sizes in (before, after))
    picked = ranks.gather(b, b.reshape(params, [outer, size, inner]), indices, 1)
    return b.reshape(picked, b.concat([before, b.shape_vector(indices), after], 0))


@rule("GatherV2")
def gather_v2(b: Builder, params: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int) -> Tensor:
    b.require_rank(0, axis)
    if b.value(axis) is None and batch_dims == 0:
        return _gather_on_any_axis(b, params, _indices(b, indices), axis)
    if params.shape is None and batch_dims == 0:
        return b.op("GATHER", params, _indices(b, indices), axis=known_int(b, axis, "the axis"))
    dim, indices = known_axis(b, axis, b.rank(params)), _indices(b, indices)
    batch = batch_dims + b.rank(indices) if batch_dims < 0 else batch_dims
    if batch == 0:
        return ranks.gather(b, params, indices, dim)
    if not 0 < batch <= dim:
        raise Declined(f"batch_dims {batch_dims} does not suit axis {dim}")
    require_equal(b.shape(params)[:batch], b.shape(indices)[:batch], "the batch")
    # The builtin lets an index run on into the next row.
    indices = in_range(b, indices, b.shape(params)[dim])
    return ranks.carried(b, "GATHER", lambda x: b.op("GATHER", x, indices, axis=dim, batchDims=batch), params)


def _flat_positions(b: Builder, indices: Tensor, shape: Sequence[Size], policy: str) -> tuple[Tensor, int]:
    """A vector of the row-major positions that the innermost rows of `indices` name, and the length of those rows."""
    if ignores_bad_indices(policy):
        raise Declined("builtins do not skip indices that are out of range")
    depth = b.static(b.shape(indices, min_rank=1)[-1], "the length of an index")
    if not shape or depth > len(shape):
        raise Declined(f"indices of length {depth} do not suit rank {len(shape)}")
    if depth == 0:
        return b.zeros([ranks.count(b, b.shape(indices)[:-1])], "int32"), 0
    if depth == 1:
        return in_range(b, ranks.merged(b, indices), shape[0]), 1
    coordinates = in_range(b, ranks.merged(b, indices, b.rank(indices) - 1), b.vector(shape[:depth]))
    strides = b.vector([ranks.count(b, shape[axis + 1 : depth]) for axis in range(depth)])
    return b.reduce("SUM", b.op("MUL", coordinates, strides), [1]), depth


@rule("GatherNd")
def gather_nd(b: Builder, params: Tensor, indices: Tensor, *, bad_indices_policy: str) -> Tensor:
    positions, depth = _flat_positions(b, indices, b.shape(params), bad_indices_policy)
    rows = ranks.gather(b, ranks.merged(b, params, depth), positions)
    return b.reshape(rows, [*b.shape(indices)[:-1], *b.shape(params)[depth:]])


def scattered(b: Builder, positions: Tensor, updates: Tensor, count: Size) -> Tensor:
    """`count` rows, each the sum of the rows of `updates` that `positions` send to it."""
    rest = b.shape(updates)[1:]
    if 0 in (count, *b.shape(updates)):
        return b.zeros([count, *rest], updates.dtype)
    # The builtin divides by the number of rows.
    rows = b.op("SCATTER_ND", b.expand(positions, 1), updates, b.vector([b.calc("MAXIMUM", count, 1), *rest]))
    return ranks.narrow(b, rows, {0: (0, count)})


def overwritten(b: Builder, rows: Tensor, positions: Tensor, updates: Tensor) -> Tensor:
    """`rows` with those at `positions` replaced. Of several updates to one row, the last counts."""
    count = b.shape(rows)[0]
    # A row with no update gets the lowest integer, and so keeps its own position.
    last = b.op("UNSORTED_SEGMENT_MAX", b.arange(b.shape(positions)[0]), positions, b.size(count))
    sources = b.op("MAXIMUM", b.op("ADD", last, b.size(count)), b.arange(count))
    return ranks.gather(b, ranks.concat(b, [rows, updates], 0), sources)


def _extremes(b: Builder, how: str, rows: Tensor, positions: Tensor, updates: Tensor) -> Tensor:
    """As in TensorFlow, a NaN in the rows stays and one in the updates has no effect."""
    best = b.op(f"UNSORTED_SEGMENT_{how.upper()}", updates, positions, b.size(b.shape(rows)[0]))
    wins = b.op("GREATER" if how == "Max" else "LESS", best, rows)
    if rows.dtype == "float32":  # With no update the builtin gives a finite value, which must not replace an infinity.
        blank = np.finfo(np.float32).min if how == "Max" else np.finfo(np.float32).max
        wins = b.op("LOGICAL_AND", wins, b.op("NOT_EQUAL", best, blank))
    return b.op("SELECT_V2", wins, best, rows)


def _for_updates(b: Builder, positions: Tensor, updates: Tensor, shape: Sequence[Size]) -> Tensor:
    return fitted(b, positions, b.shape(updates), shape, "the updates' shape")


def _combined(b: Builder, how: str, x: Tensor, depth: int, positions: Tensor, updates: Tensor) -> Tensor:
    """`x` after updates to the slices at flat positions within its first `depth` axes."""
    if 0 in b.shape(positions):
        return x
    if 0 in b.shape(x):
        raise Declined("it updates an empty tensor")
    rows = ranks.merged(b, x, depth)
    count, width = b.shape(rows)
    updates = b.reshape(updates, [b.shape(positions)[0], width])
    if how == "Update":
        return b.reshape(overwritten(b, rows, positions, updates), b.shape(x))
    if x.dtype == "bool" and how != "Add":
        raise Declined("it does arithmetic on booleans")
    if how in ("Min", "Max"):
        return b.reshape(_extremes(b, how, rows, positions, updates), b.shape(x))
    # With the old rows as the first updates, sums are taken in TensorFlow's order and infinities are not clamped.
    values = b.concat([rows, b.op("NEG", updates) if how == "Sub" else updates], 0)
    targets = b.concat([b.arange(count), positions], 0)
    return b.reshape(scattered(b, targets, values, count), b.shape(x))


@rule("ScatterNd")
def scatter_nd(b: Builder, indices: Tensor, updates: Tensor, shape: Tensor, *, bad_indices_policy: str) -> Tensor:
    b.shape(indices, min_rank=2)
    sizes = vector_of(b, shape, "the shape")
    positions, depth = _flat_positions(b, indices, sizes, bad_indices_policy)
    positions = _for_updates(b, positions, updates, [*b.shape(indices)[:-1], *sizes[depth:]])
    if 0 in sizes and 0 not in b.shape(positions):
        raise Declined("it updates an empty tensor")
    rows = ranks.merged(b, updates, b.rank(indices) - 1)
    return b.reshape(scattered(b, positions, rows, ranks.count(b, sizes[:depth])), sizes)


@rule(*[f"TensorScatter{how}" for how in ("Update", "Add", "Sub", "Min", "Max")], "ScatterNdNonAliasingAdd")
def tensor_scatter(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, op: str, bad_indices_policy: str
) -> Tensor:
    how = op.removeprefix("TensorScatter").removeprefix("ScatterNdNonAliasing")
    b.prefer_kernel(firmly=how in ("Min", "Max"))  # Builtins would handle every row, and not only those that change.
    if b.rank(indices) == 1 and op == "ScatterNdNonAliasingAdd":
        indices = b.expand(indices, 1)
    b.shape(indices, min_rank=2)
    positions, depth = _flat_positions(b, indices, b.shape(x), bad_indices_policy)
    positions = _for_updates(b, positions, updates, [*b.shape(indices)[:-1], *b.shape(x)[depth:]])
    return _combined(b, how, x, depth, positions, updates)


@rule("InplaceUpdate", "InplaceAdd", "InplaceSub")
def inplace(b: Builder, x: Tensor, i: Tensor, v: Tensor, *, op: str) -> Tensor:
    b.prefer_kernel()
    count, *row = b.shape(x, min_rank=1)
    positions = b.op("FLOOR_MOD", _for_updates(b, i, v, [*b.shape(i, 1), *row]), b.calc("MAXIMUM", count, 1))
    if op == "InplaceUpdate" and not is_known(count):  # With no rows, a position of -1 drops the update.
        positions = b.op("MINIMUM", positions, b.calc("SUB", count, 1))
    return _combined(b, op.removeprefix("Inplace"), x, 1, positions, v)


@rule("InvertPermutation")
def invert_permutation(b: Builder, x: Tensor) -> Tensor:
    b.prefer_kernel()
    [count] = b.shape(x, 1)
    return b.cast(scattered(b, permutation(b, x, count), b.arange(count), count), x.dtype)


def rows_and_ids(b: Builder, data: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """`data` with a row for each element of `ids`, and those as a vector."""
    shape, rank = b.shape(data), b.rank(ids)
    flat = fitted(b, ranks.merged(b, ids), shape[:rank], b.shape(ids), "the data's shape")
    return b.reshape(data, [ranks.count(b, shape[:rank]), *shape[rank:]]), flat


@rule("DynamicPartition")
def dynamic_partition(b: Builder, data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    b.prefer_kernel()
    rows, ids = rows_and_ids(b, data, partitions)
    ids = in_range(b, ids, num_partitions)
    return [ranks.gather(b, rows, b.squeeze(b.op("WHERE", b.op("EQUAL", ids, i)), 1)) for i in range(num_partitions)]


@rule("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(b: Builder, indices: list[Tensor], data: list[Tensor]) -> Tensor:
    parts = [rows_and_ids(b, values, ids) for ids, values in zip(indices, data)]
    for part, _ in parts[1:]:
        require_equal(b.shape(part)[1:], b.shape(parts[0][0])[1:], "the data's shape")
    rows, positions = (ranks.concat(b, side, 0) for side in zip(*parts))
    known = b.value(positions)
    # Gradients of reductions stitch a shape together, whose sizes are best followed.
    if known is not None and known.size and set(known.tolist()) == set(range(min(known.max() + 1, known.size))):
        last = {position: source for source, position in enumerate(known.tolist())}
        return ranks.gather(b, rows, b.constant([last[position] for position in range(len(last))]))
    b.prefer_kernel()
    positions = checked(b, positions, b.op("LESS", positions, 0), "an index is negative")
    count = b.op("ADD", b.reduce("REDUCE_MAX", ranks.concat(b, [positions, b.constant([-1])], 0), [0]), 1)
    return overwritten(b, filled(b, [count, *b.shape(rows)[1:]], scalar(b, 0, rows.dtype)), positions, rows)


@rule("UnravelIndex")
def unravel_index(b: Builder, indices: Tensor, dims: Tensor) -> Tensor:
    b.prefer_kernel()
    count = b.static(b.shape(dims, 1)[0], "the number of sizes")
    if b.rank(indices) > 1 or 0 in (count, *b.shape(indices)):
        raise Declined("it needs sizes, and a vector of indices")
    dims = checked(b, dims, b.op("LESS", dims, 1), "a size is not positive")
    coordinates: list[Tensor] = []
    for axis in reversed(range(1, count)):
        size = b.gather(dims, axis)
        coordinates.insert(0, b.op("FLOOR_MOD", indices, size))
        indices = b.op("FLOOR_DIV", indices, size)
    return b.stack([b.cast(in_range(b, indices, b.gather(dims, 0)), indices.dtype), *coordinates])
