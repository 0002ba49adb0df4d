"""Substitutes for builtins that compute."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.lowering.platforms import versions
from flexdelegate.lowering.platforms.generic import redone
from flexdelegate.lowering.registry import through_rules
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.terms import Term, require_dtype
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import broadcast, is_known
from subgraphs import Operator, Tensor, schema

stands_in = Peepholes()

_ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH"}
_COMBINED = {"SUM": "ADD", "PROD": "MUL", "MAX": "MAXIMUM", "MIN": "MINIMUM"}
_MOST_COMPARISONS = 1 << 22
_ATAN = [(-1) ** k / (2 * k + 1) for k in range(8, -1, -1)]
"""Taylor's series of atan(t) / t in t², which is enough for t up to tan(π/8)."""


def _terms(b: Builder, op: Operator) -> list[Term]:
    return [Term(b, x) for x in op.inputs]


def _is_int32(op: Operator) -> bool:
    return versions.operand_of(op).dtype == "int32"


@stands_in("TRANSPOSE_CONV", "ADD", "SUB", "MUL")
def activation_apart(b: Builder, op: Operator) -> Tensor | None:
    if not (name := _ACTIVATIONS.get(op.options.get("fusedActivationFunction", 0))):
        return None
    [y] = redone(b, op, op.inputs, fusedActivationFunction=0)
    if y.dtype == "float32":
        return b.op(name, y)
    low, high = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}[name]
    return b.op("MAXIMUM", y if high is None else b.op("MINIMUM", y, high), low)


@stands_in("RELU_0_TO_1", "RELU_N1_TO_1")
def clipped(b: Builder, op: Operator) -> Tensor:
    return b.op("MINIMUM", b.op("MAXIMUM", op.inputs[0], 0.0 if op.name == "RELU_0_TO_1" else -1.0), 1.0)


@stands_in("GELU")
def gelu(b: Builder, op: Operator) -> Tensor:
    [x] = _terms(b, op)
    if op.options.get("approximate"):
        return (x * (((x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi)).op("TANH") * 0.5 + 0.5)).tensor
    return (x * (Term(b, through_rules(b, "Erf", [(x * math.sqrt(0.5)).tensor])) * 0.5 + 0.5)).tensor


@stands_in("SIGN")
def sign(b: Builder, op: Operator) -> Tensor:
    [x] = _terms(b, op)
    return ((x > 0).cast(x.tensor.dtype) - (x < 0).cast(x.tensor.dtype)).tensor


@stands_in("NEG", "ABS", "ADD_N", "FLOOR_DIV", "FLOOR_MOD")
def in_plain_integers(b: Builder, op: Operator) -> Tensor | None:
    x, *others = _terms(b, op)
    if not _is_int32(op):
        return None
    if op.name in ("NEG", "ABS"):
        return (0 - x if op.name == "NEG" else x.op("MAXIMUM", 0 - x)).tensor
    if op.name == "ADD_N":
        return sum(others, x).tensor
    [y] = others
    rest = x - x / y * y
    overshoots = (rest.op("NOT_EQUAL", 0) & (rest < 0).op("NOT_EQUAL", y < 0)).cast("int32")
    return (x / y - overshoots if op.name == "FLOOR_DIV" else rest + overshoots * y).tensor


@stands_in("SELECT_V2")
def select_by_arithmetic(b: Builder, op: Operator) -> Tensor | None:
    """An int32 difference that wraps around wraps back."""
    flags, x, y = _terms(b, op)
    if b.rank(op.outputs[0]) > 4:
        return None
    if x.tensor.dtype == "bool":
        return ((flags & x) | (flags.op("LOGICAL_NOT") & y)).tensor
    return (flags.cast("int32") * (x - y) + y).tensor if _is_int32(op) else None


@stands_in("POW")
def power(b: Builder, op: Operator) -> Tensor:
    x, y = _terms(b, op)
    exponent, shape = b.value(y.tensor), b.shape(op.outputs[0])
    if exponent is not None and exponent.size and (exponent == (n := exponent.flat[0])).all() and n in range(1, 9):
        return b.broadcast_to(reduce(Term.__mul__, [x] * int(n)).tensor, shape)
    require_dtype(x.tensor, "float32")
    size = (y * abs(x).op("LOG")).op("EXP").keeping_nan(x, y)
    is_whole, is_odd = y.equals(y.op("FLOOR")), y.op("FLOOR_MOD", 2).equals(1)
    negative = is_whole.choose(is_odd.choose(-size, size), math.nan)
    return (y.equals(0) | x.equals(1)).choose(1, (x < 0).choose(negative, size)).tensor


@stands_in("ATAN2")
def angle(b: Builder, op: Operator) -> Tensor:
    y, x = _terms(b, op)
    require_dtype(x.tensor, "float32")
    long, short = abs(x).op("MAXIMUM", abs(y)), abs(x).op("MINIMUM", abs(y))
    slope = long.equals(short).choose((long > 0).cast("float32"), short / long.equals(0).choose(1, long))
    is_steep = slope > math.tan(math.pi / 8)
    t = is_steep.choose((slope - 1) / (slope + 1), slope)
    turn = (t * t).polynomial(_ATAN) * t + is_steep.cast("float32") * (math.pi / 4)
    turn = (abs(y) > abs(x)).choose(math.pi / 2 - turn, turn)
    turn = _is_negative(x).choose(math.pi - turn, turn)
    return _is_negative(y).choose(-turn, turn).keeping_nan(x, y).tensor


def _is_negative(x: Term) -> Term:
    """-0 too."""
    return (x < 0) | (1 / x < 0)


@stands_in("BUCKETIZE")
def bucketize(b: Builder, op: Operator) -> Tensor:
    x, edges = op.inputs[0], np.array(op.options["boundaries"], np.float32)
    is_below = b.op("LESS", b.reshape(b.cast(x, "float32"), [-1, 1]), edges)
    return b.reshape(b.op("SUB", len(edges), b.reduce("SUM", b.cast(is_below, "int32"), [1])), b.shape(x))


@stands_in("REDUCE_ANY")
def not_all_not(b: Builder, op: Operator) -> Tensor:
    return b.op("LOGICAL_NOT", b.op("REDUCE_ALL", b.op("LOGICAL_NOT", op.inputs[0]), op.inputs[1], **op.options))


@stands_in("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
def reduce_by_halves(b: Builder, op: Operator) -> Tensor | None:
    x, axes = op.inputs[0], {axis % max(b.rank(op.inputs[0]), 1) for axis in b.known(op.inputs[1], "the axes").flat}
    if x.dtype != "int32" and op.name != "REDUCE_PROD":
        return None
    if op.name == "SUM" and (cast := b.producer(x, "CAST")) and cast.inputs[0].dtype == "bool":
        return b.cast(b.op("SUM", b.cast(cast.inputs[0], "float32"), op.inputs[1], **op.options), "int32")
    name, total = _COMBINED.get(op.name.removeprefix("REDUCE_"), "ADD"), 1
    for axis in sorted(axes) if b.rank(x) else ():
        total *= (size := b.static(b.shape(x)[axis], "an axis"))
        while size > 1:
            half, odd = divmod(size, 2)
            pairs = b.op(name, *(ranks.narrow(b, x, {axis: (start, half)}) for start in (0, half)))
            x, size = b.concat([pairs, ranks.narrow(b, x, {axis: (size - 1, 1)})][: 1 + odd], axis), half + odd
    return b.reshape(b.op("DIV", x, total) if op.name == "MEAN" else x, b.shape(op.outputs[0]))


@stands_in("CUMSUM")
def cumulative_sum_by_shifts(b: Builder, op: Operator) -> Tensor | None:
    x, axis = op.inputs[0], b.known(op.inputs[1], "the axis").item() % b.rank(op.inputs[0])
    size = b.static(b.shape(x)[axis], "the axis")
    for reach in (1 << power for power in range((size - 1).bit_length())):
        start, margin = (reach, (0, reach)) if op.options.get("reverse") else (0, (reach, 0))
        x = b.op("ADD", x, ranks.pad(b, ranks.narrow(b, x, {axis: (start, size - reach)}), {axis: margin}))
    return (b.op("SUB", x, op.inputs[0]) if op.options.get("exclusive") else x) if _is_int32(op) else None


@stands_in("ARG_MAX", "ARG_MIN")
def first_extreme(b: Builder, op: Operator) -> Tensor | None:
    x, axis = op.inputs
    if x.dtype == "float32":
        return None
    if x.dtype == "int32":  # float32 could not tell large ones apart.
        extreme = b.op(op.name.replace("ARG", "REDUCE"), x, b.reshape(axis, [1]), keepDims=True)
        return b.op("ARG_MAX", b.cast(b.op("EQUAL", x, extreme), "float32"), axis, **op.options)
    return b.op(op.name, b.cast(x, "float32"), axis, **op.options)


@stands_in("TOPK_V2")
def best_one_by_one(b: Builder, op: Operator) -> list[Tensor]:
    x, count = op.inputs[0], b.static(b.size(op.inputs[1]), "k")
    require_dtype(x, "float32")
    if count > 32:
        raise Declined("it asks for too many")
    last, places = b.rank(x) - 1, b.arange(b.shape(x)[-1])
    is_left, values, indices = b.constant(np.ones(x.initial_shape, bool)), [], []
    for _ in range(count):
        values.append(b.reduce("REDUCE_MAX", b.op("SELECT_V2", is_left, x, -math.inf), [last], keep=True))
        is_best = b.op("LOGICAL_AND", is_left, b.op("GREATER_EQUAL", x, values[-1]))
        indices.append(
            b.expand(b.op("ARG_MAX", b.cast(is_best, "float32"), last, outputType=schema.TYPE_NUMBERS["int32"]), last)
        )
        is_left = b.op("LOGICAL_AND", is_left, b.op("NOT_EQUAL", places, indices[-1]))
    return [b.concat(values, last), b.concat(indices, last)]


def _by_segment(b: Builder, kind: str, rows: Tensor, ids: Tensor, count: Size) -> Tensor:
    """Every row is compared with every segment. `rows` is a matrix."""
    if not 0 < math.prod(size for size in (count, *b.shape(rows)) if is_known(size)) <= _MOST_COMPARISONS:
        raise Declined("there are no rows, or too many to compare with every segment")
    extremes = np.finfo(np.float32) if rows.dtype == "float32" else np.iinfo(np.int32)
    neutral = b.constant({"SUM": 0, "PROD": 1, "MAX": extremes.min, "MIN": extremes.max}[kind], rows.dtype)
    is_member = b.expand(b.op("EQUAL", b.expand(b.arange(count), 1), ids), 2)
    return b.reduce("SUM" if kind == "SUM" else f"REDUCE_{kind}", b.op("SELECT_V2", is_member, rows, neutral), [1])


@stands_in(*(f"UNSORTED_SEGMENT_{kind}" for kind in _COMBINED))
def segments(b: Builder, op: Operator) -> Tensor:
    x, ids, count = op.inputs[0], op.inputs[1], b.size(op.inputs[2])
    kind, rows, flat = op.name.rpartition("_")[2], ranks.merged(b, x, b.rank(ids)), ranks.merged(b, ids)
    if kind == "SUM":  # A negative id goes to a row of its own, in front.
        places, shape = (
            b.expand(b.op("MAXIMUM", b.op("ADD", flat, 1), 0), 1),
            [b.calc("ADD", count, 1), b.shape(rows)[1]],
        )
        result = b.narrow(b.op("SCATTER_ND", places, rows, b.vector(shape)), 0, 1, count)
    else:
        result = _by_segment(b, kind, rows, flat, count)
    return b.reshape(result, [count, *b.shape(x)[b.rank(ids) :]])


@stands_in("SCATTER_ND")
def scatter_by_comparing(b: Builder, op: Operator) -> Tensor:
    indices, updates, _ = op.inputs
    if updates.dtype == "bool":
        return b.cast(b.op("SCATTER_ND", indices, b.cast(updates, "int32"), op.inputs[2]), "bool")
    shape, depth = b.all_static(b.shape(op.outputs[0]), "its result"), b.static(b.shape(indices)[-1], "its indices")
    strides = [math.prod(shape[axis + 1 : depth]) for axis in range(depth)]
    ids = b.reduce("SUM", b.op("MUL", b.reshape(indices, [-1, depth]), strides), [1])
    rows = ranks.merged(b, updates, b.rank(indices) - 1)
    return b.reshape(_by_segment(b, "SUM", rows, ids, math.prod(shape[:depth])), shape)


@stands_in("CONV_2D")
def a_convolution_for_each_group(b: Builder, op: Operator) -> Tensor | None:
    x, weights, bias = op.inputs
    depth = b.static(b.shape(weights)[3], "the filter's depth")
    groups = b.static(b.shape(x, 4)[3], "the number of channels") // depth
    if groups < 2:
        return None
    width = b.static(b.shape(weights)[0], "the number of filters") // groups
    parts = [
        (
            b.narrow(x, 3, i * depth, depth),
            b.narrow(weights, 0, i * width, width),
            bias and b.narrow(bias, 0, i * width, width),
        )
        for i in range(groups)
    ]
    return b.concat([b.op("CONV_2D", *part, **op.options) for part in parts], 3)


@stands_in("BATCH_MATMUL")
def product_with_one_batch_axis(b: Builder, op: Operator) -> Tensor | None:
    shape = b.shape(op.outputs[0])
    if len(shape) < 5:
        return None
    batch = broadcast(*(b.shape(x)[:-2] for x in op.inputs))
    stacks = [b.broadcast_to(x, [*batch, *b.shape(x)[-2:]]) for x in op.inputs]
    flat = [ranks.merged(b, x, len(batch), len(batch) + 1) for x in stacks]
    return b.reshape(b.op("BATCH_MATMUL", *flat, **op.options), shape)
