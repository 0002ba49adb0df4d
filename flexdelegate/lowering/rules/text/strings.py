"""TensorFlow's string ops on `Text`. Each function is called as a rule is."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from flexdelegate.kernels.text.elements import raw
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.rules.helpers import guards
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.rules.text import matching, patterns, utf8
from flexdelegate.lowering.rules.text import vectors as v
from flexdelegate.lowering.rules.text.lookup import look_up
from flexdelegate.lowering.rules.text.values import Counted, Text, joined
from flexdelegate.lowering.target import Declined
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor

_SPACE = rb"[\t-\r ]"


def _one_string(b: Builder, x: Any, what: str) -> bytes:
    value = b.value(x) if type(x) is Tensor else None
    if value is None or value.shape != ():
        raise Declined(f"{what} is not one constant string")
    return value.item()


def change_case(b: Builder, x: Text, *, op: str, encoding: str) -> Text:
    if encoding:
        raise Declined("builtins change the case of ASCII letters only, and it has an encoding")
    every = bytes(range(256))
    table = np.array([*(every.lower() if op == "StringLower" else every.upper()), utf8.END], np.int32)
    return replace(x, codes=v.take(table, Term(b, x.codes)).tensor)


def length(b: Builder, x: Text, *, unit: str) -> Tensor | Counted:
    if unit == "BYTE":
        return x.result(x.lengths)
    codes = Term(b, x.codes)
    edges = v.take(v.edges_of((codes < 0x80) | (codes > 0xBF)), x.edges(b))
    return x.result(x.shaped(v.lengths_of(edges)))


def compare(b: Builder, x: Any, y: Any, *, op: str) -> Tensor | Counted:
    text, other = (x, y) if isinstance(x, Text) else (y, x)
    if word := _one_string(b, other, "what it compares with"):
        is_same = Term(b, text.shaped(look_up(b, text, [word], np.zeros(1, np.int32))[0]))
    else:
        is_same = Term(b, text.lengths).equals(0)
    return text.result((is_same if op == "EQUAL" else is_same.op("LOGICAL_NOT")).tensor)


def _replaced(b: Builder, x: Text, source: bytes, rewrite: bytes) -> Text:
    pattern = patterns.parse(source)
    [first, *others] = pattern.branches
    is_one_group = not others and len(first) == 1 and isinstance(first[0], patterns.Choice) and first[0].captures
    before, *rest = re.split(rb"\\[01]" if is_one_group else rb"\\0", rewrite, maxsplit=1)
    after = b"".join(rest)
    if b"\\" in before + after:
        raise Declined(f"its rewrite {rewrite.decode(errors='replace')!r} takes more than the whole match, once")
    found = matching.matches(b, x, pattern)
    pieces = [
        (before, found.first),
        (None, found.outside | found.within if rest else found.outside),
        (after, found.last),
    ]
    added = math.ceil(len(before + after) / patterns.shortest(pattern))
    return found.text.edited(b, [piece for piece in pieces if piece[0] != b""], added + 1 if rest else max(added, 1))


def static_regex_replace(b: Builder, x: Text, *, pattern: str, rewrite: str) -> Text:
    return _replaced(b, x, raw(pattern), raw(rewrite))


def regex_replace(b: Builder, x: Text, pattern: Tensor, rewrite: Tensor) -> Text:
    return _replaced(b, x, _one_string(b, pattern, "its pattern"), _one_string(b, rewrite, "its rewrite"))


def strip(b: Builder, x: Text) -> Text:
    return _replaced(b, x, b"^%s+|%s+$" % (_SPACE, _SPACE), b"")


def join(b: Builder, inputs: list[Any], *, separator: str) -> Text:
    texts = {x: x.trimmed(b) for x in inputs if isinstance(x, Text)}
    shape = b.shape(next(iter(texts.values())).lengths)
    parts: list[Any] = []
    for x in inputs:
        if x in texts:
            lengths = guards.fitted(b, texts[x].lengths, b.shape(texts[x].lengths), shape, "the shape of an input")
            parts += [raw(separator), replace(texts[x], lengths=lengths)]
        else:
            parts += [raw(separator), _one_string(b, x, "an input that is not made from text")]
    return joined(b, parts[1:])


def add(b: Builder, x: Any, y: Any) -> Text:
    return join(b, [x, y], separator="")


def split(b: Builder, x: Text, sep: Tensor, *, maxsplit: int) -> tuple[Counted, Text, Tensor]:
    if maxsplit >= 0:
        raise Declined("it limits the number of splits")
    x, separator = x.trimmed(b), _one_string(b, sep, "its separator")
    [rows] = b.shape(x.lengths, 1)
    if separator:
        literal = "".join(rf"\x{{{ord(character):x}}}" for character in separator.decode())
        x, first, _, _, is_kept = matching.matches_with_ends(b, x, patterns.parse(literal.encode()))
        # A token is counted at the separator or the end that closes it.
        marks = first | (Term(b, x.codes).equals(utf8.END) & x.is_inside(b))
        tokens, room = v.running(marks, exclusive=True), x.room(b)
    else:
        is_kept = matching.matches(b, x, patterns.parse(_SPACE)).outside
        words = is_kept.choose(x.owners(b), -1)
        marks = is_kept & words.op("NOT_EQUAL", v.shifted(words, -1, -1))
        tokens = (v.running(marks) - 1).op("MAXIMUM", 0)
        # A space follows each token but the last of its string.
        room = b.calc("ADD", b.calc("FLOOR_DIV", b.calc("ADD", x.room(b), rows), 2), 1)
    splits = v.take(v.edges_of(marks), x.edges(b))
    count, row_of = v.last_of(splits).tensor, v.owners_of(splits, room)
    indices = b.stack([row_of.tensor, (v.arange(b, room) - v.take(splits, row_of)).tensor], 1)
    widest = (v.shifted(splits, 1) - splits).op("MAXIMUM", 0).reduce("REDUCE_MAX", 0, keep=False)
    values = Text(x.edited(b, [(None, is_kept)]).codes, v.sums_at(tokens, is_kept, room).tensor, count)
    return Counted(b.cast(indices, "int64"), count), values, b.cast(b.vector([rows, widest.tensor]), "int64")


def ngrams(
    b: Builder,
    data: Text,
    splits: Tensor,
    *,
    separator: str,
    ngram_widths: list[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Text, Tensor]:
    if pad_width or preserve_short_sequences or min(ngram_widths, default=0) <= 0:
        raise Declined("it pads its rows or keeps short ones")
    # With the separator after each token, an n-gram is one stretch of bytes.
    spaced, gap = joined(b, [data, raw(separator)]), len(raw(separator))
    token_edges, row_edges = spaced.edges(b), Term(b, splits).cast("int32")
    widths = v.constant(b, ngram_widths)
    # A group is the n-grams of one width in one row. The last row is a spare one, which has none.
    sizes = ((v.shifted(row_edges, 1) - row_edges).reshape(-1, 1) - widths + 1).op("MAXIMUM", 0)
    edges = v.running(sizes.reshape(-1), exclusive=True)
    room = b.calc("MUL", v.size_of(token_edges), len(ngram_widths))
    groups, places, count = v.owners_of(edges, room), v.arange(b, room), v.last_of(edges)
    is_real = places < count
    first = v.take(row_edges, groups.op("FLOOR_DIV", len(ngram_widths))) + places - v.take(edges, groups)
    past = first + v.take(widths, groups.op("FLOOR_MOD", len(ngram_widths)))
    starts, ends = (v.take(token_edges, is_real.choose(token, 0)) for token in (first, past))
    lengths = is_real.choose(ends - starts - gap, 0)
    codes = v.copied(Term(b, spaced.codes), starts, lengths, b.calc("MUL", spaced.room(b), sum(ngram_widths)))
    new_splits = v.running(sizes.reduce("SUM", 1, keep=False), exclusive=True).cast(splits.dtype)
    return Text(codes.tensor, lengths.tensor, count.tensor), new_splits.tensor


def _require_utf8(encoding: str, errors: str) -> None:
    if encoding.upper().replace("-", "") != "UTF8" or errors != "replace":
        raise Declined("builtins handle only UTF-8, with errors='replace'")


def decode(
    b: Builder, x: Text, *, op: str, input_encoding: str, errors: str, replacement_char: int, Tsplits: DType
) -> list[Any]:
    _require_utf8(input_encoding, errors)
    text = matching.ended(b, x.trimmed(b))
    codes, room = Term(b, text.codes), text.room(b)
    found = utf8.decoded(codes, utf8.WELL_FORMED)
    is_first = (codes < utf8.END) & utf8.continues(found.sizes).op("LOGICAL_NOT")
    splits = v.take(v.edges_of(is_first), text.edges(b))

    def at_characters(values: Term, dtype: str) -> Counted:
        kept = v.sums_at(v.running(is_first, exclusive=True), is_first.choose(values, 0), room)
        return Counted(kept.cast(dtype).tensor, v.last_of(splits).tensor)

    points = at_characters(found.is_whole.choose(found.points, replacement_char), "int32")
    results = [splits.cast(str(Tsplits)).tensor, points]
    if op == "UnicodeDecodeWithOffsets":
        results.append(at_characters(v.arange(b, room) - v.take(text.edges(b), text.owners(b)), "int64"))
    return results


def encode(
    b: Builder, values: Counted, splits: Tensor, *, errors: str, output_encoding: str, replacement_char: int
) -> Text:
    _require_utf8(output_encoding, errors)
    points = values.filled(b, 0)
    is_outside = (points < 0) | (points > 0x10FFFF) | ((points >= 0xD800) & (points <= 0xDFFF))
    is_noncharacter = (points.op("FLOOR_MOD", 0x10000) >= 0xFFFE) | ((points >= 0xFDD0) & (points <= 0xFDEF))
    source, sizes = utf8.encoded((is_outside | is_noncharacter).choose(replacement_char, points))
    lengths = Counted(sizes.tensor, values.count).filled(b, 0)
    room: Size = b.calc("ADD", v.size_of(source), 1)
    codes = v.copied(source, v.arange(b, v.size_of(points)) * 4, lengths, room).tensor
    counting = b.producer(splits, "RANGE")
    if counting and b.value(counting.inputs[0]) == 0 and b.value(counting.inputs[2]) == 1:
        return Text(codes, lengths.tensor, values.count)  # Each character is a string.
    return Text(codes, v.lengths_of(v.take(v.edges_of(lengths), Term(b, splits))).tensor)
