"""Spectrograms and mel-frequency cepstral coefficients. Like TensorFlow's, they are computed in float64."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.ops.dims import Dims, is_known
from flexdelegate.ops.operands import Operand

MEL_FLOOR = 1e-12


@lru_cache(maxsize=16)
def hann_window(size: int) -> Array:
    return np.hanning(size + 1)[:-1]


def _framing(samples: int, window_size: int, stride: int) -> tuple[int, int]:
    """The number of frames, and the length to which each is padded."""
    if window_size < 2 or stride < 1:
        raise InvalidArgumentError(f"window_size {window_size} must be at least 2, and stride {stride} at least 1")
    return max((samples - window_size) // stride + 1, 0), 1 << (window_size - 1).bit_length()


def _spectrogram_shape(audio: Operand, *, window_size: int, stride: int) -> Dims:
    samples, channels = audio.of_rank(2)
    frames, length = _framing(samples if is_known(samples) else 0, window_size, stride)
    return (channels, frames if is_known(samples) else None, length // 2 + 1)


@kernel("AudioSpectrogram", shape=_spectrogram_shape)
def audio_spectrogram(audio: Array, *, window_size: int, stride: int, magnitude_squared: bool) -> Array:
    require_rank(audio, 2, "input")
    samples, channels = audio.shape
    frames, length = _framing(samples, window_size, stride)
    limits.checked_shape((max(channels * frames, 1), length), 8)
    if not channels * frames:
        return np.zeros((channels, frames, length // 2 + 1), np.float32)
    signal = audio.T.astype(np.float64, order="C")
    steps = (8 * samples, 8 * min(stride, samples), 8)
    windows = np.ndarray((channels, frames, window_size), np.float64, signal, strides=steps)
    padded = np.zeros((channels, frames, length))
    np.multiply(windows, hann_window(window_size), out=padded[:, :, :window_size])
    parts = np.ascontiguousarray(np.fft.rfft(padded)).view(np.float64)
    parts *= parts
    power = (parts[:, :, ::2] + parts[:, :, 1::2]).astype(np.float32)
    return power if magnitude_squared else np.sqrt(power, out=power)


@lru_cache(maxsize=16)
def mel_filters(bins: int, rate: int, bands: int, lower: float, upper: float) -> tuple[slice, Array] | None:
    """The bins that count, and their [bins, bands] weights: triangles evenly spaced on the mel scale.

    None if `upper` lies beyond the last bin, where TensorFlow's coefficients are all 0.
    """
    if bins < 2 or rate <= 0 or bands < 1 or not 0 <= lower < upper < math.inf:
        raise InvalidArgumentError(f"{bins} bins at {rate} Hz do not make {bands} mel bands from {lower} to {upper} Hz")
    spacing = 0.5 * rate / (bins - 1)
    first, last = int(1.5 + lower / spacing), int(upper / spacing)
    if last >= bins:
        return None
    limits.checked_shape((bins, bands), 8)
    low, high = math.log1p(lower / 700), math.log1p(upper / 700)
    places = (np.log1p(np.arange(first, last + 1) * spacing / 700) - low) / (high - low) * (bands + 1)
    return slice(first, last + 1), np.maximum(1 - abs(places[:, None] - np.arange(1, bands + 1)), 0)


@lru_cache(maxsize=16)
def dct_matrix(bands: int, coefficients: int) -> Array:
    if not 0 < coefficients <= bands:
        raise InvalidArgumentError(f"dct_coefficient_count {coefficients} must be from 1 to the band count {bands}")
    limits.checked_shape((bands, coefficients), 8)
    return math.sqrt(2 / bands) * np.cos(np.outer(np.arange(bands) + 0.5, np.arange(coefficients)) * (np.pi / bands))


def _mfcc_shape(spectrogram: Operand, sample_rate: Operand, *, dct_coefficient_count: int) -> Dims:
    return (*spectrogram.of_rank(3)[:2], dct_coefficient_count)


@kernel("Mfcc", shape=_mfcc_shape, uses_blas=True)
def mfcc(
    spectrogram: Array,
    sample_rate: Array,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Array:
    require_rank(spectrogram, 3, "spectrogram")
    require_rank(sample_rate, 0, "sample_rate")
    bands, cosines = filterbank_channel_count, dct_matrix(filterbank_channel_count, dct_coefficient_count)
    limits.checked_shape((*spectrogram.shape[:2], bands), 8)
    bank = mel_filters(spectrogram.shape[2], int(sample_rate), bands, lower_frequency_limit, upper_frequency_limit)
    if bank is None:
        return np.zeros((*spectrogram.shape[:2], dct_coefficient_count), np.float32)
    used, filters = bank
    energies = np.sqrt(spectrogram[:, :, used], dtype=np.float64) @ filters
    return (np.log(np.maximum(energies, MEL_FLOOR)) @ cosines).astype(np.float32)
