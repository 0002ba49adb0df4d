"""Array ops become builtins, at ranks and of types that the builtins themselves refuse."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate.flex_model import add_flex_op
from flexdelegate.lowering.pipeline import rewrite
from flexdelegate.lowering.target import FILE
from subgraphs import Model, Signature, Subgraph, Tensor
from tests.graphs import builtin, const, finished, flex
from tests.oracle.models import INSTALLED_RUNTIMES, stock

DTYPES = ["float32", "int32", "bool", "float16", "float64", "complex64"]
DYNAMIC_AXES = [0, 1, 99]


def ints(values):
    return Tensor.constant(np.array(values, np.int32))


def sample(rng, rank):
    return rng.integers(-99, 99, rng.choice([1, 2, 2, 3], rank)).astype(rng.choice(DTYPES))


def lowered(x, dynamic_axes, build, rank=None):
    """The Flex-free form of the model that `build(add, input)` makes."""
    graph = Subgraph("main")
    source = graph.add_input("x", x.dtype.name, [None if i < dynamic_axes else n for i, n in enumerate(x.shape)])
    result = build(lambda op, *inputs, **attrs: add_flex_op(graph, op, *inputs, **attrs), source)
    result.name, result.shape, graph.outputs = "y", rank and (None,) * rank, [result]
    found = flexdelegate.lower(Model([graph], {"run": Signature.of(graph)}).to_bytes())
    assert not found.remaining
    return found.content


def check(x, want, build, dynamic_axes=DYNAMIC_AXES):
    for count in dynamic_axes:
        content = lowered(x, count, build, want.ndim)
        for runtime in INSTALLED_RUNTIMES:
            for xnnpack in (True, False):
                got = stock(content, runtime, xnnpack).get_signature_runner("run")(x=x)["y"]
                np.testing.assert_array_equal(got, want, strict=True)


def check_op(op, x, operands, want, **attrs):
    check(x, want, lambda add, source: add(op, source, *map(ints, operands), **attrs)[0])


def builtins_of(content):
    return [op.name for op in Model.read(content).subgraphs[0].ops]


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


def test_transpose_of_high_rank(rng):
    x = sample(rng, rng.integers(7, 9))
    order = rng.permutation(x.ndim)
    check_op("Transpose", x, [order], x.transpose(order))


def test_transpose_in_which_no_axes_merge():
    x = np.arange(256, dtype=np.float32).reshape([2] * 8)
    check_op("Transpose", x, [range(7, -1, -1)], x.T)


def random_index(rng, shape):
    """A NumPy index with every kind of entry, and the operands and masks that say it."""

    def entry(size):
        start, stop = (None if rng.random() < 0.7 else int(rng.integers(-3, 4)) for _ in range(2))
        return int(rng.integers(-size, size)) if rng.random() < 0.2 else slice(start, stop, rng.choice([1, 1, 2, -1]))

    index, gap = [entry(size) for size in shape], rng.integers(len(shape))
    index[gap : gap + 2] = [...]
    index.insert(rng.integers(len(index) + 1), None)
    parts = [item if type(item) is slice else slice(item if type(item) is int else 0, 0, 1) for item in index]
    operands = [[getattr(part, name) or 0 for part in parts] for name in ("start", "stop", "step")]
    flags = {
        "begin_mask": [part.start is None for part in parts],
        "end_mask": [part.stop is None for part in parts],
        "ellipsis_mask": [item is ... for item in index],
        "new_axis_mask": [item is None for item in index],
        "shrink_axis_mask": [type(item) is int for item in index],
    }
    return tuple(index), operands, {name: sum(bit << i for i, bit in enumerate(bits)) for name, bits in flags.items()}


def test_strided_slice_of_high_rank(rng):
    x = sample(rng, rng.integers(6, 8))
    index, operands, masks = random_index(rng, x.shape)
    while not x[index].size:
        index, operands, masks = random_index(rng, x.shape)
    check_op("StridedSlice", x, operands, x[index], **masks)


def test_strided_slice_gradient_of_high_rank(rng):
    x = sample(rng, 6).real.astype(np.float32)
    index, operands, masks = random_index(rng, x.shape)
    want = np.zeros_like(x)
    want[index] = x[index]

    def build(add, source):
        [part] = add("StridedSlice", source, *map(ints, operands), **masks)
        return add("StridedSliceGrad", *add("Shape", source), *map(ints, operands), part, **masks)[0]

    check(x, want, build)


def test_slice_and_pad_of_high_rank(rng):
    x = sample(rng, rng.integers(6, 9))
    starts, margins = rng.integers(0, x.shape), rng.integers(0, 2, (x.ndim, 2))
    check_op("Slice", x, [starts, [-1] * x.ndim], x[tuple(slice(start, None) for start in starts)])
    check_op("Pad", x, [margins], np.pad(x, margins))


def test_roll_concat_and_band_of_high_rank(rng):
    x = sample(rng, 7)
    check_op("Roll", x, [[-4, 1], [0, -2]], np.roll(x, [-4, 1], [0, -2]))
    check_op("MatrixBandPart", x, [-1, 0], np.tril(x))
    check(x, np.concatenate([x, x], 3), lambda add, source: add("ConcatV2", [source, source], ints(3))[0])


def test_static_roll_is_slices_and_a_concatenation():
    graph = Subgraph("main")
    y = flex(graph, "Roll", graph.add_input("x", "float32", (None, 6, 4)), ints(-2), ints(1))
    model, _ = rewrite(Model.read(finished(graph, y=y)), FILE)
    assert builtins_of(model.to_bytes()) == ["SLICE", "SLICE", "CONCATENATION"]


def test_moved_floats_keep_every_bit():
    x = np.array([[np.nan, -0.0, np.inf], [5e-324, -np.inf, 1 + 2**-52]])
    content = lowered(x, 1, lambda add, source: add("Transpose", source, ints([1, 0]))[0])
    for runtime in INSTALLED_RUNTIMES:
        assert stock(content, runtime).get_signature_runner("run")(x=x)["y"].tobytes() == x.T.tobytes()


@pytest.mark.parametrize(("batch", "want"), [(1, [0]), (3, [])])
def test_gradient_axes_follow_a_dynamic_batch(batch, want):
    def build(add, x):
        return add("BroadcastGradientArgs", *add("Shape", x), ints([4]))[0]

    check(np.zeros((batch, 4), np.float32), np.array(want, np.int32), build)


@pytest.mark.parametrize(("other", "side"), [([4], 1), (None, 0)])
def test_gradient_axes_are_constant_where_symbols_settle_them(other, side):
    def build(add, x):
        [shape] = add("Shape", x)
        return add("BroadcastGradientArgs", shape, ints(other) if other else shape)[side]

    assert "WHERE" not in builtins_of(lowered(np.zeros((3, 4), np.float32), 1, build))


@pytest.mark.parametrize(
    ("op", "want"),
    [("Update", [1, 7, 9]), ("Add", [1, 17, 12]), ("Sub", [1, -13, -6]), ("Min", [1, 2, 3]), ("Max", [1, 8, 9])],
)
def test_scatter_with_a_repeated_index(op, want):
    updates = Tensor.constant(np.array([8, 9, 7], np.float32))

    def build(add, x):
        return add(f"TensorScatter{op}", x, ints([[1], [2], [1]]), updates)[0]

    check(np.array([1, 2, 3], np.float32), np.array(want, np.float32), build)


@pytest.mark.parametrize("size", [0, 3])
def test_broadcast_to_a_size_that_may_be_zero(size):
    def build(add, x):
        [rows] = add("BroadcastTo", ints([1, 2]), *add("Shape", x))
        return add("ConcatV2", [rows, ints([[3, 4]])], ints(0))[0]

    check(np.ones((size, 2), np.float32), np.array([[1, 2]] * size + [[3, 4]], np.int32), build)


@pytest.mark.parametrize("size", [0, 3])
def test_scatter_of_no_updates(size):
    def build(add, x):
        [y] = add("ScatterNd", ints(np.zeros((0, 1))), Tensor.constant(np.zeros(0, np.float32)), *add("Shape", x))
        return add("Pad", y, ints([[0, 1]]))[0]  # The stock wrappers cannot always hand over an empty output.

    check(np.ones(size, np.float32), np.zeros(size + 1, np.float32), build)


def test_rank_follows_from_an_operand():
    def build(add, x):
        [unranked] = add("Squeeze", x)
        [gathered] = add("GatherV2", unranked, ints([2, 0]), ints(-1))
        [joined] = add("ConcatV2", [gathered, unranked], ints(1))
        return add("Transpose", joined, ints([1, 0]))[0]

    x = np.arange(6, dtype=np.float32).reshape(2, 1, 3)
    check(x, np.array([[2, 5], [0, 3], [0, 3], [1, 4], [2, 5]], np.float32), build)


def test_gather_on_an_axis_that_is_computed():
    def build(add, x):
        [unranked] = add("Squeeze", x)
        [axis] = add("Sub", *add("Rank", unranked), ints(2))
        return add("GatherV2", unranked, ints([[2], [0]]), axis)[0]

    x = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4)
    check(x, x[:, 0].take([[2], [0]], 1), build)


@pytest.mark.parametrize("converter", ["TOCO", "MLIR"])
def test_a_file_from_an_early_converter_can_still_be_resized(converter, runtime):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (2, 3))
    if converter == "MLIR":
        x = builtin(graph, "RESHAPE", x, builtin(graph, "SHAPE", x, dtype="int32", shape=(2,), outType=2), shape=(2, 3))
    model = Model.read(finished(graph, y=flex(graph, "Roll", x, const(1), const(0))))
    model.description = f"{converter} Converted."
    lowered = flexdelegate.lower(model.to_bytes())
    assert not lowered.remaining
    x = np.arange(15, dtype=np.float32).reshape(5, 3)
    np.testing.assert_array_equal(stock(lowered.content, runtime).get_signature_runner()(x=x)["y"], np.roll(x, 1, 0))


@pytest.mark.parametrize("xnnpack", [True, False])
def test_an_empty_piece_of_a_split_has_the_batch_size(xnnpack, runtime):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", (None, 2))
    full, empty = flex(graph, "SplitV", x, const([2, -1]), const(1), num_split=2)
    interpreter = stock(flexdelegate.lower(finished(graph, full=full, empty=empty)).content, runtime, xnnpack)
    interpreter.resize_tensor_input(0, (3, 2))
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert [output["shape"].tolist() for output in interpreter.get_output_details()] == [[3, 2], [3, 0]]
