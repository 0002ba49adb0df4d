"""Matrix products and Einsum."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flexdelegate import limits
from flexdelegate.kernels.math.einsum import Labels, parse
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import fitted, require_equal
from flexdelegate.lowering.rules.helpers.terms import Term, elementwise, evaluate, require_one_shape, widened
from flexdelegate.lowering.target import Declined, Fault
from flexdelegate.ops.dims import broadcast, firmest, is_known
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor


def flipped(b: Builder, x: Tensor) -> Tensor:
    """Each matrix transposed."""
    rank = len(b.shape(x, min_rank=2))
    return ranks.transpose(b, x, [*range(rank - 2), rank - 1, rank - 2])


def _ranked(b: Builder, x: Tensor, rank: int) -> Tensor:
    """`x`, whose rank the file may not give though its op allows only one. Another rank stops the model."""
    if x.shape is not None:
        return x
    reshape = b.producer(x, "RESHAPE")
    sizes = reshape.inputs[1] if reshape and b.shape(reshape.inputs[1])[1:] == () else b.shape_vector(x)
    return b.reshape(x, b.reshape(sizes, [rank]))


def _is_weights(b: Builder, x: Tensor) -> bool:
    return x.data is not None or b.producer(x, "DEQUANTIZE") is not None


def product(b: Builder, x: Tensor, y: Tensor, flip_y: bool = False) -> Tensor:
    """`x @ y` for stacks of matrices. XNNPACK takes a flipped `y`, but not a flipped `x`."""
    (*x_batch, rows, inner), y_batch = b.shape(x, min_rank=2), b.shape(y, min_rank=2)[:-2]
    y_inner, columns = b.shape(y)[-2:]
    if flip_y:
        y_inner, columns = columns, y_inner
    if is_known(inner) and is_known(y_inner) and inner != y_inner:
        raise Declined(f"the inner sizes {inner} and {y_inner} differ")
    batch = broadcast(tuple(x_batch), y_batch)
    shape = [*batch, rows, columns]
    if 0 in (inner, y_inner, *shape):
        return b.zeros(shape, x.dtype)
    if not b.target.supports("BATCH_MATMUL", x.dtype):
        b.prefer_kernel()
        limits.checked_shape([size for size in (*shape, inner) if is_known(size)], 8)
        x = fitted(b, x, [inner], [y_inner], "the inner size")
        terms = elementwise(b, "MUL", b.expand(x, -2), b.expand(y if flip_y else flipped(b, y), -3))
        return b.reduce("SUM", terms, [len(shape)])
    if not y_batch and len(shape) > b.target.top_rank("BATCH_MATMUL"):
        return b.reshape(product(b, b.reshape(x, [ranks.count(b, shape[:-1]), inner]), y, flip_y), shape)
    if not y_batch and (b.value(y) is not None or (flip_y and _is_weights(b, y))):
        return b.op("FULLY_CONNECTED", x, y if flip_y else flipped(b, y), None, keepNumDims=bool(batch))
    if b.target.supports("BATCH_MATMUL", x.dtype, len(shape)):
        return b.op("BATCH_MATMUL", x, y, adjY=flip_y)
    x, y = (
        b.reshape(b.broadcast_to(z, [*batch, *b.shape(z)[-2:]]), [ranks.count(b, batch), *b.shape(z)[-2:]])
        for z in (x, y)
    )
    return b.reshape(b.op("BATCH_MATMUL", x, y, adjY=flip_y), shape)


def product_keeping_nan(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Of two stacks of rank 3. The BATCH_MATMUL of tflite-runtime turns NaN into infinity."""
    result = Term(b, b.op("BATCH_MATMUL", x, y))
    if Fault.PRODUCTS_LOSE_NAN not in b.target.faults:
        return result.tensor
    return result.keeping_nan(Term(b, x).reduce("SUM", 2)).keeping_nan(Term(b, y).reduce("SUM", 1)).tensor


@rule("BatchMatMul", ignores=("grad_x", "grad_y"))
def batch_mat_mul_v1(b: Builder, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Tensor:
    x = fitted(b, x, b.shape(x)[:-2], b.shape(y)[:-2], "the batch")
    return batch_mat_mul(b, x, y, adj_x=adj_x, adj_y=adj_y)


@rule("BatchMatMulV2", ignores=("grad_x", "grad_y"))
def batch_mat_mul(b: Builder, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Tensor:
    left = widened(b, x)
    return b.cast(product(b, flipped(b, left) if adj_x else left, widened(b, y), adj_y), x.dtype)


@rule("BatchMatMulV3", ignores=("grad_x", "grad_y"))
def batch_mat_mul_v3(b: Builder, x: Tensor, y: Tensor, *, Tout: DType, adj_x: bool, adj_y: bool) -> Tensor:
    return batch_mat_mul(b, b.cast(x, str(Tout)), b.cast(y, str(Tout)), adj_x=adj_x, adj_y=adj_y)


@rule("MatMul", ignores=("grad_a", "grad_b"))
@rule("SparseMatMul", ignores=("a_is_sparse", "b_is_sparse"))
def mat_mul(b: Builder, x: Tensor, y: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    x, y = _ranked(b, x, 2), _ranked(b, y, 2)
    if (b.rank(x), b.rank(y)) != (2, 2):
        raise Declined("its operands are not matrices")
    return batch_mat_mul(b, x, y, adj_x=transpose_a, adj_y=transpose_b)


@rule("Cross")
def cross(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    require_one_shape(x, y)
    if firmest([b.shape(z, min_rank=1)[-1] for z in (x, y)]) != 3:
        raise Declined("the last dimension is not known to be 3")
    x = fitted(b, x, b.shape(x), b.shape(y), "an input")

    def turned(z: Term, by: int) -> Term:
        return Term(b, b.gather(z.tensor, np.roll(np.arange(3), -by), -1))

    return evaluate(b, lambda x, y: turned(x, 1) * turned(y, 2) - turned(x, 2) * turned(y, 1), x, y)


class _Labelled(NamedTuple):
    tensor: Tensor
    labels: Labels

    def size(self, label: Any) -> Any:
        return (self.tensor.shape or ())[self.labels.index(label)] if label in self.labels else 1

    def arranged(self, b: Builder, groups: list[Labels]) -> Tensor:
        """One axis for each group. A label that it lacks has size 1."""
        order = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        sizes = [ranks.count(b, [*map(self.size, group)]) for group in groups]
        return b.reshape(ranks.transpose(b, self.tensor, order), sizes)

    def in_order(self, b: Builder, labels: Labels) -> Tensor:
        return self.arranged(b, [[label] for label in labels])

    def moves(self, b: Builder, order: Labels) -> bool:
        """Whether putting the labels in this order costs a transpose at run time."""
        wanted, present = ([label for label in labels if self.size(label) != 1] for labels in (order, self.labels))
        return wanted != present and b.value(self.tensor) is None


def _reduced(b: Builder, x: _Labelled, needed: Labels) -> _Labelled:
    """Takes the diagonal for a label that is repeated, and sums over labels that are not needed."""
    tensor, labels = x.tensor, list(x.labels)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others, shape = [axis for axis in range(len(labels)) if axis not in pair], b.shape(tensor)
        side = firmest([shape[axis] for axis in pair])
        flat = b.reshape(
            ranks.transpose(b, tensor, others + pair), [*(shape[i] for i in others), ranks.count(b, [side, side])]
        )
        tensor = b.gather(flat, b.op("MUL", b.arange(side), b.calc("ADD", side, 1)), -1)
        labels = [*(labels[axis] for axis in others), repeated[0]]
    tensor = b.reduce("SUM", tensor, [axis for axis, label in enumerate(labels) if label not in needed])
    return _Labelled(tensor, [label for label in labels if label in needed])


class _Plan(NamedTuple):
    """A way to contract two operands in one matrix product."""

    x: _Labelled
    y: _Labelled
    batch: Labels
    rows: Labels
    summed: Labels
    columns: Labels
    flip_y: bool

    def y_groups(self) -> list[Labels]:
        return [self.columns, self.summed] if self.flip_y else [self.summed, self.columns]

    def cost(self, b: Builder, output: Labels) -> tuple[bool, int]:
        """Weights belong on the right, where XNNPACK packs them once. After that, the fewer transposes the better."""
        x, y, batch, rows, summed, columns, _ = self
        first, second = self.y_groups()
        transposes = x.moves(b, batch + rows + summed) + y.moves(b, batch + first + second)
        if batch + rows + columns != output:
            transposes += 1
        return _is_weights(b, x.tensor), transposes

    def run(self, b: Builder) -> _Labelled:
        x, y, batch, rows, summed, columns, flip_y = self
        stack = [[label] for label in batch]
        # FULLY_CONNECTED takes any number of leading axes, so they need not be merged and split again.
        row_groups = [[label] for label in rows] if rows and not batch and b.value(y.tensor) is not None else [rows]
        left, right = x.arranged(b, [*stack, *row_groups, summed]), y.arranged(b, stack + self.y_groups())
        result = product(b, left, right, flip_y)
        shape = [*b.shape(result)[: len(batch)], *map(x.size, rows), *map(y.size, columns)]
        return _Labelled(b.reshape(result, shape), batch + rows + columns)


def _contracted(b: Builder, first: _Labelled, second: _Labelled, output: Labels) -> _Labelled:
    shared = [label for label in first.labels if label in second.labels]
    if set(shared) <= set(output):
        return _Labelled(elementwise(b, "MUL", first.in_order(b, output), second.in_order(b, output)), output)
    plans = [
        _Plan(
            x,
            y,
            batch=[label for label in output if label in shared],
            rows=[label for label in x.labels if label not in shared],
            summed=[label for label in leader.labels if label not in output],
            columns=[label for label in y.labels if label not in shared],
            flip_y=flip_y,
        )
        for x, y in ((first, second), (second, first))
        for leader in (x, y)
        for flip_y in (False, True)
    ]
    return min(plans, key=lambda plan: plan.cost(b, output)).run(b)


def _inflated(b: Builder, x: _Labelled, output: Labels) -> Tensor:
    """In the output's order. A label that is repeated there fills a diagonal."""
    axes: Labels = [label if label not in output[:axis] else axis for axis, label in enumerate(output)]
    result = Term(b, x.in_order(b, axes))

    def places(axis: int) -> Term:
        size = x.size(output[axis])
        return Term(b, b.arange(size)).reshape(size, *[1] * (len(output) - 1 - axis))

    for axis, label in enumerate(output):
        if label in output[:axis]:
            result = places(axis).equals(places(output.index(label))).choose(result, 0)
    return result.tensor


@rule("Einsum")
def einsum(b: Builder, inputs: list[Tensor], *, equation: str) -> Tensor:
    spelled = equation.partition("->")[0].split(",")
    require_equal([len(spelled)], [len(inputs)], "the equation")
    inputs = [x if "..." in term else _ranked(b, x, len(term)) for x, term in zip(inputs, spelled)]
    # Sizes may be symbols, so the parser is shown only the ranks.
    terms, output, _ = parse(equation, tuple((1,) * b.rank(x) for x in inputs))
    sizes: dict[Any, int] = {}
    for x, labels in zip(inputs, terms):
        for label, size in zip(labels, b.shape(x)):
            if isinstance(label, str) and is_known(size) and sizes.setdefault(label, size) != size:
                raise Declined(f"the shapes do not fit equation {equation!r}")
    operands = [
        _reduced(b, _Labelled(widened(b, x), terms[i]), output + (terms[1 - i] if len(terms) > 1 else []))
        for i, x in enumerate(inputs)
    ]
    distinct = list(dict.fromkeys(output))
    result = operands[0] if len(operands) == 1 else _contracted(b, operands[0], operands[1], distinct)
    return b.cast(_inflated(b, result, output), inputs[0].dtype)
