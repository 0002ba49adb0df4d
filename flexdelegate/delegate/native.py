"""Opening a stock interpreter with the delegate in it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from flexdelegate.delegate.binding import HIDDEN_PREFIX, Binding
from flexdelegate.delegate.data import DelegateData
from flexdelegate.runtime.stock import runtime_module
from subgraphs import Model


def open_native(
    content: bytes,
    data: DelegateData,
    runtime: str | None = None,
    experimental_delegates: Sequence[Any] | None = None,
    **options: Any,
) -> tuple[Any, Binding]:
    """The stock interpreter, and our side of it. Other delegates see what ours leaves."""
    if "tensorflow" in sys.modules:
        content = _hidden_from_tensorflow(content)
    interpreter = runtime_module(runtime).Interpreter(model_content=content, **options)
    binding = Binding(data, interpreter._interpreter)
    binding.keeps_errors = True
    interpreter._delegates = list(experimental_delegates or ())
    try:
        for address in (binding.address, *(other._get_native_delegate_pointer() for other in interpreter._delegates)):
            interpreter._interpreter.ModifyGraphWithDelegate(address)
    except RuntimeError as error:
        raise binding.take_error() or error from None
    return interpreter, binding


def _hidden_from_tensorflow(content: bytes) -> bytes:
    """Once TensorFlow is loaded, a runtime hands it every op named Flex… before any other delegate is asked."""
    model = Model.read(content)
    for graph in model.subgraphs:
        for op in graph.ops:
            if op.is_flex:
                op.name = HIDDEN_PREFIX + op.name
    return model.to_bytes()
