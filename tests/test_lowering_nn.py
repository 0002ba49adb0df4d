"""Network ops really are lowered, in the forms that the samplers do not draw. The reference is the unlowered model."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate.flex_model import add_flex_op
from flexdelegate.lowering.pipeline import op_counts, rewrite
from flexdelegate.lowering.target import FILE, in_process
from flexdelegate.protos.dtypes import DType
from subgraphs import Model, Signature, Subgraph, Tensor, schema
from tests.oracle.models import INSTALLED_RUNTIMES, delegated, stock

SIZES = pytest.mark.parametrize("dynamic", ["static", "batch", "space"])


def noise(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def const(value):
    return Tensor.constant(np.asarray(value, getattr(value, "dtype", np.int32)))


class Net:
    def __init__(self, dynamic="static"):
        self.graph, self.feeds, self.dynamic = Subgraph("main"), {}, dynamic

    def input(self, value, channel=-1, fixed=False):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = value
        loose = {"static": [], "batch": [0], "space": set(range(value.ndim)) - {channel % value.ndim}}[self.dynamic]
        shape = [None if i in loose and not fixed else n for i, n in enumerate(value.shape)]
        return self.graph.add_input(name, "float32", shape)

    def flex(self, op, *inputs, **attrs):
        return add_flex_op(self.graph, op, *inputs, **attrs)[0]

    def builtin(self, name, *inputs, dtype="float32", shape=None, **options):
        return self.graph.add_op(name, list(inputs), [Tensor(name, dtype, shape)], **options).outputs[0]

    def content(self, *outputs):
        self.graph.outputs = list(outputs)
        for i, tensor in enumerate(outputs):
            tensor.name = f"y{i}"
        return Model([self.graph], {"run": Signature.of(self.graph)}).to_bytes()

    def require_same(self, original, content, runtimes=INSTALLED_RUNTIMES):
        want = delegated(original, INSTALLED_RUNTIMES[0]).get_signature_runner("run")(**self.feeds)
        for runtime in runtimes:
            for xnnpack in (True, False):
                got = stock(content, runtime, xnnpack).get_signature_runner("run")(**self.feeds)
                for name in want:
                    assert (got[name].dtype, got[name].shape) == (want[name].dtype, want[name].shape)
                    np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-4)

    def lowered(self, *outputs):
        original = self.content(*outputs)
        result = flexdelegate.lower(original)
        assert result.remaining == []
        self.require_same(original, result.content)
        return result


def window(rank, first, padding, stride, rate=None):
    def laid_out(neutral, *values):
        return [*neutral, *neutral, *values] if first else [*neutral, *values, *neutral]

    attrs = {"padding": padding, "strides": laid_out([1], *[stride] * rank)}
    attrs["data_format"] = ("NCHW", "NCDHW", "NHWC", "NDHWC")[rank - 2 + 2 * (not first)]
    if rate:
        attrs["dilations"] = laid_out([1], *[rate] * rank)
    if padding == "EXPLICIT":
        attrs["explicit_paddings"] = laid_out([0, 0], 1, 0, 0, 1)
    return attrs


CONVOLUTIONS = [
    ("Conv2D", (3, 2, 4, 5), False, "SAME", 2, 1),
    ("Conv2D", (2, 3, 2, 6), True, "VALID", 1, 2),
    ("Conv2D", (3, 3, 1, 8), False, "EXPLICIT", 1, 1),
    ("Conv2D", (2, 2, 4, 3), True, "VALID", 2, 1),
    ("Conv2D", (1, 2, 4, 3), False, "SAME", 3, 1),
    ("DepthwiseConv2dNative", (3, 2, 4, 2), True, "SAME", 1, 2),
    ("Conv3D", (3, 2, 3, 4, 9), True, "SAME", 1, 1),
    ("Conv3D", (2, 3, 2, 4, 1), False, "VALID", 2, 2),
]


def images(rank, first):
    space = (6, 7, 8)[-rank:]
    return noise(2, 4, *space) if first else noise(2, *space, 4)


@SIZES
@pytest.mark.parametrize(("op", "size", "first", "padding", "stride", "rate"), CONVOLUTIONS)
def test_convolution_and_its_gradients(op, size, first, padding, stride, rate, dynamic):
    net, rank = Net(dynamic), len(size) - 2
    attrs = window(rank, first, padding, stride, rate)
    x, weights = net.input(images(rank, first), 1 if first else -1), const(noise(*size))
    y = net.flex(op, x, weights, **attrs)
    shape = net.builtin("SHAPE", x, dtype="int32", shape=(rank + 2,), outType=schema.TYPE_NUMBERS["int32"])
    version = "V2" * (rank == 3)
    d_x = net.flex(f"{op}BackpropInput{version}", shape, weights, y, **attrs)
    net.lowered(y, d_x, net.flex(f"{op}BackpropFilter{version}", x, const(size), y, **attrs))


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
@pytest.mark.parametrize("padding", ["SAME", "VALID", "EXPLICIT"])
def test_filter_of_any_size_given_at_run_time(op, padding):
    net = Net("space")
    x, weights = net.input(noise(1, 9, 8, 4)), net.input(noise(4, 3, 4, 2))
    weights.shape = (None, None, 4, 2)
    net.lowered(net.flex(op, x, weights, **window(2, False, padding, 1)))


@pytest.mark.skipif("ai-edge-litert" not in INSTALLED_RUNTIMES, reason="the form is for LiteRT")
@pytest.mark.parametrize(("op", "size", "first", "padding", "_", "rate"), CONVOLUTIONS[:6])
def test_run_time_filter_is_a_matrix_product_in_process(op, size, first, padding, _, rate):
    net = Net()
    attrs = window(2, first, padding, 1, rate)
    original = net.content(net.flex(op, net.input(images(2, first)), net.input(noise(*size)), **attrs))
    model, kept = rewrite(Model.read(original), in_process("ai-edge-litert"))
    assert not kept and op_counts(model)["BATCH_MATMUL"] == 1
    net.require_same(original, model.to_bytes(), ["ai-edge-litert"])


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize(("op", "size"), [("Conv2D", (3, 3, 4, 64)), ("Conv3D", (3, 3, 3, 4, 32))])
def test_narrow_filters_stay_narrow(op, size, dtype):
    net, rank = Net(), len(size) - 2
    stored = const((noise(*size) * (100 if dtype == "int8" else 1)).astype(dtype))
    if dtype == "int8":
        stored.quantization = schema.object_class("QuantizationParameters")()
        stored.quantization.scale, stored.quantization.zeroPoint = np.float32([0.01]), np.int64([3])
    weights = net.builtin("DEQUANTIZE", stored, shape=size)
    result = net.lowered(net.flex(op, net.input(images(rank, False)), weights, **window(rank, False, "SAME", 1)))
    constants = {x for x in Model.read(result.content).subgraphs[0].tensors() if x.data is not None}
    assert sum(len(x.data) for x in constants) < len(stored.data) + 500
    assert "TRANSPOSE" not in result.after


@SIZES
@pytest.mark.parametrize(
    ("outputs", "padding", "stride", "rate"), [(8, 0, 1, 1), (1, 0, 2, 1), (8, 1, 2, 2), (8, 0, 5, 1)]
)
def test_builtin_conv_3d_becomes_2d(outputs, padding, stride, rate, dynamic):
    net = Net(dynamic)
    options = {f"stride{axis}": stride for axis in "DHW"} | {f"dilation{axis}Factor": rate for axis in "DHW"}
    x, weights, bias = net.input(images(3, False)), const(noise(3, 2, 3, 4, outputs)), const(noise(outputs))
    y = net.builtin("CONV_3D", x, weights, bias, padding=padding, fusedActivationFunction=1, **options)
    result = net.lowered(net.flex("MaxPool3D", y, ksize=[1, 1, 2, 2, 1], strides=[1] * 5, padding="SAME"))
    assert "CONV_3D" not in result.after


@SIZES
@pytest.mark.parametrize(
    ("rank", "first", "padding", "stride"),
    [(2, True, "SAME", 2), (2, False, "VALID", 3), (3, True, "VALID", 2), (3, False, "SAME", 1)],
)
def test_pools_and_their_gradients_with_ties(rank, first, padding, stride, dynamic):
    net, suffix = Net(dynamic), "3D" * (rank == 3)
    attrs = window(rank, first, padding, stride) | {"ksize": window(rank, first, padding, 3)["strides"]}
    x = net.input(np.round(images(rank, first) * 2), 1 if first else -1)
    largest, mean = (net.flex(f"{kind}Pool{suffix}", x, **attrs) for kind in ("Max", "Avg"))
    shape = net.builtin("SHAPE", x, dtype="int32", shape=(rank + 2,), outType=schema.TYPE_NUMBERS["int32"])
    d_largest = net.flex(f"MaxPool{suffix}Grad", x, largest, mean, **attrs)
    net.lowered(largest, mean, d_largest, net.flex(f"AvgPool{suffix}Grad", shape, largest, **attrs))


@SIZES
def test_argmax_pooling_and_its_gradient(dynamic):
    net = Net(dynamic)
    attrs = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    x = net.input(np.round(images(2, False) * 2))
    y, index = add_flex_op(net.graph, "MaxPoolWithArgmax", x, **attrs)
    net.lowered(y, index, net.flex("MaxPoolGradWithArgmax", x, y, index, **attrs))


@SIZES
@pytest.mark.parametrize("stride", [2, 3])
def test_patches(stride, dynamic):
    net = Net(dynamic)
    attrs = {"ksizes": [1, 3, 3, 1], "strides": [1, stride, stride, 1], "rates": [1] * 4, "padding": "VALID"}
    y = net.flex("ExtractImagePatches", net.input(noise(2, 6, 9, 3)), **attrs)
    net.lowered(y)
    if (stride, dynamic) == (3, "static"):
        assert op_counts(rewrite(Model.read(net.content(y)), FILE)[0]) == {"RESHAPE": 2, "TRANSPOSE": 1}


@SIZES
@pytest.mark.parametrize(("rank", "first"), [(2, False), (2, True), (3, True)])
def test_batch_normalization_in_training(rank, first, dynamic):
    net = Net(dynamic)
    attrs = {"data_format": window(rank, first, "SAME", 1)["data_format"], "is_training": True}
    x, scale = net.input(images(rank, first), 1 if first else -1), net.input(noise(4), fixed=True)
    y, *statistics, _ = add_flex_op(net.graph, "FusedBatchNormV3", x, *[scale] * 4, exponential_avg_factor=0.1, **attrs)
    gradients = add_flex_op(net.graph, "FusedBatchNormGradV2", y, x, scale, *statistics[2:], **attrs)
    net.lowered(y, *statistics, *gradients[:3])


def counter(extra_op=None, shape=(3,)):
    """`add` adds its input to a variable, which `get` reads in another subgraph."""
    start, add, get = Subgraph("start"), Subgraph("add"), Subgraph("get")
    handles = {}
    for graph in (add, get, start):
        if graph is not start:
            graph.add_op("CALL_ONCE", [], [], initSubgraphIndex=start)
        [handles[graph]] = add_flex_op(graph, "VarHandleOp", shared_name="v", dtype=DType.FLOAT32, shape=(3,))
    add_flex_op(start, "AssignVariableOp", handles[start], const(np.float32([1, 2, 3])))
    add_flex_op(add, "AssignAddVariableOp", handles[add], add.add_input("x", "float32", shape))
    get.add_input("unused", "float32", ())
    for graph in (add, get):
        graph.outputs = [*add_flex_op(graph, "ReadVariableOp", handles[graph], dtype=DType.FLOAT32)]
        graph.outputs[0].name = "y"
    if extra_op:
        get.outputs = add_flex_op(get, extra_op, get.outputs[0])
    return Model([add, get, start], {"add": Signature.of(add), "get": Signature.of(get)}).to_bytes()


@pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)
def test_variable_keeps_its_state_across_calls_and_signatures(runtime):
    result = flexdelegate.lower(counter())
    assert result.remaining == []
    interpreter = stock(result.content, runtime)
    for _ in range(2):
        interpreter.get_signature_runner("add")(x=np.float32([10, 20, 30]))
    assert interpreter.get_signature_runner("get")(unused=np.float32(0))["y"].tolist() == [21, 42, 63]


@pytest.mark.parametrize("options", [{"extra_op": "AsString"}, {"shape": (None,)}])
def test_variables_are_lowered_everywhere_or_nowhere(options):
    result = flexdelegate.lower(counter(**options))
    assert result.after["FlexVarHandleOp"] == 3 and "VAR_HANDLE" not in result.after
