"""Finding elements by rank or by value."""

from __future__ import annotations

from flexdelegate.lowering.build.builder import Builder, Size
from flexdelegate.lowering.registry import rule
from flexdelegate.lowering.rules.array.shapes import filled, scalar
from flexdelegate.lowering.rules.helpers import ranks
from flexdelegate.lowering.rules.helpers.guards import at_least, fitted
from flexdelegate.lowering.rules.helpers.operands import entries, known_axis, scalar_of
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
from flexdelegate.protos.dtypes import DType
from subgraphs import Tensor, schema

_FIRST_NAN = 0x7F800001
_WIDER = {
    "float16": "float32",
    "uint32": "int64",
    **dict.fromkeys(["bool", "uint8", "int8", "uint16", "int16"], "int32"),
}


def _comparable(b: Builder, x: Tensor) -> Tensor:
    """The same values in a type that comparisons take, where there is one."""
    return b.cast(x, _WIDER.get(x.dtype, x.dtype))


def _largest(b: Builder, x: Tensor, k: Size) -> tuple[Tensor, Tensor]:
    b.prefer_kernel()
    width = b.shape(x, min_rank=1)[-1]
    if is_known(k) and (k < 0 or (is_known(width) and k > width)):
        raise Declined(f"k is {k}, which is out of range")
    if 0 in (shape := (*b.shape(x)[:-1], k)):
        return filled(b, shape, scalar(b, 0, x.dtype)), b.zeros(shape, "int32")
    # The builtin aborts if k is 0.
    found = b.ops("TOPK_V2", _comparable(b, x), b.calc("MAXIMUM", k, 1), count=2)
    values, positions = (ranks.narrow(b, part, {len(shape) - 1: (0, k)}) for part in found)
    return b.cast(values, x.dtype), positions


@rule("TopK")
def top_k(b: Builder, x: Tensor, *, k: Size, sorted: bool, index_type: DType = DType.INT32) -> tuple[Tensor, Tensor]:
    if not sorted and k not in (0, 1, b.shape(x, min_rank=1)[-1]):
        raise Declined("with sorted=False, TensorFlow gives an order of its own; sorted=True would lower")
    values, positions = _largest(b, x, k)
    return values, b.cast(positions, str(index_type))


@rule("TopKV2")
def top_k_v2(b: Builder, x: Tensor, k: Tensor, *, sorted: bool, index_type: DType) -> tuple[Tensor, Tensor]:
    return top_k(b, x, k=scalar_of(b, k, "k"), sorted=sorted, index_type=index_type)


@rule("NthElement")
def nth_element(b: Builder, x: Tensor, n: Tensor, *, reverse: bool) -> Tensor:
    place, width, last = scalar_of(b, n, "n"), b.shape(x, min_rank=1)[-1], b.rank(x) - 1
    k = b.calc("ADD", place, 1) if reverse else at_least(b, b.calc("SUB", width, place), 1, "n is out of range")
    values, _ = _largest(b, x, k)
    return b.squeeze(ranks.narrow(b, values, {last: (b.calc("SUB", k, 1), 1)}), last)


def _count(b: Builder, flags: Tensor) -> Tensor:
    return b.reduce("SUM", b.cast(flags, "int32"), [b.rank(flags) - 1])


@rule("InTopK")
def in_top_k(b: Builder, predictions: Tensor, targets: Tensor, *, k: Size) -> Tensor:
    b.prefer_kernel()
    count, classes = b.shape(predictions, 2)
    targets = fitted(b, targets, b.shape(targets), [count], "the targets' shape")
    # A mask rather than a gather, as a target may be out of range.
    is_target = b.op("EQUAL", b.expand(targets, 1), b.cast(b.arange(classes), targets.dtype))
    score = b.reduce("SUM", b.op("SELECT_V2", is_target, predictions, 0), [1], keep=True)
    is_near = b.op("LESS", _count(b, b.op("GREATER", predictions, score)), b.size(k))
    is_finite = b.op("LESS", b.op("ABS", predictions), float("inf"))
    is_valid = b.op(
        "LOGICAL_AND", b.op("GREATER", _count(b, is_target), 0), b.op("EQUAL", _count(b, is_finite), b.size(classes))
    )
    return b.op("LOGICAL_AND", is_near, is_valid)


@rule("InTopKV2")
def in_top_k_v2(b: Builder, predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    b.require_rank(0, k)
    return in_top_k(b, predictions, targets, k=entries(b, k, "k", 1)[0])


@rule("LowerBound", "UpperBound")
def bound(b: Builder, sorted_inputs: Tensor, values: Tensor, *, op: str, out_type: DType) -> Tensor:
    (count, width), (rows, _) = b.shape(sorted_inputs, 2), b.shape(values, 2)
    b.prefer_kernel(firmly=not is_known(width))
    values = fitted(b, values, [rows], [count], "the number of rows")
    table, values = _comparable(b, sorted_inputs), _comparable(b, values)

    def is_before(entry: Tensor, value: Tensor) -> Tensor:
        return b.op("LESS", entry, value) if op == "LowerBound" else b.op("LOGICAL_NOT", b.op("LESS", value, entry))

    if not is_known(width):
        return b.cast(_count(b, is_before(b.expand(table, 1), b.expand(values, 2))), str(out_type))
    # A binary search, unrolled. The answer lies between `found` and `found + width`.
    found = b.zeros(b.shape(values), "int32")
    while width:
        half = (width + 1) // 2
        entry = b.op("GATHER", table, b.op("ADD", found, half - 1), axis=1, batchDims=1)
        found = b.op("ADD", found, b.op("MUL", b.cast(is_before(entry, values), "int32"), half))
        width -= half
    return b.cast(found, str(out_type))


@rule("Where")
def where(b: Builder, x: Tensor) -> Tensor:
    return b.op("WHERE", x if x.dtype == "bool" else _comparable(b, x))


def _float_keys(b: Builder, x: Tensor, places: Tensor) -> Tensor:
    """Integers that are equal where the floats are. One NaN would make the builtin UNIQUE merge unequal values."""
    bits = b.op("SELECT_V2", b.op("EQUAL", x, 0), 0, ranks.bitcast(b, x, "int32"))
    return b.op("SELECT_V2", b.op("EQUAL", x, x), bits, b.op("ADD", places, _FIRST_NAN))


@rule("Unique", "UniqueWithCounts", "UniqueV2", "UniqueWithCountsV2")
def unique(b: Builder, x: Tensor, axis: Tensor | None = None, *, op: str, out_idx: DType) -> list[Tensor]:
    b.prefer_kernel()
    if b.rank(x) != 1:
        raise Declined("the builtin UNIQUE takes vectors only")
    b.require_rank(1, axis)
    if axis is not None and axis.shape != (0,):
        known_axis(b, axis, 1)
    values, places = _comparable(b, x), b.arange(b.shape(x)[0])
    keys = _float_keys(b, values, places) if values.dtype == "float32" else values
    found, ids = b.ops("UNIQUE", keys, count=2, idxOutType=schema.TYPE_NUMBERS["int32"])
    kinds = b.size(b.shape(found)[0])
    if keys is not values:
        found = b.gather(values, b.op("UNSORTED_SEGMENT_MIN", places, ids, kinds))
    counts = b.op("UNSORTED_SEGMENT_SUM", b.fill(b.shape(x), 1, "int32"), ids, kinds)
    numbers = [ids, counts] if "Counts" in op else [ids]
    return [b.cast(found, x.dtype), *[b.cast(y, str(out_idx)) for y in numbers]]


@rule("ListDiff")
def list_diff(b: Builder, x: Tensor, y: Tensor, *, out_idx: DType) -> tuple[Tensor, Tensor]:
    b.prefer_kernel(firmly=True)
    if b.rank(x) != 1 or b.rank(y) != 1:
        raise Declined("its inputs are not vectors")
    matches = _count(b, b.op("EQUAL", b.expand(_comparable(b, x), 1), _comparable(b, y)))
    kept = b.squeeze(b.op("WHERE", b.op("EQUAL", matches, 0)), 1)
    return ranks.gather(b, x, kept), b.cast(kept, str(out_idx))
