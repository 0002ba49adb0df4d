import numpy as np

from tests.opcases._windows import batch_size, exact, geometry
from tests.oracle.draw import FLOATS, REAL, sampler


def pooled(draw, op, dtypes, special=0.0):
    """An input that often has ties, the output's shape, and attributes."""
    shape = geometry(draw, 3 if "3D" in op else 2, explicit=op in ("MaxPool", "MaxPoolGrad"))
    dtype, batch, depth = draw.choice(dtypes), batch_size(draw), draw.int(1, 3)
    if "Argmax" in op or op == "MaxPool3DGradGrad":
        batch = max(batch, 1)  # TensorFlow refuses an empty batch.
    x = draw.array(dtype, (batch, *shape.input, depth), special=special * draw.flag(0.3))
    if "3D" in op:  # What Eigen's 3-D maximum makes of a NaN depends on its place in a vector register.
        x[np.isnan(x)] = -np.inf
    if special and dtype in FLOATS and draw.flag(0.1):
        x[draw.rng.random(x.shape) < 0.8] = -np.inf
    if draw.flag(0.3):
        x = np.floor(x.astype("float64")).astype(dtype) if dtype in FLOATS else x
    return x, (batch, *shape.output, depth), {"ksize": shape.ksize, **shape.attrs}


def run(case, op, *inputs, **attrs):
    """The V2 ops take the window as inputs."""
    window = [np.int32(attrs.pop(name)) for name in ("ksize", "strides") if op.endswith("V2")]
    return case.run(op, *inputs, *window, **attrs)


@sampler("MaxPool", "MaxPoolV2", "MaxPool3D", recorded=16)
def maximum(draw, case):
    x, _, attrs = pooled(draw, case.op, FLOATS if "3D" in case.op else REAL, special=0.4)
    run(case, case.op, x, **attrs)


@sampler("MaxPool", "MaxPoolV2")
def across_channels(draw, case):
    size = draw.int(2, 3)
    x = draw.array(draw.choice(REAL), (*draw.shape(3, 3, 3), size * draw.int(1, 3) + draw.flag(0.1)))
    run(case, case.op, x, ksize=[1, 1, 1, size], strides=[1, 1, 1, size], padding=draw.choice(["SAME", "VALID"]))


@sampler("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D")
def windows_that_may_not_fit(draw, case):
    rank = 3 if "3D" in case.op else 2
    x = draw.array("float32", draw.shape(rank + 2, rank + 2, 5 - rank))
    ksize, strides = ([1, *(draw.int(1, top) for _ in range(rank)), 1] for top in (draw.choice([4, 40]), 3))
    case.run(case.op, x, ksize=ksize, strides=strides, padding=draw.choice(["SAME", "VALID"]))


@sampler("AvgPool", "AvgPool3D", "AvgPoolGrad", "AvgPool3DGrad", recorded=12)
def average(draw, case):
    x, shape, attrs = pooled(draw, case.op, FLOATS)
    if case.op.endswith("Grad"):
        case.run(case.op, np.int32(x.shape), exact(draw, x.dtype.name, shape), **attrs)
    else:
        case.run(case.op, exact(draw, x.dtype.name, x.shape), **attrs)


@sampler(
    "MaxPoolGrad",
    "MaxPoolGradV2",
    "MaxPool3DGrad",
    "MaxPoolGradGrad",
    "MaxPoolGradGradV2",
    "MaxPool3DGradGrad",
    recorded=12,
)
def maximum_gradient(draw, case):
    x, shape, attrs = pooled(draw, case.op, (*FLOATS, *["int32"] * ("3D" not in case.op)), special=0.2)
    out = case.run("MaxPool3D" if "3D" in case.op else "MaxPool", x, **attrs)
    run(case, case.op, x, out, exact(draw, x.dtype.name, x.shape if "GradGrad" in case.op else shape), **attrs)


@sampler("MaxPoolWithArgmax", "MaxPoolGradWithArgmax", recorded=12)
def with_argmax(draw, case):
    x, shape, attrs = pooled(draw, case.op, REAL, special=0.4)
    attrs["include_batch_in_index"] = draw.flag()
    index = draw.choice(["int32", "int64"]) if case.op == "MaxPoolWithArgmax" else "int64"
    out = case.run("MaxPoolWithArgmax", x, Targmax=index, **attrs)
    if case.op != "MaxPoolWithArgmax":
        case.run(case.op, x, exact(draw, x.dtype.name, shape), out[1], **attrs)
