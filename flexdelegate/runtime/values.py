"""Values in the forms that the runtimes' Python wrappers take."""

from __future__ import annotations

from typing import Any

import numpy as np


def for_runtime(value: Any) -> Any:
    """The runtime copies a scalar's memory as it is, which for text and objects is not the string."""
    if isinstance(value, str | bytes) or (getattr(value, "ndim", 1) == 0 and value.dtype.kind in "OSU"):
        item = value if isinstance(value, str | bytes) or value.dtype.kind == "S" else value.item()
        item = item.encode() if isinstance(item, str) else item
        return np.ndarray((), "S0") if item == b"" else np.asarray(item)
    return value
