"""Transforms, complex arithmetic, suppression, image and audio ops are lowered, at realistic sizes."""

import numpy as np
import pytest

import flexdelegate
from flexdelegate.flex_model import add_flex_op
from flexdelegate.lowering.pipeline import op_counts, rewrite
from flexdelegate.lowering.target import in_process
from subgraphs import Model, Operator, Signature, Subgraph, Tensor
from tests.oracle.models import INSTALLED_RUNTIMES, delegated, stock

RANDOM = np.random.default_rng(7)
BOTH = pytest.mark.parametrize("dynamic", [0, 1], ids=["static", "dynamic_batch"])


def uniform(*shape, low=0.0):
    return RANDOM.uniform(low, 1, shape).astype(np.float32)


def waves(*shape):
    return uniform(*shape, low=-1) + 1j * uniform(*shape, low=-1)


def model_of(build, inputs, dynamic=0):
    """`build(op, builtin, *tensors)` gives the outputs. The first `dynamic` sizes of each input are left open."""
    graph = Subgraph("main")

    def tensors(values):
        arrays = [x if isinstance(x, Tensor) else np.asarray(x) for x in values]
        narrow = {"i": np.int32, "f": np.float32, "c": np.complex64}
        return [x if isinstance(x, Tensor) else Tensor.constant(x.astype(narrow[x.dtype.kind])) for x in arrays]

    def op(name, *values, **attrs):
        outputs = add_flex_op(graph, name, *tensors(values), **attrs)
        return outputs[0] if len(outputs) == 1 else outputs

    def builtin(name, dtype, *values):
        return graph.append(Operator(name, tensors(values), [Tensor(f"t{len(graph.ops)}", dtype, None)])).outputs[0]

    shapes = [[None if axis < dynamic else size for axis, size in enumerate(x.shape)] for x in inputs]
    result = build(op, builtin, *[graph.add_input(f"x{i}", x.dtype.name, shapes[i]) for i, x in enumerate(inputs)])
    graph.outputs += result if isinstance(result, list) else [result]
    for i, tensor in enumerate(graph.outputs):
        tensor.name = f"y{i}"
    return Model([graph], {"run": Signature.of(graph)})


def run(interpreter, inputs):
    results = interpreter.get_signature_runner("run")(**{f"x{i}": x for i, x in enumerate(inputs)})
    return [results[name] for name in sorted(results)]


def check(build, *inputs, dynamic=0, want=None, atol=1e-4):
    """Without `want`, the kernels say what is right."""
    content = model_of(build, inputs, dynamic).to_bytes()
    lowered = flexdelegate.lower(content)
    assert not lowered.remaining
    for runtime in INSTALLED_RUNTIMES:
        for xnnpack in (True, False):
            got = run(stock(lowered.content, runtime, xnnpack), inputs)
            for x, y in zip(got, want or run(delegated(content, runtime), inputs), strict=True):
                assert x.shape == np.shape(y)
                np.testing.assert_allclose(x, y, rtol=1e-4, atol=atol)
    return lowered


@BOTH
@pytest.mark.parametrize("length", [1, 2, 67, 134, 225, 256, 400, 1000, 4096])
def test_transforms_of_any_length(length, dynamic):
    x, z = uniform(3, length + 1, low=-1), waves(3, length)
    lengths = np.array([length])
    check(lambda op, _, x: op("RFFT", x, lengths), x, dynamic=dynamic, want=[np.fft.rfft(x, length)])
    check(lambda op, _, z: op("IRFFT", z, lengths), z, dynamic=dynamic, want=[np.fft.irfft(z, length)], atol=1e-6)
    check(lambda op, _, z: op("FFT", z), z, dynamic=dynamic, want=[np.fft.fft(z)])
    check(lambda op, _, z: op("IFFT", z), z, dynamic=dynamic, want=[np.fft.ifft(z)], atol=1e-6)


def test_transform_of_two_long_axes():
    x = uniform(2, 96, 130, low=-1)
    check(lambda op, _, x: op("RFFT2D", x, [96, 130]), x, want=[np.fft.rfft2(x)], atol=5e-4)


def test_long_transform_keeps_the_file_small():
    assert len(check(lambda op, _, x: op("RFFT", x, [1024]), uniform(2, 1024), atol=1e-3).content) < 120_000


def test_transform_of_unknown_rank():
    x = uniform(2, 1, 3, 100)

    def build(op, builtin, x):
        return builtin("COMPLEX_ABS", "float32", op("RFFT", builtin("SQUEEZE", "float32", x), [100]))

    check(build, x, dynamic=3, want=[abs(np.fft.rfft(x[:, 0]))])


def test_signal_too_short_for_a_frame():
    def build(op, _, audio):
        return op("Shape", op("AudioSpectrogram", audio, window_size=400, stride=160))

    def summed(op, _, audio):
        return op("Pad", op("AudioSpectrogram", audio, window_size=400, stride=160), [[0, 0], [0, 1], [0, 0]])

    check(build, uniform(300, 1), dynamic=1, want=[[1, 0, 257]])
    check(summed, uniform(300, 1), dynamic=1, want=[np.zeros((1, 1, 257))])


def masked(op, builtin, spectrum, mask):
    """A new magnitude with the old phase, as a converter writes it."""
    size = builtin("MUL", "float32", builtin("COMPLEX_ABS", "float32", spectrum), mask)
    phase = builtin("MUL", "complex64", builtin("CAST", "complex64", op("Angle", spectrum)), 1j)
    return op("IRFFT", builtin("MUL", "complex64", builtin("CAST", "complex64", size), op("Exp", phase)), [256])


@pytest.mark.parametrize("dynamic", [0, 2])
def test_spectral_mask_needs_no_complex_tensor(dynamic):
    x, mask = uniform(2, 5, 256, low=-1), uniform(129)
    x[0, 0] = 0
    want = [np.fft.irfft(np.fft.rfft(x) * mask)]
    lowered = check(lambda op, f, x: masked(op, f, op("RFFT", x, [256]), mask), x, dynamic=dynamic, want=want)
    assert not lowered.after.keys() & {"BITCAST", "REAL", "COMPLEX_ABS", "ATAN2", "COS"}


@pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)
@pytest.mark.parametrize("length", [64, 512])
@BOTH
def test_builtin_transform_is_replaced_in_process(runtime, length, dynamic):
    def build(op, builtin, x):
        spectrum = builtin("RFFT2D", "complex64", x, [1, length])
        return [builtin("COMPLEX_ABS", "float32", spectrum), op("Angle", spectrum)]

    # The mean is negative, so the angle of the first bin is pi or -pi by the sign of a zero.
    inputs = [uniform(6, 1, length, low=-1) - 0.5]
    model = model_of(build, inputs, dynamic)
    result, kept = rewrite(model, in_process(runtime))
    assert not kept and "RFFT2D" not in op_counts(result)
    want = run(delegated(model.to_bytes(), runtime), inputs)
    np.testing.assert_allclose(run(stock(result.to_bytes(), runtime), inputs), want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_complex_arithmetic_far_from_one(scale):
    def build(op, _, real, imag):
        z = op("Complex", real, imag)
        return [op("RealDiv", op("Conj", z), z), op("ComplexAbs", z), op("Mul", op("AddV2", z, z), 2 - 1j)]

    z = waves(4, 5) * np.float32(scale)
    exact = z.astype(np.complex128)
    check(build, z.real.copy(), z.imag.copy(), want=[exact.conj() / exact, abs(exact), exact * (4 - 2j)], atol=0)


@BOTH
def test_complex_data_movement(dynamic):
    def build(op, _, z):
        moved = op("Transpose", op("GatherV2", op("Pad", z, [[0, 0], [1, 2], [0, 0]]), [4, 0, 2], 1), [2, 0, 1])
        return op("Sum", op("StridedSlice", moved, [1], [0], [2], end_mask=1), [0])

    check(build, waves(2, 3, 6), dynamic=dynamic)


def boxes_of(*shape):
    corners = uniform(*shape, 2)
    return np.concatenate([corners, corners + uniform(*shape, 2) / 3], -1)


@pytest.mark.parametrize("dynamic", [0, 1, 2])
@pytest.mark.parametrize(("batch", "kinds"), [(1, 1), (3, 1), (2, 5)])
def test_combined_suppression(batch, kinds, dynamic):
    def build(op, _, boxes, scores):
        return op("CombinedNonMaxSuppression", boxes, scores, 8, 30, 0.3, 0.9)

    check(build, boxes_of(batch, 200, kinds), uniform(batch, 200, 5), dynamic=dynamic)


def test_combined_suppression_of_no_boxes():
    def build(op, _, boxes, scores):
        return op("CombinedNonMaxSuppression", boxes, scores, 8, 3, 0.3, -np.inf)

    want = [np.zeros((1, 3, 4)), np.zeros((1, 3)), np.zeros((1, 3)), [0]]
    check(build, boxes_of(1, 0, 1), uniform(1, 0, 5), dynamic=2, want=want)


@pytest.mark.parametrize(("overlap", "want"), [(0.5, [0, 2, 3, 4]), (0.49, [0, 3, 4]), (1.0, [0, 1, 2, 3, 4])])
def test_suppression_at_ties_and_without_area(overlap, want):
    boxes = np.array([[0, 0, 2, 2], [0, 0, 2, 2], [0, 0, 2, 1], [1, 1, 1, 1], [1, 1, 1, 1]], np.float32)

    def build(op, _, boxes, scores):
        return op("NonMaxSuppressionV3", boxes, scores, 9, overlap, 0.0)

    check(build, boxes, np.ones(5, np.float32), want=[want])


@pytest.mark.parametrize("dynamic", [0, 1, 3])
@pytest.mark.parametrize("name", ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"])
def test_resizes(name, dynamic):
    lowered = check(lambda op, _, x: op(name, x, [90, 224]), uniform(2, 301, 160, 3), dynamic=dynamic)
    assert len(lowered.content) < 30_000


@pytest.mark.parametrize("dynamic", [0, 3])
def test_colour_pipeline(dynamic):
    def build(op, _, x):
        x = op("AdjustHue", op("AdjustSaturation", op("AdjustContrastv2", x, 0.8), 1.3), 0.04)
        return op("HSVToRGB", op("RGBToHSV", x))

    check(build, uniform(2, 20, 30, 3), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [0, 1, 3])
def test_crop_and_resize(dynamic):
    inputs = uniform(2, 20, 30, 8), boxes_of(9), RANDOM.integers(0, 2, 9, np.int32)
    check(lambda op, _, *inputs: op("CropAndResize", *inputs, [7, 5]), *inputs, dynamic=dynamic)


@BOTH
def test_speech_features(dynamic):
    def build(op, _, audio, rate):
        power = op("AudioSpectrogram", audio, window_size=480, stride=160, magnitude_squared=True)
        return [op("Mfcc", power, 16000), op("Mfcc", power, rate)]

    check(build, uniform(4000, 1, low=-1), np.array(22050, np.int32), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [0, 2])
def test_greedy_decoder(dynamic):
    def build(op, _, logits, lengths):
        return op("CTCGreedyDecoder", logits, lengths, merge_repeated=True)

    check(build, uniform(30, 3, 4), np.array([30, 0, 11], np.int32), dynamic=dynamic)
