"""Colour adjustments and conversions, on a plane for each channel, in arithmetic alone so that XNNPACK takes it all."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import fitted
from flexdelegate.lowering.rules.helpers.terms import Term, from_half
from subgraphs import Tensor

_TINY = float(np.finfo(np.float32).tiny)
_PRIMARIES = (0.0, 1 / 3, 2 / 3)
"""The hues of red, green and blue."""


def _planes(b: Builder, images: Tensor, min_rank: int, *scalars: Tensor) -> list[Tensor]:
    b.require_rank(0, *scalars)
    images = fitted(b, images, b.shape(images, min_rank=min_rank)[-1:], [3], "the number of channels")
    pixels = b.reshape(from_half(b, images), [-1, 3])
    return b.ops("SPLIT", 0, b.transpose(pixels, [1, 0]), count=3, numSplits=3)


def _like(b: Builder, images: Tensor, planes: Sequence[Tensor], *sources: Tensor) -> Tensor:
    """A pixel for which any source is NaN has it in every channel."""
    result = Term(b, b.concat(planes, 0)).keeping_nan(*[Term(b, x) for x in sources])
    pixels = b.cast(b.transpose(result.tensor, [1, 0]), images.dtype)
    return b.reshape(pixels, [*b.shape(images)[:-1], 3])


def _extremes(b: Builder, rgb: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The least and the greatest channel of each pixel, and their difference."""
    low, high = reduce(partial(b.op, "MINIMUM"), rgb), reduce(partial(b.op, "MAXIMUM"), rgb)
    return low, high, b.op("SUB", high, low)


def _ratio(b: Builder, top: Tensor, bottom: Tensor) -> Tensor:
    """For a `top` that is 0 wherever `bottom` is not positive."""
    return b.op("DIV", top, b.op("MAXIMUM", bottom, _TINY))


def _is_positive(b: Builder, x: Tensor) -> Tensor:
    return _ratio(b, b.op("RELU", x), x)


def _hue(b: Builder, rgb: Sequence[Tensor]) -> Tensor:
    # The distance from red along the edge of the colour hexagon, which is taken from 1 on the blue side.
    (red, green, blue), (low, high, spread) = rgb, _extremes(b, rgb)
    edge = reduce(partial(b.op, "ADD"), [b.op("SUB", high, red), b.op("SUB", green, low), b.op("SUB", blue, low)])
    distance = _ratio(b, edge, b.op("MUL", spread, 6.0))
    return b.op("ABS", b.op("SUB", _is_positive(b, b.op("SUB", blue, green)), distance))


def _pure(b: Builder, distance: Tensor) -> Tensor:
    """A channel of the saturated colour whose hue lies at this distance from that channel's primary."""
    return b.op("MINIMUM", b.op("RELU", b.op("SUB", 2.0, b.op("MUL", b.op("ABS", distance), 6.0))), 1.0)


@rule("RGBToHSV")
def rgb_to_hsv(b: Builder, images: Tensor) -> Tensor:
    b.prefer_kernel()
    rgb = _planes(b, images, 1)
    _, high, spread = _extremes(b, rgb)
    saturation = _ratio(b, b.op("MUL", spread, _is_positive(b, high)), high)
    return _like(b, images, [_hue(b, rgb), saturation, high], *rgb)


@rule("HSVToRGB")
def hsv_to_rgb(b: Builder, images: Tensor) -> Tensor:
    b.prefer_kernel()
    hue, saturation, value = _planes(b, images, 1)
    # A hue outside [0, 1] is not wrapped: it is red.
    from_red = b.op("RELU", b.op("MINIMUM", hue, b.op("SUB", 1.0, hue)))
    distances = [from_red, *[b.op("SUB", hue, primary) for primary in _PRIMARIES[1:]]]
    grey = b.op("SUB", 1.0, saturation)
    shades = [b.op("ADD", b.op("MUL", _pure(b, distance), saturation), grey) for distance in distances]
    return _like(b, images, [b.op("MUL", shade, value) for shade in shades], hue)


@rule("AdjustHue")
def adjust_hue(b: Builder, images: Tensor, delta: Tensor) -> Tensor:
    b.prefer_kernel()
    rgb = _planes(b, images, 3, delta)
    low, _, spread = _extremes(b, rgb)
    hue, turn = _hue(b, rgb), b.op("SUB", delta, b.op("FLOOR", delta))
    distances = [b.op("ADD", hue, b.op("SUB", turn, primary)) for primary in _PRIMARIES]
    pure = [_pure(b, b.op("SUB", distance, b.op("ROUND", distance))) for distance in distances]
    return _like(b, images, [b.op("ADD", b.op("MUL", plane, spread), low) for plane in pure], *rgb, delta)


@rule("AdjustSaturation")
def adjust_saturation(b: Builder, images: Tensor, scale: Tensor) -> Tensor:
    b.prefer_kernel()
    rgb = _planes(b, images, 3, scale)
    _, high, spread = _extremes(b, rgb)
    # Hue and value stay, so each channel's distance below the greatest is scaled, at most until the least is 0.
    factor = _ratio(b, b.op("RELU", b.op("MINIMUM", high, b.op("MUL", spread, scale))), spread)
    planes = [b.op("ADD", b.op("MUL", b.op("SUB", plane, high), factor), high) for plane in rgb]
    return _like(b, images, planes, *rgb, scale)


@rule("AdjustContrastv2")
def adjust_contrast(b: Builder, images: Tensor, factor: Tensor) -> Tensor:
    b.prefer_kernel()
    shape = b.shape(images, min_rank=3)
    b.require_rank(0, factor)
    if 0 in shape:
        return images
    # At rank 4, the XNNPACK of tflite-runtime would take the mean for a pool, and lose NaN.
    x = ranks.merged(b, images, len(shape) - 3, len(shape) - 1)
    means = b.reduce("MEAN", x, [1], keep=True)
    return b.reshape(b.op("ADD", b.op("MUL", b.op("SUB", x, means), factor), means), shape)


@rule("AdjustContrast")
def adjust_contrast_within(b: Builder, images: Tensor, factor: Tensor, low: Tensor, high: Tensor) -> Tensor:
    b.require_rank(0, low, high)
    return Term(b, adjust_contrast(b, b.cast(images, "float32"), factor)).clipped(Term(b, low), Term(b, high)).tensor
