"""Loading a `Model` into a stock interpreter without copying its weights.

The runtime gets a file that lacks the large constants, and its tensors are then pointed at where they already are.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from flexdelegate.runtime.stock import Stock
from subgraphs import Model, Operator, Tensor
from subgraphs.tables import Content
from subgraphs.writer import write_skeleton

HIDDEN_PREFIX = "Py"
"""Put before `Flex` in an op's name, it hides the op from TensorFlow's own delegate, but not from ours."""

_LEAST_LENT_BYTES = 16 << 10
_MOST_COPIED_BYTES = 4 << 20
_ALIGNMENT = 64
_PADDING = 16  # XNNPACK reads past the end of its inputs.


def load(model: Model, files: Sequence[Content], runtime: str | None, **options: Any) -> Stock:
    """Constants that are views of `files` stay there. Others are copied or, if many, move to a scratch file."""
    large = [x for graph in model.subgraphs for x in graph.tensors() if _can_lend(x)]
    if sum(len(x.data or b"") for x in large) <= _MOST_COPIED_BYTES:
        large = []
    lent = _lying_in(files, large)
    scratch = _moved_to_disk([x for x in large if x not in lent])
    if scratch is not None:
        lent = _lying_in([*files, scratch], large)
    content, numbers = write_skeleton(model, lent.__contains__, _code)
    stock = Stock(runtime, model_content=content, **options)
    stock.needs += [x.data for x in lent]
    if lent:
        for context, indices in zip(stock.find_contexts(), numbers, strict=True):
            for tensor in lent.keys() & indices.keys():
                context.point_at(indices[tensor], lent[tensor], len(tensor.data or b""))
    return stock


def _code(op: Operator) -> str:
    """Once TensorFlow is loaded, a runtime hands it every op named Flex… before any other delegate is asked."""
    return HIDDEN_PREFIX + op.name if op.is_flex and "tensorflow" in sys.modules else op.name


def _can_lend(tensor: Tensor) -> bool:
    is_large = tensor.data is not None and len(tensor.data) >= _LEAST_LENT_BYTES
    return is_large and not tensor.sparsity and not tensor.is_variable


def _address(data: Any) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data


def _lying_in(files: Iterable[Content], tensors: list[Tensor]) -> dict[Tensor, int]:
    """The addresses of the tensors that lie in one of the files, and are aligned for their type."""
    spans = [range(start := _address(file), start + len(file)) for file in files] if tensors else []
    addresses = {tensor: _address(tensor.data) for tensor in tensors}
    return {x: at for x, at in addresses.items() if any(at in span for span in spans) and at % _alignment(x) == 0}


def _alignment(tensor: Tensor) -> int:
    return 8 if tensor.dtype.endswith(("64", "128")) else 4


def _moved_to_disk(tensors: list[Tensor]) -> mmap.mmap | None:
    """Weights that a rewrite made are read once, when XNNPACK packs them, and should not then stay in memory."""
    views = {id(x.data): x.data for x in tensors if x.data is not None}
    if sum(map(len, views.values())) <= _MOST_COPIED_BYTES:
        return None
    import tempfile

    starts = {}
    try:
        with tempfile.TemporaryFile() as file:
            for key, data in views.items():
                starts[key] = file.tell()
                file.write(data)
                file.write(bytes(_PADDING + -(len(data) + _PADDING) % _ALIGNMENT))
            file.flush()
            scratch = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:  # No folder can be written, or it is full.
        return None
    moved = {key: memoryview(scratch)[start : start + len(views[key])] for key, start in starts.items()}
    for tensor in tensors:
        tensor.data = moved[id(tensor.data)]
    return scratch
