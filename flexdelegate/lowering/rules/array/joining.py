"""Joining tensors, taking them apart, and reordering or repeating their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.array.shapes import ensure_shape
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import at_least, fitted, in_range, permutation, require_equal
from flexdelegate.lowering.rules.helpers.operands import entries, known_axis, known_int, known_ints, ranked, vector_of
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor


def _joined(b: Builder, values: Sequence[Tensor], axis: int) -> Tensor:
    others = [[None if i == axis else size for i, size in enumerate(b.shape(x))] for x in values]
    for shape in others[1:]:
        require_equal(shape, others[0], "an input")
    return ranks.concat(b, values, axis)


@rule("ConcatV2")
def concat_v2(b: Builder, values: list[Tensor], axis: Tensor) -> Tensor:
    if any(x.shape is None for x in values):
        return b.concat(values, known_int(b, axis, "the axis"))
    return _joined(b, values, known_axis(b, axis, b.rank(values[0])))


@rule("Concat")
def concat(b: Builder, axis: Tensor, values: list[Tensor]) -> Tensor:
    return concat_v2(b, values, axis)


@rule("ParallelConcat")
def parallel_concat(b: Builder, values: list[Tensor], *, shape: tuple[int, ...] | None) -> Tensor:
    require_equal([b.shape(x, min_rank=1)[0] for x in values], [1] * len(values), "an input")
    return ensure_shape(b, _joined(b, values, 0), shape=shape)


@rule("ConcatOffset")
def concat_offset(b: Builder, axis: Tensor, shapes: list[Tensor]) -> list[Tensor]:
    b.require_rank(1, *shapes)
    sizes = [entries(b, shape, "a shape") for shape in shapes]
    dim, start, offsets = known_axis(b, axis, len(sizes[0])), 0, []
    others = [None if i == dim else size for i, size in enumerate(sizes[0])]
    for shape in sizes:
        offset = fitted(b, b.vector([start if i == dim else 0 for i in range(len(others))]), shape, others, "a shape")
        offsets.append(b.cast(offset, shapes[0].dtype))
        start = b.calc("ADD", start, shape[dim])
    return offsets


@rule("Pack")
def pack(b: Builder, values: list[Tensor], *, axis: int) -> Tensor:
    dim = ranks.axis_of(axis, b.rank(values[0]) + 1)
    b.require_rank(b.rank(values[0]), *values)
    return _joined(b, [b.expand(x, dim) for x in values], dim)


def _pieces(b: Builder, x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    if not all(map(is_known, sizes)) or -1 in sizes:
        # Unlike slices, this raises if the sizes do not add up.
        sizes_operand, count = b.vector(sizes), len(sizes)
        return [
            ranks.carried(
                b,
                "SPLIT_V",
                lambda x, i=i: b.ops("SPLIT_V", x, sizes_operand, axis, count=count, numSplits=count)[i],
                x,
            )
            for i in range(count)
        ]
    counts = b.all_static(sizes, "a size")
    if min(counts, default=0) < 0:
        raise Declined("a size is negative")
    x = fitted(b, x, [b.shape(x)[axis]], [sum(counts)], "the axis")
    return [ranks.narrow(b, x, {axis: (sum(counts[:i]), size)}) for i, size in enumerate(counts)]


@rule("Unpack")
def unpack(b: Builder, x: Tensor, *, num: int, axis: int) -> list[Tensor]:
    dim = ranks.axis_of(axis, b.rank(x))
    return [b.squeeze(piece, dim) for piece in _pieces(b, x, dim, [1] * num)]


@rule("Split")
def split(b: Builder, axis: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    dim = known_axis(b, axis, b.rank(x))
    if num_split < 1:
        raise Declined("it makes no pieces")
    return _pieces(b, x, dim, [b.calc("FLOOR_DIV", b.shape(x)[dim], num_split)] * num_split)


@rule("SplitV")
def split_v(b: Builder, x: Tensor, size_splits: Tensor, axis: Tensor, *, num_split: int) -> list[Tensor]:
    b.require_rank(1, size_splits)
    dim, sizes = known_axis(b, axis, b.rank(x)), entries(b, size_splits, "the list of sizes", num_split)
    if sizes.count(-1) > 1:
        raise Declined("more than one size is left open")
    if -1 in sizes and all(map(is_known, [*sizes, b.shape(x)[dim]])):
        rest = b.shape(x)[dim] - sum(b.all_static(sizes, "a size")) - 1
        sizes[sizes.index(-1)] = at_least(b, rest, 0, "the sizes are too large")
    return _pieces(b, x, dim, sizes)


@rule("Transpose", "ConjugateTranspose")
def transpose(b: Builder, x: Tensor, perm: Tensor, *, op: str) -> Tensor:
    if op == "ConjugateTranspose" and x.dtype.startswith("complex"):
        raise Declined("no builtin conjugates")
    x = ranked(b, x, perm)
    b.require_rank(1, perm)
    if b.value(perm) is None and b.rank(x) > 1:
        b.prefer_kernel()  # The result's shape would be dynamic.
        order = b.vector(b.reshape(perm, [b.rank(x)]))
        order = b.op("SELECT_V2", b.op("LESS", order, 0), b.op("ADD", order, b.rank(x)), order)
        order = permutation(b, order, b.rank(x))
        return ranks.carried(b, "TRANSPOSE", lambda x: ranked(b, b.op("TRANSPOSE", x, order), order), x)
    if b.rank(x) < 2:
        return fitted(b, x, b.shape(perm), [b.rank(x)], "the permutation")
    return ranks.transpose(b, x, [ranks.axis_of(axis, b.rank(x)) for axis in known_ints(b, perm, "the permutation")])


@rule("Reverse")
def reverse(b: Builder, x: Tensor, dims: Tensor) -> Tensor:
    flags = known_ints(b, dims, "the list of axes")
    require_equal([len(flags)], [b.rank(x)], "the list of axes")
    return ranks.reverse(b, x, [axis for axis, flag in enumerate(flags) if flag])


@rule("ReverseV2")
def reverse_v2(b: Builder, x: Tensor, axis: Tensor) -> Tensor:
    b.require_rank(1, axis)
    axes = [ranks.axis_of(dim, b.rank(x)) for dim in known_ints(b, axis, "the list of axes")]
    if len(set(axes)) < len(axes):
        raise Declined("it names an axis twice")
    if 0 in b.shape(x):
        return x
    for dim in axes:
        x = ranks.carried(b, "REVERSE_V2", lambda x, dim=dim: b.op("REVERSE_V2", x, [dim]), x)
    return x


@rule("ReverseSequence")
def reverse_sequence(b: Builder, x: Tensor, seq_lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Tensor:
    if seq_dim == batch_dim or not (0 <= seq_dim < b.rank(x) and 0 <= batch_dim < b.rank(x)):
        raise Declined("its axes are invalid")
    require_equal(b.shape(seq_lengths), [b.shape(x)[batch_dim]], "the lengths' shape")
    if 0 in b.shape(x):
        return x
    if not x.is_static:
        b.prefer_kernel()  # On tflite-runtime the builtin aborts if a size turns out to be zero.
    seq_lengths = in_range(b, seq_lengths, b.calc("ADD", b.shape(x)[seq_dim], 1))
    options: dict[str, Any] = {"seqDim": seq_dim, "batchDim": batch_dim}
    return ranks.carried(b, "REVERSE_SEQUENCE", lambda x: b.op("REVERSE_SEQUENCE", x, seq_lengths, **options), x)


@rule("Roll")
def roll(b: Builder, x: Tensor, shift: Tensor, axis: Tensor) -> Tensor:
    require_equal(b.shape(shift), b.shape(axis), "the shift")
    axes = [ranks.axis_of(dim, b.rank(x)) for dim in known_ints(b, axis, "the axis")]
    if 0 in b.shape(x):
        return x
    steps = b.reshape(shift, [len(axes)])
    for i, dim in enumerate(axes):
        size, step = b.shape(x)[dim], b.gather(steps, i)
        if is_known(size) and (known := b.value(step)) is not None:
            cut = -int(known) % size
            x = ranks.concat(b, [ranks.narrow(b, x, {dim: part}) for part in ((cut, size - cut), (0, cut))], dim)
        else:
            length = b.reshape(b.vector([b.calc("MAXIMUM", size, 1)]), [])
            step = b.cast(b.op("FLOOR_MOD", step, b.cast(length, step.dtype)), "int32")
            x = ranks.gather(b, x, b.op("FLOOR_MOD", b.op("SUB", b.arange(size), step), length), dim)
    return x


@rule("Tile")
def tile(b: Builder, x: Tensor, multiples: Tensor) -> Tensor:
    x = ranked(b, x, multiples)
    counts = vector_of(b, multiples, "the list of multiples", b.rank(x))
    return ranks.carried(b, "TILE", lambda x: b.op("TILE", x, b.vector(counts)), x) if b.rank(x) else x


@rule("TileGrad")
def tile_grad(b: Builder, x: Tensor, multiples: Tensor) -> Tensor:
    for axis, count in enumerate(vector_of(b, multiples, "the list of multiples", b.rank(x))):
        if count == 0:
            raise Declined("a multiple is zero")
        if count != 1:
            shape = list(b.shape(x))
            shape[axis] = b.calc("FLOOR_DIV", shape[axis], count)
            tiles = b.reshape(x, [ranks.count(b, shape[:axis]), count, ranks.count(b, shape[axis:])])
            x = b.reshape(b.reduce("SUM", tiles, [1]), shape)
    return x
