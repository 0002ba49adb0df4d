"""One layer on joined inputs, for a recurrent cell that adds a narrow input's product to its state's."""

from __future__ import annotations

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.peepholes.fusion import redone, sole
from flexdelegate.lowering.peepholes.groups import Peepholes
from subgraphs import Operator, Tensor

simplifies = Peepholes()


@simplifies("ADD")
def sum_of_two_layers(b: Builder, op: Operator) -> Tensor | None:
    """It copies the inputs in place of storing and adding two wider results. A draft's products may yet be hoisted."""
    first, second = (sole(b, x, "FULLY_CONNECTED") for x in op.inputs)
    if b.facts.is_draft or not b.in_loop or not first or not second or first is second:
        return None
    layers = first, second
    weights = [b.known(layer.inputs[1], "the weights") for layer in layers]
    shapes = [b.shape(layer.inputs[0]) for layer in layers]
    if any(len(shape) != 2 or shape[1] != w.shape[1] or w.dtype != np.float32 for shape, w in zip(shapes, weights)):
        return None
    if op.inputs[0].shape != op.inputs[1].shape or shapes[0][1] + shapes[1][1] > len(weights[0]):
        return None
    biases = [b.known(layer.inputs[2], "the bias") for layer in layers if any(layer.inputs[2:])]
    key = first.inputs[1], second.inputs[1]  # A body that is repeated must not repeat its weights.
    if key not in b.facts.constants:
        b.facts.constants[key] = b.constant(np.concatenate(weights, 1))
    inputs = [b.concat([layer.inputs[0] for layer in layers], 1), b.facts.constants[key]]
    activation = op.options.get("fusedActivationFunction", 0)
    return redone(b, first, [*inputs, b.constant(sum(biases)) if biases else None], fusedActivationFunction=activation)
