"""Ops that report a shape, change one, compute with shapes, or make a tensor of some shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flexdelegate.kernels.array import shapes as kernels
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import as_int32, checked, fitted, require_equal
from flexdelegate.lowering.rules.helpers.operands import entries, known_axis, vector_of
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor

_NO_BROADCAST = "the shapes do not broadcast"


@rule("Const", ignores=("dtype",))
def const(b: Builder, *, value: Any) -> Tensor:
    if value.dtype.kind not in "biufc":
        raise Declined("its value is not of a plain numeric type")
    return b.constant(value)


@rule("Shape")
def shape_of(b: Builder, x: Tensor, *, out_type: DType) -> Tensor:
    return b.cast(b.shape_vector(x), str(out_type))


@rule("ShapeN")
def shapes_of(b: Builder, values: list[Tensor], *, out_type: DType) -> list[Tensor]:
    return [shape_of(b, x, out_type=out_type) for x in values]


@rule("Rank")
def rank_of(b: Builder, x: Tensor) -> Tensor:
    return b.reshape(b.op("RANK", x), [])


@rule("Size")
def size_of(b: Builder, x: Tensor, *, out_type: DType) -> Tensor:
    if x.shape is None:
        return b.cast(b.op("REDUCE_PROD", b.shape_vector(x), [0]), str(out_type))
    size = b.size(ranks.count(b, x.shape))
    return b.constant(size, str(out_type)) if is_known(size) else b.cast(size, str(out_type))


@rule("EnsureShape")
def ensure_shape(b: Builder, x: Tensor, *, shape: tuple[int, ...] | None) -> Tensor:
    if shape is None:
        return x
    x = fitted(b, x, b.shape(x), [None if want < 0 else want for want in shape], "the input")
    return b.reshape(x, [have if want < 0 else want for have, want in zip(b.shape(x), shape)])


def _as_vector(b: Builder, sizes: Tensor) -> Tensor:
    if sizes.shape == ():
        return b.vector(b.reshape(sizes, [1]))
    b.require_rank(1, sizes)
    return b.vector(sizes)


def _is_given(b: Builder, sizes: Tensor) -> bool:
    """Whether the values of the model's inputs go into it. Sizes that the model takes from shapes need no check."""
    pending, seen = [sizes], {sizes}
    while pending:
        x = pending.pop()
        if x.producer is None and x in b.facts.home and b.facts.home[x].parent is None:
            return True
        if x.producer and x.producer.name not in ("SHAPE", "WHILE"):
            pending += [source for source in x.producer.inputs if source and source not in seen]
            seen.update(pending)
    return False


@rule("Reshape")
def reshape(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    shape = _as_vector(b, shape)
    if (sizes := b.value(shape)) is not None and x.is_static:
        return b.reshape(x, kernels.resolved_shape(b.shape(x), sizes.tolist()))
    if sizes is not None and (sizes < -1).any():
        raise Declined("the shape has a negative size")
    result = b.reshape(x, shape)
    if shape.is_static and b.elements(shape).count(None) == 1 and _is_given(b, shape):
        # A lone unknown size is taken to be the one that fits.
        differs = b.op("NOT_EQUAL", shape, b.shape_vector(result))
        return checked(b, result, b.op("LOGICAL_AND", differs, b.op("NOT_EQUAL", shape, -1)), "the shape does not fit")
    return result


@rule("ExpandDims")
def expand_dims(b: Builder, x: Tensor, dim: Tensor) -> Tensor:
    if x.shape is None or b.value(dim) is None:
        return b.op("EXPAND_DIMS", x, b.cast(dim, "int32"))
    return b.expand(x, known_axis(b, dim, b.rank(x) + 1))


@rule("Squeeze")
def squeeze(b: Builder, x: Tensor, *, squeeze_dims: list[int]) -> Tensor:
    axes = sorted({ranks.axis_of(axis, b.rank(x)) for axis in squeeze_dims})
    x = fitted(b, x, [b.shape(x)[axis] for axis in axes], [1] * len(axes), "an axis to drop")
    return b.op("SQUEEZE", x, squeezeDims=axes)


def broadcast(b: Builder, x: Tensor, sizes: Sequence[Size]) -> Tensor:
    have = (1,) * (len(sizes) - b.rank(x)) + b.shape(x)
    require_equal([None if size == 1 else size for size in have], sizes, "the input")
    if have == tuple(sizes):
        return b.reshape(x, have)
    if all(map(is_known, sizes)) and 0 not in sizes and x.dtype != "string":
        return b.broadcast_to(x, sizes)
    # BROADCAST_TO crashes tflite-runtime if a size turns out to be zero.
    if all(size == want or is_known(size) for size, want in zip(have, sizes)):
        counts = b.vector([want if size == 1 else 1 for size, want in zip(have, sizes)])
    else:
        counts = b.op("SELECT_V2", b.op("EQUAL", b.vector(have), 1), b.vector(sizes), 1)
    tiled = ranks.carried(b, "TILE", lambda x: b.op("TILE", b.reshape(x, have), counts), x)
    tiled = fitted(b, tiled, [m if n != 1 else None for m, n in zip(b.shape(tiled), have)], sizes, "the input")
    return b.op("RESHAPE", tiled, b.vector(sizes))


@rule("BroadcastTo")
def broadcast_to(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    return broadcast(b, x, vector_of(b, shape, "the shape"))


def _aligned(b: Builder, s0: Tensor, s1: Tensor) -> list[list[Size]]:
    """Two shapes, with ones in front to make them equally long."""
    b.require_rank(1, s0, s1)
    shapes = [entries(b, s, "a shape") for s in (s0, s1)]
    shapes = [[1] * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes]
    first, second = ([None if size == 1 else size for size in shape] for shape in shapes)
    require_equal(first, second, "a shape")
    return shapes


def _clashes(b: Builder, first: Tensor, second: Tensor) -> Tensor:
    """Where two shapes of one length do not broadcast."""
    neither_is_one = b.op("LOGICAL_AND", b.op("NOT_EQUAL", first, 1), b.op("NOT_EQUAL", second, 1))
    return b.op("LOGICAL_AND", neither_is_one, b.op("NOT_EQUAL", first, second))


@rule("BroadcastArgs")
def broadcast_args(b: Builder, s0: Tensor, s1: Tensor) -> Tensor:
    if s0.is_static and s1.is_static:
        shapes = _aligned(b, s0, s1)
        if all(m in (1, n) or n == 1 for m, n in zip(*shapes)):
            return b.cast(b.vector([n if m == 1 else m for m, n in zip(*shapes)]), s0.dtype)
    lengths = [b.shape(s, 1)[0] for s in (s0, s1)]
    rank, one = b.calc("MAXIMUM", *lengths), b.constant(1, s0.dtype)
    s0, s1 = (ranks.pad(b, s, {0: (b.calc("SUB", rank, n), 0)}, one) for s, n in zip((s0, s1), lengths))
    # The builtin BROADCAST_ARGS aborts on shapes that clash.
    return checked(b, b.op("SELECT_V2", b.op("EQUAL", s0, 1), s1, s0), _clashes(b, s0, s1), _NO_BROADCAST)


@rule("BroadcastGradientArgs")
def broadcast_gradient_args(b: Builder, s0: Tensor, s1: Tensor) -> list[Tensor]:
    """Each side's axes of size 1, or none at all if the shapes are equal."""
    if not (s0.is_static and s1.is_static):
        raise Declined("the rank of a shape is unknown; --shape would fix it")
    shapes = _aligned(b, s0, s1)
    if s0.shape == s1.shape and shapes[0] == shapes[1]:
        return [b.constant([], s0.dtype)] * 2
    differ = s0.shape != s1.shape or any(is_known(m) and is_known(n) and m != n for m, n in zip(*shapes))

    clashes = _clashes(b, *map(b.vector, shapes)) if _is_given(b, s0) or _is_given(b, s1) else b.constant(False)

    def axes(shape: list[Size]) -> Tensor:
        if all(map(is_known, shape)) and (differ or 1 not in shape):
            return b.constant([axis for axis, size in enumerate(shape) if size == 1], s0.dtype)
        is_one = b.op("EQUAL", checked(b, b.vector(shape), clashes, _NO_BROADCAST), 1)
        if not differ:
            is_one = b.op("LOGICAL_AND", is_one, b.reduce("REDUCE_ANY", b.op("NOT_EQUAL", s0, s1), [0]))
        return b.cast(b.squeeze(b.op("WHERE", is_one), 1), s0.dtype)

    return [axes(shape) for shape in shapes]


def filled(b: Builder, shape: Any, value: Tensor) -> Tensor:
    return ranks.carried(b, "FILL", lambda value: b.fill(shape, value, value.dtype), b.reshape(value, []))


def scalar(b: Builder, number: int, dtype: str) -> Tensor:
    if dtype in ("variant", "resource", "bfloat16") or (dtype == "string" and number):
        raise Declined(f"builtins cannot make a {dtype} tensor")
    return b.constant(b"" if dtype == "string" else number, dtype)


@rule("Fill")
def fill(b: Builder, dims: Tensor, value: Tensor) -> Tensor:
    if value.shape != (1,):
        b.require_rank(0, value)
    return filled(b, _as_vector(b, dims), value)


@rule("Empty", ignores=("init",))
def empty(b: Builder, shape: Tensor, *, dtype: DType) -> Tensor:
    b.require_rank(1, shape)
    return filled(b, shape, scalar(b, 0, str(dtype)))


@rule("ZerosLike", "OnesLike")
def filled_like(b: Builder, x: Tensor, *, op: str) -> Tensor:
    value = scalar(b, int(op == "OnesLike"), x.dtype)
    return filled(b, b.shape_vector(x), value)


@rule("OneHot")
def one_hot(b: Builder, indices: Tensor, depth: Tensor, on_value: Tensor, off_value: Tensor, *, axis: int) -> Tensor:
    if not -1 <= axis <= b.rank(indices):
        raise Declined(f"axis {axis} is out of range")
    b.require_rank(0, depth, on_value, off_value)
    ids = as_int32(b, indices)  # The builtin drops the upper half of an int64.
    return ranks.carried(b, "ONE_HOT", lambda *v: b.op("ONE_HOT", ids, depth, *v, axis=axis), on_value, off_value)


@rule("DataFormatDimMap")
def data_format_dim_map(b: Builder, x: Tensor, *, src_format: str, dst_format: str) -> Tensor:
    axes = np.arange(len(src_format), dtype=x.dtype)
    table = kernels.data_format_dim_map(axes, src_format=src_format, dst_format=dst_format)
    return b.gather(b.constant(table), b.op("FLOOR_MOD", x, len(table)))


@rule("DataFormatVecPermute")
def data_format_vec_permute(b: Builder, x: Tensor, *, src_format: str, dst_format: str) -> Tensor:
    length, *pair = b.shape(x, min_rank=1)
    if pair:
        x = fitted(b, x, pair, [2], "a pair")
    rows = np.arange(b.static(length, "its length"))
    return b.gather(x, kernels.data_format_vec_permute(rows, src_format=src_format, dst_format=dst_format))
