"""Going through a graph's ops, with a lazy tensor for each tensor that is still to be read."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flexdelegate.lowering.build.scopes import reads
from flexdelegate.models.variables import Name
from flexdelegate.native import tensors
from flexdelegate.native.code import Code
from flexdelegate.native.constants import Constants
from flexdelegate.native.ints import Int, Ints, product
from flexdelegate.native.memory import Buffer
from flexdelegate.native.nests import Nests
from flexdelegate.native.numbers import Num
from flexdelegate.native.products import Products
from flexdelegate.native.table import ROWS, is_free
from flexdelegate.native.tensors import Lazy, Map, Uniform, View
from subgraphs import Operator, Tensor

# `benchmarks/thresholds.py` times these beside other values.
# Up to this cost, computing an element again is quicker than storing and loading it.
_MOST_RECOMPUTED = 2
_MOST_FUSED = 200


@dataclass(eq=False)
class Scope:
    """A straight run of code: the function, a branch, or a loop's body."""

    values: dict[Tensor, Lazy] = field(default_factory=dict)
    uses: Counter[Tensor] = field(default_factory=Counter)
    sizes: dict[Any, Int] = field(default_factory=dict)
    """The value of each symbol that the graph's shapes have."""
    before_loop: tuple[list[Any], int] | None = None
    """For a loop's body, the place in front of the loop and its time."""
    hoisted: dict[Hashable, View] = field(default_factory=dict)


class Translator(Nests):
    def __init__(self, code: Code, constants: Constants) -> None:
        super().__init__(code)
        self.constants, self.products = constants, Products(self, constants.packed)
        self.scopes = [Scope()]
        self.memory.owner = self.scopes[0]
        self._variables: dict[Name, View] = {}

    # Finding values.

    def __getitem__(self, x: Tensor) -> Lazy:
        for scope in reversed(self.scopes):
            if x in scope.values:
                return scope.values[x]
        array = self.constants.array(x)
        assert array is not None, f"{x!r} is neither a constant nor computed"
        return self.constant(array)

    def constant(self, array: np.ndarray) -> Lazy:
        if array.size == 1:
            return Uniform(array.dtype.name, array.shape, array.item())
        return View.of(self.memory.constant(array), array.dtype.name, array.shape)

    def known(self, x: Tensor) -> list[Any]:
        """The values of a constant."""
        return x.array().ravel().tolist()

    def ints(self, x: Tensor) -> list[Int]:
        """The values of a small tensor of fixed shape."""
        if x.data is not None:
            return self.known(x)
        return [self.element(self[x], *index).as_int() for index in itertools.product(*map(range, x.initial_shape))]

    def variable(self, name: Name) -> View:
        if name not in self._variables:
            array = self.constants.variables[name]
            self._variables[name] = View.of(self.memory.at(array), array.dtype.name, array.shape)
        return self._variables[name]

    # Shapes.

    def size_of(self, dim: Any) -> Int | None:
        """What a size in the graph's shapes is, if that is known here."""
        return dim if type(dim) is int else next((s.sizes[dim] for s in self.scopes if dim in s.sizes), None)

    def fit(self, x: Tensor, shape: Sequence[Int]) -> Ints:
        """A tensor's shape as computed, in the terms of its shape in the graph, to which it is held."""
        self.code.require(len(shape) == len(x.shape or ()), "a rank is not the one foreseen")
        fitted, is_new = [], False
        for dim, size in zip(x.shape or (), shape):
            known = self.size_of(dim)
            if known is None:
                self.code.require_below(size, 1 << 31, "a size is negative, or too large")
                self.scopes[-1].sizes[dim] = size = self.code.settled(size)
                is_new = True
            else:
                self.code.require_equal(known, size, "a size is not the one foreseen")
            fitted.append(size if known is None or isinstance(size, int) else known)
        if is_new:
            self.memory.checked_bytes(tuple(fitted), x.dtype)
        return tuple(fitted)

    def common_shape(self, *shapes: Ints) -> Ints:
        """The one to which they broadcast, if they do."""
        common: list[Int] = []
        for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
            size, *others = sorted(dict.fromkeys(n for n in sizes if n != 1), key=lambda n: not isinstance(n, int)) or [
                1
            ]
            for other in others if not isinstance(size, int) else ():
                size = self.code.choose(self.code.equal(size, 1), other, size)
            common.append(size)
        return tuple(reversed(common))

    def broadcast(self, x: Any, shape: Ints) -> Any:
        if x.shape == shape:
            return x
        code, extra = self.code, len(shape) - len(x.shape)
        code.require(extra >= 0, "an operand has too high a rank")
        factors: list[Int] = []
        for size, wanted in zip(x.shape, shape[extra:]):
            if isinstance(size, int) or size == wanted:
                code.require(size == 1 or code.equal(size, wanted), "its operands' shapes do not agree")
                factors.append(int(size != 1 or wanted == 1))
            else:
                moves = code.number(size).differs(1)
                code.require(~moves | code.equal(size, wanted), "its operands' shapes do not agree")
                factors.append(moves.as_int())
                code.flags.add(factors[-1])
        if (0 in factors or product(shape[:extra]) != 1) and tensors.cost(x) > _MOST_RECOMPUTED:
            x = self.stored(x)
        return tensors.restrided(x, shape, lambda strides: ([0] * extra + [a * b for a, b in zip(strides, factors)], 0))

    def reshape(self, x: Lazy, shape: Sequence[Int]) -> Any:
        self.code.require_equal(product(x.shape), product(shape), "the counts of elements differ")
        return tensors.reshaped(x, tuple(shape)) or tensors.reshaped(self.stored(x), tuple(shape))

    def map(self, function: Callable[..., Num], *operands: Lazy, dtype: str | None = None, cost: int = 1) -> Map:
        shape = self.common_shape(*(x.shape for x in operands))
        return Map(dtype or operands[0].dtype, shape, function, tuple(self.broadcast(x, shape) for x in operands), cost)

    # Writing in place.

    def writable(self, x: Tensor) -> View:
        """Its value, dense, in a buffer that nothing else will read. Fetch other operands after this."""
        scope, value = self.scopes[-1], self[x]
        is_whole = isinstance(value, View) and value.is_dense and value.offset == 0
        if isinstance(value, View) and is_whole and value.buffer and value.buffer.owner is scope and scope.uses[x] == 1:
            self.detach(value.buffer, but=x)
            return value
        return self.stored(value)

    def detach(self, buffer: Buffer | None, but: Tensor | None = None) -> None:
        """Copy each tensor that would see a buffer being overwritten."""
        values = self.scopes[-1].values
        for x, value in values.items():
            if x is not but and tensors.reads(value, buffer):
                values[x] = self.stored(value)

    def overwrite(self, target: View, value: Lazy) -> None:
        """The value may read the target in any way."""
        own = [view for view in tensors.views(value) if view.buffer is target.buffer]
        if not all(view.is_dense and view.offset == target.offset for view in own):
            value = self.stored(value)
        if own != [value]:
            self.assign(target, value)

    # Scopes.

    @contextmanager
    def scope(self, before_loop: tuple[list[Any], int] | None = None) -> Iterator[Scope]:
        self.scopes.append(Scope(before_loop=before_loop))
        self._entered()
        yield self.scopes[-1]
        self.scopes.pop()
        self._entered()

    def _entered(self) -> None:
        self.memory.owner = self.scopes[-1]
        self.products.in_loop = any(scope.before_loop for scope in self.scopes)

    def stored_ahead(self, x: Tensor, key: Hashable, value: Lazy) -> View:
        """A rearrangement of x in a new buffer, made in front of every loop that does not change x."""
        home = max((depth for depth, scope in enumerate(self.scopes) if x in scope.values), default=0)
        loop = next((scope for scope in self.scopes[home + 1 :] if scope.before_loop), None)
        if loop is None or loop.before_loop is None:
            return self.stored(value)
        if (x, key) not in loop.hoisted:
            place, time = loop.before_loop
            here = self.code.text.move_to(place)
            with self.memory.backdated(time):
                loop.hoisted[x, key] = self.stored(value)
            self.code.text.move_to(here)
        return loop.hoisted[x, key]

    def bind(self, x: Tensor, value: Any, readers: Sequence[Operator | None] = ()) -> None:
        if (shape := self.fit(x, value.shape)) != value.shape:
            value = tensors.restrided(value, shape, lambda strides: (strides, 0))
        work = tensors.cost(value)
        # What is assigned to a variable is stored there, and its other readers find it there.
        is_assigned = readers and readers[0] and readers[0].name == "ASSIGN_VARIABLE"
        if product(shape) == 1 and not isinstance(value, Uniform):
            value = Uniform(value.dtype, shape, self.element(value))
        elif work > _MOST_FUSED or (len(readers) > 1 and work > _MOST_RECOMPUTED and not is_assigned):
            value = self.stored(value)
        self.scopes[-1].values[x] = value

    def run(self, ops: Sequence[Operator], outputs: Sequence[Tensor]) -> list[Lazy]:
        scope = self.scopes[-1]
        steps = [(op, list(reads(op))) for op in ops if not is_free(op, has_variables=True)]
        scope.uses.update([*outputs, *(x for _, read in steps for x in read)])
        readers: dict[Tensor, list[Operator | None]] = {}
        for reader, read in [*steps, (None, list(outputs))]:
            for x in dict.fromkeys(read) if reader is None or reader.name != "SHAPE" else ():
                readers.setdefault(x, []).append(reader)
        for x in [x for x in scope.values if not scope.uses[x]]:
            del scope.values[x]
        for op, read in steps:
            subject = self.code.subject = op.name
            results = ROWS[op.name].write(self, op)
            self.code.subject = subject
            scope.uses.subtract(read)
            for x in read:
                if not scope.uses[x]:
                    scope.values.pop(x, None)
            for x, value in zip(op.outputs, results if isinstance(results, list) else [results], strict=True):
                if scope.uses[x]:
                    self.bind(x, value, readers.get(x, ()))
        return [self[x] for x in outputs]
