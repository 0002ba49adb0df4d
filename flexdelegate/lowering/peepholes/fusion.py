"""Merging the arithmetic after a matrix product or convolution into its weights, bias and activation."""

from __future__ import annotations

from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.builtins.inference import inferred
from flexdelegate.lowering.builtins.shapes import require
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.ops.dims import product
from subgraphs import Operator, Tensor

simplifies = Peepholes()

_ACTIVATIONS = {"RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}
_CHANNEL_AXES = {"FULLY_CONNECTED": 0, "CONV_2D": 0, "DEPTHWISE_CONV_2D": 3}


def sole(b: Builder, x: Tensor, *names: str) -> Operator | None:
    """The op that made `x`, if nothing else reads `x` and the op runs as often as what is being emitted."""
    return b.producer(x, *names) if x not in b.facts.shared and b.facts.home.get(x) is b else None


def redone(b: Builder, op: Operator, inputs: list[Any], **options: Any) -> Tensor:
    """A copy of an op with other inputs. It keeps the version, which quantized weights may need."""
    copy = Operator(op.name, inputs, [], op.options | options, version=op.version)
    return b.emit(copy, dtypes=[op.outputs[0].dtype])[0]


def _per_channel(b: Builder, constant: Tensor, shape: tuple[Any, ...], channels: int) -> np.ndarray | None:
    """A constant that broadcasts to `shape`, as a vector over the last axes, which together hold `channels`."""
    if (value := b.value(constant)) is None or value.dtype != np.float32:
        return None
    require(all(size in (1, dim) for size, dim in zip(value.shape[::-1], shape[::-1])))
    for start in range(len(shape) - 1, -1, -1):
        split = start - len(shape)
        if product(shape[start:]) == channels and all(size == 1 for size in value.shape[:split]):
            return np.broadcast_to(value.reshape(value.shape[split:]), shape[start:]).ravel()
    return None


@simplifies("ADD", "MUL", *_ACTIVATIONS)
def into_the_layer(b: Builder, op: Operator) -> Tensor | None:
    """A bias, a scale or an activation, also across a reshape."""
    x, *others = op.inputs if op.inputs[0].data is None else op.inputs[::-1]
    reshape = sole(b, x, "RESHAPE")
    layer = sole(b, reshape.inputs[0] if reshape else x, *_CHANNEL_AXES)
    if not layer or x.dtype != "float32" or x.shape is None or x.shape != op.outputs[0].shape:
        return None
    source, weights, bias = [*layer.inputs, None][:3]
    if others:
        channels = b.static(inferred(b, layer)[-1], "the channel count")
        if (vector := _per_channel(b, others[0], x.shape, channels)) is None or not np.isfinite(vector).all():
            return None
        old = np.zeros(channels, np.float32) if bias is None else b.known(bias, "the bias")
        require(old.shape == (channels,))
        bias = b.constant(old + vector if op.name == "ADD" else old * vector)
        if op.name == "MUL":
            values = b.known(layer.inputs[1], "the weights")
            # Weights that other layers share would be stored twice.
            if (
                not b.target.costs.copies_weights
                or not b.worth_folding([], values.nbytes)
                or values.dtype != np.float32
            ):
                return None
            after = values.ndim - 1 - _CHANNEL_AXES[layer.name]
            weights = b.constant(values * vector.reshape(-1, *[1] * after))
    activation = _ACTIVATIONS.get(op.name) or op.options.get("fusedActivationFunction", 0)
    fused = redone(b, layer, [source, weights, bias], fusedActivationFunction=activation)
    return redone(b, reshape, [fused, *reshape.inputs[1:]]) if reshape else fused
