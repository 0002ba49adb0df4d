"""The one executor, for FunctionDefs, GraphDefs and the delegate's partitions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from flexdelegate.errors import Error, InvalidArgumentError, KernelError, LimitError
from flexdelegate.kernels.values import Value


class Node(NamedTuple):
    """A bound kernel, and keys of the caller's choosing for the tensors that it reads and writes."""

    label: str
    run: Callable[..., list[Value]]
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


class Step(NamedTuple):
    label: str
    run: Callable[..., list[Value]]
    inputs: list[int]
    outputs: list[int]
    last_uses: list[int]


class Plan:
    """Nodes in the order in which they run, over numbered slots. Several threads may run one plan at once."""

    def __init__(
        self,
        feeds: Sequence[Hashable],
        nodes: Iterable[Node],
        fetches: Sequence[Hashable],
        constants: Mapping[Any, Value] | None = None,
    ) -> None:
        constants = constants or {}
        slots = {key: slot for slot, key in enumerate([*feeds, *constants])}
        self.feed_count = len(feeds)
        size = len(feeds) + len(constants)
        self.steps: list[Step] = []
        last_step: dict[int, Step] = {}
        for node in nodes:
            outputs = list(range(size, size := size + len(node.outputs)))
            step = Step(node.label, node.run, [slots[key] for key in node.inputs], outputs, [])
            for key, slot in zip(node.outputs, outputs):
                slots.setdefault(key, slot)  # A fed tensor keeps the fed value.
            last_step |= dict.fromkeys([*step.inputs, *outputs], step)
            self.steps.append(step)
        self.fetches = [slots[key] for key in fetches]
        for slot in last_step.keys() - self.fetches:
            last_step[slot].last_uses.append(slot)
        self._unfed: list[Any] = [*constants.values(), *[None] * (size - len(feeds) - len(constants))]

    def run(self, feeds: Sequence[Value]) -> list[Value]:
        slots = [*feeds, *self._unfed]
        read, label = slots.__getitem__, ""
        try:
            # Infinities and NaN are results in TensorFlow, not warnings.
            with np.errstate(all="ignore"):
                for label, run, inputs, outputs, last_uses in self.steps:  # noqa: B007
                    results = run(*map(read, inputs))
                    if len(results) != len(outputs):
                        raise KernelError(f"the kernel's number of outputs is {len(results)}, not {len(outputs)}")
                    if outputs:  # They are consecutive.
                        slots[outputs[0] : outputs[-1] + 1] = results
                    for slot in last_uses:
                        slots[slot] = None
        except Exception as error:
            raise located(error, label) from error
        return [*map(read, self.fetches)]


def located(error: Exception, label: str) -> Error:
    """Our error for one that a kernel raised, with the node's label in front."""
    if isinstance(error, Error):
        return type(error)(f"{label}: {error}")
    if isinstance(error, MemoryError | RecursionError):
        return LimitError(f"{label}: {str(error) or 'out of memory'}")
    if isinstance(error, ValueError | IndexError):
        return InvalidArgumentError(f"{label}: {error}")
    return KernelError(f"{label}: {type(error).__name__}: {error}")
