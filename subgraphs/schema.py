"""Names and numbers of the TFLite schema, from the runtime's generated module."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from ai_edge_litert import schema_py_generated as generated

POSITIONAL_METADATA = ("model_control_dependencies", "OfflineMemoryAllocation", "debug_metadata")
"""Metadata that names ops or tensors by position, and that a runtime can do without."""
BUFFER_METADATA = ("COMPRESSION_METADATA", "LiteRtStamp")
"""Metadata of files that name buffers or file offsets where we cannot follow."""
BUFFER_LOCATION = "buffer_location"
CUSTOM = generated.BuiltinOperator.CUSTOM


def _numbers(enum: type) -> dict[str, int]:
    return {name: number for name, number in vars(enum).items() if not name.startswith("_")}


OP_NUMBERS = _numbers(generated.BuiltinOperator)
OP_NAMES = {number: name for name, number in OP_NUMBERS.items()}
TYPE_NUMBERS = {name.lower(): number for name, number in _numbers(generated.TensorType).items()}
TYPE_NAMES = {number: name for name, number in TYPE_NUMBERS.items()}
# An operator has two unions of options, because the first ran out of numbers.
OPTIONS_NUMBERS = [_numbers(generated.BuiltinOptions), _numbers(generated.BuiltinOptions2)]
OPTIONS_NAMES = [{number: name for name, number in union.items()} for union in OPTIONS_NUMBERS]

_OPTIONS_BY_SPELLING = {name.upper(): name for union in OPTIONS_NUMBERS for name in union}
_SHARED_OPTIONS = {
    **dict.fromkeys(["SUM", "MEAN", *(f"REDUCE_{how}" for how in ("MAX", "MIN", "PROD", "ANY", "ALL"))], "Reducer"),
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"], "Random"),
    "CONV_3D_TRANSPOSE": "Conv3D",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}


@cache
def options_type(op: str) -> str | None:
    """The table that holds a builtin's options, if it has one."""
    return _OPTIONS_BY_SPELLING.get(_SHARED_OPTIONS.get(op, op).replace("_", "").upper() + "OPTIONS")


def object_class(table: str) -> Any:
    return getattr(generated, f"{table}T")


@cache
def default_options(table: str) -> dict[str, Any]:
    return vars(object_class(table)())


@cache
def _reviewed() -> dict[str, list[str]]:
    with open(os.path.join(os.path.dirname(__file__), "fields.txt"), encoding="ascii") as file:
        return {table: slots for table, *slots in map(str.split, file) if table != "#"}


def slots(table: str) -> list[str]:
    """A table's fields, as `fields.txt` lists them."""
    return _reviewed().get(table, [])


@cache
def references(table: str) -> dict[str, str]:
    """What each field that holds positions refers to."""
    return dict(slot.split(":") for slot in slots(table) if ":" in slot)


def references_in_quantization(quantization: Any) -> list[str]:
    """The fields of its `details` that are tensors."""
    details = quantization.details
    return [] if details is None else list(references(type(details).__name__.removesuffix("T")))
