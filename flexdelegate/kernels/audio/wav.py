"""16-bit PCM WAV files. The standard `wave` module accepts and refuses other files than TensorFlow does."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.image.interpolation import round_half_away
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.shapes import from_partial

_RIFF = struct.Struct("<4sI4s")
_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")
_BEFORE_FORMAT = (b"JUNK", b"bext", b"iXML", b"qlty", b"mext", b"levl", b"link", b"axml")
_FULL_SCALE = 1 << 15


def _invalid(why: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"contents is not a 16-bit PCM WAV file: {why}")


def _read(layout: struct.Struct, data: bytes, offset: int) -> tuple[Any, ...]:
    if offset + layout.size > len(data):
        raise _invalid("it ends inside a header")
    return layout.unpack_from(data, offset)


def _parse(data: bytes) -> tuple[Array, int]:
    """The samples as [frames, channels], and their rate."""
    if _read(_RIFF, data, 0)[::2] != (b"RIFF", b"WAVE"):
        raise _invalid("it does not start with RIFF and WAVE")
    offset = _RIFF.size
    while (chunk := _read(_CHUNK, data, offset))[0] in _BEFORE_FORMAT:
        offset += _CHUNK.size + chunk[1]
    if chunk not in ((b"fmt ", 16), (b"fmt ", 18)):
        raise _invalid(f"it has a {chunk[0]!r} chunk of {chunk[1]} bytes in place of the format")
    encoding, channels, rate, byte_rate, frame_size, bits = _read(_FORMAT, data, offset + _CHUNK.size)
    if (encoding, bits) != (1, 16):
        raise _invalid(f"it has encoding {encoding} with {bits} bits")
    if not channels or (frame_size, byte_rate) != (2 * channels, 2 * channels * rate):
        raise _invalid(f"{channels} channels at {rate} Hz do not make {frame_size} bytes a frame, {byte_rate} a second")
    offset += _CHUNK.size + chunk[1]
    found = []
    while offset < len(data):
        name, size = _read(_CHUNK, data, offset)
        offset += _CHUNK.size
        if size >= 1 << 31:
            raise _invalid(f"its {name!r} chunk claims {size} bytes")
        if name == b"data":
            size -= size % frame_size
            if offset + size > len(data):
                raise _invalid("it ends inside its samples")
            found.append(np.frombuffer(data, "<i2", size // 2, offset))
        offset += size
    if len(found) != 1:
        raise _invalid(f"it has {len(found)} data chunks")
    return found[0].reshape(-1, channels), rate


def _wav_shapes(contents: Operand, *, desired_channels: int, desired_samples: int) -> list[Dims]:
    return [from_partial((desired_samples, desired_channels)), ()]


@kernel("DecodeWav", shape=_wav_shapes)
def decode_wav(contents: Array, *, desired_channels: int, desired_samples: int) -> tuple[Array, np.int32]:
    require_rank(contents, 0, "contents")
    samples, rate = _parse(contents.item())
    wanted = zip((desired_samples, desired_channels), samples.shape)
    frames, channels = limits.checked_shape((own if size == -1 else size for size, own in wanted), 4)
    samples = samples[:frames, :channels]
    audio = np.zeros((frames, channels), np.float32)
    if samples.size:
        np.multiply(samples, np.float32(1 / _FULL_SCALE), out=audio[: len(samples), : samples.shape[1]])
        audio[:, samples.shape[1] :] = audio[:, samples.shape[1] - 1, None]
    return audio, np.int32(rate)


@kernel("EncodeWav", shape=SCALAR)
def encode_wav(audio: Array, sample_rate: Array) -> bytes:
    require_rank(audio, 2, "audio")
    require_rank(sample_rate, 0, "sample_rate")
    channels, rate, size = audio.shape[1], int(sample_rate), 2 * audio.size
    if rate <= 0 or not 0 < channels < 1 << 16 or size + 44 >= 1 << 32:
        raise InvalidArgumentError(f"a WAV file cannot hold audio of shape {list(audio.shape)} at {rate} Hz")
    samples = round_half_away((audio * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)).astype("<i2")
    layout = _FORMAT.pack(1, channels, rate, 2 * channels * rate % (1 << 32), 2 * channels % (1 << 16), 16)
    chunks = _CHUNK.pack(b"fmt ", len(layout)) + layout + _CHUNK.pack(b"data", size) + samples.tobytes()
    return _RIFF.pack(b"RIFF", 4 + len(chunks), b"WAVE") + chunks
