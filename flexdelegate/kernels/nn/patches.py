"""Windows copied out as channels."""

from __future__ import annotations

import math

from flexdelegate import limits
from flexdelegate.kernels.nn.sliding import patches
from flexdelegate.kernels.nn.windows import forward_window, output_shape, pool_window
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array
from flexdelegate.ops.dims import Dims, product
from flexdelegate.ops.operands import Operand


def _patches_shape(
    x: Operand, *, ksizes: list[int], strides: list[int], padding: str, rates: list[int] | None = None
) -> Dims:
    depth = product([*ksizes, x.of_min_rank(3)[-1]])
    return output_shape(x.shape, depth, ksizes[1:-1], strides, padding, dilations=rates)


@kernel("ExtractImagePatches", "ExtractVolumePatches", shape=_patches_shape)
def extract_patches(
    x: Array, *, ksizes: list[int], strides: list[int], padding: str, rates: list[int] | None = None
) -> Array:
    window = pool_window(x.shape, ksizes, strides, padding, dilations=rates)
    shape = limits.checked_shape((len(x), *window.output, math.prod(window.size) * x.shape[-1]), x.itemsize)
    return patches(x, forward_window(window, padding)).reshape(shape)
