"""Between numbers and their text."""

from __future__ import annotations

import math
import re
from functools import partial

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.kernels.text.elements import mapped, raw
from flexdelegate.kernels.values import Array, dtype_of, widened
from flexdelegate.protos.dtypes import DType

_HEX_FLOAT = rb"(?i)[-+]?0x[0-9a-f.]+(p[-+]?\d+)?"
_NAN_WITH_PAYLOAD = rb"(?i)[-+]?nan\(\w*\)"


@kernel("AsString", shape=SAME)
def as_string(x: Array, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str) -> Array:
    if dtype_of(x) is DType.VARIANT:
        raise UnimplementedError("a variant has no text form")
    x = widened(x)
    kind = x.dtype.kind
    if kind in "biu" and (scientific or shortest or precision >= 0):
        raise InvalidArgumentError(f"precision, scientific and shortest do not apply to {x.dtype}")
    if scientific and shortest:
        raise InvalidArgumentError("scientific and shortest cannot both be set")
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise InvalidArgumentError(f"fill must be empty or one of ' +-0#', not {fill!r}")
    if width > 0 or precision > 0:
        limits.checked_shape((x.size, max(width, precision)), 1)
    if kind == "b":
        return mapped((b"false", b"true").__getitem__, x)
    if kind == "O" and width <= 0:
        return x
    if kind == "u" and fill in " +":  # C gives an unsigned number no sign.
        fill = ""
    letter = "s" if kind == "O" else "d" if kind in "iu" else "g" if shortest else "e" if scientific else "f"
    form = raw(f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}")
    if kind == "c":
        return mapped(lambda z: b"(%s,%s)" % (_printf(form, z.real), _printf(form, z.imag)), x)
    return mapped(form.__mod__ if kind != "f" or np.isfinite(x).all() else partial(_printf, form), x)


def _printf(form: bytes, value: float) -> bytes:
    """A float as C writes it: Python drops the sign of a NaN, and would pad a word with zeros."""
    if math.isfinite(value):
        return form % value
    text = form.replace(b"%0", b"%") % math.copysign(math.inf, value)
    return text.replace(b"inf", b"nan") if math.isnan(value) else text


@kernel("StringToNumber", shape=SAME)
def string_to_number(x: Array, *, out_type: DType) -> Array:
    return parse_numbers(x.ravel().tolist(), out_type).reshape(x.shape)


def parse_numbers(items: list[bytes], dtype: DType) -> Array:
    """A vector of the numbers that these strings spell."""
    kind = dtype.dtype.kind
    if kind not in "fiu":
        raise InvalidArgumentError(f"strings cannot be read as {dtype}")
    joined = b"".join(items)
    if kind == "f" and b"_" not in joined:
        try:
            return np.array(list(map(float, items)), dtype.dtype)
        except ValueError:  # Some string is invalid, or in a form that only C knows.
            pass
    return np.array([_parse(item, dtype) for item in items], dtype.dtype)


def _parse(item: bytes, dtype: DType) -> float:
    kind = dtype.dtype.kind
    try:
        if kind == "f" and re.fullmatch(_NAN_WITH_PAYLOAD, item.strip()):
            return math.nan
        if kind == "f" and re.fullmatch(_HEX_FLOAT, item.strip()):
            return float.fromhex(item.decode())
        if b"_" not in item and not (kind == "u" and b"-" in item):
            if kind == "f":
                return float(item)
            bits = 8 * dtype.dtype.itemsize
            bound = 1 << (bits - 1 if kind == "i" else bits)
            if -bound <= (value := int(item)) < bound:
                return value
    except OverflowError:
        return -math.inf if item.lstrip().startswith(b"-") else math.inf
    except ValueError:
        pass
    raise InvalidArgumentError(f"{item[:100]!r} is not a valid {dtype}")
