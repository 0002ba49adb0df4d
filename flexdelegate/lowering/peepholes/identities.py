"""Exact rewrites of builtins, which remove ops that do nothing and make shapes known early."""

from __future__ import annotations

from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.values import is_quantized
from flexdelegate.lowering.builtins.inference import inferred
from flexdelegate.lowering.builtins.shapes import axis_of, has_shape_operand, permutation
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.ops.dims import Symbol, is_known
from subgraphs import Operator, Tensor

simplifies = Peepholes()


def _is_plain_shape(shape: tuple[Any, ...] | None) -> bool:
    """Whether a constant, with -1 for at most one size, can say the shape."""
    if shape is None:
        return False
    unknown = [dim for dim in shape if not is_known(dim)]
    return not unknown or (len(unknown) == 1 and 0 not in shape)


@simplifies("SHAPE")
def shape_from_its_sources(b: Builder, op: Operator) -> Tensor | None:
    """Reading sizes where they arise lets the tensor go unread, or stay inside an XNNPACK partition."""
    x, result = op.inputs[0], op.outputs[0]
    if x.shape is None:
        return None
    unknown = [dim for dim in x.shape if not is_known(dim)]
    if not unknown:
        return b.constant(x.shape, result.dtype)
    if all(type(d) is Symbol and d.axis is not None and d.tensor is not x and b.sees(d.tensor) for d in unknown):
        return b.cast(b.vector(x.shape), result.dtype)
    b.facts.elements[result] = np.empty(len(x.shape), object)
    b.facts.elements[result][:] = x.shape
    return None


@simplifies("RANK")
def known_rank(b: Builder, op: Operator) -> Tensor:
    return b.constant(b.rank(op.inputs[0]))


@simplifies("ZEROS_LIKE")
def zeros_without_reading(b: Builder, op: Operator) -> Tensor | None:
    x = op.inputs[0]
    return b.zeros(x.shape, x.dtype) if x.shape is not None and all(map(b.can_compute, x.shape)) else None


@simplifies("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
def one_reshape(b: Builder, op: Operator) -> Tensor | None:
    x, shape = op.inputs[0], op.outputs[0].shape
    if is_quantized(x) or x.dtype == "string":
        return None
    if shape is not None and shape == x.shape:
        return x
    if inner := b.producer(x, "RESHAPE", "EXPAND_DIMS", "SQUEEZE"):
        source = inner.inputs[0]
        if shape is not None and shape == source.shape:
            return source
        if op.name == "RESHAPE" and has_shape_operand(op.inputs):
            return b.op("RESHAPE", source, op.inputs[1])
    if (
        shape is not None
        and _is_plain_shape(shape)
        and (op.name != "RESHAPE" or (op.inputs[-1] and op.inputs[-1].producer))
    ):
        return b.reshape(x, shape)
    return None


@simplifies("TRANSPOSE")
def one_transpose(b: Builder, op: Operator) -> Tensor | None:
    x, shape = op.inputs[0], op.outputs[0].shape
    order = permutation(b, op.inputs[1], b.rank(x))
    if order == sorted(order):
        return x
    if (inner := b.producer(x, "TRANSPOSE")) and b.value(inner.inputs[1]) is not None:
        first = permutation(b, inner.inputs[1], len(order))
        return b.transpose(inner.inputs[0], [first[axis] for axis in order])
    moved = [axis for axis in order if x.shape[axis] != 1]
    return b.reshape(x, shape) if shape and moved == sorted(moved) and _is_plain_shape(shape) else None


@simplifies("SLICE", "STRIDED_SLICE", "TILE", "BROADCAST_TO", "PAD", "PADV2")
def keeps_every_element(b: Builder, op: Operator) -> Tensor | None:
    x, shape = op.inputs[0], op.outputs[0].shape
    if shape is None or x.shape is None or x.dtype == "string":
        return None
    if [dim for dim in shape if dim != 1] != [dim for dim in x.shape if dim != 1]:
        return None
    if op.name == "STRIDED_SLICE" and not _takes_all_in_order(b, op):
        return None
    if op.name != "STRIDED_SLICE" and shape != (1,) * (len(shape) - len(x.shape)) + x.shape:
        return None
    return b.reshape(x, shape) if shape == x.shape or _is_plain_shape(shape) else None


def _takes_all_in_order(b: Builder, op: Operator) -> bool:
    inferred(b, op)
    if (b.known(op.inputs[3], "the strides") < 0).any():
        return False
    # An index into an axis of size 1 must be valid, or the op's error would be lost.
    shrunk = [i for i in range(32) if op.options.get("shrinkAxisMask", 0) >> i & 1]
    begin = b.known(op.inputs[1], "the start") if shrunk else []
    return all(i < len(begin) and begin[i] in (0, -1) for i in shrunk)


@simplifies("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
def reduction_over_no_axes(b: Builder, op: Operator) -> Tensor | None:
    """Gradients are full of these, and the XNNPACK of early LiteRT fails on them."""
    return op.inputs[0] if op.inputs[1].shape == (0,) and op.inputs[1].data is not None else None


@simplifies("CAST")
def cast_to_itself(b: Builder, op: Operator) -> Tensor | None:
    return op.inputs[0] if op.inputs[0].dtype == op.outputs[0].dtype else None


@simplifies("LOGICAL_AND", "LOGICAL_OR", "MAXIMUM", "MINIMUM")
def same_operand_twice(b: Builder, op: Operator) -> Tensor | None:
    return op.inputs[0] if op.inputs[0] is op.inputs[1] else None


@simplifies("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "LOGICAL_AND", "LOGICAL_OR")
def neutral_operand(b: Builder, op: Operator) -> Tensor | None:
    if op.options.get("fusedActivationFunction") or (op.name == "FLOOR_DIV" and op.inputs[0].dtype == "float32"):
        return None
    neutral = 0 if op.name in ("ADD", "SUB", "LOGICAL_OR") else 1
    for x, other in [op.inputs] if op.name in ("SUB", "DIV", "FLOOR_DIV") else [op.inputs, op.inputs[::-1]]:
        value = b.value(other)
        keeps_shape = value is not None and (value.ndim == 0 or x.shape == op.outputs[0].shape is not None)
        if keeps_shape and (value == neutral).all():
            return x
    return None


@simplifies("GATHER")
def row_at_a_known_index(b: Builder, op: Operator) -> Tensor | None:
    """A slice, which XNNPACK and GPUs take."""
    x, indices = op.inputs
    if indices.shape != () or op.options.get("batchDims") or x.dtype != "float32" or x.data is not None:
        return None
    axis, index = axis_of(op.options.get("axis", 0), b.rank(x)), b.elements(indices)[0]
    if not is_known(index) or not 0 <= index < b.static(x.shape[axis], "the axis"):
        return None
    return b.squeeze(b.narrow(x, axis, index, 1), axis)


@simplifies("SLICE")
def part_of_a_concatenation(b: Builder, op: Operator) -> Tensor | None:
    if not (joined := b.producer(op.inputs[0], "CONCATENATION")):
        return None
    shape, begin, start = inferred(b, op), b.known(op.inputs[1], "the start").tolist(), 0
    axis = axis_of(joined.options.get("axis", 0), len(inferred(b, joined)))
    for part in joined.inputs:
        if part.shape == shape and begin[axis] == start and sum(begin) == start:
            return part
        start += b.static(b.shape(part)[axis], "a part")
    return None
