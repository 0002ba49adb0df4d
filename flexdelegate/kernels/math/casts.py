"""Changes of dtype, and the parts of complex numbers."""

from __future__ import annotations

import numpy as np

from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import BROADCAST, SAME, given
from flexdelegate.kernels.values import Array, widened
from flexdelegate.protos.dtypes import DType

_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "complex64": 23, "float64": 52, "complex128": 52}


@kernel("Cast", shape=SAME)
def cast(x: Array, *, DstT: DType, Truncate: bool) -> Array:
    source, target = x.dtype, DstT.dtype
    if source == target:
        return x
    if source.hasobject or target.hasobject:
        raise UnimplementedError(f"there is no cast from {DType.of(source)} to {DstT}")
    if source.kind == "c" and target.kind != "c":
        x = x.real
    if Truncate:
        x = _truncated(x, target)
    # bfloat16 converts directly to only some types.
    return (widened(x) if source.kind == "V" else x).astype(target)


def _truncated(x: Array, target: np.dtype) -> Array:
    """`x` without the mantissa bits that the target lacks, so that the cast does not round up."""
    dropped = _MANTISSA_BITS.get(x.dtype.name, 0) - _MANTISSA_BITS.get(target.name, 52)
    if dropped <= 0:
        return x
    flat = x.ravel()
    bits = flat.view(f"u{x.real.itemsize}")
    return np.where(np.isnan(flat), flat, (bits >> dropped << dropped).view(x.dtype)).reshape(x.shape)


@kernel("Bitcast", shape=given())
def bitcast(x: Array, *, type: DType) -> Array:
    if x.dtype.hasobject or type.dtype.hasobject:
        raise InvalidArgumentError(f"cannot bitcast {DType.of(x.dtype)} to {type}")
    size, shape = type.dtype.itemsize, x.shape
    if size < x.itemsize:
        shape = (*shape, x.itemsize // size)
    elif size > x.itemsize:
        if shape[-1:] != (size // x.itemsize,):
            raise InvalidArgumentError(
                f"a bitcast from {x.dtype} to {type} needs a last dimension of {size // x.itemsize}, "
                f"but the shape is {list(shape)}"
            )
        shape = shape[:-1]
    return x.ravel().view(type.dtype).reshape(shape)


@kernel("Complex", shape=BROADCAST)
def complex_(real: Array, imag: Array, *, Tout: DType) -> Array:
    # real + 1j * imag would turn an infinite part into NaN.
    out = np.empty(np.broadcast(real, imag).shape, Tout.dtype)
    out.real, out.imag = real, imag
    return out


@kernel("Real", shape=SAME)
def real(x: Array, *, Tout: DType) -> Array:
    return x.real.astype(Tout.dtype, copy=False)


@kernel("Imag", shape=SAME)
def imag(x: Array, *, Tout: DType) -> Array:
    return x.imag.astype(Tout.dtype, copy=False)


@kernel("Angle", shape=SAME)
def angle(x: Array, *, Tout: DType) -> Array:
    return np.arctan2(x.imag, x.real).astype(Tout.dtype, copy=False)


@kernel("ComplexAbs", shape=SAME)
def complex_abs(x: Array, *, Tout: DType) -> Array:
    return np.abs(x).astype(Tout.dtype, copy=False)


@kernel("Conj", shape=SAME)
def conj(x: Array) -> Array:
    return x.conj()
