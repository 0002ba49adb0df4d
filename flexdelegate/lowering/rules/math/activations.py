"""Activations, softmax and cross-entropy, and the gradient ops of elementwise functions."""

from __future__ import annotations

from flexdelegate.kernels.math.activations import SELU_SCALE, SELU_SCALE_ALPHA
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import fitted, in_range
from flexdelegate.lowering.rules.helpers.terms import (
    Term,
    builtin,
    evaluate,
    evaluate_unclamped,
    formula_rules,
    require_one_shape,
    widened,
)
from flexdelegate.lowering.rules.math.special import twice_atanh
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import broadcast
from subgraphs import Tensor


def _step(x: Term) -> Term:
    """1 above zero and 0 elsewhere. For LiteRT in this process it is in ops that XNNPACK takes, and NaN for NaN."""
    if x.is_float and x.b.target.costs.xnnpack_is_recent:
        return x.op("RELU").op("MINIMUM", 1).op("CEIL")
    return (x > 0).cast(x.tensor.dtype)


def _softplus(x: Term) -> Term:
    """log(1 + exp(-|x|)) goes through LOGISTIC, which in XNNPACK can give NaN past 1e26. Past 800 the term is 0."""
    chance = (-abs(x).op("MINIMUM", 800)).op("LOGISTIC")
    return x.op("RELU") + twice_atanh(chance / (2 - chance))


def _relu6_grad(dy: Term, x: Term) -> Term:
    return dy * _step(x) * _step(6 - x.op("MAXIMUM", 0))


def _along_rows(name: str, logits: Term) -> Term:
    shape = logits.b.shape(logits.tensor, min_rank=1)
    if 0 in shape:
        return logits
    if len(shape) > logits.b.target.top_rank(name):
        return _along_rows(name, Term(logits.b, ranks.merged(logits.b, logits.tensor, len(shape) - 1))).reshape(*shape)
    return logits.op(name, beta=1.0) if name == "SOFTMAX" else logits.op(name)


def _log_softmax(logits: Term) -> Term:
    """LiteRT's XNNPACK does not take LOG_SOFTMAX, but takes its parts."""
    if not logits.b.target.costs.xnnpack_is_recent or 0 in logits.b.shape(logits.tensor, min_rank=1):
        return _along_rows("LOG_SOFTMAX", logits)
    shifted = logits - logits.reduce("REDUCE_MAX", -1)
    return shifted - shifted.op("EXP").reduce("SUM", -1).op("LOG").keeping_nan(shifted.reduce("SUM", -1))


formula_rules(
    {
        "Elu": builtin("ELU"),
        "Selu": lambda x: x.op("ELU").op("LEAKY_RELU", alpha=SELU_SCALE_ALPHA / SELU_SCALE) * SELU_SCALE,
        "Sigmoid": builtin("LOGISTIC"),
        "Softplus": _softplus,
        "Softsign": lambda x: x / (abs(x) + 1),
        "Softmax": lambda x: _along_rows("SOFTMAX", x),
        "LogSoftmax": _log_softmax,
    }
)
formula_rules(
    {
        "Relu": lambda x: x.op("RELU") if x.is_float else x.op("MAXIMUM", 0),
        "Relu6": lambda x: x.op("RELU6") if x.is_float else x.op("MAXIMUM", 0).op("MINIMUM", 6),
    },
    loses_nan=True,
)
# dy is the incoming gradient, x the input of the forward op and y its output.
formula_rules(
    {
        "SoftplusGrad": lambda dy, x: dy * x.op("LOGISTIC"),
        "SoftsignGrad": lambda dy, x: dy / (abs(x) + 1) / (abs(x) + 1),
        "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
        "TanhGrad": lambda y, dy: dy * (1 - y * y),
    },
    broadcasts=False,
)
formula_rules(
    {
        "EluGrad": lambda dy, y: dy * (y < 0).choose(y + 1, 1),
        "SeluGrad": lambda dy, y: dy * (y < 0).choose(y + SELU_SCALE_ALPHA, SELU_SCALE),
        "SqrtGrad": lambda y, dy: 0.5 * dy / dy.equals(0).choose(1, y),
        "RsqrtGrad": lambda y, dy: (-0.5 * (dy * y) * (y * y)).zero_where(dy.equals(0)),
        "ReciprocalGrad InvGrad": lambda y, dy: (-dy * (y * y)).zero_where(dy.equals(0)),
    },
    kernel_first=True,
    broadcasts=False,
)
formula_rules({"ReluGrad": lambda dy, x: dy * _step(x), "Relu6Grad": _relu6_grad}, loses_nan=True, broadcasts=False)


@rule("LeakyRelu")
def leaky_relu(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    return evaluate(b, lambda x: x.op("LEAKY_RELU", alpha=alpha), x)


@rule("LeakyReluGrad")
def leaky_relu_grad(b: Builder, dy: Tensor, x: Tensor, *, alpha: float) -> Tensor:
    require_one_shape(dy, x)
    b.prefer_kernel_outside_builtins(dy, x)
    return evaluate_unclamped(b, lambda dy, x: dy * (_step(x) + (1 - _step(x)) * alpha), dy, x)


def _cross_entropy(logits: Term, labels: Term, dtype: str, is_one_hot: bool = False) -> list[Tensor]:
    logits.b.shape(logits.tensor, 2)
    log_p = _log_softmax(logits)
    # A class that is masked with minus infinity must not turn the loss of another into NaN.
    terms = labels.cast("bool").choose(log_p, 0) if is_one_hot else labels * log_p
    loss, backprop = -terms.reduce("SUM", 1, keep=False), _along_rows("SOFTMAX", logits) - labels
    return [loss.cast(dtype).tensor, backprop.cast(dtype).tensor]


@rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy(b: Builder, logits: Tensor, labels: Tensor) -> list[Tensor]:
    full = b.broadcast_to(widened(b, logits), broadcast(b.shape(logits), b.shape(labels)))
    return _cross_entropy(Term(b, full), Term(b, widened(b, labels)), logits.dtype)


@rule("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(b: Builder, logits: Tensor, labels: Tensor) -> list[Tensor]:
    rows, classes = b.shape(logits, 2)
    if classes == 0:
        raise Declined("it has no classes")
    ids = fitted(b, in_range(b, labels, classes), b.shape(labels), [rows], "the labels' shape")
    hot = b.reshape(b.op("ONE_HOT", ids, b.size(classes), 1.0, 0.0, axis=-1), [rows, classes])
    return _cross_entropy(Term(b, widened(b, logits)), Term(b, hot), logits.dtype, is_one_hot=True)
