"""Windows copied out as channels."""

from __future__ import annotations

import math

from flexdelegate import limits
from flexdelegate.kernels.nn.sliding import patches
from flexdelegate.kernels.nn.windows import forward_window, pool_window
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.values import Array


@kernel("ExtractImagePatches", "ExtractVolumePatches", shape=given())
def extract_patches(
    x: Array, *, ksizes: list[int], strides: list[int], padding: str, rates: list[int] | None = None
) -> Array:
    window = pool_window(x.shape, ksizes, strides, padding, dilations=rates)
    shape = limits.checked_shape((len(x), *window.output, math.prod(window.size) * x.shape[-1]), x.itemsize)
    return patches(x, forward_window(window, padding)).reshape(shape)
