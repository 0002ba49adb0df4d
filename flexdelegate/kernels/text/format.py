"""Tensors as text, the way `tf.strings.format` and `tf.print` show them."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR
from flexdelegate.kernels.text.elements import raw
from flexdelegate.kernels.values import Array, dtype_of, widened
from flexdelegate.protos.dtypes import DType

_ESCAPES = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}
_NEEDS_ESCAPE = rb"[\0-\x1f\x7f\"'\\]"


@kernel("StringFormat", shape=SCALAR)
def string_format(inputs: list[Array], *, template: str, placeholder: str, summarize: int) -> bytes:
    first, *pieces = raw(template).split(raw(placeholder)) if placeholder else [raw(template)]
    if len(pieces) != len(inputs):
        raise InvalidArgumentError(f"the template has {len(pieces)} placeholders for {len(inputs)} inputs")
    return first + b"".join(summary(x, summarize) + piece for x, piece in zip(inputs, pieces))


def summary(x: Array, ends: int) -> bytes:
    """Nested brackets that show `ends` entries at both ends of each dimension; everything if it is negative."""
    if dtype_of(x) in (DType.VARIANT, DType.RESOURCE):
        raise UnimplementedError(f"a {dtype_of(x)} has no text form")
    ends = x.size if ends < 0 else min(ends, x.size)
    if not ends and x.dtype.kind == "b":
        return b""
    if not ends and not x.ndim:
        return b"..."
    if x.dtype.kind == "c":  # TensorFlow shows no complex values.
        rest = b"..." if ends < x.size else b""
        return b"[%s%s]" % (b" ".join([b"?"] * ends), rest) if x.ndim else b"?"
    return _nested(widened(x), ends, 1)


def _nested(x: Array, ends: int, depth: int) -> bytes:
    if not x.ndim:
        return _element(x.item(), x.dtype)
    gap = b"\n" * (x.ndim - 1) + b" " * depth if x.ndim > 1 else b" "
    head = [_nested(x[i, ...], ends, depth + 1) for i in range(min(ends, len(x)))]
    tail = [_nested(x[i, ...], ends, depth + 1) for i in range(max(ends, len(x) - ends), len(x))]
    rest = [b"...", *tail] if len(x) > 2 * ends else tail
    return b"[" + gap.join(head) + b"".join(gap + entry for entry in rest) + b"]"


def _element(value: Any, dtype: np.dtype[Any]) -> bytes:
    if isinstance(value, bytes):
        return b'"%s"' % re.sub(_NEEDS_ESCAPE, lambda c: _ESCAPES.get(c[0]) or b"\\%03o" % ord(c[0]), value)
    if not isinstance(value, float):
        return b"%d" % value
    if math.isnan(value):
        return b"-nan" if math.copysign(1, value) < 0 else b"nan"
    # The short form is used if it reads back as the same number.
    short, full = (b"%.6g", b"%.9g") if dtype == np.float32 else (b"%.15g", b"%.17g")
    return short % value if float(dtype.type(float(short % value))) == value else full % value
