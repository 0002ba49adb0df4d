"""JPEG, on libjpeg-turbo.

Pillow offers the accurate inverse DCT with smooth chroma upsampling, or the fast one with replication. TensorFlow's
default is the fast one with smooth upsampling, which simplejpeg offers. What that cannot decode (a damaged file, rare
chroma layouts) gets the upsampling asked for, and may differ from TensorFlow's pixels by about ten levels.
"""

from __future__ import annotations

import io
import struct
from contextlib import suppress

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.image.pillow import decompress, invalid
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR
from flexdelegate.kernels.values import Array, require_rank

MAGIC = b"\xff\xd8\xff"
_END = b"\xff\xd9"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_MAX_SIDE = 65500


def decode(
    data: bytes, channels: int, ratio: int = 1, smooth: bool = True, dct_method: str = "", recover: bool = False
) -> Array:
    from PIL.JpegImagePlugin import JpegImageFile

    if channels == 4 or ratio not in (1, 2, 4, 8) or dct_method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise InvalidArgumentError(f"JPEG has no channels={channels}, ratio={ratio} and dct_method={dct_method!r}")
    try:
        header = JpegImageFile(io.BytesIO(data))
    except (OSError, SyntaxError, ValueError) as error:
        raise invalid("JPEG", error) from error
    gray = channels == 1 or (not channels and header.mode == "L")
    if header.mode == "CMYK" and gray:
        raise InvalidArgumentError("a CMYK JPEG cannot be decoded to one channel")
    mode = "CMYK" if header.mode == "CMYK" else "L" if gray else "RGB"
    subsampled = not gray and len({layer[1:3] for layer in header.layer}) > 1
    fast = dct_method != "INTEGER_ACCURATE"
    draft = not smooth if subsampled and ratio < 8 else fast
    height, width = -(-header.height // ratio), -(-header.width // ratio)
    if draft != fast and mode == "RGB":
        from simplejpeg import decode_jpeg

        if ratio > 1 and max(header.size) < 8:  # simplejpeg takes a size, and several ratios would give this one.
            raise UnimplementedError(f"a JPEG under 8 pixels wide and high cannot be decoded with ratio={ratio}")
        limits.checked_shape((height, width, 4), 4)
        least = {"min_height": height, "min_width": width} if ratio > 1 else {}
        with suppress(ValueError):
            return decode_jpeg(data, mode, fastdct=fast, fastupsample=not smooth, **least)
    pixels = decompress("JPEG", mode, height, width, data + _END if recover else data, "jpeg", mode, "", ratio, draft)
    if mode != "CMYK":
        return pixels
    light = (pixels if "adobe" in header.info else ~pixels).astype(np.uint16)
    return (light[:, :, :3] * light[:, :, 3:] // 255).astype(np.uint8)


@kernel("EncodeJpeg", shape=SCALAR)
def encode_jpeg(
    image: Array,
    *,
    quality: int,
    format: str = "",
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> bytes:
    from PIL import Image

    require_rank(image, 3, "image")
    height, width, channels = image.shape
    if (format, channels) not in (("", 1), ("", 3), ("grayscale", 1), ("rgb", 3)):
        raise InvalidArgumentError(f"an image with {channels} channels cannot be encoded with format={format!r}")
    if not image.size or max(height, width) > _MAX_SIDE:
        raise InvalidArgumentError(f"a JPEG cannot have {height} by {width} pixels")
    if not 0 <= quality <= 100 or density_unit not in ("in", "cm"):
        raise InvalidArgumentError(f"quality {quality} must be in [0, 100], and density_unit {density_unit!r} in or cm")
    file = io.BytesIO()
    Image.frombytes("RGB" if channels == 3 else "L", (width, height), image.tobytes()).save(
        file,
        "JPEG",
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling and channels == 3 else "4:4:4",
    )
    # Pillow knows only inches, and XMP only in recent versions. The JFIF segment has its density at bytes 13 to 17.
    data = file.getvalue()
    density = struct.pack(">BHH", 2 if density_unit == "cm" else 1, x_density & 0xFFFF, y_density & 0xFFFF)
    xmp = _XMP + xmp_metadata.encode(errors="surrogateescape")
    if len(xmp) + 2 > 0xFFFF:
        raise InvalidArgumentError(f"xmp_metadata of {len(xmp_metadata)} bytes does not fit in a JPEG segment")
    segment = struct.pack(">HH", 0xFFE1, len(xmp) + 2) + xmp if xmp_metadata else b""
    return data[:13] + density + data[18:20] + segment + data[20:]


@kernel("EncodeJpegVariableQuality", shape=SCALAR)
def encode_jpeg_variable_quality(image: Array, quality: Array) -> bytes:
    require_rank(quality, 0, "quality")
    return encode_jpeg(image, quality=int(quality))
