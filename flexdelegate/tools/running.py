"""Running a model once."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from flexdelegate.models.atomic import require_separate
from flexdelegate.models.sources import Source
from flexdelegate.tools import Progress, no_progress
from flexdelegate.tools.inputs import InputOptions, Inputs
from flexdelegate.tools.inspection import OpFate, flex_fates
from flexdelegate.tools.models import Arrays, Runtime, TfliteFile, dtype_name, load
from flexdelegate.tools.recordings import write_recording

DEMO = os.path.join(os.path.dirname(os.path.dirname(__file__)), "demo_lstm.tflite")

_VALUES_SHOWN = 6
_BYTES_SHOWN = 60


@dataclass(frozen=True)
class Preview:
    name: str
    dtype: str
    shape: tuple[int, ...]
    first_values: list[Any]


@dataclass(frozen=True)
class Run:
    model: str
    signature: str
    inputs: list[Preview]
    generated: list[str]
    outputs: list[Preview]
    flex_ops: list[OpFate]


def run(
    source: Source = DEMO,
    options: InputOptions | None = None,
    runtime: Runtime | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> Run:
    """`output` gets all the outputs, and the inputs, as a .npz that `verify` can compare with."""
    options, runtime = options or InputOptions(), runtime or Runtime()
    outputs = [] if output is None else [output]
    require_separate(outputs, [source, *options.paths()])
    progress("running the model")
    model = load(source, options.fetches)
    maker = Inputs(model, options)
    require_separate(outputs, maker.passed_paths)
    call = maker.first_call(runtime)
    if output is not None:
        write_recording(output, call)
    fates = flex_fates(model.model, runtime) if isinstance(model, TfliteFile) else []
    generated = [spec.name for spec in maker.generated]
    return Run(model.name, maker.signature, _previews(call.inputs), generated, _previews(call.outputs), fates)


def _previews(arrays: Arrays) -> list[Preview]:
    return [Preview(name, dtype_name(x), x.shape, _first_values(x)) for name, x in arrays.items()]


def _first_values(array: np.ndarray) -> list[Any]:
    values = array.flat[:_VALUES_SHOWN].tolist()
    if not array.dtype.hasobject:
        return values
    return list(map(_start_of, values))


def _start_of(text: bytes) -> str:
    start = text[:_BYTES_SHOWN].decode(errors="backslashreplace")
    return f"{start}..." if len(text) > _BYTES_SHOWN else start
