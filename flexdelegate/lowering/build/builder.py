"""The vocabulary that rules write in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from flexdelegate.lowering.build import control_flow
from flexdelegate.lowering.build.emitter import Emitter
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Broadcast, Dim, Dims, Symbol, is_known
from subgraphs import Tensor, schema

Size = Dim | Tensor
"""An int, a dimension from a tensor's shape, or an int32 scalar tensor."""

_ON_INTS: dict[str, Callable[[int, int], int]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "FLOOR_DIV": operator.floordiv,
    "FLOOR_MOD": operator.mod,
    "MAXIMUM": max,
    "MINIMUM": min,
}


class Builder(Emitter):
    # What a rule must know before it goes on. Each declines if it cannot be known.

    def shape(self, x: Tensor, rank: int | None = None, *, min_rank: int = 0) -> Dims:
        if x.shape is None:
            raise Declined("the rank of an input is unknown; --shape would fix it")
        if rank not in (None, len(x.shape)) or len(x.shape) < min_rank:
            wanted = f"at least {min_rank}" if rank is None else rank
            raise Declined(f"an input has rank {len(x.shape)}, where it needs {wanted}")
        return x.shape

    def require_rank(self, rank: int, *inputs: Tensor | None) -> None:
        """Unlike `shape`, it passes an input whose rank is unknown."""
        for x in inputs:
            if x is not None and x.shape is not None:
                self.shape(x, rank)

    def rank(self, x: Tensor) -> int:
        return len(self.shape(x))

    def static(self, dim: Size, what: str) -> int:
        if not is_known(dim):
            raise Declined(f"{what} is dynamic; --shape would fix it")
        return dim

    def all_static(self, sizes: Sequence[Size], what: str) -> list[int]:
        return [self.static(size, what) for size in sizes]

    def prefer_kernel(self, *, firmly: bool = False) -> None:
        """Decline in this process, where the kernel is faster. Inside a loop, a call to Python would cost more.

        firmly: generated code would not help, as the work grows faster than the kernel's, or NaN is treated otherwise.
        """
        if self.target.costs.prefers_kernels and not self.in_loop and (firmly or not self.target.generator):
            raise Declined("its kernel is faster than builtins")

    def prefer_kernel_outside_builtins(self, *inputs: Tensor, firmly: bool = False) -> None:
        """For builtins that are inexact on NaN or infinity: worth it in this process only to keep a partition whole."""
        if not any(x.producer and not x.producer.is_flex for x in inputs):
            self.prefer_kernel(firmly=firmly)

    # Sizes.

    def size(self, size: Size) -> Any:
        """An int, or else an int32 scalar tensor."""
        if isinstance(size, Broadcast):
            # Sets have no order of their own, and the same model must give the same bytes.
            parts = [self.size(symbol) for symbol in sorted(size, key=lambda symbol: symbol.serial)]
            result = reduce(lambda a, b: self.op("SELECT_V2", self.op("EQUAL", a, 1), b, a), parts)
            self.facts.elements[result] = np.array([size], object).reshape(())
            return result
        if isinstance(size, Symbol):
            if size.axis is None:
                return self.cast(size.tensor, "int32")
            shape = self.op("SHAPE", size.tensor, outType=schema.TYPE_NUMBERS["int32"])
            return self.op("STRIDED_SLICE", shape, [size.axis], [size.axis + 1], [1], shrinkAxisMask=1)
        if isinstance(size, Tensor):
            if any(is_known(dim) and dim != 1 for dim in size.shape or ()):
                raise Declined("an input that must be one number is not")
            value = self.value(size)
            return self.cast(self.reshape(size, []), "int32") if value is None else int(value.item())
        assert size is not None
        return int(size)

    def calc(self, name: str, *sizes: Size) -> Any:
        """ADD, SUB, MUL, FLOOR_DIV, FLOOR_MOD, MAXIMUM or MINIMUM over sizes: an int if they all are."""

        def step(a: Any, b: Any) -> Any:
            return _ON_INTS[name](a, b) if is_known(a) and is_known(b) else self.size(self.op(name, a, b))

        return reduce(step, map(self.size, sizes))

    def vector(self, sizes: Sequence[Size] | Tensor) -> Tensor:
        """An int32 vector."""
        if isinstance(sizes, Tensor):
            return self.cast(sizes, "int32")
        items = [self.size(size) for size in sizes]
        if all(map(is_known, items)):
            return self.constant(items, "int32")
        return self.op("PACK", *items, valuesCount=len(items))

    def shape_vector(self, x: Tensor) -> Tensor:
        return self.op("SHAPE", x, outType=schema.TYPE_NUMBERS["int32"])

    # Ops whose operands need care.

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == dtype else self.op("CAST", x, dtype=dtype)

    def reshape(self, x: Tensor, shape: Sequence[Size] | Tensor) -> Tensor:
        if not isinstance(shape, Tensor):
            if tuple(shape) == x.shape:
                return x
            # With one unknown size and none that is zero, -1 makes the shape a constant.
            if sum(not is_known(size) or size < 0 for size in shape) == 1 and 0 not in shape:
                shape = [size if is_known(size) else -1 for size in shape]
        return self.op("RESHAPE", x, self.vector(shape))

    def expand(self, x: Tensor, axis: int) -> Tensor:
        return self.op("EXPAND_DIMS", x, axis)

    def squeeze(self, x: Tensor, *axes: int) -> Tensor:
        return self.op("SQUEEZE", x, squeezeDims=axes) if axes else x

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return self.op("TRANSPOSE", x, [int(axis) for axis in order])

    def fill(self, shape: Sequence[Size] | Tensor, value: Any, dtype: str) -> Tensor:
        scalar = value if type(value) is Tensor else self.constant(value, dtype)
        return self.op("FILL", self.vector(shape), scalar)

    def zeros(self, shape: Sequence[Size] | Tensor, dtype: str) -> Tensor:
        return self.fill(shape, 0, dtype)

    def broadcast_to(self, x: Tensor, shape: Sequence[Size] | Tensor) -> Tensor:
        if not isinstance(shape, Tensor) and tuple(shape) == x.shape:
            return x
        return self.op("BROADCAST_TO", x, self.vector(shape))

    def arange(self, count: Size) -> Tensor:
        return self.op("RANGE", 0, self.size(count), 1)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.op("CONCATENATION", *parts, axis=axis)

    def stack(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return self.concat([self.expand(part, axis) for part in parts], axis)

    def gather(self, x: Tensor, indices: Any, axis: int = 0) -> Tensor:
        """GATHER raises for an index that is negative or past the end."""
        if isinstance(indices, np.ndarray):
            indices = indices.astype(np.int32)
        if x.shape == ():
            raise Declined("it takes rows from a scalar")
        return self.op("GATHER", x, indices, axis=axis % self.rank(x) if axis else 0)

    def narrow(self, x: Tensor, axis: int, start: Size, count: Size) -> Tensor:
        """`count` entries along one axis, from `start`."""
        shape = self.shape(x, min_rank=1)
        axis %= len(shape)
        if start == 0 and count == shape[axis]:
            return x
        if len(shape) > 5:
            return self.gather(x, self.op("ADD", self.arange(count), self.size(start)), axis)
        begin = [start if i == axis else 0 for i in range(len(shape))]
        sizes = [count if i == axis else dim if is_known(dim) else -1 for i, dim in enumerate(shape)]
        return self.op("SLICE", x, self.vector(begin), self.vector(sizes))

    def reduce(self, name: str, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
        return self.op(name, x, list(axes), keepDims=keep) if len(axes) else x

    # Control flow. Values may be tensors or `Virtual`s, and the functions may read any tensor from outside.

    def while_loop(
        self, cond: Callable[..., Tensor], body: Callable[..., Sequence[Any]], start: Sequence[Any], name: str = "while"
    ) -> list[Any]:
        """`cond(b, *values)` and `body(b, *values)` each get their own graph's builder, and may be called again."""
        return control_flow.while_loop(self, cond, body, start, name)

    def repeat(
        self, count: Size, body: Callable[..., Sequence[Any]], start: Sequence[Any], name: str = "for"
    ) -> list[Any]:
        """`body(b, i, *values)` for i from 0 up to `count`."""
        limit = self.size(count)
        return self.while_loop(
            lambda b, i, *_: b.op("LESS", i, limit),
            lambda b, i, *values: [b.op("ADD", i, 1), *body(b, i, *values)],
            [self.constant(0), *start],
            name,
        )[1:]

    def branch(
        self,
        test: Tensor,
        then: Callable[..., Sequence[Any]],
        otherwise: Callable[..., Sequence[Any]],
        name: str = "if",
    ) -> list[Any]:
        """`then(b)` if the bool scalar is true, else `otherwise(b)`."""
        return control_flow.branch(self, test, then, otherwise, name)
