"""Which ops the generator takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from flexdelegate.kernels.registry import is_overridden
from flexdelegate.native.constants import stored_constant, variable_name
from flexdelegate.native.numbers import TYPES
from subgraphs import Operator, Tensor

F = TypeVar("F", bound=Callable[..., Any])

ANY = frozenset(TYPES) - {"uint32", "uint64"}  # Those only carry random bits.
FLOATS = frozenset(["float32", "float64"])
NUMBERS = FLOATS | {"int32", "int64"}
_MOST_SIZES = 16


class Row(NamedTuple):
    write: Callable[..., Any]
    dtypes: frozenset[str]
    constants: Sequence[int]
    sizes: Sequence[int]
    when: Callable[[Operator], Any]
    narrow_weights: bool


ROWS: dict[str, Row] = {}


def row(
    names: str,
    dtypes: frozenset[str] = ANY,
    *,
    constants: Sequence[int] = (),
    sizes: Sequence[int] = (),
    when: Callable[[Operator], Any] = lambda op: True,
    narrow_weights: bool = False,
) -> Callable[[F], F]:
    """Register `function(t, op)`, which gives a lazy tensor for each of the op's outputs.

    dtypes: of the first input.
    constants: the inputs that must be constant.
    sizes: the inputs that must hold a fixed, small number of integers.
    narrow_weights: whether the second input may be quantized.
    """

    def register(function: F) -> F:
        ROWS.update(dict.fromkeys(names.split(), Row(function, dtypes, constants, sizes, when, narrow_weights)))
        return function

    return register


def accepts(op: Operator, has_variables: bool) -> bool:
    """With `has_variables`, the model's variables are in our memory."""
    found = ROWS.get(op.name)
    if found is None or (op.is_flex and is_overridden(op.name.removeprefix("Flex"))):
        return False
    if op.custom_options is not None and not op.is_flex:
        return False
    inputs = dict(enumerate(op.inputs))
    if op.name in ("READ_VARIABLE", "ASSIGN_VARIABLE") and not (has_variables and variable_name(inputs.pop(0))):
        return False
    if found.narrow_weights and stored_constant(inputs[1]):
        del inputs[1]
    if not all(_is_plain(x) for x in [*inputs.values(), *op.outputs] if x is not None):
        return False
    if inputs.get(0) and inputs[0].dtype not in found.dtypes:
        return False
    if not all(inputs.get(i) and inputs[i].data is not None for i in found.constants):
        return False
    if not all(inputs.get(i) and _holds_sizes(inputs[i]) for i in found.sizes) or not found.when(op):
        return False
    inner = [other for graph in op.callees() for other in graph.ops if not is_free(other, has_variables)]
    plain_outputs = all(_is_plain(x) for graph in op.callees() for x in graph.outputs)
    return plain_outputs and all(accepts(other, has_variables) for other in inner)


def is_free(op: Operator, has_variables: bool) -> bool:
    """Whether generated code has the op's result without running it."""
    if op.name == "VAR_HANDLE":
        return has_variables
    return op.name == "DEQUANTIZE" and stored_constant(op.outputs[0]) is not None


def _is_plain(x: Tensor) -> bool:
    return x.dtype in TYPES and x.shape is not None and not (x.is_quantized or x.is_variable or x.sparsity)


def _holds_sizes(x: Tensor) -> bool:
    return x.dtype in ("int32", "int64") and x.is_static and max(x.initial_shape, default=0) <= _MOST_SIZES
