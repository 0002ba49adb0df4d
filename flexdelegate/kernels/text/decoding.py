"""The best sequence of tags, and the best tree, for a model's scores. Ties fall as in TensorFlow Text."""

from __future__ import annotations

import numpy as np

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.ragged.splits import splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.tokens import VECTORS
from flexdelegate.kernels.values import Array, require_rank
from flexdelegate.protos.dtypes import DType

_LOWEST = np.finfo(np.float32).min


def _last_best(scores: Array, allowed: Array) -> tuple[Array, Array]:
    """Along the first axis, the place of the last greatest allowed score, or -1, and that score."""
    allowed = allowed & (scores >= _LOWEST)
    scores = np.where(allowed, scores, -np.inf)
    places = len(scores) - 1 - scores[::-1].argmax(0)
    return np.where(allowed.any(0), places, -1), np.maximum(scores.max(0), _LOWEST)


def _viterbi(scores: Array, allowed: Array, weights: Array, combine: np.ufunc) -> list[int]:
    """The last row and column of the transitions are those of the start and of the end."""
    alive = allowed[-1, :-1]
    totals = np.where(alive, combine(scores[0], weights[-1, :-1]), _LOWEST)
    history = []
    for step in range(1, len(scores) + 1):
        totals = totals.astype(np.float64)
        if combine is np.multiply and totals.max() > 0:
            totals /= totals.max()
        if step < len(scores):
            paths = combine(combine(totals[:, None], scores[step]).astype(np.float32), weights[:-1, :-1])
            sources, totals = _last_best(paths, alive[:, None] & allowed[:-1, :-1])
            alive = sources >= 0
            history.append(sources)
    path = [int(_last_best(combine(totals.astype(np.float32), weights[:-1, -1]), alive & allowed[:-1, -1])[0])]
    for sources in reversed(history):
        path.append(sources[path[-1]] if path[-1] >= 0 else -1)
    return path[::-1]


def _greedy(scores: Array, allowed: Array, weights: Array, combine: np.ufunc) -> list[int]:
    path, state = [-1] * len(scores), -1
    for step, row in enumerate(scores):
        totals, possible = combine(row, weights[state, :-1]), allowed[state, :-1]
        if step == len(scores) - 1:
            totals, possible = combine(totals, weights[:-1, -1]), possible & allowed[:-1, -1]
        path[step] = state = int(_last_best(totals, possible)[0])
        if state < 0:
            break
    return path


def _transitions(given: Array, states: int, has_ends: bool, neutral: np.generic, name: str) -> Array:
    """With the start and the end, and with a value that changes nothing wherever none is given."""
    size = states + 1 if has_ends else states
    full = np.full((states + 1, states + 1), neutral)
    if given.size:
        if given.shape != (size, size):
            raise InvalidArgumentError(f"{name} must have shape {[size, size]}, not {list(given.shape)}")
        full[:size, :size] = given
    return full


@kernel("ConstrainedSequence", shape=VECTORS)
def constrained_sequence(
    scores: Array,
    lengths: Array,
    allowed: Array,
    weights: Array,
    *,
    use_viterbi: bool,
    use_log_space: bool,
    use_start_and_end_states: bool,
    Tsplits: DType,
) -> tuple[Array, Array]:
    """The states of an impossible sequence are -1."""
    require_rank(scores, 3, "scores")
    batch, steps, states = scores.shape
    lengths = lengths.ravel()
    if len(lengths) != batch or not states or ((lengths < 0) | (lengths > steps)).any():
        raise InvalidArgumentError(f"sequence_lengths {lengths} do not fit scores of shape {list(scores.shape)}")
    if not use_log_space and (weights < 0).any():
        raise InvalidArgumentError("transition_weights must not be negative outside log space")
    combine, neutral = (np.add, np.float32(0)) if use_log_space else (np.multiply, np.float32(1))
    allowed = _transitions(allowed, states, use_start_and_end_states, np.True_, "allowed_transitions")
    weights = _transitions(weights, states, use_start_and_end_states, neutral, "transition_weights")
    search = _viterbi if use_viterbi else _greedy
    paths = [search(row[:length], allowed, weights, combine) for row, length in zip(scores, lengths) if length]
    return np.array([state for path in paths for state in path], np.int32), splits_of(lengths, Tsplits.dtype)


def _best_sources(scores: Array, is_forest: bool) -> Array:
    """Edmonds's algorithm. `scores[target, source]` is that of an arc, and on the diagonal that of being a root."""
    size = len(scores)
    exists = np.isfinite(scores)
    scores = np.where(exists, scores, -np.inf).astype(np.float64 if scores.dtype.kind == "i" else scores.dtype)
    roots = scores.diagonal().copy()
    if not is_forest and exists.any():  # No second root can be worth this much.
        roots -= 1 + (size + 1) * np.ptp(scores[exists])
    np.fill_diagonal(scores, -np.inf)
    # Each cycle becomes a new node. A node has an arc from each source, the root being source 0 and node -1.
    arcs = list(np.column_stack([roots, scores]))
    targets = [np.full(size + 1, node) for node in range(size)]
    outermost = np.arange(-1, size)
    chosen: list[int] = []
    parents: dict[int, int] = {}
    while (node := len(chosen)) < len(arcs):
        if arcs[node].max() == -np.inf:
            raise InvalidArgumentError("the graph has no spanning tree")
        chosen.append(size - int(arcs[node][::-1].argmax()))
        cycle = [node]
        while 0 <= (source := int(outermost[chosen[cycle[-1]]])) < node:
            cycle.append(source)
        if source == node:
            inside = np.isin(outermost, cycle)
            gains = np.array([arcs[member] - arcs[member][chosen[member]] for member in cycle])
            outermost[inside] = len(arcs)
            parents |= dict.fromkeys(cycle, len(arcs))
            targets.append(np.array([targets[member] for member in cycle])[gains.argmax(0), np.arange(size + 1)])
            arcs.append(np.where(inside, -np.inf, gains.max(0)))
    # The arc into a cycle takes the place of those chosen for its target, and for the cycles in between.
    found, replaced = np.empty(size, np.int32), set()
    for node in reversed(range(len(arcs))):
        if node not in replaced:
            inner = target = targets[node][chosen[node]]
            found[target] = chosen[node] - 1 if chosen[node] else target
            while inner != node:
                replaced.add(inner)
                inner = parents[inner]
    if not is_forest and np.count_nonzero(found == np.arange(size)) != 1:
        raise InvalidArgumentError("the graph has no spanning tree")
    return found


@kernel("MaxSpanningTree")
def max_spanning_tree(counts: Array, scores: Array, *, forest: bool) -> tuple[Array, Array]:
    require_rank(scores, 3, "scores")
    batch, size, sources = scores.shape
    if counts.shape != (batch,) or sources != size or ((counts < 1) | (counts > size)).any():
        raise InvalidArgumentError(f"num_nodes {counts} do not fit scores of shape {list(scores.shape)}")
    totals, trees = np.zeros(batch, scores.dtype), np.full((batch, size), -1, np.int32)
    for row, count in enumerate(counts.tolist()):
        trees[row, :count] = tree = _best_sources(scores[row, :count, :count], forest)
        totals[row] = scores[row, np.arange(count), tree].cumsum(dtype=scores.dtype)[-1]
    return totals, trees
