"""The facts about each builtin, as `table.txt` states them. Shape rules, being code, are in `shapes`."""

from __future__ import annotations

import os
from typing import NamedTuple

TRAITS = {
    "unary": "elementwise, with one operand",
    "broadcasts": "elementwise, with several",
    "reduces": "its second operand names the axes that it removes",
    "moves": "it does not look at the values that it moves, so it can be computed on symbols too",
    "view": "the runtime may give its result the memory of its input",
    "in_place": "the runtime may let it write over an input",
    "packs": "the runtime keeps a copy of its weights, in the order in which the kernel reads them",
    "hoists": "it cannot fail on its values, so it may run before a loop that turns out to make no trip",
    "needs_elements": "on an empty tensor it aborts, raises, or gives other values than TensorFlow",
    "needs_results": "it aborts when its result is empty",
    "random": "it draws numbers",
    "reads_state": "its result depends on a variable or a table",
    "writes_state": "it changes one",
    "sets_up_state": "it makes one ready, once",
}

DTYPES = {"bool": "bool", "str": "string", "c64": "complex64", "c128": "complex128"}
DTYPES |= {f"f{bits}": f"float{bits}" for bits in (16, 32, 64)}
DTYPES |= {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
NUMPY_DTYPES = frozenset(DTYPES.values())
_GROUPS = {"-": frozenset[str](), "any": NUMPY_DTYPES, "numbers": NUMPY_DTYPES - {"string"}}


class Builtin(NamedTuple):
    operand: int = 0
    """The input that `dtypes` and the ranks apply to."""
    low_rank: int = 0
    top_rank: int = 0
    """For an op that broadcasts, operands of equal shape may have any rank."""
    results: tuple[str | int, ...] = (0,)
    """Each result's dtype, or the input that it takes its dtype from. The last stands for any further ones."""
    twin: str | None = None
    """The TensorFlow op whose kernel computes it."""
    traits: frozenset[str] = frozenset()
    dtypes: frozenset[str] = frozenset()


def _parsed(operand: str, ranks: str, results: str, twin: str, traits: str, dtypes: str) -> Builtin:
    low, top = ("0", "0") if ranks == "-" else ranks.split("-")
    return Builtin(
        0 if operand == "-" else int(operand),
        int(low),
        int(top),
        tuple(int(word) if word.isdigit() else DTYPES[word] for word in results.split(",")),
        None if twin == "-" else twin,
        frozenset(traits.split(",")) - {"-"},
        _GROUPS[dtypes] if dtypes in _GROUPS else frozenset(DTYPES[word] for word in dtypes.split(",")),
    )


with open(os.path.join(os.path.dirname(__file__), "table.txt"), encoding="ascii") as _file:
    BUILTINS = {name: _parsed(*columns) for name, *columns in map(str.split, _file) if name != "#"}

UNKNOWN = Builtin()


def having(*traits: str) -> frozenset[str]:
    """The builtins with any of these traits."""
    assert TRAITS.keys() >= set(traits)
    return frozenset(name for name, builtin in BUILTINS.items() if not builtin.traits.isdisjoint(traits))


UNARY, BROADCASTING, REDUCTIONS = having("unary"), having("broadcasts"), having("reduces")
