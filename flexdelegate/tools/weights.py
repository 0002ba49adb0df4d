"""Turning a checkpoint into the inputs of `set_weights`."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from flexdelegate.errors import UsageError
from flexdelegate.interpreter import Interpreter
from flexdelegate.lowering.files import weights_io
from flexdelegate.lowering.files.stored_variables import handles_in, variables_of
from flexdelegate.models.atomic import atomic_write, require_separate
from flexdelegate.models.sources import Source, read_model, source_name
from flexdelegate.models.variables import name_of
from flexdelegate.ops.effects import Effect
from flexdelegate.tools.models import Arrays, Recorded, dtype_name
from flexdelegate.tools.recordings import write_recording
from subgraphs import Model

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Weight:
    name: str
    dtype: str
    shape: tuple[int, ...]
    is_restored: bool
    """If not, the checkpoint leaves it out, and it has the value that the model starts with."""


@dataclass(frozen=True)
class Converted:
    model: str
    signature: str
    output: str
    weights: list[Weight]


def weights_of_checkpoint(model: Source | Model, checkpoint: Path, signature: str | None = None) -> Arrays:
    """The inputs of `set_weights`, sorted by name, as the original model's own signature restores them.

    signature: the one that restores, if several read files.
    """
    model = model if isinstance(model, Model) else read_model(model)[0]
    key = _restoring_signature(model, signature)
    content = weights_io.with_weight_signatures(model).to_bytes()
    [(name, path)] = model.signatures[key].inputs.items()
    interpreter = Interpreter(model_content=content, specialize=False)
    interpreter.get_signature_runner(key)(**{name: np.full(path.initial_shape, os.fsencode(checkpoint), object)})
    weights = interpreter.get_signature_runner(weights_io.GET)(**{weights_io.UNUSED: np.zeros(1, np.float32)})
    return dict(sorted(weights.items()))


def _restoring_signature(model: Model, asked: str | None) -> str:
    def restores(key: str) -> bool:
        signature = model.signatures[key]
        takes_a_path = [x.dtype for x in signature.inputs.values()] == ["string"]
        return takes_a_path and weights_io.file_effects(model, signature.subgraph) == Effect.READS_FILES

    keys = [key for key in model.signatures if restores(key)]
    if not keys:
        raise UsageError("no signature of the model takes just a path and reads it; give the model as it was converted")
    if asked is None and len(keys) > 1:
        raise UsageError(f"several signatures read files; choose one of {', '.join(keys)} with --signature")
    if asked is not None and asked not in keys:
        raise UsageError(f"{asked!r} is not a signature that restores; the model has {', '.join(keys)}")
    return asked or keys[0]


def convert(source: Source, checkpoint: Path, output: Path, signature: str | None = None) -> Converted:
    """`output` is a .npz, or a .bin that holds only the tensors' bytes, in the order of their names."""
    suffix = os.path.splitext(output)[1].lower()
    if suffix not in (".npz", ".bin"):
        raise UsageError(f"the output must end in .npz or .bin, and {os.fspath(output)} does not")
    require_separate([output], [source, checkpoint])
    model = read_model(source)[0]
    weights = weights_of_checkpoint(model, checkpoint, signature)
    key, variables = _restoring_signature(model, signature), variables_of(model)
    if suffix == ".npz":
        write_recording(output, Recorded(weights_io.GET, {}, weights))
    elif unsized := [name for name, (_, x) in variables.items() if x.dtype == "string" or not x.is_static]:
        raise UsageError(f"the variable {unsized[0]!r} has no fixed size, which a .bin needs; write a .npz")
    else:
        with atomic_write(output) as file:
            file.writelines(array.tobytes() for array in weights.values())
    restored = handles_in(weights_io.called_by(model, model.signatures[key].subgraph))
    rows = [Weight(n, dtype_name(x), x.shape, name_of(variables[n].handle) in restored) for n, x in weights.items()]
    return Converted(source_name(source), key, os.fspath(output), rows)
