"""Sliding windows over tensors whose sizes may be dynamic. Images are [batch, *spatial, channel]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from flexdelegate.kernels.nn import windows
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.builtins.shapes import SAME, VALID
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import at_least, fitted, require_equal
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dims, is_known
from subgraphs import Tensor

Ints = Sequence[int]

_MAX_TAPS = 64
# Stands for a dynamic size where attributes are checked: every window fits in it.
_LONG = 1 << 30


class Axis(NamedTuple):
    """A window along one axis. The sizes that depend on a dynamic length are int32 scalars."""

    position: int
    length: Size
    size: int
    stride: int
    dilation: int
    output: Size
    before: Size
    after: Size

    @property
    def tiles(self) -> bool:
        """Whether the windows lie side by side."""
        return self.size == self.stride and self.dilation == 1

    @property
    def starts(self) -> range:
        """Where each tap first meets the padded input."""
        if self.size > _MAX_TAPS:
            raise Declined(f"a window of {self.size} would need too many ops")
        return range(0, self.size * self.dilation, self.dilation)


def channels_last(b: Builder, x: Tensor, data_format: str) -> Tensor:
    rank = len(b.shape(x, min_rank=2))
    return b.transpose(x, [0, *range(2, rank), 1]) if windows.channels_first(data_format) else x


def in_format(b: Builder, x: Tensor, data_format: str) -> Tensor:
    last = b.rank(x) - 1
    return b.transpose(x, [0, last, *range(1, last)]) if windows.channels_first(data_format) else x


def dims_channels_last(shape: Dims, data_format: str) -> Dims:
    return (shape[0], *shape[2:], shape[1]) if windows.channels_first(data_format) else shape


def require_elements(shape: Sequence[Size]) -> None:
    if 0 in shape:
        raise Declined("builtins mishandle empty tensors")


def require_shape(b: Builder, x: Tensor, shape: Sequence[Size], name: str) -> None:
    """Leave the op to its kernel, which reports it, if a size is known to be wrong."""
    require_elements(b.shape(x))
    require_equal(b.shape(x), shape, name)


def with_shape(b: Builder, x: Tensor, shape: Sequence[Size], name: str) -> Tensor:
    """Like `require_shape`, for an input that builtins would broadcast: its dynamic sizes are checked too."""
    require_elements(b.shape(x))
    return fitted(b, x, b.shape(x), shape, name)


def requested_shape(b: Builder, sizes: Tensor) -> Dims:
    """The sizes that a vector holds."""
    if not sizes.is_static or b.rank(sizes) != 1:
        raise Declined("the rank that it is asked for is unknown; --shape would fix it")
    found = enumerate(b.elements(sizes))
    asked = [b.size(b.narrow(sizes, 0, i, 1)) if dim is None else dim for i, dim in found]
    return tuple(at_least(b, size, 0, "a size is negative") for size in asked)


def geometry(
    shape: Dims,
    size: Ints,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
    dilations: Ints | None = None,
    explicit_paddings: Ints = (),
) -> windows.Window:
    """The kernels' window, which checks the attributes. Along a dynamic axis its lengths and padding mean nothing."""
    stand_in = tuple(dim if is_known(dim) else _LONG for dim in shape)
    window = windows.window(stand_in, size, strides, padding, data_format, dilations, explicit_paddings)
    require_elements([*shape, *window.output])
    if max(*window.size, *window.strides, *window.dilations, *window.before, *window.after) >= 1 << 15:
        raise Declined("the window is too large for the builtins' padding arithmetic")
    return window


def pool_size(ksize: Ints, data_format: str) -> Ints:
    if len(ksize) not in (4, 5):
        raise Declined("its window has the wrong rank")
    if ksize[0] != 1 or ksize[1 if windows.channels_first(data_format) else -1] != 1:
        raise Declined("its window spans the batch or the channels")
    return windows.spatial(ksize, data_format)


def axes_of(b: Builder, shape: Dims, window: windows.Window, padding: str) -> list[Axis]:
    """The window's axes over images of `shape`."""
    axes = [Axis(position, *fields) for position, fields in enumerate(zip(*window), 1)]
    return [_for_length(b, axis, length, padding) for axis, length in zip(axes, shape[1:])]


def _for_length(b: Builder, axis: Axis, length: Size, padding: str) -> Axis:
    span, stride = (axis.size - 1) * axis.dilation + 1, axis.stride
    given = b.static(axis.before, "the padding"), b.static(axis.after, "the padding")
    output: Size
    if is_known(length):
        output, before, after = windows.extent(length, axis.size, stride, axis.dilation, padding, given)
    elif padding != "SAME":
        before, after = given
        room = b.calc("ADD", length, before + after - span + stride)
        if span - before - after >= 2 * stride:
            room = at_least(b, room, 1 - stride, "the window does not fit")
        output = b.calc("FLOOR_DIV", b.calc("MAXIMUM", room, 0), stride)
    else:
        output, total = length, span - 1
        if stride > 1:
            output = b.calc("FLOOR_DIV", b.calc("ADD", length, stride - 1), stride)
            reach = b.calc("ADD", b.calc("MUL", output, stride), span - stride)
            total = b.calc("MAXIMUM", b.calc("SUB", reach, length), 0)
        before = b.calc("FLOOR_DIV", total, 2)
        after = b.calc("SUB", total, before)
    return axis._replace(length=length, output=output, before=before, after=after)


def forward_axes(b: Builder, x: Tensor, window: windows.Window, padding: str) -> tuple[Tensor, list[Axis]]:
    """`x` without the leading inputs that TensorFlow's forward 3-D ops skip, and the axes over what is left."""
    if padding == "SAME" and len(window.size) == 3:
        for i, before in enumerate(windows.forward_window(window, padding).before):
            if window.strides[i] >= window.size[i] + 2 and max(window.dilations) == 1:
                length = b.static(b.shape(x)[i + 1], "an axis whose stride is longer than the window")
                x = b.narrow(x, i + 1, max(-before, 0), length + min(before, 0))
    return x, axes_of(b, b.shape(x), window, padding)


def padded(b: Builder, x: Tensor, axes: Sequence[Axis], value: float = 0) -> Tensor:
    margins = {axis.position: (axis.before, axis.after) for axis in axes}
    return ranks.pad(b, x, margins, b.constant(value, x.dtype) if value else None)


def window_options(axes: Sequence[Axis], padding: str) -> dict[str, Any]:
    """The options that the 2-D builtins share. EXPLICIT padding must have been applied."""
    return {"padding": SAME if padding == "SAME" else VALID, "strideH": axes[0].stride, "strideW": axes[1].stride}


def trimmed(b: Builder, out: Tensor, axes: Sequence[Axis], padding: str) -> Tensor:
    """A 2-D builtin's result. XNNPACK gives one output, not none, where a window overhangs a dynamic size."""
    for axis in axes:
        if padding != "SAME" and not is_known(axis.length) and axis.size > 1:
            b.prefer_kernel()
            out = b.narrow(out, axis.position, 0, axis.output)
    return out


def along(b: Builder, vector: Tensor, trailing: int) -> Tensor:
    return b.reshape(vector, [*b.shape(vector), *[1] * trailing])


def window_starts(b: Builder, axis: Axis) -> Tensor:
    return b.op("SUB", b.op("MUL", b.arange(axis.output), axis.stride), b.size(axis.before))


def window_counts(b: Builder, axis: Axis, rank: int) -> Tensor:
    """How many inputs each window holds along one axis, padding left out. It broadcasts against the output."""
    if axis.before == 0 and axis.after == 0:
        return b.constant(axis.size, "float32")
    starts = window_starts(b, axis)
    ends = b.op("MINIMUM", b.op("ADD", starts, axis.size), b.size(axis.length))
    return along(b, b.cast(b.op("SUB", ends, b.op("MAXIMUM", starts, 0)), "float32"), rank - 1 - axis.position)


def total(b: Builder, parts: Sequence[Tensor]) -> Tensor:
    return reduce(partial(b.op, "ADD"), parts)


def taps(b: Builder, x: Tensor, axis: Axis) -> list[Tensor]:
    """For each offset in the window, what the outputs find there. `x` is padded already."""
    if axis.stride == 1 or axis.output == 1:
        return [b.narrow(x, axis.position, start, axis.output) for start in axis.starts]
    lead, whole = [0] * axis.position, (1 << axis.position) - 1
    reach = b.calc("MUL", axis.output, axis.stride)
    strides = [*[1] * axis.position, axis.stride]
    ends = [b.vector([*lead, b.calc("ADD", reach, start)]) for start in axis.starts]
    return [
        b.op("STRIDED_SLICE", x, [*lead, start], end, strides, beginMask=whole, endMask=whole)
        for start, end in zip(axis.starts, ends)
    ]


def _with(shape: Sequence[Size], position: int, size: Size) -> list[Size]:
    return [*shape[:position], size, *shape[position + 1 :]]


def taps_as_channels(b: Builder, x: Tensor, axis: Axis) -> Tensor:
    """The window along one axis of a padded `x`, moved in front of the channels."""
    if not axis.tiles or axis.size == 1:
        return b.concat(taps(b, x, axis), b.rank(x) - 1)
    *shape, channels = _with(b.shape(x), axis.position, axis.output)
    outer, inner = ranks.count(b, shape[: axis.position + 1]), ranks.count(b, shape[axis.position + 1 :])
    x = b.narrow(x, axis.position, 0, b.calc("MUL", axis.output, axis.size))
    x = b.reshape(x, [outer, axis.size, inner, channels])
    if is_known(outer):
        x = b.transpose(x, [0, 2, 1, 3])
    elif inner != 1:  # On tflite-runtime, TRANSPOSE aborts if a leading axis that it keeps turns out empty.
        x = b.concat([b.narrow(x, 1, tap, 1) for tap in axis.starts], 3)
    return b.reshape(x, [*shape, ranks.count(b, [axis.size, channels])])


def sums(b: Builder, x: Tensor, axis: Axis) -> Tensor:
    """The sum of each window along one axis."""
    x, shape = padded(b, x, [axis]), _with(b.shape(x), axis.position, axis.output)
    if axis.size == 1 or not (axis.tiles or axis.output == 1):
        return total(b, taps(b, x, axis))
    x = b.narrow(x, axis.position, 0, b.calc("MUL", axis.output, axis.size))
    outer, inner = ranks.count(b, shape[: axis.position + 1]), ranks.count(b, shape[axis.position + 1 :])
    return b.reshape(b.reduce("SUM", b.reshape(x, [outer, axis.size, inner]), [1]), shape)


def patches(b: Builder, x: Tensor, axes: Sequence[Axis], value: float = 0) -> Tensor:
    """[batch, *output, window and channel], with `value` for the padding."""
    x = padded(b, x, axes, value)
    for axis in reversed(axes):
        x = taps_as_channels(b, x, axis)
    return x


def spread(b: Builder, parts: Sequence[Tensor], axis: Axis) -> Tensor:
    """The transpose of padding and `taps`: for each input, the sum of the parts at the taps that meet it."""
    shape, at, starts = b.shape(parts[0]), axis.position, axis.starts
    outer, inner = ranks.count(b, shape[:at]), ranks.count(b, shape[at + 1 :])
    length = b.calc("MUL", axis.output, axis.stride)
    rows = [b.reshape(part, [outer, axis.output, 1, inner]) for part in parts]
    # As many adjacent taps as the stride is long meet different inputs, so they interleave.
    group = axis.stride if axis.dilation == 1 else 1
    terms = []
    for first in range(0, axis.size, group):
        members = rows[first : first + group]
        term = ranks.pad(b, b.concat(members, 2), {2: (0, axis.stride - len(members))})
        terms.append((starts[first], b.reshape(term, [outer, length, inner])))
    last = terms[-1][0]
    summed = total(b, [ranks.pad(b, term, {1: (start, last - start)}) for start, term in terms])
    # VALID windows may leave the last inputs out.
    missing = b.calc("SUB", b.calc("ADD", axis.before, axis.length), b.calc("ADD", length, last))
    summed = ranks.pad(b, summed, {1: (0, b.calc("MAXIMUM", missing, 0))})
    return b.reshape(b.narrow(summed, 1, axis.before, axis.length), _with(shape, at, axis.length))


def unpatched(b: Builder, values: Tensor, batch: Size, axes: Sequence[Axis], channels: int) -> Tensor:
    """The transpose of `patches`. `values` may have any shape that keeps their order."""
    width = math.prod(axis.size for axis in axes) * channels
    values = b.reshape(values, [batch, *(axis.output for axis in axes), width])
    for axis in axes:
        width //= axis.size
        values = spread(b, [b.narrow(values, -1, i * width, width) for i in range(len(axis.starts))], axis)
    return values


def frames(b: Builder, x: Tensor) -> Tensor:
    """Volumes as a batch of images."""
    batch, depth, *rest = b.shape(x)
    return b.reshape(x, [ranks.count(b, [batch, depth]), *rest])


def in_plane(axes: Sequence[Axis]) -> list[Axis]:
    """The height and width of a 3-D window, as axes of `frames`."""
    return [axis._replace(position=axis.position - 1) for axis in axes[1:]]
