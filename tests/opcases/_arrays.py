"""What the samplers of array and sparse ops share."""

import numpy as np

from tests.oracle.draw import ANY, INDEX

MOVABLE = (*ANY, "float32", "float32", "int32", "string", "string", "bool")


def tensor(draw, min_rank=0, max_rank=4, dtypes=MOVABLE, **options):
    return draw.array(draw.choice(dtypes), draw.shape(min_rank, max_rank, **options), -50, 50, special=0.05)


def like(draw, x, shape):
    return draw.array(x.dtype, tuple(shape), -50, 50)


def ints(draw, values, dtype=None, wrong=0.04):
    """An index tensor, in which now and then one element is made wrong."""
    array = np.array(values, dtype or draw.choice(INDEX))
    if array.size and draw.flag(wrong):
        array.flat[draw.int(0, array.size - 1)] += draw.choice([-9, -1, 1, 9])
    return array


def off(draw, shape, chance=0.05):
    """The shape, or now and then one that differs in a dimension."""
    dims = list(shape)
    if dims and draw.flag(chance):
        dims[draw.int(0, len(dims) - 1)] += 1
    return tuple(dims)


def replaced(shape, axis, size):
    dims = list(shape)
    dims[axis] = size
    return tuple(dims)


def some_axes(draw, rank):
    """Distinct axes in any order, some counted from the end."""
    return [int(axis) - rank * draw.flag() for axis in draw.rng.permutation(rank)[: draw.int(0, rank)]]


def sparse(draw, shape, dtype, shuffled=False):
    indices = np.argwhere(draw.rng.random(shape) < draw.choice([0, 0.2, 0.4, 0.4, 0.7, 0.7, 1])).astype(np.int64)
    if shuffled:
        indices = indices[draw.rng.permutation(len(indices))]
    return indices, draw.array(dtype, (len(indices),)), np.array(shape, np.int64)
