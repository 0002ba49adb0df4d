"""Names for the results of a front end, and plain words on how an app makes them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from flexdelegate.kernels.text.elements import raw
from flexdelegate.lowering.files.front_files import FrontFiles, plain
from flexdelegate.models import flex_ops
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def
from subgraphs import Operator, Tensor

_PIXELS = "into pixels, as [height, width, channels]"
_WORDS = {
    "AsString": "Write each number as text",
    "CaseFoldUTF8": "Fold the case of the text, with Unicode's NFKC_Casefold",
    "DecodeBase64": "Decode web-safe Base64",
    "DecodeBmp": f"Decode the BMP file {_PIXELS}",
    "DecodeGif": "Decode the GIF file into pixels, as [frames, height, width, 3]",
    "DecodeImage": f"Decode the image file {_PIXELS}",
    "DecodeJpeg": f"Decode the JPEG file {_PIXELS}",
    "DecodePng": f"Decode the PNG file {_PIXELS}",
    "DecodeRaw": "Read the bytes as numbers",
    "DecodeWav": "Decode the 16-bit WAV file into samples divided by 32768, as [samples, channels], and their rate in "
    "Hz. Cut them, or pad them with zeros, to any desired size",
    "FastBertNormalize": "Normalize the text as BERT does: control characters become spaces, and an uncased model "
    "lowers the case and strips accents",
    "FastSentencepieceTokenize": "Tokenize with the SentencePiece model that this one was built from",
    "FastWordpieceTokenizeWithOffsets": "Cut into word pieces, longest match first",
    "LookupTableFindV2": "Look each item up",
    "LookupTableSizeV2": "Count the entries",
    "NormalizeUTF8": "Normalize the Unicode text",
    "ParseExample": "Parse each tf.Example",
    "ParseExampleV2": "Parse each tf.Example",
    "RaggedTensorToTensor": "Make one row for each text, cut or padded with the default value. A size of -1 fits the "
    "longest row",
    "ReadFile": "Read the file",
    "RegexReplace": "Replace what the RE2 pattern matches",
    "RegexSplitWithOffsets": "Split at the RE2 pattern, and keep the delimiters that match the second pattern",
    "RoundRobinTrim": "Trim the segments to a total length, keeping one token of each in turn",
    "SentencepieceTokenizeOp": "Tokenize with SentencePiece",
    "SentencepieceTokenizeWithOffsetsOp": "Tokenize with SentencePiece",
    "SparseFillEmptyRows": "Give each row that has no item one item, the default value",
    "StaticRegexReplace": "Replace what the RE2 pattern matches",
    "StringJoin": "Join the strings",
    "StringLength": "Measure each string",
    "StringLower": "Lower the case: of ASCII letters only, unless an encoding is given",
    "StringNGrams": "Join neighbouring tokens into n-grams, all of one width before the next",
    "StringSplitV2": "Split at the separator, or at runs of ASCII white space if it is empty",
    "StringStrip": "Strip ASCII white space from both ends",
    "StringToHashBucketFast": "Hash each string with FarmHash's Fingerprint64, unsigned, modulo the number of buckets",
    "StringToHashBucketStrong": "Hash each string with SipHash-2-4, unsigned, modulo the number of buckets",
    "StringToNumber": "Read each string as a number",
    "TensorListStack": "Stack the results of the loop",
    "UnicodeDecode": "Decode the text into code points",
    "UnicodeEncode": "Encode the code points as text",
    "WhitespaceTokenizeWithOffsetsV2": "Split at Unicode white space",
    "WordpieceTokenizeWithOffsets": "Cut into word pieces, longest match first",
}
_RESULTS = {
    **{f"Decode{kind}": ["image"] for kind in ("Bmp", "Gif", "Image", "Jpeg", "Png")},
    "DecodeWav": ["audio", "sample_rate"],
    "FastSentencepieceTokenize": ["token_ids", "row_splits"],
    "FastWordpieceTokenizeWithOffsets": ["tokens", "token_ids", "row_splits", "starts", "ends"],
    "LookupTableFindV2": ["ids"],
    "SentencepieceTokenizeOp": ["token_ids", "row_splits"],
    "RaggedGather": ["row_splits", "values"],
    "RegexSplitWithOffsets": ["tokens", "starts", "ends", "row_splits"],
    "SentencepieceTokenizeWithOffsetsOp": ["token_ids", "row_splits", "starts", "ends"],
    "SparseFillEmptyRows": ["sparse_indices", "sparse_values", "is_empty_row", "places"],
    "StringLength": ["lengths"],
    "StringNGrams": ["ngrams", "row_splits"],
    "StringSplitV2": ["token_indices", "tokens", "token_shape"],
    "StringToHashBucketFast": ["hash_buckets"],
    "LookupTableSizeV2": ["vocabulary_size"],
    "StringToNumber": ["numbers"],
    "WordpieceTokenizeWithOffsets": ["tokens", "row_splits", "starts", "ends"],
    "TensorListStack": ["stacked"],
    "UnicodeDecode": ["row_splits", "code_points"],
}
_MEANINGS = {
    "row_splits": "where each row starts among all values, and then their total",
    "indices": "the row and the column of each value",
    "shape": "the number of rows and the length of the longest",
}
_OPERANDS = {
    "HASHTABLE_FIND": ["table", "keys", "default_value"],
    "TFText>FastSentencepieceTokenize": ["model", "text", "nbest_size", "alpha", "add_bos", "add_eos", "reverse"],
}
_ONLY_SHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST")
_LIST_OPS = ("TensorListReserve", "TensorListFromTensor", "TensorListGetItem", "TensorListSetItem")
_UNTOLD = re.compile(r"[A-Z_].*|num_(?!buckets).*|.*_types?|dtype|sparse_gradient")
_OPERANDS_BEFORE_ROWS = {"RaggedTensorToTensor": 3, "StringNGrams": 1}
_MOST_SHOWN_BYTES = 1024
_DEEPEST_FORMULA = 4


def _kind(op: Operator) -> str:
    return "LookupTableFindV2" if op.name == "HASHTABLE_FIND" else op.name.removeprefix("Flex").removeprefix("TFText>")


def _arguments(op: Operator, side: str) -> list[str]:
    """A name for each of its `inputs` or `outputs`, as far as they are known."""
    if not (definition := op_def(op.name.removeprefix("Flex"))):
        return []
    attrs = flex_ops.node_of(op).attrs if op.is_flex else {}
    return [arg.name for arg in getattr(definition, side) for _ in range(arg.length(attrs) if op.is_flex else 1)]


def _features(op: Operator) -> list[str] | None:
    """The names of the results of a ParseExampleV2 whose keys are constants."""
    if op.name != "FlexParseExampleV2" or any(x.data is None for x in op.inputs[2:5]):
        return None
    sparse, dense, ragged = (plain(x.array().tolist()) for x in op.inputs[2:5])
    names = [f"{key}_{part}" for part in ("indices", "values", "shape") for key in sparse]
    return [*names, *dense, *(f"{key}_{part}" for part in ("values", "row_splits") for key in ragged)]


def name_of(x: Tensor) -> str:
    x = _moved(x)
    if (op := x.producer) is None:
        return "values"
    kind, place = _kind(op), op.outputs.index(x)
    if kind == "RaggedTensorToTensor":
        values = name_of(op.inputs[1])
        return "token_ids" if values in ("values", "ids") and "int" in x.dtype else values
    if len(names := _features(op) or _RESULTS.get(kind, [])) == len(op.outputs):
        return re.sub(r"\W", "_", names[place])
    if op.custom_options is None:
        return "ids" if op.name == "SELECT_V2" and "ids" in map(name_of, op.inputs[1:]) else "values"
    stem = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"(WithOffsets)?(V\d|Op)?$", "", kind)).lower()
    names = _arguments(op, "outputs") if len(op.outputs) > 1 else []
    return "_".join([stem, *names[place : place + 1]])


def feature_of(front: Sequence[Operator], x: Tensor) -> str | None:
    """The one feature of a tf.Example that `x` is made from, by later ops."""
    _, read = _on_the_way(front, x)
    sources = [y for y in read if y is not None and y.producer and _features(y.producer)]
    names = {re.sub("_(indices|values|shape|row_splits)$", "", name_of(y)) for y in sources}
    return names.pop() if len(names) == 1 and x not in sources else None


def _on_the_way(front: Sequence[Operator], x: Tensor) -> tuple[list[Operator], set[Tensor]]:
    """The ops that lead to `x`, and what they read; without those that only keep track of each token's row."""
    ops, read = [], {x}
    for op in reversed(front):
        if not read.isdisjoint(op.outputs):
            ops.append(op)
            read.update(op.inputs[: _OPERANDS_BEFORE_ROWS.get(_kind(op))])
    return ops[::-1], read


def steps(front: Sequence[Operator], x: Tensor, inputs: Mapping[Tensor, str], files: FrontFiles) -> list[str]:
    """From the original inputs, which have these names, to `x`."""
    ops, read = _on_the_way(front, x)
    sources = [name for given, name in inputs.items() if given in read]
    found = [f"Start from the input {' and '.join(sources)}."] if sources else []
    arithmetic = set(filter(_is_arithmetic, ops))
    handed_on = {
        x,
        *(y for op in ops if not (_is_arithmetic(op) or _is_plumbing(op) or op.callees()) for y in op.inputs),
    }
    for op in ops:
        if _is_arithmetic(op):
            results = [y for y in op.outputs if y in handed_on and _moved(y).producer in arithmetic]
            found += [f"Compute {_formula(y, inputs, _DEEPEST_FORMULA)}." for y in results]
        elif op.callees():
            found += _inner_steps(op, files)
        elif not _is_plumbing(op):
            found.append(_step(op, files))
            taken = [name_of(y) for y in op.outputs if y in read]
            if len(op.outputs) > 1 and (taken != ["tokens"] or x in op.outputs):
                found.append(f"Of the results, take {' and '.join(map(_explained, taken))}.")
    return found


def _inner_steps(op: Operator, files: FrontFiles) -> list[str]:
    """Of a loop or a branch, without its arithmetic."""
    found = []
    for inner in [inner for graph in op.callees() for inner in graph.ops]:
        if inner.callees():
            found += _inner_steps(inner, files)
        elif not (_is_arithmetic(inner) or _is_plumbing(inner)):
            found.append(f"{'In a loop' if op.name == 'WHILE' else 'In a branch'}: {_step(inner, files)}")
    return found


def _is_plumbing(op: Operator) -> bool:
    return any(x.dtype == "resource" for x in op.outputs) or _kind(op) in _LIST_OPS


def _explained(name: str) -> str:
    return name + "".join(f" ({words})" for ending, words in _MEANINGS.items() if name.endswith(ending))


def _is_arithmetic(op: Operator) -> bool:
    return op.custom_options is None and not op.callees() and not op.name.startswith("HASHTABLE")


def _moved(x: Tensor) -> Tensor:
    """The tensor whose values it has."""
    while x.producer and x.producer.name in _ONLY_SHAPES:
        x = x.producer.inputs[0]
    return x


def _formula(x: Tensor, inputs: Mapping[Tensor, str], depth: int) -> str:
    x = _moved(x)
    if x.data is not None:
        return json.dumps(plain(x.array().tolist())) if x.array().size <= 8 else "a constant"
    if not (x.producer and _is_arithmetic(x.producer)):
        return inputs.get(x) or name_of(x)
    operands = [_formula(y, inputs, depth - 1) for y in x.producer.inputs if y is not None] if depth else ["..."]
    return f"{x.producer.name.lower().removesuffix('_v2')}({', '.join(operands)})"


def _step(op: Operator, files: FrontFiles) -> str:
    kind = _kind(op)
    words = _WORDS.get(kind, f"Do what TensorFlow's {kind} does")
    attrs = flex_ops.node_of(op).attrs if op.is_flex else {}
    defaults = definition.defaults if (definition := op_def(op.name.removeprefix("Flex"))) else {}
    settings = {
        name: value
        for name, value in sorted(attrs.items())
        if not _UNTOLD.fullmatch(name) and (name not in defaults or value != defaults[name])
    }
    sources = [files.of_handle(x) for x in op.inputs if x is not None and x.dtype == "resource"]
    if kind == "FastWordpieceTokenizeWithOffsets" and op.inputs[1].data is not None:
        vocabulary, settings = files.of_fast_wordpiece(op)
        sources.append(vocabulary)
    else:
        constants: dict[str, list[Any]] = {}
        for name, x in zip(_OPERANDS.get(op.name) or _arguments(op, "inputs"), op.inputs):
            if x is not None and x.data is not None:
                constants.setdefault(name, []).append(_constant(x, kind, files))
        settings |= {name: values[0] if len(values) == 1 else values for name, values in constants.items()}
    shown = [f"{name}={_shown(value, kind, files)}" for name, value in settings.items() if value != []]
    return words + "".join(f", with {source}" for source in sources) + (f": {', '.join(shown)}" if shown else "") + "."


def _constant(x: Tensor, kind: str, files: FrontFiles) -> Any:
    array = x.array()
    if array.dtype == object or array.nbytes <= _MOST_SHOWN_BYTES:
        return array.tolist()
    return files.add(kind.lower(), "bin", array.tobytes())


def _shown(value: Any, kind: str, files: FrontFiles) -> str:
    data = raw(value) if isinstance(value, str) else value
    if isinstance(data, bytes) and (len(data) > _MOST_SHOWN_BYTES or b"\0" in data):
        value = files.add(kind.lower(), "bin", data)
    if isinstance(value, DType):
        return str(value)
    text = json.dumps(plain(value), ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode()
