"""Fourier transforms as products with constant matrices, which XNNPACK and GPUs take, at any length."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from flexdelegate.kernels.values import Array
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.peepholes.groups import Peepholes
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers.guards import checked
from flexdelegate.lowering.rules.math.complex import conjugated, joined, parts
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Operator, Tensor

simplifies = Peepholes()

FORWARD, INVERSE = -1, 1
"""The sign of the exponent."""

_MAX_WEIGHTS = 1 << 22


def _radix(b: Builder, length: int) -> int | None:
    """The length of the first of two steps."""
    if length <= b.target.costs.longest_one_step_transform:
        return None
    # With an even second step, the highest frequency of a real signal has an imaginary part of exactly 0.
    factors = [r for r in range(2, min(length // 2, 256)) if length % r == 0 and length // r % 2 == length % 2]
    wanted = min(math.sqrt(length), b.target.costs.radix)
    return min(factors, key=lambda r: abs(math.log(r / wanted)), default=None)


def _weights(length: int, sign: int, gains: Array, sources: int, count: int) -> Array:
    """[result part, result, source part, source]: the start of the transform of `gains` times a signal."""
    if 2 * count * sources * len(gains) > _MAX_WEIGHTS:
        raise Declined(f"a transform of length {length} would need too large a constant")
    angles = np.arange(length) * (sign * 2 * np.pi / length)
    turns = np.outer(np.arange(count), np.arange(len(gains))) % length
    # Rounding makes the zeros exact.
    cos, sin = (wave(angles).round(14)[turns] * gains for wave in (np.cos, np.sin))
    return np.array([[cos, -sin][:sources], [sin, cos][:sources]], np.float32).transpose(0, 2, 1, 3)


def _dft(b: Builder, rows: Tensor, length: int, sign: int, gains: Array, count: int, results: int) -> list[Tensor]:
    """The first `results` parts, each [rows, count], of the transform of zero-padded [rows, parts, len(gains)]."""
    sources, size = b.shape(rows)[1], len(gains)
    if (radix := _radix(b, length)) is None:
        flat = b.reshape(rows, [-1, sources * size])
        weights = _weights(length, sign, gains, sources, count)[:results]
        return [b.op("FULLY_CONNECTED", flat, matrix.reshape(count, -1), None) for matrix in weights]

    # Cooley-Tukey. Each of `rest` interleaved signals has a matrix of its own, which includes its twiddle factors.
    rest = length // radix
    depth = -(-size // rest)
    if spare := depth * rest - size:
        rows, gains = b.op("PAD", rows, [[0, 0], [0, 0], [0, spare]]), np.pad(gains, (0, spare))
    weights = _weights(length, sign, gains, sources, radix).reshape(2, radix, sources * depth, rest)
    strands = b.transpose(b.reshape(rows, [-1, sources * depth, rest]), [2, 0, 1])
    halfway = b.op("BATCH_MATMUL", strands, weights.transpose(3, 2, 1, 0).reshape(rest, -1, 2 * radix))
    halfway = b.reshape(b.transpose(b.reshape(halfway, [rest, -1]), [1, 0]), [-1, 2, rest])
    groups = -(-count // radix)
    spectra = _dft(b, halfway, rest, sign, np.ones(rest), groups, results)
    ordered = [b.transpose(b.reshape(part, [-1, radix, groups]), [0, 2, 1]) for part in spectra]
    return [b.narrow(b.reshape(part, [-1, groups * radix]), 1, 0, count) for part in ordered]


def _sizes(b: Builder, x: Tensor) -> Tensor:
    """The shape of a tensor of unknown rank, as a tensor that is known to be a vector."""
    return b.op("RESHAPE", b.shape_vector(x), [-1])


def _as_rows(b: Builder, x: Tensor, size: int) -> Tensor:
    """[rows, 1, size], from the start of the last axis."""
    if x.shape is None:
        last: Size = b.op("STRIDED_SLICE", _sizes(b, x), [-1], [0], [1], shrinkAxisMask=1)
    else:
        last = b.shape(x, min_rank=1)[-1]
    if 0 in (x.shape or ()):
        raise Declined("its input is empty")
    x = checked(b, x, b.op("LESS", b.size(last), size), f"its input is shorter than the {size} that are needed")
    return b.narrow(b.reshape(x, [-1, 1, last]), 2, 0, size)


def _from_rows(b: Builder, rows: Tensor, like: Tensor) -> Tensor:
    count = b.shape(rows)[1]
    if like.shape is not None:
        return b.reshape(rows, [*like.shape[:-1], count])
    leading = b.op("STRIDED_SLICE", _sizes(b, like), [0], [-1], [1])
    return b.reshape(rows, b.concat([leading, b.constant([count])], 0))


def _along_last(
    b: Builder, z: Sequence[Tensor], length: int, sign: int, gains: Array, count: int, results: int = 2
) -> list[Tensor]:
    rows = b.concat([_as_rows(b, part, len(gains)) for part in z], 1)
    # A signal may be too short for one frame. XNNPACK's BATCH_MATMUL and TRANSPOSE in 2.14 fail on no rows at all.
    may_be_empty = not is_known(b.shape(rows)[0]) and _radix(b, length) is not None
    if may_be_empty:
        rows = b.op("PAD", rows, [[1, 0], [0, 0], [0, 0]])
    found = _dft(b, rows, length, sign, gains, count, results)
    if may_be_empty:
        found = [b.op("SLICE", part, [1, 0], [-1, count]) for part in found]
    return [_from_rows(b, part, z[0]) for part in found]


def _along_each(b: Builder, z: Sequence[Tensor], lengths: Sequence[int], sign: int, inner: int) -> Sequence[Tensor]:
    """Complex transforms along the axes that come before the `inner` last ones."""
    for axis, length in enumerate(lengths, -len(lengths) - inner):
        # The axes rotate. On tflite-runtime, a TRANSPOSE that leaves an empty batch in place aborts.
        axes = np.arange(len(b.shape(z[0], min_rank=-axis)))
        order, back = np.roll(axes, -axis - 1).tolist(), np.roll(axes, axis + 1).tolist()
        gains = np.full(length, 1 / length if sign == INVERSE else 1)
        turned = _along_last(b, [b.transpose(part, order) for part in z], length, sign, gains, length)
        z = [b.transpose(part, back) for part in turned]
    return z


def real_spectrum(b: Builder, x: Tensor, length: int, window: Array | None = None, sign: int = FORWARD) -> list[Tensor]:
    """The parts of the transform along the last axis. A window may be shorter than the transform."""
    return _along_last(b, [x], length, sign, np.ones(length) if window is None else window, length // 2 + 1)


def _checked(lengths: list[int], rank: int) -> list[int]:
    if len(lengths) != rank or not 0 < min(lengths) <= max(lengths) <= _MAX_WEIGHTS:
        raise Declined(f"it asks for a transform of lengths {lengths}")
    return lengths


def _lengths(b: Builder, fft_length: Tensor, rank: int) -> list[int]:
    b.require_rank(1, fft_length)
    return _checked(b.known(fft_length, "fft_length").tolist(), rank)


def _rank(op: str) -> int:
    return int(op[-2]) if op.endswith("D") else 1


@rule(*[f"{batch}{name}{rank}" for batch in ("", "Batch") for name in ("FFT", "IFFT") for rank in ("", "2D", "3D")])
def complex_transform(b: Builder, z: Tensor, *, op: str) -> Tensor:
    sizes = [b.static(size, "the length of the transform") for size in b.shape(z)[-_rank(op) :]]
    return joined(b, *_along_each(b, parts(b, z), _checked(sizes, _rank(op)), INVERSE if "IFFT" in op else FORWARD, 0))


@rule("RFFT", "RFFT2D", "RFFT3D", ignores=("Tcomplex",))
def real_transform(b: Builder, x: Tensor, fft_length: Tensor, *, op: str) -> Tensor:
    if x.dtype != "float32":
        raise Declined(f"builtins cannot transform {x.dtype}")
    *outer, length = _lengths(b, fft_length, _rank(op))
    return joined(b, *_along_each(b, real_spectrum(b, x, length), outer, FORWARD, 1))


@rule("IRFFT", "IRFFT2D", "IRFFT3D", ignores=("Treal",))
def inverse_real_transform(b: Builder, z: Tensor, fft_length: Tensor, *, op: str) -> Tensor:
    *outer, length = _lengths(b, fft_length, _rank(op))
    # A bin also stands for its mirror image, unless it is its own.
    gains = np.where(2 * np.arange(length // 2 + 1) % length, 2, 1) / length
    return _along_last(b, _along_each(b, parts(b, z), outer, INVERSE, 1), length, INVERSE, gains, length, 1)[0]


@simplifies("RFFT2D")
def faster_than_the_builtin(b: Builder, op: Operator) -> Tensor | None:
    """The builtin works in double precision, a frame at a time. It is how a converter writes a plain RFFT."""
    x, (height, length) = op.inputs[0], _lengths(b, op.inputs[1], 2)
    if height != 1 or b.shape(x)[-2:] != (1, length) or x.dtype != "float32" or length.bit_count() != 1:
        return None
    # Like the builtin, this negates the imaginary parts last, so that those that are zero are -0.
    return conjugated(b, *real_spectrum(b, x, length, sign=INVERSE))
