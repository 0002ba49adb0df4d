"""Fake quantization, step by step as TensorFlow rounds. The builtin FAKE_QUANT rounds halves otherwise."""

from __future__ import annotations

from typing import NamedTuple

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.rules.helpers.windows import require_elements, with_shape
from flexdelegate.lowering.target import Declined
from subgraphs import Tensor


class _Levels(NamedTuple):
    """A range shifted so that zero is a level. With constant bounds all of it folds."""

    low: Tensor
    high: Tensor
    step: Tensor
    inverse: Tensor
    is_unset: Tensor
    """A range of [0, 0] marks variables that training has not yet set."""


def _levels(b: Builder, low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> _Levels:
    if not 2 <= num_bits <= 16:
        raise Declined("num_bits is out of range")
    bottom, top = int(narrow_range), (1 << num_bits) - 1
    is_unset = b.op("LOGICAL_AND", b.op("EQUAL", low, 0), b.op("EQUAL", high, 0))
    width = b.op("SELECT_V2", is_unset, 1, b.op("SUB", high, low))
    step = b.op("DIV", width, top - bottom)
    exact = b.op("MINIMUM", b.op("MAXIMUM", b.op("SUB", bottom, b.op("DIV", low, step)), bottom), top)
    whole = b.op("FLOOR", exact)
    zero = b.op("ADD", whole, b.cast(b.op("GREATER_EQUAL", b.op("SUB", exact, whole), 0.5), "float32"))
    low, high = (b.op("MUL", b.op("SUB", end, zero), step) for end in (bottom, top))
    return _Levels(low, high, step, b.op("DIV", top - bottom, width), is_unset)


def _bounds(b: Builder, op: str, x: Tensor, inputs: tuple[Tensor, ...], low: float, high: float) -> list[Tensor]:
    b.prefer_kernel()
    require_elements(b.shape(x))
    if not inputs:
        if not low < high:
            raise Declined("its range is empty")
        return [b.constant(low, "float32"), b.constant(high, "float32")]
    shape = b.shape(x, min_rank=1)[-1:] if "PerChannel" in op else ()
    return [with_shape(b, bound, shape, "a bound") for bound in inputs]


def _low_rank(b: Builder, x: Tensor) -> Tensor:
    return x if b.rank(x) <= 4 else b.reshape(x, [-1, b.shape(x)[-1]])


@rule("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    b: Builder, x: Tensor, *bounds: Tensor, op: str, min: float = 0, max: float = 0, num_bits: int, narrow_range: bool
) -> Tensor:
    first, last = _bounds(b, op, x, bounds, min, max)
    low, high, step, inverse, is_unset = _levels(b, first, last, num_bits, narrow_range)
    out = (Term(b, _low_rank(b, x)).clipped(Term(b, low), Term(b, high)) - low).tensor
    out = b.op("DIV", out, step) if op == "FakeQuantWithMinMaxVars" else b.op("MUL", out, inverse)
    out = b.op("SUB", out, b.op("FLOOR", b.op("SUB", 0.5, b.op("MUL", low, inverse))))
    out = b.op("MUL", b.op("FLOOR", b.op("ADD", out, 0.5)), b.op("SELECT_V2", is_unset, 0, step))
    return b.reshape(out, b.shape(x))


@rule("FakeQuantWithMinMaxArgsGradient", "FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def fake_quant_grad(
    b: Builder,
    grad: Tensor,
    x: Tensor,
    *bounds: Tensor,
    op: str,
    min: float = 0,
    max: float = 0,
    num_bits: int,
    narrow_range: bool,
) -> list[Tensor]:
    first, last = _bounds(b, op, x, bounds, min, max)
    low, high, _, _, is_unset = _levels(b, first, last, num_bits, narrow_range)
    shape = b.shape(x)
    x, grad = _low_rank(b, x), _low_rank(b, with_shape(b, grad, shape, "gradients"))
    is_set = b.op("LOGICAL_NOT", is_unset)
    inside = b.op("LOGICAL_AND", b.op("GREATER_EQUAL", x, low), b.op("LESS_EQUAL", x, high))
    masks = [
        b.op("LOGICAL_OR", inside, is_unset),
        b.op("LOGICAL_AND", b.op("LESS", x, low), is_set),
        b.op("LOGICAL_AND", b.op("GREATER", x, high), is_set),
    ]
    within, *outside = (b.op("MUL", grad, b.cast(mask, "float32")) for mask in masks)
    axes = range(b.rank(x) - 1 if "PerChannel" in op else b.rank(x))
    return [b.reshape(within, shape), *(b.reduce("SUM", part, axes) for part in outside if bounds)]
