"""Which ops of a graph are its front end: those that need its strings, and whatever else builtins cannot do to them."""

from __future__ import annotations

import math
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import NamedTuple

from flexdelegate.kernels import registry as kernels
from flexdelegate.lowering import registry as rules
from flexdelegate.lowering.builtins.effects import draws, has_effects
from flexdelegate.lowering.rules.text.tables import FINDS
from flexdelegate.models import flex_ops
from flexdelegate.ops.effects import Effect
from subgraphs import Operator, Subgraph, Tensor

HANDLES = ("resource", "variant")
_NOT_NUMBERS = ("string", *HANDLES)
_VARIABLES = ("VAR_HANDLE", "FlexVarHandleOp")
_RESTORES = ("FlexRestore", "FlexRestoreV2", "FlexRestoreSlice")
# A mean or a colour matrix is no more than this.
_MOST_PLAIN_NUMBERS = 16


class Cut(NamedTuple):
    front: list[Operator]
    rest: list[Operator]
    """An op that builtins can do may be on both sides."""
    crossing: list[Tensor]
    """What the rest takes: inputs of the graph, and results of the front."""


def cut(graph: Subgraph) -> Cut:
    if not (ends := _front_end(graph)):
        return Cut([], graph.ops, graph.inputs)
    # What fills or measures a table of the front end, from constants, goes with it.
    tables = {x for x in needed(graph.ops, [], ends)[1] if x is not None and x.dtype == "resource"}
    for op in graph.ops:
        if tables.intersection(op.inputs) and all(x in tables or x is None or x.data is not None for x in op.inputs):
            ends.add(op)
    effects = [op for op in graph.ops if has_effects(op) and not _makes_handle(op) and op not in ends]
    front, _ = needed(graph.ops, [], [*ends, *(op for op in effects if op.name == "CALL_ONCE")])
    rest, read = needed([op for op in graph.ops if op not in ends], graph.outputs, effects)
    made = [x for op in front if op in ends for x in op.outputs]
    return Cut(front, rest, [x for x in [*made, *graph.inputs] if x in read])


def _front_end(graph: Subgraph) -> set[Operator]:
    """The ops that the rest must do without."""
    from_text = {x for x in graph.inputs if x.dtype == "string"}
    ends: set[Operator] = set()
    if any(map(_is_about_checkpoints, graph.ops)):
        return ends
    learned: set[Tensor] = set()
    for op in graph.ops:
        texts = [x for x in op.inputs if x in from_text]
        if texts:
            from_text.update(op.outputs)
        is_end = bool(texts) and (any(x.dtype in _NOT_NUMBERS for x in texts) or _has_no_builtins(op) or _mends_ids(op))
        # An app cannot be asked for anything that the model's weights or state decide.
        if not learned.isdisjoint(op.inputs) or (_is_of_the_network(op) and (op.callees() or not is_end)):
            learned.update(op.outputs)
        elif is_end:
            ends.add(op)
    return ends


def _is_about_checkpoints(op: Operator) -> bool:
    return op.name in _RESTORES or (op.is_flex and Effect.WRITES_FILES in kernels.effects_of(op.name[4:]))


def _has_no_builtins(op: Operator) -> bool:
    if op.is_flex:
        return not rules.find(op.name[4:])
    return op.custom_options is not None and op.name.startswith("TFText>")


def _mends_ids(op: Operator) -> bool:
    """To an app, the choice of an id for a masked or unknown word is part of the lookup."""
    makers = [x.producer for x in op.inputs[1:] if x.producer] if op.name == "SELECT_V2" else []
    return any(maker.name in FINDS or _mends_ids(maker) for maker in makers)


def _is_of_the_network(op: Operator) -> bool:
    if op.name in _VARIABLES or draws(op) or any(_is_weights(x) for x in op.inputs if x is not None):
        return True
    return op.name != "CALL_ONCE" and any(_is_of_the_network(inner) for graph in op.callees() for inner in graph.ops)


def _is_weights(x: Tensor) -> bool:
    is_real = x.data is not None and (x.is_quantized or "float" in x.dtype)
    return x.is_variable or (is_real and math.prod(x.shape or ()) > _MOST_PLAIN_NUMBERS)


def needed(
    ops: Sequence[Operator], tensors: Iterable[Tensor], also: Iterable[Operator] = ()
) -> tuple[list[Operator], set[Tensor]]:
    """Of `ops`, those that make the tensors or that the other ops depend on; and all that they read."""
    live, wanted, found = set(tensors), set(also), []
    for op in reversed(ops):
        if op in wanted or not live.isdisjoint(op.outputs):
            found.append(op)
            live.update(op.inputs)
    return found[::-1], live


def _makes_handle(op: Operator) -> bool:
    return any(x.dtype == "resource" for x in op.outputs) and not op.callees()


def resource_of(x: Tensor | None) -> Hashable:
    """What the handles of one table or variable share, or None for another tensor."""
    if x is None or x.dtype != "resource" or not x.producer:
        return None
    options = flex_ops.node_of(x.producer).attrs if x.producer.is_flex else x.producer.options
    return x.producer.name, *(options.get(name) for name in ("tableId", "container", "sharedName", "shared_name"))


def setting_up(graph: Subgraph, used: Container[Hashable]) -> list[Operator]:
    """The ops of a graph that runs once, without those that fill a resource that is not used."""

    def is_wanted(op: Operator) -> bool:
        resources = [*filter(None, map(resource_of, op.inputs))]
        return has_effects(op) and not op.outputs and (not resources or any(name in used for name in resources))

    return needed(graph.ops, [], filter(is_wanted, graph.ops))[0]
