"""Output shapes and dtypes of builtin ops. An op with no row here gets the rank that its file stores."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from flexdelegate import bugs
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dim, Dims, broadcast, firmest, is_known, product, quotient
from subgraphs import Tensor, schema

if TYPE_CHECKING:
    from flexdelegate.lowering.emitter import Emitter

COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
BROADCASTING = (
    *COMPARISONS,
    *"""ADD SUB MUL DIV MAXIMUM MINIMUM POW FLOOR_DIV FLOOR_MOD SQUARED_DIFFERENCE LOGICAL_AND LOGICAL_OR
    SELECT_V2 PRELU ATAN2 BITWISE_XOR RIGHT_SHIFT ADD_N""".split(),
)
UNARY = tuple(
    """ABS CAST CEIL COMPLEX_ABS COS DEQUANTIZE ELU EXP FAKE_QUANT FLOOR GELU HARD_SWISH IMAG LEAKY_RELU
    LOG LOGICAL_NOT LOGISTIC NEG QUANTIZE REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN
    SQRT SQUARE TANH""".split()
)
REDUCTIONS = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
SAME, VALID = 0, 1


class Call:
    """One op, as its shape function sees it. Every input that is there has a known rank."""

    def __init__(self, b: Emitter, inputs: list[Any], options: dict[str, Any], count: int) -> None:
        self.b, self.inputs, self.options, self.count = b, inputs, options, count

    def __getitem__(self, position: int) -> Dims:
        return self.inputs[position].shape

    def ints(self, position: int) -> Any:
        """A constant input's values, flat. If it is not constant, the shape stays unknown."""
        return self.b.known(self.inputs[position], "an operand").ravel().tolist()

    def maybe_ints(self, position: int) -> Any:
        """Like `ints`, with None for each value that is not known."""
        return [dim if is_known(dim) else None for dim in self.b.elements(self.inputs[position])]

    def axis(self, position: int, rank: int) -> int:
        return range(rank)[self.ints(position)[0]]


_RULES: dict[str, Callable[[Call], Any]] = {}


def _infers(*names: str) -> Callable[[Callable[[Call], Any]], Callable[[Call], Any]]:
    def register(function: Callable[[Call], Any]) -> Callable[[Call], Any]:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return register


def infer_shapes(b: Emitter, name: str, inputs: list[Any], options: dict[str, Any], count: int) -> list[Dims | None]:
    ranked = all(x is None or x.shape is not None for x in inputs[name in ("RESHAPE", "BROADCAST_TO") :])
    if name in _RULES and ranked:
        try:
            found = _RULES[name](Call(b, inputs, options, count))
            shapes = found if type(found) is list else [found] * count
            if len(shapes) == count and not any(is_known(dim) and dim < 0 for shape in shapes for dim in shape):
                return shapes
        except Declined:
            pass  # An operand is not constant, or the op is malformed, which the runtime will report.
        except Exception as error:
            bugs.report(f"the shape rule of {name}", error)
    return [None] * count


def infer_dtypes(name: str, inputs: list[Tensor], options: dict[str, Any], count: int) -> list[str]:
    if name in COMPARISONS:
        return ["bool"]
    for option in ("outType", "outputType"):
        if option in options:
            return [schema.TYPE_NAMES[options[option]]]
    if name in _FIXED_DTYPES:
        return [dtype or inputs[0].dtype for dtype in _FIXED_DTYPES[name]]
    return [inputs[_DTYPE_SOURCE.get(name, 0)].dtype] * count


_DTYPE_SOURCE = {
    "FILL": 1,
    "SELECT": 1,
    "SELECT_V2": 1,
    "SPLIT": 1,
    "SCATTER_ND": 1,
    "ONE_HOT": 2,
    "SPARSE_TO_DENSE": 2,
}
_DTYPE_SOURCE |= {"TRANSPOSE_CONV": 2, "CONV_3D_TRANSPOSE": 2, "EMBEDDING_LOOKUP": 1}
_FIXED_DTYPES = {
    **{name: ["float32"] for name in ("REAL", "IMAG", "COMPLEX_ABS", "DEQUANTIZE")},
    **{name: ["int32"] for name in ("RANK", "BUCKETIZE")},
    "WHERE": ["int64"],
    "RFFT2D": ["complex64"],
    "TOPK_V2": ["", "int32"],
    "UNIQUE": ["", "int32"],
    "NON_MAX_SUPPRESSION_V4": ["int32", "int32"],
    "NON_MAX_SUPPRESSION_V5": ["int32", "float32", "int32"],
}


def _replaced(shape: Dims, axis: int, *dims: Dim) -> Dims:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def _total(dims: list[Dim]) -> Dim:
    rest = [dim for dim in dims if dim != 0]
    return sum(rest) if all(map(is_known, rest)) else rest[0] if len(rest) == 1 else None


def _part(dim: Dim, parts: int) -> Dim:
    return quotient([dim], [parts])


_infers(*BROADCASTING)(lambda c: broadcast(*[x.shape for x in c.inputs]))
_infers(*UNARY, "SOFTMAX", "LOG_SOFTMAX", "CUMSUM", "L2_NORMALIZATION", "ZEROS_LIKE", "BUCKETIZE")(lambda c: c[0])
_infers("REVERSE_V2", "REVERSE_SEQUENCE", "DYNAMIC_UPDATE_SLICE", "MATRIX_SET_DIAG", "SET_ROW")(lambda c: c[0])
_infers("LOCAL_RESPONSE_NORMALIZATION")(lambda c: c[0])
_infers("SELECT")(lambda c: c[1])
_infers("SHAPE")(lambda c: (len(c[0]),))
_infers("RANK", "HASHTABLE_SIZE")(lambda c: ())
_infers("FILL", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")(lambda c: c.b.sizes(c.inputs[0]))
_infers("BROADCAST_TO", "SPARSE_TO_DENSE")(lambda c: c.b.sizes(c.inputs[1]))
_infers("SCATTER_ND")(lambda c: c.b.sizes(c.inputs[2]))
_infers("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")(lambda c: c.b.sizes(c.inputs[0]))
_infers("BROADCAST_ARGS")(lambda c: (max(c[0][0], c[1][0]) if all(map(is_known, c[0] + c[1])) else None,))
_infers("TRANSPOSE")(lambda c: tuple(c[0][axis] for axis in c.ints(1)))
_infers("WHERE")(lambda c: (None, len(c[0])))
_infers("UNIQUE")(lambda c: [(None,), c[0]])
_infers("MATRIX_DIAG")(lambda c: (*c[0], c[0][-1]))
_infers("EMBEDDING_LOOKUP")(lambda c: (c[0][0], *c[1][1:]))
_infers("HASHTABLE_FIND")(lambda c: c[1])
_infers("GATHER_ND")(lambda c: (*c[1][:-1], *c[0][c[1][-1] :]))
_infers("TOPK_V2")(lambda c: (*c[0][:-1], *c.b.sizes(c.inputs[1])))
_infers("SEGMENT_SUM", "GROW")(lambda c: (None, *c[0][1:]))
_infers("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")(lambda c: (c[0][0], *c.b.sizes(c.inputs[1]), c[0][3]))
_infers("RFFT2D")(lambda c: (*c[0][:-2], c.ints(1)[0], c.ints(1)[1] // 2 + 1))
_infers("TILE")(lambda c: tuple(product(pair) for pair in zip(c[0], c.b.sizes(c.inputs[1]), strict=True)))
_infers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")(lambda c: [c.b.sizes(c.inputs[2])] * (c.count - 1) + [()])


@_infers("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def _segments(c: Call) -> Dims:
    return (*c.b.sizes(c.inputs[2]), *c[0][len(c[1]) :])


@_infers("RESHAPE")
def _reshape(c: Call) -> Dims:
    has_operand = len(c.inputs) > 1 and c.inputs[1] is not None and len(c[1]) == 1
    dims = tuple(c.b.elements(c.inputs[1]) if has_operand else c.options["newShape"])
    open_axes = [axis for axis, dim in enumerate(dims) if dim is None or dim == -1]
    if len(open_axes) == 1 and c[0] is not None:
        return _replaced(dims, open_axes[0], quotient(c[0], _replaced(dims, open_axes[0])))
    return tuple(None if dim == -1 else dim for dim in dims)


@_infers("EXPAND_DIMS")
def _expand_dims(c: Call) -> Dims:
    axis = c.axis(1, len(c[0]) + 1)
    return (*c[0][:axis], 1, *c[0][axis:])


@_infers("SQUEEZE")
def _squeeze(c: Call) -> Dims:
    axes = [axis % len(c[0]) for axis in c.options.get("squeezeDims") or ()]
    if not axes and not all(map(is_known, c[0])):
        raise Declined("a dynamic size may be 1")
    return tuple(dim for axis, dim in enumerate(c[0]) if (axis not in axes if axes else dim != 1))


@_infers(*REDUCTIONS)
def _reduce(c: Call) -> Dims:
    axes = [axis % len(c[0]) for axis in c.ints(1)] if c[0] else []
    keep = c.options.get("keepDims")
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(c[0]) if keep or axis not in axes)


@_infers("ARG_MAX", "ARG_MIN")
def _arg_reduce(c: Call) -> Dims:
    return _replaced(c[0], c.axis(1, len(c[0])))


@_infers("CONCATENATION")
def _concat(c: Call) -> Dims:
    axis = range(len(c[0]))[c.options.get("axis", 0)]
    columns = zip(*[x.shape for x in c.inputs], strict=True)
    return tuple(_total(list(dims)) if i == axis else firmest(dims) for i, dims in enumerate(columns))


@_infers("PACK")
def _pack(c: Call) -> Dims:
    shape = tuple(map(firmest, zip(*[x.shape for x in c.inputs], strict=True)))
    axis = range(len(shape) + 1)[c.options.get("axis", 0)]
    return (*shape[:axis], len(c.inputs), *shape[axis:])


@_infers("UNPACK")
def _unpack(c: Call) -> Dims:
    return _replaced(c[0], range(len(c[0]))[c.options.get("axis", 0)])


@_infers("SPLIT")
def _split(c: Call) -> Dims:
    axis = c.axis(0, len(c[1]))
    return _replaced(c[1], axis, _part(c[1][axis], c.count))


@_infers("SPLIT_V")
def _split_v(c: Call) -> list[Dims]:
    axis, sizes = c.axis(2, len(c[0])), c.maybe_ints(1)
    rest = c[0][axis] - sum(sizes) - 1 if is_known(c[0][axis]) and None not in sizes else None
    return [_replaced(c[0], axis, rest if size == -1 else size) for size in sizes]


@_infers("GATHER")
def _gather(c: Call) -> Dims:
    axis, batch = range(len(c[0]))[c.options.get("axis", 0)], c.options.get("batchDims", 0)
    return _replaced(c[0], axis, *c[1][batch + len(c[1]) * (batch < 0) :])


@_infers("ONE_HOT")
def _one_hot(c: Call) -> Dims:
    axis = range(len(c[0]) + 1)[c.options.get("axis", 0)]
    return (*c[0][:axis], *c.b.sizes(c.inputs[1]), *c[0][axis:])


@_infers("SLICE")
def _slice(c: Call) -> Dims:
    def size(dim: Dim, begin: int | None, asked: Dim) -> Dim:
        if asked != -1:
            return asked
        return dim if begin == 0 else dim - begin if is_known(dim) and begin is not None else None

    return tuple(size(*row) for row in zip(c[0], c.maybe_ints(1), c.b.elements(c.inputs[2]), strict=True))


@_infers("STRIDED_SLICE")
def _strided_slice(c: Call) -> Dims:
    if c.options.get("offset"):
        raise Declined("its ends are offsets")
    begins, ends, strides = (c.b.elements(x) for x in c.inputs[1:4])

    def masked(name: str, i: int) -> bool:
        return bool(c.options.get(f"{name}Mask", 0) >> i & 1)

    source, dims = list(c[0]), list[Dim]()
    for i, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        if masked("ellipsis", i):
            skipped = len(source) - sum(not masked("newAxis", later) for later in range(i + 1, len(begins)))
            dims, source = dims + source[:skipped], source[skipped:]
        elif masked("newAxis", i):
            dims.append(1)
        elif masked("shrinkAxis", i):
            source.pop(0)
        else:
            dim, open_begin, open_end = source.pop(0), masked("begin", i), masked("end", i)
            if open_end and (stride == 1 and begin == 0 or open_begin and stride in (1, -1)):  # noqa: RUF021
                dims.append(dim)
            elif is_known(dim) and is_known(stride) and (open_begin or is_known(begin)) and (open_end or is_known(end)):
                dims.append(len(range(dim)[None if open_begin else begin : None if open_end else end : stride]))
            else:
                dims.append(None)
    return (*dims, *source)


@_infers("PAD", "PADV2", "MIRROR_PAD")
def _pad(c: Call) -> Dims:
    amounts = c.maybe_ints(1)
    return tuple(_total([dim, *amounts[2 * axis : 2 * axis + 2]]) for axis, dim in enumerate(c[0]))


@_infers("RANGE")
def _range(c: Call) -> Dims:
    if c.inputs[0].dtype not in ("int32", "int64"):
        return (None,)
    start, limit, step = (c.b.elements(x)[0] for x in c.inputs)
    if all(map(is_known, (start, limit, step))):
        return (len(range(start, limit, step)),)
    return c.b.sizes(c.inputs[1]) if (start, step) == (0, 1) else (None,)


@_infers("FULLY_CONNECTED")
def _fully_connected(c: Call) -> Dims:
    if c.options.get("keepNumDims"):
        return (*c[0][:-1], c[1][0])
    # The runtime insists only that the rows divide evenly, so an unknown width need not be the weights'.
    return (quotient(c[0], [c[1][1]]), c[1][0])


@_infers("BATCH_MATMUL")
def _batch_matmul(c: Call) -> Dims:
    rows, columns = c[0][-1 if c.options.get("adjX") else -2], c[1][-2 if c.options.get("adjY") else -1]
    return (*broadcast(c[0][:-2], c[1][:-2]), rows, columns)


def _windows(c: Call, window: Dims, axes: str) -> list[Dim]:
    sizes: list[Dim] = []
    for dim, size, axis in zip(c[0][1:-1], window, axes, strict=True):
        stride, dilation = c.options[f"stride{axis}"], c.options.get(f"dilation{axis}Factor", 1)
        size = 1 if c.options.get("padding", SAME) == SAME else size
        if not is_known(size):
            sizes.append(None)
            continue
        reach = (size - 1) * dilation + 1
        sizes.append((dim - reach) // stride + 1 if is_known(dim) else dim if (reach, stride) == (1, 1) else None)
    return sizes


_infers("CONV_2D")(lambda c: (c[0][0], *_windows(c, c[1][1:3], "HW"), c[1][0]))
_infers("DEPTHWISE_CONV_2D")(lambda c: (c[0][0], *_windows(c, c[1][1:3], "HW"), c[1][3]))
_infers("CONV_3D")(lambda c: (c[0][0], *_windows(c, c[1][:3], "DHW"), c[1][4]))


@_infers("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pool(c: Call) -> Dims:
    return (c[0][0], *_windows(c, (c.options["filterHeight"], c.options["filterWidth"]), "HW"), c[0][3])


@_infers("SPACE_TO_DEPTH")
def _space_to_depth(c: Call) -> Dims:
    block, (batch, height, width, depth) = c.options["blockSize"], c[0]
    return (batch, _part(height, block), _part(width, block), product([depth, block * block]))


@_infers("DEPTH_TO_SPACE")
def _depth_to_space(c: Call) -> Dims:
    block, (batch, height, width, depth) = c.options["blockSize"], c[0]
    return (batch, product([height, block]), product([width, block]), _part(depth, block * block))


@_infers("SPACE_TO_BATCH_ND")
def _space_to_batch(c: Call) -> Dims:
    blocks, pads = c.ints(1), c.maybe_ints(2)
    space = [_part(_total([c[0][i + 1], *pads[2 * i : 2 * i + 2]]), block) for i, block in enumerate(blocks)]
    return (product([c[0][0], *blocks]), *space, *c[0][len(blocks) + 1 :])


@_infers("BATCH_TO_SPACE_ND")
def _batch_to_space(c: Call) -> Dims:
    blocks, crops = c.ints(1), [None if crop is None else -crop for crop in c.maybe_ints(2)]
    space = [_total([product([c[0][i + 1], block]), *crops[2 * i : 2 * i + 2]]) for i, block in enumerate(blocks)]
    return (quotient([c[0][0]], blocks), *space, *c[0][len(blocks) + 1 :])


@_infers("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequence_lstm(c: Call) -> Dims:
    return (*c[0][:-1], c[8][1])
