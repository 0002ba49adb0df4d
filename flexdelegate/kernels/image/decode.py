"""The Decode ops. As in TensorFlow, the contents decide the format, whatever the op's name, except for BMP."""

from __future__ import annotations

import struct

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.image import gif, jpeg, png
from flexdelegate.kernels.image.pillow import invalid
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import shaped
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand, Unknown
from flexdelegate.protos.dtypes import DType

_MAGIC = {"JPEG": jpeg.MAGIC, "PNG": png.MAGIC, "GIF": gif.MAGIC, "BMP": b"BM"}
_COMPRESSED = ("JPEG", "PNG", "GIF")
_BMP_HEADER = struct.Struct("<10xi4xii2xH2x")


def _identify(contents: Array, channels: int, accepted: tuple[str, ...]) -> tuple[str, bytes]:
    require_rank(contents, 0, "contents")
    if channels not in (0, 1, 3, 4):
        raise InvalidArgumentError(f"channels must be 0, 1, 3 or 4, but is {channels}")
    data = contents.item()
    for kind in accepted:
        if data.startswith(_MAGIC[kind]):
            return kind, data
    raise invalid(" or ".join(accepted), f"it starts with {data[:8]!r}")


def _bmp(data: bytes, channels: int) -> Array:
    """TensorFlow takes the bytes as they lie: it reads neither a palette nor bit masks."""
    if len(data) < _BMP_HEADER.size:
        raise invalid("BMP", "it is cut short")
    start, width, height, bits = _BMP_HEADER.unpack_from(data)
    own = bits // 8
    line = (width * own + 3) // 4 * 4
    if own not in (1, 3, 4) or width <= 0 or not height or start < 0 or len(data) != start + line * abs(height):
        raise invalid("BMP", f"{len(data)} bytes do not hold {height} by {width} pixels of {bits} bits")
    if channels == 1:
        raise InvalidArgumentError("channels must be 0, 3 or 4 for a BMP")
    pixels = np.ndarray((abs(height), width, own), np.uint8, data, start, (line, own, 1))[:: -1 if height > 0 else 1]
    image = np.full(limits.checked_shape((abs(height), width, channels or own), 4), 255, np.uint8)
    image[:, :, :3] = pixels[:, :, 2::-1]
    if own == image.shape[2] == 4:
        image[:, :, 3] = pixels[:, :, 3]
    return image


def _decode(kind: str, data: bytes, channels: int, dtype: DType = DType.UINT8, all_frames: bool = True) -> Array:
    """A GIF has rank 4, and the others rank 3."""
    if dtype not in (DType.UINT8, DType.UINT16, DType.FLOAT32):
        raise InvalidArgumentError(f"dtype must be uint8, uint16 or float32, but is {dtype}")
    if kind == "PNG":
        image = png.decode(data, channels, wide=dtype is not DType.UINT8)
    elif kind == "GIF":
        if channels not in (0, 3):
            raise InvalidArgumentError(f"channels must be 0 or 3 for a GIF, but is {channels}")
        image = gif.decode(data, all_frames)
    else:
        image = jpeg.decode(data, channels) if kind == "JPEG" else _bmp(data, channels)
    if dtype is DType.FLOAT32:
        return image.astype(np.float32) * np.float32(1 / np.iinfo(image.dtype).max)
    return image if image.dtype == dtype.dtype else image.astype(np.uint16) << 8


def _still(image: Array) -> Array:
    if image.ndim == 4 and len(image) > 1:
        raise InvalidArgumentError(f"contents is a GIF of {len(image)} frames, which needs DecodeGif or DecodeImage")
    return image.reshape(image.shape[-3:])


def _still_shape(*_: Operand, channels: int) -> Dims:
    return (None, None, channels or None)


def _image_shape(contents: Operand, *, channels: int, expand_animations: bool) -> Dims:
    if expand_animations:  # The rank then depends on the format.
        raise Unknown
    return _still_shape(channels=channels)


@kernel("DecodeImage", shape=_image_shape)
def decode_image(contents: Array, *, channels: int, dtype: DType, expand_animations: bool) -> Array:
    image = _decode(*_identify(contents, channels, tuple(_MAGIC)), channels, dtype, expand_animations)
    return image if expand_animations else _still(image)


@kernel("DecodePng", shape=_still_shape)
def decode_png(contents: Array, *, channels: int, dtype: DType) -> Array:
    return _still(_decode(*_identify(contents, channels, _COMPRESSED), channels, dtype))


@kernel("DecodeGif", shape=shaped((None, None, None, 3)))
def decode_gif(contents: Array) -> Array:
    image = _decode(*_identify(contents, 3, _COMPRESSED), 3)
    return image.reshape(-1, *image.shape[-3:])


@kernel("DecodeBmp", shape=_still_shape)
def decode_bmp(contents: Array, *, channels: int) -> Array:
    return _decode(*_identify(contents, channels, ("BMP",)), channels)


# A file that is cut short is refused unless it is to be recovered, and then every line counts as read.
@kernel("DecodeJpeg", "DecodeAndCropJpeg", shape=_still_shape, ignores=("acceptable_fraction",))
def decode_jpeg(
    contents: Array,
    crop_window: Array | None = None,
    *,
    channels: int,
    ratio: int,
    fancy_upscaling: bool,
    try_recover_truncated: bool,
    dct_method: str,
) -> Array:
    kind, data = _identify(contents, channels, _COMPRESSED if crop_window is None else ("JPEG",))
    if kind != "JPEG":
        return _still(_decode(kind, data, channels))
    image = jpeg.decode(data, channels, ratio, fancy_upscaling, dct_method, try_recover_truncated)
    if crop_window is None:
        return image
    if crop_window.shape == (4,):
        top, left, height, width = crop_window.tolist()
        if 0 <= top < top + height <= image.shape[0] and 0 <= left < left + width <= image.shape[1]:
            return image[top : top + height, left : left + width]
    raise InvalidArgumentError(f"crop_window {crop_window.tolist()} does not fit an image of shape {list(image.shape)}")
