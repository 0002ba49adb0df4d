"""Inputs and outputs in NumPy's files. Nothing is pickled, so strings are stored as bytes of a fixed width."""

from __future__ import annotations

import io
import json
import os
import re
import zipfile
import zlib
from typing import Any

import numpy as np

from flexdelegate.errors import ModelError, UsageError
from flexdelegate.kernels.values import from_user
from flexdelegate.models.atomic import atomic_write
from flexdelegate.models.sources import Source, read_source, refuse
from flexdelegate.tools.models import Arrays, ModelFile, Recorded

_DAMAGE = (ValueError, OSError, EOFError, MemoryError, NotImplementedError, zipfile.BadZipFile, zlib.error)


def read_array(data: bytes, name: str) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(data))
    except _DAMAGE as error:
        refuse(data, name, "a .npy file", _reason(error))


def read_archive(data: bytes, name: str) -> Arrays:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {
                member.removesuffix(".npy"): np.lib.format.read_array(archive.open(member))
                for member in archive.namelist()
            }
    except _DAMAGE as error:
        refuse(data, name, "a .npz file", _reason(error))


def _reason(error: Exception) -> str:
    return "it holds pickled objects; save strings with dtype S or U" if "pickle" in str(error) else str(error)


def write_recording(path: str | os.PathLike[str], call: Recorded) -> None:
    """Outputs go under their names, and inputs under in/NAME."""
    outputs = {f"out/{name}" if _is_reserved(name) else name: value for name, value in call.outputs.items()}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for key, value in (outputs | {f"in/{name}": value for name, value in call.inputs.items()}).items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(key, value), allow_pickle=False)


def _is_reserved(key: str) -> bool:
    return key == "about" or bool(re.match(r"(\d+/)?(in|out)/", key))


def _storable(key: str, value: np.ndarray) -> np.ndarray:
    if not value.dtype.hasobject:
        return value
    if not any(item.endswith(b"\0") for item in value.flat):
        return value.astype("S")
    raise UsageError(f"{key!r} has a string that ends in a zero byte, which a .npz file would lose")


def read_recording(source: Source, model: ModelFile, signature: str | None) -> list[Recorded]:
    """The calls in a .npz, in order. Keys are NAME, in/NAME or out/NAME; for several calls, 0/in/NAME and so on.

    An entry `about` may hold JSON whose `calls` lists each call's signature.
    """
    data, name = read_source(source)
    arrays = read_archive(data, name)
    keys = _signature_keys(arrays.pop("about"), name) if "about" in arrays else []
    calls: dict[int, Recorded] = {}
    for key, array in arrays.items():
        parts = re.fullmatch(r"(?:(\d+)/)?(in|out)/(.*)", key, re.DOTALL)
        number, side, tensor = (int(parts[1] or 0), parts[2], parts[3]) if parts else (0, None, key)
        own = model.signature(keys[number] if number < len(keys) else signature)
        call = calls.setdefault(number, Recorded(own, {}, {}))
        is_input = side == "in" if side else _is_input(tensor, model, own, arrays)
        (call.inputs if is_input else call.outputs)[tensor] = from_user(array)
    if not any(call.outputs for call in calls.values()):
        raise ModelError(f"{name} records no outputs; it holds {', '.join(arrays) or 'nothing'}")
    for call in calls.values():
        wanted = [spec.name for spec in model.signatures[call.signature].inputs if not spec.is_optional]
        if missing := [tensor for tensor in wanted if tensor not in call.inputs]:
            raise ModelError(f"{name} records no input {missing[0]!r}; it holds {', '.join(arrays)}")
    return [calls[number] for number in sorted(calls)]


def _is_input(tensor: str, model: ModelFile, signature: str, arrays: Arrays) -> bool:
    return f"in/{tensor}" not in arrays and any(spec.name == tensor for spec in model.signatures[signature].inputs)


def _signature_keys(about: Any, name: str) -> list[str]:
    try:
        return [str(key) for key in json.loads(about.item())["calls"]]
    except (ValueError, TypeError, KeyError):
        raise ModelError(f"the entry `about` of {name} is not JSON with a list `calls`") from None
