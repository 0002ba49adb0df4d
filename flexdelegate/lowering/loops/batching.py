"""Moving the part of a loop body that depends only on the trip's inputs in front of it, for many trips at once."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.build.tracer import Scope
from flexdelegate.lowering.build.values import is_quantized
from flexdelegate.lowering.builtins.table import BROADCASTING, REDUCTIONS, UNARY
from flexdelegate.lowering.loops.counters import EACH_ROW, Walk
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Subgraph, Tensor

# `benchmarks/thresholds.py` times these beside other values.
# A trip that has this much to do keeps the vector units busy by itself, and all trips at once would not fit the cache.
_MOST_ELEMENTS_A_TRIP = 8192
_MOST_ELEMENTS_AT_ONCE = 1 << 20
_MOST_SMALL_WEIGHTS = 8192


class Chunk(NamedTuple):
    numbers: Tensor
    """Of some trips that do take place, as a vector of fixed length."""


def hoist_sequences(
    b: Builder, body: Subgraph, walks: dict[Tensor, Walk], trips: Size | Chunk, scope: Scope
) -> dict[Tensor, Tensor]:
    """For each tensor of the body that can be computed ahead, its values for a chunk or for all trips, stacked."""
    local = {*body.inputs, *(x for op in body.ops for x in op.outputs)}
    found: dict[Tensor, Tensor] = {}
    weights: dict[Tensor, Operator] = {}

    def outer(x: Tensor | None) -> Tensor | None:
        return b.op("DEQUANTIZE", scope[weights[x].inputs[0]]) if x in weights else scope[x]

    for op in body.ops:
        if len(op.outputs) != 1 or op.outputs[0].shape is None or is_quantized(op.outputs[0]):
            continue
        if op.name == "DEQUANTIZE" and op.inputs[0].data is not None:
            weights[op.outputs[0]] = op
            local.discard(op.outputs[0])
        elif not b.target.supports("GATHER", op.outputs[0].dtype, len(op.outputs[0].shape) + 1):
            continue
        elif (read := _row_read(b, op)) and read[1] in walks and op.inputs[0] not in local:
            with suppress(Declined):
                found[op.outputs[0]] = _rows_read(b, op, outer(op.inputs[0]), read[0], walks[read[1]], trips)
        elif any(x in found for x in op.inputs) and all(x in found or x not in local for x in op.inputs):
            with suppress(Declined):
                found[op.outputs[0]] = _batched(b, op, [found.get(x) or outer(x) for x in op.inputs], found)
    return found


def _row_read(b: Builder, op: Operator) -> tuple[int, Tensor] | None:
    """The axis and the index, if the op takes one whole entry along one axis, as `x[:, i]` does."""
    if op.name == "GATHER" and not op.options.get("batchDims", 0):
        return op.options.get("axis", 0), op.inputs[1]
    if (
        op.name != "STRIDED_SLICE"
        or op.options.get("ellipsisMask", 0)
        or op.options.get("newAxisMask", 0)
        or op.options.get("offset", 0)
    ):
        return None
    begin, strides, shrunk = (
        b.producer(op.inputs[1], "PACK"),
        b.value(op.inputs[3]),
        op.options.get("shrinkAxisMask", 0),
    )
    if not begin or strides is None or (strides != 1).any() or shrunk.bit_count() != 1:
        return None
    others = ((1 << len(strides)) - 1) ^ shrunk
    if op.options.get("beginMask", 0) != others or op.options.get("endMask", 0) != others:
        return None
    return shrunk.bit_length() - 1, begin.inputs[shrunk.bit_length() - 1]


def _rows_read(b: Builder, op: Operator, whole: Tensor | None, axis: int, walk: Walk, trips: Size | Chunk) -> Tensor:
    """The entries that the trips read, stacked."""
    assert whole is not None
    shape = b.shape(whole)
    if not -len(shape) <= axis < len(shape):
        raise Declined("there is no such axis")
    axis %= len(shape)
    if isinstance(trips, Chunk) or walk != EACH_ROW or shape[axis] != trips:
        if _known_elements(op.outputs[0]) > _MOST_ELEMENTS_A_TRIP:
            raise Declined("it is large")
        whole = _picked(b, op, whole, axis, walk, trips)
    return b.transpose(whole, [axis, *range(axis), *range(axis + 1, len(shape))]) if axis else whole


def _picked(b: Builder, op: Operator, whole: Tensor, axis: int, walk: Walk, trips: Size | Chunk) -> Tensor:
    if isinstance(trips, Chunk):
        if op.name != "GATHER" and (b.static(walk.start, "the first row") < 0 or walk.step < 0):
            raise Declined("it may count from the end")
        return b.gather(whole, b.op("ADD", b.op("MUL", trips.numbers, walk.step), b.size(walk.start)), axis)
    # Unless the trips are known there may be none, and some builtins abort the process on an empty tensor.
    start, count = (b.static(n, "the rows that are read") for n in (walk.start, trips))
    ends, size = (start, start + walk.step * (count - 1)), b.shape(whole)[axis]
    if not count or min(ends) < 0 or (is_known(size) and max(ends) >= size):
        raise Declined("it reads past the ends")
    if walk.step == 1 and is_known(size):
        return b.narrow(whole, axis, start, count)
    return b.gather(whole, start + walk.step * np.arange(count), axis)


def outgrows_the_data(sequences: dict[Tensor, Tensor], written: list[Tensor]) -> bool:
    """Whether all trips at once could take much more memory than the rows that the loop reads and writes anyway."""
    if all(x.is_static and _known_elements(x) <= _MOST_ELEMENTS_AT_ONCE for x in sequences.values()):
        return False
    read = [x for x in sequences if x.producer and x.producer.name in ("GATHER", "STRIDED_SLICE")]
    return max(map(_known_elements, sequences)) > sum(map(_known_elements, read + written))


def has_small_weights(sequences: dict[Tensor, Tensor]) -> bool:
    """Weights that stay in the first cache cost a trip less to apply than a chunk's results cost to store and fetch."""
    layers = [x.producer for x in sequences if x.producer and x.producer.name in ("FULLY_CONNECTED", "BATCH_MATMUL")]
    return sum(_known_elements(op.inputs[1]) for op in layers) <= _MOST_SMALL_WEIGHTS


def _known_elements(tensor: Tensor) -> int:
    return math.prod(filter(is_known, tensor.shape or ()))


def _batched(b: Builder, op: Operator, inputs: list[Tensor | None], found: dict[Tensor, Tensor]) -> Tensor:
    x, rank = inputs[0], b.rank(op.outputs[0])
    assert x is not None
    if _known_elements(op.outputs[0]) > _MOST_ELEMENTS_A_TRIP:
        raise Declined("it is large")
    stacked = [source in found for source in op.inputs]
    if op.name in UNARY or op.name in BROADCASTING:
        if any(is_stacked and b.rank(source) != rank for source, is_stacked in zip(op.inputs, stacked)):
            raise Declined("an operand has a lower rank")
        if op.name in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "POW") and x.dtype != "float32":
            raise Declined("it can fail on its values")
        return b.op(op.name, *inputs, dtype=op.outputs[0].dtype, **op.options)
    if any(stacked[1:]):
        raise Declined("only the first operand may vary")
    shape = b.shape(x)
    if op.name == "FULLY_CONNECTED" and (op.options.get("keepNumDims", 0) or len(shape) == 3):
        if shape[-1] != b.shape(op.inputs[1])[1]:
            raise Declined("it reshapes its input")
        return _copied(b, op, inputs, keepNumDims=True)
    if op.name == "RESHAPE" and all(map(is_known, b.shape(op.outputs[0]))):
        return b.reshape(x, [shape[0], *b.shape(op.outputs[0])])
    if op.name in REDUCTIONS and (axes := b.known(op.inputs[1], "the axes")).size and len(shape) > 1:
        if not all(is_known(dim) and dim for dim in shape[1:]) or abs(axes + 0.5).max() > len(shape) - 1:
            raise Declined("it may reduce over nothing, or over an axis that is not there")
        return b.reduce(op.name, x, (axes.ravel() % (len(shape) - 1) + 1).tolist(), op.options.get("keepDims", 0))
    if op.name == "BATCH_MATMUL" and inputs[1] and b.rank(inputs[1]) == 2 and not op.options.get("adjX", 0):
        # XNNPACK fails on an empty BATCH_MATMUL, which a loop of no trips would give it.
        matrix = b.known(inputs[1], "the matrix")
        return b.op("FULLY_CONNECTED", x, matrix if op.options.get("adjY", 0) else matrix.T, None, keepNumDims=True)
    raise Declined("it is not known to work row by row")


def _copied(b: Builder, op: Operator, inputs: list[Tensor | None], **options: bool) -> Tensor:
    version = max(op.version, 5 if options else 1)  # The version that brought FULLY_CONNECTED's keepNumDims.
    copy = Operator(op.name, inputs, [], op.options | options, version=version)
    return b.emit(copy, dtypes=[op.outputs[0].dtype])[0]
