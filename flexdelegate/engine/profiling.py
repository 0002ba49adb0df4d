"""Timing the native nodes of a form: generated code, and XNNPACK's partitions."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flexdelegate.runtime import abi
from flexdelegate.runtime.context import Context
from flexdelegate.runtime.probe import contexts_of
from flexdelegate.runtime.stock import Stock

_NAMES = {"GeneratedCode": "generated code", "TfLiteXNNPackDelegate": "XNNPACK"}


@contextmanager
def profile_nodes(stock: Stock) -> Iterator[dict[str, list[float]]]:
    """Collect [calls, seconds] by kind during the block. The interpreter has run, so that XNNPACK has its nodes."""
    totals: dict[str, list[float]] = {}
    originals: list[tuple[abi.TfLiteRegistration, int]] = []
    callbacks = []

    def timed(name: str, address: int) -> Any:
        run = abi.StatusCallback(address)

        def invoke(context: int, node: int) -> int:
            row, start = totals.setdefault(name, [0, 0.0]), time.perf_counter()
            status = run(context, node)
            row[:] = row[0] + 1, row[1] + time.perf_counter() - start
            return int(status)

        return abi.StatusCallback(invoke)

    def visit(context: Context) -> None:
        for node in context.nodes():
            if node.name in _NAMES and node.registration.invoke:
                originals.append((node.registration, node.registration.invoke))
                callbacks.append(timed(_NAMES[node.name], node.registration.invoke))
                node.registration.invoke = ctypes.cast(callbacks[-1], ctypes.c_void_p)

    contexts_of(stock, visit)
    try:
        yield totals
    finally:
        for registration, address in originals:
            registration.invoke = address
