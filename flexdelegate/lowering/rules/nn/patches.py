"""Windows copied out as channels."""

from __future__ import annotations

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers.windows import Ints, forward_axes, geometry, patches, pool_size
from subgraphs import Tensor


@rule("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    b: Builder, x: Tensor, *, ksizes: Ints, strides: Ints, padding: str, rates: Ints | None = None
) -> Tensor:
    window = geometry(b.shape(x), pool_size(ksizes, "NHWC"), strides, padding, dilations=rates)
    x, axes = forward_axes(b, x, window, padding)
    if not all(axis.tiles for axis in axes):
        b.prefer_kernel()
    return patches(b, x, axes)
