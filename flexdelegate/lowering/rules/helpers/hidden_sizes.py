"""A channel count that a reshape with -1 hides, as in `reshape(x * mask, [batch, length, -1])`.

Shape inference cannot cancel the batch there: the mask's might be larger, and the data broadcast to it. The count is
worked out for sizes that meet in a broadcast being equal, and the model stops if it turns out to be another.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from flexdelegate.lowering.build.builder import Builder
from flexdelegate.ops.dims import Dim, Symbol, is_known, symbols
from subgraphs import Tensor

_MOST_STEPS = 200


@dataclass
class _Fraction:
    above: list[Dim] = field(default_factory=list)
    below: list[Dim] = field(default_factory=list)

    def cancel(self) -> None:
        for dim in list(self.below):
            if twins := [other for other in self.above if symbols(other) & symbols(dim)]:
                self.above.remove(twins[0])
                self.below.remove(dim)


def with_channels(b: Builder, x: Tensor) -> Tensor:
    """`x`, with a known last size if one can be worked out."""
    *others, last = b.shape(x)
    if is_known(last) or not (channels := _worked_out(b, last)):
        return x
    b.prefer_kernel(firmly=True)
    # With no -1 among the sizes, RESHAPE fails on any other count.
    return b.op("RESHAPE", x, b.vector([*others, channels]))


def _worked_out(b: Builder, dim: Dim) -> int | None:
    size = _Fraction([dim])
    for _ in range(_MOST_STEPS):
        size.cancel()
        unknown = [x for x in size.above + size.below if not is_known(x)]
        if not unknown:
            top, bottom = (math.prod(filter(is_known, side)) for side in (size.above, size.below))
            return top // bottom if bottom and top % bottom == 0 else None
        # The newest size goes first, since an older one may yet cancel.
        known = [(x, parts) for x in unknown if type(x) is Symbol and (parts := _definition(b, x))]
        if not known:
            return None
        newest, parts = max(known, key=lambda pair: pair[0].serial)
        near, far = (size.above, size.below) if newest in size.above else (size.below, size.above)
        near.remove(newest)
        near += parts.above
        far += parts.below
    return None


def _definition(b: Builder, size: Symbol) -> _Fraction | None:
    """A size in terms of earlier ones."""
    if size.axis is None:
        product = b.producer(size.tensor, "MUL")
        return _Fraction([b.sizes(x)[0] for x in product.inputs]) if product and size.tensor.shape == () else None
    if not (reshape := b.producer(size.tensor, "RESHAPE")) or (source := reshape.inputs[0]).shape is None:
        return None
    pack = b.producer(reshape.inputs[-1], "PACK")
    if pack and b.value(asked := pack.inputs[size.axis]) is None:
        return _Fraction([*b.sizes(asked)]) if b.sizes(asked) != (size,) else None
    return _Fraction([*source.shape], [dim for dim in b.shape(size.tensor) if dim is not size])
