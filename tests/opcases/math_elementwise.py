import numpy as np

from tests.oracle.draw import ANY, COMPLEX, FLOATS, INDEX, INTS, NUMERIC, REAL, sampler

INEXACT = (*FLOATS, *COMPLEX)
WIDE = ("float32", "float32", "float64")
SIGNED = (*INDEX, "int8", "int16")

UNARY = {
    "Abs Relu Relu6": (*FLOATS, *SIGNED),
    "Neg Sign Square": (*INEXACT, *SIGNED),
    # TensorFlow's Round kernel turns every integer into 0, a bug that tf.round avoids by not calling it.
    "Round Floor Ceil Rint IsFinite IsInf IsNan Erf Erfc Elu Selu Softplus Softsign L2Loss": FLOATS,
    "Reciprocal Inv Sqrt Rsqrt Exp Expm1 Log Log1p Sigmoid Sin Cos Tan Sinh Cosh Tanh Asinh Acosh Atanh": INEXACT,
    "Asin Acos Atan": FLOATS,
    "Invert PopulationCount": INTS,
    "LogicalNot": ("bool",),
    "Real Imag Angle ComplexAbs Conj": COMPLEX,
}
BINARY = {
    "Add": (*NUMERIC, "string", "string", "string"),
    "AddV2 Sub Mul Div TruncateDiv": NUMERIC,
    "RealDiv DivNoNan MulNoNan Xdivy Xlogy Xlog1py": INEXACT,
    "FloorDiv FloorMod Maximum Minimum Less LessEqual Greater GreaterEqual": REAL,
    "Mod TruncateMod": (*WIDE, *INDEX),
    "SquaredDifference": (*INEXACT, *INDEX),
    "Atan2": FLOATS,
    "NextAfter": WIDE,
    "LogicalAnd LogicalOr": ("bool",),
    "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift": INTS,
}
GRADIENTS = {
    "ReluGrad Relu6Grad": (*FLOATS, *INDEX),
    "EluGrad SeluGrad SoftplusGrad SoftsignGrad": FLOATS,
    "SigmoidGrad TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad": INEXACT,
}
DTYPES = {op: dtypes for ops, dtypes in (UNARY | BINARY | GRADIENTS).items() for op in ops.split()}


def names(table):
    return " ".join(table).split()


def values(draw, dtype, shape, low=-8, high=8):
    # What complex infinities and NaN give depends on the vector instructions that TensorFlow was built with.
    special = 0.25 if dtype not in COMPLEX and draw.flag(0.4) else 0
    return draw.array(dtype, shape, low, high, special)


def shapes(draw, count):
    """Shapes that broadcast together, but for a few."""
    shape = draw.shape()
    return [draw.shape(1, 2) if draw.flag(0.04) else draw.broadcastable(shape) for _ in range(count)]


def same_shapes(draw, count):
    shape = draw.shape()
    return [shape] * (count - 1) + [(*shape, 2) if draw.flag(0.06) and all(shape) else shape]


@sampler(*names(UNARY), recorded=6)
def unary(draw, case):
    dtype = draw.choice(DTYPES[case.op])
    attrs = {}
    if case.op in ("Real", "Imag", "Angle", "ComplexAbs"):
        attrs["Tout"] = "float32" if dtype == "complex64" else "float64"
    reach = draw.choice((1, 8))
    case.run(case.op, values(draw, dtype, draw.shape(), -reach, reach), **attrs)


@sampler("Round", "Rint", recorded=2)
def ties(draw, case):
    case.run(case.op, (draw.array("int32", (9,), -9, 9) / 2).astype(draw.choice(FLOATS)))


@sampler(*names(BINARY))
def binary(draw, case):
    dtype = draw.choice(DTYPES[case.op])
    x, y = (values(draw, dtype, shape) for shape in shapes(draw, 2))
    if dtype in INTS and ("Div" in case.op or "Mod" in case.op):
        # The lowest integer over -1 is undefined in C++.
        y[(y == -1) | ((y == 0) & draw.flag(0.9))] = 3
    if "NoNan" in case.op or case.op.startswith("X"):
        for operand in (x,) if case.op == "Xdivy" and dtype in COMPLEX else (x, y):
            operand[draw.rng.random(operand.shape) < 0.2] = 0
    case.run(case.op, x, y)


@sampler("Pow", recorded=16)
def power(draw, case):
    dtype = draw.choice((*INEXACT, *SIGNED))
    first, second = shapes(draw, 2)
    exponent = (
        draw.array(dtype, second, -1 * draw.flag(0.1), 9) if dtype in INTS else values(draw, dtype, second, -3, 3)
    )
    if draw.flag(0.4):
        exponent = np.array(draw.choice((2, 3, 0.5, 0, 1))).astype(dtype)
    case.run("Pow", values(draw, dtype, first), exponent)


@sampler("Equal", "NotEqual", recorded=12)
def equality(draw, case):
    dtype = draw.choice(ANY)
    x, y = (values(draw, dtype, shape, 0, 2) for shape in shapes(draw, 2))
    if draw.flag(0.3):
        y = np.resize(x, y.shape) if draw.flag() and x.size else values(draw, dtype, (5,))
    case.run(case.op, x, y, incompatible_shape_error=draw.flag())


@sampler("ApproximateEqual")
def approximate_equality(draw, case):
    dtype = draw.choice(WIDE)
    x, y = (values(draw, dtype, shape, 0, 2) for shape in same_shapes(draw, 2))
    case.run(case.op, x, y, tolerance=draw.choice((1e-5, 0.5, 1.0)))


@sampler(*names(GRADIENTS), recorded=6)
def gradient(draw, case):
    dtype = draw.choice(DTYPES[case.op])
    case.run(case.op, *(values(draw, dtype, shape) for shape in same_shapes(draw, 2)))


@sampler("LeakyRelu", "LeakyReluGrad")
def leaky(draw, case):
    dtype = draw.choice(FLOATS)
    inputs = [values(draw, dtype, shape) for shape in same_shapes(draw, 1 + case.op.endswith("Grad"))]
    case.run(case.op, *inputs, alpha=draw.choice((0.2, 0.01, 0.0, 1.5, -0.5)))


@sampler("SelectV2", recorded=12)
def select_broadcasting(draw, case):
    dtype = draw.choice(ANY)
    condition, first, second = shapes(draw, 3)
    case.run(case.op, draw.array("bool", condition), values(draw, dtype, first), values(draw, dtype, second))


@sampler("Select", recorded=16)
def select(draw, case):
    dtype = draw.choice(ANY)
    shape = draw.shape()
    condition = draw.choice((shape, shape, shape[:1], shape[:1], (), shape[1:]))
    case.run(case.op, draw.array("bool", condition), values(draw, dtype, shape), values(draw, dtype, shape))


@sampler("ClipByValue", recorded=12)
def clip(draw, case):
    dtype = draw.choice(REAL)
    shape = draw.shape()
    low, high = (draw.choice((shape, shape, (), (), (), shape[1:])) for _ in range(2))
    case.run(case.op, values(draw, dtype, shape), draw.array(dtype, low, -5, 2), draw.array(dtype, high, 0, 5))


@sampler("AddN")
def add_n(draw, case):
    dtype = draw.choice(NUMERIC)
    terms = [values(draw, dtype, shape, -2, 2) for shape in same_shapes(draw, draw.int(1, 5))]
    case.run(case.op, terms)


@sampler("CheckNumerics", "CheckNumericsV2")
def check_numerics(draw, case):
    case.run(case.op, values(draw, draw.choice(FLOATS), draw.shape()), message="checked")


@sampler("Complex")
def make_complex(draw, case):
    dtype, out = draw.choice((("float32", "complex64"), ("float64", "complex128")))
    case.run(case.op, *(values(draw, dtype, shape) for shape in shapes(draw, 2)), Tout=out)


@sampler("Cast", recorded=60)
def cast(draw, case):
    source, target = (draw.choice((*NUMERIC, "bool", "bool")) for _ in range(2))
    if source in INEXACT and target in INTS:  # Values out of range are undefined.
        x = draw.array(source, draw.shape(), 0 if target.startswith("u") else -100, 100)
    else:
        x = values(draw, source, draw.shape(), -300, 300)
    # TensorFlow's bug: it truncates the wrong bits between float64 and complex64.
    case.run("Cast", x, DstT=target, Truncate=draw.flag(0.2) and (source, target) != ("float64", "complex64"))


@sampler("Cast", recorded=12)
def cast_rounding(draw, case):
    """The bits are compared, since a tolerance would hide the direction of rounding."""
    source, target = draw.choice((("float32", "float16"), ("float32", "bfloat16"), ("float64", "float32")))
    y = case.run("Cast", draw.array(source, (12,)), DstT=target, Truncate=draw.flag())
    case.run("Bitcast", y, type="uint8")


@sampler("Bitcast", recorded=16)
def bitcast(draw, case):
    source, target = draw.choice(NUMERIC), draw.choice(INTS)
    ratio = np.dtype(target).itemsize // np.dtype(source).itemsize
    shape = draw.shape() + (ratio,) * (ratio > 1 and draw.flag(0.9))
    case.run("Bitcast", draw.array(source, shape), type=target)


@sampler("Softmax", "LogSoftmax", recorded=10)
def softmax(draw, case):
    dtype = draw.choice(FLOATS)
    shape = (130, 3) if draw.flag(0.1) else draw.shape(draw.flag(0.9))
    logits = draw.array(dtype, shape, -4, draw.choice((4, 200)) if dtype in WIDE else 4)
    logits[draw.rng.random(shape) < 0.05] = -np.inf
    case.run(case.op, logits)


@sampler("SoftmaxCrossEntropyWithLogits")
def cross_entropy(draw, case):
    dtype = draw.choice(FLOATS)
    shape = draw.shape(2, 2)
    labels = draw.array(dtype, draw.broadcastable(shape) if draw.flag(0.3) else shape, 0, 1)
    case.run(case.op, draw.array(dtype, shape), labels)


@sampler("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(draw, case):
    batch, classes = draw.shape(2, 2)
    labels = draw.array(draw.choice(INDEX), (batch,), 0, max(classes - draw.flag(0.9), 0))
    case.run(case.op, draw.array(draw.choice(FLOATS), (batch, classes)), labels)


SPECIAL = "Lgamma Digamma Dawsn Expint FresnelSin FresnelCos Spence Erfinv Ndtri"
BESSEL = [f"Bessel{name}" for name in ("I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1")]


@sampler(*SPECIAL.split(), *BESSEL, recorded=4)
def special_function(draw, case):
    dtype = draw.choice(WIDE)
    low, high = (-1.1, 1.1) if case.op in ("Erfinv", "Ndtri") else (-3, 8)
    x = draw.array(dtype, draw.shape(), low, high)
    # TensorFlow's bug: in float32, Y1(0) is NaN.
    x[draw.rng.random(x.shape) < 0.2] = draw.choice((0, 1, -1, -2)[case.op == "BesselY1" :])
    case.tolerance = 2e-4 if dtype == "float32" else 1e-8
    case.run(case.op, x)


@sampler("Igamma", "Igammac", "Zeta", "Polygamma")
def special_function_of_two(draw, case):
    dtype = draw.choice(WIDE)
    a, x = (draw.array(dtype, shape, -0.5 * (case.op != "Polygamma"), 6) for shape in shapes(draw, 2))
    if case.op == "Polygamma" or draw.flag(0.3):
        a = np.asarray(np.round(a))
    x[draw.rng.random(x.shape) < 0.1] = 0
    case.tolerance = 2e-4 if dtype == "float32" else 1e-8
    case.run(case.op, a, x)


@sampler("Betainc")
def incomplete_beta(draw, case):
    dtype, shape = draw.choice(WIDE), draw.shape()
    case.tolerance = 2e-4 if dtype == "float32" else 1e-8
    case.run(case.op, *(draw.array(dtype, shape * draw.flag(0.8), -0.1, high) for high in (5, 5, 1.1)))
