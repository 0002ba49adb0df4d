import numpy as np

from tests.opcases._windows import batch_size, geometry
from tests.oracle.draw import sampler

QUANTIZED = ("quint8", "quint8", "qint8", "quint16", "qint16", "qint32")


def levels(draw, dtype, shape):
    return draw.array(dtype[1:], shape, -(2**31), 2**31, special=0.1)


def bounds(draw, shape=()):
    """A range, most often around zero, and now and then with round ends."""
    low = draw.array("float32", shape, -8, 1)
    high = low + draw.array("float32", shape, 0.5, 14)
    return (np.floor(low), np.ceil(high)) if draw.flag(0.4) else (low, high)


def floats(draw, shape, dtype="float32"):
    """Often on a coarse grid, so that some fall halfway between levels."""
    x = draw.array(dtype, shape, -9, 9)
    return np.round(x * 2).astype(dtype) / np.dtype(dtype).type(2) if draw.flag(0.4) else x


def sliced(draw):
    """A shape, an axis attribute, and the shape of the ranges."""
    shape = draw.shape(0, 3, 5)
    axis = draw.int(0, len(shape) - 1) if shape and 0 not in shape and draw.flag(0.4) else -1
    return shape, axis, shape[axis : axis + 1] if axis >= 0 else ()


@sampler("QuantizeV2", "Dequantize", recorded=30)
def converts(draw, case):
    shape, axis, ranges = sliced(draw)
    dtype, mode = draw.choice(QUANTIZED), draw.choice(["MIN_COMBINED", "MIN_FIRST", "SCALED"])
    attrs = {"T": dtype, "mode": mode, "axis": axis, "narrow_range": draw.flag(0.3)}
    low, high = bounds(draw, ranges)
    if case.op == "Dequantize":
        out = "bfloat16" if mode == "MIN_COMBINED" and draw.flag(0.2) else "float32"
        x = levels(draw, dtype, shape)
        if dtype == "qint32":  # TensorFlow's cast of the top levels overflows.
            x = np.minimum(x, np.int32(2**31 - 128))
        case.run(case.op, x, low, high, dtype=out, **attrs)
        return
    if draw.flag(0.3):
        attrs["round_mode"] = "HALF_TO_EVEN" if mode == "SCALED" or draw.flag(0.2) else "HALF_AWAY_FROM_ZERO"
    if draw.flag(0.2):
        high, attrs["ensure_minimum_range"] = low, draw.float(0.01, 2)
    if mode == "SCALED" and np.min(high) <= 0:  # An unsigned narrow range would then rest on subnormal numbers.
        attrs["narrow_range"] = False
    x = floats(draw, shape)
    if dtype == "qint32":  # At the top of the range TensorFlow's cast overflows, where we saturate.
        x = np.asarray(np.minimum(x, np.float32(0.9) * np.min(high) - np.float32(0.01)), np.float32)
    case.run(case.op, x, low, high, **attrs)


@sampler("Requantize", "RequantizationRange", "QuantizeDownAndShrinkRange")
def narrows(draw, case):
    requested = bounds(draw) if case.op == "Requantize" else ()
    attrs = {} if case.op == "RequantizationRange" else {"out_type": "quint8"}
    x = levels(draw, "qint32", draw.shape(empty=0)) >> draw.choice([0, 2, 8])
    case.run(case.op, np.asarray(x, np.int32), *bounds(draw), *requested, Tinput="qint32", **attrs)


@sampler(
    *(f"FakeQuantWithMinMax{kind}{tail}" for kind in ("Args", "Vars", "VarsPerChannel") for tail in ("", "Gradient")),
    recorded=12,
)
def fake_quant(draw, case):
    per_channel = "PerChannel" in case.op
    shape = draw.shape(per_channel, 4, 4, empty=0 if per_channel else 0.08)
    low, high = bounds(draw, shape[-1:] if per_channel else ())
    if draw.flag(0.2):
        is_set = draw.array("bool", np.shape(low))
        low, high = low * is_set, high * is_set
    inputs = [floats(draw, shape) for _ in range(1 + ("Gradient" in case.op))]
    attrs = {"num_bits": draw.choice([8, 8, 4, draw.int(1, 17)]), "narrow_range": draw.flag()}
    if "Args" in case.op:
        case.run(case.op, *inputs, min=float(low), max=float(high), **attrs)
    else:
        case.run(case.op, *inputs, low, high, **attrs)


@sampler(*(f"QuantizeAndDequantize{version}" for version in ("V2", "V3", "V4", "V4Grad")), recorded=12)
def round_trip(draw, case):
    shape, axis, ranges = sliced(draw)
    dtype = draw.choice(["float32", "float32", "float64"])
    inputs = [floats(draw, shape, dtype), *(bound.astype(dtype) for bound in bounds(draw, ranges))]
    if "Grad" in case.op:
        case.run(case.op, floats(draw, shape, dtype), *inputs, axis=axis)
        return
    attrs = {"signed_input": draw.flag(0.7), "range_given": draw.flag(), "narrow_range": draw.flag(), "axis": axis}
    # TensorFlow's checks refuse a scalar in V3, and given ranges along an axis in the others.
    case.beyond_tensorflow = not shape if "V3" in case.op else axis >= 0 and attrs["range_given"]
    bits = draw.choice([8, 8, draw.int(0, 16)])
    attrs["narrow_range"] &= bits > 1  # With one bit, it would leave no level but zero.
    if "V3" in case.op:
        case.run(case.op, *inputs, np.int32(bits), **attrs)
    else:
        case.run(case.op, *inputs, num_bits=bits, round_mode=draw.choice(["HALF_TO_EVEN", "HALF_UP"]), **attrs)


@sampler("QuantizedAdd", "QuantizedMul", recorded=12)
def elementwise(draw, case):
    # TensorFlow repeats the smaller operand along the larger, which is broadcasting only if its shape is a suffix.
    shape = draw.shape(empty=0)
    shapes = [shape, shape[draw.int(0, len(shape)) :]][:: draw.choice([1, -1])]
    x, y = (levels(draw, "quint8", shape) for shape in shapes)
    case.run(case.op, x, y, *bounds(draw), *bounds(draw), T1="quint8", T2="quint8")


@sampler("QuantizedBiasAdd")
def bias(draw, case):
    shape, dtype = draw.shape(2, 4, empty=0), draw.choice(["quint8", "qint8"])
    x, y = levels(draw, dtype, shape), levels(draw, dtype, shape[-1:])
    case.run(case.op, x, y, *bounds(draw), *bounds(draw), T1=dtype, T2=dtype, out_type="qint32")


@sampler("QuantizedMatMul")
def matmul(draw, case):
    rows, inner, columns = draw.shape(3, 3, 6, empty=0)
    a, b = levels(draw, "quint8", (rows, inner)), levels(draw, "quint8", (inner, columns))
    flips = {"transpose_a": draw.flag(), "transpose_b": draw.flag()}
    a, b = (x.T if flip else x for x, flip in zip((a, b), flips.values()))
    case.run(case.op, a, b, *bounds(draw), *bounds(draw), T1="quint8", T2="quint8", **flips)


@sampler("QuantizedConv2D")
def convolution(draw, case):
    shape, depth = geometry(draw, 2), draw.int(1, 3)
    x = levels(draw, "quint8", (draw.int(1, 2), *shape.input, depth))
    weights = levels(draw, "quint8", (*shape.size, depth, draw.int(1, 3)))
    attrs = shape.attrs | {"strides": [1, *shape.attrs["strides"][1:2] * 2, 1]}
    low, high = bounds(draw)  # TensorFlow pads with the level of zero, which wraps around if it is above the range.
    case.run(
        case.op,
        x,
        weights,
        low,
        np.maximum(high, np.float32(0)),
        *bounds(draw),
        Tinput="quint8",
        Tfilter="quint8",
        **attrs,
    )


@sampler("QuantizedBatchNormWithGlobalNormalization")
def batch_norm(draw, case):
    x = levels(draw, "quint8", draw.shape(4, 4, 3, empty=0))
    case.beyond_tensorflow = x.shape[-1] == 1
    ranges = [bounds(draw), np.float32([0.25, 4]), bounds(draw), bounds(draw)]
    vectors = [item for pair in ranges for item in (levels(draw, "quint8", x.shape[-1:]), *pair)]
    attrs = {"variance_epsilon": 1e-3, "scale_after_normalization": draw.flag()}
    case.run(case.op, x, *bounds(draw), *vectors, Tinput="quint8", out_type="qint32", **attrs)


@sampler("QuantizedRelu", "QuantizedRelu6")
def relu(draw, case):
    dtype = draw.choice(["quint8", "quint8", "qint32"])
    case.run(case.op, levels(draw, dtype, draw.shape()), *bounds(draw), Tinput=dtype, out_type=dtype)


@sampler("QuantizedReshape")
def reshape(draw, case):
    dtype, shape = draw.choice(["quint8", "qint32"]), draw.shape()
    target = draw.choice([shape[::-1], (-1,), (2, -1)])
    case.run(case.op, levels(draw, dtype, shape), np.int32(target), *bounds(draw), T=dtype)


@sampler("QuantizedConcat", recorded=12)
def concat(draw, case):
    dtype, shape = draw.choice(["quint8", "quint8", "qint32"]), draw.shape(1, 3)
    axis, count, shared = draw.int(0, len(shape) - 1), draw.int(2, 3), bounds(draw)
    # After an empty input, TensorFlow gives each of the others the range of the one before.
    values = [levels(draw, dtype, (*shape[:axis], draw.int(1, 3), *shape[axis + 1 :])) for _ in range(count)]
    lows, highs = zip(*(shared if draw.flag() else bounds(draw) for _ in values))
    case.run(case.op, np.int32(axis), values, list(lows), list(highs), T=dtype)


@sampler("QuantizedMaxPool", "QuantizedAvgPool")
def pool(draw, case):
    shape, dtype = geometry(draw, 2), draw.choice(["quint8", "quint8", "qint8"])
    x = levels(draw, dtype, (batch_size(draw), *shape.input, draw.int(1, 3)))
    case.run(case.op, x, *bounds(draw), T=dtype, ksize=shape.ksize, **shape.attrs)


@sampler("QuantizedInstanceNorm")
def instance_norm(draw, case):
    attrs = {"variance_epsilon": draw.choice([1e-5, 0.1]), "min_separation": draw.choice([1e-3, 5.0])}
    if draw.flag(0.4):
        attrs |= {"output_range_given": True, "given_y_min": draw.float(-3, 0), "given_y_max": draw.float(0, 3)}
    case.run(case.op, levels(draw, "quint8", draw.shape(4, 4, empty=0)), *bounds(draw), T="quint8", **attrs)


@sampler("QuantizedResizeBilinear", recorded=12)
def resize(draw, case):
    dtype, shape = draw.choice(["quint8", "quint8", "qint32", "float32"]), draw.shape(4, 4, empty=0)
    x = draw.array(dtype, shape) if dtype == "float32" else levels(draw, dtype, shape)
    attrs = draw.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    case.run(case.op, x, np.int32([draw.int(1, 9), draw.int(1, 9)]), *bounds(draw), T=dtype, **attrs)
