"""Equivalents for builtins that XNNPACK and GPUs do not take, each of which would split the graph's partition."""

from __future__ import annotations

import itertools

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.values import is_quantized
from flexdelegate.lowering.builtins.inference import inferred
from flexdelegate.lowering.peepholes.groups import Peepholes
from subgraphs import Operator, Tensor

simplifies = Peepholes()


def _applies(b: Builder, x: Tensor, op: Operator) -> bool:
    wanted = b.target.costs.keeps_partitions_whole
    shapes_hold = all(y.is_static and 0 not in (y.shape or ()) for y in [x, *op.outputs])
    if not wanted or x.dtype != "float32" or not shapes_hold or is_quantized(x):
        return False
    return b.rank(op.outputs[0]) <= 5 and inferred(b, op) == op.outputs[0].shape


@simplifies("STRIDED_SLICE")
def plain_slice(b: Builder, op: Operator) -> Tensor | None:
    x, options = op.inputs[0], op.options
    if not _applies(b, x, op) or options.get("offset") or b.rank(x) > 5:
        return None
    from flexdelegate.kernels.array.slicing import strided_index

    masks = {f"{name}_mask": options.get(f"{key}Mask", 0) for name, key in _MASKS.items()}
    index = strided_index(*(b.known(y, "a bound").tolist() for y in op.inputs[1:]), **masks)
    picks = [pick for pick in index if pick is not None]
    split = picks.index(...) if ... in picks else len(picks)
    spelled_out = sum(pick is not ... for pick in picks)
    picks[split : split + 1] = [slice(None)] * (b.rank(x) - spelled_out)
    if any(type(pick) is int and not -size <= pick < size for size, pick in zip(b.shape(x), picks)):
        return None
    spans = [range(size)[pick] for size, pick in zip(b.shape(x), picks)]
    spans = [span if isinstance(span, range) else range(span, span + 1) for span in spans]
    if any(span.step != 1 and len(span) > 1 for span in spans):
        return None
    sliced = b.op("SLICE", x, [span.start for span in spans], [len(span) for span in spans])
    return b.reshape(sliced, b.shape(op.outputs[0]))


_MASKS = {"begin": "begin", "end": "end", "ellipsis": "ellipsis", "new_axis": "newAxis", "shrink_axis": "shrinkAxis"}


@simplifies("UNPACK", "SPLIT_V")
def slices_one_by_one(b: Builder, op: Operator) -> list[Tensor] | None:
    x = op.inputs[0]
    if not _applies(b, x, op) or b.rank(x) > 5:
        return None
    axis = op.options.get("axis", 0) if op.name == "UNPACK" else b.known(op.inputs[2], "the axis").item()
    counts = [1 if op.name == "UNPACK" else b.shape(y)[axis] for y in op.outputs]
    starts = itertools.accumulate(counts, initial=0)
    return [b.reshape(b.narrow(x, axis, at, n), b.shape(y)) for at, n, y in zip(starts, counts, op.outputs)]


@simplifies("PACK")
def concatenation(b: Builder, op: Operator) -> Tensor | None:
    return b.stack(op.inputs, op.options.get("axis", 0)) if _applies(b, op.inputs[0], op) else None


@simplifies("RESIZE_NEAREST_NEIGHBOR")
def repeated_pixels(b: Builder, op: Operator) -> Tensor | None:
    x = op.inputs[0]
    if not _applies(b, x, op) or op.options.get("alignCorners"):
        return None
    (batch, height, width, depth), shape = b.shape(x), b.shape(op.outputs[0])
    (down, rest_down), (across, rest_across) = divmod(shape[1], height), divmod(shape[2], width)
    # Only for a power of two is the builtin's float scale exact.
    if rest_down or rest_across or down not in (1, 2, 4, 8) or across not in (1, 2, 4, 8):
        return None
    rows = b.reshape(b.concat([x] * across, 3), [batch, height, 1, width * across * depth])
    return b.reshape(b.concat([rows] * down, 2), shape)


@simplifies("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
def broadcast_by_the_op(b: Builder, op: Operator) -> Tensor | None:
    """Converters spell out broadcasts that old runtimes could not do."""
    for i, (x, other) in enumerate([op.inputs, op.inputs[::-1]]):
        spread = b.producer(x, "BROADCAST_TO", "FILL")
        if spread and other.shape == op.outputs[0].shape is not None and x.dtype == "float32":
            operands = list(op.inputs)
            operands[i] = spread.inputs[1 if spread.name == "FILL" else 0]
            return b.op(op.name, *operands, **op.options)
    return None


@simplifies("POW")
def square(b: Builder, op: Operator) -> Tensor | None:
    x, exponent = op.inputs
    if x.dtype == "float32" and x.shape == op.outputs[0].shape is not None:
        return b.op("MUL", x, x) if (b.known(exponent, "the exponent") == 2).all() else None
    return None


@simplifies("FULLY_CONNECTED")
def constant_on_the_right(b: Builder, op: Operator) -> Tensor | None:
    """For `matrix @ vector`, converters make the vector the weights, and XNNPACK takes only constant ones."""
    matrix, rows, *bias = op.inputs
    if any(bias) or rows.data is not None or b.value(matrix) is None or not b.rank(matrix) == b.rank(rows) == 2:
        return None
    if b.shape(matrix)[1] != b.shape(rows)[1] or rows.dtype != "float32" or b.producer(rows, "DEQUANTIZE"):
        return None
    return b.transpose(b.op("FULLY_CONNECTED", rows, matrix, None, **op.options), [1, 0])


@simplifies("SELECT_V2")
def select_whole_rows(b: Builder, op: Operator) -> Tensor | None:
    """SELECT copies rows by a vector of flags, where SELECT_V2 broadcasts a mask element by element."""
    mask, x, y = op.inputs
    if spread := b.producer(mask, "TILE", "BROADCAST_TO"):
        mask = spread.inputs[0]
    shape = b.shape(op.outputs[0])
    if "SELECT" in b.target.avoids or len(shape) < 2 or not x.shape == y.shape == shape:
        return None
    if mask.shape != (shape[0], *[1] * (len(shape) - 1)) or mask.shape == shape:
        return None
    return b.op("SELECT", b.reshape(mask, shape[:1]), x, y)
