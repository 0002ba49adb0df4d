"""Run TensorFlow Lite models with Select TF (Flex) ops on the stock runtimes, without TensorFlow."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flexdelegate.errors import Error as Error

if TYPE_CHECKING:
    from flexdelegate.delegate.data import DelegateData as DelegateData
    from flexdelegate.delegate.flex_delegate import FlexDelegate as FlexDelegate
    from flexdelegate.delegate.functions import (
        register_function_def_for_subgraphs as register_function_def_for_subgraphs,
    )
    from flexdelegate.eager.context import EagerContext as EagerContext
    from flexdelegate.eager.context import SessionOptions as SessionOptions
    from flexdelegate.eager.graphs.optimizer import optimize as optimize
    from flexdelegate.eager.graphs.reading import load_graph_def as load_graph_def
    from flexdelegate.eager.sessions.session import Session as Session
    from flexdelegate.experimental import OpResolverType as OpResolverType
    from flexdelegate.experimental import load_delegate as load_delegate
    from flexdelegate.interpreter import Interpreter as Interpreter
    from flexdelegate.interpreter import InterpreterWithCustomOps as InterpreterWithCustomOps
    from flexdelegate.kernels.registry import kernel as kernel
    from flexdelegate.lowering.files.lower import lower as lower
    from flexdelegate.swap import install as install

__version__ = "0.1.0"

# Names load on first use, so that `--help` and the pytest plugin do not pay for NumPy.
_HOMES = {
    "DelegateData": "delegate.data",
    "EagerContext": "eager.context",
    "FlexDelegate": "delegate.flex_delegate",
    "Interpreter": "interpreter",
    "InterpreterWithCustomOps": "interpreter",
    "OpResolverType": "experimental",
    "Session": "eager.sessions.session",
    "SessionOptions": "eager.context",
    "install": "swap",
    "kernel": "kernels.registry",
    "load_delegate": "experimental",
    "load_graph_def": "eager.graphs.reading",
    "lower": "lowering.files.lower",
    "optimize": "eager.graphs.optimizer",
    "register_function_def_for_subgraphs": "delegate.functions",
}


def __getattr__(name: str) -> Any:
    if name == "experimental":
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
