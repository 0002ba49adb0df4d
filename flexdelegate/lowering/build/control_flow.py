"""Building WHILE and IF from Python functions. Their subgraphs read outer tensors freely until they are closed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from flexdelegate.lowering.build.emitter import Emitter
from flexdelegate.lowering.build.virtual import Virtual, adapt_all, flatten, unflatten
from flexdelegate.lowering.builtins.shapes import require
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dim
from subgraphs import Operator, Tensor

Shape = Sequence[Dim] | None


def _common_shape(b: Emitter, first: Shape, second: Shape) -> Shape:
    """What holds for both, in terms of sizes that `b` can see; None marks a size that does not."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(x if x == y and b.can_compute(x) else None for x, y in zip(first, second))


def while_loop(
    b: Emitter, cond: Callable[..., Tensor], body: Callable[..., Sequence[Any]], start: Sequence[Any], name: str
) -> list[Any]:
    """Assume that nothing changes between trips, trace the body, and give up each assumption that it breaks."""
    values = list(start)
    require(None not in values)
    tensors = flatten(values)
    shapes: list[Shape] = [tensor.shape for tensor in tensors]
    passed_on = [False] * len(tensors)
    may_pass_on = True
    while True:
        inner = b.child(f"{name}_body", is_loop=True)
        inputs = _parameters(inner, tensors, shapes, passed_on)
        results = body(inner, *unflatten(values, inputs))
        adapted = adapt_all(b, values, results)
        if any(new is not old for new, old in zip(adapted, values)):
            values, tensors = adapted, flatten(adapted)
            shapes, passed_on, may_pass_on = [tensor.shape for tensor in tensors], [False] * len(tensors), True
            continue
        outputs = flatten(adapt_all(inner, results, values))
        if [x.dtype for x in outputs] != [x.dtype for x in tensors]:
            raise Declined("a loop changes the dtype of a variable")
        unchanged = [output is x for output, x in zip(outputs, inputs)]
        widened = [_common_shape(b, shape, output.shape) for shape, output in zip(shapes, outputs)]
        if any(was and not still for was, still in zip(passed_on, unchanged)):
            # It was unchanged only under shapes that no longer hold.
            passed_on, may_pass_on = [was and still for was, still in zip(passed_on, unchanged)], False
        elif widened != shapes:
            shapes = widened
        elif may_pass_on and unchanged != passed_on:
            passed_on = unchanged
        else:
            break

    test = b.child(f"{name}_cond", is_loop=True)
    test.graph.outputs = [cond(test, *unflatten(values, _parameters(test, tensors, shapes, passed_on)))]
    inner.graph.outputs = [output for output, skip in zip(outputs, passed_on) if not skip]
    carried = [x for x, skip in zip(tensors, passed_on) if not skip]
    finals = [x if skip else b.tensor(x.dtype, s, x.quantization) for x, s, skip in zip(tensors, shapes, passed_on)]
    options = {"condSubgraphIndex": test.graph, "bodySubgraphIndex": inner.graph}
    b.graph.append(Operator("WHILE", carried, [x for x, skip in zip(finals, passed_on) if not skip], options))
    return [x.after_loop(b) if isinstance(x, Virtual) else x for x in unflatten(values, finals)]


def _parameters(b: Emitter, tensors: list[Tensor], shapes: list[Shape], passed_on: list[bool]) -> list[Tensor]:
    return [x if skip else b.parameter(x.dtype, s, x.quantization) for x, s, skip in zip(tensors, shapes, passed_on)]


def branch(
    b: Emitter, test: Tensor, then: Callable[..., Sequence[Any]], otherwise: Callable[..., Sequence[Any]], name: str
) -> list[Any]:
    require(test is not None)
    if (value := b.value(test)) is not None and value.size == 1:
        return list(then(b) if value.item() else otherwise(b))
    first, second = b.child(f"{name}_then"), b.child(f"{name}_else")
    values, others = then(first), otherwise(second)
    for _ in range(2):  # Adapting one side can change its form in a way that the other must follow.
        values = adapt_all(first, values, others)
        others = adapt_all(second, others, values)
    if (chosen := _selected(b, test, [first, second], flatten(values), flatten(others))) is not None:
        return unflatten(values, chosen)
    op = Operator("IF", [test], [], {"thenSubgraphIndex": first.graph, "elseSubgraphIndex": second.graph})
    results = []
    for x, y in zip(flatten(values), flatten(others), strict=True):
        if x is not y:
            first.graph.outputs.append(x)
            second.graph.outputs.append(y)
            op.outputs.append(b.tensor(x.dtype, _common_shape(b, x.shape, y.shape), x.quantization))
        results.append(x if x is y else op.outputs[-1])
    b.graph.append(op)
    return unflatten(values, results)


def _selected(
    b: Emitter, test: Tensor, branches: list[Emitter], values: list[Tensor], others: list[Tensor]
) -> list[Tensor] | None:
    """Python's `and`, `or` and `break` leave branches that only pick a flag. Computing both sides costs less."""
    ops = [op for inner in branches for op in inner.graph.ops]
    pairs = list(zip(values, others, strict=True))
    if test.shape != () or not all(op.name.startswith("LOGICAL_") for op in ops):
        return None
    if not all(x is y or (x.dtype == "bool" and x.shape == y.shape == ()) for x, y in pairs):
        return None
    for op in ops:
        b.facts.home[b.graph.append(op).outputs[0]] = b
    return [x if x is y else b.op("SELECT_V2", test, x, y) for x, y in pairs]
