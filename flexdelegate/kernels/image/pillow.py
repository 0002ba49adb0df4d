"""Pillow's raw decoders, which unlike `Image.open` convert nothing and load no plugins."""

from __future__ import annotations

from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.values import Array


def invalid(kind: str, why: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"contents is not a valid {kind} image: {why}")


def decompress(kind: str, mode: str, height: int, width: int, data: bytes, decoder: str, *options: Any) -> Array:
    """[height, width, channels] bytes, from the data of an image of the named kind."""
    from PIL import Image

    # The most that a caller makes of them is four channels of float32.
    limits.checked_shape((height, width, 4), 4)
    if not height * width:
        raise invalid(kind, "it has no pixels")
    try:
        image = Image.frombytes(mode, (width, height), data, decoder, *options)
    except (OSError, ValueError) as error:
        raise invalid(kind, error) from error
    return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1)
