import numpy as np

from tests.opcases._arrays import MOVABLE, ints, like, off, replaced, some_axes, tensor
from tests.oracle.draw import INDEX, NUMERIC, sampler


@sampler("Shape", "Size")
def measures(draw, case):
    case.run(case.op, tensor(draw), out_type=draw.choice(INDEX))


@sampler("Rank", "ZerosLike")
def takes_anything(draw, case):
    case.run(case.op, tensor(draw))


@sampler("OnesLike")
def ones_like(draw, case):
    case.run(case.op, tensor(draw, dtypes=(*NUMERIC, "bool")))


@sampler("ShapeN")
def measures_several(draw, case):
    x = tensor(draw)
    case.run(case.op, [like(draw, x, draw.shape()) for _ in range(draw.int(1, 3))], out_type=draw.choice(INDEX))


@sampler("EnsureShape")
def ensure_shape(draw, case):
    x = tensor(draw)
    shape = [-1 if draw.flag(0.3) else size for size in off(draw, x.shape, 0.2)] + [1] * draw.flag(0.1)
    case.run(case.op, x, shape=None if draw.flag(0.1) else shape)


@sampler("Reshape", recorded=16)
def reshape(draw, case):
    x = tensor(draw, empty=0.25)
    dims = draw.rng.permutation([*x.shape, *[1] * draw.int(0, 1)]).tolist()
    if len(dims) > 1 and draw.flag():
        dims[:2] = [dims[0] * dims[1]]
    if dims and draw.flag():
        dims[draw.axis(len(dims))] = -1
    case.run(case.op, x, ints(draw, dims, wrong=0.1))


@sampler("ExpandDims")
def expand_dims(draw, case):
    x = tensor(draw)
    case.run(case.op, x, ints(draw, draw.axis(x.ndim + 1)).reshape([1] * draw.flag(0.2)))


@sampler("Squeeze")
def squeeze(draw, case):
    x = tensor(draw, max_size=2)
    axes = [axis for axis in some_axes(draw, x.ndim) if x.shape[axis] == 1 or draw.flag(0.1)]
    case.run(case.op, x, squeeze_dims=axes + axes[:1] * draw.flag(0.2))


@sampler("BroadcastTo")
def broadcast_to(draw, case):
    shape = draw.shape(0, 5)
    case.run(case.op, draw.array(draw.choice(MOVABLE), draw.broadcastable(shape)), ints(draw, shape))


@sampler("BroadcastArgs", "BroadcastGradientArgs", recorded=20)
def broadcast_args(draw, case):
    shape, dtype = draw.shape(0, 5, 3), draw.choice(INDEX)
    case.run(case.op, *(np.array(off(draw, draw.broadcastable(shape)), dtype) for _ in range(2)))


def formats(draw):
    letters = list(draw.choice(["NHWC", "NDHWC"]))
    source, target = ("".join(draw.rng.permutation(letters)) for _ in range(2))
    return len(letters), {"src_format": source, "dst_format": "NHWW" if draw.flag(0.05) else target}


@sampler("DataFormatDimMap")
def dim_map(draw, case):
    rank, attrs = formats(draw)
    case.run(case.op, draw.array(draw.choice(INDEX), draw.shape(0, 2), -rank, rank - 1), **attrs)


@sampler("DataFormatVecPermute")
def vec_permute(draw, case):
    rank, attrs = formats(draw)
    shape = (rank - 2 * draw.flag(), *[2] * draw.flag())
    case.run(case.op, draw.array(draw.choice(INDEX), off(draw, shape), 0, 99), **attrs)


@sampler("Fill")
def fill(draw, case):
    case.run(case.op, ints(draw, draw.shape()), tensor(draw, 0, 0))


@sampler("Empty")
def empty(draw, case):
    dtype, init = draw.choice(["float32", "float64", "float16", "int32", "int64", "bool", "string"]), draw.flag(0.8)
    out = case.run(case.op, ints(draw, draw.shape(), "int32"), dtype=dtype, init=init)
    if not init:
        case.unchecked.append(out)


@sampler("OneHot", recorded=16)
def one_hot(draw, case):
    indices, on = draw.array(draw.choice([*INDEX, "uint8", "int8"]), draw.shape(0, 3), -1, 5), tensor(draw, 0, 0)
    axis = draw.int(-1, indices.ndim + draw.flag(0.1))
    case.run(case.op, indices, ints(draw, draw.int(0, 5), "int32"), on, like(draw, on, ()), axis=axis)


@sampler("Transpose", "ConjugateTranspose", recorded=12)
def transpose(draw, case):
    x = tensor(draw, 0, 6, (*MOVABLE, *["complex64"] * 8), max_size=3)
    # With a negative axis, TensorFlow's ConjugateTranspose returns uninitialized memory.
    if case.op == "Transpose":
        case.run(case.op, x, ints(draw, draw.rng.permutation(x.ndim) - x.ndim * draw.flag(0.2)))
    else:
        case.run(case.op, x, np.abs(ints(draw, draw.rng.permutation(x.ndim))))


@sampler("InvertPermutation")
def invert_permutation(draw, case):
    case.run(case.op, ints(draw, draw.rng.permutation(draw.int(0, 8)), wrong=0.2))


@sampler("Reverse")
def reverse(draw, case):
    x = tensor(draw)
    case.beyond_tensorflow = x.shape[:1] == (0,)
    case.run(case.op, x, draw.array("bool", off(draw, (x.ndim,))))


@sampler("ReverseV2")
def reverse_v2(draw, case):
    x = tensor(draw)
    case.run(case.op, x, ints(draw, some_axes(draw, x.ndim), wrong=0.15))


@sampler("ReverseSequence")
def reverse_sequence(draw, case):
    x = tensor(draw, 2, 5)
    seq, batch = draw.rng.permutation(x.ndim)[:2]
    lengths = ints(draw, draw.array("int64", (x.shape[batch],), 0, x.shape[seq]), wrong=0.1)
    case.run(case.op, x, lengths, seq_dim=seq, batch_dim=batch)


@sampler("Roll", recorded=12)
def roll(draw, case):
    x, shape = tensor(draw, 1), draw.shape(0, 1)
    axis = ints(draw, draw.array("int64", shape, -x.ndim, x.ndim - 1))
    case.run(case.op, x, draw.array(draw.choice(INDEX), shape, -9, 9), axis)


@sampler("Tile")
def tile(draw, case):
    x = tensor(draw, max_size=3)
    case.run(case.op, x, ints(draw, draw.shape(x.ndim, x.ndim, 3), wrong=0))


@sampler("Concat", "ConcatV2", recorded=12)
def concat(draw, case):
    x = tensor(draw, 1 - draw.flag(0.1))
    axis = draw.axis(max(x.ndim, 1))
    shapes = [off(draw, replaced(x.shape, axis, draw.int(0, 3))) if x.ndim else () for _ in range(draw.int(1, 3))]
    values = [x, *(like(draw, x, shape) for shape in shapes)]
    case.run(case.op, *([ints(draw, axis, "int32"), values] if case.op == "Concat" else [values, ints(draw, axis)]))


@sampler("ConcatOffset")
def concat_offset(draw, case):
    shape, dtype = draw.shape(1), draw.choice(INDEX)
    axis = draw.axis(len(shape))
    shapes = [np.array(off(draw, replaced(shape, axis, draw.int(0, 5))), dtype) for _ in range(draw.int(2, 4))]
    case.run(case.op, ints(draw, axis, "int32"), shapes)


@sampler("Pack", recorded=12)
def pack(draw, case):
    x = tensor(draw, 0, 3)
    values = [like(draw, x, off(draw, x.shape)) for _ in range(draw.int(1, 4))]
    case.run(case.op, values, axis=draw.axis(x.ndim + 1 + draw.flag(0.1)))


@sampler("Unpack")
def unpack(draw, case):
    x = tensor(draw, 1)
    axis = draw.axis(x.ndim)
    case.run(case.op, x, num=max(x.shape[axis] + draw.flag(0.05), 1), axis=axis)


@sampler("Split", "SplitV", recorded=12)
def split(draw, case):
    shape, count = draw.shape(1), draw.int(1, 4)
    axis = draw.axis(len(shape))
    sizes = [draw.int(0, 3)] * count if case.op == "Split" else [draw.int(0, 3) for _ in range(count)]
    x = draw.array(draw.choice(MOVABLE), off(draw, replaced(shape, axis, sum(sizes)), 0.1))
    if case.op == "Split":
        case.run(case.op, ints(draw, axis, "int32"), x, num_split=count)
    else:
        if draw.flag():
            sizes[draw.axis(count)] = -1
            case.beyond_tensorflow = count == 1
        case.run(case.op, x, ints(draw, sizes), ints(draw, axis, "int32"), num_split=count)
