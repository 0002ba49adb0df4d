"""Activations, softmax and cross-entropy, and the gradient ops of elementwise functions."""

from __future__ import annotations

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.axes import log_softmax, reduce, softmax
from flexdelegate.kernels.math.elementwise import zero_where
from flexdelegate.kernels.math.formulas import Function, register, require_in_range, require_same_shape, rounded
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given, shaped
from flexdelegate.kernels.values import Array, require_rank, widened

SELU_SCALE = 1.0507009873554805
SELU_SCALE_ALPHA = 1.7580993408473768


def _negative_branch(x: Array) -> Array:
    """exp(x) - 1 below zero and 0 above. Adding the branches is faster than choosing between them."""
    return np.exp(np.minimum(x, 0)) - 1


def _relu(x: Array) -> Array:
    return np.maximum(x, x.dtype.type(0))


register(
    rounded,
    SAME,
    {
        "Relu": _relu,
        "Relu6": lambda x: np.minimum(_relu(x), x.dtype.type(6)),
        "Elu": lambda x: _relu(x) + _negative_branch(x),
        "Selu": lambda x: SELU_SCALE * _relu(x) + SELU_SCALE_ALPHA * _negative_branch(x),
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "Softplus": lambda x: _relu(x) + np.log1p(np.exp(-np.abs(x))),
        "Softsign": lambda x: x / (1 + np.abs(x)),
        "Softmax": softmax,
        "LogSoftmax": log_softmax,
    },
)


def _gradient(function: Function) -> Function:
    formula = rounded(function)

    def run(a: Array, b: Array) -> Array:
        require_same_shape(a, b)
        return formula(a, b)

    return run


# dy is the incoming gradient, x the input of the forward op and y its output.
register(
    _gradient,
    SAME,
    {
        "ReluGrad": lambda dy, x: dy * (x > 0),
        "Relu6Grad": lambda dy, x: dy * ((x > 0) & (x < 6)),
        "EluGrad": lambda dy, y: dy * (np.fmin(y, 0) + 1),
        "SeluGrad": lambda dy, y: dy * np.where(y < 0, y + SELU_SCALE_ALPHA, SELU_SCALE),
        "SoftplusGrad": lambda dy, x: dy / (1 + np.exp(-x)),
        "SoftsignGrad": lambda dy, x: dy / np.square(1 + np.abs(x)),
        "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
        "TanhGrad": lambda y, dy: dy * (1 - y * y),
        "SqrtGrad": lambda y, dy: zero_where(dy == 0, 0.5 * dy / y.conj()),
        "RsqrtGrad": lambda y, dy: zero_where(dy == 0, -0.5 * (dy * y.conj()) * (y * y).conj()),
        "ReciprocalGrad InvGrad": lambda y, dy: zero_where(dy == 0, -dy * (y * y).conj()),
    },
)


@kernel("LeakyRelu", shape=SAME)
def leaky_relu(x: Array, *, alpha: float) -> Array:
    scaled = x * x.dtype.type(alpha)
    return np.maximum(x, scaled) if 0 < alpha <= 1 else np.where(x > 0, x, scaled)


@kernel("LeakyReluGrad", shape=SAME)
def leaky_relu_grad(dy: Array, x: Array, *, alpha: float) -> Array:
    require_same_shape(dy, x)
    return np.where(x > 0, dy, dy * dy.dtype.type(alpha))


@kernel("SoftmaxCrossEntropyWithLogits", shape=given())
def softmax_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    dtype = logits.dtype
    if logits.shape != labels.shape:
        logits, labels = np.broadcast_arrays(logits, labels)
    require_rank(logits, 2, "logits, broadcast with labels,")
    log_p, labels = log_softmax(widened(logits)), widened(labels)
    loss = -reduce(np.add, labels * log_p, (1,), False)
    return loss.astype(dtype, copy=False), (np.exp(log_p) - labels).astype(dtype, copy=False)


@kernel("SparseSoftmaxCrossEntropyWithLogits", shape=shaped(1, 0))
def sparse_softmax_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    require_rank(logits, 2, "logits")
    batch, classes = logits.shape
    if labels.shape != (batch,) or not classes:
        raise InvalidArgumentError(f"labels of shape {list(labels.shape)} do not fit logits {list(logits.shape)}")
    require_in_range(labels, classes, "labels")
    log_p, chosen = log_softmax(widened(logits)), (np.arange(batch), labels)
    backprop = np.exp(log_p)
    backprop[chosen] -= 1
    return (-log_p[chosen]).astype(logits.dtype, copy=False), backprop.astype(logits.dtype, copy=False)
