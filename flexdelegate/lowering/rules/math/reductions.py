"""Reductions and scans along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import checked, in_range
from flexdelegate.lowering.rules.helpers.operands import known_axis
from flexdelegate.lowering.rules.helpers.terms import Term, builtin, evaluate
from flexdelegate.lowering.rules.math.special import log1p
from flexdelegate.lowering.target import Declined
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor, schema

_BUILTINS = {"Sum": "SUM", "Mean": "MEAN"} | {op: f"REDUCE_{op.upper()}" for op in "Prod Max Min All Any".split()}
_OF_NOTHING = {"Sum": 0, "Mean": np.nan, "Prod": 1, "Max": -np.inf, "Min": np.inf, "All": True, "Any": False}


def _axis(b: Builder, x: Tensor, axis: Tensor) -> int:
    b.require_rank(0, axis)
    return known_axis(b, axis, b.rank(x))


def _distinct_axes(b: Builder, axes: Tensor, rank: int) -> Tensor:
    """The builtins accept an axis twice, and any axis of a scalar."""
    dims = b.op("FLOOR_MOD", in_range(b, b.op("ADD", ranks.merged(b, axes), rank), 2 * rank), max(rank, 1))
    times = b.op("UNSORTED_SEGMENT_SUM", b.fill(b.shape(dims), 1, "int32"), dims, max(rank, 1))
    return checked(b, dims, b.op("GREATER", times, 1), "the axes name a dimension twice")


def _reduced(op: str, x: Term, axes: Tensor, keep: bool) -> Term:
    b, shape = x.b, x.b.shape(x.tensor)
    given = b.value(axes)
    if given is None:
        b.prefer_kernel(firmly=True)
        if 0 in shape:
            raise Declined("the axes of an empty tensor are not a constant")
        checked_axes = _distinct_axes(b, axes, len(shape))
        if not shape:
            return x.checked(Term(b, checked_axes) >= 0, "a scalar has no axes")
        return x.op(_BUILTINS[op], checked_axes, keepDims=keep)
    dims = sorted(ranks.axis_of(axis, len(shape)) for axis in given.ravel().tolist())
    if len(set(dims)) < len(dims):
        raise Declined("the axes name a dimension twice")
    if 0 not in shape:
        return x.reduce(_BUILTINS[op], *dims, keep=keep)
    value: Any = _OF_NOTHING[op]
    if op in ("Max", "Min") and not x.is_float:
        value = getattr(np.iinfo(x.tensor.dtype), "min" if op == "Max" else "max")
    if op == "Mean" and not x.is_float:
        raise Declined("it is the mean of no integers")
    left = [1 if axis in dims else dim for axis, dim in enumerate(shape) if keep or axis not in dims]
    return Term(b, b.fill(left, value, x.tensor.dtype))


@rule(*_BUILTINS)
def reduction(b: Builder, x: Tensor, axes: Tensor, *, op: str, keep_dims: bool) -> Tensor:
    if op in ("Prod", "Max", "Min") and x.dtype.startswith("float"):
        b.prefer_kernel()

    def formula(wide: Term) -> Term:
        result = _reduced(op, wide, axes, keep_dims)
        if op in ("Max", "Min") and not wide.is_float and wide.tensor is not x:
            bounds = np.iinfo(x.dtype)  # Reducing nothing gives the extreme of the wider dtype.
            return result.op("MAXIMUM", bounds.min).op("MINIMUM", bounds.max)
        return result

    return evaluate(b, formula, x)


@rule("EuclideanNorm")
def euclidean_norm(b: Builder, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    return evaluate(b, lambda x: _reduced("Sum", x.op("SQUARE"), axes, keep_dims).op("SQRT"), x)


@rule("L2Loss")
def l2_loss(b: Builder, x: Tensor) -> Tensor:
    axes = b.constant(np.arange(b.rank(x)), "int32")
    return evaluate(b, lambda x: _reduced("Sum", x.op("SQUARE"), axes, False) * 0.5, x)


@rule("ArgMax", "ArgMin")
def arg_extreme(b: Builder, x: Tensor, axis: Tensor, *, op: str, output_type: DType) -> Tensor:
    b.prefer_kernel()
    extreme, dim = op.removeprefix("Arg").upper(), known_axis(b, axis, b.rank(x))
    x = checked(b, x, b.op("EQUAL", b.size(b.shape(x)[dim]), 0), "the axis is empty")
    values = Term(b, b.cast(x, "int32")) if x.dtype in ("bool", "int16", "uint16") else Term(b, x)
    if x.dtype in ("int64", "uint32"):
        wide = values.cast("int64")
        values, extreme = wide.equals(wide.reduce(f"REDUCE_{extreme}", dim)).cast("int32"), "MAX"
    elif x.dtype == "float16":
        values = values.cast("float32")
    wanted = str(output_type) if str(output_type) == "int64" else "int32"
    return values.op(f"ARG_{extreme}", dim, outputType=schema.TYPE_NUMBERS[wanted]).cast(str(output_type)).tensor


def _refuse_half(x: Tensor) -> None:
    if x.dtype == "float16":
        raise Declined("it rounds to float16 at every step, which builtins cannot")


@rule("Cumsum")
def cumsum(b: Builder, x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    _refuse_half(x)
    b.require_rank(0, axis)
    dim = b.cast(axis, "int32") if b.value(axis) is None else _axis(b, x, axis)
    return evaluate(b, lambda x: x.op("CUMSUM", dim, exclusive=exclusive, reverse=reverse), x)


def _log_add_exp(x: Term, y: Term) -> Term:
    gap = (-abs(x - y)).zero_where(x.equals(y))
    return x.op("MAXIMUM", y) + log1p(gap.op("EXP").keeping_nan(gap))


@rule("Cumprod", "CumulativeLogsumexp")
def scan_by_doubling(b: Builder, x: Tensor, axis: Tensor, *, op: str, exclusive: bool, reverse: bool) -> Tensor:
    """Each round combines every element with the one that is twice as far back as in the round before."""
    b.prefer_kernel()
    _refuse_half(x)
    combine, identity = (builtin("MUL"), 1) if op == "Cumprod" else (_log_add_exp, -np.inf)
    dim, shape = _axis(b, x, axis), b.shape(x)
    length = b.static(shape[dim], "the scanned axis")

    def span(rows: Term, start: int, count: int) -> Term:
        return rows.narrow(dim, length - start - count if reverse else start, count)

    def joined(head: Term, tail: Term) -> Term:
        first, second = (tail, head) if reverse else (head, tail)
        return Term(b, b.concat([first.tensor, second.tensor], dim))

    def scan(rows: Term) -> Term:
        if exclusive:
            first = Term(b, b.fill([*shape[:dim], 1, *shape[dim + 1 :]], identity, rows.tensor.dtype))
            rows = joined(first, span(rows, 0, length - 1)) if length > 1 else first
        for reach in (1 << power for power in range((length - 1).bit_length())):
            rest = length - reach
            rows = joined(span(rows, 0, reach), combine(span(rows, reach, rest), span(rows, 0, rest)))
        return rows

    return x if 0 in shape else evaluate(b, scan, x)
