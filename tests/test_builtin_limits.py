"""Every row of the table of limits, run at those limits on each stock runtime, with XNNPACK and without."""

import itertools
import math

import numpy as np
import pytest

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.values import Facts
from flexdelegate.lowering.builtins import inference, twins
from flexdelegate.lowering.builtins.table import BROADCASTING, BUILTINS, REDUCTIONS, TRAITS
from flexdelegate.lowering.target import FILE, Declined
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def
from flexdelegate.runtime.values import for_runtime
from subgraphs import Model, Operator, Signature, Subgraph, Tensor, schema
from tests.oracle.models import INSTALLED_RUNTIMES, stock

LIMITS = {name: builtin for name, builtin in BUILTINS.items() if builtin.dtypes}


def data(dtype, shape, seed=0):
    values = np.random.default_rng(seed).integers(1, 6, shape)
    if dtype == "string":
        return np.array([b"x" * n for n in np.ravel(values)], object).reshape(shape)
    return np.asarray(values > 2 if dtype == "bool" else values, dtype)


def ints(*values, dtype="int32"):
    return [Tensor.constant(np.array(value, dtype)) for value in values]


def sample(name, dtype, shape):
    """(inputs, options) of a builtin whose highest rank is that of `shape`. Arrays are inputs of the model."""
    rank, x, one = len(shape), data(dtype, shape), data(dtype, ())
    if name in BROADCASTING and name not in ("ADD_N", "ATAN2"):
        # Neighbouring axes broadcast differently, so that a kernel cannot merge them.
        a, b = (data(dtype, [n if i % 2 == side else 1 for i, n in enumerate(shape)], side) for side in (0, 1))
        return [data("bool", shape, 2), a, b][name != "SELECT_V2" :], {}
    if name.startswith("UNSORTED_SEGMENT"):
        return [x, np.arange(shape[0], dtype="int32"), *ints(shape[0])], {}
    if name in REDUCTIONS:
        return [x, *ints(range(0, rank, 2))], {}
    margins, ids = [[1, i % 2] for i in range(rank)], np.array([1, 0], "int32")
    steps = {"strideW": 1, "strideH": 1}
    depth, blocks = shape[-1] if shape else 1, [2] * (rank - 2)
    window = lambda *size: Tensor.constant(data(dtype, size))  # noqa: E731
    recipes = {
        "ADD_N ATAN2": lambda: ([x, data(dtype, shape, 1)], {}),
        "SELECT": lambda: ([data("bool", shape, 2), x, data(dtype, shape, 1)], {}),
        "SOFTMAX": lambda: ([x], {"beta": 1.0}),
        "CUMSUM EXPAND_DIMS": lambda: ([x[..., 0] if name == "EXPAND_DIMS" else x, *ints(0)], {}),
        "ARG_MAX ARG_MIN": lambda: ([x, *ints(rank - 1)], {"outputType": schema.TYPE_NUMBERS["int32"]}),
        "SHAPE": lambda: ([x], {"outType": schema.TYPE_NUMBERS["int32"]}),
        "RESHAPE": lambda: ([x, *ints(shape[::-1])], {}),
        "SQUEEZE": lambda: ([x[..., :1]], {"squeezeDims": [rank - 1]}),
        "BROADCAST_TO": lambda: ([x[..., :1], *ints(shape)], {}),
        "BROADCAST_ARGS": lambda: ([x, x], {}),
        "RANGE": lambda: ([one, one * np.array(5, dtype), one], {}),
        "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL": lambda: (ints([2]), {}),
        "MULTINOMIAL": lambda: ([x, *ints(3)], {}),
        "FILL": lambda: ([*ints(shape), one], {}),
        "TRANSPOSE": lambda: ([x, *ints(range(rank)[::-1])], {}),
        "SLICE": lambda: ([x, *ints([min(n, i % 2) for i, n in enumerate(shape)], [-1] * rank)], {}),
        "STRIDED_SLICE": lambda: ([x, *ints([1] * rank, [0] * rank, ([1, -1] * rank)[:rank])], {"endMask": 255}),
        "PAD MIRROR_PAD": lambda: ([x, *ints(margins)], {}),
        "PADV2": lambda: ([x, *ints(margins), one], {}),
        "TILE": lambda: ([x, *ints(([2, 1] * rank)[:rank])], {}),
        "GATHER": lambda: ([x, ids], {"axis": rank - 1}),
        "GATHER_ND": lambda: ([x, ids[:, None]], {}),
        "CONCATENATION": lambda: ([x, data(dtype, shape, 1)], {"axis": rank - 1}),
        "REVERSE_V2": lambda: ([x, *ints([rank - 1])], {}),
        "PACK": lambda: ([x[..., 0], x[..., 1]], {"valuesCount": 2}),
        "UNPACK": lambda: ([x], {"num": 2, "axis": rank - 1}),
        "SPLIT": lambda: ([*ints(rank - 1), x], {"numSplits": 2}),
        "SPLIT_V": lambda: ([x, *ints([1, 1], rank - 1)], {"numSplits": 2}),
        "REVERSE_SEQUENCE": lambda: ([x, ids + 1], {"batchDim": rank - 1}),
        "DYNAMIC_UPDATE_SLICE": lambda: ([x, x[..., 1:], *ints([0] * rank)], {}),
        "SCATTER_ND": lambda: ([np.zeros((shape[0], 1), "int32"), x, *ints((2, *shape[1:]))], {}),
        "ONE_HOT": lambda: ([data("int32", shape[1:]), *ints(4), one, np.zeros((), dtype)], {"axis": -1}),
        "SPARSE_TO_DENSE": lambda: ([np.ones((1, rank), "int32"), *ints(shape), one[None], np.zeros((), dtype)], {}),
        "TOPK_V2": lambda: ([x, *ints(1)], {}),
        "MATRIX_DIAG": lambda: ([x[..., 0]], {}),
        "MATRIX_SET_DIAG": lambda: ([x, data(dtype, shape[:-1], 1)], {}),
        "UNIQUE": lambda: ([x], {"idxOutType": schema.TYPE_NUMBERS["int32"]}),
        "BUCKETIZE": lambda: ([x], {"boundaries": [2.0, 4.0]}),
        "SEGMENT_SUM": lambda: ([x, np.zeros(shape[0], "int32")], {}),
        "SPACE_TO_DEPTH DEPTH_TO_SPACE": lambda: ([np.concatenate([x, x], -1)], {"blockSize": 2}),
        "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": lambda: (
            [np.concatenate([x, x]), *ints(blocks, [[1, 1]] * len(blocks))],
            {},
        ),
        "FULLY_CONNECTED": lambda: ([x, window(3, depth), None], {"keepNumDims": True}),
        "RFFT2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": lambda: ([x, *ints([2, 2])], {}),
        "BATCH_MATMUL": lambda: ([x, x], {}),
        "CONV_2D": lambda: ([x, window(2, 1, 1, depth), window(2)], steps),
        "DEPTHWISE_CONV_2D": lambda: ([x, window(1, 1, 1, depth), window(2)], {**steps, "depthMultiplier": 1}),
        "CONV_3D": lambda: ([x, window(1, 1, 1, depth, 2), None], {**steps, "strideD": 1}),
        "TRANSPOSE_CONV": lambda: ([*ints(shape), window(2, 1, 1, 2), x], steps),
        "CONV_3D_TRANSPOSE": lambda: ([*ints(shape), window(1, 1, 1, 2, 2), x], {**steps, "strideD": 1}),
        "AVERAGE_POOL_2D MAX_POOL_2D": lambda: ([x], {**steps, "filterWidth": 2, "filterHeight": 2}),
        "LOCAL_RESPONSE_NORMALIZATION": lambda: ([x], {"radius": 1, "bias": 1.0, "alpha": 1.0, "beta": 0.5}),
        "FAKE_QUANT": lambda: ([x], {"max": 6.0, "numBits": 8}),
        "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5": lambda: (
            [data(dtype, (2, 4)), data(dtype, 2), *ints(2), *ints(*[0.5] * (int(name[-1]) - 2), dtype=dtype)],
            {},
        ),
    }
    return next((make() for names, make in recipes.items() if name in names.split()), ([x], {}))


# What NumPy says for ops that constant folding has no kernel for. The remaining ones need only run.
REFERENCES = {
    "BITCAST": lambda x: x[..., None].view("uint8").reshape(x.shape + (x.itemsize,) * (x.itemsize > 1)),
    "BITWISE_XOR": np.bitwise_xor,
    "RIGHT_SHIFT": np.right_shift,
    "ZEROS_LIKE": np.zeros_like,
    "BATCH_MATMUL": np.matmul,
    "MIRROR_PAD": lambda x, margins: np.pad(x, margins, "reflect"),
    "DYNAMIC_UPDATE_SLICE": lambda x, part, _: np.concatenate([part, x[..., 1:]], -1),
    "MATRIX_DIAG": lambda x: x[..., None] * np.eye(2, dtype=x.dtype),
    "MATRIX_SET_DIAG": lambda x, diagonal: np.where(np.eye(2, dtype=bool), diagonal[..., None], x),
    "TOPK_V2": lambda x, _: x.max(-1, keepdims=True),
    "BUCKETIZE": lambda x: np.digitize(x, [2, 4]),
    "SEGMENT_SUM": lambda x, _: x.sum(0, keepdims=True),
    "UNSORTED_SEGMENT_MAX": lambda x, *_: x,
    "UNSORTED_SEGMENT_MIN": lambda x, *_: x,
}
# The Python wrappers pass neither of these.
UNPASSABLE = {"complex128", "uint16"}
OUTPUT_COUNTS = dict.fromkeys(["UNPACK", "SPLIT", "SPLIT_V", "TOPK_V2", "UNIQUE", "NON_MAX_SUPPRESSION_V4"], 2)
OUTPUT_COUNTS["NON_MAX_SUPPRESSION_V5"] = 3


def run_builtin(name, inputs, options, runtime, xnnpack, cast_to="float32"):
    graph, feeds, inputs = Subgraph("main"), {}, list(inputs)
    for i, x in enumerate(inputs):
        if isinstance(x, np.ndarray | np.generic):
            feeds[f"x{i}"] = np.array(x)
            inputs[i] = graph.add_input(f"x{i}", str(DType.of(x.dtype)), x.shape)
    arrays = [feeds[x.name] if x.data is None else x.array() for x in inputs if x]
    if name != "CAST" and (table := schema.options_type(name)):
        options = schema.default_options(table) | options
    count = OUTPUT_COUNTS.get(name, 1)
    dtypes = {"CAST": [cast_to], "BITCAST": ["uint8"]}.get(name) or inference.infer_dtypes(name, inputs, options, count)
    want = [REFERENCES[name](*arrays)] if name in REFERENCES else []
    if twins.can_fold(name, options):
        # The kernels refuse some types that TensorFlow lacks and builtins have.
        dtype = inputs[LIMITS[name].operand].dtype
        widened = [x.real.astype("float32") if x.dtype == dtype else x for x in arrays] if dtype != "string" else []
        want = twins.fold(name, arrays, options, dtypes) or twins.fold(name, widened, options, dtypes) or []
    found = inference.infer_shapes(Builder(Facts(FILE, 0)), name, inputs, options, count)
    found[: len(want)] = [np.shape(x) for x in want]
    graph.outputs = [Tensor(f"y{i}", *pair) for i, pair in enumerate(zip(dtypes, found))]
    graph.append(Operator(name, inputs, list(graph.outputs), options))
    interpreter = stock(Model([graph], {"run": Signature.of(graph)}).to_bytes(), runtime, xnnpack)
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], for_runtime(feeds[detail["name"]]))
    interpreter.invoke()
    for detail, expected in zip(interpreter.get_output_details(), want):
        assert tuple(detail["shape"]) == np.shape(expected)
        if math.prod(detail["shape"]):
            got = interpreter.get_tensor(detail["index"])
            assert (got == expected).all() if got.dtype.kind in "OS" else np.allclose(got, expected, 1e-3)


@pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)
@pytest.mark.parametrize("name", LIMITS)
def test_builtin_runs_at_its_limits(name, runtime):
    for dtype in sorted(LIMITS[name].dtypes - UNPASSABLE):
        for xnnpack in (True, False):
            run_builtin(name, *sample(name, dtype, (2,) * LIMITS[name].top_rank), runtime, xnnpack)


@pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)
@pytest.mark.parametrize("name", [name for name in sorted(BROADCASTING) if name in LIMITS])
def test_operands_of_equal_shape_may_have_any_rank(name, runtime):
    dtype = "float32" if "float32" in LIMITS[name].dtypes else min(LIMITS[name].dtypes)
    inputs = [data(kind, (2,) * 8, i) for i, kind in enumerate(["bool", dtype, dtype])][name != "SELECT_V2" :]
    for xnnpack in (True, False):
        run_builtin(name, inputs, {}, runtime, xnnpack)


@pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)
def test_cast_goes_between_any_two_of_its_types(runtime):
    dtypes = sorted(LIMITS["CAST"].dtypes - UNPASSABLE)
    for source, target in itertools.permutations(dtypes, 2):
        run_builtin("CAST", [data(source, 3)], {}, runtime, True, target)


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "operands", "reason"),
    [
        ("REVERSE_V2", "float32", (2, 2), [[0, 1]], "one axis only"),
        ("SOFTMAX", "float32", (2, 0), [], "empty tensor"),
        ("SOFTMAX", "float32", (), [], "starts at rank 1"),
        ("TOPK_V2", "float32", (2,), [0], "empty tensor"),
        ("SUM", "float32", (2,) * 7, [[0]], "stops at rank 6"),
        ("MUL", "float32", (2,) * 5, [2], "stops at rank 4"),
        ("ADD", "float32", None, [2], "rank is unknown"),
        ("EXP", "float64", (2,), [], "--float32"),
        ("DILATE", "float32", (2,), [], "not known"),
    ],
)
def test_op_past_a_limit_is_declined(name, dtype, shape, operands, reason):
    b = Builder(Facts(FILE, 100))
    with pytest.raises(Declined, match=reason):
        b.ops(name, b.parameter(dtype, shape), *operands, count=OUTPUT_COUNTS.get(name, 1))


def test_the_table_names_real_builtins_traits_and_ops():
    assert BUILTINS.keys() <= schema.OP_NUMBERS.keys()
    assert {trait for builtin in BUILTINS.values() for trait in builtin.traits} == TRAITS.keys()
    assert all(op_def(builtin.twin) for builtin in BUILTINS.values() if builtin.twin)
