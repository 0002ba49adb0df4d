"""Exact rewrites of builtins that GPU delegates refuse, for files with fixed shapes.

A result of high rank is made by a last RESHAPE, which merges with the reshape of whatever reads it.
"""

from __future__ import annotations

import math
from itertools import groupby
from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.values import is_quantized
from flexdelegate.lowering.builtins.inference import inferred
from flexdelegate.lowering.builtins.shapes import permutation, require
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.lowering.target import Declined
from subgraphs import Operator, Tensor

simplifies = Peepholes()

_MAX_RANK = 4


def _fixed_shape(b: Builder, op: Operator) -> tuple[int, ...]:
    """The result's shape. A draft is left alone, since its loops have yet to be recognized."""
    tensors = [x for x in (*op.inputs, *op.outputs) if x is not None]
    if b.facts.is_draft or not all(x.is_static and 0 not in b.shape(x) for x in tensors):
        raise Declined("only a graph of fixed shapes is made ready for a GPU")
    require(inferred(b, op) == op.outputs[0].shape)
    return op.outputs[0].initial_shape


def _floats(b: Builder, x: Tensor | None) -> Any:
    """A constant's values, also where they are stored as float16; or None."""
    widened = b.producer(x, "DEQUANTIZE")
    value = b.value(widened.inputs[0] if widened else x)
    return value.astype(np.float32) if value is not None and value.dtype.kind == "f" else None


@simplifies("DEQUANTIZE")
def widen_a_scalar(b: Builder, op: Operator) -> Tensor | None:
    """A float16 model stores even the zero of an initial state so. Once that is a constant, what it fills folds."""
    value = _floats(b, op.inputs[0]) if _fixed_shape(b, op) == () else None
    return None if value is None else b.constant(value, op.outputs[0].dtype)


@simplifies("FULLY_CONNECTED")
def layer_on_a_constant(b: Builder, op: Operator) -> Tensor | None:
    """The first step of an unrolled recurrent layer, whose state is constant."""
    shape = _fixed_shape(b, op)
    x, weights, bias = [*op.inputs, None][:3]
    rows, offset = _floats(b, x), np.float32(0) if bias is None else _floats(b, bias)
    if rows is None or offset is None or op.options.get("fusedActivationFunction") or op.options.get("weightsFormat"):
        return None
    require(offset.shape in ((), shape[-1:]) and rows.size == math.prod(shape[:-1]) * b.shape(op.inputs[1])[1])
    if (matrix := _floats(b, weights)) is not None:
        with np.errstate(all="ignore"):
            product = (rows.reshape(-1, matrix.shape[1]).astype(np.float64) @ matrix.T).reshape(shape)
    elif is_quantized(weights) and not rows.any():
        product = np.zeros(shape)
    else:
        return None
    return b.constant(product + offset, op.outputs[0].dtype)


@simplifies("GATHER")
def gather_by_a_vector(b: Builder, op: Operator) -> Tensor | None:
    shape, (x, indices) = _fixed_shape(b, op), op.inputs
    if b.rank(indices) == 1 or op.options.get("batchDims") or is_quantized(x) or x.dtype == "string":
        return None
    axis = op.options.get("axis", 0)
    if not b.rank(indices) and (index := b.value(indices)) is not None:
        is_inside = 0 <= index < x.initial_shape[axis]
        return b.reshape(b.narrow(x, axis, int(index), 1), shape) if is_inside else None
    return b.reshape(b.gather(x, b.reshape(indices, [math.prod(indices.initial_shape)]), axis), shape)


@simplifies("TRANSPOSE")
def transpose_in_steps(b: Builder, op: Operator) -> Tensor | None:
    """Each step brings a run of axes forward, which takes four dimensions: before, passed, moved and after."""
    shape, x = _fixed_shape(b, op), op.inputs[0]
    if len(shape) <= _MAX_RANK:
        return None
    sizes = x.initial_shape
    wanted = [axis for axis in permutation(b, op.inputs[1], len(shape)) if sizes[axis] > 1]
    axes = sorted(wanted)
    for place, axis in enumerate(wanted):
        start = end = axes.index(axis)
        while end < len(axes) and axes[end] == wanted[place + end - start]:
            end += 1
        if start > place:
            blocks = axes[:place], axes[place:start], axes[start:end], axes[end:]
            x = b.transpose(b.reshape(x, [math.prod(sizes[i] for i in block) for block in blocks]), [0, 2, 1, 3])
            axes = blocks[0] + blocks[2] + blocks[1] + blocks[3]
    return b.reshape(x, shape)


@simplifies("SLICE")
def slice_an_axis_at_a_time(b: Builder, op: Operator) -> Tensor | None:
    shape, x = _fixed_shape(b, op), op.inputs[0]
    if len(shape) <= _MAX_RANK:
        return None
    sizes = x.initial_shape
    for axis, start in enumerate(b.known(op.inputs[1], "the start").tolist()):
        if not 0 <= start <= sizes[axis] - shape[axis]:
            return None
        if shape[axis] < sizes[axis]:
            around = [1, math.prod(shape[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])]
            x = b.narrow(b.reshape(x, around), 2, start, shape[axis])
    return b.reshape(x, shape)


@simplifies("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM")
def merge_axes_that_broadcast_alike(b: Builder, op: Operator) -> Tensor | None:
    shape = _fixed_shape(b, op)
    if len(shape) <= _MAX_RANK or any(map(is_quantized, op.inputs)):
        return None
    padded = [(1,) * (len(shape) - b.rank(x)) + x.initial_shape for x in op.inputs]
    pairs = [pair for pair in zip(*padded) if pair != (1, 1)]
    runs = [list(run) for _, run in groupby(pairs, key=lambda pair: [size == 1 for size in pair])]
    if len(runs) > _MAX_RANK:
        return None
    # With fewer than four dimensions, LiteRT's accelerator broadcasts a constant along the wrong axis.
    runs = [[]] * (_MAX_RANK - len(runs)) + runs
    operands = [b.reshape(x, [math.prod(pair[i] for pair in run) for run in runs]) for i, x in enumerate(op.inputs)]
    return b.reshape(b.op(op.name, *operands, **op.options), shape)
