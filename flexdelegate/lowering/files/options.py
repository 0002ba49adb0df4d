"""What a user may ask for beyond an equivalent file: fewer signatures, fixed shapes, float32."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import UsageError
from flexdelegate.models import flex_ops
from flexdelegate.protos.dtypes import DType
from subgraphs import Model, Tensor, schema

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


def input_shapes(model: Model, shapes: Mapping[str, Sequence[int]]) -> dict[Tensor, tuple[int, ...]]:
    """Inputs go by their names in the signatures, or in a model with none by their tensors' names."""
    inputs = [item for signature in model.signatures.values() for item in signature.inputs.items()]
    inputs = inputs or [(tensor.name, tensor) for tensor in model.subgraphs[0].inputs]
    if unknown := shapes.keys() - dict(inputs).keys():
        raise UsageError(f"the model has no input {min(unknown)!r}; it has {', '.join(dict(inputs)) or 'none'}")
    fixed = {}
    for name, tensor in inputs:
        if name in shapes:
            if min(shapes[name], default=0) < 0 or not tensor.accepts(shapes[name]):
                declared = [-1 if size is None else size for size in tensor.shape or ()]
                raise UsageError(f"shape {list(shapes[name])} does not fit input {name!r}, which is {declared}")
            fixed[tensor] = limits.checked_shape(shapes[name], 1)
    return fixed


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
