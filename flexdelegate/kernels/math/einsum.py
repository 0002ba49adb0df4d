"""Einsum as one matrix product, planned once for each equation and set of shapes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.matmul import product
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, Shape, widened
from flexdelegate.ops.dims import Dim, Dims
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.shapes import broadcast_shape, common

Labels = list[str | int]
"""A letter for a named dimension. Those under an ellipsis are -1 for the last, -2 for the one before, and so on."""

Step = Callable[[Array], Array]

_TERM = re.compile(r"([^.,>-]*)(\.\.\.)?([^.,>-]*)")


def _result_shape(*inputs: Operand, equation: str) -> Dims:
    operands, output, _ = parse(equation, tuple((1,) * x.rank for x in inputs))
    dims: dict[str | int, Dim] = {}
    for labels, x in zip(operands, inputs):
        for label, dim in zip(labels, x.shape):
            seen = dims.get(label, dim)
            dims[label] = common(seen, dim) if isinstance(label, str) else broadcast_shape((seen,), (dim,))[0]
    return tuple(dims[label] for label in output)


@kernel("Einsum", shape=_result_shape, uses_blas=True)
def einsum(inputs: list[Array], *, equation: str) -> Array:
    arrange, multiply, finish = _plan(equation, *[x.shape for x in inputs])
    result = arrange[0](widened(inputs[0]))
    if multiply:
        result = multiply(result, arrange[1](widened(inputs[1])))
    return finish(result).astype(inputs[0].dtype, copy=False)


@lru_cache(maxsize=256)
def _plan(equation: str, *shapes: Shape) -> tuple[list[Step], Callable[[Array, Array], Array] | None, Step]:
    operands, output, sizes = parse(equation, shapes)
    limits.checked_shape([sizes[label] for label in output], 1)
    kept = list(dict.fromkeys(output))
    if len(operands) == 1:
        return [_arranger(operands[0], shapes[0], [[label] for label in kept])], None, _finisher(kept, output, sizes)

    left, right = (list(dict.fromkeys(labels)) for labels in operands)
    batch = [label for label in kept if label in left and label in right]
    rows = [label for label in left if label in kept and label not in right]
    columns = [label for label in right if label in kept and label not in left]
    summed = [label for label in left if label in right and label not in kept]
    stack = [[label] for label in batch]
    arrange = [
        _arranger(operands[0], shapes[0], [*stack, rows, summed]),
        _arranger(operands[1], shapes[1], [*stack, summed, columns]),
    ]
    return arrange, product if summed else np.multiply, _finisher(batch + rows + columns, output, sizes)


def parse(equation: str, shapes: tuple[Shape, ...]) -> tuple[list[Labels], Labels, dict[str | int, int]]:
    """The labels of each operand and of the output, and the size of each label."""
    before, arrow, after = equation.partition("->")
    terms = before.split(",")
    if not arrow or len(terms) != len(shapes) or len(terms) > 2:
        raise InvalidArgumentError(f"equation {equation!r} needs a '->' and terms for {len(shapes)} inputs, at most 2")
    operands = [_labels(term, len(shape) - len(term.replace("...", ""))) for term, shape in zip(terms, shapes)]
    sizes: dict[str | int, int] = {}
    for labels, shape in zip(operands, shapes):
        fits = len(labels) == len(shape)
        for label, size in zip(labels, shape):
            known = sizes.setdefault(label, size)
            fits &= known == size or (isinstance(label, int) and 1 in (known, size))
            sizes[label] = size if known == 1 else known
        if not fits:
            raise InvalidArgumentError(f"shapes {[list(s) for s in shapes]} do not fit equation {equation!r}")
    spread = [label for label in sizes if isinstance(label, int)]
    output = _labels(after, len(spread))
    if not set(spread) <= set(output) <= set(sizes):
        raise InvalidArgumentError(f"the output of {equation!r} lacks an ellipsis, or has a label that no input has")
    return operands, output, sizes


def _labels(term: str, ellipsis_rank: int) -> Labels:
    if not (match := _TERM.fullmatch(term)):
        raise InvalidArgumentError(f"{term!r} is not a term of an einsum equation")
    head, ellipsis, tail = match.groups()
    return [*head, *range(-ellipsis_rank if ellipsis else 0, 0), *tail]


def _arranger(labels: Labels, shape: Shape, groups: list[Labels]) -> Step:
    """Gives an operand one dimension for each group, after taking diagonals and summing labels that are in none."""
    sizes = dict(zip(labels, shape))
    merged = [math.prod(sizes[label] for label in group) for group in groups]
    axes = [labels.index(label) for group in groups for label in group]
    if len(axes) == len(labels):
        return lambda x: x.transpose(axes).reshape(merged)
    numbers = [labels.index(label) for label in labels]
    return lambda x: np.einsum(x, numbers, axes).reshape(merged)


def _finisher(labels: Labels, output: Labels, sizes: dict[str | int, int]) -> Step:
    """Splits the result into its labels and puts them in order. A label that is repeated fills a diagonal."""
    split = [sizes[label] for label in labels]
    axes = [labels.index(label) for label in output]
    if len(axes) == len(labels):
        return lambda x: x.reshape(split).transpose(axes)

    def inflate(x: Array) -> Array:
        out = np.zeros([split[axis] for axis in axes], x.dtype)
        np.einsum(out, axes, list(range(len(labels))))[...] = x.reshape(split)
        return out

    return inflate
