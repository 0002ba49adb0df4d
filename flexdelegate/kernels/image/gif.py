"""GIF. Frames are composed here: TensorFlow ignores disposal methods and the declared canvas, and Pillow does not."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flexdelegate import limits
from flexdelegate.kernels.image.pillow import decompress, invalid
from flexdelegate.kernels.values import Array

MAGIC = b"GIF8"


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    interlaced: bool
    palette: bytes
    transparent: int
    code_size: int
    codes: bytes


def _frames(data: bytes) -> Iterator[_Frame]:
    file = io.BytesIO(data)

    def read(size: int) -> bytes:
        if len(part := file.read(size)) < size:
            raise invalid("GIF", "it is cut short")
        return part

    def palette(flags: int) -> bytes:
        return read(6 << (flags & 7)) if flags & 0x80 else b""

    def blocks() -> bytes:
        start = file.tell()
        while size := read(1)[0]:
            read(size)
        return data[start : file.tell()]

    shared, transparent = palette(read(13)[10]), -1
    while (kind := read(1)) != b";":
        if kind == b"!":
            label, body = read(1), blocks()
            if label == b"\xf9" and body[0] == 4:
                transparent = body[4] if body[1] & 1 else -1
        elif kind == b",":
            left, top, width, height, flags = struct.unpack("<HHHHB", read(9))
            colours = palette(flags) or shared
            yield _Frame(left, top, width, height, bool(flags & 0x40), colours, transparent, read(1)[0], blocks())
            transparent = -1
        else:
            raise invalid("GIF", f"it has a block of unknown kind {kind!r}")


def decode(data: bytes, all_frames: bool) -> Array:
    """[frames, height, width, 3]."""
    frames = list(_frames(data))
    if not frames:
        raise invalid("GIF", "it has no frames")
    count = len(frames) if all_frames else 1
    shape = (count, max(frame.height for frame in frames), max(frame.width for frame in frames), 3)
    images = np.zeros(limits.checked_shape(shape, 4), np.uint8)
    for i, frame in enumerate(frames[:count]):
        options = frame.code_size, frame.interlaced
        indices = decompress("GIF", "P", frame.height, frame.width, frame.codes, "gif", *options)
        images[i] = images[max(i - 1, 0)]
        area = images[i, frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
        indices = indices[: area.shape[0], : area.shape[1]]
        colours = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
        if indices.size and int(indices.max()) >= len(colours):
            raise invalid("GIF", f"frame {i} uses a colour that its palette lacks")
        np.copyto(area, colours.take(indices[:, :, 0], 0), where=indices != np.int16(frame.transparent))
    return images
