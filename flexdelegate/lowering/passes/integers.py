"""Doing on integers what lies between a DEQUANTIZE and a QUANTIZE, where that gives the same integers.

Forwards from each DEQUANTIZE, a float tensor is followed as a table indexed by integers: an elementwise op changes the
table, and an op that picks values is repeated on the integers. Backwards from each QUANTIZE, the ops that pick values
are repeated on quantized operands, until each is such a table or a constant. What nothing then reads is pruned.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flexdelegate.kernels.values import Array
from flexdelegate.lowering.build.scopes import CONTROL_FLOW
from flexdelegate.lowering.builtins import limits
from flexdelegate.lowering.builtins.table import having
from flexdelegate.lowering.job import Job
from flexdelegate.lowering.passes import integer_tables as tables
from flexdelegate.lowering.passes.pruning import prune
from flexdelegate.lowering.target import Declined, Target
from flexdelegate.ops.dims import Dims, is_known
from subgraphs import Operator, Subgraph, Tensor

_PADS_WITH_ZERO = frozenset(["PAD", "SPACE_TO_BATCH_ND"])
"""On integers, they pad with the zero point."""
_COMPARES = frozenset("ARG_MAX ARG_MIN MAXIMUM MAX_POOL_2D MINIMUM REDUCE_MAX REDUCE_MIN TOPK_V2".split())
_REARRANGES = """BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE FILL GATHER_ND MATRIX_SET_DIAG
    MIRROR_PAD PADV2 RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 SELECT SELECT_V2 SPACE_TO_DEPTH SPLIT SPLIT_V
    TILE TRANSPOSE"""
_VIEWS = having("view") & having("moves")
_PICKS = having("moves") | set(_REARRANGES.split()) | _PADS_WITH_ZERO | _COMPARES
"""Each float that they give is one of those that they are given."""


class Coded(NamedTuple):
    """A tensor whose values are the entries of `table` that `codes` choose. The lowest code has the first."""

    codes: Tensor
    table: Array


def keep_integer(job: Job) -> None:
    for root in job.roots.values():
        _rewrite(root, job.target)
        prune(root)


def _rewrite(graph: Subgraph, target: Target) -> None:
    for callee in _inner_graphs(graph):
        _rewrite(callee, target)
    twins = _Twins(graph, target)
    last = max((i for i, op in enumerate(graph.ops) if op.name == "QUANTIZE"), default=-1)
    for op in graph.ops[: last + 1]:
        with suppress(Declined):
            twins.visit(op)
    graph.ops = [new for op in graph.ops for new in (op, *twins.added[op])]
    _replace_uses(graph, twins.replacements)


def _inner_graphs(graph: Subgraph) -> list[Subgraph]:
    return [callee for op in graph.ops if op.name in CONTROL_FLOW for callee in op.callees()]


def _replace_uses(graph: Subgraph, replacements: dict[Tensor, Tensor]) -> None:
    graph.replace_uses(replacements)
    for callee in _inner_graphs(graph):
        _replace_uses(callee, replacements)


def _floats(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    return [x for x in tensors if x is not None and x.dtype == "float32"]


def _constant(x: Tensor) -> Array | None:
    if x.producer and x.producer.name == "DEQUANTIZE" and (stored := x.producer.inputs[0]).data is not None:
        return tables.dequantized(stored.array(), stored) if tables.has_one_scale(stored) else None
    is_plain = x.data is not None and not (x.is_quantized or x.sparsity or x.is_variable)
    return x.array() if is_plain else None


def _scalar_beside(x: Tensor, other: Tensor) -> Array | None:
    """The one value of an operand that does not make the result larger than `other`."""
    fits = x.shape is not None and (x.shape == other.shape or (set(x.shape) <= {1} and len(x.shape) <= _rank(other)))
    while x.producer and x.producer.name in ("FILL", "TILE", "BROADCAST_TO", *_VIEWS):
        x = x.producer.inputs[1 if x.producer.name == "FILL" else 0]
    value = _constant(x) if fits else None
    return np.asarray(value.flat[0]) if value is not None and value.size and (value == value.flat[0]).all() else None


def _rank(x: Tensor) -> int:
    return len(x.shape or ())


def _layout(x: Tensor) -> Dims | None:
    """Equal for two tensors of one size only if their shapes are. A lone dynamic size follows from the others."""
    if x.shape is None or None in x.shape:
        return None
    if sum(not is_known(dim) for dim in x.shape) == 1 and 0 not in x.shape:
        return tuple(dim if is_known(dim) else -1 for dim in x.shape)
    return x.shape


def _stored(codes: Array, like: Tensor) -> Tensor:
    return replace(Tensor.constant(codes), quantization=like.quantization)


def _shaped_like(x: Tensor, dtype: str, quantization: object = None) -> Tensor:
    return Tensor("", dtype, x.shape, quantization=quantization, placeholder_shape=x.placeholder_shape)


class _Twins:
    """The integer ops of one graph. Each follows the float op that it repeats, so that its operands are ready."""

    def __init__(self, graph: Subgraph, target: Target) -> None:
        self.target = target
        self.added: dict[Operator, list[Operator]] = {op: [] for op in graph.ops}
        self.replacements: dict[Tensor, Tensor] = {}
        self._positions = {op: i for i, op in enumerate(graph.ops)}
        self._coded: dict[Tensor, Coded] = {}
        self._quantized: dict[tuple[str, float, int], dict[Tensor, Tensor]] = {}
        """By encoding."""
        self._repeated: dict[tuple[object, ...], tuple[int, list[Tensor]]] = {}
        """Results, with the position from which they can be read."""
        self._viewed: dict[Tensor, Tensor] = {}
        """For codes that are others in a new shape, those others."""
        self._measures: dict[Tensor, list[Operator]] = {}
        for op in graph.ops:
            if op.name == "SHAPE":
                self._measures.setdefault(op.inputs[0], []).append(op)

    def visit(self, op: Operator) -> None:
        if op.name == "DEQUANTIZE":
            codes = self.replacements.get(op.inputs[0], op.inputs[0])
            if tables.has_one_scale(codes) and codes.data is None:
                self._note(op.outputs[0], Coded(codes, tables.dequantized(tables.all_codes(codes.dtype), codes)))
        elif op.name == "QUANTIZE":
            if op.inputs[0].dtype == "float32" and tables.has_one_scale(op.outputs[0]):
                self._quantize(op.inputs[0], op.outputs[0])
        elif any(x in self._coded for x in op.inputs) and not self._follow_function(op) and op.name in _PICKS:
            self._follow_picks(op)

    def _note(self, x: Tensor, coded: Coded) -> None:
        self._coded[x] = coded
        self._measure_instead(x, coded.codes)

    def _measure_instead(self, x: Tensor, twin: Tensor) -> None:
        """A float tensor must not be computed for its shape alone."""
        for op in self._measures.pop(x, []):
            op.inputs = [twin]

    # Forwards.

    def _follow_function(self, op: Operator) -> bool:
        sources = {self._coded[x].codes for x in op.inputs if x in self._coded}
        if len(sources) != 1 or not tables.is_elementwise(op):
            return False
        [codes], operands = sources, []
        for x in op.inputs:
            if x in self._coded:
                operands.append(self._coded[x].table)
            elif (value := _scalar_beside(x, next(y for y in op.inputs if y in self._coded))) is not None:
                operands.append(value)
            else:
                return False
        if (table := tables.evaluated(op, operands)) is None:
            return False
        [result] = op.outputs
        self._note(result, Coded(codes, table))
        if table.dtype.kind in "biu":  # Such as a condition, whose readers then need no floats.
            self.replacements[result] = self._looked_up(result, Tensor.constant(table))
        return True

    def _follow_picks(self, op: Operator) -> None:
        known = [self._coded[x] for x in _floats(op.inputs) if x in self._coded]
        if not known or op.options.get("fusedActivationFunction"):
            return
        like, table = known[0]
        codes = tables.all_codes(like.dtype)
        if any(tables.encoding(x) != tables.encoding(like) or not np.array_equal(t, table) for x, t in known):
            raise Declined("its operands are coded differently")
        if op.name in _COMPARES and not (table[1:] >= table[:-1]).all():
            raise Declined("the codes are not in the order of the values")
        if op.name in _PADS_WITH_ZERO and not (table[codes == tables.encoding(like)[2]] == 0).any():
            raise Declined("the zero point does not stand for zero")
        operands = {}
        for x in _floats(op.inputs):
            if x in self._coded:
                operands[x] = self._coded[x].codes
            elif (value := _constant(x)) is not None and np.isin(value, table).all():
                order = np.argsort(table, kind="stable")
                operands[x] = _stored(codes[order[np.searchsorted(table[order], value)]], like)
            else:
                raise Declined("an operand has no codes")
        for old, new in zip(op.outputs, self._repeat(op, operands, like)):
            if old.dtype == "float32":
                self._note(old, Coded(new, table))
            elif (table[1:] > table[:-1]).all():  # Positions are the same if the ties are.
                self.replacements[old] = new

    # Backwards.

    def _quantize(self, x: Tensor, result: Tensor) -> None:
        done = self._quantized.setdefault(tables.encoding(result), {})
        if _constant(x) is not None:
            return
        leaves, ops = self._region(x, done)
        for leaf in leaves:
            if (value := _constant(leaf)) is not None:
                done[leaf] = _stored(tables.quantized(value, result), result)
            else:
                done[leaf] = self._requantized(leaf, result)
        for op in ops:
            for old, new in zip(op.outputs, self._repeat(op, done, result)):
                if old.dtype == "float32":
                    done[old] = new
        for old in [y for op in ops for y in _floats(op.outputs)]:
            self._measure_instead(old, done[old])
        done[x].name = done[x].name or result.name
        self.replacements[result] = done[x]

    def _region(self, x: Tensor, done: dict[Tensor, Tensor]) -> tuple[list[Tensor], list[Operator]]:
        """The tables and constants from which `x` is picked, and the ops that pick, in order."""
        leaves: dict[Tensor, None] = {}
        ops: set[Operator] = set()
        pending = [x]
        while pending:
            tensor = pending.pop()
            if tensor in done or (op := tensor.producer) in ops:
                continue
            if tensor in self._coded or _constant(tensor) is not None:
                leaves[tensor] = None
            elif op is None or op not in self._positions or op.name not in _PICKS:
                raise Declined("it is computed in floats")
            elif op.options.get("fusedActivationFunction") and op.name != "MAX_POOL_2D":
                raise Declined("the builtin has no activation on integers")
            else:
                ops.add(op)
                pending += _floats(op.inputs)
        return list(leaves), sorted(ops, key=self._positions.__getitem__)

    def _requantized(self, x: Tensor, like: Tensor) -> Tensor:
        """A QUANTIZE from integers to integers would be shorter, but rounds some of them another way."""
        codes, values = self._coded[x]
        table = tables.quantized(values, like)
        if tables.encoding(codes) == tables.encoding(like) and np.array_equal(table, tables.all_codes(like.dtype)):
            return codes
        return self._looked_up(x, _stored(table, like))

    # Emitting.

    def _looked_up(self, x: Tensor, table: Tensor) -> Tensor:
        codes, place = self._coded[x].codes, x.producer
        assert place
        [index] = self._add(place, Operator("CAST", [codes], [_shaped_like(x, "int32")]))
        if lowest := int(np.iinfo(codes.dtype).min):
            offset = Tensor.constant(np.int32(-lowest))
            [index] = self._add(place, Operator("ADD", [index, offset], [_shaped_like(x, "int32")]))
        result = _shaped_like(x, table.dtype, table.quantization)
        return self._add(place, Operator("GATHER", [table, index], [result], {"axis": 0, "batchDims": 0}))[0]

    def _repeat(self, op: Operator, operands: dict[Tensor, Tensor], like: Tensor) -> list[Tensor]:
        """The op on other operands, with results that are quantized as `like` is where its own are floats."""
        inputs = [operands[x] if x is not None and x.dtype == "float32" else x for x in op.inputs]
        outputs = [
            _shaped_like(y, like.dtype, like.quantization) if y.dtype == "float32" else _shaped_like(y, y.dtype)
            for y in op.outputs
        ]
        # Tables can be combined only if their codes are one tensor, so equal results are shared.
        keys: list[tuple[object, ...]] = [(op.name, repr(sorted(op.options.items())), *inputs)]
        if op.name in _VIEWS and (shape := _layout(outputs[0])) is not None:
            source = self._viewed[outputs[0]] = self._viewed.get(inputs[0], inputs[0])
            if _layout(source) == shape:
                return [source]
            keys.append((source, shape))
        for key in keys:
            if key in self._repeated and self._repeated[key][0] <= self._positions[op]:
                return self._repeated[key][1]
        results = self._add(op, replace(op, inputs=inputs, outputs=outputs))
        self._repeated |= dict.fromkeys(keys, (self._positions[op], results))
        return results

    def _add(self, place: Operator, op: Operator) -> list[Tensor]:
        if op.name != "MAX_POOL_2D":  # The table lists no integers for it, as it takes only quantized ones.
            limits.check(self.target, op.name, op.inputs, op.outputs)
        for y in op.outputs:
            y.producer = op
        self.added[place].append(op)
        return op.outputs
