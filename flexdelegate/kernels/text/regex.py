"""Regular expression ops."""

from __future__ import annotations

import numpy as np

from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.kernels.text.elements import mapped, raw, text_of
from flexdelegate.kernels.text.patterns import compiled, replacer
from flexdelegate.kernels.values import Array


def _full_match(x: Array, pattern: bytes) -> Array:
    return np.fromiter(map(compiled(pattern).matches, x.ravel().tolist()), bool, x.size).reshape(x.shape)


@kernel("RegexFullMatch", shape=SAME)
def regex_full_match(x: Array, pattern: Array) -> Array:
    return _full_match(x, text_of(pattern, "pattern"))


@kernel("StaticRegexFullMatch", shape=SAME)
def static_regex_full_match(x: Array, *, pattern: str) -> Array:
    return _full_match(x, raw(pattern))


@kernel("RegexReplace", shape=SAME)
def regex_replace(x: Array, pattern: Array, rewrite: Array, *, replace_global: bool) -> Array:
    return mapped(replacer(text_of(pattern, "pattern"), text_of(rewrite, "rewrite"), replace_global), x)


@kernel("StaticRegexReplace", shape=SAME)
def static_regex_replace(x: Array, *, pattern: str, rewrite: str, replace_global: bool) -> Array:
    return mapped(replacer(raw(pattern), raw(rewrite), replace_global), x)
