"""The lookup tables of a model that are filled once, from constants."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from flexdelegate.models import flex_ops
from subgraphs import Model, Operator

FINDS = ("HASHTABLE_FIND", "FlexLookupTableFindV2")
FILLS = ("HASHTABLE_IMPORT", "FlexLookupTableImportV2", "FlexInitializeTableV2")


class Entries(NamedTuple):
    keys: np.ndarray
    values: np.ndarray


def table_name(op: Operator | None) -> Hashable:
    """What the handles of one immutable table share, if the op makes such a handle."""
    if op and op.name == "HASHTABLE":
        return op.options.get("tableId", 0), "builtin"
    if op and op.name == "FlexHashTableV2" and (attrs := flex_ops.node_of(op).attrs)["shared_name"]:
        return attrs["container"], attrs["shared_name"]
    return None


def constant_tables(model: Model) -> dict[Hashable, Entries]:
    """By `table_name`. A key that comes twice keeps its first value, as in the runtime."""
    setups = {
        callee for graph in model.subgraphs for op in graph.ops if op.name == "CALL_ONCE" for callee in op.callees()
    }
    fills: dict[Hashable, list[Entries | None]] = {}
    for graph in model.subgraphs:
        for op in graph.ops:
            if op.name in FILLS and (name := table_name(op.inputs[0].producer)):
                is_constant = graph in setups and all(x.data is not None for x in op.inputs[1:])
                fills.setdefault(name, []).append(_entries(op) if is_constant else None)
    return {name: found[0] for name, found in fills.items() if len(found) == 1 and found[0]}


def _entries(fill: Operator) -> Entries | None:
    keys, values = (x.array().ravel() for x in fill.inputs[1:])
    if len(keys) != len(values):
        return None
    firsts: dict[Hashable, int] = {}
    for place, key in enumerate(keys.tolist()):
        firsts.setdefault(key, place)
    kept = list(firsts.values())
    return Entries(keys[kept], values[kept])
