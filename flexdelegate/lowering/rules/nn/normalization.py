"""Bias, batch normalization and local response normalization, with their gradients."""

from __future__ import annotations

import numpy as np

from flexdelegate.kernels.nn.windows import channels_first
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers import windows as nn
from flexdelegate.lowering.rules.helpers.terms import from_half
from flexdelegate.lowering.target import Declined
from subgraphs import Tensor


class _Channels:
    """Tensors of one shape, seen at a rank at which every builtin broadcasts, and vectors over their channels."""

    def __init__(self, b: Builder, x: Tensor, data_format: str) -> None:
        self.b, self.shape = b, b.shape(x)
        if len(self.shape) < 2:
            raise Declined("the input has no channels")
        nn.require_elements(self.shape)
        self.axis = 1 if channels_first(data_format) else len(self.shape) - 1
        self.outer, self.depth, self.inner = self.shape[: self.axis], self.shape[self.axis], self.shape[self.axis + 1 :]
        if len(self.shape) > 4:
            self.outer = (ranks.count(b, self.outer),)
            self.inner = (ranks.count(b, self.inner),) if self.inner else ()

    def view(self, x: Tensor) -> Tensor:
        nn.require_shape(self.b, x, self.shape, "an input")
        return x if len(self.shape) <= 4 else self.b.reshape(x, [*self.outer, self.depth, *self.inner])

    def restored(self, x: Tensor) -> Tensor:
        return x if len(self.shape) <= 4 else self.b.reshape(x, self.shape)

    def parameters(self, *vectors: Tensor) -> list[Tensor]:
        return [nn.with_shape(self.b, vector, [self.depth], "a parameter") for vector in vectors]

    def apply(self, name: str, x: Tensor, vector: Tensor) -> Tensor:
        return self.b.op(name, x, self.b.reshape(vector, [*self.b.shape(vector), *[1] * len(self.inner)]))

    def sums(self, x: Tensor) -> Tensor:
        return self.b.reduce("SUM", x, [axis for axis in range(self.b.rank(x)) if axis != len(self.outer)])

    def count(self) -> Tensor:
        """How many values each channel has, as a float."""
        count = self.b.size(ranks.count(self.b, [*self.outer, *self.inner]))
        return self.b.cast(count, "float32") if isinstance(count, Tensor) else self.b.constant(count, "float32")


@rule("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    channels = _Channels(b, x, data_format)
    [bias] = channels.parameters(bias)
    b.prefer_kernel_outside_builtins(x)
    if x.dtype != "float32":
        b.prefer_kernel()
    out = channels.apply("ADD", channels.view(from_half(b, x)), from_half(b, bias))
    return b.cast(channels.restored(out), x.dtype)


@rule("BiasAddGrad")
def bias_add_grad(b: Builder, grad: Tensor, *, data_format: str) -> Tensor:
    b.prefer_kernel()
    channels = _Channels(b, grad, data_format)
    return channels.sums(channels.view(grad))


def _images(b: Builder, x: Tensor, data_format: str) -> _Channels:
    if x.dtype != "float32" or b.rank(x) not in (4, 5):
        raise Declined("builtins normalize only float32 images and volumes")
    return _Channels(b, x, data_format)


def _inverse_deviation(b: Builder, variance: Tensor, epsilon: float) -> Tensor:
    return b.op("DIV", 1.0, b.op("SQRT", b.op("ADD", variance, epsilon)))


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    op: str,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Tensor]:
    channels = _images(b, x, data_format)
    b.prefer_kernel_outside_builtins(x)
    is_averaged = exponential_avg_factor != 1
    scale, offset = channels.parameters(scale, offset)
    if is_averaged or not is_training:
        mean, variance = channels.parameters(mean, variance)
    x, running, used = channels.view(x), [mean, variance], [mean, variance]
    if is_training:
        b.prefer_kernel()
        count = channels.count()
        used[0] = b.op("DIV", channels.sums(x), count)
        used[1] = b.op("DIV", channels.sums(b.op("SQUARE", channels.apply("SUB", x, used[0]))), count)
        unbiased = b.op("MUL", used[1], b.op("DIV", count, b.op("MAXIMUM", b.op("SUB", count, 1), 1)))
        running = [used[0], unbiased]
        for i, old in enumerate([mean, variance]) if is_averaged else ():
            kept = b.op("MUL", old, 1 - exponential_avg_factor)
            running[i] = b.op("ADD", kept, b.op("MUL", running[i], exponential_avg_factor))
    factor = b.op("MUL", _inverse_deviation(b, used[1], epsilon), scale)
    y = channels.apply("ADD", channels.apply("MUL", channels.apply("SUB", x, used[0]), factor), offset)
    reserved = [b.constant(0.0)] if op.endswith("V3") else []
    return [channels.restored(y), *running, *used, *reserved]


@rule("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def fused_batch_norm_grad(
    b: Builder,
    grad: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    reserve: Tensor | None = None,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> list[Tensor]:
    b.prefer_kernel()
    channels = _images(b, x, data_format)
    scale, mean, variance = channels.parameters(scale, mean, variance)
    grad = nn.with_shape(b, grad, b.shape(x), "the gradient")
    grad, centered = channels.view(grad), channels.apply("SUB", channels.view(x), mean)
    inverse = _inverse_deviation(b, variance, epsilon)
    d_offset = channels.sums(grad)
    d_scale = b.op("MUL", channels.sums(b.op("MUL", grad, centered)), inverse)
    if is_training:
        count = channels.count()
        drift = channels.apply("MUL", centered, b.op("DIV", b.op("MUL", d_scale, inverse), count))
        grad = b.op("SUB", grad, channels.apply("ADD", drift, b.op("DIV", d_offset, count)))
    unused = b.constant(np.zeros(0, np.float32))
    d_x = channels.apply("MUL", grad, b.op("MUL", scale, inverse))
    return [channels.restored(d_x), d_scale, d_offset, unused, unused]


def _require_neighbours(b: Builder, x: Tensor, radius: int) -> None:
    b.prefer_kernel()
    nn.require_elements(b.shape(x))
    if b.rank(x) != 4 or not 0 <= radius < 1 << 15:
        raise Declined("its rank or its radius is out of range")


@rule("LRN")
def lrn(b: Builder, x: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    _require_neighbours(b, x, depth_radius)
    return b.op("LOCAL_RESPONSE_NORMALIZATION", x, radius=depth_radius, bias=bias, alpha=alpha, beta=beta)


@rule("LRNGrad")
def lrn_grad(
    b: Builder, grad: Tensor, x: Tensor, y: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    _require_neighbours(b, x, depth_radius)
    grad, y = (nn.with_shape(b, other, b.shape(x), "an input") for other in (grad, y))
    depth = b.shape(x)[3]
    axis = nn.Axis(3, depth, 2 * depth_radius + 1, 1, 1, depth, depth_radius, depth_radius)

    def neighbour_sums(values: Tensor) -> Tensor:
        return nn.total(b, nn.taps(b, nn.padded(b, values, [axis]), axis))

    norm = b.op("ADD", b.op("MUL", neighbour_sums(b.op("SQUARE", x)), alpha), bias)
    shared = b.op("MUL", x, neighbour_sums(b.op("DIV", b.op("MUL", grad, y), norm)))
    return b.op("SUB", b.op("DIV", grad, b.op("POW", norm, beta)), b.op("MUL", shared, 2 * alpha * beta))
