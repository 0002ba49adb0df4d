import numpy as np

from tests.opcases._text import ASCII, UNICODE, row_splits, tensor, texts
from tests.oracle.draw import ANY, INDEX, sampler

SEPARATORS = ["", " ", ", ", "\xe9"]
UNITS = ["BYTE", "UTF8_CHAR"]


@sampler("StringLength")
def length(draw, case):
    case.run(case.op, texts(draw), unit=draw.choice(UNITS))


@sampler("StringLower", "StringUpper", recorded=12)
def letter_case(draw, case):
    case.run(case.op, texts(draw), encoding=draw.choice(["", "", "utf-8", "utf-8", "utf-8", "latin-1"]))


@sampler("StringStrip")
def strip(draw, case):
    case.run(case.op, texts(draw))


@sampler("Substr", recorded=24)
def substr(draw, case):
    shape, dtype = draw.shape(max_rank=2, empty=0), draw.choice(INDEX)
    other = draw.choice([(), (), shape, draw.broadcastable(shape)])
    x = texts(draw, draw.broadcastable(shape) if draw.flag(0.2) else shape, least=draw.choice([0, 3, 3, 3]))
    case.run(case.op, x, draw.array(dtype, other, -3, 3), draw.array(dtype, other, -1, 6), unit=draw.choice(UNITS))


@sampler("StringJoin")
def join(draw, case):
    shape = draw.shape(max_rank=3)
    inputs = [texts(draw, draw.choice([shape] * 8 + [(), (), (5,)])) for _ in range(draw.int(1, 3))]
    case.run(case.op, inputs, separator=draw.choice(SEPARATORS))


@sampler("ReduceJoin", recorded=16)
def reduce_join(draw, case):
    x = texts(draw, draw.shape(1, 3), most=2)
    axes = draw.rng.permutation(x.ndim)[: draw.int(0, x.ndim)] - x.ndim * draw.flag()
    axes = np.int32(draw.int(-x.ndim, x.ndim)) if draw.flag(0.3) else axes.astype(np.int32)
    case.run(case.op, x, axes, keep_dims=draw.flag(), separator=draw.choice(SEPARATORS))


@sampler("UnsortedSegmentJoin", recorded=12)
def segment_join(draw, case):
    x, count = texts(draw, draw.shape(1, 3), most=2), draw.int(1, 4)
    ids = draw.array(draw.choice(INDEX), x.shape[: draw.int(1, x.ndim)], -draw.flag(0.05), count - draw.flag(0.9))
    case.run(case.op, x, ids, np.array(count, draw.choice(INDEX)), separator=draw.choice(SEPARATORS))


@sampler("StringSplit", recorded=12)
def split_on_any(draw, case):
    delimiter = draw.choice([b"", b" ", b" ", b" ,.", b"\xc3\xa9"])
    case.run(case.op, texts(draw, draw.shape(1, 1)), delimiter, skip_empty=draw.flag())


@sampler("StringSplitV2", recorded=24)
def split(draw, case):
    x = texts(draw, draw.shape(1, 2 if draw.flag(0.1) else 1))
    case.run(case.op, x, draw.choice([b"", b"", b" ", b"  ", b"ab"]), maxsplit=draw.choice([-1, -1, -2, 0, 1, 2]))


@sampler("StringNGrams", recorded=20)
def ngrams(draw, case):
    splits = row_splits(draw, draw.int(0, 4), draw.choice(INDEX), 4)
    case.run(
        case.op,
        texts(draw, (splits[-1] + draw.flag(0.05),), most=2),
        splits,
        separator=draw.choice(SEPARATORS),
        ngram_widths=[draw.int(1, 5) for _ in range(draw.int(0, 3))],
        left_pad=draw.choice(["", "<"]),
        right_pad=draw.choice(["", ">"]),
        pad_width=draw.choice([-1, 0, 0, 1, 2]),
        preserve_short_sequences=draw.flag(),
    )


def numbers(draw, dtype):
    x = draw.array(dtype, draw.shape(max_rank=3), -100, 100, special=0.2)
    return (x * x.dtype.type(draw.choice([1, 1e-6, 1e7]))) if dtype in ("float32", "float64") else x


@sampler("AsString", recorded=40)
def as_string(draw, case):
    dtype = draw.choice([*ANY, "string", "bool"])
    attrs = {"width": draw.choice([-1, -1, 0, 3, 12]), "fill": draw.choice(["", "", "0", "0", " ", "+", "-", "#", "x"])}
    if "float" in dtype or "complex" in dtype or draw.flag(0.1):
        attrs |= {"precision": draw.choice([-1, 0, 2, 9]), "scientific": draw.flag(0.3), "shortest": draw.flag(0.3)}
    x = texts(draw, pieces=[b"a", b"bc", b" ", b"%"]) if dtype == "string" else numbers(draw, dtype)
    case.run(case.op, x, **attrs)


@sampler("StringFormat", recorded=24)
def string_format(draw, case):
    dtypes = [draw.choice([*ANY, "string", "string", "bool"]) for _ in range(draw.int(1, 2))]
    inputs = [texts(draw) if dtype == "string" else numbers(draw, dtype) for dtype in dtypes]
    placeholder = draw.choice(["%s", "{}"])
    template = "x" + f"={placeholder};" * (len(inputs) + draw.flag(0.05))
    case.run(case.op, inputs, template=template, placeholder=placeholder, summarize=draw.choice([-1, 0, 1, 1, 3]))


INTEGERS = b"0|7|+12| 42 |\t5\n|007|2147483647|-1|-0|-2147483648".split(b"|")
REALS = b"1.5|-.5|5.|1e5|-2E-3|1e400|1e-400|inf|-Infinity|NaN|nan(1)|0x1A|-0x1.8p3|0x1p9999|3.4028236e38".split(b"|")
ODD = b"| |1_0|1f|- 1|+-1|1e|0x|1\0|2147483648|4294967296|9223372036854775808|18446744073709551616|1.0".split(b"|")


@sampler("StringToNumber", recorded=30)
def to_number(draw, case):
    dtype = draw.choice(["float32", "float32", "float64", "int32", "int64", "uint32", "uint64"])
    usual = INTEGERS + REALS if "float" in dtype else INTEGERS[:7] if "u" in dtype else INTEGERS
    x = texts(draw, pieces=usual, least=1, most=1) if draw.flag(0.6) else tensor([draw.choice(ODD + INTEGERS[7:])])
    case.run(case.op, x, out_type=dtype)


PATTERNS = [
    *("a", "ab", "the ", "\xe9", " ", "", ".", ".+", "a*", "b?", "^", "$", "^a", r"\b", r"\.", "a|ab|", "(?i)z|\xe9"),
    *(r"\s", r"\s+", r"\S+", r"\W", r"\d", r"\w+", "[^a-z ]", "[^a-z0-9]+", "[[:punct:]]", "[^[:alpha:]7]+", "[]a]"),
    *(r"\pL", r"\PL+", r"\p{Han}", r"[\x80-\xff]", "[\xe9a]+", "[a][b]", "[!-[:alpha:]]", "[a-b]+?", r"\C"),
    *("a[^b]+b|[[:punct:]]", r"the?\s*\S", r"\d+|a.|\W", r"a\pL+|\n", "a{2}", "[-[:alpha:]]", ".+.+"),
    *("(a)(b)?", r"(\w+)\s+(\w+)", "([.,!])", "(?s).*", "(", "a**", r"(a)\1"),
    r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']',
]
REWRITES = ["", "", "", " ", " ", "<>", "<>", r"[\0]", r" \1 ", r"\2\1", r"\\", r"a\qb", "a\\", "\xe9"]


@sampler("StaticRegexReplace", "RegexReplace", recorded=60)
def replace(draw, case):
    x, pattern, rewrite = texts(draw, draw.shape(max_rank=2)), draw.choice(PATTERNS), draw.choice(REWRITES)
    if case.op == "RegexReplace":
        case.run(case.op, x, pattern.encode(), rewrite.encode(), replace_global=draw.flag(0.8))
    else:
        case.run(case.op, x, pattern=pattern, rewrite=rewrite, replace_global=draw.flag(0.8))


@sampler("StaticRegexFullMatch", "RegexFullMatch", recorded=16)
def full_match(draw, case):
    x, pattern = texts(draw, most=2), draw.choice(PATTERNS)
    if case.op == "RegexFullMatch":
        case.run(case.op, x, pattern.encode())
    else:
        case.run(case.op, x, pattern=pattern)


OUTPUT_ENCODINGS = ["UTF-8", "UTF-8", "UTF-16-BE", "UTF-32-BE"]


def error_policy(draw):
    errors = draw.choice(["replace", "replace", "ignore", "strict"])
    return {"errors": errors, "replacement_char": draw.choice([0xFFFD, 0xFFFD, 63, 0, 0x1F600])}


@sampler("UnicodeDecode", "UnicodeDecodeWithOffsets", "UnicodeTranscode", recorded=30)
def decode(draw, case):
    encoding = draw.choice(["UTF-8"] * 6 + ["utf8", "US-ASCII", "ISO-8859-1"])
    x = texts(draw)
    if draw.flag(0.3):
        codec = draw.choice(["UTF-16-BE", "UTF-16-LE", "UTF-32-BE", "UTF-32-LE"])
        encoding, mark = (codec, "") if draw.flag() else (codec[:6], "\ufeff" * (draw.flag() or "LE" in codec))
        # Two TensorFlow faults are avoided: a byte order mark with nothing after it reads as U+FFFF, and the
        # converter's state leaks from string to string, so that later marks are kept or dropped by chance.
        x = texts(draw, None if encoding == codec else (1,), ASCII + UNICODE, least=2)
        tails = [b""] * 6 + [b"\1", "\ud800a".encode(codec, "surrogatepass"), "\udc00".encode(codec, "surrogatepass")]
        x = tensor([(mark + item.decode()).encode(codec) + draw.choice(tails) for item in x.flat], x.shape)
    attrs = error_policy(draw) | {"input_encoding": encoding, "replace_control_characters": draw.flag(0.3)}
    if case.op == "UnicodeTranscode":
        attrs["output_encoding"] = draw.choice(OUTPUT_ENCODINGS)
    elif case.op == "UnicodeDecode":  # With offsets, int32 splits abort TensorFlow.
        attrs["Tsplits"] = draw.choice(INDEX)
    case.run(case.op, x, **attrs)


@sampler("UnicodeEncode", recorded=30)
def encode(draw, case):
    splits = row_splits(draw, draw.int(0, 4), draw.choice(INDEX), 4)
    points = [0, 65, 97, 0xE9, 0x4E2D, 0xFFFD, 0x1F600]
    points += [-1, 0xD800, 0xDC00, 0xFDD0, 0xFFFF, 0x1FFFE, 0x110000] * draw.flag()
    values = np.array([draw.choice(points) for _ in range(splits[-1] + draw.flag(0.05))], np.int32)
    case.run(case.op, values, splits, output_encoding=draw.choice(OUTPUT_ENCODINGS), **error_policy(draw))


@sampler("EncodeBase64")
def to_base64(draw, case):
    case.run("DecodeBase64", case.run(case.op, texts(draw), pad=draw.flag()))


@sampler("DecodeBase64", recorded=24)
def from_base64(draw, case):
    case.run(case.op, texts(draw, (), [b"YQ", b"YWJj", b"YWI", b"-_", b"R", b"=", b"==", b"+/", b"\n"], most=3))


RAW_TYPES = ["float32", "float64", "float16", "bfloat16", "int8", "uint8", "int16", "uint16", "int32", "int64"]


@sampler("DecodeRaw", recorded=20)
def decode_raw(draw, case):
    dtype = np.dtype(draw.choice([*RAW_TYPES, "complex64", "complex128", "bool"]))
    size = dtype.itemsize * draw.int(0, 3) + draw.flag(0.05)
    pieces = [b"\0", b"\1"] if dtype.kind == "b" else [b"\0", b"\1", b"?", b"@", b"\xc1"]
    x = texts(draw, pieces=pieces, least=size, most=size + draw.flag(0.05))
    case.run(case.op, x, out_type=dtype, little_endian=draw.flag())


@sampler("DecodePaddedRaw", recorded=16)
def decode_padded_raw(draw, case):
    dtype = np.dtype(draw.choice(RAW_TYPES))
    size = np.int32(dtype.itemsize * draw.int(draw.flag(0.9), 3) + draw.flag(0.05))
    x = texts(draw, pieces=[b"\0", b"\1", b"?", b"@", b"\xc1"], most=12)
    case.run(case.op, x, size, out_type=dtype, little_endian=draw.flag())


@sampler("SerializeTensor", "ParseTensor", recorded=12)
def serialize(draw, case):
    dtype = draw.choice([*ANY, "string"])
    serialized = case.run("SerializeTensor", draw.array(dtype, draw.shape()))
    if case.op == "ParseTensor":
        case.run(case.op, serialized if draw.flag(0.9) else b"\xff", out_type=dtype if draw.flag(0.9) else "int8")
