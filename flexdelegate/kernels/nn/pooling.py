"""Max and average pooling in 2-D and 3-D, and their gradients."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial, reduce

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.nn.sliding import (
    channels_last,
    in_format,
    lowest,
    offsets,
    output_like,
    reduce_windows,
    require_shape,
    spread_windows,
    stand_in,
)
from flexdelegate.kernels.nn.windows import Window, channels_first, forward_window, output_shape, pool_window, spatial
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME, given, shaped, sized_by
from flexdelegate.kernels.values import Array, require_rank, widened
from flexdelegate.ops.dims import Dims, quotient
from flexdelegate.ops.operands import Operand, require
from flexdelegate.ops.shapes import replaced
from flexdelegate.protos.dtypes import DType

Ints = Sequence[int]


def _pooled_shape(
    x: Operand, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC", explicit_paddings: Ints = ()
) -> Dims:
    require(len(ksize) == x.rank > 2)
    axis = 1 if channels_first(data_format) else x.rank - 1
    if ksize[axis] > 1:
        return replaced(x.shape, axis, quotient([x.shape[axis]], [ksize[axis]]))
    size = spatial(ksize, data_format)
    return output_shape(x.shape, x.shape[axis], size, strides, padding, data_format, None, explicit_paddings)


@kernel("MaxPool", "MaxPool3D", shape=_pooled_shape)
def max_pool(
    x: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str, explicit_paddings: Ints = ()
) -> Array:
    floor = lowest(x.dtype)
    axis = 1 if channels_first(data_format) else 3
    if len(ksize) == len(strides) == x.ndim == 4 and ksize[axis] > 1:
        return _max_over_channels(x, axis, ksize, strides, data_format)
    window = forward_window(_max_window(x, ksize, strides, padding, data_format, explicit_paddings), padding)
    out = reduce_windows(channels_last(widened(x), data_format), window, np.fmax, floor if x.ndim == 4 else -np.inf)
    # TensorFlow passes over NaN. In 2-D it starts from the lowest finite value, and in 3-D it pads with that.
    if x.ndim == 4:
        out = np.fmax(out, out.dtype.type(floor))
    elif any(window.after):
        padded = window_counts(window) < math.prod(window.size)
        out = np.fmax(out, np.where(padded, float(floor), -np.inf).astype(out.dtype))
    return in_format(out, data_format, x.dtype)


def _max_over_channels(x: Array, axis: int, ksize: Ints, strides: Ints, data_format: str) -> Array:
    size = ksize[axis]
    if list(ksize) != list(strides) or ksize[0] != 1 or spatial(ksize, data_format) != (1, 1) or x.shape[axis] % size:
        raise InvalidArgumentError(
            f"pooling across channels needs a window over them alone, which equals the strides and divides their "
            f"number; got ksize {list(ksize)} and strides {list(strides)} for shape {list(x.shape)}"
        )
    lead = (slice(None),) * axis
    return reduce(np.fmax, (x[(*lead, slice(offset, None, size))] for offset in range(size if x.shape[axis] else 1)))


def _max_window(x: Array, ksize: Ints, strides: Ints, padding: str, data_format: str, explicit: Ints = ()) -> Window:
    window = pool_window(x.shape, ksize, strides, padding, data_format, None, explicit)
    if explicit and any(max(pads) >= size for size, *pads in zip(window.size, window.before, window.after)):
        raise InvalidArgumentError(f"explicit_paddings {list(explicit)} must be smaller than ksize {list(ksize)}")
    return window


@lru_cache(maxsize=64)
def _bounds(window: Window) -> list[tuple[Array, Array]]:
    """For each axis, where each window starts and ends once its padding is cut off."""
    starts = [np.arange(n) * stride - pad for n, stride, pad in zip(window.output, window.strides, window.before)]
    return [(np.maximum(at, 0), np.minimum(at + size, n)) for at, size, n in zip(starts, window.size, window.input)]


def _candidates(window: Window, channels: int) -> Iterator[Array]:
    """For each offset in the window, the flat index within an image of what each output finds there.

    A window cut short by an edge repeats its last element, which changes neither its maximum nor where that first is.
    """
    axes = []
    for axis, (start, end) in enumerate(_bounds(window)):
        step = math.prod(window.input[axis + 1 :]) * channels
        reach = np.arange(max(min(window.size[axis], window.input[axis]), 1))[:, None]
        axes.append(np.minimum(start + reach, end - 1) * step)
    for parts in itertools.product(*axes):
        yield reduce(np.add.outer, (*parts, np.arange(channels))).ravel()


def _rows(x: Array) -> Array:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def _argmax(x: Array, window: Window) -> Array:
    """[batch, flat output]: the flat index within its image of each window's first maximum."""
    if not x.size:
        if len(x) * math.prod(window.output) * x.shape[-1]:
            raise InvalidArgumentError(f"an input of shape {list(x.shape)} has no maximum to find")
        return np.zeros((len(x), math.prod(window.output) * x.shape[-1]), np.intp)
    rows = _rows(widened(x))
    candidates = _candidates(window, x.shape[-1])
    first = next(candidates)
    best = rows.take(first, axis=1)
    if best.dtype.kind == "f":
        np.fmin(best, np.inf, out=best)  # Nothing displaces a NaN that comes first.
    # Later winners have larger indices, so arithmetic can stand in for a masked store, which is far slower.
    narrow = np.min_scalar_type(rows.shape[1])
    index = np.empty(best.shape, narrow)
    index[:] = first
    for candidate in candidates:
        values = rows.take(candidate, axis=1)
        np.maximum(index, (values > best) * candidate.astype(narrow), out=index)
        np.fmax(best, values, out=best)
    return index.astype(np.intp)


def _image_starts(x: Array) -> Array:
    return np.arange(len(x))[:, None] * math.prod(x.shape[1:])


def _scatter(index: Array, grad: Array, x: Array) -> Array:
    """The sums of `grad` by flat index, in the shape of `x`."""
    return np.bincount(index.ravel(), widened(grad).ravel(), x.size).reshape(x.shape)


@kernel("MaxPoolWithArgmax", shape=_pooled_shape)
def max_pool_with_argmax(
    x: Array, *, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool, Targmax: DType
) -> tuple[Array, Array]:
    require_rank(x, 4, "input")
    window = pool_window(x.shape, ksize, strides, padding)
    shape = (len(x), *window.output, x.shape[-1])
    within = _argmax(x, window)
    flat = within + _image_starts(x)
    return x.take(flat).reshape(shape), (flat if include_batch_in_index else within).astype(Targmax).reshape(shape)


def _given_argmax(x: Array, argmax: Array, ksize: Ints, strides: Ints, padding: str, has_batch: bool) -> Array:
    """An argmax input as flat indices into all of `x`."""
    require_rank(x, 4, "input")
    output_like(argmax, pool_window(x.shape, ksize, strides, padding), len(x), x.shape[-1], "NHWC", "argmax")
    starts = _image_starts(x)
    within = _rows(argmax) - starts if has_batch else _rows(argmax)
    if within.size and not 0 <= within.min() <= within.max() < x.size // len(x):
        raise InvalidArgumentError(f"argmax points outside its image, in an input of shape {list(x.shape)}")
    return (within + starts).reshape(argmax.shape)


@kernel("MaxPoolGradWithArgmax", shape=SAME)
def max_pool_grad_with_argmax(
    x: Array, grad: Array, argmax: Array, *, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool
) -> Array:
    require_shape(grad, argmax.shape, "grad")
    index = _given_argmax(x, argmax, ksize, strides, padding, include_batch_in_index)
    return _scatter(index, grad, x).astype(grad.dtype)


@kernel("MaxPoolGradGradWithArgmax", shape=shaped(2))
def max_pool_grad_grad_with_argmax(
    x: Array, grad: Array, argmax: Array, *, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool
) -> Array:
    require_shape(grad, x.shape, "grad")
    return grad.take(_given_argmax(x, argmax, ksize, strides, padding, include_batch_in_index))


@kernel("MaxPoolGrad", shape=SAME)
def max_pool_grad(
    x: Array,
    pooled: Array,
    grad: Array,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit_paddings: Ints = (),
) -> Array:
    window = _max_window(x, ksize, strides, padding, data_format, explicit_paddings)
    x = channels_last(x, data_format)
    require_shape(pooled, grad.shape, "orig_output")
    grad = output_like(grad, window, len(x), x.shape[-1], data_format, "grad")
    return in_format(_scatter(_argmax(x, window) + _image_starts(x), grad, x), data_format, grad.dtype)


@kernel("MaxPool3DGrad", shape=SAME)
def max_pool_3d_grad(
    x: Array, pooled: Array, grad: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str
) -> Array:
    """Unlike in 2-D, every input that is as good as equal to its window's maximum gets the whole gradient."""
    window = pool_window(x.shape, ksize, strides, padding, data_format)
    require_shape(pooled, grad.shape, "orig_output")
    x, pooled = channels_last(widened(x), data_format), channels_last(widened(pooled), data_format)
    share = output_like(widened(grad), window, len(x), x.shape[-1], data_format, "grad")
    out = np.zeros_like(x, share.dtype)
    for _, outputs, inputs in offsets(window):
        gap = x[inputs] - pooled[outputs]
        out[inputs] += (np.abs(gap, out=gap) < 1e-5) * share[outputs]
    return in_format(out, data_format, grad.dtype)


@kernel("MaxPoolGradGrad", "MaxPool3DGradGrad", shape=shaped(1))
def max_pool_grad_grad(
    x: Array, pooled: Array, grad: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str
) -> Array:
    """For each window, `grad` at the first input that equals the pooled value; zero if none does."""
    window = pool_window(x.shape, ksize, strides, padding, data_format)
    require_shape(grad, x.shape, "grad")
    x, grad = channels_last(x, data_format), channels_last(grad, data_format)
    pooled = output_like(pooled, window, len(x), x.shape[-1], data_format, "orig_output")
    out = np.zeros(pooled.shape, grad.dtype)
    for _, outputs, inputs in reversed(list(offsets(window))):
        np.copyto(out[outputs], grad[inputs], where=x[inputs] == pooled[outputs])
    return in_format(out, data_format, grad.dtype)


def _window_from_inputs(function: Callable[..., Array], *inputs: Array, padding: str, data_format: str) -> Array:
    *tensors, ksize, strides = inputs
    return function(
        *tensors,
        ksize=ksize.ravel().tolist(),
        strides=strides.ravel().tolist(),
        padding=padding,
        data_format=data_format,
    )


@kernel("MaxPoolV2", shape=given("ksize", "strides"))
def max_pool_v2(x: Array, ksize: Array, strides: Array, *, padding: str, data_format: str) -> Array:
    return _window_from_inputs(max_pool, x, ksize, strides, padding=padding, data_format=data_format)


@kernel("MaxPoolGradGradV2", shape=shaped(1))
def max_pool_grad_grad_v2(
    x: Array, pooled: Array, grad: Array, ksize: Array, strides: Array, *, padding: str, data_format: str
) -> Array:
    return _window_from_inputs(
        max_pool_grad_grad, x, pooled, grad, ksize, strides, padding=padding, data_format=data_format
    )


kernel("MaxPoolGradV2", shape=SAME)(partial(_window_from_inputs, max_pool_grad))


def window_counts(window: Window) -> Array | int:
    """How many inputs each window holds, padding left out, in a shape that broadcasts against the output."""
    if not any(window.before) and not any(window.after):
        return math.prod(window.size)
    return reduce(np.multiply.outer, [end - start for start, end in _bounds(window)])[..., None]


@kernel("AvgPool", "AvgPool3D", shape=_pooled_shape)
def avg_pool(x: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str) -> Array:
    window = forward_window(pool_window(x.shape, ksize, strides, padding, data_format), padding)
    total = reduce_windows(channels_last(widened(x), data_format), window, np.add, 0)
    return in_format(total / np.asarray(window_counts(window), total.dtype), data_format, x.dtype)


@kernel("AvgPoolGrad", "AvgPool3DGrad", shape=sized_by(0))
def avg_pool_grad(sizes: Array, grad: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str) -> Array:
    x = stand_in(sizes, "orig_input_shape")
    window = pool_window(x.shape, ksize, strides, padding, data_format)
    x = channels_last(x, data_format)
    share = output_like(widened(grad), window, len(x), x.shape[-1], data_format, "grad")
    share = share / np.asarray(window_counts(window), share.dtype)
    return in_format(spread_windows(share, window), data_format, grad.dtype)
