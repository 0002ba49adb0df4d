"""Placeholders, and the ops of TensorFlow 1's conditionals and loops.

Switch marks the branch that is not taken as `DEAD`. The executor skips what depends on it, and runs the loops.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, Opaque, Value, scalar
from flexdelegate.protos.dtypes import DType


class Dead(Opaque):
    """Stands for a tensor of a branch that was not taken."""

    kind = DType.INVALID


DEAD: Value = Dead()


@kernel("Placeholder", "PlaceholderV2", ignores=("dtype", "shape"))
def placeholder() -> Array:
    raise InvalidArgumentError("a placeholder must be fed")


@kernel("Switch", "RefSwitch")
def switch(data: Value, pred: Array) -> tuple[Value, Value]:
    return (DEAD, data) if scalar(pred, "pred") else (data, DEAD)


@kernel("_SwitchN")
def switch_n(data: Value, output_index: Array, *, num_outs: int) -> list[Value]:
    outputs = [DEAD] * num_outs
    outputs[branch_number(output_index, num_outs)] = data
    return outputs


def branch_number(index: Array, count: int) -> int:
    """An index out of range takes the last branch."""
    number = scalar(index, "the branch index")
    return number if 0 <= number < count else count - 1


@kernel("Merge", "RefMerge")
def merge(inputs: Sequence[Value]) -> tuple[Value, Value]:
    for index, value in enumerate(inputs):
        if value is not DEAD:
            return value, np.array(index, np.int32)
    return DEAD, DEAD


@kernel("Enter", "RefEnter", ignores=("frame_name", "is_constant", "parallel_iterations"))
@kernel("Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond", "RefIdentity")
def forward(data: Value) -> Value:
    return data
