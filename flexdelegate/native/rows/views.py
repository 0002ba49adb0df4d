"""Ops that only change how a tensor is looked at, or make one that needs no memory."""

from __future__ import annotations

import itertools
import math

from flexdelegate.native import tensors
from flexdelegate.native.code import Code
from flexdelegate.native.ints import Int, exact_quotient, product
from flexdelegate.native.table import row
from flexdelegate.native.tensors import Lazy, Uniform
from flexdelegate.native.translator import Translator
from subgraphs import Operator


def axis_of(t: Translator, axis: int, rank: int) -> int:
    t.code.require(-rank <= axis < rank, "there is no such axis")
    return axis % rank


def vector(t: Translator, values: list[Int], dtype: str) -> Lazy:
    result = t.new([len(values)], dtype)
    for i, value in enumerate(values):
        t.set_element(result, [i], value)
    return result


@row("SHAPE")
def shape(t: Translator, op: Operator) -> Lazy:
    return vector(t, list(t[op.inputs[0]].shape), op.outputs[0].dtype)


@row("RESHAPE", sizes=[1], when=lambda op: len(op.inputs[1].shape) == 1)
def reshape(t: Translator, op: Operator) -> Lazy:
    code, x, sizes = t.code, t[op.inputs[0]], t.ints(op.inputs[1])
    is_open = [code.equal(size, -1) for size in sizes]
    if any(flag is not False for flag in is_open):
        count, rest = product(x.shape), product(code.choose(flag, 1, size) for flag, size in zip(is_open, sizes))
        missing = exact_quotient(count, rest)
        missing = code.divide(count, code.most(rest, 1)) if missing is None else missing
        sizes = [code.choose(flag, missing, size) for flag, size in zip(is_open, sizes)]
    return t.reshape(x, t.fit(op.outputs[0], sizes))


@row("EXPAND_DIMS", constants=[1])
def expand_dims(t: Translator, op: Operator) -> Lazy:
    x = t[op.inputs[0]]
    axes: list[int | None] = list(range(len(x.shape)))
    axes.insert(axis_of(t, t.known(op.inputs[1])[0], len(axes) + 1), None)
    return tensors.arranged(x, axes)


@row("SQUEEZE", when=lambda op: op.options.get("squeezeDims") or op.inputs[0].is_static)
def squeeze(t: Translator, op: Operator) -> Lazy:
    x = t[op.inputs[0]]
    named = [axis_of(t, axis, len(x.shape)) for axis in op.options.get("squeezeDims") or ()]
    for axis in named:
        t.code.require_equal(x.shape[axis], 1)
    return tensors.arranged(x, [i for i, size in enumerate(x.shape) if (i not in named if named else size != 1)])


@row("TRANSPOSE", constants=[1])
def transpose(t: Translator, op: Operator) -> Lazy:
    x = t[op.inputs[0]]
    order = [axis_of(t, axis, len(x.shape)) for axis in t.known(op.inputs[1])]
    t.code.require(sorted(order) == list(range(len(x.shape))), "that is no permutation")
    return tensors.arranged(x, order)


@row("REVERSE_V2", constants=[1])
def reverse(t: Translator, op: Operator) -> Lazy:
    x = t[op.inputs[0]]
    axes = [axis_of(t, axis, len(x.shape)) for axis in t.known(op.inputs[1])]
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(x.shape)]
    return tensors.sliced(x, starts, x.shape, [-1 if axis in axes else 1 for axis in range(len(x.shape))])


@row("SLICE", sizes=[1, 2])
def slice_(t: Translator, op: Operator) -> Lazy:
    code, x, starts, asked = t.code, t[op.inputs[0]], t.ints(op.inputs[1]), t.ints(op.inputs[2])
    code.require(len(starts) == len(asked) == len(x.shape), "it needs a start and a size for each axis")
    sizes = [code.choose(code.equal(size, -1), dim - start, size) for dim, start, size in zip(x.shape, starts, asked)]
    for dim, start, size in zip(x.shape, starts, sizes):
        if (start, size) != (0, dim):
            code.require_below(start, dim + 1, "it starts outside its input")
            code.require_below(size, dim - start + 1, "it ends outside its input")
    return tensors.sliced(x, starts, t.fit(op.outputs[0], sizes))


def _from_the_end(code: Code, index: Int, size: Int) -> Int:
    return code.choose(code.less(index, 0), index + size, index)


def _span(code: Code, size: Int, begin: Int | None, end: Int | None, step: int) -> tuple[Int, Int]:
    """The start and the count, as Python's slices have them."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    ends = [low, high] if step > 0 else [high, low]
    for i, given in enumerate([begin, end]):
        if given is not None:
            ends[i] = code.least(code.most(_from_the_end(code, given, size), low), high)
    length = ends[1] - ends[0] if step > 0 else ends[0] - ends[1]
    length = length if begin is None or end is None else code.most(length, 0)
    return ends[0], length if abs(step) == 1 else code.divide(length + abs(step) - 1, abs(step))


@row("STRIDED_SLICE", constants=[3], sizes=[1, 2], when=lambda op: not op.options.get("offset"))
def strided_slice(t: Translator, op: Operator) -> Lazy:
    code, x = t.code, t[op.inputs[0]]
    begins, ends, steps = t.ints(op.inputs[1]), t.ints(op.inputs[2]), t.known(op.inputs[3])
    code.require(len(begins) == len(ends) == len(steps) and 0 not in steps, "its bounds and strides do not fit")

    def has(mask: str, i: int) -> bool:
        return bool(op.options.get(f"{mask}Mask", 0) >> i & 1)

    rank, axis = len(x.shape), 0
    starts: list[Int] = [0] * rank
    sizes, strides = list(x.shape), [1] * rank
    axes: list[int | None] = []
    for i, step in enumerate(steps):
        if has("ellipsis", i):
            stop = rank - sum(not has("newAxis", later) for later in range(i + 1, len(steps)))
            axes, axis = [*axes, *range(axis, stop)], max(axis, stop)
            continue
        if has("newAxis", i):
            axes.append(None)
            continue
        code.require(axis < rank, "it has more bounds than its input has axes")
        if has("shrinkAxis", i):
            starts[axis], sizes[axis] = _from_the_end(code, 0 if has("begin", i) else begins[i], x.shape[axis]), 1
            code.require_below(starts[axis], x.shape[axis])
        else:
            begin, end = None if has("begin", i) else begins[i], None if has("end", i) else ends[i]
            (starts[axis], sizes[axis]), strides[axis] = _span(code, x.shape[axis], begin, end, step), step
            axes.append(axis)
        axis += 1
    return tensors.arranged(tensors.sliced(x, starts, sizes, strides), [*axes, *range(axis, rank)])


def _pieces(x: Lazy, axis: int, sizes: list[Int]) -> list[Lazy]:
    return [tensors.narrowed(x, axis, at, size) for at, size in zip(itertools.accumulate(sizes, initial=0), sizes)]


@row("SPLIT", constants=[0])
def split(t: Translator, op: Operator) -> list[Lazy]:
    x, count = t[op.inputs[1]], len(op.outputs)
    axis = axis_of(t, t.known(op.inputs[0])[0], len(x.shape))
    size = t.code.divide(x.shape[axis], count)
    t.code.require_equal(size * count, x.shape[axis], "it does not divide evenly")
    return _pieces(x, axis, [size] * count)


@row("SPLIT_V", constants=[1, 2])
def split_by_sizes(t: Translator, op: Operator) -> list[Lazy]:
    x, asked = t[op.inputs[0]], t.known(op.inputs[1])
    axis = axis_of(t, t.known(op.inputs[2])[0], len(x.shape))
    sizes = [x.shape[axis] - sum(asked) - 1 if size == -1 else size for size in asked]
    t.code.require_equal(sum(sizes), x.shape[axis], "its sizes do not add up")
    for size in sizes:
        t.code.require_below(size, 1 << 31, "its sizes do not add up")
    return _pieces(x, axis, sizes)


@row("UNPACK")
def unpack(t: Translator, op: Operator) -> list[Lazy]:
    x = t[op.inputs[0]]
    axis = axis_of(t, op.options.get("axis", 0), len(x.shape))
    t.code.require_equal(x.shape[axis], len(op.outputs))
    return [tensors.picked(x, axis, i) for i in range(len(op.outputs))]


@row("BROADCAST_TO", sizes=[1])
def broadcast_to(t: Translator, op: Operator) -> Lazy:
    return t.broadcast(t[op.inputs[0]], t.fit(op.outputs[0], t.ints(op.inputs[1])))


@row("BROADCAST_ARGS", sizes=[0, 1])
def broadcast_args(t: Translator, op: Operator) -> Lazy:
    operands = [Uniform("bool", tuple(t.ints(x)), False) for x in op.inputs]
    return vector(t, list(t.map(lambda x, _: x, *operands).shape), op.outputs[0].dtype)


@row("TILE", sizes=[1])
def tile(t: Translator, op: Operator) -> Lazy:
    x, counts = t[op.inputs[0]], t.ints(op.inputs[1])
    t.code.require(len(counts) == len(x.shape), "it needs a count for each axis")
    for count in counts:
        t.code.require_below(count, 1 << 31, "a count is negative")
    sizes = t.fit(op.outputs[0], [count * size for count, size in zip(counts, x.shape)])
    x = t.stored(x) if tensors.cost(x) else x
    axes = [axis for i in range(len(counts)) for axis in (None, i)]
    return t.reshape(tensors.arranged(x, axes, [n for pair in zip(counts, x.shape) for n in pair]), sizes)


@row("FILL", sizes=[0], when=lambda op: op.inputs[1].shape == ())
def fill(t: Translator, op: Operator) -> Lazy:
    return t.broadcast(t[op.inputs[1]], t.fit(op.outputs[0], t.ints(op.inputs[0])))


@row("ZEROS_LIKE")
def zeros_like(t: Translator, op: Operator) -> Lazy:
    return Uniform(op.outputs[0].dtype, t[op.inputs[0]].shape, 0)


@row("RANGE", when=lambda op: all(x.shape == () for x in op.inputs))
def range_(t: Translator, op: Operator) -> Lazy:
    code, dtype = t.code, op.outputs[0].dtype
    start, limit, step = (t.element(t[x]) for x in op.inputs)
    code.require(((step > 0) & (start <= limit)) | ((step < 0) & (start >= limit)), "its step leads nowhere")
    if start.is_float:
        steps = abs((limit - start) / step).call("ceil")
        code.require(steps < math.ldexp(1, 31), "it is too long")
        count = steps.to("int64").as_int()
    else:
        length, stride = (abs(x).as_int() for x in (limit.to("int64") - start.to("int64"), step))
        count = code.divide(length + stride - 1, stride)
    numbers = tensors.positions(t.fit(op.outputs[0], [count]), 0)
    return t.map(lambda number: number.to(dtype) * step + start, numbers, dtype=dtype)


@row("SPACE_TO_DEPTH DEPTH_TO_SPACE", when=lambda op: len(op.inputs[0].shape) == 4 and op.options["blockSize"] > 0)
def move_blocks(t: Translator, op: Operator) -> Lazy:
    x, block = t[op.inputs[0]], op.options["blockSize"]
    batch, height, width, depth = x.shape
    if op.name == "SPACE_TO_DEPTH":
        height, width = t.code.divide(height, block), t.code.divide(width, block)
        parts, sizes = (height, block, width, block, depth), (height, width, depth * block * block)
    else:
        depth = t.code.divide(depth, block * block)
        parts, sizes = (height, width, block, block, depth), (height * block, width * block, depth)
    return t.reshape(tensors.arranged(t.reshape(x, (batch, *parts)), [0, 1, 3, 2, 4, 5]), (batch, *sizes))
