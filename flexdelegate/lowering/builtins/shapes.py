"""The shape rule of each builtin."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from flexdelegate.lowering.builtins.table import BROADCASTING, REDUCTIONS, UNARY
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dim, Dims, broadcast, firmest, is_known, product, quotient, total
from flexdelegate.ops.shapes import stretch
from subgraphs import Tensor

SAME, VALID = 0, 1


class Knowledge(Protocol):
    """What is known of the values of operands."""

    def known(self, x: Tensor, what: str) -> Any: ...

    def elements(self, tensor: Tensor) -> list[Dim]: ...

    def sizes(self, tensor: Tensor) -> Dims: ...


def require(condition: object) -> None:
    """The op stays as it is. If it ever runs, the runtime says what is wrong with it."""
    if not condition:
        raise Declined("the operands of a builtin do not suit it")


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank)
    return axis % rank


def permutation(b: Knowledge, order: Tensor, rank: int) -> list[int]:
    """A TRANSPOSE's second operand, with no negative axes."""
    require(order.shape == (rank,) and order.dtype.startswith("int"))
    axes = [axis_of(axis, rank) for axis in b.known(order, "the permutation").tolist()]
    require(len(set(axes)) == rank)
    return axes


class Call:
    """One op, as its shape rule sees it. Its operands have the ranks that the rule asks for."""

    def __init__(self, b: Knowledge, inputs: list[Any], options: dict[str, Any], count: int) -> None:
        self.b, self.inputs, self.options, self.count = b, inputs, options, count

    def __getitem__(self, position: int) -> Dims:
        return self.inputs[position].shape

    def elements(self, position: int, count: int | None = None) -> list[Dim]:
        """An integer input's values, flat, as far as they are known. There must be `count` of them."""
        found = self.b.elements(self.inputs[position])
        require(count in (None, len(found)))
        return found

    def sizes(self, position: int, count: int | None = None) -> Dims:
        self.elements(position, count)
        return self.b.sizes(self.inputs[position])

    def ints(self, position: int, count: int | None = None) -> list[int]:
        """If the input is not constant, the shape stays unknown."""
        self.b.known(self.inputs[position], "an operand")
        return [*filter(is_known, self.elements(position, count))]

    def maybe_ints(self, position: int, count: int) -> list[Any]:
        """Like `ints`, with None for each value that is not known."""
        return [dim if is_known(dim) else None for dim in self.elements(position, count)]

    def axis(self, position: int, rank: int) -> int:
        return axis_of(self.ints(position, 1)[0], rank)

    def axis_option(self, rank: int) -> int:
        return axis_of(self.options.get("axis", 0), rank)


class Rule(NamedTuple):
    function: Callable[[Call], Any]
    operands: list[str]
    """Each one's rank: `4` exactly, `2+` at least, `*` any that is known, `_` any at all. With `?` it is optional."""
    is_variadic: bool
    """The last operand may be repeated."""


RULES: dict[str, Rule] = {}


def _infers(names: str | Iterable[str], operands: str) -> Callable[[Callable[[Call], Any]], Callable[[Call], Any]]:
    def register(function: Callable[[Call], Any]) -> Callable[[Call], Any]:
        rule = Rule(function, operands.removesuffix("...").split(), operands.endswith("..."))
        RULES.update(dict.fromkeys(names.split() if isinstance(names, str) else names, rule))
        return function

    return register


def _replaced(shape: Dims, axis: int, *dims: Dim) -> Dims:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def _part(dim: Dim, parts: int) -> Dim:
    return quotient([dim], [parts])


def _columns(c: Call) -> list[Dims]:
    """For each axis, the sizes of all operands."""
    require(len({len(x.shape) for x in c.inputs}) == 1)
    return list(zip(*[x.shape for x in c.inputs]))


def _broadcast(c: Call) -> Dims:
    return broadcast(*[x.shape for x in c.inputs])


def _like_the_first(c: Call) -> Dims:
    return c[0]


_infers(BROADCASTING - {"SELECT_V2", "ADD_N"}, "* *")(_broadcast)
_infers("SELECT_V2", "* * *")(_broadcast)
_infers("ADD_N", "*...")(_broadcast)
_infers(UNARY, "*")(_like_the_first)
_infers("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION ZEROS_LIKE BUCKETIZE", "*")(_like_the_first)
_infers("CUMSUM REVERSE_V2 REVERSE_SEQUENCE MATRIX_SET_DIAG", "* *")(_like_the_first)
_infers("DYNAMIC_UPDATE_SLICE SET_ROW", "* * *")(_like_the_first)
_infers("SELECT", "* * *")(lambda c: c[1])
_infers("SHAPE", "*")(lambda c: (len(c[0]),))
_infers("RANK", "_")(lambda c: ())
_infers("HASHTABLE_SIZE", "_")(lambda c: (1,))  # Converters store a scalar's shape for it.
_infers("FILL", "* *")(lambda c: c.sizes(0))
_infers("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", "*")(lambda c: c.sizes(0))
_infers("MULTINOMIAL", "2 *")(lambda c: (c[0][0], *c.sizes(1, 1)))
_infers("BROADCAST_TO", "_ *")(lambda c: c.sizes(1))
_infers("SPARSE_TO_DENSE", "* * * *")(lambda c: c.sizes(1))
_infers("SCATTER_ND", "* * *")(lambda c: c.sizes(2))
_infers("TRANSPOSE_CONV CONV_3D_TRANSPOSE", "* * * *?")(lambda c: c.sizes(0))
_infers("BROADCAST_ARGS", "1 1")(lambda c: (max(c[0] + c[1]) if all(map(is_known, c[0] + c[1])) else None,))
_infers("TRANSPOSE", "* 1")(lambda c: tuple(c[0][axis] for axis in permutation(c.b, c.inputs[1], len(c[0]))))
_infers("WHERE", "*")(lambda c: (None, len(c[0])))
_infers("UNIQUE", "*")(lambda c: [(None,), c[0]])
_infers("MATRIX_DIAG", "1+")(lambda c: (*c[0], c[0][-1]))
_infers("EMBEDDING_LOOKUP", "1 1+")(lambda c: (c[0][0], *c[1][1:]))
_infers("HASHTABLE_FIND", "_ * _")(lambda c: c[1])
_infers("TOPK_V2", "1+ *")(lambda c: (*c[0][:-1], *c.sizes(1, 1)))
_infers("SEGMENT_SUM GROW", "1+ *")(lambda c: (None, *c[0][1:]))
_infers("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "4 1")(lambda c: (c[0][0], *c.sizes(1, 2), c[0][3]))
_infers("RFFT2D", "2+ 1")(lambda c: (*c[0][:-2], c.ints(1, 2)[0], c.ints(1)[1] // 2 + 1))
_infers("TILE", "* *")(lambda c: tuple(map(product, zip(c[0], c.sizes(1, len(c[0]))))))
_infers("NON_MAX_SUPPRESSION_V4", "* * * * *")(lambda c: [c.sizes(2, 1), ()])
_infers("NON_MAX_SUPPRESSION_V5", "* * * * * *")(lambda c: [c.sizes(2, 1), c.sizes(2, 1), ()])


@_infers("GATHER_ND", "* 1+")
def _gather_nd(c: Call) -> Dims:
    require(is_known(c[1][-1]))
    return (*c[1][:-1], *c[0][c[1][-1] :])


@_infers("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN", "* * *")
def _segments(c: Call) -> Dims:
    return (*c.sizes(2, 1), *c[0][len(c[1]) :])


def has_shape_operand(inputs: list[Any]) -> bool:
    """Otherwise the runtime takes a RESHAPE's shape from its options."""
    shape = inputs[1] if len(inputs) > 1 else None
    return shape is not None and shape.dtype == "int32" and len(shape.shape or ()) == 1


@_infers("RESHAPE", "_ *?")
def _reshape(c: Call) -> Dims:
    dims = tuple(c.elements(1) if has_shape_operand(c.inputs) else c.options.get("newShape") or ())
    if dims == (0,) and not has_shape_operand(c.inputs):
        return ()  # Early converters wrote a scalar's shape so.
    open_axes = [axis for axis, dim in enumerate(dims) if dim is None or dim == -1]
    if len(open_axes) == 1 and c[0] is not None:
        return _replaced(dims, open_axes[0], quotient(c[0], _replaced(dims, open_axes[0])))
    return tuple(None if dim == -1 else dim for dim in dims)


@_infers("EXPAND_DIMS", "* *")
def _expand_dims(c: Call) -> Dims:
    axis = c.axis(1, len(c[0]) + 1)
    return (*c[0][:axis], 1, *c[0][axis:])


@_infers("SQUEEZE", "*")
def _squeeze(c: Call) -> Dims:
    axes = [axis_of(axis, len(c[0])) for axis in c.options.get("squeezeDims") or ()]
    if not axes and not all(map(is_known, c[0])):
        raise Declined("a dynamic size may be 1")
    return tuple(dim for axis, dim in enumerate(c[0]) if (axis not in axes if axes else dim != 1))


@_infers(REDUCTIONS, "* *")
def _reduce(c: Call) -> Dims:
    axes = [axis_of(axis, len(c[0])) for axis in c.ints(1)] if c[0] else []
    keep = c.options.get("keepDims")
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(c[0]) if keep or axis not in axes)


@_infers("ARG_MAX ARG_MIN", "* *")
def _arg_reduce(c: Call) -> Dims:
    return _replaced(c[0], c.axis(1, len(c[0])))


@_infers("CONCATENATION", "*...")
def _concat(c: Call) -> Dims:
    axis = c.axis_option(len(c[0]))
    return tuple(total(list(dims)) if i == axis else firmest(dims) for i, dims in enumerate(_columns(c)))


@_infers("PACK", "*...")
def _pack(c: Call) -> Dims:
    shape = tuple(map(firmest, _columns(c)))
    axis = c.axis_option(len(shape) + 1)
    return (*shape[:axis], len(c.inputs), *shape[axis:])


@_infers("UNPACK", "*")
def _unpack(c: Call) -> Dims:
    return _replaced(c[0], c.axis_option(len(c[0])))


@_infers("SPLIT", "* *")
def _split(c: Call) -> Dims:
    axis = c.axis(0, len(c[1]))
    return _replaced(c[1], axis, _part(c[1][axis], c.count))


@_infers("SPLIT_V", "* * *")
def _split_v(c: Call) -> list[Dims]:
    axis, sizes = c.axis(2, len(c[0])), c.maybe_ints(1, c.count)
    rest = c[0][axis] - sum(sizes) - 1 if is_known(c[0][axis]) and None not in sizes else None
    return [_replaced(c[0], axis, rest if size == -1 else size) for size in sizes]


@_infers("GATHER", "* *")
def _gather(c: Call) -> Dims:
    axis, batch = c.axis_option(len(c[0])), c.options.get("batchDims", 0)
    return _replaced(c[0], axis, *c[1][batch:])


@_infers("ONE_HOT", "* * * *")
def _one_hot(c: Call) -> Dims:
    axis = c.axis_option(len(c[0]) + 1)
    return (*c[0][:axis], *c.sizes(1, 1), *c[0][axis:])


@_infers("SLICE", "* 1 1")
def _slice(c: Call) -> Dims:
    def size(dim: Dim, begin: int | None, asked: Dim) -> Dim:
        if asked != -1:
            return asked
        return dim if begin == 0 else dim - begin if is_known(dim) and begin is not None else None

    return tuple(size(*row) for row in zip(c[0], c.maybe_ints(1, len(c[0])), c.elements(2, len(c[0]))))


@_infers("STRIDED_SLICE", "* 1 1 1")
def _strided_slice(c: Call) -> Dims:
    if c.options.get("offset"):
        raise Declined("its ends are offsets")
    begins, ends, strides = (c.elements(position, c[1][0]) for position in (1, 2, 3))

    def masked(name: str, i: int) -> bool:
        return bool(c.options.get(f"{name}Mask", 0) >> i & 1)

    indexed = sum(not masked("ellipsis", i) and not masked("newAxis", i) for i in range(len(begins)))
    require(indexed <= len(c[0]) and 0 not in strides and c.options.get("ellipsisMask", 0).bit_count() <= 1)
    source, dims = list(c[0]), list[Dim]()
    for i, (begin, end, stride) in enumerate(zip(begins, ends, strides)):
        if masked("ellipsis", i):
            skipped = len(c[0]) - indexed
            dims, source = dims + source[:skipped], source[skipped:]
        elif masked("newAxis", i):
            dims.append(1)
        elif masked("shrinkAxis", i):
            source.pop(0)
        else:
            dims.append(stretch(source.pop(0), begin, end, stride, masked("begin", i), masked("end", i)))
    return (*dims, *source)


@_infers("PAD PADV2 MIRROR_PAD", "* * *?")
def _pad(c: Call) -> Dims:
    amounts = c.maybe_ints(1, 2 * len(c[0]))
    return tuple(total([dim, *amounts[2 * axis : 2 * axis + 2]]) for axis, dim in enumerate(c[0]))


@_infers("RANGE", "* * *")
def _range(c: Call) -> Dims:
    if c.inputs[0].dtype not in ("int32", "int64"):
        return (None,)
    start, limit, step = (c.elements(position, 1)[0] for position in range(3))
    require(step != 0)
    if is_known(start) and is_known(limit) and is_known(step):
        return (len(range(start, limit, step)),)
    return c.sizes(1) if (start, step) == (0, 1) else (None,)


@_infers("FULLY_CONNECTED", "* 2 *?")
def _fully_connected(c: Call) -> Dims:
    if c.options.get("keepNumDims"):
        return (*c[0][:-1], c[1][0])
    # The runtime insists only that the rows divide evenly, so an unknown width need not be the weights'.
    return (quotient(c[0], [c[1][1]]), c[1][0])


@_infers("BATCH_MATMUL", "2+ 2+")
def _batch_matmul(c: Call) -> Dims:
    rows, columns = c[0][-1 if c.options.get("adjX") else -2], c[1][-2 if c.options.get("adjY") else -1]
    return (*broadcast(c[0][:-2], c[1][:-2]), rows, columns)


def _windows(c: Call, window: Dims, axes: str) -> list[Dim]:
    sizes: list[Dim] = []
    for dim, size, axis in zip(c[0][1:-1], window, axes):
        stride, dilation = c.options.get(f"stride{axis}", 0), c.options.get(f"dilation{axis}Factor", 1)
        require(stride > 0 and dilation > 0)
        size = 1 if c.options.get("padding", SAME) == SAME else size
        if not is_known(size):
            sizes.append(None)
            continue
        reach = (size - 1) * dilation + 1
        sizes.append((dim - reach) // stride + 1 if is_known(dim) else dim if (reach, stride) == (1, 1) else None)
    return sizes


_infers("CONV_2D", "4 4 *?")(lambda c: (c[0][0], *_windows(c, c[1][1:3], "HW"), c[1][0]))
_infers("DEPTHWISE_CONV_2D", "4 4 *?")(lambda c: (c[0][0], *_windows(c, c[1][1:3], "HW"), c[1][3]))
_infers("CONV_3D", "5 5 *?")(lambda c: (c[0][0], *_windows(c, c[1][:3], "DHW"), c[1][4]))


@_infers("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", "4")
def _pool(c: Call) -> Dims:
    return (c[0][0], *_windows(c, (c.options.get("filterHeight"), c.options.get("filterWidth")), "HW"), c[0][3])


@_infers("SPACE_TO_DEPTH", "4")
def _space_to_depth(c: Call) -> Dims:
    block, (batch, height, width, depth) = c.options.get("blockSize", 0), c[0]
    return (batch, _part(height, block), _part(width, block), product([depth, block * block]))


@_infers("DEPTH_TO_SPACE", "4")
def _depth_to_space(c: Call) -> Dims:
    block, (batch, height, width, depth) = c.options.get("blockSize", 0), c[0]
    return (batch, product([height, block]), product([width, block]), _part(depth, block * block))


@_infers("SPACE_TO_BATCH_ND", "3+ 1 2")
def _space_to_batch(c: Call) -> Dims:
    blocks = c.ints(1, len(c[0]) - 2)
    pads = c.maybe_ints(2, 2 * len(blocks))
    space = [_part(total([c[0][i + 1], *pads[2 * i : 2 * i + 2]]), block) for i, block in enumerate(blocks)]
    return (product([c[0][0], *blocks]), *space, c[0][-1])


@_infers("BATCH_TO_SPACE_ND", "3+ 1 2")
def _batch_to_space(c: Call) -> Dims:
    blocks = c.ints(1, len(c[0]) - 2)
    crops = [None if crop is None else -crop for crop in c.maybe_ints(2, 2 * len(blocks))]
    space = [total([product([c[0][i + 1], block]), *crops[2 * i : 2 * i + 2]]) for i, block in enumerate(blocks)]
    return (quotient([c[0][0]], blocks), *space, c[0][-1])


@_infers("UNIDIRECTIONAL_SEQUENCE_LSTM", "2+ 2? 2 2 2 2? 2 2 2 *?...")
def _sequence_lstm(c: Call) -> Dims:
    return (*c[0][:-1], c[8][1])
