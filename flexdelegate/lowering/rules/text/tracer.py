"""Replaying a model with `Text` for its strings. Ops that have nothing to do with text are copied."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flexdelegate.errors import Error, ModelError
from flexdelegate.kernels.binding import Convention
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.tracer import Scope, Tracer
from flexdelegate.lowering.build.values import Facts
from flexdelegate.lowering.build.virtual import Virtual
from flexdelegate.lowering.passes.pruning import prune
from flexdelegate.lowering.rules.helpers.terms import Term
from flexdelegate.lowering.rules.text import ragged, strings
from flexdelegate.lowering.rules.text.lookup import look_up
from flexdelegate.lowering.rules.text.tables import FILLS, FINDS, Entries, constant_tables, table_name
from flexdelegate.lowering.rules.text.values import Counted, Text
from flexdelegate.lowering.target import Declined
from flexdelegate.models import flex_ops
from subgraphs import Model, Operator, Tensor

FROM_BYTES = "FROM_BYTES"
"""Our op for the strings that an input of padded bytes stands for."""

_ON_TEXT: dict[str, Callable[..., Any]] = {
    "Add": strings.add,
    "RaggedTensorToTensor": ragged.strings_to_tensor,
    "RegexReplace": strings.regex_replace,
    "StaticRegexReplace": strings.static_regex_replace,
    "StringJoin": strings.join,
    "StringLength": strings.length,
    "StringLower": strings.change_case,
    "StringNGrams": strings.ngrams,
    "StringSplitV2": strings.split,
    "StringStrip": strings.strip,
    "StringUpper": strings.change_case,
    "UnicodeDecode": strings.decode,
    "UnicodeDecodeWithOffsets": strings.decode,
}
_ON_COUNTED: dict[str, Callable[..., Any]] = {
    "Bincount": ragged.bincount,
    "DenseBincount": ragged.dense_bincount,
    "RaggedBincount": ragged.ragged_bincount,
    "RaggedRange": ragged.ranges,
    "RaggedTensorToTensor": ragged.to_tensor,
    "UnicodeEncode": strings.encode,
}
_SIZES = {"HASHTABLE_SIZE": (1,), "FlexLookupTableSizeV2": ()}


@dataclass(eq=False)
class Vocabulary(Virtual):
    """A constant table with strings for keys. It gets a handle only if something other than `Text` is looked up."""

    entries: Entries
    handle: Operator
    tracer: TextTracer

    def parts(self) -> list[Tensor]:
        return []

    def with_parts(self, parts: list[Tensor]) -> Vocabulary:
        return replace(self)

    def adapted(self, b: Builder, other: Any) -> Vocabulary:
        if other.entries is not self.entries:
            raise Declined("control flow chooses between tables")
        return self

    def materialized(self, b: Builder) -> Tensor:
        self.tracer.kept_tables.add(table_name(self.handle))
        return self.tracer.copy(b, self.handle, [])[0]


class TextTracer(Tracer):
    def __init__(self, facts: Facts, model: Model, kept_tables: set[Hashable]) -> None:
        super().__init__(facts)
        self.functions = {graph.name: graph for graph in model.subgraphs}
        self.tables = {name: found for name, found in constant_tables(model).items() if found.keys.dtype == object}
        self.kept_tables = set(kept_tables)
        """Those that must still be filled. If one is added, the trace has missed that and must be made again."""
        self.originals: dict[Tensor, Tensor] = {}
        """For the results of the ops that were copied."""

    def step(self, b: Builder, op: Operator, inputs: list[Any], scope: Scope) -> list[Any]:
        try:
            results = self._without_strings(b, op, inputs)
        except (Declined, Error) as reason:
            if any(isinstance(x, Text) for x in inputs):
                raise refusal(f"{op.name.removeprefix('Flex')} cannot work on bytes: {reason}") from None
            results = None
        if results is not None:
            return results
        if op.name in ("WHILE", "IF"):
            inputs = [x.trimmed(b) if isinstance(x, Text) else _real(b, x) for x in inputs]
            return super().step(b, op, inputs, scope)
        for name in flex_ops.node_of(op).functions() if op.is_flex else ():
            if name in self.functions:
                self.root(self.functions[name])
        results = self.copy(b, op, [x.materialized(b) if isinstance(x, Virtual) else x for x in inputs])
        self.originals.update(zip(results, op.outputs))
        return results

    def inline(self, b: Builder, graph: Any, args: Sequence[Any], outer: Scope | None = None) -> list[Any]:
        results = super().inline(b, graph, args, outer)
        return [x.trimmed(b) if isinstance(x, Text) else _real(b, x) for x in results]

    def materialized(self, b: Builder, values: list[Any], reason: str) -> list[Any]:
        if any(isinstance(x, Text) for x in values):
            raise refusal("an output is a string that is made from the text")
        return super().materialized(b, values, reason)

    def _without_strings(self, b: Builder, op: Operator, inputs: list[Any]) -> list[Any] | None:
        """None if the op is to be copied."""
        if op.name == FROM_BYTES:
            return [Text.of_padded(b, inputs[0])]
        if (name := table_name(op)) in self.tables:
            return [Vocabulary(self.tables[name], op, self)]
        if op.name == "CALL_ONCE":
            prune(setup := self.root(op.callees()[0]))
            return None if setup.ops else []
        if op.name in ("WHILE", "IF"):
            return None
        if inputs and isinstance(table := inputs[0], Vocabulary):
            if op.name in FILLS and table_name(table.handle) not in self.kept_tables:
                return []
            if op.name in _SIZES:
                return [b.reshape(b.constant(len(table.entries.keys), "int64"), _SIZES[op.name])]
        text = next((x for x in inputs if isinstance(x, Text)), None)
        counted = next((x for x in inputs if isinstance(x, Counted)), None)
        if text and op.name in FINDS:
            return [_find(b, *inputs)]
        if text and op.name in ("EQUAL", "NOT_EQUAL"):
            return [strings.compare(b, *inputs, op=op.name)]
        if op.custom_options is None:
            virtual = text or counted
            return virtual.through_builtin(b, op, inputs) if virtual else None
        kind = op.name.removeprefix("Flex")
        if text:
            if kind not in _ON_TEXT:
                raise Declined("builtins cannot do what it does")
            return _call(b, op, _ON_TEXT[kind], inputs if kind in _ON_COUNTED else [_real(b, x) for x in inputs])
        if kind in _ON_COUNTED and (counted or kind in ("RaggedRange", "RaggedTensorToTensor")):
            return _call(b, op, _ON_COUNTED[kind], inputs)
        return None


def refusal(cause: str) -> ModelError:
    return ModelError(f"{cause}; --split would leave the work on strings to the app")


def _real(b: Builder, x: Any) -> Any:
    return x.materialized(b) if isinstance(x, Counted) else x


def _call(b: Builder, op: Operator, function: Callable[..., Any], inputs: list[Any]) -> list[Any]:
    node = flex_ops.node_of(op)
    convention = Convention(node.op, function, node.attrs, {"op": node.op}, ())
    convention.check_counts(len(inputs), len(op.outputs))
    results = function(b, *convention.grouped(inputs), **convention.keywords)
    return list(results) if isinstance(results, tuple | list) else [results]


def _find(b: Builder, table: Any, text: Any, default: Any) -> Tensor | Counted:
    if not isinstance(table, Vocabulary):
        raise Declined("its table is not filled once, from constants in the file")
    if table.entries.values.dtype == object:
        raise Declined("its table gives strings")
    is_found, values = look_up(b, text, table.entries.keys.tolist(), table.entries.values)
    return text.result(text.shaped(is_found.choose(values, Term(b, _real(b, default)).reshape())))
