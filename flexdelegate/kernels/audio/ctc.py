"""Connectionist temporal classification: the decoders and the loss. Inputs are [steps, batch, classes]."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from flexdelegate import limits
from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.audio.beam_search import best_paths
from flexdelegate.kernels.math.axes import log_softmax
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.shape_rules import shaped
from flexdelegate.kernels.values import Array
from flexdelegate.ops.dims import Dims
from flexdelegate.ops.operands import Operand


def _lengths(inputs: Array, sequence_length: Array) -> list[int]:
    if inputs.ndim != 3 or not len(inputs) or not inputs.shape[2] or sequence_length.shape != inputs.shape[1:2]:
        shapes = f"{list(inputs.shape)} and {list(sequence_length.shape)}"
        raise InvalidArgumentError(f"inputs and sequence_length must be [steps, batch, classes] and [batch]: {shapes}")
    lengths = [max(length, 0) for length in sequence_length.tolist()]
    if max(lengths, default=0) > len(inputs):
        raise InvalidArgumentError(f"sequence_length {max(lengths)} is over the {len(inputs)} steps of inputs")
    return lengths


def _sparse(counts: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Indices, values and shape for rows of the given lengths."""
    longest = counts.max(initial=0)
    indices = np.array((np.arange(longest) < counts[:, None]).nonzero(), np.int64).T
    return indices, labels.astype(np.int64, copy=False), np.array([len(counts), longest], np.int64)


def _decoded_shapes(inputs: Operand, sequence_length: Operand, *, top_paths: int = 1) -> list[Dims]:
    sparse: list[Dims] = [(None, 2), (None,), (2,)]
    return [*[shape for shape in sparse for _ in range(top_paths)], (inputs.of_rank(3)[1], top_paths)]


@kernel("CTCGreedyDecoder", shape=_decoded_shapes)
def ctc_greedy_decoder(
    inputs: Array, sequence_length: Array, *, merge_repeated: bool, blank_index: int
) -> tuple[Array, Array, Array, Array]:
    _lengths(inputs, sequence_length)
    steps, batch, classes = inputs.shape
    if not -classes <= blank_index < classes:
        raise InvalidArgumentError(f"blank_index {blank_index} is out of range for {classes} classes")
    best = inputs.argmax(2)
    peaks = inputs.reshape(-1, classes)[np.arange(best.size), best.ravel()].reshape(steps, batch)
    running = np.arange(steps)[:, None] < sequence_length
    emitted = running & (best != blank_index % classes)
    if merge_repeated:
        emitted[1:] &= best[1:] != best[:-1]
    return *_sparse(emitted.sum(0), best.T[emitted.T]), -peaks.sum(0, where=running)[:, None]


@kernel("CTCBeamSearchDecoder", shape=_decoded_shapes)
def ctc_beam_search_decoder(
    inputs: Array, sequence_length: Array, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> tuple[list[Array], list[Array], list[Array], Array]:
    lengths = _lengths(inputs, sequence_length)
    if not 1 <= top_paths <= limits.checked_length(beam_width):
        raise InvalidArgumentError(f"top_paths {top_paths} must be from 1 to beam_width {beam_width}")
    scores = np.empty(limits.checked_shape((len(lengths), top_paths), 8), inputs.dtype)
    counts = np.empty((top_paths, len(lengths)), np.int64)
    labels: list[list[int]] = [[] for _ in range(top_paths)]
    for i, length in enumerate(lengths):
        log_probabilities = log_softmax(inputs[:length, i].astype(np.float64))
        if np.isnan(log_probabilities).any():
            raise InvalidArgumentError(f"sequence {i} of inputs has a step with NaN, +inf or nothing but -inf")
        paths = best_paths(log_probabilities, beam_width, top_paths)
        if len(paths) < top_paths:
            raise InvalidArgumentError(f"sequence {i} has only {len(paths)} paths, but top_paths is {top_paths}")
        for rank, (path, scores[i, rank]) in enumerate(paths):
            kept = [label for label, _ in groupby(path)] if merge_repeated else path
            labels[rank] += kept
            counts[rank, i] = len(kept)
    indices, values, shapes = zip(*(_sparse(row, np.array(flat, np.int64)) for row, flat in zip(counts, labels)))
    return list(indices), list(values), list(shapes), scores


def _reach(emissions: Array, stays: Array, skips: Array) -> Array:
    """[steps, states]: the log-probability of arriving in each state, before that step's own emission."""
    arrivals = np.full(emissions.shape, -np.inf)
    arrivals[0, :2] = 0
    for step, here in enumerate(arrivals[1:]):
        before = arrivals[step] + emissions[step]
        here[stays] = before[stays]
        np.logaddexp(here[1:], before[:-1], out=here[1:])
        np.logaddexp(here[2:], before[:-2], out=here[2:], where=skips)
    return arrivals


def _loss(logits: Array, labels: Array, merge_repeated: bool) -> tuple[float, Array]:
    """The loss of one sequence and its gradient, by the forward-backward algorithm."""
    log_probabilities, blank = log_softmax(logits.astype(np.float64)), logits.shape[1] - 1
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    limits.checked_shape((len(logits), len(states)), 8)
    emissions, stays = log_probabilities[:, states], (states == blank) | merge_repeated
    skips = (states[2:] != blank) & ((states[2:] != states[:-2]) | (not merge_repeated))
    backward = _reach(emissions[::-1, ::-1], stays, skips[::-1])[::-1, ::-1]
    through = _reach(emissions, stays, skips) + emissions + backward
    likelihood, gradient = np.logaddexp.reduce(through[0]), np.exp(log_probabilities)
    if likelihood > -np.inf:
        np.subtract.at(gradient.T, states, np.exp(through - likelihood).T)
    return -likelihood, gradient


@kernel("CTCLoss", shape=shaped(3, 0))
def ctc_loss(
    inputs: Array,
    labels_indices: Array,
    labels_values: Array,
    sequence_length: Array,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
) -> tuple[Array, Array]:
    lengths = _lengths(inputs, sequence_length)
    if labels_values.ndim != 1 or labels_indices.shape != (len(labels_values), 2) or (sequence_length < 0).any():
        raise InvalidArgumentError("labels must be a sparse matrix, and no sequence_length may be negative")
    owners, blank = labels_indices[:, 0], inputs.shape[2] - 1
    if ((owners < 0) | (owners >= len(lengths)) | (labels_values < 0)).any():
        raise InvalidArgumentError(f"a label is negative, or belongs to none of the {len(lengths)} sequences")
    losses, gradient = np.zeros(len(lengths), inputs.dtype), np.zeros_like(inputs)
    for i, length in enumerate(lengths):
        labels = labels_values[owners == i]
        if not len(labels) or (len(labels) > length and not ignore_longer_outputs_than_inputs):
            raise InvalidArgumentError(f"sequence {i} must have from 1 to {length} labels, but has {len(labels)}")
        fits = len(labels) <= length
        if preprocess_collapse_repeated:
            labels = labels[np.diff(labels, prepend=-1) != 0]
        # Labels from the blank upwards mark the end.
        labels, ending = np.split(labels, [(labels < blank).sum()])
        if (ending < blank).any():
            raise InvalidArgumentError(f"the labels of sequence {i} go on after a blank")
        if fits:
            losses[i], gradient[:length, i] = _loss(inputs[:length, i], labels, ctc_merge_repeated)
    return losses, gradient
