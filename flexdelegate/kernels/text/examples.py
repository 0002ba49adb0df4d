"""The ops that parse Example and SequenceExample records. They differ in how they are told the keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.ragged.splits import splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.elements import raw
from flexdelegate.kernels.text.features import Column, Examples, Message, pad_steps, parse_records
from flexdelegate.kernels.values import Array, Shape, require_rank
from flexdelegate.ops.dims import Dims, total
from flexdelegate.ops.operands import Operand, require
from flexdelegate.ops.shapes import from_partial
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.example import SequenceExample

Shapes = list[Shape | None]
Specs = Iterable[tuple[Any, ...]]
Outputs = list[list[Array]]

_COUNTS = ("num_sparse", "Ncontext_sparse", "Ncontext_dense", "Nfeature_list_sparse", "Nfeature_list_dense")


def _names(keys: Array | list[Array] | list[str]) -> list[str]:
    if isinstance(keys, np.ndarray):
        items = keys.ravel().tolist()
    else:
        items = [raw(key) if isinstance(key, str) else key.item() for key in keys]
    try:
        return list(map(bytes.decode, items))
    except UnicodeDecodeError:
        raise UnimplementedError("the name of a feature must be UTF-8") from None


def _specs(keys: Array | list[Array] | list[str], *details: Sequence[Any]) -> Specs:
    """Each feature's name, with its entry in each of the lists that describe it."""
    names = _names(keys)
    for detail in details:
        if len(detail) != len(names):
            raise InvalidArgumentError(f"features {names} come with {len(detail)} types, shapes or defaults")
    return zip(names, *details)


def _is_batch(serialized: Array, names: Array | None = None) -> bool:
    if serialized.ndim > 1:
        raise InvalidArgumentError(f"serialized must be a scalar or a vector, but has shape {list(serialized.shape)}")
    if names is not None and names.size not in (0, serialized.size):
        raise InvalidArgumentError(f"there are {names.size} names for {serialized.size} records")
    return serialized.ndim == 1


def _by_output(results: list[tuple[Array, ...]], width: int) -> Outputs:
    """From a tuple for each feature to a list for each of the op's outputs."""
    return [list(group) for group in zip(*results)] if results else [[] for _ in range(width)]


def _sparse_outputs(results: list[tuple[Array, ...]], is_batch: bool) -> Outputs:
    if not is_batch:
        results = [(indices[:, 1:], values, shape[1:]) for indices, values, shape in results]
    return _by_output(results, 3)


def _features(
    column: Callable[[str, DType], Column], is_batch: bool, sparse: Specs, dense: Specs, ragged: Specs = ()
) -> Outputs:
    """Sparse indices, values and shapes; dense values; ragged values and splits."""
    tensors = [column(key, dtype).dense(shape, default) for key, dtype, shape, default in dense]
    return [
        *_sparse_outputs([column(key, dtype).sparse() for key, dtype in sparse], is_batch),
        tensors if is_batch else [x[0, ...] for x in tensors],
        *_by_output([column(key, dtype).ragged(splits) for key, dtype, splits in ragged], 2),
    ]


def _feature_shapes(
    serialized: Operand,
    *_: Operand,
    sparse_types: list[DType],
    Tdense: list[DType],
    dense_shapes: Shapes,
    ragged_value_types: Sequence[DType] = (),
    ragged_split_types: Sequence[DType] = (),
) -> list[Dims]:
    require(len(dense_shapes) == len(Tdense))
    batch = serialized.of_rank(0, 1)
    rank = len(batch) + 1
    sparse: list[Dims] = [(None, rank), (None,), (rank,)]
    return [
        *[shape for shape in sparse for _ in sparse_types],
        *[(*batch, *from_partial(shape)) for shape in dense_shapes],
        *[(None,) for _ in ragged_value_types],
        *[(total([*batch, 1]) if batch else 0,) for _ in ragged_split_types],
    ]


@kernel("ParseExampleV2", shape=_feature_shapes, ignores=_COUNTS)
def parse_example_v2(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    defaults: list[Array],
    *,
    Tdense: list[DType],
    sparse_types: list[DType],
    ragged_value_types: list[DType],
    ragged_split_types: list[DType],
    dense_shapes: Shapes,
) -> Outputs:
    *outputs, splits = _features(
        Examples(serialized).column,
        _is_batch(serialized, names),
        _specs(sparse_keys, sparse_types),
        _specs(dense_keys, Tdense, dense_shapes, defaults),
        _specs(ragged_keys, ragged_value_types, ragged_split_types),
    )
    return [*outputs, splits if serialized.ndim else [x[:0] for x in splits]]


@kernel("ParseExample", shape=_feature_shapes)
def parse_example(
    serialized: Array,
    names: Array,
    sparse_keys: list[Array],
    dense_keys: list[Array],
    defaults: list[Array],
    *,
    Tdense: list[DType],
    sparse_types: list[DType],
    dense_shapes: Shapes,
) -> Outputs:
    require_rank(serialized, 1, "serialized")
    sparse, dense = _specs(sparse_keys, sparse_types), _specs(dense_keys, Tdense, dense_shapes, defaults)
    return _features(Examples(serialized).column, _is_batch(serialized, names), sparse, dense)


@kernel("ParseSingleExample", ignores=_COUNTS)
def parse_single_example(
    serialized: Array,
    defaults: list[Array],
    *,
    sparse_keys: list[str],
    dense_keys: list[str],
    Tdense: list[DType],
    sparse_types: list[DType],
    dense_shapes: Shapes,
) -> Outputs:
    require_rank(serialized, 0, "serialized")
    sparse, dense = _specs(sparse_keys, sparse_types), _specs(dense_keys, Tdense, dense_shapes, defaults)
    return _features(Examples(serialized).column, False, sparse, dense)


class _Sequences:
    """A batch of SequenceExamples, or a single one."""

    def __init__(self, serialized: Array, names: Array) -> None:
        self.is_batch = _is_batch(serialized, names)
        self.records = parse_records(SequenceExample, serialized)

    def context(self, sparse: Specs, dense: Specs, ragged: Specs = ()) -> Outputs:
        maps = [record.context.feature for record in self.records]
        dense = list(dense)
        for key, *_ in dense:
            # In an Example such a feature would count as missing.
            if any(key in features and not features[key].WhichOneof("kind") for features in maps):
                raise InvalidArgumentError(f"context feature {key!r} holds no list")
        *outputs, splits = _features(partial(Column.of, maps), self.is_batch, sparse, dense, ragged)
        return [*outputs, [*map(self._record_splits, splits)]]

    def sparse(self, specs: Specs) -> Outputs:
        steps = [self._steps(key, dtype) for key, dtype in specs]
        return _sparse_outputs([column.sparse(counts) for column, counts in steps], self.is_batch)

    def dense(self, specs: Specs, optional: list[str]) -> Outputs:
        """The padded values, and the number of steps in each record."""
        results: list[tuple[Array, ...]] = []
        for key, dtype, shape in specs:
            column, counts = self._steps(key, dtype, key not in optional)
            steps = column.dense(shape)
            results.append((pad_steps(steps, counts), counts) if self.is_batch else (steps, counts.reshape(())))
        return _by_output(results, 2)

    def ragged(self, specs: Specs) -> Outputs:
        """The values, and the splits of steps among records and of values among steps."""
        results: list[tuple[Array, ...]] = []
        for key, dtype, splits_dtype in specs:
            column, counts = self._steps(key, dtype)
            values, inner = column.ragged(splits_dtype)
            results.append((values, self._record_splits(splits_of(counts, splits_dtype)), inner))
        return _by_output(results, 3)

    def _record_splits(self, splits: Array) -> Array:
        """A single record has no rows to split, and TensorFlow gives a scalar that means nothing."""
        return splits if self.is_batch else splits[0, ...]

    def _steps(self, key: str, dtype: DType, is_required: bool = False) -> tuple[Column, Array]:
        found = [record.feature_lists.feature_list.get(key) for record in self.records]
        if is_required and any(steps is None for steps in found):
            raise InvalidArgumentError(f"feature list {key!r} is required, but could not be found")
        lists: list[Sequence[Message]] = [[] if steps is None else steps.feature for steps in found]
        return Column.of_features(key, list(chain.from_iterable(lists)), dtype), np.array(
            list(map(len, lists)), np.int64
        )


@kernel("ParseSequenceExampleV2", ignores=_COUNTS)
def parse_sequence_example_v2(
    serialized: Array,
    names: Array,
    context_sparse_keys: Array,
    context_dense_keys: Array,
    context_ragged_keys: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    is_optional: Array,
    defaults: list[Array],
    *,
    Tcontext_dense: list[DType],
    context_sparse_types: list[DType],
    context_ragged_value_types: list[DType],
    context_ragged_split_types: list[DType],
    context_dense_shapes: Shapes,
    feature_list_dense_types: list[DType],
    feature_list_sparse_types: list[DType],
    feature_list_ragged_value_types: list[DType],
    feature_list_ragged_split_types: list[DType],
    feature_list_dense_shapes: Shapes,
) -> Outputs:
    sequences = _Sequences(serialized, names)
    optional = [key for key, flag in _specs(dense_keys, is_optional.ravel().tolist()) if flag]
    return [
        *sequences.context(
            _specs(context_sparse_keys, context_sparse_types),
            _specs(context_dense_keys, Tcontext_dense, context_dense_shapes, defaults),
            _specs(context_ragged_keys, context_ragged_value_types, context_ragged_split_types),
        ),
        *sequences.sparse(_specs(sparse_keys, feature_list_sparse_types)),
        *sequences.dense(_specs(dense_keys, feature_list_dense_types, feature_list_dense_shapes), optional),
        *sequences.ragged(_specs(ragged_keys, feature_list_ragged_value_types, feature_list_ragged_split_types)),
    ]


@kernel("ParseSequenceExample", ignores=_COUNTS)
def parse_sequence_example(
    serialized: Array,
    names: Array,
    defaults: list[Array],
    *,
    feature_list_dense_missing_assumed_empty: list[str],
    context_sparse_keys: list[str],
    context_dense_keys: list[str],
    feature_list_sparse_keys: list[str],
    feature_list_dense_keys: list[str],
    context_sparse_types: list[DType],
    Tcontext_dense: list[DType],
    feature_list_dense_types: list[DType],
    context_dense_shapes: Shapes,
    feature_list_sparse_types: list[DType],
    feature_list_dense_shapes: Shapes,
) -> Outputs:
    require_rank(serialized, 1, "serialized")
    sequences = _Sequences(serialized, names)
    dense = _specs(feature_list_dense_keys, feature_list_dense_types, feature_list_dense_shapes)
    return [
        *sequences.context(
            _specs(context_sparse_keys, context_sparse_types),
            _specs(context_dense_keys, Tcontext_dense, context_dense_shapes, defaults),
        ),
        *sequences.sparse(_specs(feature_list_sparse_keys, feature_list_sparse_types)),
        *sequences.dense(dense, feature_list_dense_missing_assumed_empty),
    ]


@kernel("ParseSingleSequenceExample")
def parse_single_sequence_example(
    serialized: Array,
    optional: Array,
    context_sparse_keys: list[Array],
    context_dense_keys: list[Array],
    sparse_keys: list[Array],
    dense_keys: list[Array],
    defaults: list[Array],
    name: Array,
    *,
    context_sparse_types: list[DType],
    Tcontext_dense: list[DType],
    feature_list_dense_types: list[DType],
    context_dense_shapes: Shapes,
    feature_list_sparse_types: list[DType],
    feature_list_dense_shapes: Shapes,
) -> Outputs:
    require_rank(serialized, 0, "serialized")
    sequences = _Sequences(serialized, name)
    context_dense = _specs(context_dense_keys, Tcontext_dense, context_dense_shapes, defaults)
    dense, _ = sequences.dense(
        _specs(dense_keys, feature_list_dense_types, feature_list_dense_shapes), _names(optional)
    )
    return [
        *sequences.context(_specs(context_sparse_keys, context_sparse_types), context_dense),
        *sequences.sparse(_specs(sparse_keys, feature_list_sparse_types)),
        dense,
    ]
