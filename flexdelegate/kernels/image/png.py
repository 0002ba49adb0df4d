"""PNG. Pillow inflates and unfilters; the chunks are handled here, as it keeps only 8 bits of a 16-bit colour."""

from __future__ import annotations

import struct
import zlib

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.image.pillow import decompress, invalid
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, strings

MAGIC = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBBBBB")
_PALETTE = 3
# For each colour type: Pillow's mode, and the bit depths that it may have.
_TYPES = {
    0: ("L", (1, 2, 4, 8, 16)),
    4: ("LA", (8, 16)),
    2: ("RGB", (8, 16)),
    6: ("RGBA", (8, 16)),
    _PALETTE: ("P", (1, 2, 4, 8)),
}
_LUMA = np.array([9797, 19234, 3737])
"""0.299, 0.587 and the rest, as libpng rounds them to 15 bits."""


def _chunks(data: bytes) -> dict[bytes, bytes]:
    """The body of each kind of chunk, with those of a repeated kind joined."""
    bodies: dict[bytes, list[bytes]] = {}
    offset = len(MAGIC)
    while b"IEND" not in bodies:
        end = offset + 8 + int.from_bytes(data[offset : offset + 4], "big")
        if end + 4 > len(data):
            raise invalid("PNG", "it is cut short")
        name = data[offset + 4 : offset + 8]
        if zlib.crc32(memoryview(data)[offset + 4 : end]) == int.from_bytes(data[end : end + 4], "big"):
            bodies.setdefault(name, []).append(data[offset + 8 : end])
        elif not name[:1].islower():  # A damaged optional chunk is only skipped.
            raise invalid("PNG", f"its {name!r} chunk fails its checksum")
        offset = end + 4
    return {name: b"".join(parts) for name, parts in bodies.items()}


def _samples(data: bytes, mode: str, depth: int, height: int, width: int, interlaced: int) -> Array:
    def unpack(mode: str, layout: str) -> Array:
        return decompress("PNG", mode, height, width, data, "zip", layout, interlaced)

    if depth < 8:
        return unpack("P", f"P;{depth}")
    if depth == 8:
        return unpack(mode, mode)
    if mode.startswith("L"):
        doubled = "LA" if mode == "L" else "RGBA"
        return unpack(doubled, doubled).view(">u2").astype(np.uint16)
    return unpack(mode, f"{mode};16B").astype(np.uint16) << 8 | unpack(mode, f"{mode};16L")


def _gray(rgb: Array, chunks: dict[bytes, bytes]) -> Array:
    gamma = 0.45455 if b"sRGB" in chunks else int.from_bytes(chunks.get(b"gAMA", b"")[:4], "big") / 1e5 or 1
    if abs(gamma - 1) <= 0.05:
        return ((rgb @ _LUMA + (1 << 14) * (rgb.itemsize - 1)) >> 15).astype(rgb.dtype)[:, :, None]
    # With a known gamma, libpng mixes the channels in linear light.
    top = np.iinfo(rgb.dtype).max
    linear = np.floor(np.rint((rgb / top) ** (1 / gamma) * top) @ _LUMA / (1 << 15) + 0.5)
    gray = np.rint((linear / top) ** gamma * top).astype(rgb.dtype)[:, :, None]
    return np.where((rgb == rgb[:, :, :1]).all(2, keepdims=True), rgb[:, :, :1], gray)


def decode(data: bytes, channels: int, wide: bool) -> Array:
    """The pixels as uint16 if `wide`, else as uint8."""
    chunks = _chunks(data)
    if len(chunks.get(b"IHDR", b"")) != _HEADER.size or b"IDAT" not in chunks:
        raise invalid("PNG", "it lacks a header or pixels")
    width, height, depth, kind, *methods, interlaced = _HEADER.unpack(chunks[b"IHDR"])
    mode, depths = _TYPES.get(kind, ("", ()))
    if depth not in depths or any(methods) or interlaced > 1 or (kind == _PALETTE and b"PLTE" not in chunks):
        raise invalid("PNG", f"its header, of colour type {kind} and depth {depth}, is wrong, or it lacks a palette")
    pixels = _samples(chunks[b"IDAT"], mode, depth, height, width, interlaced)

    transparency, top = chunks.get(b"tRNS", b""), (1 << depth) - 1
    if kind == _PALETTE:
        table = np.frombuffer(chunks[b"PLTE"].ljust(768, b"\0"), np.uint8, 768).reshape(256, 3)
        if transparency:
            table = np.column_stack([table, np.frombuffer(transparency.ljust(256, b"\xff"), np.uint8, 256)])
        pixels = table.take(pixels[:, :, 0], 0)
    own = pixels.shape[2]
    channels = channels or own
    colour, alpha = (pixels, None) if own % 2 else (pixels[:, :, :-1], pixels[:, :, -1:])
    if alpha is None and channels == 4:
        # TensorFlow's opaque is the greatest value of the file's depth, even where that is less than 8 bits.
        alpha = np.full((height, width, 1), top, pixels.dtype)
        if len(transparency) == 2 * own:
            shown = (colour != np.frombuffer(transparency, ">u2") & top).any(2, keepdims=True)
            alpha = shown.astype(pixels.dtype) * np.iinfo(pixels.dtype).max
    if depth < 8 and kind != _PALETTE:
        colour = colour * np.uint8(255 // top)
    if (channels < 3) != (own < 3):
        colour = _gray(colour, chunks) if channels < 3 else colour.repeat(3, 2)
    pixels = colour if alpha is None or channels % 2 else np.concatenate([colour, alpha], 2)
    if wide == (depth == 16):
        return pixels
    return pixels.astype(np.uint16) * 257 if wide else (pixels >> 8).astype(np.uint8)


def _chunk(name: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4, "big") + name + body + zlib.crc32(name + body).to_bytes(4, "big")


def _encode(image: Array, compression: int) -> bytes:
    height, width, channels = image.shape
    lines = image.astype(image.dtype.newbyteorder(">"), order="C").view(np.uint8).reshape(height, -1)
    step = channels * image.itemsize
    # Every line has filter 1, the difference from the pixel on the left.
    filtered = np.insert(lines, 0, 1, axis=1)
    filtered[:, 1 + step :] -= lines[:, :-step]
    header = _HEADER.pack(width, height, 8 * image.itemsize, list(_TYPES)[channels - 1], 0, 0, 0)
    pixels = zlib.compress(filtered.tobytes(), compression)
    return MAGIC + _chunk(b"IHDR", header) + _chunk(b"IDAT", pixels) + _chunk(b"IEND", b"")


@kernel("EncodePng", shape=lambda image: image.of_min_rank(3)[:-3])
def encode_png(image: Array, *, compression: int) -> Array:
    if image.ndim < 3 or not image.size or image.shape[-1] > 4 or image.dtype not in (np.uint8, np.uint16):
        raise InvalidArgumentError(f"a PNG cannot hold a {image.dtype} image of shape {list(image.shape)}")
    if not -1 <= compression <= 9:
        raise InvalidArgumentError(f"compression must be in [-1, 9], but is {compression}")
    return strings([_encode(one, compression) for one in image.reshape(-1, *image.shape[-3:])], image.shape[:-3])
