"""Characters as TensorFlow Text sees them: where they begin in UTF-8, and the properties that unicodedata lacks."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.kernels.values import Array

WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_IS_SPACE = np.isin(np.arange(0x3002), [*map(ord, WHITE_SPACE)])

characters = re.compile(
    rb"(?s)[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]?"
    rb"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{0,2}|."
).findall
"""The characters of some bytes. As in ICU, the start of a sequence that breaks off counts as one."""


def is_space(points: Array) -> Array:
    return _IS_SPACE.take(points, mode="clip")


def any_of(texts: Iterable[str]) -> bytes:
    """A pattern for the longest of these texts, in UTF-8."""
    ordered = sorted(texts, key=len, reverse=True)
    return b"(?:%s)" % b"|".join(re.escape(text.encode(errors="surrogatepass")) for text in ordered)


@cache
def recorded() -> dict[str, Any]:
    """`scripts/record_characters.py` writes it. A library would have another version of Unicode than TensorFlow."""
    with open(os.path.join(os.path.dirname(__file__), "characters.json"), encoding="ascii") as file:
        return {name: np.array(x, np.int32) if isinstance(x, list) else x for name, x in json.load(file).items()}


@kernel("UnicodeScript", shape=SAME)
def unicode_script(points: Array) -> Array:
    """ICU's numbers. The last range is that of invalid code points, which a negative one reaches as index -1."""
    table = recorded()
    return table["scripts"][table["script_starts"].searchsorted(points, "right") - 1]
