"""What a kernel that asks for `context` may use."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from flexdelegate.kernels.values import Value

if TYPE_CHECKING:
    from flexdelegate.kernels.file_policy import FilePolicy

T = TypeVar("T")


class Resources(dict[Hashable, Any]):
    """State that outlives a call, keyed by (container, type, name)."""

    def find_or_create(self, key: Hashable, create: Callable[[], T]) -> T:
        # setdefault is atomic, so two threads that race both get the one that won.
        return self[key] if key in self else self.setdefault(key, create())


class KernelContext(Protocol):
    resources: Resources
    files: FilePolicy

    def call(self, function: str, /, *args: Value) -> list[Value]:
        """Run a function of the library."""
        ...
