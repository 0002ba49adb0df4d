"""Which of a file's fixed input sizes a lowered file may rely on. Programs resize those too, so as few as can be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sized
from typing import TypeVar

from flexdelegate.ops.dims import Symbol
from subgraphs import Model, Tensor

Axis = tuple[Tensor, int]
Kept = TypeVar("Kept", bound=Sized)

_MOST_ATTEMPTS = 24
_MULTIPLY_CHANNELS = ("FULLY_CONNECTED", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D")


def fixed_axes(model: Model) -> list[Axis]:
    """Batches first."""
    inputs = [x for graph in model.entry_points() for x in graph.inputs]
    axes = [(x, axis) for x in inputs for axis, size in enumerate(x.shape or ()) if size is not None]
    return sorted(axes, key=lambda pair: pair[1])


def loosest(model: Model, attempt: Callable[[list[Axis] | None], tuple[Model, Kept]]) -> tuple[Model, Kept, list[Axis]]:
    """The result that leaves the fewest Flex ops, those ops, and the axes that it relies on.

    `attempt` rewrites relying on the given axes; or with None, on every size that the file stores.
    """
    axes = fixed_axes(model)
    if not axes or any(0 in (x.shape or ()) for x, _ in axes):  # Rules must know of an empty input, to spare builtins.
        return *attempt(None), axes
    result, kept = attempt([])
    relied_on: list[Axis] = []
    if kept and len((strict := attempt(None))[1]) < len(kept):
        (result, kept), relied_on = strict, axes
        for axis in axes[:_MOST_ATTEMPTS]:
            fewer = [other for other in relied_on if other != axis]
            if fewer and len((looser := attempt(fewer))[1]) <= len(kept):
                (result, kept), relied_on = looser, fewer
    # The original cannot run at another channel count either, and knowing it lets loops and layers be sped up.
    if tied := [axis for axis in _tied_to_weights(model, result) if axis in axes and axis not in relied_on]:
        faster, still_kept = attempt(relied_on + tied)
        if len(still_kept) <= len(kept) and _op_names(faster) != _op_names(result):
            return faster, still_kept, relied_on + tied
    return result, kept, relied_on


def _tied_to_weights(model: Model, result: Model) -> list[Axis]:
    pairs = zip(model.entry_points(), result.entry_points(), strict=True)
    originals = {new: old for before, after in pairs for old, new in zip(before.inputs, after.inputs)}
    tied: dict[Axis, None] = {}
    for x in [op.inputs[0] for graph in result.subgraphs for op in graph.ops if op.name in _MULTIPLY_CHANNELS]:
        if x.shape and x in originals:
            tied[originals[x], len(x.shape) - 1] = None
        elif x.shape and type(last := x.shape[-1]) is Symbol and last.tensor in originals and last.axis is not None:
            tied[originals[last.tensor], last.axis] = None
    return list(tied)


def _op_names(model: Model) -> Counter[str]:
    return Counter(op.name for graph in model.subgraphs for op in graph.ops)
