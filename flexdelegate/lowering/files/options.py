"""What a user may ask for beyond an equivalent file: a target, fewer signatures, fixed shapes, float32."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import UsageError
from flexdelegate.lowering.target import FILES, Target
from flexdelegate.models import flex_ops
from flexdelegate.protos.dtypes import DType
from subgraphs import Model, Tensor, schema

STORED_SHAPE = "is fixed at its stored shape"
_OLDEST_RUNTIME = (2, 7)
_NARROWED = {"float64": "float32", "complex128": "complex64"}


def with_signatures(model: Model, keys: Iterable[str]) -> Model:
    keys = [keys] if isinstance(keys, str) else list(keys)
    if not keys or (set(keys) - model.signatures.keys()):
        raise UsageError(f"cannot keep the signatures {keys}; the model has {list(model.signatures)}")
    signatures = {key: signature for key, signature in model.signatures.items() if key in keys}
    entries = sorted({signature.subgraph for signature in signatures.values()}, key=model.subgraphs.index)
    metadata = dict(model.metadata)
    if entries[0] is not model.subgraphs[0]:
        metadata.pop("TFLITE_METADATA", None)  # It describes the first subgraph's inputs and outputs by position.
    graphs = flex_ops.reachable(entries, flex_ops.callees(model))
    return replace(model, subgraphs=graphs, signatures=signatures, metadata=metadata)


def named_inputs(model: Model) -> list[tuple[str, str, Tensor]]:
    """Each with its signature's key and its name there, or in a model with no signature with its tensor's name."""
    inputs = [(key, name, x) for key, signature in model.signatures.items() for name, x in signature.inputs.items()]
    return inputs if model.signatures else [("", x.name, x) for x in model.subgraphs[0].inputs]


def input_shapes(model: Model, shapes: Mapping[str, Sequence[int]]) -> dict[Tensor, tuple[int | None, ...]]:
    """A name is NAME or SIGNATURE/NAME, and the second wins. A size of -1 stays as the model declares it."""
    inputs = named_inputs(model)
    names = dict.fromkeys(name for _, name, _ in inputs)
    if unknown := shapes.keys() - {*names, *(f"{key}/{name}" for key, name, _ in inputs)}:
        raise UsageError(f"the model has no input {min(unknown)!r}; it has {', '.join(names) or 'none'}")
    fixed = {}
    for key, name, tensor in inputs:
        if (asked := shapes.get(f"{key}/{name}", shapes.get(name))) is not None:
            declared = tensor.shape if tensor.shape is not None else (None,) * len(asked)
            fits = all(new == -1 or (new >= 0 and old in (None, new)) for old, new in zip(declared, asked))
            if not fits or len(asked) != len(declared):
                shown = [-1 if size is None else size for size in tensor.shape or ()]
                raise UsageError(f"shape {list(asked)} does not fit input {name!r}, which is {shown}")
            limits.checked_shape([size for size in asked if size != -1], 1)
            fixed[tensor] = tuple(old if new == -1 else int(new) for old, new in zip(declared, asked))
    return fixed


def fix_the_rest(model: Model, fixed: dict[Tensor, tuple[int | None, ...]]) -> list[str]:
    """Add the stored size for each that is still dynamic. Gives a note on each such input."""
    notes = []
    for key, name, x in named_inputs(model):
        asked = fixed.get(x, x.shape)
        if asked is None or None in asked:
            stored = x.initial_shape if asked is None or len(asked) == len(x.initial_shape) else (1,) * len(asked)
            fixed[x] = tuple(old if new is None else new for new, old in zip(asked or stored, stored))
            label = f"{key}/{name}" if len(model.signatures) > 1 else name
            notes.append(f"input {label} {STORED_SHAPE}, {list(fixed[x])}; --shape gives another")
        else:
            fixed[x] = asked
    return notes


def target_for(name: str, min_runtime: str | None) -> Target:
    if name not in FILES:
        raise UsageError(f"unknown target {name!r}; choose from {', '.join(FILES)}")
    target = FILES[name]
    assert target.platform
    if min_runtime is None:
        return target
    if target.platform.is_micro:
        raise UsageError("TFLite Micro has no numbered releases, so --min-runtime does not apply to it")
    found = re.fullmatch(r"(\d+)\.(\d+)(\.\d+)?", min_runtime) if isinstance(min_runtime, str) else None
    if not found or (release := (int(found[1]), int(found[2]))) < _OLDEST_RUNTIME:
        raise UsageError(f"the runtime must be a release of TensorFlow Lite from '2.7' on, not {min_runtime!r}")
    return replace(target, platform=replace(target.platform, runtime=min(release, target.platform.runtime or release)))


def narrow_float64(model: Model) -> None:
    for graph in model.subgraphs:
        for tensor in graph.tensors():
            if narrow := _NARROWED.get(tensor.dtype):
                if tensor.data is not None:
                    tensor.data = Tensor.constant(_narrowed(tensor.array())).data
                tensor.dtype = narrow
        for op in graph.ops:
            if op.is_flex:
                node = flex_ops.node_of(op)
                attrs = {name: _narrowed(value) for name, value in node.attrs.items()}
                op.custom_options = flex_ops.encode(node.op, attrs, len(op.inputs))
            elif op.name == "CAST" and op.options:
                types = [schema.TYPE_NUMBERS[x.dtype] for x in (*op.inputs, *op.outputs)]
                op.options = dict(zip(["inDataType", "outDataType"], types))


def _narrowed(value: Any) -> Any:
    if isinstance(value, list):
        return [_narrowed(item) for item in value]
    if isinstance(value, DType):
        return DType.of(_NARROWED.get(str(value), value))
    if isinstance(value, np.ndarray) and value.dtype.name in _NARROWED:
        with np.errstate(over="ignore"):
            return value.astype(_NARROWED[value.dtype.name])
    return value
