"""Shape rules tell all that they can. That they say nothing false is checked with every case in test_kernels.py."""

from functools import cache

import numpy as np
import pytest

import flexdelegate
from flexdelegate import Error, bugs
from flexdelegate.flex_model import add_flex_op
from flexdelegate.kernels import registry
from flexdelegate.kernels.shape_rules import Trial
from flexdelegate.kernels.text.tokens import VECTORS
from flexdelegate.kernels.values import dtype_of
from flexdelegate.ops.operands import Operand
from flexdelegate.ops.text import TEXT_OPS
from flexdelegate.protos.convert import Function
from flexdelegate.protos.dtypes import DType
from subgraphs import Model, Signature, Subgraph, Tensor
from tests.oracle.cases import Case
from tests.oracle.check import cases_by_op
from tests.oracle.models import delegated
from tests.oracle.shapes import Sizes, Step, static, symbolic, usual

# How many sizes of one output depend on the data, at most.
FROM_DATA = {
    **dict.fromkeys(
        """CTCBeamSearchDecoder CTCGreedyDecoder ParseExample ParseExampleV2 RaggedGather RaggedRange
        RegexSplitWithOffsets SparseFillEmptyRows StringNGrams StringSplit StringSplitV2 UnicodeDecode
        UnicodeDecodeWithOffsets Where WhitespaceTokenizeWithOffsets WordpieceTokenizeWithOffsets""".split(),
        1,
    ),
    **dict.fromkeys([op for op in TEXT_OPS if registry.find(op).shape is VECTORS], 1),
    **dict.fromkeys(["FastBertNormalize", "UnicodeScriptTokenizeWithOffsets"], 1),
    **dict.fromkeys([f"NonMaxSuppression{end}" for end in ("", "V2", "V3", "V4", "V5", "WithOverlaps")], 1),
    **dict.fromkeys(["DecodeWav", "TensorListPopBack"], 2),
    **dict.fromkeys(["DecodeAndCropJpeg", "DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng"], 3),
    **{"RaggedTensorToTensor": 3, "TensorListGetItem": 3, "TensorListStack": 4},
}
# These compute a size from another, so it is unknown if that is. All other rules pass a symbol on.
COMPUTE_SIZES = """AudioSpectrogram AvgPool AvgPool3D CombinedNonMaxSuppression Concat ConcatV2 Conv2D Conv3D
    DepthwiseConv2dNative ExtractImagePatches ExtractVolumePatches MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3
    MaxPool MaxPool3D MaxPoolWithArgmax MirrorPad Pad PadV2 ParseExample ParseExampleV2 RaggedRange
    RegexSplitWithOffsets Reshape Slice Split SplitV StridedSlice Tile UnicodeDecode UnicodeDecodeWithOffsets
    WordpieceTokenizeWithOffsets""".split()
RULED = [op for op in registry.names() if registry.find(op).shape]


def unrecorded_cases():
    """For the ops that eager TensorFlow cannot run alone, or no longer runs."""
    case, ones = Case(""), lambda *shape: np.ones(shape, np.float32)
    run, image, channel = case.run, ones(2, 4, 4, 3), ones(3)
    run("Const", value=image, dtype="float32")
    run("AccumulateNV2", [image] * 2, shape=None)
    run("AdjustContrast", image, *[ones()] * 3)
    norm = {"variance_epsilon": 0.1, "scale_after_normalization": True}
    run("BatchNormWithGlobalNormalization", image, *[channel] * 4, **norm)
    run("BatchNormWithGlobalNormalizationGrad", image, *[channel] * 3, image, **norm)
    run("Conv2DBackpropInputV2", image, ones(2, 2, 3, 5), ones(2, 4, 4, 5), strides=[1] * 4, padding="SAME")
    run("Conv2DBackpropFilterV2", image, ones(2, 2, 3, 5), ones(2, 4, 4, 5), strides=[1] * 4, padding="SAME")
    for op in "Conv3DBackpropInput", "Conv3DBackpropFilter":
        run(op, image[None], ones(1, 2, 2, 3, 5), ones(1, 2, 4, 4, 5), strides=[1] * 5, padding="SAME")
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    run("MaxPoolGradGradWithArgmax", image, image, np.zeros((2, 2, 2, 3), np.int64), **window)
    run("ParallelConcat", [ones(1, 2)] * 3, shape=[3, 2])
    run("QuantizeAndDequantize", image)
    run("TileGrad", ones(4, 3), np.int32([2, 1]))
    run("TopK", image, k=2)
    run("ReadFile", __file__.encode())
    spec, f = {"output_types": ["float32"], "output_shapes": [[3]]}, Function("f")
    nothing = run("TensorSliceDataset", [ones(0, 3)], output_shapes=[[3]])
    for op, attr in {"Map": "f", "FlatMap": "f", "Filter": "predicate", "TakeWhile": "predicate"}.items():
        run(f"{op}Dataset", nothing, [], **spec)
        case.steps[-1][2][attr] = f
    for op in "ScanDataset", "ReduceDataset":
        run(op, nothing, [channel], [], **spec)
        case.steps[-1][2]["f"] = f
    return [case]


@cache
def steps_by_op():
    """Every op that ran in a case. The last of a case that TensorFlow refused has no outputs."""
    steps = {}
    for case in [*unrecorded_cases(), *(case for cases in cases_by_op().values() for case in cases)]:
        context = flexdelegate.EagerContext()
        context.files.call_inputs = lambda: [__file__.encode()]

        def run_op(op, inputs, attrs, context=context):
            step = Step.of(op, inputs, attrs, None)
            found = steps.setdefault(op, [])
            found.append(step)
            found[-1] = step._replace(outputs=context.execute(op, *inputs, **attrs))
            return found[-1].outputs

        try:
            case.execute(run_op)
        except Error:
            assert case.error
    return steps


def twin_steps(op):
    """The steps of the op, or else those of one that has the same kernel and rule."""
    mine = registry.find(op)
    twins = [other for other in RULED if registry.find(other)[:4] == mine[:4] and other in steps_by_op()]
    return (op, steps_by_op()[op]) if op in twins else (twins[0], steps_by_op()[twins[0]])


def has_a_rank_to_tell(step):
    """Rules are not told of handles, a list's elements may have any rank, and -1 beside 0 is left to the kernel."""
    if step.kernel.op.startswith("TensorList"):
        return step.kernel.op not in FROM_DATA or step.inputs[-1].ndim == 1
    if step.kernel.op == "DecodeImage":  # An animation has one more axis than a picture.
        return not step.kernel.attrs["expand_animations"]
    takes_variants = any(dtype_of(x) is DType.VARIANT for x in step.inputs) and "Dataset" not in step.kernel.op
    return not takes_variants and (step.kernel.op != "Reshape" or step.inputs[0].size > 0)


def needs_known_sizes(step):
    """The rank of the result depends on the sizes."""
    attrs = step.kernel.attrs
    return attrs.get("squeeze_dims") == [] or attrs.get("incompatible_shape_error") is False


def unknown_sizes(shapes):
    assert None not in shapes, "the rule gave up"
    return max((shape.count(None) for shape in shapes), default=0)


@pytest.mark.parametrize("op", RULED)
def test_a_rule_tells_what_can_be_known(op):
    op, steps = twin_steps(op)
    steps = [step for step in steps if step.outputs is not None]
    if isinstance(registry.find(op).shape, Trial):
        assert any([None not in step.tried() for step in steps])  # noqa: C419  (each is checked)
        return
    worst = []
    for step in filter(has_a_rank_to_tell, steps):
        if op not in {name.partition("-")[2] for name in cases_by_op()}:
            step.check()
        operands = [*map(usual, step.inputs)]
        worst.append(unknown_sizes(step.foreseen(operands)))
        for i, x in enumerate(step.inputs):
            if isinstance(x, np.ndarray) and x.dtype.kind not in "iu" and not needs_known_sizes(step):
                for axis in range(x.ndim):
                    sizes = Sizes()
                    shapes = step.foreseen([*operands[:i], symbolic(x, sizes, [axis]), *operands[i + 1 :]], sizes)
                    assert unknown_sizes(shapes) - worst[-1] <= (1 if op in COMPUTE_SIZES else 0)
    assert max(worst) == FROM_DATA.get(op, 0)


def test_invalid_inputs_are_refused_on_purpose():
    """Any other exception raises `Bug` here."""
    rng, asked = np.random.default_rng(0), 0
    for op, steps in steps_by_op().items():
        rule = registry.find(op).shape
        if rule is None or isinstance(rule, Trial):
            continue
        for step in [*steps[:6], *(step for step in steps if step.outputs is None)]:
            step = step._replace(outputs=None)
            step.check()
            for position, x in enumerate(step.inputs):
                for rank in range(4):
                    shape = tuple(rng.integers(0, 4, rank).tolist())
                    is_integer = isinstance(x, np.ndarray) and x.dtype.kind == "i"
                    odd = Operand(dtype_of(x), shape, rng.integers(-3, 5, shape, x.dtype) if is_integer else None)
                    step.foreseen([odd if i == position else usual(y) for i, y in enumerate(step.inputs)])
                    asked += 1
    assert asked > 10_000


def broken_rule(monkeypatch, op):
    monkeypatch.setitem(registry._ours, op, registry.find(op)._replace(shape=lambda x: x.shape[9]))
    return Step.of(op, [np.float32([1])], {}, None)


def test_a_broken_rule_is_a_bug(monkeypatch):
    step = broken_rule(monkeypatch, "Erf")
    with pytest.raises(bugs.Bug, match="the shape rule of Erf failed with IndexError"):
        step.foreseen([*map(static, step.inputs)])


def test_users_lose_only_the_shape_to_a_broken_rule(monkeypatch, fallbacks, caplog):
    step = broken_rule(monkeypatch, "Erf")
    assert step.foreseen([*map(static, step.inputs)]) == [None]
    assert "the shape rule of Erf" in caplog.text


@pytest.mark.parametrize("dims", [[1 << 20, 1 << 20], [0, 1 << 40], [-2]])
def test_an_impossible_shape_is_left_to_the_kernel(dims):
    step = Step.of("Fill", [np.int64(dims), np.array(1, np.float32)], {}, None)
    assert step.foreseen([*map(usual, step.inputs)]) == [None]


def content_of(graph, *outputs):
    graph.outputs = list(outputs)
    for number, tensor in enumerate(outputs):
        tensor.name = f"y{number}"
    return Model([graph], {"run": Signature.of(graph)}).to_bytes()


def test_the_delegate_sizes_outputs_through_shape_arithmetic_and_random_ops(runtime):
    graph = Subgraph("main")
    [shape] = add_flex_op(graph, "Shape", graph.add_input("x", "float32", [None, 3]))
    [doubled] = add_flex_op(graph, "AddV2", shape, shape)
    interpreter = delegated(content_of(graph, *add_flex_op(graph, "RandomUniform", doubled, dtype="float32")), runtime)
    for batch in 2, 5:
        interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [batch, 3])
        interpreter.allocate_tensors()
        assert interpreter.get_output_details()[0]["shape"].tolist() == [2 * batch, 6]


def test_the_lowering_learns_the_sizes_of_an_op_that_stays():
    graph = Subgraph("main")
    [image] = add_flex_op(graph, "DecodePng", graph.add_input("png", "string", []), channels=3)
    [drawn] = add_flex_op(
        graph, "Multinomial", graph.add_input("x", "float64", [None, 4]), Tensor.constant(np.int32(7))
    )
    content = content_of(graph, *(add_flex_op(graph, "Cast", x, DstT="float32")[0] for x in (image, drawn)))
    [lowered] = Model.read(flexdelegate.lower(content).content).subgraphs
    found = {op.name: op.outputs[0].shape for op in lowered.ops if op.is_flex}
    assert found == {"FlexDecodePng": (None, None, 3), "FlexMultinomial": (None, 7)}
