"""Finding a resource by name, and checking the resource or variant that an op was handed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.values import Opaque, Value, dtype_of
from flexdelegate.protos.dtypes import DType

H = TypeVar("H", bound=Opaque)

# The shared_name with which TensorFlow asks for a new resource on each run.
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def shared(
    kind: type[H], create: Callable[[], H], container: str, name: str, context: KernelContext, state: dict[str, Any]
) -> H:
    """The resource of this name. One without a name belongs to the node that makes it."""
    if name == ANONYMOUS:
        return create()
    if name:
        key: Any = (container, kind, name)
        return context.resources.find_or_create(key, create)
    return state.get("resource") or state.setdefault("resource", create())


def held(handle: Value, kind: type[H]) -> H:
    """The object behind a handle, which must be of this kind."""
    if isinstance(handle, kind):
        return handle
    if isinstance(handle, np.ndarray) and handle.size == 1 and isinstance(item := handle.item(), kind):
        return item
    found = type(handle).__name__ if isinstance(handle, Opaque) else f"{dtype_of(handle)} tensor"
    message = f"expected a handle to a {kind.__name__}, but got a {found}"
    if kind.kind is DType.RESOURCE:
        message += "; a builtin TFLite resource can be passed on by Flex ops, but not used"
    raise InvalidArgumentError(message)


def require_dtype(stored: DType, asked: DType, holder: str) -> None:
    """A quantized type counts as its plain integers, which is all that an array shows of it."""
    if stored is not asked and (stored.dtype.hasobject or stored.dtype != asked.dtype):
        raise InvalidArgumentError(f"{holder} holds {stored}, but the op has dtype {asked}")
