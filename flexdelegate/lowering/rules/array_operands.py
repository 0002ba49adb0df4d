"""Reading the operands that hold sizes, axes and indices, whether they are constants or not."""

from __future__ import annotations

import math
from collections.abc import Sequence

from flexdelegate.lowering.builder import Builder, Size
from flexdelegate.lowering.rules import ranks
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor

# Beyond any size, yet safe from overflow when builtins add a size to it.
_FAR = 1 << 30


def entries(b: Builder, x: Tensor, what: str, length: int | None = None) -> list[Size]:
    """The elements of a small integer tensor, flat. Huge ones, which stand for an open end, are brought into int32."""
    if length is not None and not x.is_static:
        x = b.reshape(x, [length])
    count = math.prod(b.static(size, f"the length of {what}") for size in b.shape(x))
    if length not in (None, count):
        raise Declined(f"{what} has {count} elements, not {length}")
    value = b.value(x)
    if value is None and x.dtype not in ("int32", "int64"):
        x = b.cast(x, "int32")
    found = b.elements(x) if value is None else value.ravel().tolist()
    if None in found:
        flat = b.reshape(x, [count])
        if x.dtype == "int64":
            flat = b.cast(b.op("MAXIMUM", b.op("MINIMUM", flat, _FAR), -_FAR), "int32")
        found = [b.size(b.narrow(flat, 0, i, 1)) if size is None else size for i, size in enumerate(found)]
    return [max(-_FAR, min(size, _FAR)) if is_known(size) else size for size in found]


def sizes_of(b: Builder, x: Tensor, what: str, length: int | None = None) -> list[Size]:
    """Like `entries`, for elements that may not be negative."""
    found = entries(b, x, what, length)
    if any(is_known(size) and not 0 <= size < _FAR for size in found):
        raise Declined(f"{what} is negative or too large")
    return found


def margins_of(b: Builder, x: Tensor, count: int, first_axis: int = 0) -> dict[int, tuple[Size, Size]]:
    """A [count, 2] table of paddings or crops, by axis."""
    if b.rank(x) != 2:
        raise Declined("the margins are not a matrix")
    flat = sizes_of(b, x, "the table of margins", 2 * count)
    return dict(enumerate(zip(flat[::2], flat[1::2]), first_axis))


def ranked(b: Builder, x: Tensor, operand: Tensor) -> Tensor:
    """`x` with a known rank, which is the length of an operand that has an entry for each axis."""
    if x.shape is not None:
        return x
    rank = b.static(b.shape(operand)[0], "the rank of the input")
    return b.op("RESHAPE", x, b.reshape(b.shape_vector(x), [rank]))


def known_ints(b: Builder, x: Tensor, what: str) -> list[int]:
    return b.known(x, what).ravel().tolist()


def known_axis(b: Builder, axis: Tensor, rank: int) -> int:
    return ranks.axis_of(b.known(axis, "the axis").item(), rank)


def require_equal(sizes: Sequence[Size], others: Sequence[Size], what: str) -> None:
    """Decline shapes that are known to differ, so that the kernel reports them."""
    if len(sizes) != len(others) or any(is_known(m) and is_known(n) and m != n for m, n in zip(sizes, others)):
        raise Declined(f"{what} does not fit: {list(sizes)} against {list(others)}")
