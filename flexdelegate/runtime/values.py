"""Values in the forms that the runtimes' Python wrappers take."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from flexdelegate.errors import UsageError


def for_runtime(value: Any) -> Any:
    """The runtime copies a scalar's memory as it is, which for text and objects is not the string."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OU":
        return value if value.ndim or value.dtype.kind != "S" else _scalar(value)
    if isinstance(value, str | bytes | os.PathLike) or (isinstance(value, np.ndarray) and not value.ndim):
        return _scalar(_bytes(value.item() if isinstance(value, np.ndarray) else value))
    return value


def text_for_runtime(value: Any) -> np.ndarray:
    """The value of a string input: text, bytes or paths, alone or in any nesting."""
    if not isinstance(value, np.ndarray | np.generic):
        value = np.array(_bytes(value) if isinstance(value, bytearray | memoryview) else value, object)
    if value.dtype.kind not in "OSU":
        raise UsageError(f"a string input takes str, bytes or a path, not {value.dtype}")
    if value.ndim and value.dtype.kind == "O" and not {*map(type, value.flat)} <= {bytes, str}:
        return np.frompyfunc(_bytes, 1, 1)(value)
    return for_runtime(value)


def _bytes(item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, os.PathLike):
        return os.fsencode(item)
    raise UsageError(f"a string input takes str, bytes or a path, not {type(item).__name__}")


def _scalar(text: Any) -> np.ndarray:
    """NumPy gives an empty string one byte."""
    is_empty = not text if type(text) is bytes else text.itemsize <= 1 and text == b""
    return np.ndarray((), "S0") if is_empty else np.asarray(text)
