import numpy as np

from tests.oracle.draw import ANY, FLOATS, INDEX, sampler

KEYED = ("V2", "V3", "StatelessShuffle")


def seeds(draw):
    return {"seed": draw.choice([draw.int(1, 99), -draw.int(1, 2**62)]), "seed2": draw.int(-5, 2**40) * draw.flag(0.8)}


def seed_tensor(draw):
    return draw.array(draw.choice(INDEX), [2 + draw.flag(0.03)], -1000, 1000, special=0.2)


def source(draw, op):
    """The inputs and attributes that seed an op."""
    if not op.startswith("Stateless"):
        return [], seeds(draw)
    if op == "StatelessRandomGammaV2" or not op.endswith(KEYED):
        return [seed_tensor(draw)], {}
    key, counter = (draw.array("uint64", [size], 0, 2**64, special=0.3) for size in (1, 2))
    return [key, counter, np.int32(draw.choice([1, 3] * 10 + [2]))], {}


def shape(draw, inner=()):
    return np.array([*([draw.int(520, 600)] if draw.flag(0.06) else draw.shape(0, 3)), *inner], draw.choice(INDEX))


@sampler("RandomUniform", "RandomStandardNormal", "TruncatedNormal", recorded=10)
@sampler("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal")
@sampler("StatelessRandomUniformV2", "StatelessRandomNormalV2", "StatelessTruncatedNormalV2")
@sampler("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2")
def fills(draw, case):
    inputs, attrs = source(draw, case.op)
    dtype = draw.choice((*INDEX, "uint32", "uint64") if "Int" in case.op else FLOATS)
    case.run(case.op, shape(draw), *inputs, dtype=dtype, **attrs)


@sampler("RandomUniformInt", "StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def integers(draw, case):
    inputs, attrs = source(draw, case.op)
    low, high = np.sort(draw.array(draw.choice(INDEX), [2], -50, 50, special=0.3))
    case.run(case.op, shape(draw), *inputs, low, high, **attrs)


@sampler("Multinomial", "StatelessMultinomial")
def categories(draw, case):
    inputs, attrs = source(draw, case.op)
    # With many samples TensorFlow splits the rows between threads, and its result depends on their number.
    rows, classes, samples = (1, 50, 50) if draw.flag(0.15) else (draw.int(0, 3), draw.int(1, 6), draw.int(0, 7))
    logits = draw.array(draw.choice(FLOATS), (rows, classes), special=0.2 * draw.flag(0.3))
    case.run(case.op, logits, np.int32(samples), *inputs, output_dtype=draw.choice(INDEX), **attrs)


@sampler("RandomShuffle", "StatelessShuffle")
def shuffles(draw, case):
    inputs, attrs = source(draw, case.op)
    case.run(case.op, draw.array(draw.choice(ANY), draw.shape(0, 2, 12)), *inputs, **attrs)


@sampler("RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3")
def gammas(draw, case):
    inputs, attrs = source(draw, case.op)
    alpha = draw.array(draw.choice(FLOATS), draw.shape(0, 2, 3), 0.05, draw.choice([2, 20]))
    alpha[draw.rng.random(alpha.shape) < 0.2] = 1
    case.run(case.op, shape(draw, alpha.shape if inputs else ()), *inputs, alpha, **attrs)


@sampler("RandomPoissonV2", "StatelessRandomPoisson", recorded=12)
def poissons(draw, case):
    inputs, attrs = source(draw, case.op)
    dtypes = ("float32", "float32", "float64", "float16", *INDEX)
    rate = draw.array(draw.choice(dtypes), draw.shape(0, 2, 3), 0, draw.choice([5, 30, 1000]))
    if rate.dtype.kind == "f":
        rate[draw.rng.random(rate.shape) < 0.05] = np.inf
    case.run(case.op, shape(draw, rate.shape if inputs else ()), *inputs, rate, dtype=draw.choice(dtypes), **attrs)


@sampler("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg", recorded=4)
def keys(draw, case):
    case.run(case.op, seed_tensor(draw))


@sampler("StatelessRandomGetAlg", recorded=1)
def algorithm(draw, case):
    case.run(case.op)


@sampler("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", "StatelessSampleDistortedBoundingBox")
def crops(draw, case):
    inputs, attrs = source(draw, case.op)
    size = draw.array(draw.choice((*INDEX, "uint8", "int16")), [3], 1, draw.choice([8, 250, 2000]))
    boxes = np.sort(draw.array("float32", (1, draw.int(0, 3), 2, 2), 0, 1), 2).reshape(1, -1, 4)
    if case.op == "SampleDistortedBoundingBox":
        attrs["min_object_covered"] = draw.float()
    else:
        inputs.insert(0, np.float32(draw.float(-0.05, 1)))
    if draw.flag():
        attrs["aspect_ratio_range"] = [draw.float(0.2, 1), draw.float(1, 3)]
        attrs["area_range"] = [draw.float(0.01, 0.6), draw.float(0.5, 1.02)]
    attrs |= {"max_attempts": draw.choice([1, 10, 100]), "use_image_if_no_bounding_boxes": draw.flag(0.8)}
    case.run(case.op, size, boxes, *inputs, **attrs)
