"""Cases made from a sampled one by changing an operand. Our kernels, which TensorFlow's answers test, answer them."""

import copy
import zlib
from dataclasses import replace

import numpy as np

from flexdelegate.kernels.binding import REFUSALS
from tests.oracle.check import describe, run_on_kernels
from tests.oracle.draw import Draw

# A table with a NaN is not sorted, NaN is no integer, and it is not the best of some logits.
_UNDEFINED_ON_NAN = ("LowerBound", "UpperBound", "Cast", "CTCGreedyDecoder")


def answered(case):
    """The case with our kernels' results, or with their error and no results."""
    try:
        return replace(case, want=run_on_kernels(case), error="")
    except REFUSALS as error:
        return replace(case, want=None, error=str(error))


def _editable(case, seed):
    """A copy of the case, a seeded draw, and the place of each array that the case's own op reads."""
    case = replace(case, steps=copy.deepcopy(case.steps))
    own = [inputs for op, inputs, _ in case.steps if op == case.op] or [case.steps[-1][1]]
    groups = [*own, *(value for inputs in own for value in inputs if isinstance(value, list))]
    places = [(group, i) for group in groups for i, value in enumerate(group) if isinstance(value, np.ndarray)]
    return case, Draw([zlib.crc32(describe(case).encode()), seed]), places


def with_nan(case, seed=0):
    """With NaN in one float operand and no infinity in any, or None if the op reads no floats."""
    case, draw, places = _editable(case, seed)
    places = [(group, i) for group, i in places if group[i].dtype.kind in "fc" and group[i].size]
    if not places or case.op in _UNDEFINED_ON_NAN:
        return None
    for group, i in places:
        group[i][np.isinf(group[i])] = 1
    # Scalars beside an array are settings, such as thresholds.
    group, i = draw.choice([(group, i) for group, i in places if group[i].ndim] or places)
    group[i].flat[draw.int(0, group[i].size - 1)] = np.nan
    return answered(case)


def in_float64(case):
    """With float64 for each float, and values that float32 cannot hold. None if the op reads no floats."""
    case, _, places = _editable(case, 0)
    places = [(group, i) for group, i in places if group[i].dtype.kind == "f"]
    for group, i in places:
        group[i] = np.array(group[i].astype(np.float64) * (1 + 2**-30))
    return answered(replace(case, tolerance=None)) if places and len(case.steps) == 1 else None


def spoiled(case, seed=0):
    """With the rank, a size or a value of one operand changed, or one attribute. Most are invalid; some are None."""
    case, draw, places = _editable(case, seed)
    settings = [
        (attrs, name)
        for op, _, attrs in case.steps
        for name, value in attrs.items()
        if op == case.op and (type(value) is int or (type(value) is list and {*map(type, value)} == {int}))
    ]
    if settings and (not places or draw.flag(0.2)):
        attrs, name = draw.choice(settings)
        changed = _spoiled_array(draw, np.array(attrs[name]))
        attrs[name] = changed.ravel().tolist() if type(attrs[name]) is list else draw.choice([-7, -1, 0, 7])
    elif places:
        group, i = draw.choice(places)
        group[i] = _spoiled_array(draw, group[i])
    try:
        return answered(case)
    except AssertionError:  # A shape rule trusts an operand that its kernel does not read.
        return None


def _spoiled_array(draw, x):
    if x.size and (x.dtype.kind == "i" or x.dtype.kind == "f" and not x.ndim) and draw.flag():  # noqa: RUF021
        x.flat[draw.int(0, x.size - 1)] = draw.choice([-7, -2, -1, 0, 2, 3, 4, 7, 40])
        return x
    shape, axis = list(x.shape), draw.int(0, max(x.ndim - 1, 0))
    size = shape[axis] if shape else 1
    shape[axis : axis + 1] = draw.choice([[], [size, 1], [2, size], [0], [1], [size + 1], [2 * size]])
    return np.resize(x if x.size else draw.array(x.dtype, [1], 0, 1), draw.choice([shape] * 9 + [[]]))
