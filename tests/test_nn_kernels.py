"""The forms of the window ops that TensorFlow's CPU kernels refuse, so that no recorded case holds them."""

import itertools

import numpy as np
import pytest

from flexdelegate import EagerContext
from flexdelegate.errors import InvalidArgumentError, LimitError, UnimplementedError
from flexdelegate.kernels.nn import correlate
from flexdelegate.protos.op_defs import op_def
from tests.opcases._windows import geometry
from tests.oracle.check import difference, recorded_cases
from tests.oracle.draw import Draw


def run(op, *inputs, **attrs):
    return EagerContext().execute(op, *inputs, **attrs)


def assert_same(got, want):
    assert difference(got, want) is None


def channels_first(values):
    if isinstance(values, np.ndarray):
        return np.ascontiguousarray(np.moveaxis(values, -1, 1))
    width = 2 if len(values) > 5 else 1  # explicit_paddings holds pairs.
    return [*values[:width], *values[-width:], *values[width:-width]]


def channels_first_attrs(attrs):
    moved = {name: channels_first(value) if isinstance(value, list) else value for name, value in attrs.items()}
    return moved | {"data_format": "NCHW" if len(attrs.get("strides", range(4))) == 4 else "NCDHW"}


def last_steps(family):
    """The op, inputs, attributes and result of the last step of each case that TensorFlow ran."""
    for case in recorded_cases(family):
        if case.want and "data_format" in op_def(case.op).kinds and case.op != "Conv":
            steps = iter(case.want)
            seen = []
            case.execute(lambda *step, steps=steps, seen=seen: seen.append(step) or next(steps))
            yield *seen[-1], case.want[-1][0]


@pytest.mark.parametrize("family", ["nn_convolution", "nn_pooling"])
def test_channels_first_gives_the_recorded_result_transposed(family):
    count = 0
    for op, inputs, attrs, want in last_steps(family):
        moved = []
        for arg, value in zip(op_def(op).inputs, inputs):
            if arg.name.startswith("filter") or value.shape == (2,):
                moved.append(value)
            else:
                moved.append(np.int32(channels_first(value.tolist())) if value.ndim == 1 else channels_first(value))
        [got] = run(op, *moved, **channels_first_attrs(attrs))
        assert difference(got, want if "Filter" in op else channels_first(want)) is None, (op, attrs)
        count += 1
    assert count > 80


def by_definition(x, weights, grad, attrs):
    """The convolution and its two gradients, one product at a time."""
    out, dx, dw = np.zeros_like(grad), np.zeros_like(x), np.zeros_like(weights)
    lengths, places, (*size, depth, outputs) = np.array(x.shape[1:-1]), np.array(grad.shape[1:-1]), weights.shape
    strides, rates = np.array(attrs["strides"][1:-1]), np.array(attrs["dilations"][1:-1])
    before = np.array(attrs.get("explicit_paddings", [0] * 2 * x.ndim)[2:-2:2])
    if attrs["padding"] == "SAME":
        before = np.maximum((places - 1) * strides + (np.array(size) - 1) * rates + 1 - lengths, 0) // 2
    for place, offset in itertools.product(np.ndindex(*places), np.ndindex(*size)):
        source = place * strides + offset * rates - before
        if (source >= 0).all() and (source < lengths).all():
            for n, c, k in np.ndindex(len(x), depth, outputs):
                group = k // (outputs * depth // x.shape[-1])
                i, w, o = (n, *source, group * depth + c), (*offset, c, k), (n, *place, k)
                out[o] += x[i] * weights[w]
                dx[i] += grad[o] * weights[w]
                dw[w] += grad[o] * x[i]
    return out, dx, dw


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("op", ["Conv2D", "Conv3D", "DepthwiseConv2dNative"])
def test_grouped_and_dilated_convolution_follows_the_definition(op, seed):
    draw = Draw(seed)
    rank, depthwise = 3 if op == "Conv3D" else 2, "Depthwise" in op
    shape = geometry(draw, rank, "dilations", explicit=rank == 2)
    while rank == 3 and max(shape.attrs["strides"]) > 2:  # With longer strides, TensorFlow departs from the definition.
        shape = geometry(draw, rank, "dilations")
    groups, depth, each = draw.int(1, 3), 1 if depthwise else draw.int(1, 3), draw.int(1, 2)
    x = draw.array("float64", (2, *shape.input, groups * depth))
    weights = draw.array("float64", (*shape.size, depth, groups * each))
    grad = draw.array("float64", (2, *shape.output, groups * each))
    out, dx, dw = by_definition(x, weights, grad, shape.attrs)
    attrs = shape.attrs
    if depthwise:
        weights, dw = (w.reshape(*shape.size, groups, each) for w in (weights, dw))
    if seed % 2:
        x, grad, out, dx = map(channels_first, (x, grad, out, dx))
        attrs = channels_first_attrs(attrs)
    version = "V2" * (rank == 3)
    assert_same(*run(op, x, weights, **attrs), out)
    assert_same(*run(f"{op}BackpropInput{version}", np.int32(x.shape), weights, grad, **attrs), dx)
    assert_same(*run(f"{op}BackpropFilter{version}", x, np.int32(weights.shape), grad, **attrs), dw)
    if not depthwise and not seed % 2:
        version = "V2" * (rank == 2)  # These take a tensor for its shape.
        assert_same(*run(f"{op}BackpropInput{version}", x, weights, grad, **attrs), dx)
        assert_same(*run(f"{op}BackpropFilter{version}", x, weights, grad, **attrs), dw)
        assert_same(*run("Conv", x[None], weights, batch_dims=2, groups=groups, **attrs), out[None])


@pytest.mark.parametrize("shape", [(2, 11, 12, 2), (1, 2, 70, 1), (9, 4, 4, 4)])
def test_convolution_is_right_when_done_in_blocks(shape, monkeypatch):
    monkeypatch.setattr(correlate, "BLOCK_ELEMENTS", 1)
    draw, attrs = Draw(0), {"strides": [1] * 4, "dilations": [1] * 4, "padding": "SAME"}
    x, weights, grad = (draw.array("float64", s) for s in (shape, (2, 3, shape[-1], 2), (*shape[:-1], 2)))
    out, _, dw = by_definition(x, weights, grad, attrs)
    assert_same(*run("Conv2D", x, weights, **attrs), out)
    assert_same(*run("Conv2DBackpropFilter", x, np.int32(weights.shape), grad, **attrs), dw)


def test_one_dimensional_convolution():
    x, weights = np.float32([1, 2, 3, 4]).reshape(1, 1, 4), np.float32([1, 10]).reshape(2, 1, 1)
    [out] = run("Conv", x, weights, strides=[1, 1, 1], padding="SAME", data_format="CHANNELS_FIRST")
    assert out.tolist() == [[[21, 32, 43, 4]]]


def test_frozen_batch_norm_gradient_with_channels_first():
    grad, x = np.float32([[1, 2], [3, 4]]).reshape(1, 2, 1, 2), np.float32([[3, 5], [0, 8]]).reshape(1, 2, 1, 2)
    scale, mean, variance = np.float32([[2, 8], [1, 4], [3, 15]])
    attrs = {"epsilon": 1.0, "is_training": False, "data_format": "NCHW"}
    dx, d_scale, d_offset, *_ = run("FusedBatchNormGradV2", grad, x, scale, mean, variance, **attrs)
    assert (dx.ravel().tolist(), d_scale.tolist(), d_offset.tolist()) == ([1, 2, 6, 8], [5, 1], [3, 7])


def test_global_batch_norm_and_its_gradient():
    x = np.float32([3, 9]).reshape(1, 1, 2, 1)
    mean, variance, beta, gamma = np.float32([[1], [3], [10], [4]])
    attrs = {"variance_epsilon": 1.0, "scale_after_normalization": True}
    [y] = run("BatchNormWithGlobalNormalization", x, mean, variance, beta, gamma, **attrs)
    assert y.ravel().tolist() == [14, 26]
    grad = np.float32([1, 2]).reshape(x.shape)
    gradients = run("BatchNormWithGlobalNormalizationGrad", x, mean, variance, gamma, grad, **attrs)
    assert [d.ravel().tolist() for d in gradients] == [[2, 4], [-6], [-4.5], [3], [9]]
    attrs["scale_after_normalization"] = False
    [y] = run("BatchNormWithGlobalNormalization", x, mean, variance, beta, gamma, **attrs)
    assert y.ravel().tolist() == [11, 14]
    gradients = run("BatchNormWithGlobalNormalizationGrad", x, mean, variance, gamma, grad, **attrs)
    assert [d.ravel().tolist() for d in gradients] == [[0.5, 1], [-1.5], [-1.125], [3], [0]]


def test_first_quantize_and_dequantize_takes_its_range_from_attributes():
    attrs = {"num_bits": 2, "signed_input": False, "range_given": True, "input_min": 0.0, "input_max": 6.0}
    [out] = run("QuantizeAndDequantize", np.float32([-1, 0.9, 3, 4.9, 7]), **attrs)
    assert out.tolist() == [0, 0, 4, 4, 6]


POOL = {"ksize": [1, 1, 2, 1], "strides": [1, 1, 2, 1], "padding": "VALID"}
ROWS = np.float32([[1, 2], [4, 3]]).reshape(2, 1, 2, 1)


def test_second_gradient_with_argmax():
    argmax = np.int64([1, 0]).reshape(2, 1, 1, 1)
    [out] = run("MaxPoolGradGradWithArgmax", ROWS, ROWS * 10, argmax, **POOL)
    assert out.ravel().tolist() == [20, 40]


@pytest.mark.parametrize("index", [-1, 2])
def test_argmax_outside_its_image_is_refused(index):
    argmax = np.int64([index, 0]).reshape(2, 1, 1, 1)
    with pytest.raises(InvalidArgumentError, match="outside its image"):
        run("MaxPoolGradWithArgmax", ROWS, argmax.astype(np.float32), argmax, **POOL)


@pytest.mark.parametrize(("op", "want"), [("MaxPool", [2, 2, 4, 4]), ("AvgPool", [1.5, 1.5, 3.5, 3.5])])
def test_a_window_far_larger_than_the_image_costs_no_more_than_the_image(op, want):
    [out] = run(op, ROWS, ksize=[1, 2**31 - 1, 2**31 - 1, 1], strides=[1] * 4, padding="SAME")
    assert out.ravel().tolist() == want


def test_sizes_that_a_model_chooses_are_bounded():
    huge = [1, 2**20, 2**20, 1]
    with pytest.raises(LimitError):
        run("ExtractImagePatches", ROWS, ksizes=huge, strides=[1] * 4, rates=[1] * 4, padding="SAME")
    with pytest.raises(LimitError):
        run("AvgPoolGrad", np.int32(huge), ROWS, **POOL)
    with pytest.raises(LimitError):
        run("Conv2D", ROWS, np.ones((2, 2, 1, 1), np.float32), strides=[1] * 4, dilations=huge, padding="SAME")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"strides": [2, 1, 1, 1]}, UnimplementedError, "strides must be 1 for the batch"),
        ({"ksize": [1, 0, 1, 1]}, InvalidArgumentError, "ksize must hold"),
        ({"padding": "FULL"}, InvalidArgumentError, "padding must be"),
        ({"padding": "EXPLICIT"}, InvalidArgumentError, "explicit_paddings"),
        ({"data_format": "NCHW_VECT_C"}, UnimplementedError, "NCHW_VECT_C"),
    ],
)
def test_bad_geometry_is_named(change, error, message):
    with pytest.raises(error, match=message):
        run("MaxPool", ROWS, **POOL | change)
