"""The tensors of a graph under construction, and what is known of their values."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from flexdelegate import limits
from flexdelegate.lowering.builtins.table import NUMPY_DTYPES
from flexdelegate.lowering.target import Declined, Target
from flexdelegate.ops.dims import Dim, Dims, Symbol, symbols
from subgraphs import Operator, Subgraph, Tensor
from subgraphs.graph import numpy_dtype

Self = TypeVar("Self", bound="Values")
Peephole = Callable[[Any, Operator], Tensor | list[Tensor] | None]
"""Given the builder and a builtin that is about to be emitted, it returns what to use instead, or None."""

INDEX_DTYPES = ("int32", "int64")
_SMALL_BYTES = 4096


class Facts:
    """What all the graphs of one rewrite know."""

    def __init__(self, target: Target, budget: int, peepholes: Mapping[str, list[Peephole]] | None = None) -> None:
        self.target = target
        self.peepholes: Any = peepholes or {}
        """By builtin, in the order in which they are tried."""
        self.substitute: Callable[[Any, Operator], list[Tensor] | None] | None = None
        """What takes the place of an op that the platform lacks."""
        self.budget = budget
        self.is_draft = True
        """A draft has plain loops, and ops of our own for lists. A second pass optimizes and expands them."""
        self.home: dict[Tensor, Any] = {}
        self.elements: dict[Tensor, np.ndarray] = {}
        """For small integer tensors: each element's int or symbol, or None."""
        self.shared: set[Tensor] = set()
        """Tensors with several readers in the graph being replayed. Fusing one into a reader would compute it twice."""
        self.constants: dict[Any, Tensor] = {}
        self.foldable_bytes = 16 * limits.MAX_FOLDED_BYTES
        """What folding may still make. Each constant of the file adds its own size."""


def is_quantized(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.is_quantized


def is_state(outputs: Sequence[Tensor]) -> bool:
    """A float16 model makes the state of a fused LSTM with a DEQUANTIZE, whose result the LSTM then writes to."""
    return any(x.is_variable for x in outputs)


class Values:
    """Of one subgraph. A loop body or branch may read the tensors of the graphs around it."""

    def __init__(self, facts: Facts, name: str = "", parent: Any = None, is_loop: bool = False) -> None:
        self.facts, self.target, self.parent, self.is_loop = facts, facts.target, parent, is_loop
        self.graph = Subgraph(name)
        self.emitted: dict[Any, list[Tensor]] = {}
        """The results of the pure ops so far, for their twins to share."""

    def child(self: Self, name: str, is_loop: bool = False) -> Self:
        return type(self)(self.facts, name, self, is_loop)

    @property
    def in_loop(self) -> bool:
        return self.is_loop or (self.parent is not None and self.parent.in_loop)

    def sees(self, tensor: Tensor) -> bool:
        home = self.facts.home.get(tensor)
        return home is None or home is self or (self.parent is not None and self.parent.sees(tensor))

    def can_compute(self, dim: Dim) -> bool:
        return dim is not None and all(self.sees(symbol.tensor) for symbol in symbols(dim))

    def tensor(self, dtype: str, shape: Sequence[Dim] | None, quantization: Any = None) -> Tensor:
        """A new tensor of this graph, with a symbol of its own for each size that is None."""
        tensor = Tensor("", dtype, None, quantization=quantization)
        if shape is not None:
            tensor.shape = tuple([Symbol(tensor, axis) if dim is None else dim for axis, dim in enumerate(shape)])
        self.facts.home[tensor] = self
        return tensor

    def parameter(self, dtype: str, shape: Sequence[Dim] | None, quantization: Any = None) -> Tensor:
        self.graph.inputs.append(self.tensor(dtype, shape, quantization))
        return self.graph.inputs[-1]

    def constant(self, value: Any, dtype: str | None = None) -> Tensor:
        """Python ints become int32, and floats float32."""
        try:
            array = np.asarray(value, dtype and numpy_dtype(dtype))
        except OverflowError:
            raise Declined(f"{dtype} cannot hold {value}") from None
        if dtype is None and not isinstance(value, np.ndarray | np.generic) and array.dtype.kind in "if":
            array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)
        return self.adopt(Tensor.constant(array), is_new=True)

    def adopt(self, constant: Tensor, is_new: bool = False) -> Tensor:
        """Our copy of a constant. Equal small ones are one tensor, so that the ops on them can be shared."""
        assert constant.data is not None
        plain = len(constant.data) <= _SMALL_BYTES and not is_quantized(constant) and not constant.sparsity
        key = (constant.dtype, constant.shape, bytes(constant.data)) if plain else constant
        if key not in self.facts.constants:
            copy = Tensor(constant.name, constant.dtype, constant.shape, constant.data)
            copy.quantization, copy.sparsity = constant.quantization, constant.sparsity
            self.facts.constants[key] = self.facts.constants[copy] = copy
            self.facts.foldable_bytes += -len(constant.data) if is_new else len(constant.data)
        return self.facts.constants[key]

    def value(self, tensor: Tensor | None) -> Any:
        """A plain constant's array, or None. Quantized and sparse weights do not count."""
        if tensor is None or tensor.data is None or tensor.dtype not in NUMPY_DTYPES:
            return None
        return None if tensor.sparsity or tensor.is_variable or is_quantized(tensor) else tensor.array()

    def known(self, x: Tensor, what: str) -> Any:
        """The array of an input that must be constant."""
        if (value := self.value(x)) is None:
            raise Declined(f"{what} is not a constant")
        return value

    def elements(self, tensor: Tensor) -> list[Dim]:
        """An integer tensor's values, flat: ints, the symbols of sizes, or None. Its own shape must be static."""
        if (known := self.partial_value(tensor)) is None:
            raise Declined("the number of values in an operand is dynamic; --shape would fix it")
        return known.ravel().tolist()

    def partial_value(self, tensor: Tensor) -> np.ndarray | None:
        if tensor in self.facts.elements:
            return self.facts.elements[tensor]
        if not tensor.is_static or math.prod(tensor.shape or ()) > 64 or tensor.dtype not in INDEX_DTYPES:
            return None
        value = self.value(tensor)
        return np.full(tensor.shape or (), None) if value is None else value.astype(object)

    def sizes(self, tensor: Tensor) -> Dims:
        """Like `elements`, for a tensor that is used as sizes. An unknown scalar becomes a symbol for its value."""
        found = self.elements(tensor)
        if found == [None] and tensor.shape == ():
            found = [Symbol(tensor, None)]
            self.facts.elements[tensor] = np.array(found, object).reshape(())
        return tuple(found)

    def producer(self, tensor: Tensor | None, *names: str) -> Operator | None:
        """The op that made a tensor, if it is one of these and plain: no fused activation, no quantized values."""
        op = tensor and tensor.producer
        plain = op and op.name in names and not op.options.get("fusedActivationFunction") and not is_state(op.outputs)
        return op if plain and op and not any(map(is_quantized, op.outputs)) else None

    def worth_folding(self, inputs: Sequence[Tensor], output_bytes: int) -> bool:
        """A file must not grow by folding, unless it is to have no op that a GPU lacks."""
        if self.target.costs.folds_freely:
            return output_bytes <= min(limits.MAX_FOLDED_BYTES, max(_SMALL_BYTES, self.facts.foldable_bytes))
        return output_bytes <= max(_SMALL_BYTES, sum(len(x.data or b"") for x in inputs))
