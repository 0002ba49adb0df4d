"""FunctionDefs as text files: writing them, and comparing them as messages."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import quote

from google.protobuf import text_format
from google.protobuf.message import Message

from flexdelegate import protos
from flexdelegate.models.atomic import atomic_write
from flexdelegate.models.text_protos import parse_text

FilePath = str | os.PathLike[str]

_LONGEST_STEM = 200
_LONGEST_VALUE = 120


def as_text(message: Any) -> str:
    """In ASCII, with every control character escaped."""
    return text_format.MessageToString(message, as_utf8=False)


def file_name(function: str) -> str:
    """A name from a model as one visible file of a folder. Distinct names stay distinct."""
    stem = quote(function, safe="", errors="surrogateescape") or "%"
    if stem[0] in ".-~":
        stem = f"%{ord(stem[0]):02X}{stem[1:]}"
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[:_LONGEST_STEM]}+{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
    return f"{stem}.pbtxt"


def write_function_def(function: protos.FunctionDef, path: FilePath) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(as_text(function).encode())


def file_differences(function: protos.FunctionDef, path: FilePath) -> list[str]:
    """A line for each field in which the stored message differs."""
    if not os.path.lexists(path):
        return ["the file is missing"]
    return list(_differences(parse_text(path, protos.FunctionDef()), function, "", None))


def _differences(stored: Any, actual: Any, path: str, field: Any) -> Iterator[str]:
    """None stands for a value that is absent."""
    if isinstance(stored, Message) and isinstance(actual, Message):
        ours, theirs = dict(actual.ListFields()), dict(stored.ListFields())
        for inner in actual.DESCRIPTOR.fields:
            if inner in ours or inner in theirs:
                pair = (
                    None if inner.has_presence and inner not in present else getattr(message, inner.name)
                    for message, present in ((stored, theirs), (actual, ours))
                )
                yield from _differences(next(pair), next(pair), f"{path}.{inner.name}".lstrip("."), inner)
    elif isinstance(stored, Mapping):
        for key in sorted({*stored, *actual}):
            yield from _differences(stored.get(key), actual.get(key), f"{path}[{key!r}]", field)
    elif isinstance(stored, Sequence) and not isinstance(stored, str | bytes):
        for position, (old, new) in enumerate(zip_longest(stored, actual)):
            yield from _differences(old, new, f"{path}[{position}]", field)
    elif stored != actual and (stored == stored or actual == actual):  # Two NaNs agree.
        yield f"{path}: the file has {_shown(stored, field)}, the model has {_shown(actual, field)}"


def _shown(value: Any, field: Any) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, Message):
        text = f"{{ {' '.join(as_text(value).split())} }}"
    elif field.enum_type and value in field.enum_type.values_by_number:
        text = field.enum_type.values_by_number[value].name
    else:
        text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
