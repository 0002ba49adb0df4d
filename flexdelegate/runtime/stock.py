"""The stock runtimes that we run on."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from flexdelegate.errors import UsageError

RUNTIMES = ("ai-edge-litert", "tflite-runtime")


def runtime_module(runtime: str | None = None) -> Any:
    """The module with a runtime's `Interpreter`; LiteRT's by default."""
    name = runtime or RUNTIMES[0]
    if name not in RUNTIMES:
        raise UsageError(f"unknown runtime {name!r}; choose from {', '.join(RUNTIMES)}")
    try:
        return import_module(f"{name.replace('-', '_')}.interpreter")
    except ImportError as error:
        hint = "; the [tflite-runtime] extra installs it, on Python 3.11 or older" * (name == "tflite-runtime")
        raise UsageError(f"the runtime {name} cannot be loaded ({error}){hint}") from None
