"""What TensorFlow Text does with rows of tokens: trimming, joining, encoding and scoring them."""

from __future__ import annotations

from typing import Any

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import lengths_of, ranges, splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.characters import characters
from flexdelegate.kernels.text.elements import raw
from flexdelegate.kernels.text.tokens import VECTORS, rows_of
from flexdelegate.kernels.values import Array, require_rank, scalar, strings


def _shares(lengths: list[int], budget: int) -> list[int]:
    """How many tokens each segment keeps, if they take one in turn until the budget is spent."""
    shares = [0] * len(lengths)
    while budget > 0 and (wanting := [i for i, length in enumerate(lengths) if shares[i] < length]):
        rounds = max(budget // len(wanting), 1)
        for i in wanting:
            taken = min(rounds, lengths[i] - shares[i], budget)
            shares[i] += taken
            budget -= taken
    return shares


def _round_robin(budget: Array, values: list[Array], splits: list[Array]) -> tuple[list[Array], Array]:
    """For each segment, which values stay, and how many that is in each row."""
    for x in values:
        require_rank(x, 1, "input_values")
    lengths = [lengths_of(bounds, len(x)) for x, bounds in zip(values, splits)]
    if len({*map(len, lengths)}) != 1:
        raise InvalidArgumentError(f"the segments must have as many rows each, but have {[*map(len, lengths)]}")
    most = scalar(budget, "max_sequence_length")
    shares = np.array([_shares(row, most) for row in np.transpose(lengths).tolist()], np.int64)
    shares = shares.reshape(-1, len(values)).T
    return [ranges(0, length) < share.repeat(length) for length, share in zip(lengths, shares)], shares


@kernel("TFText>RoundRobinGenerateMasks", shape=VECTORS)
def round_robin_masks(budget: Array, values: list[Array], splits: list[Array]) -> list[Array]:
    return _round_robin(budget, values, splits)[0]


@kernel("TFText>RoundRobinTrim", shape=VECTORS)
def round_robin_trim(budget: Array, values: list[Array], splits: list[Array]) -> tuple[list[Array], list[Array]]:
    masks, shares = _round_robin(budget, values, splits)
    return [x[mask] for x, mask in zip(values, masks)], [splits_of(share, splits[0].dtype) for share in shares]


@kernel("TFText>NgramsStringJoin")
def ngrams(x: Array, splits: list[Array], *, width: int, axis: int, string_separator: str) -> tuple[Array, list[Array]]:
    if axis != -1 or width < 1 or not x.ndim:
        raise InvalidArgumentError(f"n-grams need axis -1, a width and a rank, not {axis}, {width} and {x.ndim}")
    rows = rows_of(x, splits[-1]) if splits else x.reshape(-1, x.shape[-1] or 1).tolist()
    join = raw(string_separator).join
    grams = [[join(row[i : i + width]) for i in range(len(row) - width + 1)] for row in rows]
    values = strings([gram for row in grams for gram in row])
    if not splits:
        return values.reshape(*x.shape[:-1], max(x.shape[-1] - width + 1, 0)), []
    return values, [*(outer.copy() for outer in splits[:-1]), splits_of(map(len, grams), splits[-1].dtype)]


@kernel("TFText>Utf8Binarize")
def utf8_binarize(x: Array, *, word_length: int, bits_per_char: int, replacement_char: int) -> Array:
    """The low bits of each word's first code points, lowest first."""
    require_rank(x, 1, "input_tokens")
    limits.checked_shape((len(x), word_length, bits_per_char), 8)
    points = np.zeros((len(x), word_length), np.int64)
    for row, word in zip(points, x.tolist()):
        texts = [character.decode(errors="ignore") for character in characters(word)[:word_length]]
        row[: len(texts)] = [ord(text) if text else replacement_char for text in texts]
    bits = points[..., None] >> np.arange(bits_per_char) & 1
    return bits.reshape(len(x), word_length * bits_per_char).astype(np.float32)


def _common_length(first: list[Any], second: list[Any]) -> int:
    """That of the longest common subsequence."""
    lengths = [0] * (len(second) + 1)
    for item in first:
        above = lengths[:]
        for i, other in enumerate(second):
            lengths[i + 1] = above[i] + 1 if item == other else max(lengths[i], above[i + 1])
    return lengths[-1]


@kernel("RougeL", shape=VECTORS)
def rouge_l(values: Array, splits: Array, references: Array, bounds: Array, weight: Array) -> tuple[Array, ...]:
    """The F measure, the precision and the recall. A negative alpha asks for the official script's F."""
    rows, wanted, alpha = rows_of(values, splits), rows_of(references, bounds), scalar(weight, "alpha")
    if len(rows) != len(wanted):
        raise InvalidArgumentError(f"there are {len(rows)} hypotheses, but {len(wanted)} references")
    if not alpha <= 1:
        raise InvalidArgumentError(f"alpha must be at most 1, not {alpha}")
    common = np.array([*map(_common_length, rows, wanted)], float)
    precision, recall = common / np.maximum(np.diff(splits), 1), common / np.maximum(np.diff(bounds), 1)
    if alpha < 0:
        above, below = precision * recall * (precision**2 + recall**2), precision**3 + recall**3
    else:
        above, below = precision * recall, (1 - alpha) * precision + alpha * recall
    return tuple(x.astype(np.float32) for x in (above / np.where(common, below, 1), precision, recall))
