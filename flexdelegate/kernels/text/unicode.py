"""Between encoded strings and code points, with ICU's handling of invalid input."""

from __future__ import annotations

import codecs
import re
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.ragged.splits import lengths_of, longest, splits_of, splits_shape
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.kernels.values import Array, require_rank, strings
from flexdelegate.ops.dims import total
from flexdelegate.protos.dtypes import DType

# For each encoding, the code points from which a character takes one more byte than the least, 1.
_SIZE_STEPS = {
    "utf-8": [0x80, 0x800, 0x10000],
    "ascii": [],
    "iso8859-1": [],
    **{f"utf-16{order}": [0, 0x10000, 0x10000] for order in ("", "-be", "-le")},
    **{f"utf-32{order}": [0, 0, 0] for order in ("", "-be", "-le")},
}
_OUTPUT_CODECS = {"UTF-8": "utf-8", "UTF-16-BE": "utf-16-be", "UTF-32-BE": "utf-32-be"}

# No decoder yields a surrogate, so one can stand for an invalid sequence and tell how many bytes it had.
_MARK = 0xD800
_MARKING = "flexdelegate.mark"


def _mark(error: Any) -> tuple[str, int]:
    return chr(_MARK + error.end - error.start), error.end


codecs.register_error(_MARKING, _mark)


@lru_cache(32)
def _input_codec(encoding: str) -> str:
    # ICU ignores case and punctuation in a name.
    squeezed = re.sub(r"[^a-z0-9]", "", encoding.lower())
    name = {"usascii": "ascii", "latin1": "iso88591"}.get(squeezed, squeezed)
    for codec in _SIZE_STEPS:
        if codec.replace("-", "") == name:
            return codec
    raise UnimplementedError(f"input_encoding {encoding!r} is not supported; UTF-8, -16, -32, ASCII and Latin-1 are")


def _check_policy(errors: str, replacement: int) -> None:
    if errors not in ("strict", "replace", "ignore"):
        raise InvalidArgumentError(f"errors must be strict, replace or ignore, not {errors!r}")
    if not 0 <= replacement <= 0x10FFFF:
        raise InvalidArgumentError(f"replacement_char {replacement} is not a code point")


def _after_byte_order_mark(item: bytes, codec: str) -> tuple[str, int]:
    """The text, and the size of the mark that it started with. With no mark it is big-endian."""
    for ordered in (f"{codec}-le", f"{codec}-be"):
        if item.startswith(mark := "\ufeff".encode(ordered)):
            return item[len(mark) :].decode(ordered, _MARKING), len(mark)
    return item.decode(f"{codec}-be", _MARKING), 0


def _decode(
    x: Array, encoding: str, errors: str, replacement: int, controls: bool, offsets: bool = False
) -> tuple[Array, Array, Array | None]:
    """Row splits, code points, and if asked the byte at which each starts in its string."""
    _check_policy(errors, replacement)
    codec, items = _input_codec(encoding), x.ravel().tolist()
    skipped = None
    if codec in ("utf-16", "utf-32"):
        decoded = [_after_byte_order_mark(item, codec) for item in items]
        texts, skipped = [text for text, _ in decoded], [size for _, size in decoded]
    else:
        texts = [item.decode(codec, _MARKING) for item in items]
    splits = splits_of(map(len, texts))
    joined = "".join(texts)
    try:
        points, marks = np.frombuffer(codecs.utf_32_le_encode(joined)[0], "<i4"), None
    except UnicodeEncodeError:
        if errors == "strict":
            raise InvalidArgumentError(f"a string is not valid {encoding}") from None
        points = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<i4")
        marks = points >> 11 == _MARK >> 11

    starts = None
    if offsets:
        sizes = np.searchsorted(_SIZE_STEPS[codec], points, "right") + 1
        ends = splits_of(sizes if marks is None else np.where(marks, points - _MARK, sizes))
        lengths = np.diff(splits)
        starts = ends[:-1] - ends[splits[:-1]].repeat(lengths)
        if skipped:  # A byte order mark counts as part of the first character.
            starts += np.repeat(skipped, lengths) * (starts > 0)
    if controls:
        marks = points < 0x20 if marks is None else marks | (points < 0x20)
    if marks is None:
        return splits, points, starts
    if errors != "ignore":
        return splits, np.where(marks, np.int32(replacement), points), starts
    return splits_of(~marks)[splits], points[~marks], None if starts is None else starts[~marks]


def unicode_decode(
    offsets: bool,
    x: Array,
    *,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: DType,
) -> tuple[Array, ...]:
    splits, points, starts = _decode(x, input_encoding, errors, replacement_char, replace_control_characters, offsets)
    splits = splits.astype(Tsplits.dtype, copy=False)
    return (splits, points) if starts is None else (splits, points, starts)


kernel("UnicodeDecode", shape=lambda x: [splits_shape(x), (None,)])(partial(unicode_decode, False))
kernel("UnicodeDecodeWithOffsets", shape=lambda x: [splits_shape(x), (None,), (None,)])(partial(unicode_decode, True))


def _encode(points: Array, splits: Array, encoding: str) -> list[bytes]:
    if encoding not in _OUTPUT_CODECS:
        raise InvalidArgumentError(f"output_encoding must be one of {', '.join(_OUTPUT_CODECS)}, not {encoding!r}")
    codec = _OUTPUT_CODECS[encoding]
    text = codecs.utf_32_le_decode(points.astype("<i4", copy=False).tobytes(), "surrogatepass", True)[0]
    rows = [text[start:end] for start, end in pairwise(splits.tolist())]
    try:
        return [row.encode(codec) for row in rows]
    except UnicodeEncodeError:
        # ICU holds text as UTF-16, where surrogates pair up. One left alone has no form in UTF-8.
        rows = [row.encode("utf-16-be", "surrogatepass").decode("utf-16-be", "surrogatepass") for row in rows]
        if codec == "utf-8":
            rows = [re.sub("[\ud800-\udfff]", "\ufffd", row) for row in rows]
        return [row.encode(codec, "surrogatepass") for row in rows]


@kernel("UnicodeEncode", shape=lambda points, splits: (total([*splits.of_rank(1), -1]),))
def unicode_encode(points: Array, splits: Array, *, errors: str, output_encoding: str, replacement_char: int) -> Array:
    _check_policy(errors, replacement_char)
    require_rank(points, 1, "input_values")
    lengths_of(splits, len(points))
    unsigned = points.view(np.uint32)
    if longest(unsigned) >= 0xD800:
        outside = unsigned > 0x10FFFF
        is_noncharacter = (points & 0xFFFE == 0xFFFE) | ((points >= 0xFDD0) & (points <= 0xFDEF))
        invalid = outside | is_noncharacter | (points >> 11 == 0xD800 >> 11)
        if errors == "strict" and invalid.any():
            raise InvalidArgumentError(f"{points[invalid][0]} is not a Unicode character")
        if errors == "ignore":  # TensorFlow then drops only what ICU cannot hold at all.
            splits, points = splits_of(~outside)[splits], points[~outside]
        else:
            points = np.where(invalid, np.int32(replacement_char), points)
    return strings(_encode(points, splits, output_encoding))


@kernel("UnicodeTranscode", shape=SAME)
def unicode_transcode(
    x: Array,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> Array:
    strict = errors == "strict"
    splits, points, _ = _decode(x, input_encoding, errors, replacement_char, replace_control_characters and not strict)
    if strict and replace_control_characters and (points < 0x20).any():
        raise InvalidArgumentError("a string holds a control character")
    return strings(_encode(points, splits, output_encoding), x.shape)
