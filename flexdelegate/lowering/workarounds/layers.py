"""Layers that a runtime gets wrong, in forms that it gets right."""

from __future__ import annotations

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.values import is_quantized
from flexdelegate.lowering.builtins import shapes
from flexdelegate.lowering.builtins.inference import inferred
from flexdelegate.lowering.peepholes.fusion import redone
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.lowering.peepholes.layout import last_two_swapped
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Tensor

simplifies = Peepholes()


@simplifies("BATCH_MATMUL")
def square_of_a_transpose(b: Builder, op: Operator) -> Tensor | None:
    """LiteRT's XNNPACK folds the right operand's transpose into a flag, which spoils the left one if it is the same."""
    left, right = op.inputs
    if left is not right or op.options.get("adjY") or not b.producer(right, "TRANSPOSE"):
        return None
    return redone(b, op, [left, b.transpose(right, last_two_swapped(b.rank(right)))], adjY=True)


@simplifies("CONV_2D")
def pad_an_image_as_small_as_its_filter(b: Builder, op: Operator) -> Tensor | None:
    """Without XNNPACK, tflite-runtime writes one pixel only if the two are of a size and no padding comes first."""
    x, options = op.inputs[0], op.options
    window = b.shape(op.inputs[1])[1:3]
    if window not in ((1, 2), (2, 1), (2, 2)):
        return None
    if any(is_known(size) and size != wanted for size, wanted in zip(b.shape(x, 4)[1:3], window)):
        return None
    inferred(b, op)
    if options["padding"] != shapes.SAME or is_quantized(x):
        return None
    if options["dilationHFactor"] * options["dilationWFactor"] != 1:
        return None
    margins = [[0, 0], *([0, size - 1] for size in window), [0, 0]]
    return redone(b, op, [b.op("PAD", x, margins), *op.inputs[1:]], padding=shapes.VALID)
