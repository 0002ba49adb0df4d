"""A valid use or several of each builtin that has a shape rule."""

from typing import NamedTuple

import numpy as np

from subgraphs import Tensor, schema
from tests.passes.nets import INT32, STEPS, Dynamic, Net, quantized


class Input(NamedTuple):
    """An input of the model. A size that is a letter can be left open, and one letter stands for one value."""

    shape: str
    dtype: str = "float32"
    value: object = None
    then: object = None
    """A function of the net and the input, whose result is the operand."""


class Case(NamedTuple):
    name: str
    operands: tuple
    """Each an `Input`, a constant's value, None, or a function of the net and the operands before it."""
    options: dict
    dtypes: list
    depends_on_values: bool
    """Some size of a result does not follow from the operands' shapes and the constants."""

    def __str__(self):
        return self.name


def cases(names, *operands, out="float32", depends_on_values=False, **options):
    return [Case(name, operands, options, out.split(), depends_on_values) for name in names.split()]


def build(case, sizes, dynamic):
    """The net, and the op's results."""
    net, operands = Net(), []
    for operand in case.operands:
        if isinstance(operand, Input):
            open_size = Dynamic if dynamic else int
            shape = [int(size) if size.isdigit() else open_size(sizes[size]) for size in operand.shape.split()]
            value = None if operand.value is None else np.broadcast_to(operand.value, shape)
            x = net.input(*shape, dtype=operand.dtype, value=value)
            operands.append(operand.then(net, x) if operand.then else x)
        else:
            operands.append(operand(net, *operands) if callable(operand) else operand)
    results = net.ops(case.name, *operands, dtypes=case.dtypes, **case.options)
    return net, [quantized(y) if y.dtype == "int8" else y for y in results]


def ones(*shape):
    return np.ones(shape, np.float32)


def ints(shape, value=None):
    return Input(shape, "int32", value)


def state(*shape):
    return lambda *_: Tensor("", "float32", shape, is_variable=True)


def table(net, *_):
    types = {"keyDtype": schema.TYPE_NUMBERS["int64"], "valueDtype": schema.TYPE_NUMBERS["string"]}
    (handle,) = net.ops("HASHTABLE", dtypes=["resource"], tableId=1, **types)
    handle.shape = (1,)
    net.ops("HASHTABLE_IMPORT", handle, np.int64([1]), np.array([b"one"]), dtypes=[])
    return handle


X, FLAGS, IMAGE = Input("n 3 m", value=0.5), Input("n 3 m", "bool"), Input("n m k 4")
SIZES = Input("n 3", then=Net.shape)
UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    ROUND RSQRT SIGN SIN SQRT SQUARE TANH SOFTMAX LOG_SOFTMAX L2_NORMALIZATION ZEROS_LIKE"""
ARITHMETIC = "ADD SUB MUL DIV MAXIMUM MINIMUM POW FLOOR_DIV FLOOR_MOD SQUARED_DIFFERENCE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
POOLS = "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D"
VALID = {"padding": 1}
STRIDED = {"strideH": 2, "strideW": 3}
BOXES = Input("n 4"), Input("n"), 3, 0.5, 0.0
GATES = [*[ones(5, 3)] * 4, *[ones(5, 2)] * 4, None, None, None, *[ones(5)] * 4, ones(2, 5), None]

CASES = [
    *cases(UNARY, X),
    *cases("ZEROS_LIKE", Input("n 1 1 1 1 1 1 1 3")),  # FILL stands in for it up to rank 8.
    *cases("CAST", X, out="int32"),
    *cases("REAL IMAG COMPLEX_ABS", Input("n 3", "complex64")),
    *cases("DEQUANTIZE", Input("n 3", "float16")),
    *cases("QUANTIZE", X, out="int8"),
    *cases("FAKE_QUANT", X, max=6.0, numBits=8),
    *cases("LOGICAL_NOT", FLAGS, out="bool"),
    *cases("BUCKETIZE", X, out="int32", boundaries=[0.0, 1.0]),
    *cases("LOCAL_RESPONSE_NORMALIZATION", IMAGE, radius=1, bias=1.0),
    *cases(ARITHMETIC, Input("n 1 3"), Input("m 1")),
    *cases("PRELU", X, ones(3, 1)),
    *cases(COMPARISONS, Input("n 1 3"), Input("m 1"), out="bool"),
    *cases("LOGICAL_AND LOGICAL_OR", FLAGS, Input("3 1", "bool"), out="bool"),
    *cases("BITWISE_XOR RIGHT_SHIFT", ints("n 1"), ints("3"), out="int32"),
    *cases("ATAN2 ADD_N", X, lambda net, x: net.op("NEG", x)),
    *cases("SELECT_V2", Input("n 1 1", "bool"), Input("3 1"), Input("m")),
    *cases("SELECT", Input("n", "bool"), X, X),
    *cases("CUMSUM REVERSE_V2", X, [1]),
    *cases("REVERSE_SEQUENCE", X, ints("n", 2), seqDim=1),
    *cases("MATRIX_DIAG", X),
    *cases("MATRIX_SET_DIAG", Input("n 3 3"), Input("n 3")),
    *cases("DYNAMIC_UPDATE_SLICE", X, Input("1 2 1"), [0, 0, 0]),
    *cases("SHAPE", X, out="int32", outType=INT32),
    *cases("RANK", X, out="int32"),
    *cases("RANK", Input("n", "int32", 1, then=lambda net, sizes: net.op("FILL", sizes, 1)), out="int32"),
    *cases("HASHTABLE_SIZE", table, out="int64"),
    *cases("HASHTABLE_FIND", table, Input("n 2", "int64"), np.array([b"none"]), out="string"),
    *cases("FILL", [2, 3], Input("")),
    *cases("FILL", SIZES, 1.0),
    *cases("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", SIZES),
    *cases("MULTINOMIAL", Input("n 3"), np.int32(2), out="int32"),
    *cases("BROADCAST_TO", Input("3"), SIZES),
    *cases("SPARSE_TO_DENSE", [[0, 0]], SIZES, Input("1"), 0.0),
    *cases("SCATTER_ND", [[0]], Input("1 3"), SIZES),
    *cases("TRANSPOSE_CONV", [1, 6, 6, 2], ones(2, 2, 2, 4), Input("1 3 3 4"), strideH=2, strideW=2),
    *cases("CONV_3D_TRANSPOSE", [1, 6, 3, 3, 2], ones(2, 1, 1, 2, 4), Input("1 3 3 3 4"), strideD=2, **STEPS),
    *cases("BROADCAST_ARGS", ints("2", 1), ints("3", 1), out="int32"),
    *cases("TRANSPOSE", X, [2, 0, 1]),
    *cases("TRANSPOSE", X, [-2, -1, 0]),
    *cases("WHERE", FLAGS, out="int64", depends_on_values=True),
    *cases("UNIQUE", Input("n"), out="float32 int32", idxOutType=INT32, depends_on_values=True),
    *cases("EMBEDDING_LOOKUP", ints("n", 0), Input("m 3")),
    *cases("GATHER", X, ints("k 2", 0), axis=-2),
    *cases("GATHER", X, ints("n 2", 0), axis=1, batchDims=1),
    *cases("GATHER", X, ints("n 2", 0), axis=2, batchDims=-1),
    *cases("GATHER_ND", X, ints("k 2", 0)),
    *cases("TOPK_V2", X, 2, out="float32 int32"),
    *cases("TOPK_V2", X, lambda net, x: net.size(x, 2), out="float32 int32"),
    *cases("SEGMENT_SUM", X, ints("n", 0), depends_on_values=True),
    *cases(" ".join(f"UNSORTED_SEGMENT_{how}" for how in ("SUM", "PROD", "MAX", "MIN")), X, ints("n 3", 1), 2),
    *cases("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", IMAGE, [5, 7]),
    *cases("RFFT2D", X, [4, 8], out="complex64"),
    *cases("TILE", X, [1, 3, 2]),
    *cases("NON_MAX_SUPPRESSION_V4", *BOXES, out="int32 int32"),
    *cases("NON_MAX_SUPPRESSION_V5", *BOXES, 0.0, out="int32 float32 int32"),
    *cases("RESHAPE", Input("n 6"), [-1, 2, 3]),
    *cases("RESHAPE", Input("n 6"), [-1, 2]),
    *cases("RESHAPE", X, lambda net, x: net.op("PACK", net.size(x, 2), -1, 3, valuesCount=3)),
    *cases("RESHAPE", Input("n 6"), newShape=[3, -1, 2]),
    *cases("RESHAPE", Input("n 6"), np.int64([-1]), newShape=[3, -1, 2]),
    *cases("RESHAPE", Input("1 1"), newShape=[0]),
    *cases("RESHAPE", Input("1 1")),
    *cases("EXPAND_DIMS", X, -2),
    *cases("EXPAND_DIMS", X, [3]),
    *cases("SQUEEZE", Input("n 1 m 1"), squeezeDims=[-3]),
    *cases("SQUEEZE", Input("2 1 3 1")),
    *cases("SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD", X, [-1, 1, 2]),
    *cases("SUM", X, 0, keepDims=True),
    *cases("REDUCE_ANY REDUCE_ALL", FLAGS, [0], out="bool"),
    *cases("ARG_MAX ARG_MIN", X, -3, out="int32", outputType=INT32),
    *cases("CONCATENATION", X, Input("n 2 m"), axis=-2),
    *cases("CONCATENATION", X, Input("k 3 m")),
    *cases("CONCATENATION", Input("n 3"), Input("0 3")),
    *cases("PACK", X, X, axis=-2, valuesCount=2),
    *cases("UNPACK", X, out="float32 " * 3, axis=-2, num=3),
    *cases("SPLIT", -1, Input("n 6"), out="float32 " * 2, numSplits=2),
    *cases("SPLIT", 0, X, out="float32 " * 2, numSplits=2),
    *cases("SPLIT_V", Input("n 7"), [2, -1, 1], -1, out="float32 " * 3, numSplits=3),
    *cases("SPLIT_V", X, [-1, 1], 0, out="float32 " * 2, numSplits=2),
    *cases("ONE_HOT", ints("n m"), 3, 1.0, 0.0, axis=1),
    *cases("ONE_HOT", ints("n m"), 3, 1.0, 0.0, axis=-1),
    *cases("SLICE", X, [0, 1, 1], [-1, -1, -1]),
    *cases("SLICE", X, [1, 0, 0], [2, 1, 3]),
    *cases("SLICE", X, [0, 0, 0], Input("n 2 m", then=Net.shape)),
    *cases("STRIDED_SLICE", X, [0, -1, 1], [0, 0, 0], [-1, -2, 2], beginMask=1, endMask=7),
    *cases("STRIDED_SLICE", X, [0, 1], [0, 9], [1, 1], endMask=1),
    *cases("STRIDED_SLICE", X, [1, 0], [2, 2], [1, 1], shrinkAxisMask=1),
    *cases("STRIDED_SLICE", X, [0, 0, 1], [0, 0, 2], [1, 1, 1], ellipsisMask=1, newAxisMask=2, shrinkAxisMask=4),
    *cases("PAD MIRROR_PAD", X, [[0, 0], [1, 2], [2, 1]]),
    *cases("PADV2", X, [[0, 0], [1, 2], [2, 1]], 1.0),
    *cases("RANGE", 7, 0, -3, out="int32"),
    *cases("RANGE", 0, Input("n", then=Net.size), 1, out="int32"),
    *cases("RANGE", Input("", value=0.0), 2.0, 0.5, depends_on_values=True),
    *cases("FULLY_CONNECTED", Input("n 3"), ones(2, 3), None),
    *cases("FULLY_CONNECTED", Input("n 2 3"), ones(5, 3)),
    *cases("FULLY_CONNECTED", Input("n m 3"), ones(2, 3), ones(2), keepNumDims=True),
    *cases("BATCH_MATMUL", Input("n 1 m 3"), Input("2 3 k")),
    *cases("BATCH_MATMUL", X, Input("k 3"), adjX=True, adjY=True),
    *cases("CONV_2D", IMAGE, ones(5, 3, 2, 4), ones(5), **STEPS),
    *cases("CONV_2D", IMAGE, ones(5, 3, 2, 4), ones(5), **STRIDED),
    *cases("CONV_2D", IMAGE, ones(5, 1, 2, 4), ones(5), dilationWFactor=3, **STEPS, **VALID),
    *cases("DEPTHWISE_CONV_2D", IMAGE, ones(1, 3, 2, 8), ones(8), depthMultiplier=2, **STRIDED, **VALID),
    *cases("CONV_3D", Input("n m k 7 4"), Input("2 1 3 4 5"), None, strideD=3, strideH=1, strideW=2, **VALID),
    *cases(POOLS, IMAGE, filterHeight=3, filterWidth=2, **STRIDED, **VALID),
    *cases(POOLS, IMAGE, filterHeight=3, filterWidth=2, strideH=1, strideW=4),
    *cases("SPACE_TO_DEPTH DEPTH_TO_SPACE", IMAGE, blockSize=2),
    *cases("SPACE_TO_BATCH_ND", IMAGE, [3, 1], [[1, 2], [0, 0]]),
    *cases("BATCH_TO_SPACE_ND", IMAGE, [2, 1], [[1, 2], [0, 0]]),
    *cases("BATCH_TO_SPACE_ND", X, [4], [[1, 0]]),
    *cases("UNIDIRECTIONAL_SEQUENCE_LSTM", Input("1 n 3"), *GATES, state(1, 2), state(1, 5), fusedActivationFunction=4),
]
