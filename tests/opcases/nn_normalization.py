import numpy as np

from tests.opcases._windows import exact
from tests.oracle.draw import FLOATS, NUMERIC, sampler


@sampler("BiasAdd", "BiasAddV1", "BiasAddGrad", recorded=12)
def bias(draw, case):
    dtype, shape = draw.choice(NUMERIC), draw.shape(1 if draw.flag(0.1) else 2, 5, 3)
    attrs = {} if case.op == "BiasAddV1" else {"data_format": draw.choice(["NHWC", "NCHW"])}
    if case.op == "BiasAddGrad":
        case.run(case.op, exact(draw, dtype, shape), **attrs)
        return
    channels = shape[min(1, len(shape) - 1) if "NCHW" in attrs.values() else -1] + draw.flag(0.05)
    case.run(case.op, draw.array(dtype, shape, special=0.1), draw.array(dtype, (channels,), special=0.1), **attrs)


@sampler(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    "FusedBatchNormGradV3",
    recorded=12,
)
def fused_batch_norm(draw, case):
    dtype = draw.choice(("float32", "float32", "float16", "bfloat16")) if "V" in case.op else "float32"
    data_format = draw.choice(["NHWC", "NHWC", "NCHW", *["NDHWC", "NCDHW"] * ("V3" in case.op)])
    rank = len(data_format)  # TensorFlow's gradient loses a dimension of an empty 5-D tensor.
    x = draw.array(dtype, draw.shape(rank, rank, 3, empty=0.08 * (rank == 4)))
    channels = (x.shape[data_format.index("C")],)
    scale, offset, mean = (draw.array("float32", channels) for _ in range(3))
    variance = draw.array("float32", channels, 0.1, 3)
    attrs = {"epsilon": draw.choice([1e-3, 0.1]), "data_format": data_format, "is_training": draw.flag(0.6)}
    case.tolerance = 2e-4
    if "Grad" in case.op:
        case.beyond_tensorflow = not attrs["is_training"] and data_format[1] == "C"
        reserve = [np.float32(0)] * ("V3" in case.op)
        case.run(case.op, draw.array(dtype, x.shape), x, scale, mean, variance, *reserve, **attrs)
        return
    if draw.flag(0.2):
        mean = variance = np.float32([])
    out = case.run(case.op, x, scale, offset, mean, variance, exponential_avg_factor=draw.choice([1.0, 0.1]), **attrs)
    # TensorFlow leaves these uninitialized.
    case.unchecked += [out[5]] if attrs["is_training"] and x.size else [out[3], out[4], out[5]]


@sampler("LRN", "LRNGrad", recorded=12)
def local_response(draw, case):
    x = draw.array(draw.choice(FLOATS), (*draw.shape(3, 3, 2), draw.int(1, 8)), -2, 2)
    attrs = {
        "depth_radius": draw.int(0, 5),
        "bias": draw.float(1, 2),
        "alpha": draw.float(0, 1),
        "beta": draw.choice([0.5, 0.75, 1.0]),
    }
    out = case.run("LRN", x, **attrs)
    if case.op == "LRNGrad":
        case.run(case.op, draw.array(x.dtype, x.shape, -1, 1), x, out, **attrs)
