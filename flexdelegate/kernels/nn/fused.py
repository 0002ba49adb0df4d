"""Convolutions that graph tools have merged with the mirror padding, and the resizing, before them."""

from __future__ import annotations

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.array.padding import mirror_pad
from flexdelegate.kernels.image.resize import resize_bilinear
from flexdelegate.kernels.nn.convolution import convolve
from flexdelegate.kernels.nn.windows import centred
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import given
from flexdelegate.kernels.values import Array, require_rank


@kernel("FusedPadConv2D", shape=given("paddings"), uses_blas=True)
def pad_and_convolve(
    x: Array, paddings: Array, weights: Array, *, mode: str, strides: list[int], padding: str
) -> Array:
    """Each image gets its own result. Against the op's definition, TensorFlow 2.19.1 gives them all the first's."""
    require_rank(x, 4, "input")
    padded = mirror_pad(x, paddings, mode=mode)
    if len(padded) != len(x):
        raise InvalidArgumentError(f"paddings {paddings.tolist()} must leave the batch as it is")
    return convolve(padded, weights, rank=4, strides=strides, padding=padding, place=centred)


@kernel("FusedResizeAndPadConv2D", shape=given("size", "paddings"), uses_blas=True)
def resize_pad_and_convolve(
    x: Array,
    size: Array,
    paddings: Array,
    weights: Array,
    *,
    resize_align_corners: bool,
    mode: str,
    strides: list[int],
    padding: str,
) -> Array:
    resized = resize_bilinear(x, size, align_corners=resize_align_corners, half_pixel_centers=False)
    return pad_and_convolve(
        resized.astype(x.dtype, copy=False), paddings, weights, mode=mode, strides=strides, padding=padding
    )
