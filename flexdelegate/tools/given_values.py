"""What a user gave for an input, as an array of its dtype."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from flexdelegate.errors import Error, UsageError
from flexdelegate.kernels.values import from_user, strings
from flexdelegate.protos.dtypes import DType
from flexdelegate.tools.models import Spec, dtype_name

# It opens with a quote, or has lost its quotes to a shell. "[CLS] yes, no [SEP]" is plain text.
_LIST = re.compile(r"""\s*(?:(?:\[\s*)+["'].*|\[+[^][]*,[^][]*\]+\s*|\[\s*\]\s*)""", re.DOTALL)


class InputsNeededError(Error, ValueError):
    """No generated value will do for an input. Pass one."""


def numpy_dtype(spec: Spec) -> np.dtype[Any]:
    if spec.dtype in ("variant", "resource") or spec.dtype.upper() not in DType.__members__:
        raise InputsNeededError(f"input {spec.name!r} is of type {spec.dtype}, which no array holds")
    return DType.of(spec.dtype).dtype


def conformed(spec: Spec, value: Any) -> np.ndarray:
    """A value as the input's dtype. Floats may round; nothing else may change."""
    dtype = numpy_dtype(spec)
    if spec.dtype == "string" and isinstance(value, str) and spec.shape != () and _LIST.fullmatch(value):
        return _listed_strings(spec, value)
    if spec.dtype == "string" and isinstance(value, str | bytes):
        return strings([_encoded(value)], (1,) * len(spec.shape or ()))
    try:
        array = np.asarray(json.loads(value) if isinstance(value, str) else value)
    except ValueError as error:
        raise UsageError(f"the value of {spec.name!r} is not a number or an even list of them: {error}") from None
    if spec.dtype == "string" and dtype_name(array) == "string":
        return from_user(value) if isinstance(value, np.ndarray) else _strings(spec, value)
    if spec.dtype != "string" and dtype_name(array) != "string" and (array.dtype.kind != "c" or dtype.kind == "c"):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, order="C")
        if dtype.kind not in "biu" or np.array_equal(converted, array):
            return converted
    raise UsageError(f"input {spec.name!r} is {spec.dtype}, which cannot hold the {dtype_name(array)} values given")


def _encoded(text: str | bytes) -> bytes:
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def _strings(spec: Spec, nested: Any) -> np.ndarray:
    items = np.array(nested, object)
    if not all(isinstance(item, str | bytes) for item in items.flat):
        raise UsageError(f"the value of {spec.name!r} is not an even list of strings")
    return strings([_encoded(item) for item in items.flat], items.shape)


def _listed_strings(spec: Spec, text: str) -> np.ndarray:
    try:
        array = _strings(spec, json.loads(text))
    except ValueError:
        raise UsageError(
            f'the value of {spec.name!r} looks like a list, but is not one of strings in JSON, such as ["a","b"]; '
            f"to pass it as one string, write {json.dumps([text], ensure_ascii=False)}"
        ) from None
    # Keras gives a text input the shape [batch, 1].
    if spec.shape and all(size == 1 for size in spec.shape[array.ndim :]):
        return array.reshape(array.shape + spec.shape[array.ndim :])
    return array
