"""TensorFlow Text's SentencePiece ops, on the library that they wrap."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import dropwhile
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import SCALAR, shaped
from flexdelegate.kernels.state.handles import held
from flexdelegate.kernels.text.elements import raw, tensor
from flexdelegate.kernels.text.stored_models import damaged
from flexdelegate.kernels.text.tokens import VECTORS, columns, require_ids, rows_of
from flexdelegate.kernels.values import Array, Resource, Value, scalar, strings
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.sentencepiece import MESSAGES

with warnings.catch_warnings():  # Its bindings warn as they load, and crash if warnings are errors.
    warnings.simplefilter("ignore", DeprecationWarning)
    from sentencepiece import SentencePieceProcessor


class Sentencepiece(Resource):
    """It never changes, so nodes with the same model may share it, whatever they name it."""

    __slots__ = ("processor",)

    def __init__(self, model: str) -> None:
        self.processor = SentencePieceProcessor()
        try:
            self.processor.LoadFromSerializedProto(raw(model))
        except (RuntimeError, ValueError, OSError) as error:
            raise damaged(f"SentencePiece cannot load it ({str(error).strip()})") from None

    def marker(self, is_added: Array, name: str) -> list[tuple[bytes, int]]:
        """The text and id of the token `bos` or `eos`, if it is to be added."""
        if not scalar(is_added, f"add_{name}"):
            return []
        if (number := getattr(self.processor, f"{name}_id")()) < 0:
            raise InvalidArgumentError(f"add_{name} is set, but the SentencePiece model has no such token")
        return [(self.processor.IdToPiece(number).encode(), number)]

    def encodings(self, x: Array, sizes: Array, alphas: Array, nbest: bool, form: Any) -> Iterator[Any]:
        """What the library gives for each string in this form; with `nbest`, that is several ways to split it."""
        if nbest and (sizes.ndim or sizes < 1):
            raise InvalidArgumentError(f"with return_nbest, nbest_size must be a scalar of 1 or more, not {sizes}")
        requests = zip(x.ravel().tolist(), _each(sizes, x.size, "nbest_size"), _each(alphas, x.size, "alpha"))
        try:
            for text, size, alpha in requests:
                if nbest:
                    yield self.processor.NBestEncode(text, out_type=form, nbest_size=size)
                elif size in (0, 1):
                    yield self.processor.Encode(text, out_type=form)
                else:
                    yield self.processor.Encode(text, out_type=form, enable_sampling=True, nbest_size=size, alpha=alpha)
        except RuntimeError as error:
            raise InvalidArgumentError(f"SentencePiece refuses to encode: {error}") from None

    def decoded(self, tokens: list[Any]) -> bytes:
        if type(tokens[0]) is int:
            return self.processor.Decode(tokens, out_type=bytes)
        # The public method takes no pieces as bytes, and these need not be UTF-8.
        return MESSAGES.SentencePieceText.FromString(self.processor._DecodePiecesAsSerializedProto(tokens)).text


def _each(values: Array, count: int, name: str) -> list[Any]:
    if values.ndim > 1 or (values.ndim and len(values) < count):
        raise InvalidArgumentError(f"{name} must be a scalar or have {count} values, not shape {list(values.shape)}")
    return values.tolist() if values.ndim else [values.item()] * count


_loaded = lru_cache(8)(Sentencepiece)


@kernel("SentencepieceOp", ignores=("container", "shared_name", "use_node_name_sharing"), effects=Effect.MARKED)
def sentencepiece(*, model: str) -> Value:
    return _loaded(model)


@kernel("SentencepieceTokenizeWithOffsetsOp", shape=VECTORS, effects=Effect.READS_STATE)
def tokenize_with_offsets(
    handle: Value,
    x: Array,
    sizes: Array,
    alphas: Array,
    add_bos: Array,
    add_eos: Array,
    reverse: Array,
    *,
    out_type: DType,
    Tsplits: DType,
    return_nbest: bool,
) -> tuple[Array, ...]:
    model = held(handle, Sentencepiece)
    bos, eos = model.marker(add_bos, "bos"), model.marker(add_eos, "eos")
    step = -1 if scalar(reverse, "reverse") else 1
    rows = []
    for data in model.encodings(x, sizes, alphas, return_nbest, "serialized_proto"):
        if return_nbest:
            ways = MESSAGES.NBestSentencePieceText.FromString(data).nbests
        else:
            ways = [MESSAGES.SentencePieceText.FromString(data)]
        for way in ways:
            pieces = [(piece.piece, piece.id, piece.begin, piece.end) for piece in way.pieces]
            rows.append([*((*first, 0, 0) for first in bos), *pieces, *((*last, 0, 0) for last in eos)][::step])
    splits, texts, ids, starts, ends = columns(rows, (object, np.int32, np.int64, np.int64))
    return texts if out_type is DType.STRING else ids, splits.astype(Tsplits.dtype), starts, ends


@kernel("SentencepieceTokenizeOp", shape=VECTORS, effects=Effect.READS_STATE)
def tokenize(handle: Value, *inputs: Array, out_type: DType, Tsplits: DType, return_nbest: bool) -> tuple[Array, ...]:
    if out_type is DType.STRING or return_nbest:
        return tokenize_with_offsets(handle, *inputs, out_type=out_type, Tsplits=Tsplits, return_nbest=return_nbest)[:2]
    x, sizes, alphas, add_bos, add_eos, reverse = inputs
    model = held(handle, Sentencepiece)
    bos = [number for _, number in model.marker(add_bos, "bos")]
    eos = [number for _, number in model.marker(add_eos, "eos")]
    step = -1 if scalar(reverse, "reverse") else 1
    rows = [(bos + ids + eos)[::step] for ids in model.encodings(x, sizes, alphas, False, int)]
    return np.array([number for row in rows for number in row], np.int32), splits_of(map(len, rows), Tsplits.dtype)


@kernel("SentencepieceDetokenizeOp", shape=VECTORS, effects=Effect.READS_STATE)
def detokenize(handle: Value, values: Array, splits: Array, add_bos: Array, add_eos: Array, reverse: Array) -> Array:
    model = held(handle, Sentencepiece)
    # Both tokens must exist if they are asked for, though neither is spelled.
    model.marker(add_bos, "bos")
    model.marker(add_eos, "eos")
    step = -1 if scalar(reverse, "reverse") else 1
    if not values.dtype.hasobject:
        require_ids(values, model.processor.GetPieceSize())
    # TensorFlow Text drops every space at the start, where the library may drop only the first.
    rows = [list(dropwhile(lambda token: not model.decoded([token]), row[::step])) for row in rows_of(values, splits)]
    return strings([model.decoded(row) if row else b"" for row in rows])


@kernel("SentencepieceVocabSizeOp", shape=SCALAR, effects=Effect.READS_STATE)
def vocab_size(handle: Value) -> Array:
    return np.array(held(handle, Sentencepiece).processor.GetPieceSize(), np.int32)


@kernel("SentencepieceIdToStringOp", shape=shaped(1), effects=Effect.READS_STATE)
def id_to_string(handle: Value, ids: Array) -> Array:
    processor = held(handle, Sentencepiece).processor
    require_ids(ids, processor.GetPieceSize())
    return strings([processor.IdToPiece(number).encode() for number in ids.ravel().tolist()], ids.shape)


@kernel("SentencepieceStringToIdOp", shape=shaped(1), effects=Effect.READS_STATE)
def string_to_id(handle: Value, x: Array) -> Array:
    processor = held(handle, Sentencepiece).processor
    return tensor([processor.PieceToId(piece) for piece in x.ravel().tolist()], np.dtype(np.int32), x.shape)
