import numpy as np

from tests.opcases._windows import batch_size, exact, geometry
from tests.oracle.draw import FLOATS, REAL, sampler


def operands(draw, op, dtypes=FLOATS, grouped=False, dilated=True):
    """Input, filter, a gradient for the output, and attributes.

    The forms that TensorFlow's CPU kernels refuse are in tests/test_nn_kernels.py.
    """
    rank = 3 if "3D" in op else 2
    shape = geometry(draw, rank, "dilations" if dilated else None, explicit=rank == 2)
    dtype, batch, depth, outputs = draw.choice(dtypes), batch_size(draw), draw.int(1, 3), draw.int(1, 3)
    groups = draw.choice([1, 1, 2, 3]) if grouped else 1
    if op == "DepthwiseConv2dNativeBackpropFilter":  # For an empty batch, TensorFlow's result is uninitialized.
        batch = max(batch, 1)
    made = outputs * (depth if "Depthwise" in op else groups)
    if "Depthwise" in op:  # TensorFlow's kernels take only equal strides.
        while len(set(shape.attrs["strides"][1:3])) > 1:
            shape = geometry(draw, rank, explicit=True)
    x = exact(draw, dtype, (batch, *shape.input, depth * groups))
    weights = exact(draw, dtype, (*shape.size, depth, outputs * groups))
    return x, weights, exact(draw, dtype, (batch, *shape.output, made)), shape.attrs


@sampler("Conv2D", "Conv3D", "DepthwiseConv2dNative", recorded=16)
def forward(draw, case):
    dtypes = (*FLOATS, "int32") if case.op == "Conv2D" else FLOATS
    x, weights, _, attrs = operands(draw, case.op, dtypes, case.op == "Conv2D", dilated=case.op == "Conv2D")
    case.run(case.op, x, weights, **attrs)


@sampler("Conv2D", "DepthwiseConv2dNative", recorded=12)
def shapes_that_may_not_fit(draw, case):
    x = draw.array("float32", [draw.int(0, 4) if draw.flag(0.3) else 2 for _ in range(3 if draw.flag(0.1) else 4)])
    weights = draw.array("float32", [draw.int(1, 5) if draw.flag(0.3) else 2 for _ in range(4)])
    stride = draw.int(0, 3)
    case.run(case.op, x, weights, strides=[1, stride, stride, 1], padding=draw.choice(["SAME", "VALID"]))


@sampler(
    "Conv2DBackpropInput",
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNativeBackpropInput",
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
    recorded=10,
)
def backward(draw, case):
    x, weights, grad, attrs = operands(draw, case.op, dilated=False)
    if grad.size and draw.flag(0.05):
        grad = np.concatenate([grad, grad], axis=1)
    if "Filter" in case.op:
        case.run(case.op, x, np.int32(weights.shape), grad, **attrs)
    else:
        spatial_only = case.op == "Conv2DBackpropInput" and draw.flag(0.2)
        case.run(case.op, np.int32(x.shape[1:3] if spatial_only else x.shape), weights, grad, **attrs)


@sampler("Conv", recorded=12)
def generic(draw, case):
    rank, dtype = draw.int(2, 3), draw.choice(FLOATS)
    shape = geometry(draw, rank, "dilations" if rank == 2 else None, explicit=rank == 2)
    batch = draw.shape(0, 2, 2, empty=0)
    depth = draw.int(1, 2)
    x = exact(draw, dtype, (*batch, *shape.input, depth))
    weights = exact(draw, dtype, (*shape.size, depth, draw.int(1, 2)))
    case.run("Conv", x, weights, batch_dims=len(batch), **shape.attrs)


@sampler("FusedPadConv2D", "FusedResizeAndPadConv2D", recorded=12)
def fused_with_padding(draw, case):
    x, weights, _, attrs = operands(draw, case.op, FLOATS[:4], dilated=False)
    case.beyond_tensorflow = not x.size
    attrs = {"strides": attrs["strides"], "padding": attrs["padding"].replace("EXPLICIT", "SAME")}
    size, mode, resize = x.shape[1:3], draw.choice(["REFLECT", "SYMMETRIC"]), []
    if "Resize" in case.op:
        case.tolerance = 1e-5  # ResizeBilinear works in float32, even for float64 images.
        size = [draw.int(3, 8) for _ in size]
        resize, attrs["resize_align_corners"] = [np.int32(size)], draw.flag()
    margins = [[draw.int(0, min(2, length - (mode == "REFLECT"))) for _ in range(2)] for length in size]
    case.run(case.op, x, *resize, np.int32([[0, 0], *margins, [0, 0]]), weights, mode=mode, **attrs)


@sampler("Dilation2D", "Dilation2DBackpropInput", "Dilation2DBackpropFilter", recorded=12)
def dilation(draw, case):
    shape, dtype, batch, depth = geometry(draw, 2, "rates"), draw.choice(REAL), batch_size(draw), draw.int(1, 3)
    x = draw.array(dtype, (batch, *shape.input, depth), special=draw.choice([0, 0, 0.3]))
    grad = [exact(draw, dtype, (batch, *shape.output, depth))] * (case.op != "Dilation2D")
    case.run(case.op, x, draw.array(dtype, (*shape.size, depth + draw.flag(0.05))), *grad, **shape.attrs)


@sampler("ExtractImagePatches", "ExtractVolumePatches", recorded=12)
def patches(draw, case):
    flat = case.op == "ExtractImagePatches"
    shape = geometry(draw, 2, "rates") if flat else geometry(draw, 3)
    dtype = draw.choice((*REAL, "bool", "complex64") if flat else REAL)
    x = draw.array(dtype, (batch_size(draw), *shape.input, draw.int(1, 2)), special=0.1)
    case.run(case.op, x, ksizes=shape.ksize, **shape.attrs)
