"""Max and average pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from flexdelegate.kernels.nn.windows import channels_first
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers import windows as nn
from flexdelegate.lowering.rules.helpers.terms import from_half
from flexdelegate.lowering.rules.helpers.windows import Axis, Ints
from flexdelegate.lowering.target import Declined
from subgraphs import Tensor

LOWEST = float(np.finfo(np.float32).min)
_LOWEST_HALF = -65504.0
_EXACT_IN_FLOAT32 = ("int8", "uint8", "int16", "uint16")


def pool_2d(b: Builder, name: str, x: Tensor, axes: Sequence[Axis], padding: str) -> Tensor:
    if all(axis.size == 1 for axis in axes):  # XNNPACK has no such pools.
        for axis in axes:
            [x] = nn.taps(b, x, axis)
        return x
    if padding == "EXPLICIT":
        if any(max(b.all_static([axis.before, axis.after], "the padding")) >= axis.size for axis in axes):
            raise Declined("the padding is as long as the window")
        x = nn.padded(b, x, axes, LOWEST)
    out = b.op(name, x, filterHeight=axes[0].size, filterWidth=axes[1].size, **nn.window_options(axes, padding))
    return nn.trimmed(b, out, axes, padding)


def _average_3d(b: Builder, x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """In sums, since XNNPACK's AVERAGE_POOL_2D turns NaN into minus infinity."""
    counts = reduce(partial(b.op, "MUL"), [nn.window_counts(b, axis, 5) for axis in axes])
    return b.op("DIV", reduce(partial(nn.sums, b), axes, x), counts)


def _max_3d(b: Builder, x: Tensor, axes: Sequence[Axis], padding: str) -> Tensor:
    """Each frame, and then along the depth."""
    along, batch, name = axes[0], b.shape(x)[0], "MAX_POOL_2D"
    images = pool_2d(b, name, nn.frames(b, x), nn.in_plane(axes), padding)
    _, height, width, channels = b.shape(images)
    # A frame as one long pixel gives the vector units long runs.
    column = b.reshape(images, [batch, along.length, 1, ranks.count(b, [height, width, channels])])
    pooled = pool_2d(b, name, column, [along, Axis(2, 1, 1, 1, 1, 1, 0, 0)], padding)
    return b.reshape(pooled, [batch, along.output, height, width, channels])


def _max_over_channels(b: Builder, x: Tensor, axis: int, ksize: Ints, strides: Ints) -> Tensor:
    b.prefer_kernel(firmly=True)
    shape, size = b.shape(x), ksize[axis]
    nn.require_elements(shape)
    count, left_over = divmod(b.static(shape[axis], "the number of channels"), size)
    if left_over or not list(ksize) == list(strides) == [size if i == axis else 1 for i in range(4)]:
        raise Declined("its window does not tile the channels")
    return b.reduce("REDUCE_MAX", b.reshape(x, [*shape[:axis], count, size, *shape[axis + 1 :]]), [axis + 1])


@rule("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(
    b: Builder,
    x: Tensor,
    *,
    op: str,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit_paddings: Ints = (),
) -> Tensor:
    name, dtype = "MAX_POOL_2D" if op.startswith("Max") else "AVERAGE_POOL_2D", x.dtype
    if not b.rank(x) == len(ksize) == (5 if op.endswith("3D") else 4):
        raise Declined("the input or the window has the wrong rank")
    if name == "MAX_POOL_2D":
        b.prefer_kernel_outside_builtins(x, firmly=True)
    if op == "MaxPool" and ksize[axis := 1 if channels_first(data_format) else 3] > 1:
        return _max_over_channels(b, x, axis, ksize, strides)
    size = nn.pool_size(ksize, data_format)
    window = nn.geometry(b.shape(x), size, strides, padding, data_format, None, explicit_paddings)
    if dtype in _EXACT_IN_FLOAT32:
        b.prefer_kernel()
        x = b.cast(x, "float32")
    x, axes = nn.forward_axes(b, nn.channels_last(b, from_half(b, x), data_format), window, padding)
    if len(axes) == 2:
        out = pool_2d(b, name, x, axes, padding)
        if dtype == "float16" and name == "MAX_POOL_2D":  # It starts from the lowest finite value of its own dtype.
            out = b.op("MAXIMUM", out, _LOWEST_HALF)
    else:
        out = _average_3d(b, x, axes) if op == "AvgPool3D" else _max_3d(b, x, axes, padding)
    return b.cast(nn.in_format(b, out, data_format), dtype)


def window_attrs(b: Builder, ksize: Tensor, strides: Tensor) -> dict[str, Ints]:
    """What the V2 ops take as inputs."""
    return {"ksize": b.known(ksize, "ksize").ravel().tolist(), "strides": b.known(strides, "strides").ravel().tolist()}


@rule("MaxPoolV2")
def max_pool_v2(b: Builder, x: Tensor, ksize: Tensor, strides: Tensor, *, padding: str, data_format: str) -> Tensor:
    return pool(b, x, op="MaxPool", padding=padding, data_format=data_format, **window_attrs(b, ksize, strides))
