"""Changing what a model is given by about one rounding, to see how far that moves its outputs."""

from __future__ import annotations

import numpy as np

from flexdelegate.tools.models import ModelFile, Recorded, TfliteFile, signatures_of
from subgraphs import Model, Tensor

_TABLE_POSITIONS = {"GATHER": 0, "FlexGatherV2": 0, "EMBEDDING_LOOKUP": 1}
_MOST_DRAWS = 100_003


class Nudger:
    def __init__(self, step: float) -> None:
        """`step` is the largest change of a float, as a share of it."""
        self._step, self._random = step, np.random.default_rng(0)

    def call(self, model: ModelFile, call: Recorded) -> Recorded:
        tensors = signatures_of(model.model)[call.signature].inputs if isinstance(model, TfliteFile) else {}
        quantized = {name for name, tensor in tensors.items() if tensor.is_quantized}
        return call._replace(inputs={name: self._values(x, name in quantized) for name, x in call.inputs.items()})

    def model(self, model: ModelFile) -> ModelFile:
        """No change to an id or a word is slight, so the embeddings that they look up are changed instead."""
        if not isinstance(model, TfliteFile) or not _embeddings(model.model):
            return model
        copy = Model.read(model.content)
        for table in _embeddings(copy):
            table.data = Tensor.constant(self._values(table.array(), table.is_quantized)).data
        return TfliteFile(copy.to_bytes(), model.name)

    def _values(self, values: np.ndarray, is_quantized: bool) -> np.ndarray:
        is_coded = is_quantized and values.dtype.kind in "iu"
        if not is_coded and not _is_measured(values):
            return values
        noise = np.resize(self._random.uniform(-1, 1, min(values.size, _MOST_DRAWS)), values.shape)
        if is_coded:
            # A code moves by a whole step or not at all, so only as many move as keep the average.
            bounds = np.iinfo(values.dtype)
            steps = np.where(np.abs(noise) < self._step * bounds.max / 4, np.sign(noise), 0)
            moved = np.clip(values + steps, bounds.min, bounds.max)
        else:
            moved = values * (1 + self._step * noise)
        return np.asarray(moved).astype(values.dtype)


def _is_measured(values: np.ndarray) -> bool:
    """Whole numbers are ids, counts or masks, unless they are pixels."""
    if values.dtype.kind in "biuO":
        return False
    real = values.real.astype(np.float64)
    is_whole = np.array_equal(real, np.round(real), equal_nan=True)
    return not is_whole or (values.ndim >= 3 and float(real.max(initial=0)) > 1)


def _embeddings(model: Model) -> list[Tensor]:
    lookups = [op for graph in model.subgraphs for op in graph.ops if op.name in _TABLE_POSITIONS]
    tables = dict.fromkeys(stored(op.inputs[_TABLE_POSITIONS[op.name]]) for op in lookups)
    return [
        table
        for table in tables
        if table.data is not None and table.dtype in ("float32", "float16", "int8") and len(table.shape or ()) == 2
    ]


def stored(tensor: Tensor) -> Tensor:
    """The narrower tensor from which it is widened, or itself."""
    producer = tensor.producer
    return producer.inputs[0] if producer and producer.name == "DEQUANTIZE" else tensor
