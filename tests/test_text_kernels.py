"""Text kernels where recorded cases cannot reach: files, node state, limits, damaged input and TensorFlow Text."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flexdelegate import EagerContext, Error, SessionOptions
from flexdelegate.errors import FileAccessError, InvalidArgumentError, LimitError, NotFoundError, UnimplementedError
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.values import from_user
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.example import Example, SequenceExample

NOTHING = np.array([], object)


def run(op, *inputs, **attrs):
    return [output.tolist() for output in EagerContext().execute(op, *inputs, **attrs)]


def entries(context, table, key_dtype="string", value_dtype="int64"):
    keys, values = context.execute("LookupTableExportV2", table, Tkeys=key_dtype, Tvalues=value_dtype)
    return dict(zip(keys.tolist(), values.tolist()))


def table_from_file(path, allowed, key_dtype="string", value_dtype="int64", **attrs):
    context = EagerContext(SessionOptions(allow_files=allowed))
    [table] = context.execute("HashTableV2", key_dtype=key_dtype, value_dtype=value_dtype)
    context.execute("InitializeTableFromTextFileV2", table, str(path), **{"key_index": -2, "value_index": -1} | attrs)
    return entries(context, table, key_dtype, value_dtype)


COLUMNS = {"key_index": 0, "value_index": 1}
BY_LINE_NUMBER = {"key_index": -1, "value_index": -2, "key_dtype": "int64", "value_dtype": "string"}


# The expected tables are TensorFlow 2.19.1's.
@pytest.mark.parametrize(
    ("content", "attrs", "want"),
    [
        (b"a\r\nb\rc\r\nd", {}, {b"a": 0, b"b\rc": 1, b"d": 2}),
        (b"a\n\r", {}, {b"a": 0}),
        (b"a\nb\nc\n\n", {"vocab_size": 2, "offset": 5}, {b"a": 5, b"b": 6}),
        (b"a,1\nb, 2\n", COLUMNS | {"delimiter": ",", "offset": 10, "value_dtype": "int32"}, {b"a": 11, b"b": 12}),
        (b"a\t1\nb\t2\n", COLUMNS | {"offset": 10}, {b"a": 1, b"b": 2}),
        (b"a\t1.5\n", COLUMNS | {"value_dtype": "float32"}, {b"a": 1.5}),
        (b"x y\nz\n", BY_LINE_NUMBER, {0: b"x y", 1: b"z"}),
    ],
)
def test_table_is_read_from_a_vocabulary_file(tmp_path, content, attrs, want):
    (tmp_path / "words.txt").write_bytes(content)
    assert table_from_file(tmp_path / "words.txt", tmp_path, **attrs) == want


@pytest.mark.parametrize(
    ("content", "attrs", "message"),
    [
        (b"a\n\nb", {}, "line 2 of .* is empty"),
        (b"", {}, "no keys"),
        (b"a\nb\na\n", {}, "two values"),
        (b"a\n", {"vocab_size": 2}, "has 1 lines"),
        (b"a\n", COLUMNS, "fewer than 2 columns"),
        (b"a\tb\n", COLUMNS, "not a valid int64"),
    ],
)
def test_bad_vocabulary_file_is_refused(tmp_path, content, attrs, message):
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(InvalidArgumentError, match=message):
        table_from_file(tmp_path / "words.txt", tmp_path, **attrs)


def test_vocabulary_file_must_be_allowed_and_exist(tmp_path):
    (tmp_path / "words.txt").write_bytes(b"a\n")
    with pytest.raises(FileAccessError):
        table_from_file(tmp_path / "words.txt", ())
    with pytest.raises(NotFoundError):
        table_from_file(tmp_path / "absent.txt", tmp_path)


def test_table_is_filled_from_a_dataset():
    context = EagerContext()
    [table] = context.execute("HashTableV2", key_dtype="string", value_dtype="int64")
    [floats] = context.execute("TensorSliceDataset", [["a"], [0.5]], output_shapes=[(), ()])
    with pytest.raises(InvalidArgumentError, match="pairs of a string and a int64"):
        context.execute("InitializeTableFromDataset", table, floats)
    [pairs] = context.execute("TensorSliceDataset", [["a", "b"], np.array([4, 2])], output_shapes=[(), ()])
    context.execute("InitializeTableFromDataset", table, pairs)
    assert entries(context, table) == {b"a": 4, b"b": 2}


@pytest.mark.parametrize(("name", "seen_by_other_node"), [("", {}), ("shared", {b"a": 1})])
def test_table_without_a_name_belongs_to_its_node(name, seen_by_other_node):
    context = EagerContext()
    attrs = {"key_dtype": DType.STRING, "value_dtype": DType.INT64, "shared_name": name, "use_node_name_sharing": True}
    first, second = (BoundKernel("MutableHashTableV2", attrs, context) for _ in range(2))
    context.execute("LookupTableInsertV2", *first.run(), ["a"], np.array([1]))
    assert entries(context, *first.run()) == {b"a": 1}
    assert entries(context, *second.run()) == seen_by_other_node


def test_dense_table_takes_a_key_again_after_a_removal():
    context = EagerContext()
    marks = np.int64(-1), np.int64(-2)
    [table] = context.execute("MutableDenseHashTableV2", *marks, value_dtype="int64", initial_num_buckets=8)
    context.execute("LookupTableInsertV2", table, np.array([0, 8]), np.array([1, 2]))  # These collide.
    context.execute("LookupTableRemoveV2", table, np.array([0]))
    context.execute("LookupTableInsertV2", table, np.array([8]), np.array([3]))
    assert context.execute("LookupTableFindV2", table, np.array([0, 8]), np.int64(9))[0].tolist() == [9, 3]
    assert context.execute("LookupTableSizeV2", table) == [1]


def test_dense_table_imported_with_one_key_in_every_bucket_takes_another():
    context = EagerContext()
    [table] = context.execute("MutableDenseHashTableV2", np.int64(-1), np.int64(-2), value_dtype="int64")
    context.execute("LookupTableImportV2", table, np.full((4, 1), 5), np.full((4, 1), 1))
    context.execute("LookupTableInsertV2", table, np.array([6]), np.array([2]))
    assert context.execute("LookupTableFindV2", table, np.array([5, 6]), np.int64(9))[0].tolist() == [1, 2]


NGRAMS = {"separator": "", "left_pad": "", "right_pad": "", "pad_width": -1, "preserve_short_sequences": False}
ROW_SPLITS = {"row_partition_types": ["ROW_SPLITS"]}


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("AsString", [[1]], {"width": 2**40}),
        ("DecodePaddedRaw", [["a"] * 8, 2**31 - 1], {"out_type": "uint8"}),
        ("RaggedRange", [0, 2**30, 1], {}),
        ("RaggedTensorToTensor", [[2**30, 2**30], [1], 0, [[0, 1]]], ROW_SPLITS),
        ("SparseCrossV2", [[], [], [], [np.zeros((1, 1000), np.int64)] * 7, ""], {"N": 0}),
        ("StringNGrams", [["a"], [0, 1]], NGRAMS | {"ngram_widths": [2**30]}),
        ("UnsortedSegmentJoin", [["a"], [0], 2**30], {}),
    ],
)
def test_small_inputs_cannot_ask_for_huge_outputs(op, inputs, attrs):
    with pytest.raises(LimitError):
        run(op, *inputs, **attrs)


def test_each_string_has_its_own_byte_order_mark():
    texts = [b"\xff\xfea\0b\0", b"\xfe\xff\0c", b"\0d"]
    assert run("UnicodeDecode", texts, input_encoding="UTF-16") == [[0, 2, 3, 4], [97, 98, 99, 100]]


def test_unsupported_encoding_is_named():
    with pytest.raises(UnimplementedError, match="Shift_JIS"):
        run("UnicodeDecode", ["a"], input_encoding="Shift_JIS")


SETS = st.lists(st.sampled_from([*"ab-^][.\\ ", r"\s", r"\W", r"\pL", "[:digit:]", "é"]), max_size=4).map("".join)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    pattern=st.tuples(
        st.sampled_from(["{}", "{}+", "[{}]", "[{}]+", "[^{}]", "[^{}]+", "a[^{}]*b|7? ", "{}?a|."]), SETS
    ),
    rewrite=st.sampled_from(["", "_", "<>"]),
    text=st.lists(st.sampled_from([b"a", b"b", b"7", b" ", b"\n", b"]", b"-", b"^", b"\xc3\xa9", b"\xff", b"\xc3"])),
)
def test_shortcuts_replace_what_re2_replaces(pattern, rewrite, text):
    def outcome(source):
        try:
            return run("StaticRegexReplace", [b"".join(text)], pattern=source, rewrite=rewrite)
        except InvalidArgumentError:
            return None

    source = pattern[0].format(pattern[1])
    assert (got := outcome(source)) is None or got == outcome(f"(?-i){source}")  # A flag rules out shortcuts.


FEATURES = {"feature": {"n": {"int64_list": {"value": [1, -2]}}, "s": {"bytes_list": {"value": [b"ab"]}}}}
STEPS = {"feature_list": {key: {"feature": [feature] * 2} for key, feature in FEATURES["feature"].items()}}
PARSERS = {
    "ParseExampleV2": (
        Example(features=FEATURES),
        [NOTHING, ["s"], ["n"], NOTHING, np.array([0, 0])],
        {"num_sparse": 1, "sparse_types": [DType.STRING], "Tdense": [DType.INT64], "dense_shapes": [(2,)]}
        | {"ragged_value_types": [], "ragged_split_types": []},
    ),
    "ParseSequenceExampleV2": (
        SequenceExample(context=FEATURES, feature_lists=STEPS),
        [NOTHING, ["s"], NOTHING, NOTHING, ["s"], ["n"], NOTHING, [True]],
        {"Ncontext_sparse": 1, "context_sparse_types": [DType.STRING]}
        | {"Nfeature_list_sparse": 1, "feature_list_sparse_types": [DType.STRING]}
        | {"Nfeature_list_dense": 1, "feature_list_dense_types": [DType.INT64], "feature_list_dense_shapes": [(2,)]},
    ),
}


@pytest.mark.parametrize("op", PARSERS)
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(edits=st.lists(st.tuples(st.integers(0, 120), st.integers(0, 2), st.binary(max_size=2)), max_size=3))
def test_damaged_records_raise_only_our_errors(op, edits):
    message, inputs, attrs = PARSERS[op]
    record = bytearray(message.SerializeToString(deterministic=True))
    for start, length, replacement in edits:
        start %= len(record)
        record[start : start + length] = replacement
    # The bound kernel is called directly, since the executor would turn any exception into one of ours.
    with contextlib.suppress(Error) if edits else contextlib.nullcontext():
        indices, values, *_ = BoundKernel(op, attrs, None).run(*map(from_user, [[bytes(record)], *inputs]))
        assert indices.shape == (len(values), 2)


# From here on, the expected values are those of tensorflow-text 2.19.


def test_whitespace_tokenizer_ends_a_token_with_its_row():
    outputs = run("WhitespaceTokenizeWithOffsets", [*b" a  bc "], np.array([0, 5, 5, 7]))
    assert outputs == [[*b"abc"], [0, 1, 2, 3], [1, 4, 0], [2, 5, 1], [0, 2, 2, 3]]


def test_regex_split_keeps_the_chosen_delimiters():
    outputs = run("RegexSplitWithOffsets", ["a, b中", "", "c"], r"(\s|,|\p{Han})", r"(,|\p{Han})")
    assert outputs == [[b"a", b",", b"b", "中".encode(), b"c"], [0, 1, 3, 4, 0], [1, 2, 4, 7, 1], [0, 4, 4, 5]]


def test_regex_split_refuses_a_pattern_that_would_never_advance():
    with pytest.raises(InvalidArgumentError, match="delim_regex_pattern"):
        run("RegexSplitWithOffsets", ["b"], "(a*)", "")


def test_normalization_and_case_folding():
    text = "E\u0301\ufb01\xad\xdf"
    assert run("NormalizeUTF8", text, normalization_form="nfkc") == ["\xc9fi\xad\xdf".encode()]
    assert run("CaseFoldUTF8", [text, "AB"]) == [["\xe9fiss".encode(), b"ab"]]


@pytest.mark.parametrize(
    ("attrs", "want"),
    [
        ({}, [b"un ##a ##b [UNK]".split(), [3, 0, 1], [0, 2, 3, 0], [2, 3, 4, 2]]),
        (
            {"split_unknown_characters": True, "output_row_partition_type": "row_splits"},
            [b"un ##a ##b a ##[UNK]".split(), [0, 3, 3, 5], [0, 2, 3, 0, 1], [2, 3, 4, 1, 2]],
        ),
        ({"max_bytes_per_word": 3, "use_unknown_token": False}, [[b"unab", b"az"], [1, 0, 1], [0, 0], [4, 2]]),
    ],
)
def test_wordpiece_takes_the_longest_known_piece(attrs, want):
    context = EagerContext()
    [table] = context.execute("HashTableV2", key_dtype="string", value_dtype="int64")
    context.execute("InitializeTableV2", table, ["a", "u", "un", "##a", "##b"], np.arange(5))
    usual = {"suffix_indicator": "##", "max_bytes_per_word": 100, "use_unknown_token": True, "unknown_token": "[UNK]"}
    assert run("WordpieceTokenizeWithOffsets", ["unab", "", "az"], table, **usual | attrs) == want
