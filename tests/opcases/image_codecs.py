import io
import struct
import zlib

import numpy as np
from PIL import Image

from tests.oracle.draw import sampler

ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))


def picture(draw, channels):
    """Waves with a little noise."""
    rows, columns = np.ogrid[: draw.int(1, 24), : draw.int(1, 24)]
    waves = [
        np.sin(rows * draw.float(0, 0.4) + columns * draw.float(0, 0.4) + draw.float(0, 6)) for _ in range(channels)
    ]
    return (np.stack(waves, -1) * 110 + 128 + draw.rng.integers(-8, 8, (*waves[0].shape, channels))).astype(np.uint8)


def jpeg_file(draw, subsampling=0, mode=None):
    mode = mode or draw.choice(["RGB", "RGB", "RGB", "L", "CMYK"])
    pixels, file = picture(draw, len(mode)), io.BytesIO()
    image = Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
    image.save(file, "JPEG", quality=draw.int(50, 95), subsampling=subsampling, progressive=draw.flag(0.2))
    return file.getvalue()


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_file(draw):
    kind, channels = draw.choice([(0, 1), (2, 3), (2, 3), (3, 1), (4, 2), (6, 4)])
    depth = draw.choice({0: [1, 2, 4, 8, 16], 3: [1, 2, 4, 8]}.get(kind, [8, 8, 16]))
    height, width, interlaced = draw.int(1, 9), draw.int(1, 9), draw.flag(0.3)
    samples = draw.array("uint16", (height, width, channels), 0, 2**depth - 1)
    parts = [samples[y::down, x::across] for y, x, down, across in ADAM7] if interlaced else [samples]
    bits = [line[..., None] >> np.arange(depth)[::-1] & 1 for part in parts if part.size for line in part]
    pixels = zlib.compress(b"".join(b"\0" + np.packbits(line).tobytes() for line in bits))
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, interlaced))]
    if depth < 16 and draw.flag(0.3):
        chunks.append(draw.choice([(b"sRGB", b"\0"), (b"gAMA", struct.pack(">I", draw.choice([45455, 100000])))]))
    if kind == 3:
        chunks.append((b"PLTE", draw.rng.bytes(3 << depth)))
    if kind < 4 and draw.flag(0.4):
        chunks.append((b"tRNS", draw.rng.bytes(2) if kind == 3 else samples[0, 0].astype(">u2").tobytes()))
    chunks += [(b"IDAT", pixels[:5]), (b"IDAT", pixels[5:]), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def gif_file(draw):
    height, width = draw.int(1, 9), draw.int(1, 9)
    data = b"GIF89a" + struct.pack("<HHBBB", width, height, 0x82, 0, 0) + draw.rng.bytes(24)
    for _ in range(draw.choice([1, 1, 2, 3])):
        top, left = (draw.int(0, size - 1) * draw.flag(0.3) for size in (height, width))
        data += struct.pack("<3sBHBB", b"!\xf9\x04", draw.int(0, 3) << 2 | draw.flag(), 0, draw.int(0, 7), 0)
        local = draw.flag(0.3)
        data += struct.pack("<cHHHHB", b",", left, top, width - left, height - top, 0x82 * local | 0x40 * draw.flag())
        # With 7 bits for a colour, codes are whole bytes for as long as the table is not full.
        codes = b"\x80" + draw.array("uint8", [(height - top) * (width - left)], 0, 7).tobytes() + b"\x81"
        data += draw.rng.bytes(24 * local) + bytes([7, len(codes)]) + codes + b"\0"
    return data + b";"


def bmp_file(draw):
    height, width, channels = draw.int(1, 5), draw.int(1, 5), draw.choice([1, 3, 3, 4])
    pixels = draw.rng.bytes(height * ((width * channels + 3) // 4 * 4))
    layout = struct.pack("<IiiHH24x", 40, width, height * draw.choice([1, -1]), 1, 8 * channels)
    return struct.pack("<2sI4xI", b"BM", 54 + len(pixels), 54) + layout + pixels


FILES = {"DecodePng": png_file, "DecodeGif": gif_file, "DecodeBmp": bmp_file, "DecodeJpeg": jpeg_file}


@sampler("DecodePng", "DecodeImage", recorded=50)
@sampler("DecodeGif", "DecodeBmp", "DecodeJpeg", recorded=16)
def decodes(draw, case):
    make = FILES[case.op] if case.op in FILES and draw.flag(0.85) else draw.choice(list(FILES.values()))
    data = make(draw)
    attrs = {} if case.op == "DecodeGif" else {"channels": draw.choice([0, 0, 1, 3, 3, 4])}
    if case.op == "DecodePng":
        attrs["dtype"] = draw.choice(["uint8", "uint16"])
    if case.op == "DecodeImage":
        # TensorFlow allocates a negative size for a top-down BMP of another dtype.
        dtypes = ["uint8"] if make is bmp_file and data[25] else ["uint8", "uint16", "float32"]
        attrs |= {"dtype": draw.choice(dtypes), "expand_animations": draw.flag()}
    case.run(case.op, data[: len(data) // 2] if draw.flag(0.05) else data, **attrs)


@sampler("DecodeJpeg", "DecodeAndCropJpeg", recorded=16)
def decodes_with_options(draw, case):
    subsampling, fast, ratio = draw.int(0, 2), draw.flag(), draw.choice([1, 1, 1, 2, 4, 8])
    # TensorFlow smooths chroma without the pixels beyond a crop, so its edge columns differ from the whole image's.
    smooth = draw.flag() and not (subsampling and case.op == "DecodeAndCropJpeg")
    data = jpeg_file(draw, subsampling, "RGB")
    height, width = (-(-size // ratio) for size in Image.open(io.BytesIO(data)).size[::-1])
    top, left = draw.int(0, height - 1), draw.int(0, width - 1)
    window = np.int32([top, left, draw.int(1, height - top + draw.flag(0.1)), draw.int(1, width - left)])
    case.run(
        case.op,
        data,
        *[window] * (case.op == "DecodeAndCropJpeg"),
        channels=draw.choice([0, 1, 3]),
        ratio=ratio,
        dct_method="INTEGER_FAST" if fast else "INTEGER_ACCURATE",
        fancy_upscaling=smooth,
        try_recover_truncated=draw.flag(0.2),
    )


@sampler("DecodeJpeg", "DecodeImage")
def decodes_subsampled_chroma(draw, case):
    case.run(case.op, jpeg_file(draw, draw.int(1, 2), "RGB"))


@sampler("EncodePng")
def encodes_png(draw, case):
    dtype = draw.choice(["uint8", "uint16"])
    image = draw.array(dtype, (draw.int(1, 6), draw.int(1, 6), draw.int(1, 5)), 0, 65535)
    # The filters, and so the bytes, are the encoder's choice.
    case.unchecked.append(case.run(case.op, image, compression=draw.int(-1, 9)))
    case.run("DecodePng", case.unchecked[0], dtype=dtype)


@sampler("EncodePng", recorded=2)
def encodes_a_batch(draw, case):
    case.unchecked.append(case.run(case.op, draw.array("uint8", (*draw.shape(1, 2, empty=0), 2, 2, 3))))


@sampler("EncodeJpeg", "EncodeJpegVariableQuality")
def encodes_jpeg(draw, case):
    image, quality = picture(draw, draw.choice([1, 1, 3, 3, 3, 3, 3, 2])), draw.int(0, 102)
    if case.op == "EncodeJpegVariableQuality":
        case.run(case.op, image, np.int32(quality))
        return
    attrs = {name: draw.flag() for name in ("progressive", "optimize_size", "chroma_downsampling")}
    attrs |= {"density_unit": draw.choice(["in", "cm"]), "x_density": draw.int(1, 600), "y_density": draw.int(1, 600)}
    attrs |= {"format": draw.choice(["", "", "", "rgb", "grayscale"]), "xmp_metadata": draw.choice(["", "<x/>"])}
    case.run(case.op, image, quality=quality, **attrs)
