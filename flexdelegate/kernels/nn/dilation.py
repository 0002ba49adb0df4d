"""Greyscale morphological dilation: the maximum over each window of input plus filter."""

from __future__ import annotations

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.nn import windows
from flexdelegate.kernels.nn.sliding import lowest, offsets, output_like
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given, shaped
from flexdelegate.kernels.values import Array, require_rank


def _start(
    x: Array, weights: Array, strides: list[int], rates: list[int], padding: str
) -> tuple[windows.Window, Array]:
    """The window, and the output before any input has raised it."""
    require_rank(weights, 3, "filter")
    window = windows.window(x.shape, weights.shape[:2], strides, padding, dilations=rates)
    if weights.shape[-1] != x.shape[-1]:
        raise InvalidArgumentError(f"input {list(x.shape)} and filter {list(weights.shape)} differ in depth")
    return window, np.full((len(x), *window.output, x.shape[-1]), lowest(x.dtype), x.dtype)


@kernel("Dilation2D", shape=given())
def dilation(x: Array, weights: Array, *, strides: list[int], rates: list[int], padding: str) -> Array:
    window, out = _start(x, weights, strides, rates, padding)
    for offset, outputs, inputs in offsets(window):
        np.fmax(out[outputs], x[inputs] + weights[offset], out=out[outputs])
    return out


def _winners(
    x: Array, weights: Array, grad: Array, strides: list[int], rates: list[int], padding: str
) -> tuple[windows.Window, Array, Array]:
    """For each output, the filter's row and column at which its maximum is first reached; zeros if nowhere."""
    window, best = _start(x, weights, strides, rates, padding)
    output_like(grad, window, len(x), x.shape[-1], "NHWC", "out_backprop")
    winner = np.zeros(best.shape, np.intp)
    for (row, column), outputs, inputs in offsets(window):
        values = x[inputs] + weights[row, column]
        np.copyto(winner[outputs], row * window.size[1] + column, where=values > best[outputs])
        np.fmax(best[outputs], values, out=best[outputs])
    return window, *np.divmod(winner, window.size[1])


@kernel("Dilation2DBackpropInput", shape=SAME)
def dilation_backprop_input(
    x: Array, weights: Array, grad: Array, *, strides: list[int], rates: list[int], padding: str
) -> Array:
    window, *winner = _winners(x, weights, grad, strides, rates, padding)
    batch, rows, columns, channel = np.ix_(*map(np.arange, grad.shape))
    row, column = (
        np.maximum(place * stride + offset * rate - before, 0)
        for place, offset, stride, rate, before in zip(
            (rows, columns), winner, window.strides, window.dilations, window.before
        )
    )
    out = np.zeros(x.shape, x.dtype)
    np.add.at(out, (batch, row, column, channel), grad)
    return out


@kernel("Dilation2DBackpropFilter", shape=shaped(1))
def dilation_backprop_filter(
    x: Array, weights: Array, grad: Array, *, strides: list[int], rates: list[int], padding: str
) -> Array:
    _, row, column = _winners(x, weights, grad, strides, rates, padding)
    out = np.zeros(weights.shape, x.dtype)
    np.add.at(out, (row, column, np.arange(x.shape[-1])), grad)
    return out
