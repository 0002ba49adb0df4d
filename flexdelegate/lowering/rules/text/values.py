"""What stands for strings, and for vectors whose length depends on the text, while a graph is rewritten."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.build.virtual import Virtual
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.rules.text import vectors as v
from flexdelegate.lowering.target import Declined
from subgraphs import Operator, Tensor

_RESHAPES = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_PICKS_ONCE = ("SLICE", "STRIDED_SLICE", "TRANSPOSE", "UNPACK", "SPLIT_V")
_REPEATS = ("GATHER", "GATHER_ND", "TILE")
# None of these can fail on the arbitrary entries past the count.
_ELEMENTWISE = frozenset(
    "ADD SUB MUL MAXIMUM MINIMUM CAST EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL "
    "LOGICAL_AND LOGICAL_OR LOGICAL_NOT SELECT_V2".split()
)


def _again(b: Builder, op: Operator, inputs: list[Any], dtype: str | None = None) -> list[Tensor]:
    """The same builtin on other operands."""
    return b.emit(Operator(op.name, inputs, [], op.options), dtypes=[dtype or x.dtype for x in op.outputs])


@dataclass(eq=False)
class Counted(Virtual):
    """The first `count` rows of a tensor that has room for more. Builtins mishandle empty tensors; this never is."""

    rows: Tensor
    count: Tensor

    def materialized(self, b: Builder) -> Tensor:
        return b.narrow(self.rows, 0, 0, self.count)

    def filled(self, b: Builder, value: Any) -> Term:
        """A vector, with this value past the count."""
        [room] = b.shape(self.rows, 1)
        return (v.arange(b, room) < self.count).choose(self.rows, value)

    def through_builtin(self, b: Builder, op: Operator, inputs: list[Any]) -> list[Any]:
        if op.name in _ELEMENTWISE and all(map(self._lines_up_with, inputs)):
            [rows] = _again(b, op, [x.rows if isinstance(x, Counted) else x for x in inputs])
            return [Counted(rows, self.count)]
        if inputs[0] is self and not any(isinstance(x, Virtual) for x in inputs[1:]):
            inner = b.shape(self.rows)[1:]
            if op.name == "SHAPE":
                return [b.cast(b.vector([self.count, *inner]), op.outputs[0].dtype)]
            if op.name == "RESHAPE" and inner in ((), (1,)) and inputs[1:] and inputs[1].shape == (1,):
                return [Counted(b.reshape(self.rows, [-1]), self.count)]
            if op.name == "REDUCE_MAX" and not inner and self.rows.dtype in ("int32", "int64"):
                lowest = -(2 ** (int(self.rows.dtype[3:]) - 1))
                return _again(b, op, [self.filled(b, lowest).tensor, *inputs[1:]])
            if _keeps_rows(b, op, inputs):
                return [Counted(_again(b, op, [self.rows, *inputs[1:]])[0], self.count)]
        return super().through_builtin(b, op, inputs)

    def _lines_up_with(self, other: Any) -> bool:
        if isinstance(other, Counted):
            return other.count is self.count and len(other.rows.shape or ()) == len(self.rows.shape or ())
        return type(other) is Tensor and other.shape == ()


def _keeps_rows(b: Builder, op: Operator, inputs: list[Any]) -> bool:
    if op.name == "EXPAND_DIMS":
        axis = b.known(inputs[1], "the axis").item()
        return axis > 0 or axis == -1
    if op.name != "STRIDED_SLICE":
        return False
    on_first_axis = {name for name, mask in op.options.items() if mask & 1}
    return on_first_axis == {"beginMask", "endMask"} and b.known(inputs[3], "the strides")[0] == 1


@dataclass(eq=False)
class Text(Virtual):
    """A tensor of strings."""

    codes: Tensor
    """An int32 vector: the bytes of all strings end to end, then at least one arbitrary byte."""
    lengths: Tensor
    """In the shape of the tensor."""
    count: Tensor | None = None
    """If given, it is a vector with only so many strings. The lengths past them are 0."""

    @classmethod
    def of_padded(cls, b: Builder, padded: Tensor) -> Text:
        """From bytes along the last axis, with zeros after each string."""
        *shape, width = b.shape(padded)
        count, width = b.calc("MUL", 1, *shape), b.calc("ADD", width, 1)
        # A spare row and column keep every tensor from being empty.
        rows = b.reshape(b.cast(padded, "int32"), [count, b.calc("SUB", width, 1)])
        grid = Term(b, b.op("PAD", rows, [[0, 1], [0, 1]]))
        lengths = (grid.op("MINIMUM", 1) * (v.arange(b, width) + 1)).reduce("REDUCE_MAX", 1, keep=False)
        starts = v.arange(b, b.calc("ADD", count, 1)) * width
        codes = v.copied(grid.reshape(-1), starts, lengths, b.calc("ADD", b.calc("MUL", count, width), 1))
        return cls(codes.tensor, v.without_last(lengths).reshape(*shape).tensor)

    def room(self, b: Builder) -> Any:
        return v.size_of(Term(b, self.codes))

    def edges(self, b: Builder) -> Term:
        return v.edges_of(Term(b, self.lengths).reshape(-1))

    def owners(self, b: Builder) -> Term:
        """For each byte, the flat index of its string; past the end, the number of strings."""
        return v.owners_of(self.edges(b), self.room(b))

    def is_inside(self, b: Builder) -> Term:
        return v.arange(b, self.room(b)) < v.last_of(self.edges(b))

    def shaped(self, flat: Term) -> Tensor:
        """A value for each string, in the shape of the tensor."""
        return flat.reshape(*flat.b.shape(self.lengths)).tensor

    def result(self, values: Tensor) -> Tensor | Counted:
        return values if self.count is None else Counted(values, self.count)

    def trimmed(self, b: Builder) -> Text:
        return self if self.count is None else Text(self.codes, b.narrow(self.lengths, 0, 0, self.count))

    def edited(self, b: Builder, pieces: Sequence[tuple[bytes | None, Term]], growth: int = 1) -> Text:
        """Each byte gives way to those pieces whose flags are set at its place. A piece of None is the byte itself.

        growth: at most so many times as many bytes come out.
        """
        source, places = Term(b, self.codes), v.arange(b, self.room(b))
        starts, lengths = [], []
        for piece, flags in pieces:
            starts.append(places if piece is None else places * 0 + v.size_of(source))
            lengths.append(flags.cast("int32") * (1 if piece is None else len(piece)))
            if piece:
                source = v.chained(source, list(piece))
        room = b.calc("MUL", self.room(b), growth)
        codes = v.copied(source, v.interleaved(starts), v.interleaved(lengths), room)
        edges = v.take(v.edges_of(sum(lengths[1:], lengths[0])), self.edges(b))
        return Text(codes.tensor, self.shaped(v.lengths_of(edges)), self.count)

    def parts(self) -> list[Tensor]:
        return [self.codes, self.lengths]

    def with_parts(self, parts: list[Tensor]) -> Text:
        return Text(*parts)

    def adapted(self, b: Builder, other: Any) -> Text:
        return self.trimmed(b)

    def through_builtin(self, b: Builder, op: Operator, inputs: list[Any]) -> list[Any]:
        if inputs[0] is not self or op.name not in ("SHAPE", *_RESHAPES, *_PICKS_ONCE, *_REPEATS):
            raise Declined("it has no form that works on bytes")
        if self.count is not None and op.name == "SHAPE":
            return [b.cast(b.vector([self.count]), op.outputs[0].dtype)]
        text = self.trimmed(b)
        rest = [x.materialized(b) if isinstance(x, Virtual) else x for x in inputs[1:]]
        if op.name == "SHAPE":
            return _again(b, op, [text.lengths])
        moved = _again(b, op, [text.lengths, *rest], "int32")
        if op.name in _RESHAPES:
            return [replace(text, lengths=moved[0])]
        results = []
        for starts, lengths in zip(_again(b, op, [text.shaped(v.without_last(text.edges(b))), *rest], "int32"), moved):
            flat = Term(b, lengths).reshape(-1)
            room = (v.last_of(v.edges_of(flat)) + 1).tensor if op.name in _REPEATS else text.room(b)
            results.append(Text(v.copied(Term(b, text.codes), Term(b, starts).reshape(-1), flat, room).tensor, lengths))
        return results

    def materialized(self, b: Builder) -> Tensor:
        raise Declined("it has no form that works on bytes")


def joined(b: Builder, parts: Sequence[Text | Sequence[int]]) -> Text:
    """Each string is the parts' strings end to end. A part is a constant, or has the shape of the first `Text`."""
    first = next(part for part in parts if isinstance(part, Text))
    zeros = Term(b, first.lengths).reshape(-1) * 0
    sources: list[Term] = []
    starts, lengths = [], []
    room: Size = 0
    for part in filter(None, parts):
        offset = b.calc("ADD", 0, *map(v.size_of, sources))
        if isinstance(part, Text):
            sources.append(Term(b, part.codes))
            starts.append(v.without_last(part.edges(b)) + offset)
            lengths.append(Term(b, part.lengths).reshape(-1))
            room = b.calc("ADD", room, part.room(b))
        else:
            sources.append(v.constant(b, list(part)))
            starts.append(zeros + offset)
            lengths.append(zeros + len(part))
            room = b.calc("ADD", room, b.calc("MUL", v.size_of(zeros), len(part)))
    codes = v.copied(v.chained(*sources), v.interleaved(starts), v.interleaved(lengths), room)
    return Text(codes.tensor, first.shaped(sum(lengths[1:], lengths[0])))
