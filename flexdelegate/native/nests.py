"""Two primitives, each a nest of loops over lazy tensors: writing one out, and reducing one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from flexdelegate.native import tensors
from flexdelegate.native.code import Code
from flexdelegate.native.ints import Int, Ints, dot, guess, product
from flexdelegate.native.memory import Memory
from flexdelegate.native.numbers import SIZES, Num, counting
from flexdelegate.native.tensors import Lazy, Map, Uniform, View

# `benchmarks/thresholds.py` times these beside other values.
# Below this cost, work on scattered elements is quicker one at a time than gathered into vectors.
_LEAST_COST_TO_GATHER = 8
_MOST_UNROLLED = 9


class Point(NamedTuple):
    """Some neighbours along the last axis."""

    indices: Ints
    lanes: int = 1
    mask: Num | None = None


class Reduction(NamedTuple):
    combine: Callable[[Num, Num], Num]
    neutral: Callable[[str], Any]

    def from_finite(self) -> Reduction:
        """Pools and segment ops start from the largest float, not from infinity."""
        return self._replace(neutral=lambda dtype: np.nan_to_num(np.array(self.neutral(dtype), dtype)).item())


def _extreme(dtype: str, sign: int) -> Any:
    if dtype[0] == "f":
        return sign * math.inf
    return sign > 0 if dtype == "bool" else np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min


SUM = Reduction(Num.__add__, lambda dtype: 0)
PRODUCT = Reduction(Num.__mul__, lambda dtype: 1)
MAXIMUM = Reduction(Num.maximum, lambda dtype: _extreme(dtype, -1))
MINIMUM = Reduction(Num.minimum, lambda dtype: _extreme(dtype, 1))
# These pass over NaN.
GREATEST_NUMBER = MAXIMUM._replace(combine=Num.at_least)
LEAST_NUMBER = MINIMUM._replace(combine=Num.at_most)


class Nests:
    def __init__(self, code: Code) -> None:
        self.code, self.memory = code, Memory(code)

    def new(self, shape: Sequence[Int], dtype: str) -> View:
        sizes = tuple(map(self.code.settled, shape))
        return View.of(self.memory.allocate(sizes, dtype), dtype, sizes)

    def use(self, *used: Lazy) -> None:
        time = self.memory.now()
        for view in tensors.views(*used):
            if view.buffer:
                self.memory.use(view.buffer, time)

    # Single points.

    def read(self, x: Lazy, point: Point, known: dict[Lazy, Num] | None = None) -> Num:
        """A scalar if it is the same in all lanes."""
        known = {} if known is None else known
        if x not in known:
            if isinstance(x, Map):
                known[x] = x.function(*[self.read(operand, point, known) for operand in x.operands])
            elif isinstance(x, Uniform):
                known[x] = self.code.number(x.value, x.dtype)
            else:
                known[x] = self._load(x, point, x.shift and self.read(x.shift, point, known))
        return known[x]

    def _load(self, x: View, point: Point, shift: Any) -> Num:
        code, lanes = self.code, point.lanes
        start, step = x.offset + dot(x.strides, point.indices), x.strides[-1] if lanes > 1 else 0
        if shift is not None and shift.lanes == 1:
            start, shift = start + shift.as_int(), None
        if x.buffer is None:
            first = code.number(start, x.dtype)
            return first + counting(code.text, lanes, x.dtype) * step if step else first
        pointer = code.at(x.buffer.pointer, start, x.dtype)
        if shift is None and step == 0:
            return code.load(pointer, x.dtype)
        if shift is None and (step == 1 or step in code.flags):
            mask = None if x.buffer.has_slack and x.dtype[0] != "f" else point.mask
            if step == 1:
                return code.load(pointer, x.dtype, lanes, mask)
            # A size that may turn out to be 1, and is then broadcast.
            moves = code.number(step).differs(0)
            mask = moves.spread(lanes) if point.mask is None else point.mask & moves
            return moves.where(code.load(pointer, x.dtype, lanes, mask), code.load(pointer, x.dtype))
        offsets = self._offsets(step, lanes)
        pointers = code.at(pointer, offsets if shift is None else shift.to("int64") + offsets.to("int64"), x.dtype)
        return code.load(pointers, x.dtype, lanes, point.mask, "gather")

    def _offsets(self, step: Int, lanes: int) -> Num:
        if isinstance(step, int) and abs(step) * lanes < 1 << 31:
            return counting(self.code.text, lanes, "int32", step)
        return counting(self.code.text, lanes, "int64") * step

    def write(self, target: View, point: Point, value: Num) -> None:
        assert target.buffer
        code = self.code
        pointer = code.at(target.buffer.pointer, target.offset + dot(target.strides, point.indices), target.dtype)
        if point.lanes == 1 or target.strides[-1] == 1:
            code.store(pointer, value.spread(point.lanes), point.mask)
        else:
            pointers = code.at(pointer, self._offsets(target.strides[-1], point.lanes), target.dtype)
            code.store(pointers, value.spread(point.lanes), point.mask, "scatter")

    def element(self, x: Lazy, *indices: Int) -> Num:
        """The first, unless indices are given."""
        self.use(x)
        return self.read(x, Point(indices))

    def set_element(self, target: View, indices: Sequence[Int], value: Any) -> None:
        self.use(target)
        self.write(target, Point(tuple(indices)), self.code.number(value, target.dtype))

    # Loops.

    def along(self, outer: Ints, count: Int, lanes: int, may_narrow: bool = True) -> Iterator[Point]:
        """The points of the last axis. The caller writes its body once for each that this gives."""
        code = self.code
        if isinstance(count, int):
            whole = count - count % lanes
            if whole:
                with code.loop(whole, lanes) as start:
                    yield Point((*outer, start), lanes)
            if rest := count - whole:
                lanes = _covering(rest) if may_narrow else lanes
                yield Point((*outer, whole), lanes, code.lanes_below(rest, lanes))
        elif lanes == 1 or code.machine.has_masks:
            with code.loop(count, lanes) as start:
                mask = code.lanes_below(code.least(count - start, lanes), lanes) if lanes > 1 else None
                yield Point((*outer, start), lanes, mask)
        else:
            filled = (code.number(count) & -lanes).as_int()
            with code.loop(filled, lanes) as start:
                yield Point((*outer, start), lanes)
            with code.when(code.number(filled) < count):
                yield Point((*outer, filled), lanes, code.lanes_below(count - filled, lanes))

    def _each(self, sizes: Ints, may_unroll: bool) -> Iterator[Ints]:
        total = product(sizes)
        if may_unroll and isinstance(total, int) and total <= _MOST_UNROLLED:
            yield from itertools.product(*map(range, sizes))  # type: ignore[arg-type]
        else:
            with self.code.loops(sizes) as indices:
                yield indices

    def _lanes(self, axis: int, *among: Lazy) -> int:
        """How many neighbours along an axis to take at once."""
        whole = tensors.together(among)
        is_wide = any(node.dtype == "float64" for node in tensors.nodes(whole))
        is_scattered = any(self._is_scattered(view, axis) for view in tensors.views(whole))
        if is_scattered and tensors.cost(whole) < _LEAST_COST_TO_GATHER:
            return 1
        return self.code.machine.lanes("float64" if is_wide else "float32")

    def _is_scattered(self, view: View, axis: int) -> bool:
        if view.shift and any(other.strides[axis] != 0 for other in tensors.views(view.shift)):
            return True
        step = view.strides[axis]
        return view.buffer is not None and step not in (0, 1) and step not in self.code.flags

    def assign(self, target: View, x: Lazy) -> None:
        """x may read the target, but only each element's own place."""
        if 0 in target.shape:
            return
        self.use(target, x)
        target, x = tensors.merged([target, x], tensors.runs(target.shape, tensors.views(target, x)) or [[]])
        if self._transposed(target, x):
            return
        axes = list(range(len(target.shape)))
        inner = max(reversed(axes), key=lambda axis: self._width(axis, target, x))
        target, x = tensors.merged([target, x], [[axis] for axis in axes if axis != inner] + [[inner]])
        with self.code.loops(target.shape[:-1]) as outer:
            for point in self.along(outer, target.shape[-1], self._lanes(-1, target, x)):
                self.write(target, point, self.read(x, point))

    def _width(self, axis: int, *among: Lazy) -> float:
        """About how many elements an instruction would serve, if the innermost loop went along this axis."""
        count = min(guess(among[0].shape[axis]), self.code.machine.lanes())
        scattered = sum(self._is_scattered(view, axis) for view in tensors.views(*among))
        work = tensors.cost(tensors.together(among)) + 2
        return max(count / (work + 2 * scattered * count), count / (count * work + 2))

    def _transposed(self, target: View, x: Lazy) -> bool:
        """Write a copy that swaps two long axes in square tiles, if that is what this is."""
        last, side = len(x.shape) - 1, min(8, self.code.machine.lanes(x.dtype))
        if not isinstance(x, View) or not x.buffer or x.shift or SIZES[x.dtype] < 4 or target.strides[last] != 1:
            return False
        if x.strides[last] in (0, 1) or 1 not in x.strides:
            return False
        other = x.strides.index(1)
        if not all(isinstance(size, int) and size >= side for size in (x.shape[other], x.shape[last])):
            return False
        rest = [axis for axis in range(last) if axis != other]
        source, target = tensors.arranged(x, [*rest, last, other]), tensors.arranged(target, [*rest, other, last])
        code, (height, width) = self.code, target.shape[-2:]
        with code.loops(target.shape[:-2]) as outer, code.loop(height, side) as top, code.loop(width, side) as left:
            # The last tile overlaps the one before it.
            top, left = code.least(top, height - side), code.least(left, width - side)
            rows = [self.read(source, Point((*outer, left + i, top), side)) for i in range(side)]
            for i, row in enumerate(_transposed_tile(rows)):
                self.write(target, Point((*outer, top + i, left), side), row)
        return True

    def stored(self, x: Lazy) -> View:
        """In a new buffer."""
        target = self.new(x.shape, x.dtype)
        self.assign(target, x)
        return target

    def in_memory(self, x: Lazy) -> View:
        return x if isinstance(x, View) and x.buffer and not x.shift else self.stored(x)

    def reduce(self, how: Reduction, x: Lazy, axes: Sequence[int]) -> View:
        """The result keeps those axes, at size 1."""
        result = self.new([1 if axis in axes else size for axis, size in enumerate(x.shape)], x.dtype)
        if 0 in x.shape:
            self.assign(result, Uniform(x.dtype, result.shape, how.neutral(x.dtype)))
            return result
        self.use(result, x)
        target = tensors.arranged(result, [None if axis in axes else axis for axis in range(len(x.shape))], x.shape)
        groups = tensors.runs(x.shape, tensors.views(target, x))
        kept, reduced = ([group for group in groups if (group[0] in axes) == wanted] for wanted in (False, True))
        target, x = tensors.merged([target, x], (kept or [[]]) + (reduced or [[]]))
        split, rank = max(len(kept), 1), len(x.shape)
        # Across, a vector ends as several results. Along, its lanes must be combined at the end.
        if self._width(split - 1, x) * (1.5 if guess(product(x.shape[split:])) < 64 else 1) >= self._width(rank - 1, x):
            order = [*range(split - 1), *range(split, rank), split - 1]
            target, x = tensors.merged([target, x], [[axis] for axis in order])
            self._reduce_across(how, target, x, split - 1)
        else:
            self._reduce_along(how, target, x, split)
        return result

    def _reduce_across(self, how: Reduction, target: View, x: Lazy, outer_rank: int) -> None:
        code, lanes = self.code, self._lanes(-1, x)
        reduced = x.shape[outer_rank:-1]
        if lanes > 1 and guess(product(reduced)) > _MOST_UNROLLED and tensors.cost(x) < _LEAST_COST_TO_GATHER:
            lanes *= 4  # Several registers at once hide the time that each addition takes.
        with code.loops(x.shape[:outer_rank]) as outer:
            for point in self.along(outer, x.shape[-1], lanes):
                total = code.variable(how.neutral(x.dtype), x.dtype, point.lanes)
                for inner in self._each(reduced, tensors.cost(x) < _LEAST_COST_TO_GATHER):
                    here = point._replace(indices=(*outer, *inner, point.indices[-1]))
                    total.set(how.combine(total.get(), self.read(x, here)))
                self.write(
                    target, point._replace(indices=(*outer, *[0] * len(reduced), point.indices[-1])), total.get()
                )

    def _reduce_along(self, how: Reduction, target: View, x: Lazy, outer_rank: int) -> None:
        code, lanes, count = self.code, self._lanes(-1, x), x.shape[-1]
        if lanes > 1 and isinstance(count, int):
            is_long = count >= 16 * lanes and tensors.cost(x) < _LEAST_COST_TO_GATHER
            lanes = 4 * lanes if is_long else min(lanes, _covering(count))
        neutral = how.neutral(x.dtype)
        with code.loops(x.shape[:outer_rank]) as outer:
            total = code.variable(neutral, x.dtype, lanes)
            with code.loops(x.shape[outer_rank:-1]) as inner:
                for point in self.along((*outer, *inner), count, lanes, may_narrow=False):
                    value = self.read(x, point)
                    total.set(
                        how.combine(total.get(), value if point.mask is None else point.mask.where(value, neutral))
                    )
            value = total.get()
            while value.lanes > 1:
                value = how.combine(*value.halves())
            self.write(target, Point(outer), value)

    def total(self, how: Reduction, x: Lazy) -> Num:
        return self.element(x if product(x.shape) == 1 else self.reduce(how, x, range(len(x.shape))))


def _covering(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _transposed_tile(rows: list[Num]) -> list[Num]:
    """Interleaving the two halves of the list, as often as its length has bits, transposes it."""
    side = len(rows)
    low, high = (
        [lane + side * which for lane in lanes for which in (0, 1)]
        for lanes in (range(side // 2), range(side // 2, side))
    )
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :])
        rows = [first.shuffled(second, lanes) for first, second in pairs for lanes in (low, high)]
    return rows
