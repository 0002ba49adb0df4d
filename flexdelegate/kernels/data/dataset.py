"""The values of tf.data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.state.elements import row_count, rows
from flexdelegate.kernels.values import Array, Value, Variant

Element = tuple[Value, ...]

# Attributes that describe a dataset or tune its threads, and change none of its elements.
DESCRIPTIVE = (
    "output_types",
    "output_shapes",
    "metadata",
    "deterministic",
    "sloppy",
    "parallel_copy",
    "preserve_cardinality",
    "force_synchronous",
    "use_unbounded_threadpool",
    "use_default_device",
    "replicate_on_split",
)


class Dataset(Variant):
    """A recipe for elements. Nothing runs until it is iterated, and each iteration starts afresh."""

    __slots__ = ("_elements",)

    def __init__(self, elements: Callable[[], Iterable[Element]]) -> None:
        self._elements = elements

    def __iter__(self) -> Iterator[Element]:
        return iter(self._elements())


class Slices(Dataset):
    """The rows of some tensors, which stay at hand so that a batch can be a view of them."""

    __slots__ = ("length", "tensors")

    def __init__(self, tensors: list[Array]) -> None:
        super().__init__(lambda: zip(*map(rows, tensors)))
        self.length = row_count(tensors)
        self.tensors = tensors


def argument(value: Array, name: str, minimum: int | None = None) -> int:
    """A scalar input of a dataset op."""
    if value.ndim:
        raise InvalidArgumentError(f"{name} must be a scalar, but has shape {list(value.shape)}")
    if minimum is not None and value < minimum:
        raise InvalidArgumentError(f"{name} must be at least {minimum}, but is {value}")
    return int(value)
