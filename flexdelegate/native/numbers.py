"""Scalars and vectors in registers, with Python's operators."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from flexdelegate.native.ints import Int, Poly

if TYPE_CHECKING:
    from flexdelegate.native.text import Text

TYPES = {
    "float32": "float",
    "float64": "double",
    "int8": "i8",
    "uint8": "i8",
    "int16": "i16",
    "int32": "i32",
    "uint32": "i32",
    "int64": "i64",
    "uint64": "i64",
    "bool": "i1",
}
SIZES = {dtype: np.dtype(dtype).itemsize for dtype in TYPES}
_SUFFIXES = {"float": "f32", "double": "f64"}


def type_text(dtype: str, lanes: int) -> str:
    return TYPES[dtype] if lanes == 1 else f"<{lanes} x {TYPES[dtype]}>"


def suffix(dtype: str, lanes: int) -> str:
    """How an intrinsic's name says a type."""
    element = _SUFFIXES.get(TYPES[dtype], TYPES[dtype])
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(text: Text, value: Any, dtype: str) -> Num:
    if dtype.startswith("float"):
        with np.errstate(over="ignore"):
            rounded = float(np.dtype(dtype).type(value))
        return Num(text, "0x" + struct.pack(">d", rounded).hex(), dtype)
    return Num(text, str(bool(value)).lower() if dtype == "bool" else str(int(value)), dtype)


def counting(text: Text, lanes: int, dtype: str, step: int = 1) -> Num:
    """0, step, 2 step and so on."""
    items = ", ".join(f"{TYPES[dtype]} {lane * step}" for lane in range(lanes))
    return Num(text, f"<{items}>" if lanes > 1 else "0", dtype, lanes)


class Num:
    """Arithmetic takes Python numbers too, and spreads a scalar over the lanes of a vector."""

    __slots__ = ("dtype", "lanes", "name", "text")

    def __init__(self, text: Text, name: str, dtype: str, lanes: int = 1) -> None:
        self.text, self.name, self.dtype, self.lanes = text, name, dtype, lanes

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def is_unsigned(self) -> bool:
        return self.dtype[0] in "ub"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a value of the generated code is not known yet")

    def made(self, instruction: str, dtype: str | None = None, lanes: int | None = None) -> Num:
        return Num(self.text, self.text.value(instruction), dtype or self.dtype, lanes or self.lanes)

    def like(self, other: Any) -> Num:
        if isinstance(other, Poly):
            return Num(self.text, self.text.integer(other), "int64").to(self.dtype)
        return other if isinstance(other, Num) else literal(self.text, other, self.dtype)

    def spread(self, lanes: int) -> Num:
        if self.lanes == lanes:
            return self
        if self.name[0] != "%":
            return Num(self.text, f"splat ({self})", self.dtype, lanes)
        first = self.made(f"insertelement {type_text(self.dtype, lanes)} poison, {self}, i32 0", lanes=lanes)
        return first.made(f"shufflevector {first}, {first.type} poison, <{lanes} x i32> zeroinitializer")

    def _aligned(self, *others: Any) -> list[Num]:
        values = [self, *map(self.like, others)]
        lanes = max(value.lanes for value in values)
        return [value.spread(lanes) for value in values]

    def binary(self, instruction: str, other: Any, dtype: str | None = None) -> Num:
        x, y = self._aligned(other)
        return x.made(f"{instruction} {x}, {y.name}", dtype)

    def call(self, intrinsic: str, *others: Any) -> Num:
        """An intrinsic whose operands and result have one type."""
        values = self._aligned(*others)
        x = values[0]
        name = self.text.call(x.type, f"llvm.{intrinsic}.{suffix(x.dtype, x.lanes)}", [*map(str, values)])
        return Num(self.text, name, x.dtype, x.lanes)

    def _arithmetic(self, name: str, other: Any) -> Num:
        return self.binary(f"f{name}" if self.is_float else name, other)

    def __add__(self, other: Any) -> Num:
        return self._arithmetic("add", other)

    def __sub__(self, other: Any) -> Num:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Any) -> Num:
        return self._arithmetic("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Num:
        return self.like(other) - self

    def __truediv__(self, other: Any) -> Num:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: Any) -> Num:
        return self.like(other) / self

    def __neg__(self) -> Num:
        return self.made(f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Num:
        return self.call("fabs") if self.is_float else (self < 0).where(-self, self)

    def __and__(self, other: Any) -> Num:
        return self.binary("and", other)

    def __or__(self, other: Any) -> Num:
        return self.binary("or", other)

    def __xor__(self, other: Any) -> Num:
        return self.binary("xor", other)

    def __invert__(self) -> Num:
        return self ^ -1

    def __lshift__(self, other: Any) -> Num:
        return self.binary("shl", other)

    def __rshift__(self, other: Any) -> Num:
        return self.binary("lshr" if self.is_unsigned else "ashr", other)

    def _ordered(self, relation: str, other: Any) -> Num:
        kind = "fcmp o" if self.is_float else "icmp u" if self.is_unsigned else "icmp s"
        return self.binary(kind + relation, other, "bool")

    def __lt__(self, other: Any) -> Num:
        return self._ordered("lt", other)

    def __le__(self, other: Any) -> Num:
        return self._ordered("le", other)

    def __gt__(self, other: Any) -> Num:
        return self._ordered("gt", other)

    def __ge__(self, other: Any) -> Num:
        return self._ordered("ge", other)

    def equals(self, other: Any) -> Num:
        return self.binary("fcmp oeq" if self.is_float else "icmp eq", other, "bool")

    def differs(self, other: Any) -> Num:
        return self.binary("fcmp une" if self.is_float else "icmp ne", other, "bool")

    def is_nan(self) -> Num:
        return self.binary("fcmp uno", self, "bool")

    def where(self, chosen: Any, otherwise: Any) -> Num:
        model = chosen if isinstance(chosen, Num) else otherwise
        lanes = max(self.lanes, *(x.lanes for x in (chosen, otherwise) if isinstance(x, Num)))
        x, y = model.like(chosen).spread(lanes), model.like(otherwise).spread(lanes)
        return x.made(f"select {self}, {x}, {y}")

    def unless(self, is_rare: Num, usual: Num, rare: Callable[[], Num]) -> Num:
        """`rare()` in the lanes that need it, and computed only if some lane does."""
        text, labels = self.text, [self.text.fresh(stem) for stem in ("test", "rare", "after")]
        text.lines.append(f"br label {labels[0]}")
        text.label(labels[0])
        is_any = text.call("i1", f"llvm.vector.reduce.or.{suffix('bool', self.lanes)}", [str(is_rare)])
        text.lines.append(f"br i1 {is_any}, label {labels[1]}, label {labels[2]}")
        text.label(labels[1])
        mixed = is_rare.where(rare(), usual)
        text.lines.append(f"br label {labels[2]}")
        text.label(labels[2])
        return usual.made(f"phi {usual.type} [{usual.name}, {labels[0]}], [{mixed.name}, {labels[1]}]")

    def times_plus(self, factor: Any, addend: Any) -> Num:
        return self.call("fmuladd", factor, addend) if self.is_float else self * factor + addend

    def at_least(self, low: Any) -> Num:
        """NaN stays. The bound must be none."""
        return (self < low).where(low, self)

    def at_most(self, high: Any) -> Num:
        return (self > high).where(high, self)

    def maximum(self, other: Num) -> Num:
        """NaN if either is."""
        return other.is_nan().where(other, self.at_least(other)) if self.is_float else self.at_least(other)

    def minimum(self, other: Num) -> Num:
        return other.is_nan().where(other, self.at_most(other)) if self.is_float else self.at_most(other)

    def to(self, dtype: str) -> Num:
        if dtype == "bool" and self.dtype != "bool":
            return self.differs(0)
        if TYPES[dtype] == TYPES[self.dtype]:
            return Num(self.text, self.name, dtype, self.lanes)
        is_wider = self.dtype == "bool" or SIZES[dtype] > SIZES[self.dtype]
        if self.is_float and dtype[0] == "f":
            return self._converted("fpext" if is_wider else "fptrunc", dtype)
        if self.is_float:
            # Out of range, LLVM's result is one that may not even be compared, until it is frozen.
            whole = self._converted("fptosi", "int64" if dtype in ("int64", "uint32", "uint64") else "int32")
            return whole.made(f"freeze {whole}").to(dtype)
        if dtype[0] == "f":
            return self._converted("uitofp" if self.is_unsigned else "sitofp", dtype)
        return self._converted("trunc" if not is_wider else "zext" if self.is_unsigned else "sext", dtype)

    def bits_as(self, dtype: str) -> Num:
        return self._converted("bitcast", dtype)

    def _converted(self, how: str, dtype: str) -> Num:
        return self.made(f"{how} {self} to {type_text(dtype, self.lanes)}", dtype)

    def shuffled(self, other: Num, lanes: list[int]) -> Num:
        """Lanes of the two, counted on from this one's into the other's."""
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.made(f"shufflevector {self}, {other}, <{len(lanes)} x i32> <{order}>", lanes=len(lanes))

    def lane(self, number: int) -> Num:
        return self if self.lanes == 1 else self.made(f"extractelement {self}, i32 {number}", lanes=1)

    def halves(self) -> tuple[Num, Num]:
        if self.lanes == 2:
            return self.lane(0), self.lane(1)
        lanes = list(range(self.lanes))
        return self.shuffled(self, lanes[: self.lanes // 2]), self.shuffled(self, lanes[self.lanes // 2 :])

    def as_int(self) -> Int:
        """An integer scalar, as a size or an index."""
        return Poly({(self.to("int64").name,): 1}) if self.name[0] == "%" else int(self.name)
