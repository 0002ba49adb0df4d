"""The geometry of sliding windows, on sizes and shapes alone: padding, output sizes and data formats."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.values import Shape
from flexdelegate.ops.dims import Dim, Dims, is_known

T = TypeVar("T")

_CHANNELS_FIRST = {"NHWC": False, "NDHWC": False, "NCHW": True, "NCDHW": True}
_ANY_LENGTH = 1 << 40


class Window(NamedTuple):
    """Each field has one entry for each spatial axis."""

    input: Shape
    size: Shape
    strides: Shape
    dilations: Shape
    output: Shape
    before: Shape
    after: Shape


class Tap(NamedTuple):
    """One offset within a window, along one axis: the outputs for which it is not padding, and the inputs it meets."""

    offset: int
    outputs: slice
    inputs: slice


def channels_first(data_format: str) -> bool:
    if data_format not in _CHANNELS_FIRST:
        raise UnimplementedError(f"data_format {data_format!r} is not supported")
    return _CHANNELS_FIRST[data_format]


def spatial(values: Sequence[T], data_format: str) -> tuple[T, ...]:
    """The entries of a shape or per-dimension attribute other than those of the batch and the channels."""
    return tuple(values[2:] if channels_first(data_format) else values[1:-1])


def extent(
    length: int, size: int, stride: int, dilation: int, padding: str, explicit: tuple[int, int] = (0, 0)
) -> tuple[int, int, int]:
    """Along one axis: the output's length, and the padding before and after the input."""
    span = (size - 1) * dilation + 1
    if padding == "SAME":
        output = -(-length // stride)
        total = max((output - 1) * stride + span - length, 0)
        return output, total // 2, total - total // 2
    if padding not in ("VALID", "EXPLICIT"):
        raise InvalidArgumentError(f"padding must be SAME, VALID or EXPLICIT, not {padding!r}")
    room = length + sum(explicit) - span + stride
    if room <= -stride:  # TensorFlow divides toward zero, so a window that is a little too long gives no outputs.
        raise InvalidArgumentError(f"a window that spans {span} does not fit in a dimension of {length}")
    return max(room, 0) // stride, *explicit


def window(
    shape: Shape,
    size: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] | None = None,
    explicit_paddings: Sequence[int] = (),
) -> Window:
    """The window of spatial `size` over an input of `shape`. The other arguments are the op's attributes."""
    rates = (1,) * len(shape) if dilations is None else tuple(dilations)
    return _window(shape, tuple(size), tuple(strides), padding, data_format, rates, tuple(explicit_paddings))


def pool_window(
    shape: Shape,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] | None = None,
    explicit_paddings: Sequence[int] = (),
) -> Window:
    """Like `window`, where `ksize` has entries for the batch and the channels too."""
    size = _spatial_attr(tuple(ksize), len(shape), data_format, "ksize", 1)
    return window(shape, size, strides, padding, data_format, dilations, explicit_paddings)


def output_shape(
    shape: Dims,
    channels: Dim,
    size: Sequence[Dim],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] | None = None,
    explicit_paddings: Sequence[int] = (),
) -> Dims:
    """For shape rules: the output of `window`, where any size may be unknown."""
    stand_in = tuple(dim if is_known(dim) else _ANY_LENGTH for dim in shape)
    reach = [dim if is_known(dim) else 1 for dim in size]
    found = window(stand_in, reach, strides, padding, data_format, dilations, explicit_paddings)
    dims: list[Dim] = []
    for dim, span, before, after in zip(spatial(shape, data_format), size, found.input, found.output):
        if not is_known(span) and padding != "SAME":
            dims.append(None)
        else:
            dims.append(after if is_known(dim) else dim if after == before else None)
    return (shape[0], channels, *dims) if channels_first(data_format) else (shape[0], *dims, channels)


def channel_count(shape: Dims, data_format: str) -> Dim:
    return shape[1 if channels_first(data_format) else -1]


@lru_cache(maxsize=1024)
def centred(window: Window, padding: str) -> Window:
    """The window moved so that inputs which a long stride leaves over fall at both ends; `before` may turn negative.

    The definitions leave them all at the end, but TensorFlow's CPU kernels of FusedPadConv2D, FusedResizeAndPadConv2D
    and QuantizedConv2D do this, as do those named at `forward_window`.
    """
    if 0 in window.output or max(window.dilations) > 1:
        return window
    axes = zip(window.input, window.size, window.strides, window.output)
    held_back = 1 if padding == "VALID" else 0
    spare = [length - (output - 1) * stride - size - held_back for length, size, stride, output in axes]
    return window._replace(before=tuple(pad - max(count, 0) // 2 for pad, count in zip(window.before, spare)))


def forward_window(window: Window, padding: str) -> Window:
    """Conv3D, MaxPool3D, AvgPool3D and ExtractVolumePatches centre SAME windows; gradients and 2-D ops do not."""
    return centred(window, padding) if padding == "SAME" and len(window.size) == 3 else window


@lru_cache(maxsize=1024)
def _window(
    shape: Shape, size: Shape, strides: Shape, padding: str, data_format: str, dilations: Shape, explicit: Shape
) -> Window:
    rank = len(shape)
    if rank != len(size) + 2:
        raise InvalidArgumentError(f"an input of shape {list(shape)} does not suit a window of size {list(size)}")
    if 0 in size:
        raise InvalidArgumentError(f"the window of size {list(size)} is empty")
    if len(explicit) != (2 * rank if padding == "EXPLICIT" else 0):
        raise InvalidArgumentError(f"explicit_paddings {list(explicit)} does not suit {padding} padding at rank {rank}")
    explicit = explicit or (0,) * (2 * rank)
    pads = zip(*(_spatial_attr(explicit[side::2], rank, data_format, "explicit_paddings", 0) for side in (0, 1)))
    axes = (
        spatial(shape, data_format),
        size,
        _spatial_attr(strides, rank, data_format, "strides", 1),
        _spatial_attr(dilations, rank, data_format, "dilations", 1),
    )
    output, before, after = zip(*(extent(n, k, s, d, padding, (b, a)) for n, k, s, d, (b, a) in zip(*axes, pads)))
    return Window(*axes, output, before, after)


@lru_cache(maxsize=1024)
def _spatial_attr(values: Shape, rank: int, data_format: str, name: str, neutral: int) -> Shape:
    if len(values) != rank or rank < 3 or min(values) < neutral:
        raise InvalidArgumentError(
            f"{name} must hold a number of at least {neutral} for each of {rank} dimensions, not {list(values)}"
        )
    if values[0] != neutral or values[1 if channels_first(data_format) else -1] != neutral:
        raise UnimplementedError(f"{name} must be {neutral} for the batch and the channels, not {list(values)}")
    return spatial(values, data_format)


@lru_cache(maxsize=256)
def taps(window: Window) -> tuple[tuple[Tap, ...], ...]:
    """For each axis, the offsets at which some window meets the input."""
    return tuple(_taps(*axis) for axis in zip(*window[:-1]))


def _taps(length: int, size: int, stride: int, dilation: int, output: int, before: int) -> tuple[Tap, ...]:
    # Offsets are sought from each output where a huge window has more of them than there are pairs to meet.
    offsets: Sequence[int] = range(size)
    if size > length * output:
        reaches = {before + position - index * stride for index in range(output) for position in range(length)}
        offsets = sorted(
            reach // dilation for reach in reaches if reach % dilation == 0 and reach // dilation in offsets
        )
    found = []
    for offset in offsets:
        shift = offset * dilation - before
        first, last = max(-(shift // stride), 0), min((length - 1 - shift) // stride, output - 1)
        if first <= last:
            inputs = slice(first * stride + shift, last * stride + shift + 1, stride)
            found.append(Tap(offset, slice(first, last + 1), inputs))
    return tuple(found)
