"""Computing builtin ops on constants, with the kernels of the TensorFlow ops that they correspond to."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import numpy as np

from flexdelegate.errors import Error
from flexdelegate.kernels import folding as constants
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.values import Array
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def

_SAME_NAME = """ABS ADD_N ARG_MAX ARG_MIN ATAN2 BROADCAST_ARGS BROADCAST_TO CAST CEIL COS CUMSUM DIV EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR MATRIX_DIAG MAXIMUM MEAN MINIMUM MUL NEG NOT_EQUAL ONE_HOT PACK PAD POW RANGE
    RELU RESHAPE REVERSE_V2 ROUND RSQRT SCATTER_ND SELECT SELECT_V2 SIGN SIN SLICE SPLIT SPLIT_V SQRT
    SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE UNPACK
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM WHERE"""
_TENSORFLOW_OPS = {name: name.title().replace("_", "") for name in _SAME_NAME.split()} | {
    "ADD": "AddV2",
    "CONCATENATION": "ConcatV2",
    "GATHER": "GatherV2",
    "LOGISTIC": "Sigmoid",
    "PADV2": "PadV2",
    **{f"REDUCE_{name.upper()}": name for name in ("All", "Any", "Max", "Min", "Prod")},
}
MOVES_DATA = frozenset(
    ["CONCATENATION", "EXPAND_DIMS", "GATHER", "PACK", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "UNPACK"]
)
"""These do not look at the values that they move, so they can be computed on symbols too."""


def can_fold(name: str, options: dict[str, Any]) -> bool:
    return name in _TENSORFLOW_OPS and not options.get("fusedActivationFunction") and not options.get("offset")


def tensorflow_op(name: str, options: dict[str, Any], inputs: int, dtypes: list[str]) -> tuple[str, dict[str, Any]]:
    """The op that a builtin corresponds to, and its attributes. `dtypes` are those of the outputs."""
    definition = op_def(_TENSORFLOW_OPS[name])
    assert definition
    attrs = {_snake_case(option): value for option, value in options.items()}
    attrs |= dict.fromkeys(["DstT", "output_type"], DType.of(dtypes[0]))
    attrs |= dict.fromkeys(["num", "num_split"], len(dtypes))
    attrs |= {"N": inputs, "squeeze_dims": list(attrs.get("squeeze_dims") or ())}
    return definition.name, {key: value for key, value in attrs.items() if key in definition.kinds}


def fold(name: str, inputs: list[Array], options: dict[str, Any], dtypes: list[str]) -> list[Array] | None:
    """The op's results, or None if the kernel refuses: the runtime then has its say when the op runs."""
    try:
        kernel = BoundKernel(*tensorflow_op(name, options, len(inputs), dtypes), None)
    except Error:
        return None
    axis = [np.array(options.get("axis", 0), np.int32)] if name in ("CONCATENATION", "GATHER") else []
    return constants.fold(kernel, [*inputs, *axis])


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)
