"""Computing a builtin as it is emitted, where its operands are constants or sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flexdelegate.lowering.build.values import INDEX_DTYPES, Values
from flexdelegate.lowering.builtins import twins
from flexdelegate.lowering.builtins.table import NUMPY_DTYPES, having
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Tensor
from subgraphs.graph import numpy_dtype

_MOVES_DATA = having("moves")


def folded(b: Values, op: Operator) -> list[Tensor] | None:
    if not twins.can_fold(op.name, op.options):
        return None
    dtypes = [tensor.dtype for tensor in op.outputs]
    if any(x is None or x.data is None for x in op.inputs):
        return _folded_sizes(b, op) if dtypes[0] in INDEX_DTYPES else None
    values = [b.value(x) for x in op.inputs]
    if any(value is None for value in values) or dtypes[0] not in NUMPY_DTYPES:
        return None
    count = sum(math.prod(x.shape or ()) if x.is_static else 0 for x in op.outputs)
    if not b.worth_folding(op.inputs, count * numpy_dtype(dtypes[0]).itemsize):
        return None
    results = twins.fold(op.name, values, op.options, dtypes)
    if not results or [array.dtype for array in results] != [numpy_dtype(dtype) for dtype in dtypes]:
        return None
    return [b.constant(array) for array in results]


def _folded_sizes(b: Values, op: Operator) -> list[Tensor] | None:
    """Follow sizes through shape arithmetic. If the op picks only known ones, the results are constants."""
    if op.name == "CAST" and op.inputs[0] in b.facts.elements:
        b.facts.elements[op.outputs[0]] = b.facts.elements[op.inputs[0]]
    if op.name not in _MOVES_DATA:
        return None
    moved = len(op.inputs) if op.name in ("PACK", "CONCATENATION") else 1
    values: list[Any] = [*map(b.partial_value, op.inputs[:moved]), *map(b.value, op.inputs[moved:])]
    if any(value is None for value in values) or all(dim is None for v in values[:moved] for dim in v.flat):
        return None
    # A kernel returns a lone element bare, so the symbols travel as their positions.
    table = np.concatenate([value.ravel() for value in values[:moved]])
    starts = np.cumsum([0, *(value.size for value in values[:moved])])
    values[:moved] = [np.arange(a, b).reshape(v.shape) for a, b, v in zip(starts, starts[1:], values)]
    positions = twins.fold(op.name, values, op.options, ["int64"] * len(op.outputs)) or []
    results = [table[where.ravel()].reshape(where.shape) for where in positions]
    if results and all(is_known(dim) for result in results for dim in result.flat):
        return [b.constant(result, x.dtype) for result, x in zip(results, op.outputs)]
    b.facts.elements.update(zip(op.outputs, results))
    return None
