"""The values that generated code has the addresses of: weights, and variables."""

from __future__ import annotations

import numpy as np

from flexdelegate.models.variables import Name, name_of
from flexdelegate.models.weights import has_plain_scales, real_values
from flexdelegate.native.numbers import TYPES
from subgraphs import Tensor


def stored_constant(tensor: Tensor) -> Tensor | None:
    """The constant that a tensor is, or that a DEQUANTIZE makes it from, if we can decode that."""
    if tensor.producer and tensor.producer.name == "DEQUANTIZE" and not tensor.is_variable:
        source = tensor.producer.inputs[0]
        is_narrow = source.dtype == "float16" or has_plain_scales(source)
        return source if source.data is not None and not source.sparsity and is_narrow else None
    is_plain = tensor.dtype in TYPES and not tensor.is_quantized
    if tensor.data is None or tensor.sparsity or tensor.is_variable:
        return None
    return tensor if is_plain or has_plain_scales(tensor) else None


def variable_name(handle: Tensor) -> Name | None:
    op = handle.producer
    return name_of(op) if op and op.name == "VAR_HANDLE" else None


class Constants:
    """Of all the functions of one form."""

    def __init__(self, variables: dict[Name, np.ndarray]) -> None:
        self.variables = variables
        self.packed: dict[object, np.ndarray] = {}
        self._decoded: dict[Tensor, np.ndarray] = {}

    def array(self, tensor: Tensor) -> np.ndarray | None:
        """Narrow weights come as float32."""
        stored = stored_constant(tensor)
        if stored is not None and stored not in self._decoded:
            self._decoded[stored] = real_values(stored)
        return None if stored is None else self._decoded[stored]
