"""Reading the operands that hold sizes, axes and indices, whether they are constants or not."""

from __future__ import annotations

import math

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import at_least, require_equal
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
    """Like `entries`, for elements that may not be negative. Builtins would not notice one that is."""
    found = entries(b, x, what, length)
    if _FAR in found:
        raise Declined(f"{what} is too large")
    return [at_least(b, size, 0, f"{what} is negative") for size in found]


def vector_of(b: Builder, x: Tensor, what: str, length: int | None = None) -> list[Size]:
    """Like `sizes_of`, for an operand that must be a vector."""
    b.require_rank(1, x)
    return sizes_of(b, x, what, length)


def scalar_of(b: Builder, x: Tensor, what: str) -> Size:
    """Like `sizes_of`, for an operand that must be a scalar."""
    b.require_rank(0, x)
    return sizes_of(b, x, what, 1)[0]


def margins_of(b: Builder, x: Tensor, count: int, first_axis: int = 0) -> dict[int, tuple[Size, Size]]:
    """A [count, 2] table of paddings or crops, by axis."""
    require_equal(b.shape(x), [count, 2], "the table of margins")
    flat = sizes_of(b, x, "the table of margins", 2 * count)
    return dict(enumerate(zip(flat[::2], flat[1::2]), first_axis))


def ranked(b: Builder, x: Tensor, operand: Tensor) -> Tensor:
    """`x` with a known rank, which is the length of an operand that has an entry for each axis."""
    if x.shape is not None:
        return x
    rank = b.static(b.shape(operand, min_rank=1)[0], "the rank of the input")
    return b.op("RESHAPE", x, b.reshape(b.shape_vector(x), [rank]))


def known_ints(b: Builder, x: Tensor, what: str) -> list[int]:
    return b.known(x, what).ravel().tolist()


def known_int(b: Builder, x: Tensor, what: str) -> int:
    if b.known(x, what).shape not in ((), (1,)):
        raise Declined(f"{what} is not one number")
    return known_ints(b, x, what)[0]


def known_axis(b: Builder, axis: Tensor, rank: int) -> int:
    return ranks.axis_of(known_int(b, axis, "the axis"), rank)
