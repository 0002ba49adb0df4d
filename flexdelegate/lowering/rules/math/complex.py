"""complex64 arithmetic and data movement, on the real and imaginary parts.

Every result is packed into a true complex64 tensor. Its readers look through the packing, which goes if none needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from flexdelegate.lowering import registry
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.target import Declined
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def
from subgraphs import Operator, Tensor

simplifies = Peepholes()

Parts = tuple[Tensor, Tensor]

TINY = float(np.finfo(np.float32).tiny)
_CLIP_TO_UNIT = 2  # The fused activation RELU_N1_TO_1.
# Rules that take more kinds are tried later, so an op on real numbers is declined with the reason of its own rule.
_LAST = (type(None),)


def _shaped_like(b: Builder, x: Tensor, name: str, inputs: list[Tensor], dtype: str) -> Tensor:
    """A builtin on parts, which have one shape even where inference cannot show it."""
    return b.emit(Operator(name, list(inputs), [], {}), [b.tensor(dtype, x.shape)])[0]


def joined(b: Builder, real: Tensor, imag: Tensor) -> Tensor:
    """The complex64 tensor with these parts, which have one shape."""
    if b.value(real) is not None and b.value(imag) is not None:
        return b.constant(np.stack([b.value(real), b.value(imag)], -1).view(np.complex64)[..., 0])
    return _shaped_like(b, real, "BITCAST", [b.stack([real, imag], -1)], "complex64")


def conjugated(b: Builder, real: Tensor, imag: Tensor) -> Tensor:
    """Angle can tell 0 from -0. XNNPACK's NEG does not make -0, and a MUL may be folded into weights."""
    return joined(b, real, b.op("DIV", imag, -1.0))


def _packed_parts(b: Builder, z: Tensor) -> Parts | None:
    """The parts that `joined` was given."""
    bitcast = b.producer(z, "BITCAST") if z.dtype == "complex64" else None
    pair = bitcast and b.producer(bitcast.inputs[0], "CONCATENATION")
    if not pair or pair.options["axis"] != -1 or [x.dtype for x in pair.inputs] != ["float32"] * 2:
        return None
    return b.squeeze(pair.inputs[0], -1), b.squeeze(pair.inputs[1], -1)


def _known_parts(b: Builder, z: Tensor) -> Parts | None:
    """The parts of a tensor that was made from real numbers."""
    if (value := b.value(z)) is not None:
        return b.constant(value.real.copy()), b.constant(value.imag.copy())
    if (cast := b.producer(z, "CAST")) and cast.inputs[0].dtype == "float32":
        return cast.inputs[0], b.op("ZEROS_LIKE", cast.inputs[0])
    if (product := b.producer(z, "MUL")) and any(b.value(x) is not None for x in product.inputs):
        first, second = (_known_parts(b, x) for x in product.inputs)
        return _product(b, first, second) if first and second else None
    return _packed_parts(b, z)


def parts(b: Builder, z: Tensor) -> Parts:
    if z.dtype != "complex64":
        raise Declined(f"builtins cannot take {z.dtype} apart")
    return _known_parts(b, z) or (b.op("REAL", z), b.op("IMAG", z))


def _operands(b: Builder, *values: Tensor) -> list[Parts]:
    """Taking a tensor apart and packing it again costs more than the kernel of one op."""
    if any(z.dtype != "complex64" for z in values):
        raise Declined(f"builtins cannot express it for {values[0].dtype}")
    if not any(b.value(z) is None and _known_parts(b, z) for z in values):
        b.prefer_kernel()
    return [parts(b, z) for z in values]


def _is_zero(b: Builder, x: Tensor) -> bool:
    fill = b.producer(x, "FILL")
    value = b.value(fill.inputs[1] if fill else x)
    return bool(b.producer(x, "ZEROS_LIKE")) if value is None else not value.any()


def _product(b: Builder, z: Parts, w: Parts) -> Parts:
    def term(x: Tensor, y: Tensor) -> Tensor | None:
        return None if _is_zero(b, x) or _is_zero(b, y) else b.op("MUL", x, y)

    def total(name: str, x: Tensor | None, y: Tensor | None) -> Tensor:
        if x and y:
            return b.op(name, x, y)
        if y:
            return b.op("NEG", y) if name == "SUB" else y
        return x or b.op("ZEROS_LIKE", b.op("MUL", z[0], w[0]))

    return total("SUB", term(z[0], w[0]), term(z[1], w[1])), total("ADD", term(z[0], w[1]), term(z[1], w[0]))


def squared_magnitude(b: Builder, z: Sequence[Tensor]) -> Tensor:
    return b.op("ADD", b.op("SQUARE", z[0]), b.op("SQUARE", z[1]))


def _normalized(b: Builder, z: Sequence[Tensor]) -> tuple[Parts, Tensor]:
    """Parts whose squares neither overflow nor vanish, and the scale that they were divided by."""
    scale = b.op("MAXIMUM", b.op("MAXIMUM", b.op("ABS", z[0]), b.op("ABS", z[1])), TINY)
    return (b.op("DIV", z[0], scale), b.op("DIV", z[1], scale)), scale


def magnitude(b: Builder, z: Sequence[Tensor]) -> Tensor:
    unit, scale = _normalized(b, z)
    return b.op("MUL", b.op("SQRT", squared_magnitude(b, unit)), scale)


def _cos_and_sin(b: Builder, angle: Tensor) -> Parts:
    if not (atan2 := b.producer(angle, "ATAN2")):
        return b.op("COS", angle), b.op("SIN", angle)
    # The phase of a spectrum, put back on a new magnitude, needs no trigonometry. Zero points where its sign says.
    imag, real = atan2.inputs
    nudge = b.op("MUL", b.op("DIV", 1.0, real, fusedActivationFunction=_CLIP_TO_UNIT), TINY)
    unit, _ = _normalized(b, (b.op("ADD", real, nudge), imag))
    length = b.op("SQRT", squared_magnitude(b, unit))
    return b.op("DIV", unit[0], length), b.op("DIV", unit[1], length)


# The builtins that a converter leaves between Flex ops.


@simplifies("REAL", "IMAG", "COMPLEX_ABS", "CAST")
def read_the_parts(b: Builder, op: Operator) -> Tensor | None:
    if not (z := _packed_parts(b, op.inputs[0])) or op.outputs[0].dtype != "float32":
        return None
    if op.name == "COMPLEX_ABS":
        return magnitude(b, z)
    return z[1] if op.name == "IMAG" else z[0]


@simplifies("MUL")
def multiply_the_parts(b: Builder, op: Operator) -> Tensor | None:
    if not any(_packed_parts(b, z) for z in op.inputs):
        return None
    return joined(b, *_product(b, parts(b, op.inputs[0]), parts(b, op.inputs[1])))


@simplifies("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "BROADCAST_TO")
def move_the_parts(b: Builder, op: Operator) -> Tensor | None:
    z = _packed_parts(b, op.inputs[0])
    return z and joined(b, *[b.op(op.name, part, *op.inputs[1:], **op.options) for part in z])


# Flex ops.


@rule("Complex", ignores=("Tout",))
def from_parts(b: Builder, real: Tensor, imag: Tensor) -> Tensor:
    if real.dtype != "float32":
        raise Declined("builtins cannot make complex128")
    if b.shape(real) != b.shape(imag):
        shape = b.op("BROADCAST_ARGS", b.shape_vector(real), b.shape_vector(imag))
        sizes = b.shape(b.op("ADD", real, imag))
        real, imag = (b.broadcast_to(x, sizes if all(map(b.can_compute, sizes)) else shape) for x in (real, imag))
    return joined(b, real, imag)


@rule("Real", "Imag", ignores=("Tout",))
def one_part(b: Builder, z: Tensor, *, op: str) -> Tensor:
    return b.op(op.upper(), z)


@rule("ComplexAbs", ignores=("Tout",))
def complex_abs(b: Builder, z: Tensor) -> Tensor:
    return b.op("COMPLEX_ABS", z)


@rule("Cast", takes=_LAST, ignores=("Truncate",))
def cast(b: Builder, x: Tensor, *, DstT: DType) -> Tensor:
    if {x.dtype, str(DstT)} != {"float32", "complex64"}:
        raise Declined(f"builtins cannot cast {x.dtype} to {DstT}")
    return b.cast(x, str(DstT))


@rule("Angle", ignores=("Tout",))
def angle(b: Builder, z: Tensor) -> Tensor:
    real, imag = _operands(b, z)[0]
    return _shaped_like(b, real, "ATAN2", [imag, real], "float32")


@rule("Conj")
def conjugate(b: Builder, z: Tensor) -> Tensor:
    return conjugated(b, *_operands(b, z)[0])


@rule("Exp", takes=_LAST)
def exponential(b: Builder, z: Tensor) -> Tensor:
    real, imag = _operands(b, z)[0]
    turn = _cos_and_sin(b, imag)
    if _is_zero(b, real):
        return joined(b, *turn)
    length = Term(b, real).op("EXP").keeping_nan(Term(b, real))
    return joined(b, *[(length * x).tensor for x in turn])


@rule("Mul", "Square", takes=_LAST)
def multiply(b: Builder, z: Tensor, w: Tensor | None = None) -> Tensor:
    return joined(b, *_product(b, *_operands(b, z, w or z)))


@rule("Div", "RealDiv", takes=_LAST)
def divide(b: Builder, z: Tensor, w: Tensor) -> Tensor:
    top, bottom = _operands(b, z, w)
    divisor = bottom[0]
    if not _is_zero(b, bottom[1]):
        unit, scale = _normalized(b, bottom)
        top, divisor = _product(b, top, (unit[0], b.op("NEG", unit[1]))), b.op("MUL", squared_magnitude(b, unit), scale)
    return joined(b, *[b.op("DIV", part, divisor) for part in top])


def _logarithm(b: Builder, z: Parts) -> tuple[Term, Term]:
    """In two steps, since the magnitude itself may overflow."""
    unit, scale = _normalized(b, z)
    length = Term(b, squared_magnitude(b, unit)).log() * 0.5 + Term(b, scale).log()
    return length, Term(b, _shaped_like(b, z[0], "ATAN2", [z[1], z[0]], "float32"))


@rule("Pow", takes=_LAST)
def power(b: Builder, z: Tensor, w: Tensor) -> Tensor:
    """exp(w log z)."""
    base, exponent = _operands(b, z, w)
    if (value := b.value(w)) is not None and value.shape == () and value in (2, 3):
        square = _product(b, base, base)
        return joined(b, *(square if value == 2 else _product(b, square, base)))
    (length, turn), (real, imag) = _logarithm(b, base), (Term(b, x) for x in exponent)
    is_zero = Term(b, base[0]).equals(0) & Term(b, base[1]).equals(0)
    growth, phase = real * length - imag * turn, real * turn + imag * length
    size = growth.op("EXP").keeping_nan(growth)
    of_zero = (real > 0).choose(b.constant(0.0), np.nan)  # TensorFlow takes its logarithm even for the power 0.
    return joined(b, *[is_zero.choose(of_zero, size * phase.op(name)).tensor for name in ("COS", "SIN")])


def _on_reals(b: Builder, op: str, inputs: list[Any], attrs: dict[str, Any]) -> Any:
    """What the op's own rule makes of real inputs."""
    definition = op_def(op)
    assert definition
    dtypes = [[DType.of(x.dtype) for x in (group if type(group) is list else [group])] for group in inputs]
    return registry.through_rules(b, op, inputs, definition.complete(attrs, dtypes))


_PASSED_ON = """op axis batch_dims begin_mask ellipsis_mask end_mask exclusive keep_dims new_axis_mask num
    num_split reverse shrink_axis_mask"""


def _takes_any_attribute(function: Callable[..., Any]) -> Callable[..., Any]:
    """A rule is given the attributes that its signature names."""
    names = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in _PASSED_ON.split()]
    function.__signature__ = Signature(names)  # type: ignore[attr-defined]
    return function


@rule("Add", "AddV2", "AddN", "Sub", "Neg", "Sum", "Mean", "Cumsum", "SelectV2", takes=_LAST)
@rule("Slice", "StridedSlice", "GatherV2", "Transpose", "ReverseV2", "Roll", "Tile", takes=_LAST)
@rule("Pad", "PadV2", "ConcatV2", "Pack", "Unpack", "Split", "SplitV", takes=_LAST)
@_takes_any_attribute
def each_part(b: Builder, *inputs: Any, op: str, **attrs: Any) -> Any:
    """An op that is linear, or only moves data, does the same to both parts."""
    flat = [x for group in inputs for x in (group if type(group) is list else [group])]
    if not (values := [x for x in flat if x.dtype == "complex64"]):
        raise Declined("builtins cannot express it")

    def replaced(x: Any, part: dict[Tensor, Tensor]) -> Any:
        return [replaced(item, part) for item in x] if type(x) is list else part.get(x, x)

    real, imag = (
        _on_reals(b, op, replaced(list(inputs), dict(zip(values, side))), attrs) for side in zip(*_operands(b, *values))
    )
    return joined(b, real, imag) if type(real) is Tensor else [joined(b, *pair) for pair in zip(real, imag)]


@rule("ConjugateTranspose", takes=_LAST)
def conjugate_transpose(b: Builder, z: Tensor, order: Tensor) -> Tensor:
    return conjugate(b, each_part(b, z, order, op="Transpose"))
