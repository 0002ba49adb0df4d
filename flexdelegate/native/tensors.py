"""Tensors that are not computed until they must be.

A `View` picks elements from a buffer by strides, and a `Map` is a function of tensors of its own shape. Slicing,
transposing or broadcasting either one only changes the strides of the views at the bottom, so that elementwise work
fuses across all of those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flexdelegate.native.ints import Int, Ints, dense_strides, dot, product
from flexdelegate.native.memory import Buffer
from flexdelegate.native.numbers import Num


@dataclass(eq=False)
class Uniform:
    """One value for every element: a Python number, or one in a register."""

    dtype: str
    shape: Ints
    value: Any


@dataclass(eq=False)
class View:
    """With no buffer, an element is its own position."""

    dtype: str
    shape: Ints
    buffer: Buffer | None
    strides: Ints
    offset: Int = 0
    shift: Lazy | None = None
    """Added to each element's position. Whoever sets it has checked it."""

    @classmethod
    def of(cls, buffer: Buffer | None, dtype: str, shape: Ints) -> View:
        return cls(dtype, shape, buffer, dense_strides(shape))

    @property
    def is_dense(self) -> bool:
        strides = zip(self.shape, self.strides, dense_strides(self.shape))
        return self.buffer is not None and not self.shift and all(n == 1 or ours == dense for n, ours, dense in strides)


@dataclass(eq=False)
class Map:
    dtype: str
    shape: Ints
    function: Callable[..., Num]
    operands: tuple[Lazy, ...]
    cost: int = 1
    """About as many instructions as the function takes."""


Lazy = Uniform | View | Map


def nodes(*roots: Lazy) -> Iterator[Lazy]:
    seen, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            if isinstance(node, Map):
                pending += node.operands
            elif isinstance(node, View) and node.shift:
                pending.append(node.shift)


def views(*roots: Lazy) -> list[View]:
    return [node for node in nodes(*roots) if isinstance(node, View)]


def reads(x: Lazy, buffer: Buffer | None) -> bool:
    return any(view.buffer is buffer for view in views(x))


def cost(x: Lazy) -> int:
    return sum(node.cost for node in nodes(x) if isinstance(node, Map))


def restrided(x: Any, shape: Sequence[Int], change: Callable[[Ints], tuple[Sequence[Int], Int]]) -> Any:
    """`change` gives, for a view's strides, its new ones and what to add to its offset. The result is of x's kind."""
    done: dict[Lazy, Lazy] = {}
    new_shape = tuple(shape)

    def visit(node: Lazy) -> Lazy:
        if node not in done:
            if isinstance(node, View):
                strides, moved = change(node.strides)
                shift = node.shift and visit(node.shift)
                done[node] = View(node.dtype, new_shape, node.buffer, tuple(strides), node.offset + moved, shift)
            elif isinstance(node, Map):
                done[node] = Map(node.dtype, new_shape, node.function, tuple(map(visit, node.operands)), node.cost)
            else:
                done[node] = replace(node, shape=new_shape)
        return done[node]

    return visit(x)


def arranged(x: Any, axes: Sequence[int | None], shape: Sequence[Int] | None = None) -> Any:
    """With its axes in this order. None is a new axis, along which it repeats; an axis that is left out is at 0."""
    if shape is None:
        shape = [1 if axis is None else x.shape[axis] for axis in axes]
    return restrided(x, shape, lambda strides: ([0 if axis is None else strides[axis] for axis in axes], 0))


def sliced(x: Any, starts: Sequence[Int], sizes: Sequence[Int], steps: Sequence[Int] | None = None) -> Any:
    def change(strides: Ints) -> tuple[Sequence[Int], Int]:
        return [a * b for a, b in zip(strides, steps)] if steps else strides, dot(strides, starts)

    return restrided(x, sizes, change)


def narrowed(x: Any, axis: int, start: Int, size: Int) -> Any:
    starts = [start if i == axis else 0 for i in range(len(x.shape))]
    return sliced(x, starts, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def picked(x: Any, axis: int, index: Int) -> Any:
    return arranged(narrowed(x, axis, index, 1), [i for i in range(len(x.shape)) if i != axis])


def at(x: Any, indices: Sequence[Int]) -> Any:
    """What is left when the first axes are indexed."""
    count = len(indices)
    return restrided(x, x.shape[count:], lambda strides: (strides[count:], dot(strides, indices)))


def runs(shape: Ints, among: Sequence[View]) -> list[list[int]]:
    """The axes that are not 1, grouped where every view steps through them as through one."""
    found: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if found and all(view.strides[found[-1][-1]] == view.strides[axis] * size for view in among):
            found[-1].append(axis)
        else:
            found.append([axis])
    return found


def merged(tensors: Sequence[Any], groups: Sequence[Sequence[int]]) -> list[Any]:
    """With one axis for each group of `runs`, or a new one for an empty group."""
    shape = tensors[0].shape
    sizes = [product(shape[axis] for axis in group) for group in groups]
    whole = arranged(together(tensors), [group[-1] if group else None for group in groups], sizes)
    return list(whole.operands)


def together(tensors: Sequence[Lazy]) -> Map:
    """Several tensors of one shape as one, so that what they share stays shared when they are changed."""
    return Map("", tensors[0].shape, lambda first, *_: first, tuple(tensors), 0)


def reshaped(x: Any, shape: Ints) -> Any:
    """None if strides cannot say it. The counts of elements are equal."""
    groups = runs(x.shape, views(x))
    sources: list[tuple[int, Int] | None] = []
    inside: Int = 1
    for size in reversed(shape):
        if size == 1 or not groups:
            sources.append(None)
            continue
        sources.append((groups[-1][-1], inside))
        inside *= size
        if len(groups) > 1 and inside == product(x.shape[axis] for axis in groups[-1]):
            groups, inside = groups[:-1], 1
    if len(groups) > 1:
        return None
    return restrided(x, shape, lambda old: ([old[s[0]] * s[1] if s else 0 for s in reversed(sources)], 0))


def windows(x: Any, counts: Ints, sizes: Ints, steps: Ints, gaps: Ints) -> Any:
    """Of [batch, *space, channels]: [batch, *windows, *positions in a window, channels]."""

    def change(strides: Ints) -> tuple[Sequence[Int], Int]:
        first, *space, last = strides
        return [first, *(a * b for a, b in zip(space, steps)), *(a * b for a, b in zip(space, gaps)), last], 0

    return restrided(x, (x.shape[0], *counts, *sizes, x.shape[-1]), change)


def positions(shape: Ints, axis: int, dtype: str = "int32") -> View:
    """Each element's index along an axis."""
    return View(dtype, shape, None, tuple(int(i == axis) for i in range(len(shape))))
