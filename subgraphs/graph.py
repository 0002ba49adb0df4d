"""Tensors, operators and subgraphs, which refer to each other as objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from subgraphs.strings import pack_strings, unpack_strings


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(object if name == "string" else name)


@dataclass(eq=False, repr=False, slots=True)
class Tensor:
    name: str = ""
    dtype: str = "float32"
    """The schema's type in lower case, which is NumPy's name where NumPy has the type."""
    shape: tuple[Any, ...] | None = ()
    """None is an unknown rank. A dimension that is not an int is dynamic."""
    data: memoryview | None = None
    """A constant's bytes. They stay a view of the file that was read."""
    quantization: Any = None
    """The schema's object. Where its `details` name a tensor, such as the scales of blocks, they hold the `Tensor`."""
    sparsity: Any = None
    is_variable: bool = False
    variant_tensors: Sequence[Any] = ()
    placeholder_shape: tuple[int, ...] | None = None
    """The shape that a runtime starts with, where that is not `shape` with 1 for each dynamic dimension."""
    index: int | None = None
    """The tensor's index in the file that it came from. The writer keeps it."""
    producer: Operator | None = None

    @classmethod
    def constant(cls, value: Any, name: str = "") -> Tensor:
        array = np.asarray(value)
        if array.dtype.kind in "OSU":
            items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
            return cls(name, "string", array.shape, memoryview(pack_strings(items)))
        return cls(name, array.dtype.name, array.shape, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(type(size) is int for size in self.shape)

    @property
    def is_quantized(self) -> bool:
        found = self.quantization
        return found is not None and (found.scale is not None or found.details is not None)

    @property
    def initial_shape(self) -> tuple[int, ...]:
        """The shape that a runtime starts with."""
        return self.placeholder_shape or tuple([size if type(size) is int else 1 for size in self.shape or ()])

    def accepts(self, shape: Sequence[int]) -> bool:
        """Whether a shape is among those that this tensor's stands for."""
        if self.shape is None:
            return True
        return len(self.shape) == len(shape) and all(type(x) is not int or x == y for x, y in zip(self.shape, shape))

    def array(self) -> np.ndarray:
        """A constant's stored values; numbers are a view of `data`."""
        if self.data is None or self.shape is None:
            raise ValueError(f"tensor {self.name!r} is not a constant")
        if self.dtype == "string":
            return np.array(unpack_strings(bytes(self.data)), object).reshape(self.shape)
        return np.ndarray(self.shape, numpy_dtype(self.dtype), self.data)

    def __repr__(self) -> str:
        dims = "..." if self.shape is None else ",".join(str(n) if type(n) is int else "?" for n in self.shape)
        kind = "" if self.data is None else " constant"
        return f"<{self.name or 'tensor'} {self.dtype}[{dims}]{kind}>"


@dataclass(eq=False, repr=False, slots=True)
class Operator:
    name: str
    """A builtin's name in the schema, such as ADD, or a custom code, such as FlexErf."""
    inputs: list[Any]
    """Tensors, with None for an optional input that is left out."""
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    """Builtin options by their names in the schema's object API. A subgraph index is the `Subgraph` itself."""
    custom_options: bytes | None = None
    """Not None marks a custom op."""
    version: int = 1
    options_type: str | None = None
    """The schema's table for `options`, where the op's name does not tell."""
    intermediates: Sequence[Tensor] = ()
    mutating_inputs: Sequence[bool] = ()

    @property
    def is_flex(self) -> bool:
        return self.custom_options is not None and self.name.startswith("Flex")

    def callees(self) -> list[Subgraph]:
        found = []
        for value in self.options.values():
            if type(value) is Subgraph:
                found.append(value)
            elif type(value) in (tuple, list):
                found += [item for item in value if type(item) is Subgraph]
        return found

    def __repr__(self) -> str:
        return f"<{self.name} {self.inputs} -> {self.outputs}>"


def with_callees(options: dict[str, Any], replace: Callable[[Subgraph], Any]) -> dict[str, Any]:
    """An op's options, with something else for each subgraph in them."""

    def replaced(value: Any) -> Any:
        if type(value) in (tuple, list):
            return tuple(map(replaced, value))
        return replace(value) if type(value) is Subgraph else value

    return {name: replaced(value) for name, value in options.items()}


@dataclass(eq=False, repr=False)
class Subgraph:
    name: str = ""
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    ops: list[Operator] = field(default_factory=list)
    """In the order in which they run."""
    unused: list[Tensor] = field(default_factory=list)
    """Tensors of the file that nothing refers to."""

    def add_input(self, name: str, dtype: str = "float32", shape: Sequence[int | None] | None = ()) -> Tensor:
        self.inputs.append(Tensor(name, dtype, None if shape is None else tuple(shape)))
        return self.inputs[-1]

    def add_op(self, name: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], **options: Any) -> Operator:
        """Append a builtin op."""
        return self.append(Operator(name, list(inputs), list(outputs), options))

    def append(self, op: Operator) -> Operator:
        for tensor in op.outputs:
            tensor.producer = op
        self.ops.append(op)
        return op

    def readers(self) -> dict[Tensor, list[Operator]]:
        """The ops that read each tensor, as the graph stands now."""
        found: dict[Tensor, list[Operator]] = {}
        for op in self.ops:
            for tensor in op.inputs:
                found.setdefault(tensor, []).append(op)
        return found

    def replace_uses(self, replacements: dict[Tensor, Tensor]) -> None:
        for tensors in (self.outputs, *(op.inputs for op in self.ops)):
            tensors[:] = [replacements.get(tensor, tensor) for tensor in tensors]

    def tensors(self) -> list[Tensor]:
        found = [tensor for tensor in dict.fromkeys(self._mentions()) if tensor is not None]
        details = [x.quantization.details for x in found if x.quantization and x.quantization.details]
        scales = [value for item in details for value in vars(item).values() if type(value) is Tensor]
        return list(dict.fromkeys(found + scales)) if scales else found

    def _mentions(self) -> Iterator[Tensor]:
        yield from self.inputs
        for op in self.ops:
            yield from op.inputs
            yield from op.outputs
            yield from op.intermediates
        yield from self.outputs
        yield from self.unused

    def __repr__(self) -> str:
        return f"<Subgraph {self.name!r}: {len(self.ops)} ops>"
