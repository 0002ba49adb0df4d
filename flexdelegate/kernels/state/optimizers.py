"""ResourceApply* and ResourceSparseApply*.

A formula takes the op's inputs by their names, and returns the new value of each variable. The dense op applies it to
whole variables, and the sparse op to the indexed rows.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.arguments import check_indices, require_min_rank
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.state.handles import held
from flexdelegate.kernels.state.variable_slices import rounds
from flexdelegate.kernels.state.variables import Variable, require_same_shape
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def

Scalar = Any
Updated = tuple[Array, ...]
Formula = Callable[..., Updated]
F = TypeVar("F", bound=Formula)

_RENAMED = {"delta": "grad", "gradient_accumulator": "total", "gradient_squared_accumulator": "squares"}


def _apply(
    op: str,
    formula: Formula,
    *inputs: Array,
    T: DType,
    use_nesterov: bool | None = None,
    update_slots: bool | None = None,
    multiply_linear_by_lr: bool | None = None,
) -> None:
    definition = op_def(op)
    assert definition
    flags = {"use_nesterov": use_nesterov, "update_slots": update_slots, "multiply_linear_by_lr": multiply_linear_by_lr}
    named: dict[str, Any] = {name: flag for name, flag in flags.items() if name in definition.kinds}
    variables = []
    for arg, value in zip(definition.inputs, inputs):
        name = _RENAMED.get(arg.name, arg.name)
        if arg.dtype == DType.RESOURCE:
            variables.append(held(value, Variable))
        elif name in ("grad", "indices"):
            named[name] = value
        else:
            require_rank(value, 0, name)
            named[name] = value[()]
    # Slots belong to one variable, so its lock covers them too.
    with variables[0].lock:
        for slot in variables[1:]:
            require_same_shape(variables[0].peek(T), slot.peek(T), f"its slot {slot.name!r}")
        (_apply_to_rows if "indices" in named else _apply_whole)(formula, variables, T, **named)


def _apply_whole(formula: Formula, variables: list[Variable], dtype: DType, grad: Array, **scalars: Scalar) -> None:
    old = [variable.read(dtype) for variable in variables]
    require_same_shape(old[0], grad, "the gradient")
    for variable, value in zip(variables, formula(*old, grad=grad, **scalars)):
        variable.assign(np.asarray(value, dtype.dtype))


def _apply_to_rows(
    formula: Formula, variables: list[Variable], dtype: DType, grad: Array, indices: Array, **scalars: Scalar
) -> None:
    targets = [variable.writable(dtype) for variable in variables]
    require_min_rank(targets[0], 1, "the variable")
    require_rank(indices, 1, "indices")
    if grad.shape != (wanted := indices.shape + targets[0].shape[1:]):
        raise InvalidArgumentError(f"the gradient has shape {list(grad.shape)}, not {list(wanted)}")
    check_indices(indices, len(targets[0]))
    for chosen in rounds(indices):
        rows = indices[chosen]
        updated = formula(*[target.take(rows, 0) for target in targets], grad=grad[chosen], **scalars)
        for target, value in zip(targets, updated):
            target[rows] = value


def _optimizer(*names: str, dense: bool = True, sparse: bool = True) -> Callable[[F], F]:
    def register(formula: F) -> F:
        for name in names:
            for op, exists in (f"ResourceApply{name}", dense), (f"ResourceSparseApply{name}", sparse):
                if exists:
                    kernel(op, effects=Effect.WRITES_STATE)(partial(_apply, op, formula))
        return formula

    return register


def _require_signs(*, positive: dict[str, Scalar], not_negative: dict[str, Scalar]) -> None:
    for name, value in (positive | not_negative).items():
        if not (value > 0 or (value == 0 and name not in positive)):
            raise InvalidArgumentError(f"{name} must be {'more than' if name in positive else 'at least'} 0: {value}")


def _shrink(x: Array, threshold: Scalar) -> Array:
    """Move toward zero by `threshold`, and stop there."""
    return np.sign(x) * np.maximum(np.abs(x) - threshold, 0)


@_optimizer("GradientDescent", sparse=False)
def gradient_descent(var: Array, grad: Array, alpha: Scalar) -> Updated:
    return (var - grad * alpha,)


@_optimizer("ProximalGradientDescent")
def proximal_descent(var: Array, grad: Array, alpha: Scalar, l1: Scalar, l2: Scalar) -> Updated:
    moved = var - grad * alpha
    return ((_shrink(moved, alpha * l1) if l1 > 0 else moved) / (1 + l2 * alpha),)


@_optimizer("Momentum")
def classic_momentum(
    var: Array, accum: Array, grad: Array, lr: Scalar, momentum: Scalar, use_nesterov: bool
) -> Updated:
    accum = accum * momentum + grad
    return var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr), accum


@_optimizer("KerasMomentum")
def keras_momentum(var: Array, accum: Array, grad: Array, lr: Scalar, momentum: Scalar, use_nesterov: bool) -> Updated:
    step = grad * lr
    accum = accum * momentum - step
    return var + (accum * momentum - step if use_nesterov else accum), accum


@_optimizer("Adagrad", "AdagradV2")
def adagrad(var: Array, accum: Array, grad: Array, lr: Scalar, update_slots: bool, epsilon: Scalar = 0) -> Updated:
    if update_slots:
        accum = accum + grad * grad
    return var - grad * lr / (np.sqrt(accum) + epsilon), accum


@_optimizer("ProximalAdagrad")
def proximal_adagrad(var: Array, accum: Array, grad: Array, lr: Scalar, l1: Scalar, l2: Scalar) -> Updated:
    _require_signs(positive={"lr": lr}, not_negative={"l1": l1, "l2": l2})
    accum = accum + grad * grad
    return *proximal_descent(var, grad, lr / np.sqrt(accum), l1, l2), accum


@_optimizer("AdagradDA")
def adagrad_dual_averaging(
    var: Array, total: Array, squares: Array, grad: Array, lr: Scalar, l1: Scalar, l2: Scalar, global_step: Scalar
) -> Updated:
    steps = global_step.astype(var.dtype)
    total, squares = total + grad, squares + grad * grad
    return (
        -lr * (_shrink(total, steps * l1) if l1 > 0 else total) / (l2 * steps * lr + np.sqrt(squares)),
        total,
        squares,
    )


@_optimizer("Adadelta")
def adadelta(var: Array, accum: Array, moves: Array, grad: Array, lr: Scalar, rho: Scalar, epsilon: Scalar) -> Updated:
    accum = accum * rho + grad * grad * (1 - rho)
    move = np.sqrt(moves + epsilon) / np.sqrt(accum + epsilon) * grad
    return var - move * lr, accum, moves * rho + move * move * (1 - rho)


@_optimizer("Ftrl", "FtrlV2", sparse=False)
def ftrl(
    var: Array,
    accum: Array,
    linear: Array,
    grad: Array,
    lr: Scalar,
    l1: Scalar,
    l2: Scalar,
    lr_power: Scalar,
    multiply_linear_by_lr: bool,
    l2_shrinkage: Scalar = 0,
) -> Updated:
    new_accum = accum + grad * grad
    before, after = (np.sqrt(x) if lr_power == -0.5 else x**-lr_power for x in (accum, new_accum))
    if l2_shrinkage:
        grad = grad + 2 * l2_shrinkage * var
    if multiply_linear_by_lr:
        linear = linear + (grad * lr - (after - before) * var)
        l1, quadratic = l1 * lr, after + 2 * l2 * lr
    else:
        linear = linear + (grad - (after - before) / lr * var)
        quadratic = after / lr + 2 * l2
    return np.where(np.abs(linear) > l1, (l1 * np.sign(linear) - linear) / quadratic, 0), new_accum, linear


@_optimizer("Ftrl", "FtrlV2", dense=False)
def checked_ftrl(*slots: Any, **inputs: Any) -> Updated:
    """Only the sparse op checks its rates."""
    rates = {name: inputs.get(name, 0) for name in ("lr", "l1", "l2", "l2_shrinkage")}
    positive = {} if inputs["multiply_linear_by_lr"] else {"lr": inputs["lr"]}
    _require_signs(positive=positive, not_negative=rates | {"-lr_power": -inputs["lr_power"]})
    return ftrl(*slots, **inputs)


def _average(mean: Array, x: Array, decay: Scalar) -> Array:
    return mean + (x - mean) * (1 - decay)


@_optimizer("RMSProp")
def rms_prop(
    var: Array, ms: Array, mom: Array, grad: Array, lr: Scalar, rho: Scalar, momentum: Scalar, epsilon: Scalar
) -> Updated:
    ms = _average(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / np.sqrt(ms + epsilon)
    return var - mom, ms, mom


@_optimizer("CenteredRMSProp")
def centered_rms_prop(
    var: Array,
    mg: Array,
    ms: Array,
    mom: Array,
    grad: Array,
    lr: Scalar,
    rho: Scalar,
    momentum: Scalar,
    epsilon: Scalar,
) -> Updated:
    mg, ms = _average(mg, grad, rho), _average(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / np.sqrt(ms - mg * mg + epsilon)
    return var - mom, mg, ms, mom


@_optimizer("Adam", "AdamWithAmsgrad", sparse=False)
def adam(
    var: Array,
    m: Array,
    v: Array,
    *vhat: Array,
    grad: Array,
    beta1_power: Scalar,
    beta2_power: Scalar,
    lr: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    epsilon: Scalar,
    use_nesterov: bool = False,
) -> Updated:
    """AMSGrad has one more slot, `vhat`: the largest `v` so far, by which it divides instead."""
    rate = lr * np.sqrt(1 - beta2_power) / (1 - beta1_power)
    m, v = _average(m, grad, beta1), _average(v, grad * grad, beta2)
    slots = (m, v, *(np.maximum(peak, v) for peak in vhat))
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return var - direction * rate / (np.sqrt(slots[-1]) + epsilon), *slots


@_optimizer("AdaMax", sparse=False)
def adamax(
    var: Array,
    m: Array,
    v: Array,
    grad: Array,
    beta1_power: Scalar,
    lr: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    epsilon: Scalar,
) -> Updated:
    m, v = _average(m, grad, beta1), np.maximum(beta2 * v, np.abs(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


@_optimizer("AddSign", sparse=False)
def add_sign(var: Array, m: Array, grad: Array, lr: Scalar, alpha: Scalar, sign_decay: Scalar, beta: Scalar) -> Updated:
    m = m * beta + grad * (1 - beta)
    return var - lr * (alpha + sign_decay * np.sign(grad) * np.sign(m)) * grad, m


@_optimizer("PowerSign", sparse=False)
def power_sign(
    var: Array, m: Array, grad: Array, lr: Scalar, logbase: Scalar, sign_decay: Scalar, beta: Scalar
) -> Updated:
    m = m * beta + grad * (1 - beta)
    return var - lr * np.exp(logbase * sign_decay * np.sign(grad) * np.sign(m)) * grad, m
