"""Spectrograms, mel-frequency cepstral coefficients and greedy CTC decoding."""

from __future__ import annotations

import math

import numpy as np

from flexdelegate import limits
from flexdelegate.kernels.audio import spectra
from flexdelegate.kernels.values import Array
from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.helpers.guards import at_least, checked, fitted
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.rules.math.special import log1p
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from subgraphs import Tensor, schema

_MAX_RATE = 2**31 - 1


@rule("AudioSpectrogram")
def audio_spectrogram(b: Builder, audio: Tensor, *, window_size: int, stride: int, magnitude_squared: bool) -> Tensor:
    b.prefer_kernel()
    from flexdelegate.lowering.rules.math import complex
    from flexdelegate.lowering.rules.signal import fourier

    samples, channels = b.shape(audio, 2)
    if limits.checked_length(window_size) < 2 or stride < 1:
        raise Declined("its window_size or stride is too small")
    length = 1 << (window_size - 1).bit_length()
    count = b.calc("MAXIMUM", b.calc("ADD", b.calc("FLOOR_DIV", b.calc("SUB", samples, window_size), stride), 1), 0)
    if count == 0:
        return b.zeros([channels, 0, length // 2 + 1], "float32")
    # Whole blocks are gathered, so that the table of indices is short.
    block = int(np.gcd(window_size, stride))
    blocks = b.calc("FLOOR_DIV", samples, block)
    signal = b.narrow(b.transpose(audio, [1, 0]), 1, 0, b.calc("MUL", blocks, block))
    starts = b.expand(b.op("MUL", b.arange(count), stride // block), 1)
    indices = b.op("ADD", starts, b.arange(window_size // block))
    frames = b.reshape(b.gather(b.reshape(signal, [channels, blocks, block]), indices, 1), [-1, window_size])
    spectrum = fourier.real_spectrum(b, frames, length, spectra.hann_window(window_size))
    power = complex.squared_magnitude(b, spectrum)
    return b.reshape(power if magnitude_squared else b.op("SQRT", power), [channels, count, length // 2 + 1])


def _times(b: Builder, x: Tensor, matrix: Array) -> Tensor:
    return b.op("FULLY_CONNECTED", x, np.ascontiguousarray(matrix.T, np.float32), None, keepNumDims=True)


def _bins_that_count(b: Builder, bins: int, rate: Size, lower: float, upper: float) -> Tensor:
    """As in `spectra.mel_filters`. It is settled exactly, by comparing rates."""
    share = np.arange(bins) / (2 * (bins - 1))
    with np.errstate(divide="ignore"):
        least = np.where(share > 0, np.floor(lower / (share - share[1] / 2)), _MAX_RATE)
        most = np.ceil(upper / share)
    above, below = (b.constant(x.clip(0, _MAX_RATE), "int32") for x in (least, most))
    return b.op("LOGICAL_AND", b.op("GREATER", rate, above), b.op("LESS", rate, below))


def _mel_filters(b: Builder, bins: int, rate: Size, bands: int, lower: float, upper: float) -> Tensor:
    """[bands, bins]: `spectra.mel_filters` at run time, for all bins.

    The logarithm of a band's energy needs even its smallest weights to a small relative error. So each bin's distance
    from each band's edge is taken in integers, where nothing cancels.
    """
    unit, growth = 2 * (bins - 1), math.log((700 + upper) / (700 + lower)) / (bands + 1)
    edges = ((700 + lower) * np.exp(growth * np.arange(bands + 2)[:, None]) - 700) * unit
    edges[[0, -1], 0] = lower * unit, upper * unit
    if edges.max() >= 2**53:
        raise Declined("its upper frequency is too high")
    frequencies = Term(b, b.cast(b.vector([rate]), "int64")) * np.arange(bins, dtype=np.int64)
    gaps = (frequencies - edges.round().astype(np.int64)).cast("float32") - (edges - edges.round())
    places = log1p(gaps / (edges + 700 * unit)) / growth
    return places.narrow(0, 0, bands).op("MINIMUM", -places.narrow(0, 2, bands)).op("RELU").tensor


@rule("Mfcc")
def mfcc(
    b: Builder,
    spectrogram: Tensor,
    sample_rate: Tensor,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Tensor:
    b.prefer_kernel()
    channels, frames, bins = b.shape(spectrogram, 3)
    b.require_rank(0, sample_rate)
    bins, bands = b.static(bins, "the number of bins"), filterbank_channel_count
    cosines = spectra.dct_matrix(bands, dct_coefficient_count)
    lower, upper, rate = lower_frequency_limit, upper_frequency_limit, b.size(sample_rate)
    # For a rate that is not known, this only checks the attributes.
    bank = spectra.mel_filters(bins, rate if is_known(rate) else 1, bands, lower, upper)
    if 0 in (channels, frames) or (is_known(rate) and bank is None):
        return b.zeros([channels, frames, dct_coefficient_count], "float32")
    reaches_upper = b.op("GREATER", rate, min(int(2 * upper * (bins - 1) / bins), _MAX_RATE))
    if is_known(rate) and bank and len(bank[1]):
        energies = _times(b, b.op("SQRT", b.narrow(spectrogram, 2, bank[0].start, len(bank[1]))), bank[1])
    else:
        rate = at_least(b, rate, 1, "the sample rate is not positive")
        counts = b.op("LOGICAL_AND", _bins_that_count(b, bins, rate, lower, upper), reaches_upper)
        amplitudes = b.op("SQRT", b.op("SELECT_V2", counts, spectrogram, 0.0))
        weights = _mel_filters(b, bins, rate, bands, lower, upper)
        energies = b.op("FULLY_CONNECTED", amplitudes, weights, None, keepNumDims=True)
    # Unlike MAXIMUM, RELU keeps NaN.
    floored = (Term(b, energies) - spectra.MEL_FLOOR).op("RELU") + spectra.MEL_FLOOR
    coefficients = _times(b, floored.log().tensor, cosines)
    return b.op("MUL", coefficients, b.cast(reaches_upper, "float32"))


@rule("CTCGreedyDecoder")
def ctc_greedy_decoder(
    b: Builder, inputs: Tensor, sequence_length: Tensor, *, merge_repeated: bool, blank_index: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    b.prefer_kernel()
    steps, batch, classes = b.shape(inputs, 3)
    if 0 in (steps, batch, classes):
        raise Declined("its input is empty")
    lengths = fitted(b, sequence_length, b.shape(sequence_length), [batch], "the lengths' shape")
    lengths = checked(b, lengths, b.op("GREATER", lengths, b.size(steps)), "a sequence is too long")
    is_few = b.op("LESS", b.size(classes), max(blank_index + 1, -blank_index))
    inputs = checked(b, inputs, is_few, "blank_index is out of range")
    blank = b.calc("ADD", classes, blank_index) if blank_index < 0 else blank_index
    winners = b.op("ARG_MAX", inputs, 2, outputType=schema.TYPE_NUMBERS["int32"])
    best = b.transpose(winners, [1, 0])
    running = b.op("LESS", b.arange(steps), b.expand(lengths, 1))
    emitted = b.op("LOGICAL_AND", running, b.op("NOT_EQUAL", best, blank))
    if merge_repeated:
        previous = b.narrow(b.op("PADV2", best, [[0, 0], [1, 0]], -1), 1, 0, steps)
        emitted = b.op("LOGICAL_AND", emitted, b.op("NOT_EQUAL", best, previous))

    ones = b.cast(emitted, "int32")
    counts = b.reduce("SUM", ones, [1])
    longest = b.reduce("REDUCE_MAX", b.op("PAD", counts, [[0, 1]]), [0])
    indices = b.op("WHERE", b.op("LESS", b.arange(steps), b.expand(counts, 1)))
    places = b.reshape(b.op("WHERE", b.reshape(emitted, [-1])), [-1])
    labels = b.gather(b.cast(b.reshape(best, [-1]), "int64"), places)
    peaks = b.op("SELECT_V2", running, b.transpose(b.op("GATHER", inputs, winners, axis=2, batchDims=2), [1, 0]), 0.0)
    cost = b.op("NEG", b.reduce("SUM", peaks, [1], keep=True))
    return indices, labels, b.cast(b.vector([batch, longest]), "int64"), cost
