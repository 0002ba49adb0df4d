"""The files that hold inputs: NumPy's, JSON, tables, and any file as the bytes of a string."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from flexdelegate.errors import ModelError, UsageError
from flexdelegate.models.sources import read_source, refuse
from flexdelegate.tools.models import Spec
from flexdelegate.tools.number_tables import read_table
from flexdelegate.tools.recordings import read_archive, read_array


def read_input(path: str, spec: Spec, shape: Sequence[int] | None = None) -> Any:
    """The value of one input. `shape` is that which the user asked for."""
    data, name = read_source(path)
    suffix = _suffix(name)
    if spec.dtype == "string" and suffix != ".npy":
        return data
    if suffix in (".csv", ".tsv", ".txt"):
        return read_table(data, name, spec, shape)
    if suffix == ".json":
        value = _json(data, name)
        named = value if isinstance(value, dict) else {spec.name: value}
    elif suffix == ".npz":
        named = _inputs_of(read_archive(data, name), name)
    else:
        return read_array(data, name)
    if spec.name not in named and len(named) != 1:
        raise UsageError(f"{name} has no entry {spec.name!r}; it holds {', '.join(named) or 'nothing'}")
    return _as_value(named[spec.name] if spec.name in named else next(iter(named.values())), name)


def read_feed(path: str) -> dict[str, Any] | None:
    """The inputs that a .npz or a JSON object holds by name. None for a file that names none."""
    if (suffix := _suffix(path)) not in (".npz", ".json"):
        return None
    data, name = read_source(path)
    named = _json(data, name) if suffix == ".json" else _inputs_of(read_archive(data, name), name)
    if not isinstance(named, dict) or list(named) == ["arr_0"]:
        return None
    if not named:
        raise ModelError(f"{name} holds no inputs")
    return {key: _as_value(value, name) for key, value in named.items()}


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _json(data: bytes, name: str) -> Any:
    def without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a name occurs twice")
        return found

    try:
        return json.loads(data, object_pairs_hook=without_twins)
    except (ValueError, RecursionError) as error:
        refuse(data, name, "JSON", str(error))


def _as_value(value: Any, name: str) -> Any:
    """Text from a file is a string, and never JSON to be read once more."""
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, np.ndarray):
        return value
    if odd := [x for x in np.array(value, object).flat if x is None or isinstance(x, dict | list)]:
        found = "lists of unequal lengths" if isinstance(odd[0], list) else json.dumps(odd[0])[:40]
        raise ModelError(f"{name} must hold even lists of numbers or strings, not {found}")
    return value


def _inputs_of(arrays: dict[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    """Of a recorded call, only the inputs."""
    matches = [found for key in arrays if (found := re.fullmatch(r"(\d+/)?in/(.*)", key, re.DOTALL))]
    if len({found[1] for found in matches}) > 1:
        raise UsageError(f"{name} records several calls; `verify --against` replays them")
    return {found[2]: arrays[found[0]] for found in matches} or arrays
