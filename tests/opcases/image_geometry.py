import numpy as np

from tests.oracle.draw import sampler

PIXELS = ("float32",) * 5 + ("uint8", "uint8", "float64", "float16", "bfloat16", "int8", "int16", "int32", "int64")
GRADIENTS = ("float32", "float32", "float64", "float16", "bfloat16")
FILTERS = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")


def sizes(draw):
    """Now and then one side is long enough for several bands."""
    return draw.choice([(draw.int(1, 7), draw.int(1, 7))] * 2 + [(draw.int(17, 40), 2), (3, draw.int(17, 40))])


def image_shape(draw):
    return (draw.choice([1, 1, 1, 2, 2, 2, 2, 0]), *sizes(draw), draw.int(1, 4))


def new_size(draw):
    return np.array((0, 2) if draw.flag(0.03) else sizes(draw), np.int32)


def alignment(draw):
    corners, centres = draw.choice([(False, False), (True, False), (False, True)] * 8 + [(True, True)])
    return {"align_corners": corners, "half_pixel_centers": centres}


def placement(draw):
    scale = np.float32([draw.choice([0.5, 1, 2, draw.float(0.2, 3)]) for _ in range(2)])
    translation = draw.array("float32", [2], -2, 2) * draw.flag()
    return (scale, translation), {"kernel_type": draw.choice(FILTERS), "antialias": draw.flag()}


@sampler("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor", "ResizeArea", recorded=12)
def resizes(draw, case):
    dtype = draw.choice(PIXELS)
    images = draw.array(dtype, image_shape(draw), special=0.03 * ("float" in dtype and draw.flag(0.2)))
    attrs = {"align_corners": draw.flag(0.3)} if case.op == "ResizeArea" else alignment(draw)
    case.run(case.op, images, new_size(draw), **attrs)


@sampler("ResizeBilinearGrad", "ResizeBicubicGrad")
def resize_gradients(draw, case):
    batch, *_, channels = shape = image_shape(draw)
    grads = draw.array("float32", (batch, *sizes(draw), channels), special=0.03 * draw.flag(0.2))
    case.tolerance = 2e-5  # The terms are float32, even where the sum is float64.
    case.run(case.op, grads, draw.array(draw.choice(GRADIENTS), shape), **alignment(draw))


@sampler("ResizeNearestNeighborGrad")
def nearest_gradient(draw, case):
    dtype = draw.choice((*GRADIENTS, "int32", "uint8"))
    # TensorFlow rounds a 16-bit sum at every term; whole numbers keep it exact.
    grads = draw.array("int8", image_shape(draw), 0, 2).astype(dtype)
    attrs = alignment(draw)
    attrs["align_corners"] &= not attrs["half_pixel_centers"]  # TensorFlow forgets to refuse both here.
    case.run(case.op, grads, new_size(draw), **attrs)


@sampler("ScaleAndTranslate", recorded=20)
def scales(draw, case):
    inputs, attrs = placement(draw)
    case.run(case.op, draw.array(draw.choice(PIXELS), image_shape(draw)), new_size(draw), *inputs, **attrs)


@sampler("ScaleAndTranslateGrad")
def scale_gradient(draw, case):
    batch, *_, channels = shape = image_shape(draw)
    inputs, attrs = placement(draw)
    grads = draw.array("float32", (batch, *sizes(draw), channels))
    case.run(case.op, grads, draw.array("float32", shape), *inputs, **attrs)


@sampler("CropAndResize", "CropAndResizeGradImage", "CropAndResizeGradBoxes", recorded=12)
def crops(draw, case):
    shape = (draw.int(1, 3), draw.int(1, 8), draw.int(1, 8), draw.int(1, 3))
    count, size = draw.int(0, 5), (draw.int(1, 5), draw.int(1, 5))
    boxes = draw.array("float32", (count, 4), -0.2, 1.2)
    if draw.flag(0.3):
        boxes = np.round(boxes * 2) / 2
    owners = draw.array("int32", [count], 0, shape[0] - draw.flag(0.95))
    image, grads = draw.array(draw.choice(PIXELS), shape), draw.array("float32", (count, *size, shape[3]))
    method = draw.choice(["bilinear", "bilinear", "nearest"])
    if case.op == "CropAndResize":
        case.run(case.op, image, boxes, owners, np.int32(size), method=method, extrapolation_value=draw.float())
    elif case.op == "CropAndResizeGradImage":
        case.tolerance = 2e-5
        case.run(case.op, grads, boxes, owners, np.int32(shape), method=method, T=draw.choice(GRADIENTS[:4]))
    else:
        case.tolerance = 2e-4
        case.run(case.op, grads, image, boxes, owners)


@sampler("CropAndResize", recorded=1)
def crops_in_several_parts(draw, case):
    image, boxes = draw.array("uint8", (1, 2, 2, 1), 0, 1).repeat(64, 3), draw.array("float32", (12, 4), 0, 1)
    case.run(case.op, image, boxes, np.zeros(12, np.int32), np.int32([8, 8]))


@sampler("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", recorded=16)
def transforms(draw, case):
    images = draw.array(draw.choice((*GRADIENTS, "uint8", "int32", "int64")), image_shape(draw), 0, 100)
    matrices = draw.array("float32", (draw.choice([1, len(images)]), 8), -3, 3)
    if draw.flag(0.3):
        matrices = np.round(matrices * 2) / 2
    matrices[:, 6:] *= draw.choice([0, 0, 0.125, 1])
    fill = [np.float32(draw.float(0, 9))] if case.op.endswith("V3") else []
    attrs = {
        "interpolation": draw.choice(["NEAREST", "BILINEAR"]),
        "fill_mode": draw.choice(["CONSTANT", "REFLECT", "WRAP", "NEAREST"]),
    }
    case.run(case.op, images, matrices, new_size(draw), *fill, **attrs)
