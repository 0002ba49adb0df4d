"""Holding a new op to its target's limits."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

from flexdelegate.lowering.builtins.table import BROADCASTING, UNKNOWN, Builtin
from flexdelegate.lowering.target import Declined, Target
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor

_XNNPACK_RANK = 6


def advice_for(dtype: str) -> str:
    """What to add to the reason for declining a dtype."""
    return "; --float32 narrows it" if dtype == "float64" else ""


def check(target: Target, name: str, inputs: list[Any], outputs: list[Tensor]) -> None:
    """Decline an op that a runtime would refuse, abort on or get wrong, as far as dtypes and shapes tell."""
    builtin = target.builtins.get(name, UNKNOWN)
    if not builtin.dtypes:
        raise Declined(f"the limits of {name} are not known")
    x, result, top_rank = inputs[builtin.operand], outputs[0], builtin.top_rank
    for tensor in [x, result] if name == "CAST" else [x]:
        if tensor.dtype not in builtin.dtypes:
            raise Declined(f"the builtin {name} does not take {tensor.dtype}{advice_for(tensor.dtype)}")
    if name not in BROADCASTING:
        _check_ranks(name, [x, result] if top_rank > 2 else [x], top_rank)
        _check_faults(name, builtin, x, inputs, result)
    elif not all(other.shape == x.shape is not None for other in inputs):
        _check_ranks(name, [*inputs, *outputs], top_rank)
        columns = zip_longest(*(reversed(other.shape or ()) for other in inputs), fillvalue=1)
        if any(len({*filter(is_known, column)} - {1}) > 1 for column in columns):
            raise Declined("the shapes of its inputs do not broadcast")


def _check_ranks(name: str, tensors: list[Tensor], top_rank: int) -> None:
    for tensor in tensors:
        if tensor.shape is None and (top_rank < _XNNPACK_RANK or name == "ADD"):
            raise Declined(
                f"the builtin {name} stops at rank {top_rank}, and the rank is unknown; --shape would fix it"
            )
        if len(tensor.shape or ()) > top_rank:
            raise Declined(f"the builtin {name} stops at rank {top_rank}, and this is rank {len(tensor.shape or ())}")


def _check_faults(name: str, builtin: Builtin, x: Tensor, inputs: list[Any], result: Tensor) -> None:
    if x.shape is not None and len(x.shape) < builtin.low_rank:
        raise Declined(f"the builtin {name} starts at rank {builtin.low_rank}, and this is rank {len(x.shape)}")
    for trait, tensor in ("needs_elements", x), ("needs_results", result):
        if trait in builtin.traits and 0 in (tensor.shape or ()):
            raise Declined(f"the builtin {name} mishandles an empty tensor")
    if name == "REVERSE_V2" and inputs[1].shape != (1,):
        raise Declined("the builtin REVERSE_V2 is right for one axis only")
