"""Appending an op to a graph under construction: it is folded, simplified or shared with a twin where it can be."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from flexdelegate import bugs, limits
from flexdelegate.errors import Error, LimitError
from flexdelegate.lowering import builtin_limits, folding, shapes
from flexdelegate.lowering.effects import is_pure
from flexdelegate.lowering.target import Declined, Target
from flexdelegate.ops.dims import Dim, Dims, Symbol, is_known
from subgraphs import Operator, Subgraph, Tensor, schema
from subgraphs.graph import numpy_dtype

Self = TypeVar("Self", bound="Emitter")
F = TypeVar("F", bound=Callable[..., Any])

_SMALL_BYTES = 4096
_DRAFT_OPS = ("GROW", "SET_ROW")
_INDEX_DTYPES = ("int32", "int64")
_NUMPY_DTYPES = builtin_limits.LIMITS["RESHAPE"].dtypes
# These cannot fail on their values, so they may run before a loop that turns out to make no trip.
_HOISTED = frozenset([*shapes.UNARY, *shapes.BROADCASTING, "FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D", "TRANSPOSE"])

_simplifiers: dict[str, list[Callable[..., Any]]] = {}


def simplifies(*names: str) -> Callable[[F], F]:
    """Register `function(b, op)`, which returns what to use for a builtin that is about to be emitted, or None."""

    def register(function: F) -> F:
        for name in names:
            _simplifiers.setdefault(name, []).append(function)
        return function

    return register


class Facts:
    """What all the graphs of one rewrite know."""

    def __init__(self, target: Target, budget: int) -> None:
        self.target = target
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


def _is_state(outputs: Sequence[Tensor]) -> bool:
    """A float16 model makes the state of a fused LSTM with a DEQUANTIZE, whose result the LSTM then writes to."""
    return any(x.is_variable for x in outputs)


class Emitter:
    """Builds one subgraph. A loop body or branch may read the tensors of the graphs around it."""

    def __init__(self, facts: Facts, name: str = "", parent: Any = None, is_loop: bool = False) -> None:
        self.facts, self.target, self.parent, self.is_loop = facts, facts.target, parent, is_loop
        self.graph = Subgraph(name)
        self._emitted: dict[Any, list[Tensor]] = {}

    def child(self: Self, name: str, is_loop: bool = False) -> Self:
        return type(self)(self.facts, name, self, is_loop)

    @property
    def in_loop(self) -> bool:
        return self.is_loop or (self.parent is not None and self.parent.in_loop)

    def sees(self, tensor: Tensor) -> bool:
        home = self.facts.home.get(tensor)
        return home is None or home is self or (self.parent is not None and self.parent.sees(tensor))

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
            self.facts.foldable_bytes += len(constant.data) * (-1 if is_new else 1)
        return self.facts.constants[key]

    def value(self, tensor: Tensor | None) -> Any:
        """A plain constant's array, or None. Quantized and sparse weights do not count."""
        if tensor is None or tensor.data is None or tensor.dtype not in _NUMPY_DTYPES:
            return None
        return None if tensor.sparsity or tensor.is_variable or is_quantized(tensor) else tensor.array()

    def known(self, x: Tensor, what: str) -> Any:
        """The array of an input that must be constant."""
        if (value := self.value(x)) is None:
            raise Declined(f"{what} is not a constant")
        return value

    def elements(self, tensor: Tensor) -> list[Dim]:
        """An integer tensor's values, flat: ints, the symbols of sizes, or None. Its own shape must be static."""
        if (known := self._partial_value(tensor)) is None:
            raise Declined("the number of values in an operand is dynamic; --shape would fix it")
        return known.ravel().tolist()

    def _partial_value(self, tensor: Tensor) -> np.ndarray | None:
        if tensor in self.facts.elements:
            return self.facts.elements[tensor]
        if not tensor.is_static or math.prod(tensor.shape or ()) > 64 or tensor.dtype not in _INDEX_DTYPES:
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
        plain = op and op.name in names and not op.options.get("fusedActivationFunction") and not _is_state(op.outputs)
        return op if plain and op and not any(map(is_quantized, op.outputs)) else None

    def emit(self, op: Operator, like: Sequence[Tensor] | None = None, dtypes: Sequence[str] = ()) -> list[Tensor]:
        """The results of `op`, whose inputs are ours and whose outputs are not made yet.

        `like` are the outputs of the op in a file that it copies. An op that copies none must be within the limits.
        """
        facts, name, inputs = self.facts, op.name, op.inputs
        facts.budget -= 1
        if facts.budget < 0:
            raise LimitError("the rewrite takes too many steps for the size of the model")
        pure = is_pure(op) and not op.intermediates and not op.callees() and not _is_state(like or ())
        dtypes = [tensor.dtype for tensor in like] if like is not None else dtypes
        quantized = like is not None and any(map(is_quantized, like))
        key = None
        if pure and not quantized:
            key = (name, op.custom_options, repr(sorted(op.options.items())), *dtypes, *inputs)
            if key in self._emitted:
                return self._emitted[key]
            if self._is_invariant(op):
                return self.parent.emit(op, like, dtypes)
        found = shapes.infer_shapes(self, name, inputs, op.options, len(dtypes))
        for i, (dtype, shape) in enumerate(zip(dtypes, found)):
            op.outputs.append(self.tensor(dtype, shape) if like is None else self._copied(like[i], shape, op))
        results = self._replacement(op) if key else None
        if results is None:
            if like is None and op.custom_options is None and name not in _DRAFT_OPS:
                builtin_limits.check(name, inputs, op.outputs)
            results = self.graph.append(op).outputs
        if key:
            self._emitted[key] = results
        return results

    def _is_invariant(self, op: Operator) -> bool:
        if not self.is_loop or op.name not in _HOISTED or op.name == "DEQUANTIZE":
            return False
        # Integers stay: sizes computed in the body are constants to the runtime, and sizes passed in are not.
        present = [x for x in op.inputs if x is not None]
        return bool(present) and present[0].dtype == "float32" and not any(self.facts.home.get(x) is self for x in present)

    def _copied(self, stored: Tensor, inferred: Dims | None, op: Operator) -> Tensor:
        tensor = self.tensor(stored.dtype, self._filled(inferred, stored, op), stored.quantization)
        tensor.name = stored.name
        if stored.is_variable:
            tensor.is_variable, tensor.index = True, stored.index
        if tensor.shape and not tensor.is_static and len(tensor.shape) == len(stored.initial_shape):
            starts = zip(tensor.shape, stored.initial_shape)
            tensor.placeholder_shape = tuple([dim if is_known(dim) else start for dim, start in starts])
        return tensor

    def _filled(self, inferred: Dims | None, stored: Tensor, op: Operator) -> Sequence[Dim] | None:
        """The inferred shape, with what the file says where inference has nothing."""
        if stored in self.facts.home:  # Not a file's tensor, but one that we made to say the shape.
            return [None if type(dim) is Symbol and dim.tensor is stored else dim for dim in stored.shape or ()]
        if op.name == "READ_VARIABLE" and stored.shape is None and self.target.generator:
            return self.target.generator.shape_of_variable(op.inputs[0])
        if op.name == "READ_VARIABLE" and stored.shape is not None:  # The runtime relies on this shape too.
            return [dim if is_known(dim) else None for dim in stored.shape]
        if stored.shape is None or (inferred is not None and len(inferred) != len(stored.shape)):
            return inferred
        # Some tools store 1 for a dynamic size without marking it, though not the one that writes Flex ops.
        trusted = [
            dim if is_known(dim) and (dim != 1 or op.is_flex or not self.facts.is_draft) else None
            for dim in stored.shape
        ]
        if not (self.target.trust_shapes and self.target.trust_stored):
            trusted = [None] * len(trusted)
        return trusted if inferred is None else [old if new is None else new for new, old in zip(inferred, trusted)]

    def _replacement(self, op: Operator) -> list[Tensor] | None:
        if op.custom_options is not None:
            return None
        if folding.can_fold(op.name, op.options) and (folded := self._folded(op)):
            return folded
        for simplify in _simplifiers.get(op.name, ()):
            try:
                result = simplify(self, op)
            except Declined:
                if op.name in _DRAFT_OPS:
                    raise
                continue
            except Error:
                raise
            except Exception as error:
                bugs.report(f"the simplifier {simplify.__name__}", error)
                continue
            if result is not None:
                return result if type(result) is list else [result]
        return None

    def worth_folding(self, inputs: Sequence[Tensor], output_bytes: int) -> bool:
        """A file must not grow by folding, unless it is to have no op that a GPU lacks."""
        if self.target.in_process or self.target.unroll:
            return output_bytes <= min(limits.MAX_FOLDED_BYTES, max(_SMALL_BYTES, self.facts.foldable_bytes))
        return output_bytes <= max(_SMALL_BYTES, sum(len(x.data or b"") for x in inputs))

    def _folded(self, op: Operator) -> list[Tensor] | None:
        dtypes = [tensor.dtype for tensor in op.outputs]
        if any(x is None or x.data is None for x in op.inputs):
            return self._folded_sizes(op) if dtypes[0] in _INDEX_DTYPES else None
        values = [self.value(x) for x in op.inputs]
        if any(value is None for value in values) or dtypes[0] not in _NUMPY_DTYPES:
            return None
        count = sum(math.prod(x.shape or ()) if x.is_static else 0 for x in op.outputs)
        if not self.worth_folding(op.inputs, count * numpy_dtype(dtypes[0]).itemsize):
            return None
        results = folding.fold(op.name, values, op.options, dtypes)
        if not results or [array.dtype for array in results] != [numpy_dtype(dtype) for dtype in dtypes]:
            return None
        return [self.constant(array) for array in results]

    def _folded_sizes(self, op: Operator) -> list[Tensor] | None:
        """Follow sizes through shape arithmetic. If the op picks only known ones, the results are constants."""
        if op.name == "CAST" and op.inputs[0] in self.facts.elements:
            self.facts.elements[op.outputs[0]] = self.facts.elements[op.inputs[0]]
        if op.name not in folding.MOVES_DATA:
            return None
        moved = len(op.inputs) if op.name in ("PACK", "CONCATENATION") else 1
        values: list[Any] = [*map(self._partial_value, op.inputs[:moved]), *map(self.value, op.inputs[moved:])]
        if any(value is None for value in values) or all(dim is None for v in values[:moved] for dim in v.flat):
            return None
        # A kernel returns a lone element bare, so the symbols travel as their positions.
        table = np.concatenate([value.ravel() for value in values[:moved]])
        starts = np.cumsum([0, *(value.size for value in values[:moved])])
        values[:moved] = [np.arange(a, b).reshape(v.shape) for a, b, v in zip(starts, starts[1:], values)]
        positions = folding.fold(op.name, values, op.options, ["int64"] * len(op.outputs)) or []
        results = [table[where.ravel()].reshape(where.shape) for where in positions]
        if results and all(is_known(dim) for result in results for dim in result.flat):
            return [self.constant(result, x.dtype) for result, x in zip(results, op.outputs)]
        self.facts.elements.update(zip(op.outputs, results))
        return None

    def op(self, name: str, /, *inputs: Any, dtype: str | None = None, **options: Any) -> Tensor:
        """Emit a builtin with one output. Options are spelled as in the schema's object API.

        An input may be None (left out), an array, or Python values. A Python number beside a tensor in an elementwise
        op takes that tensor's dtype; other Python ints are int32. Raises Declined if the op is past its limits.
        """
        return self.ops(name, *inputs, count=1, dtype=dtype, **options)[0]

    def ops(self, name: str, /, *inputs: Any, count: int, dtype: str | None = None, **options: Any) -> list[Tensor]:
        """Like `op`, for a builtin with `count` outputs."""
        first = name == "SELECT_V2"
        peer = (
            next((x.dtype for x in inputs[first:] if type(x) is Tensor), None) if name in shapes.BROADCASTING else None
        )
        tensors: list[Any] = [
            x if x is None or type(x) is Tensor else self.constant(x, peer if i >= first else None)
            for i, x in enumerate(inputs)
        ]
        if name != "CAST" and (table := schema.options_type(name)):
            options = schema.default_options(table) | options
        dtypes = [dtype] * count if dtype else shapes.infer_dtypes(name, tensors, options, count)
        return self.emit(Operator(name, tensors, [], options), dtypes=dtypes)
