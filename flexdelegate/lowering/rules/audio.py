"""Spectrograms, mel-frequency cepstral coefficients and greedy CTC decoding."""

from __future__ import annotations

import numpy as np

from flexdelegate import limits
from flexdelegate.kernels.audio import spectra
from flexdelegate.kernels.values import Array
from flexdelegate.lowering.builder import Builder
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.target import Declined
from subgraphs import Tensor, schema


@rule("AudioSpectrogram")
def audio_spectrogram(b: Builder, audio: Tensor, *, window_size: int, stride: int, magnitude_squared: bool) -> Tensor:
    b.prefer_kernel()
    from flexdelegate.lowering.rules import complex, fourier

    samples, channels = b.shape(audio)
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
    channels, frames, bins = b.shape(spectrogram)
    bins, rate = b.static(bins, "the number of bins"), b.known(sample_rate, "sample_rate").item()
    cosines = spectra.dct_matrix(filterbank_channel_count, dct_coefficient_count)
    bank = spectra.mel_filters(bins, rate, filterbank_channel_count, lower_frequency_limit, upper_frequency_limit)
    if bank is None or 0 in (channels, frames):
        return b.zeros([channels, frames, dct_coefficient_count], "float32")
    used, filters = bank
    if not len(filters):
        raise Declined("no bin lies between its frequency limits")
    energies = _times(b, b.op("SQRT", b.narrow(spectrogram, 2, used.start, len(filters))), filters)
    return _times(b, b.op("LOG", b.op("MAXIMUM", energies, spectra.MEL_FLOOR)), cosines)


@rule("CTCGreedyDecoder")
def ctc_greedy_decoder(
    b: Builder, inputs: Tensor, sequence_length: Tensor, *, merge_repeated: bool, blank_index: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    b.prefer_kernel()
    steps, batch, classes = b.shape(inputs)
    if 0 in (steps, batch, classes):
        raise Declined("its input is empty")
    blank = b.calc("ADD", classes, blank_index) if blank_index < 0 else blank_index
    best = b.transpose(b.op("ARG_MAX", inputs, 2, outputType=schema.TYPE_NUMBERS["int32"]), [1, 0])
    running = b.op("LESS", b.arange(steps), b.expand(sequence_length, 1))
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
    peaks = b.op("SELECT_V2", running, b.transpose(b.reduce("REDUCE_MAX", inputs, [2]), [1, 0]), 0.0)
    cost = b.op("NEG", b.reduce("SUM", peaks, [1], keep=True))
    return indices, labels, b.cast(b.vector([batch, longest]), "int64"), cost
