"""Removing transposes that only carry a tensor through arithmetic and back, as layer norms and attention leave them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.values import is_quantized
from flexdelegate.lowering.builtins import shapes
from flexdelegate.lowering.builtins.inference import inferred
from flexdelegate.lowering.builtins.table import UNARY
from flexdelegate.lowering.peepholes.fusion import redone, sole
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Tensor

simplifies = Peepholes()

_ELEMENTWISE = (
    *(name for name in UNARY if "QUANT" not in name),
    "ADD",
    "SUB",
    "MUL",
    "DIV",
    "SQUARED_DIFFERENCE",
)
_DEPTH = 4


def _order(b: Builder, op: Operator) -> list[int]:
    return shapes.permutation(b, op.inputs[1], b.rank(op.inputs[0]))


def _axes(b: Builder, op: Operator) -> set[int]:
    """Those that a reduction removes."""
    inferred(b, op)
    return {shapes.axis_of(axis, b.rank(op.inputs[0])) for axis in b.known(op.inputs[1], "the axes").ravel().tolist()}


def last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _for_free(b: Builder, x: Tensor, order: list[int], depth: int = _DEPTH) -> Callable[[], Tensor] | None:
    """A way to make `transpose(x, order)` that moves no data which is not moved already."""
    if x.shape is None or len(x.shape) > len(order) or is_quantized(x):
        return None
    shape = (1,) * (len(order) - len(x.shape)) + x.shape
    moved = [axis for axis in order if shape[axis] != 1]
    if (moved == sorted(moved) and sum(not is_known(dim) for dim in shape) < 2) or b.value(x) is not None:
        return lambda: b.transpose(b.reshape(x, shape), order) if x.shape else x
    if len(x.shape) < len(order):
        return None
    if inner := b.producer(x, "TRANSPOSE"):
        first = _order(b, inner)
        moved = [first[axis] for axis in order if shape[axis] != 1]
        if moved == sorted(moved) or sole(b, x, "TRANSPOSE"):
            return lambda: b.transpose(x, order)
    product = sole(b, x, "BATCH_MATMUL") if order == last_two_swapped(len(order)) else None
    if product and all(operand.dtype == "float32" and operand.data is None for operand in product.inputs):
        flags: dict[str, Any] = {"adjX": not product.options.get("adjY"), "adjY": not product.options.get("adjX")}
        return lambda: b.op("BATCH_MATMUL", *product.inputs[::-1], **flags)
    if depth and (op := sole(b, x, *_ELEMENTWISE)):
        makers = [_for_free(b, operand, order, depth - 1) for operand in op.inputs]
        if all(makers):
            return lambda: redone(b, op, [make() for make in makers if make])
    return None


@simplifies("TRANSPOSE")
def transpose_the_operands(b: Builder, op: Operator) -> Tensor | None:
    if not sole(b, op.inputs[0], "BATCH_MATMUL", *_ELEMENTWISE) or op.outputs[0].shape is None:
        return None
    order = _order(b, op)
    if [axis for axis in order if op.inputs[0].shape[axis] != 1] == [
        a for a, n in enumerate(op.inputs[0].shape) if n != 1
    ]:
        return None
    make = _for_free(b, op.inputs[0], order)
    return make() if make else None


@simplifies("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
def reduce_before_the_transpose(b: Builder, op: Operator) -> Tensor | None:
    x, shape = op.inputs[0], op.outputs[0].shape
    arithmetic = sole(b, x, *_ELEMENTWISE)
    inner = b.producer(arithmetic.inputs[0] if arithmetic else x, "TRANSPOSE")
    if not inner or shape is None or b.rank(inner.outputs[0]) != b.rank(x):
        return None
    order = _order(b, inner)
    axes = {order[axis] for axis in _axes(b, op)}
    kept = [axis for axis in order if axis not in axes and b.shape(inner.inputs[0])[axis] != 1]
    if kept != sorted(kept) or not (make := _for_free(b, x, np.argsort(order).tolist())):
        return None
    source = make()
    return b.reshape(b.reduce(op.name, source, [a for a in sorted(axes) if b.shape(source)[a] != 1], keep=True), shape)


@simplifies("BATCH_MATMUL")
def transpose_as_a_flag(b: Builder, op: Operator) -> Tensor | None:
    """XNNPACK reads the right operand either way round, but transposes the left one with an op of its own."""
    if not op.options.get("adjX") or not sole(b, op.inputs[0], "TRANSPOSE") or op.inputs[1].dtype != "float32":
        return None
    left = b.transpose(op.inputs[0], last_two_swapped(b.rank(op.inputs[0])))
    return redone(b, op, [left, op.inputs[1]], adjX=False)


@simplifies("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
def reduce_the_last_axis(b: Builder, op: Operator) -> Tensor | None:
    """XNNPACK is several times slower if axes of size 1 follow the reduced one."""
    x, shape = op.inputs[0], op.outputs[0].shape
    if shape is None or not x.is_static or b.rank(x) < 2 or b.shape(x)[-1] != 1 or x.dtype != "float32":
        return None
    axes = sorted(_axes(b, op) - {b.rank(x) - 1})
    return b.reshape(b.reduce(op.name, b.reshape(x, b.shape(x)[:-1]), axes), shape)
