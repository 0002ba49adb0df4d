"""The ops of TensorFlow Text."""

import numpy as np

from tests.opcases._text import ASCII, BROKEN, UNICODE, nested_splits, row_splits, tensor, texts
from tests.oracle.cases import tokenizer_models
from tests.oracle.draw import INDEX, sampler


def encoded(text):
    return [piece.encode() for piece in text.split("|")]


WORDS = encoded("a|b|ab|aba|the|then|7| | |,|\xe9|##|#|\u3000|\u201c|\u6587")
MARKED = encoded("e|A|\u0301|\u0323|\u0345|\u1100|\u1161|\u11a8|\uac00|\ufb01|\u212b|\xbc|\xad|\u1e9b|\uff76|\uff9e")
SENTENCES = encoded("a|Bc|.|.|!|?|...|\u2026|(|(|)|)|\"|''|:)|:-))|D:<|^_^;;|U.S.|U.|\u3002|\u300d|>|\u3000|\0")


def lines(draw, pieces=WORDS, most=10):
    pieces = pieces * 3 + draw.choice([[], ASCII + UNICODE, ASCII + UNICODE + BROKEN, ASCII + UNICODE + BROKEN])
    return texts(draw, (draw.int(1, 3) * draw.flag(0.95),), pieces, most=most)


def stored(name):
    return np.frombuffer(tokenizer_models()[name], np.uint8)


def id_rows(draw, size, dtype="int64"):
    splits = row_splits(draw, draw.int(0, 3), dtype, most=6)
    return draw.array("int32", (splits[-1],), 0, size - 1), splits


def flags(draw, count):
    return [np.bool_(draw.flag(0.3)) for _ in range(count)]


@sampler("CaseFoldUTF8")
def case_fold(draw, case):
    case.run(case.op, lines(draw, MARKED))


@sampler("NormalizeUTF8")
def normalize(draw, case):
    case.run(case.op, lines(draw, MARKED), normalization_form=draw.choice(["NFC", "nfd", "NFKC", "NFKD"]))


@sampler("NormalizeUTF8WithOffsetsMap", "FindSourceOffsets")
def source_offsets(draw, case):
    x, form = texts(draw, (draw.int(1, 2),), MARKED * 3 + ASCII + UNICODE + BROKEN), draw.choice(["NFC", "NFKC"])
    maps = case.run("NormalizeUTF8WithOffsetsMap", x, normalization_form=form)[1]
    if case.op == "FindSourceOffsets":
        splits = np.arange(len(x) + 1, dtype=draw.choice(INDEX)) * 8
        case.run(case.op, maps, draw.array("int64", (splits[-1],), -1, 14), splits)


@sampler("FastBertNormalize")
def fast_bert_normalize(draw, case):
    model = stored(draw.choice(["bert_cased", "bert_uncased"]))
    case.run(case.op, lines(draw, MARKED), model, get_offsets=draw.flag(0.7))


@sampler("UnicodeScript", "WhitespaceTokenizeWithOffsets", "UnicodeScriptTokenizeWithOffsets")
def code_points(draw, case):
    splits = row_splits(draw, draw.int(1, 3), draw.choice(INDEX), most=8)
    splits[-1] += 1
    known = [*map(ord, "ab  \t,7\0\u0301\u0436\u4e2d\u3042\u3000\u1680"), -1, 0xD800, 0x110000, draw.int(0, 0x1FFFF)]
    # Without any token, TensorFlow Text's whitespace tokenizer crashes.
    points = np.int32([*(draw.choice(known) for _ in range(splits[-1] - 1)), draw.choice(known[:2])])
    attrs = {"keep_whitespace": draw.flag()} if case.op == "UnicodeScriptTokenizeWithOffsets" else {}
    case.run(case.op, *([points] if case.op == "UnicodeScript" else [points, splits]), **attrs)


@sampler("TFText>WhitespaceTokenizeWithOffsetsV2")
def whitespace(draw, case):
    case.run(case.op, lines(draw), tokenizer_models()["whitespace"])


@sampler("RegexSplitWithOffsets")
def regex_split(draw, case):
    delimiter = draw.choice([rb"(\s)", rb"(\s+|\p{P})", rb"(\s|\p{Han}|,)", rb"(\pL+|\pN| ?[^\s\pL\pN]+)", rb"(^a|b$)"])
    case.run(case.op, lines(draw), delimiter, draw.choice([b"", rb"(\p{P}|\p{Han})", delimiter]))


@sampler("SplitMergeTokenizeWithOffsets", "TokenizerFromLogits")
def split_and_merge(draw, case):
    # TensorFlow Text reads past the end of a string whose last character breaks off.
    x, force = tensor([line + b"abc" for line in lines(draw, most=5)]), draw.flag()
    size = draw.choice([20, 20, 20, 20, 5])
    if case.op == "TokenizerFromLogits":
        case.run(case.op, x, draw.array("int32", (len(x), size, 2), 0, 2).astype("float32"), np.bool_(force))
    else:
        labels, splits = draw.array("int32", (len(x) * size,), 0, 2), np.arange(len(x) + 1, dtype="int32") * size
        case.run(case.op, x, labels, splits, force_split_at_break_character=force)


@sampler("TFText>ByteSplitWithOffsets", recorded=4)
def byte_split(draw, case):
    case.run(case.op, lines(draw, most=4))


@sampler("TFText>ByteSplitByOffsets")
def byte_split_by_offsets(draw, case):
    x = lines(draw)
    splits = row_splits(draw, len(x))
    sizes = np.repeat([len(line) + draw.flag(0.1) for line in x], np.diff(splits))
    bounds = np.int32([sorted([draw.int(0, size), draw.int(0, size)]) for size in sizes]).reshape(-1, 2)
    case.run(case.op, x, bounds[:, 0], bounds[:, 1], splits)


@sampler("WordpieceTokenizeWithOffsets", recorded=12)
def wordpiece(draw, case):
    table = case.run("HashTableV2", key_dtype="string", value_dtype="int64", shared_name="vocabulary")
    vocabulary = tensor(encoded("a|b|ab|the|\xe9|##a|##b|##ba|##7|##\xe9|##\0"))
    case.run("InitializeTableV2", table, vocabulary, np.arange(len(vocabulary)))
    case.run(
        case.op,
        lines(draw, encoded("a|b|ab|the|7|\xe9") * 3, most=4),
        table,
        suffix_indicator="##",
        max_bytes_per_word=draw.choice([4, 100]),
        max_chars_per_token=draw.choice([0, 0, 1, 2]),
        use_unknown_token=draw.flag(0.7),
        unknown_token="[UNK]",
        split_unknown_characters=draw.flag(),
        output_row_partition_type=draw.choice(["row_lengths", "row_splits"]),
    )


@sampler("FastWordpieceTokenizeWithOffsets", recorded=16)
def fast_wordpiece(draw, case):
    name = draw.choice(["text", "text", "words", "bare"])
    case.run(case.op, lines(draw, most=12 if name == "text" else 3), stored(f"wordpiece_{name}"))


@sampler("TFText>FastWordpieceDetokenize")
def fast_wordpiece_detokenize(draw, case):
    ids, splits = id_rows(draw, 24)
    name = draw.choice(["text", "words", "bare"] if len(splits) > 1 else ["text"])
    case.run(case.op, ids, splits, stored(f"wordpiece_{name}"))


def sentencepiece_handle(draw, case, names=("unigram", "spaced", "unprefixed", "bpe")):
    name = draw.choice(names)
    # TensorFlow's resource remembers options even if it has refused them, so no two cases share one.
    handle = case.run("SentencepieceOp", model=tokenizer_models()[name], shared_name=f"{name}{draw.int(0, 1 << 30)}")
    return handle, 300 if name == "bpe" else 36


@sampler("SentencepieceTokenizeOp", "SentencepieceTokenizeWithOffsetsOp", recorded=16)
def sentencepiece(draw, case):
    nbest = draw.flag(0.2)
    handle, _ = sentencepiece_handle(draw, case, ["unigram"]) if nbest else sentencepiece_handle(draw, case)
    attrs = {"out_type": draw.choice(["int32", "string"]), "Tsplits": draw.choice(INDEX), "return_nbest": nbest}
    # Of the pieces of a repeated word, several orders have the same score.
    x = tensor([draw.choice([b"the aba", b"then\xff", b"ab\0", b""])]) if nbest else lines(draw)
    case.run(case.op, handle, x, np.int32(draw.int(0, 1) + nbest), np.float32(1), *flags(draw, 3), **attrs)


@sampler("SentencepieceDetokenizeOp", recorded=16)
def sentencepiece_detokenize(draw, case):
    handle, size = sentencepiece_handle(draw, case)
    values, splits = id_rows(draw, size, draw.choice(INDEX))
    if draw.flag(0.4):
        pieces = (
            encoded("\u2581|\u2581|\u2581|\u2581a|\u2581a|b|the|<unk>|</s>|<0x41>|<0xC3>|<0xA9>|odd|\0") + BROKEN[:1]
        )
        values = texts(draw, values.shape, pieces, 1, 1)
    case.run(case.op, handle, values, splits, *flags(draw, 3))


@sampler("SentencepieceVocabSizeOp", "SentencepieceIdToStringOp", "SentencepieceStringToIdOp", recorded=4)
def sentencepiece_vocabulary(draw, case):
    handle, size = sentencepiece_handle(draw, case)
    inputs = {
        "SentencepieceVocabSizeOp": [],
        "SentencepieceIdToStringOp": [draw.array("int32", draw.shape(max_rank=2), 0, size - 1)],
        "SentencepieceStringToIdOp": [lines(draw, most=2)],
    }
    case.run(case.op, handle, *inputs[case.op])


@sampler("TFText>FastSentencepieceTokenize", recorded=16)
def fast_sentencepiece(draw, case):
    model = stored(draw.choice(["unigram", "spaced", "unprefixed"]) + "_encoder")
    case.run(case.op, model, lines(draw), np.int32(0), np.float32(1), *flags(draw, 3))


@sampler("TFText>FastSentencepieceDetokenize")
def fast_sentencepiece_detokenize(draw, case):
    model = stored(draw.choice(["unigram", "spaced", "unprefixed"]) + "_decoder")
    case.run(case.op, model, *id_rows(draw, draw.choice([36, 36, 36, 45]), "int32"))


@sampler("SentenceFragmentsV2", recorded=16)
def fragments_of_text(draw, case):
    case.run(case.op, lines(draw, [*SENTENCES, b" ", b" ", b" "], most=14))


@sampler("SentenceFragments", recorded=16)
def fragments_of_tokens(draw, case):
    lengths = np.diff(row_splits(draw, draw.int(0, 3), most=10))
    words = texts(draw, (lengths.sum(),), [*SENTENCES, *BROKEN[:2]], 1, 1)
    properties = np.int64([draw.choice([0, 0, 0, 0, 0, 1, 0x80, 0x100]) for _ in words])
    places = np.arange(len(words))
    case.run(case.op, lengths, places, places + 1, words, properties, input_encoding="UTF-8")


@sampler("TFText>RoundRobinTrim", "TFText>RoundRobinGenerateMasks")
def round_robin(draw, case):
    rows, index, dtype = draw.int(0, 3), draw.choice(INDEX), draw.choice(["int32", "int64", "string", "float32"])
    splits = [row_splits(draw, rows, index, most=6) for _ in range(draw.int(1, 4))]
    case.run(case.op, np.int32(draw.int(0, 12)), [draw.array(dtype, (x[-1],)) for x in splits], splits)


@sampler("TFText>NgramsStringJoin")
def ngrams(draw, case):
    splits, count = nested_splits(draw, draw.int(0, 2))
    # TensorFlow Text miscounts a dense tensor that holds 24 bytes or more, and crashes.
    x = (
        texts(draw, (count,), most=2)
        if splits
        else texts(draw, draw.shape(1, 2, empty=0), [b"a", b"\0", b"\xff"], 0, 1)
    )
    case.run(case.op, x, splits, width=draw.int(1, 3), axis=-1, string_separator=draw.choice([" ", "", "|\xe9"]))


@sampler("TFText>Utf8Binarize")
def binarize(draw, case):
    attrs = {"word_length": draw.int(1, 5), "bits_per_char": draw.choice([1, 7, 12, 24])}
    case.run(case.op, lines(draw, UNICODE, most=5), replacement_char=draw.choice([65533, 63]), **attrs)


@sampler("RougeL")
def rouge(draw, case):
    rows, index, dtype = draw.int(0, 4), draw.choice(INDEX), draw.choice(["int32", "int64", "string"])
    inputs = []
    for splits in row_splits(draw, rows, index, most=6), row_splits(draw, rows, index, most=6):
        shape = (splits[-1],)
        values = (
            texts(draw, shape, [b"a", b"\0", b"\xff"], 1, 1) if dtype == "string" else draw.array(dtype, shape, 0, 2)
        )
        inputs += [values, splits]
    case.run(case.op, *inputs, np.float32(draw.choice([-1, -1, 0, 0.3, 0.5, 1, 2])))


def scores_with_ties(draw, shape, low):
    return draw.array(draw.choice(["int32", "float32"]), shape, low, 3).astype("float32")


@sampler("ConstrainedSequence", recorded=16)
def constrained_sequence(draw, case):
    batch, steps, states = draw.int(1, 3), draw.int(1, 5), draw.int(1, 3)
    attrs = {name: draw.flag() for name in ("use_viterbi", "use_log_space", "use_start_and_end_states")}
    square = (states + (attrs["use_start_and_end_states"] ^ draw.flag(0.05)),) * 2
    low = -3 if attrs["use_log_space"] or draw.flag(0.1) else 0
    allowed = draw.rng.random(square if draw.flag(0.7) else (0, 0)) < 0.7
    weights = scores_with_ties(draw, square if draw.flag(0.7) else (0, 0), low)
    lengths = draw.array(draw.choice(INDEX), (batch,), 0, steps + draw.flag(0.05))
    scores = scores_with_ties(draw, (batch, steps, states), low)
    case.run(case.op, scores, lengths, allowed, weights, Tsplits=draw.choice(INDEX), **attrs)


@sampler("MaxSpanningTree", recorded=16)
def spanning_tree(draw, case):
    batch, size, dtype = draw.int(1, 2), draw.int(1, 7), draw.choice(["int32", "float32", "float64"])
    scores = scores_with_ties(draw, (batch, size, size), -3).astype(dtype)
    if dtype != "int32" and draw.flag(0.4):
        scores[draw.rng.random(scores.shape) < 0.4] = -np.inf
    case.run(case.op, draw.array("int32", (batch,), (size + 1) // 2, size), scores, forest=draw.flag())


@sampler("PhraseTokenize", "TFText>PhraseDetokenize")
def phrases(draw, case):
    inputs = [lines(draw, encoded("a |b |the |a|'s| |.|\xe9 "))] if case.op == "PhraseTokenize" else id_rows(draw, 9)
    case.run(case.op, *inputs, stored(draw.choice(["phrases", "phrases_parted"])))


def spans(draw, rows, most):
    """Starts, ends and splits."""
    splits = row_splits(draw, rows, most=most)
    bounds = [np.cumsum(draw.array("int32", (2 * count,), 0, 2), dtype="int32") for count in np.diff(splits)]
    return *np.concatenate(bounds).reshape(-1, 2).T, splits


@sampler("TFText>OffsetsToBoiseTags", "TFText>BoiseTagsToOffsets")
def boise_tags(draw, case):
    rows = draw.int(1, 3)
    (starts, ends, splits), (firsts, lasts, bounds) = spans(draw, rows, 8), spans(draw, rows, 4)
    if case.op == "TFText>BoiseTagsToOffsets":
        tags = texts(draw, starts.shape, [b"O", b"O", b"B-a", b"I-b", b"I-\xff", b"E-a\0b", b"S-c", b"x"], 1, 1)
        case.run(case.op, starts, ends, tags, *[splits] * 3)
    else:
        kinds = texts(draw, firsts.shape, most=2)
        case.run(case.op, starts, ends, 2 * firsts, 2 * lasts, kinds, splits, splits, *[bounds] * 3, *flags(draw, 1))
