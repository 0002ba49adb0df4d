"""Fourier transforms over the innermost one, two or three dimensions."""

from __future__ import annotations

from functools import partial
from importlib import import_module

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.math.formulas import Function
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SAME
from flexdelegate.kernels.values import Array
from flexdelegate.ops.dims import Dims, is_known
from flexdelegate.ops.operands import Operand
from flexdelegate.protos.dtypes import DType

# NumPy 1 transforms in double precision only. SciPy does better, but is slow to import.
_backend = import_module("scipy.fft" if np.__version__.startswith("1.") else "numpy.fft")


def _forward(transform: Function, x: Array, axis: int = -1) -> Array:
    if x.real.itemsize == 8:
        return transform(x, None, axis)
    # NumPy stays in single precision only when it has a scale factor to apply, so ask for one and undo it.
    out = transform(x, None, axis, "forward")
    out *= x.shape[axis]
    return out


fft, rfft = partial(_forward, _backend.fft), partial(_forward, _backend.rfft)
ifft, irfft = _backend.ifft, _backend.irfft


def _require_dimensions(x: Array, rank: int) -> None:
    if x.ndim < rank:
        raise InvalidArgumentError(f"input must have rank {rank} or more, but has shape {list(x.shape)}")


def _along(transform: Function, x: Array, axes: range) -> Array:
    for axis in axes:
        x = transform(x, axis=axis)
    return x


def _complex(transform: Function, rank: int, x: Array) -> Array:
    _require_dimensions(x, rank)
    return _along(transform, x, range(-rank, 0)).astype(x.dtype, copy=False) if x.size else x


def _bins(length: int) -> int:
    return length // 2 + 1 if length else 0


def _lengths(x: Array, fft_length: Array, rank: int) -> tuple[list[int], list[int]]:
    """The innermost dimensions of the signal, and of its spectrum."""
    _require_dimensions(x, rank)
    signal = fft_length.tolist()
    if fft_length.shape != (rank,) or min(signal) < 0:
        raise InvalidArgumentError(f"fft_length must be {rank} lengths, none negative, not {signal}")
    return signal, [*signal[:-1], _bins(signal[-1])]


def _cropped(x: Array, lengths: list[int]) -> Array:
    sizes = x.shape[-len(lengths) :]
    if list(sizes) == lengths:
        return x
    if any(0 < size < length for size, length in zip(sizes, lengths)):
        raise InvalidArgumentError(f"input of shape {list(x.shape)} is shorter than the {lengths} that are needed")
    return x[tuple(map(slice, (*x.shape[: -len(lengths)], *lengths)))]


def _zeros(x: Array, lengths: list[int], dtype: DType) -> Array:
    return np.zeros(limits.checked_shape((*x.shape[: -len(lengths)], *lengths), dtype.dtype.itemsize), dtype.dtype)


def _forward_real(rank: int, x: Array, fft_length: Array, *, Tcomplex: DType) -> Array:
    signal, spectrum = _lengths(x, fft_length, rank)
    x = _cropped(x, signal)
    if not x.size:
        return _zeros(x, spectrum, Tcomplex)
    return _along(fft, rfft(x), range(-rank, -1)).astype(Tcomplex.dtype, copy=False)


def _inverse_real(rank: int, x: Array, fft_length: Array, *, Treal: DType) -> Array:
    signal, spectrum = _lengths(x, fft_length, rank)
    x = _cropped(x, spectrum)
    if not x.size:
        return _zeros(x, signal, Treal)
    return irfft(_along(ifft, x, range(-rank, -1)), signal[-1]).astype(Treal.dtype, copy=False)


def _signal_shape(rank: int, x: Operand, fft_length: Operand) -> Dims:
    return (*x.of_min_rank(rank)[:-rank], *fft_length.elements(rank))


def _spectrum_shape(rank: int, x: Operand, fft_length: Operand) -> Dims:
    *outer, length = _signal_shape(rank, x, fft_length)
    return (*outer, _bins(length) if is_known(length) else None)


for _rank, _suffix in ((1, ""), (2, "2D"), (3, "3D")):
    kernel(f"FFT{_suffix}", f"BatchFFT{_suffix}", shape=SAME)(partial(_complex, fft, _rank))
    kernel(f"IFFT{_suffix}", f"BatchIFFT{_suffix}", shape=SAME)(partial(_complex, ifft, _rank))
    kernel(f"RFFT{_suffix}", shape=partial(_spectrum_shape, _rank))(partial(_forward_real, _rank))
    kernel(f"IRFFT{_suffix}", shape=partial(_signal_shape, _rank))(partial(_inverse_real, _rank))
