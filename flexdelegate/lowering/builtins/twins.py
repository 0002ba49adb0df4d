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
from flexdelegate.lowering.builtins.table import BUILTINS, UNKNOWN
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def


def can_fold(name: str, options: dict[str, Any]) -> bool:
    has_twin = BUILTINS.get(name, UNKNOWN).twin is not None
    return has_twin and not options.get("fusedActivationFunction") and not options.get("offset")


def _tensorflow_op(name: str, options: dict[str, Any], inputs: int, dtypes: list[str]) -> tuple[str, dict[str, Any]]:
    """The op that a builtin corresponds to, and its attributes. `dtypes` are those of the outputs."""
    definition = op_def(BUILTINS[name].twin or "")
    assert definition
    attrs = {_snake_case(option): value for option, value in options.items()}
    attrs |= dict.fromkeys(["DstT", "output_type"], DType.of(dtypes[0]))
    attrs |= dict.fromkeys(["num", "num_split"], len(dtypes))
    attrs |= {"N": inputs, "squeeze_dims": list(attrs.get("squeeze_dims") or ())}
    return definition.name, {key: value for key, value in attrs.items() if key in definition.kinds}


def fold(name: str, inputs: list[Array], options: dict[str, Any], dtypes: list[str]) -> list[Array] | None:
    """The op's results, or None if the kernel refuses: the runtime then has its say when the op runs."""
    try:
        kernel = BoundKernel(*_tensorflow_op(name, options, len(inputs), dtypes), None)
    except Error:
        return None
    axis = [np.array(options.get("axis", 0), np.int32)] if name in ("CONCATENATION", "GATHER") else []
    return constants.fold(kernel, [*inputs, *axis])


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)
