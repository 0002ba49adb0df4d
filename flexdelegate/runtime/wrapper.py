"""The C++ object inside a stock interpreter, which alone can reach a subgraph by its index."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flexdelegate.errors import StateError

if TYPE_CHECKING:
    from flexdelegate.runtime.context import Context

METHODS = frozenset(
    """AllocateTensors GetTensor Invoke ModifyGraphWithDelegate NumTensors ResizeInputTensor SetTensor TensorSize
    TensorType tensor""".split()
)


def native_of(interpreter: Any) -> Any:
    """A stock interpreter's C++ object, or None for anything else."""
    native = getattr(interpreter, "_interpreter", None)
    return native if hasattr(native, "ModifyGraphWithDelegate") else None


def native_under_construction() -> Any:
    """The C++ object of the stock interpreter that called our caller, or None if something else did.

    The C API never says which interpreter applies a delegate, nor when one dies, so the stack is the only witness.
    """
    return native_of(sys._getframe(2).f_locals.get("self"))


def require_methods(native: Any) -> None:
    if missing := [name for name in METHODS if not hasattr(native, name)]:
        raise StateError(
            f"this runtime's interpreter lacks {', '.join(sorted(missing))}, which flexdelegate needs; "
            "install a version of ai-edge-litert that docs/limits.md lists"
        )


class Wrapper:
    def __init__(self, native: Any) -> None:
        self.native = native
        # Bound here, since a Python frame in between would show in the time of a small model.
        self.invoke: Callable[[int], None] = native.Invoke
        self.set: Callable[[int, Any, int], None] = native.SetTensor

    def get(self, index: int, subgraph: int) -> np.ndarray:
        try:
            return self.native.GetTensor(index, subgraph)
        except ValueError as error:
            # The runtimes refuse to hand over a dynamic tensor that turned out to have no elements.
            if "Invalid tensor size" not in str(error) or 0 not in (shape := self.shape(index, subgraph)):
                raise
        dtype = self.native.TensorType(index, subgraph)
        return np.empty(shape, object if dtype is np.bytes_ else dtype)

    def shape(self, index: int, subgraph: int) -> tuple[int, ...]:
        return tuple(self.native.TensorSize(index, subgraph).tolist())

    def tensor_count(self) -> int:
        """Of the first subgraph."""
        return self.native.NumTensors(0)

    def resize(self, index: int, shape: Sequence[int], subgraph: int, contexts: Sequence[Context]) -> None:
        """`contexts` are needed only to make a scalar of a tensor that is none."""
        if len(shape):
            self.native.ResizeInputTensor(index, np.array(shape, np.int32), False, subgraph)
        elif self.shape(index, subgraph):
            # On aarch64 the wrapper crashes on rank 0. Two other sizes make sure that the graph is planned again.
            for size in 2, 1:
                self.resize(index, [size], subgraph, contexts)
            contexts[subgraph].resize(contexts[subgraph].tensor(index), ())

    def allocate(self, subgraph: int | None) -> None:
        """None is the way of `allocate_tensors`, which alone brings in XNNPACK on tflite-runtime."""
        if subgraph is None:
            self.native.AllocateTensors()
        else:
            self.native.AllocateTensors(subgraph)

    def apply_delegate(self, address: int) -> None:
        self.native.ModifyGraphWithDelegate(address)
