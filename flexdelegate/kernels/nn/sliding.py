"""Arrays seen through a `Window`. They are indexed [batch, *spatial, channel], whatever their order in memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.nn.windows import Window, channels_first, taps
from flexdelegate.kernels.values import Array, Shape

Index = tuple[slice, ...]
ALL = slice(None)


def channels_last(x: Array, data_format: str) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1) if channels_first(data_format) else x


def in_format(x: Array, data_format: str, dtype: Any) -> Array:
    """The way back from `channels_last` and from a wider type."""
    x = x.astype(dtype, copy=False)
    return x.transpose(0, -1, *range(1, x.ndim - 1)) if channels_first(data_format) else x


def require_shape(x: Array, shape: Shape, name: str) -> None:
    if x.shape != shape:
        raise InvalidArgumentError(f"{name} must have shape {list(shape)}, but has shape {list(x.shape)}")


def output_like(value: Array, window: Window, batch: int, channels: int, data_format: str, name: str) -> Array:
    """`value` with its channels last, once it is known to have the shape of the forward op's output."""
    first = channels_first(data_format)
    require_shape(value, (batch, channels, *window.output) if first else (batch, *window.output, channels), name)
    return channels_last(value, data_format)


def stand_in(sizes: Array, name: str) -> Array:
    """An array of the shape that a vector gives, which takes no memory."""
    if sizes.ndim != 1:
        raise InvalidArgumentError(f"{name} must be a vector, but has shape {list(sizes.shape)}")
    shape = limits.checked_shape(sizes.tolist(), 4)
    return np.ndarray(shape, np.uint8, b"\0", strides=(0,) * len(shape))


def patches(x: Array, window: Window) -> Array:
    """A view [batch, *output, *size, channel] of `x` padded with zeros."""
    shape = (len(x), *window.output, *window.size, x.shape[-1])
    if 0 in shape:
        return np.zeros(shape, x.dtype)
    before = window.before
    if min(before) < 0:
        x = x[(ALL, *[slice(max(-pad, 0), None) for pad in before])]
        before = tuple(max(pad, 0) for pad in before)
    if any(before) or any(window.after):
        lengths = map(sum, zip(before, x.shape[1:], window.after))
        padded = np.zeros(limits.checked_shape((len(x), *lengths, x.shape[-1]), x.itemsize), x.dtype)
        padded[(ALL, *[slice(start, start + n) for start, n in zip(before, x.shape[1:])])] = x
    else:
        padded = np.ascontiguousarray(x)
    batch, *steps, channel = padded.strides
    # A stride or dilation that is never applied may be too large to express in bytes.
    between = [step * stride if n > 1 else 0 for step, stride, n in zip(steps, window.strides, window.output)]
    within = [step * dilation if n > 1 else 0 for step, dilation, n in zip(steps, window.dilations, window.size)]
    return np.ndarray(shape, x.dtype, padded, strides=(batch, *between, *within, channel))


def offsets(window: Window) -> Iterator[tuple[Shape, Index, Index]]:
    """Each offset in the window, in row-major order, with the outputs that it serves and the inputs that it meets."""
    for combination in itertools.product(*taps(window)):
        offset, outputs, inputs = zip(*combination)
        yield offset, (ALL, *outputs), (ALL, *inputs)


def reduce_windows(x: Array, window: Window, ufunc: np.ufunc, identity: Any) -> Array:
    """Each window reduced, an axis at a time. Outer axes go first, since their slices are the longest runs."""
    for axis, (axis_taps, length) in enumerate(zip(taps(window), window.output), 1):
        lead = (ALL,) * axis
        if length == 1 and len(axis_taps) > 2:
            span = slice(axis_taps[0].inputs.start, axis_taps[-1].inputs.stop)
            x = ufunc.reduce(x[(*lead, span)], axis, x.dtype, keepdims=True)
            continue
        whole = slice(0, length)
        seeds = [tap for tap in axis_taps if tap.outputs == whole][:2]
        if len(seeds) == 1 == len(axis_taps):
            x = x[(*lead, seeds[0].inputs)]
            continue
        if len(seeds) == 2:
            out = ufunc(x[(*lead, seeds[0].inputs)], x[(*lead, seeds[1].inputs)])
        else:
            shape = limits.checked_shape((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.itemsize)
            out, seeds = np.full_like(x, identity, shape=shape), []
        for tap in axis_taps:
            if tap not in seeds:
                part = out[(*lead, tap.outputs)]
                ufunc(part, x[(*lead, tap.inputs)], out=part)
        x = out
    return x


def spread_windows(values: Array, window: Window) -> Array:
    """For each input, the sum of the values of the windows that hold it: the transpose of summing windows."""
    for axis in range(len(window.size), 0, -1):
        lead = (ALL,) * axis
        out = np.zeros_like(values, shape=(*values.shape[:axis], window.input[axis - 1], *values.shape[axis + 1 :]))
        for tap in taps(window)[axis - 1]:
            out[(*lead, tap.inputs)] += values[(*lead, tap.outputs)]
        values = out
    return values


def lowest(dtype: np.dtype[Any]) -> Any:
    """The most negative finite value, from which TensorFlow starts a maximum."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min)
    return np.finfo(dtype).min if dtype.kind == "f" else np.nextafter(dtype.type(-np.inf), dtype.type(0))
