"""The signatures of the ops of TensorFlow 2.19.1 and TensorFlow Text 2.19: arguments, attributes and defaults.

`scripts/record_op_defs.py` writes the table, one op a line, so that only the ops in use are parsed.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.protos.dtypes import DType


class Arg(NamedTuple):
    name: str
    dtype: int | str
    """A fixed type's number, or the name of the attribute that holds the type or the list of types."""
    count: str = ""  # type: ignore[assignment]
    """For a list, the attribute that gives its length: a number, or the list of types."""
    is_ref: bool = False

    def length(self, attrs: Mapping[str, Any]) -> int:
        if not self.count:
            return 1
        if self.count not in attrs:
            raise InvalidArgumentError(f"attribute {self.count} is missing")
        value = attrs[self.count]
        return value if isinstance(value, int) else len(value)

    def dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        dtype = DType(self.dtype) if isinstance(self.dtype, int) else attrs[self.dtype]
        return list(dtype) if isinstance(dtype, list) else [dtype] * self.length(attrs)


class OpDef(NamedTuple):
    name: str
    inputs: list[Arg]
    outputs: list[Arg]
    kinds: dict[str, str]
    """Each attribute's type, such as `list(int)`."""
    defaults: dict[str, Any]
    is_stateful: bool
    allowlisted: bool

    def output_dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        return [dtype for arg in self.outputs for dtype in arg.dtypes(attrs)]

    def complete(self, attrs: Mapping[str, Any], input_dtypes: Sequence[DType | list[DType]]) -> dict[str, Any]:
        """`attrs` with the defaults, and with the types and lengths that the inputs imply (a list for a list)."""
        if len(input_dtypes) != len(self.inputs):
            names = ", ".join(arg.name for arg in self.inputs)
            raise InvalidArgumentError(
                f"{self.name} takes {len(self.inputs)} inputs ({names}), not {len(input_dtypes)}"
            )
        implied: dict[str, Any] = {}
        for arg, dtype in zip(self.inputs, input_dtypes):
            dtypes = dtype if isinstance(dtype, list) else [dtype]
            if arg.count:
                implied[arg.count] = dtypes if arg.count == arg.dtype else len(dtypes)
            if isinstance(arg.dtype, str) and dtypes:
                implied.setdefault(arg.dtype, dtypes[0])
        given = {name: _typed(value, self.kinds.get(name, "")) for name, value in attrs.items()}
        return self.defaults | implied | given


def _typed(value: Any, kind: str) -> Any:
    """An attribute in the form that kernels get, from a looser one that a person or JSON wrote."""
    if kind.startswith("list("):
        return [_typed(item, kind[5:-1]) for item in value]
    if kind == "type":
        return DType.of(value)
    if kind == "shape" and value is not None:
        return tuple(-1 if size is None else int(size) for size in value)
    if kind == "float":
        return float(np.float32(value))
    if kind == "string" and isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value


@cache
def _rows() -> dict[str, str]:
    with open(os.path.join(os.path.dirname(__file__), "op_defs.tsv"), encoding="ascii") as file:
        return dict(line.split("\t") for line in file)


def names() -> list[str]:
    return list(_rows())


@cache
def op_def(name: str) -> OpDef | None:
    if name not in _rows():
        return None
    inputs, outputs, attrs, flags = json.loads(_rows()[name])
    return OpDef(
        name,
        [Arg(*arg) for arg in inputs],
        [Arg(*arg) for arg in outputs],
        {attr[0]: attr[1] for attr in attrs},
        {attr[0]: _typed(attr[2], attr[1]) for attr in attrs if len(attr) > 2},
        "stateful" in flags,
        "allowlisted" in flags,
    )
