"""The one constant folder: running a kernel ahead of time, where that is harmless and worth the room."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from flexdelegate.kernels.binding import REFUSALS, BoundKernel
from flexdelegate.kernels.shape_rules import Trial
from flexdelegate.kernels.values import Array, dtype_of
from flexdelegate.ops.dims import is_known
from flexdelegate.ops.operands import Operand
from flexdelegate.protos.dtypes import HANDLES, DType

_BYTES_PER_STRING = 4


def fold(
    kernel: BoundKernel,
    inputs: Sequence[Array],
    dtypes: Sequence[DType] | None = None,
    is_worth: Callable[[int], bool] | None = None,
) -> list[Array] | None:
    """The op's results, or None if it has to stay: for its effects, to fail when it runs, or for its size.

    dtypes: those that the results must have.
    is_worth: says whether results of so many bytes are wanted. Where a shape rule can tell, it is asked beforehand.
    """
    if not kernel.facts.effects.is_foldable or any(dtype in HANDLES for dtype in dtypes or ()):
        return None
    if dtypes and is_worth and not is_worth(_foreseen_bytes(kernel, inputs, dtypes)):
        return None
    try:
        with np.errstate(all="ignore"):
            results = kernel.run(*inputs)
    except REFUSALS:
        return None
    except Exception as error:
        kernel.report(f"folding {kernel.op}", error)
        return None
    arrays = [x for x in results if isinstance(x, np.ndarray) and not (x.dtype.hasobject and dtype_of(x) in HANDLES)]
    if len(arrays) != len(results):
        return None
    if dtypes is not None and [x.dtype for x in arrays] != [dtype.dtype for dtype in dtypes]:
        return None
    return arrays if is_worth is None or is_worth(stored_bytes(arrays)) else None


def stored_bytes(values: Sequence[Array]) -> int:
    """About how much room the tensors take in a file."""
    return sum(_BYTES_PER_STRING * x.size + sum(map(len, x.flat)) if x.dtype.hasobject else x.nbytes for x in values)


def _foreseen_bytes(kernel: BoundKernel, inputs: Sequence[Array], dtypes: Sequence[DType]) -> int:
    """At least this many."""
    if isinstance(kernel.facts.shape, Trial):  # It would run the kernel to find out.
        return 0
    shapes = kernel.output_shapes([Operand(dtype_of(x), x.shape, x) for x in inputs], dtypes)
    return sum(
        math.prod(dim if is_known(dim) else 0 for dim in shape)
        * (_BYTES_PER_STRING if dtype is DType.STRING else dtype.dtype.itemsize)
        for shape, dtype in zip(shapes, dtypes)
        if shape is not None
    )
