"""The real values of weights that are stored narrow."""

from __future__ import annotations

import numpy as np

from subgraphs import Tensor


def has_plain_scales(tensor: Tensor) -> bool:
    return tensor.dtype in ("int8", "uint8") and tensor.is_quantized and tensor.quantization.details is None


def real_values(tensor: Tensor) -> np.ndarray:
    """Of a dense constant. One in float16, or with plain scales, comes as float32."""
    values = tensor.array()
    if not tensor.is_quantized:
        return values.astype(np.float32) if tensor.dtype == "float16" else values
    found = tensor.quantization
    shape = [-1 if axis == found.quantizedDimension else 1 for axis in range(values.ndim)]
    scales = np.float32(found.scale).reshape(shape)
    zeros = 0 if found.zeroPoint is None else np.float32(found.zeroPoint).reshape(shape)
    return np.asarray((values.astype(np.float32) - zeros) * scales)
