"""Samplers, and the random shapes, dtypes and values that they draw."""

import pkgutil
import zlib
from importlib import import_module

import numpy as np

from tests import opcases
from tests.oracle.cases import Case

# A repeated name is drawn more often.
FLOATS = ("float32", "float32", "float32", "float64", "float16", "bfloat16")
COMPLEX = ("complex64", "complex128")
INDEX = ("int32", "int64")
INTS = (*INDEX, *INDEX, "int8", "int16", "uint8", "uint16", "uint32", "uint64")
REAL = (*FLOATS, *FLOATS, *INTS)
NUMERIC = (*REAL, *COMPLEX)
ANY = (*NUMERIC, "bool", "string")

_SAMPLERS = {}


def sampler(*ops, recorded=8):
    """Register `function(draw, case)`, which adds steps to a case for `case.op`. An op may have several samplers.

    The first `recorded` seeds are stored for the tests; the differential run draws others.
    """

    def register(function):
        family = function.__module__.rpartition(".")[2]
        _SAMPLERS.setdefault(family, []).extend((op, function, recorded) for op in ops)
        return function

    return register


def families():
    return [module.name for module in pkgutil.iter_modules(opcases.__path__) if not module.name.startswith("_")]


def draw_cases(family, seeds=None, ops=()):
    """A case for each sampler and seed; the recorded seeds by default."""
    import_module(f"{opcases.__name__}.{family}")
    for op, function, recorded in _SAMPLERS[family]:
        if not ops or op in ops:
            for seed in range(recorded) if seeds is None else seeds:
                case = Case(op)
                function(Draw([zlib.crc32(f"{op} {function.__name__}".encode()), seed]), case)
                yield case


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        """From low to high, both included."""
        return int(self.rng.integers(low, high + 1))

    def float(self, low=0.0, high=1.0):
        return float(np.float32(self.rng.uniform(low, high)))

    def flag(self, chance=0.5):
        return bool(self.rng.random() < chance)

    def choice(self, options):
        return options[self.int(0, len(options) - 1)]

    def shape(self, min_rank=0, max_rank=4, max_size=4, empty=0.08):
        """`empty` is the chance that one dimension is zero."""
        dims = [self.int(1, max_size) for _ in range(self.int(min_rank, max_rank))]
        if dims and self.flag(empty):
            dims[self.int(0, len(dims) - 1)] = 0
        return tuple(dims)

    def broadcastable(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(1 if self.flag(0.3) else size for size in shape[self.int(0, len(shape)) * self.flag() :])

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def array(self, dtype, shape=(), low=-4, high=4, special=0.0):
        """Values in [low, high]. `special` is the share of zeros, infinities and NaN, or of integer extremes."""
        count = np.prod(shape, dtype=np.int64)
        if dtype == "string" or np.dtype(dtype).hasobject:
            words = [bytes(self.rng.choice(list(b"abAB 1\0"), self.int(0, 4)).tolist()) for _ in range(count)]
            return np.array(words, object).reshape(shape)
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "c":
            values = np.empty(shape, dtype)
            values.real, values.imag = (self.array("float64", shape, low, high, special) for _ in range(2))
            return values
        if dtype.kind in "iu":
            info = np.iinfo(dtype)
            values = self.rng.integers(max(low, info.min), min(high, info.max), count, dtype, endpoint=True)
            planted = np.array([0, info.min, info.max], dtype)
        else:
            values = self.rng.uniform(low, high, count).astype(dtype)
            planted = np.array([0, -0.0, 1, -1, 0.5, np.inf, -np.inf, np.nan]).astype(dtype)
        chosen = self.rng.random(count) < special
        values[chosen] = planted[self.rng.integers(0, len(planted), chosen.sum())]
        return values.reshape(shape)
