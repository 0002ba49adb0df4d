"""The shape rules of non-max suppression."""

from __future__ import annotations

from flexdelegate.ops.dims import Dims, is_known
from flexdelegate.ops.operands import Operand


def selected(
    boxes: Operand, scores: Operand, limit: Operand, *_: Operand, pad_to_max_output_size: bool = False
) -> Dims:
    return (limit.element() if pad_to_max_output_size else None,)


def selected_and_counted(lists: int, *inputs: Operand, pad_to_max_output_size: bool) -> list[Dims]:
    return [*[selected(*inputs, pad_to_max_output_size=pad_to_max_output_size)] * lists, ()]


def combined(
    boxes: Operand, scores: Operand, per_class: Operand, in_all: Operand, *_: Operand, pad_per_class: bool
) -> list[Dims]:
    batch, _positions, classes = scores.of_rank(3)
    limit, each = in_all.element(), per_class.element()
    if pad_per_class:
        limit = min(limit, each * classes) if is_known(limit) and is_known(each) and is_known(classes) else None
    return [(batch, limit, 4), (batch, limit), (batch, limit), (batch,)]
