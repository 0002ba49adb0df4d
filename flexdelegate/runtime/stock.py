"""The stock runtimes that we run on."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from flexdelegate.errors import StateError, UsageError
from flexdelegate.runtime.wrapper import Wrapper, require_methods

if TYPE_CHECKING:
    from flexdelegate.runtime.context import Context

RUNTIMES = ("ai-edge-litert", "tflite-runtime")


def runtime_module(runtime: str | None = None) -> Any:
    """The module with a runtime's own `Interpreter`, even if ours was put in its place; LiteRT's by default."""
    name = runtime or RUNTIMES[0]
    if name not in RUNTIMES:
        raise UsageError(f"unknown runtime {name!r}; choose from {', '.join(RUNTIMES)}")
    package = name.replace("-", "_")
    try:
        module = import_module(f"{package}.interpreter")
        is_own = getattr(module.Interpreter, "__module__", None) == module.__name__
        return module if is_own else _fresh_copy(package)
    except ImportError as error:
        message = f"the runtime {name} cannot be loaded ({error})"
        if name == "tflite-runtime":
            message += "; the [tflite-runtime] extra installs it, on Python 3.11 or older"
        raise UsageError(message) from None


@cache
def _fresh_copy(package: str) -> Any:
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec(f"{package}.interpreter", import_module(package).__path__)
    if spec is None or spec.loader is None:
        raise ImportError(f"{package} is not installed")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def unknown_options(runtime: str | None, options: Mapping[str, Any]) -> set[str]:
    return options.keys() - runtime_module(runtime).Interpreter.__init__.__code__.co_varnames


class _View:
    """The base of an array that views a tensor. It keeps the interpreter alive, and tells that the view is."""

    def __init__(self, owner: Stock) -> None:
        self.owner = owner


class Stock(Wrapper):
    """A stock interpreter of our own making."""

    def __init__(self, runtime: str | None, registerers: Sequence[Any] = (), **options: Any) -> None:
        """`registerers` are those of InterpreterWithCustomOps; `options` go to the stock constructor."""
        module = runtime_module(runtime)
        if (resolver := options.get("experimental_op_resolver_type")) is not None:
            options["experimental_op_resolver_type"] = module.OpResolverType.__members__.get(resolver)
        self.interpreter = module.Interpreter.__new__(module.Interpreter)
        self.interpreter._custom_op_registerers = list(registerers)
        self.interpreter.__init__(**options)
        native = getattr(self.interpreter, "_interpreter", None)
        require_methods(native)
        super().__init__(native)
        self.views: set[weakref.ref[_View]] = set()
        self.contexts: list[Context] = []
        """Each subgraph's, after `find_contexts`."""
        self.needs: list[Any] = []
        """What the runtime points at, and must not outlive."""

    def find_contexts(self) -> list[Context]:
        """Call it before the first allocation."""
        if not self.contexts:
            from flexdelegate.runtime.probe import contexts_of

            self.contexts = contexts_of(self)
        return self.contexts

    def add_delegates(self, delegates: Sequence[Any]) -> None:
        self.interpreter._delegates = list(delegates)
        for delegate in delegates:
            self.apply_delegate(delegate._get_native_delegate_pointer())

    def view(self, index: int) -> np.ndarray:
        """A tensor of the first subgraph, in place."""
        base = _View(self)
        self.views.add(weakref.ref(base, self.views.discard))
        return self.native.tensor(base, index)

    def require_no_views(self) -> None:
        """Allocating and running move and overwrite the memory that a view shows."""
        if self.views:
            gc.collect()  # A frame that has returned can still hold a view, if an exception's traceback leads to it.
        if self.views:
            raise StateError(
                "There is at least 1 reference to internal data in the interpreter in the form of a numpy array or "
                "slice. Hold only the function that tensor() returns, not its result"
            )

    def details(self, index: int, subgraph: int) -> dict[str, Any]:
        return self.interpreter._get_tensor_details(index, subgraph)

    def ops_details(self) -> list[dict[str, Any]]:
        return self.interpreter._get_ops_details()

    def signatures(self) -> dict[str, dict[str, dict[str, int]]]:
        return self.interpreter._get_full_signature_list()

    def reset_variables(self) -> None:
        self.interpreter.reset_all_variables()
