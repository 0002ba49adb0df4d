import struct

import numpy as np

from tests.oracle.draw import sampler


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body


def wav_file(draw):
    channels, rate = draw.int(1, 3), draw.choice([8000, 16000, 44100])
    layout = struct.pack("<HHIIHH", 1, channels, rate, rate * channels * 2, channels * 2, 16) + bytes(2 * draw.flag())
    samples = draw.array("int16", (draw.int(0, 12), channels), -30000, 30000, special=0.2)
    chunks = [
        chunk(draw.choice([b"JUNK", b"bext", b"LIST"]), bytes(draw.int(0, 5))) * draw.flag(0.2),
        chunk(b"fmt ", layout),
        chunk(b"LIST", bytes(draw.int(0, 5))) * draw.flag(0.3),
        chunk(b"data", samples.tobytes()),
        chunk(draw.choice([b"id3 ", b"data"]), bytes(4)) * draw.flag(0.2),
    ]
    return chunk(b"RIFF", b"WAVE" + b"".join(chunks))


@sampler("DecodeWav", recorded=30)
def reads(draw, case):
    data = bytearray(wav_file(draw))
    if draw.flag(0.2):
        data[draw.int(0, 43)] = draw.int(0, 255)
    if draw.flag(0.1):
        del data[draw.int(0, len(data)) :]
    sizes = {name: draw.choice([-1, draw.int(0, most)]) for name, most in (("channels", 4), ("samples", 15))}
    case.run(case.op, bytes(data), **{f"desired_{name}": size for name, size in sizes.items()})


@sampler("EncodeWav")
def writes(draw, case):
    audio = draw.array("float32", draw.shape(2, 2, 6), -1.2, 1.2)
    halves = np.round(audio * 65536) / 65536
    case.run(case.op, halves if draw.flag() else audio, np.int32(draw.choice([8000, 44100] * 5 + [0])))


@sampler("AudioSpectrogram", recorded=12)
def spectrograms(draw, case):
    audio = draw.array("float32", (draw.int(0, 100), draw.int(1, 2)), -1, 1)
    case.run(case.op, audio, window_size=draw.int(1, 40), stride=draw.int(3, 30), magnitude_squared=draw.flag())


@sampler("Mfcc", recorded=12)
def cepstra(draw, case):
    shape = (draw.int(1, 2), draw.int(0, 3), draw.choice([9, 33, 129]))
    attrs = {
        "lower_frequency_limit": draw.choice([0.0, 20.0, draw.float(0, 500)]),
        "upper_frequency_limit": draw.choice([4000.0, draw.float(400, 4000)]),
        "filterbank_channel_count": draw.int(8, 40),
        "dct_coefficient_count": draw.int(1, 13),
    }
    spectrogram = draw.array("float32", shape, 0, 9) * draw.flag(0.9)
    case.run(case.op, spectrogram, np.int32(draw.choice([8000, 16000, 22050] * 3 + [6000])), **attrs)


def logits(draw, most_steps):
    steps, batch = draw.int(1, most_steps), draw.int(1, 3)
    lengths = draw.array("int32", [batch], steps // 2, steps + draw.flag(0.05))
    spread = draw.choice([1, 3, 3, 10])
    values = draw.array(draw.choice(["float32", "float64"]), (steps, batch, draw.int(2, 8)), -spread, spread)
    return values, lengths


@sampler("CTCGreedyDecoder", recorded=12)
def decodes_greedily(draw, case):
    values, lengths = logits(draw, 12)
    values = np.round(values) if draw.flag(0.3) else values
    case.run(case.op, values, lengths, merge_repeated=draw.flag(), blank_index=draw.choice([-1, draw.int(-3, 3)]))


@sampler("CTCBeamSearchDecoder", recorded=40)
def searches(draw, case):
    values, lengths = logits(draw, 40)
    if draw.flag(0.15):  # Probabilities far below the least float64.
        values = values.astype(np.float64) * 100
    elif draw.flag(0.1):
        values[:, :, 0] = -np.inf
    width = draw.choice([1, 2, 3, 4, 8, 16, 100])
    case.tolerance = 1e-6  # TensorFlow adds float64 log-probabilities with float32's exp.
    case.run(
        case.op, values, lengths, beam_width=width, top_paths=draw.int(1, min(width, 4)), merge_repeated=draw.flag()
    )


@sampler("CTCLoss", recorded=16)
def losses(draw, case):
    values, lengths = logits(draw, 12)
    counts = draw.array("int32", lengths.shape, int(draw.flag(0.95)), len(values) // 2 + 1)
    indices = np.argwhere(np.arange(counts.max()) < counts[:, None])
    labels = draw.array("int32", [len(indices)], 0, values.shape[2] - 1 - draw.flag(0.85))
    labels[indices[:, 1] == 0] %= values.shape[2] - 1  # With nothing but blanks, TensorFlow writes out of bounds.
    flags = ("preprocess_collapse_repeated", "ctc_merge_repeated", "ignore_longer_outputs_than_inputs")
    case.tolerance = 1e-4
    case.run(case.op, values, indices, labels, lengths, **{name: draw.flag() for name in flags})
