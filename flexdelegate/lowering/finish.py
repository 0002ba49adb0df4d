"""The last steps of a rewrite: drop what nothing reads, and pass outer tensors into subgraphs as inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from flexdelegate.lowering.effects import has_effects
from flexdelegate.lowering.size_checks import is_size_check
from subgraphs import Operator, Subgraph, Tensor, schema

CONTROL_FLOW = ("WHILE", "IF")
_READ_IN_PLACE = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "CONCATENATION")


def reads(op: Operator) -> Iterator[Tensor]:
    """The op's inputs, and the outer tensors that its subgraphs read."""
    yield from filter(None, op.inputs)
    if op.name in CONTROL_FLOW:
        for graph in op.callees():
            yield from outer_tensors(graph)


def outer_tensors(graph: Subgraph) -> list[Tensor]:
    own = {*graph.inputs, *(x for op in graph.ops for x in op.outputs)}
    used = dict.fromkeys([*(x for op in graph.ops for x in reads(op)), *graph.outputs])
    return [x for x in used if x not in own and x.data is None and not x.is_variable]


def needed(graph: Subgraph, outputs: Iterable[Tensor]) -> tuple[list[Operator], set[Tensor]]:
    """The ops that must run for these outputs and for their effects, and the tensors that they read."""
    live, ops = set(outputs), []
    for op in reversed(graph.ops):
        if has_effects(op) or not live.isdisjoint(op.outputs):
            ops.append(op)
            live.update(reads(op))
    return ops[::-1], live


def prune(graph: Subgraph) -> None:
    live, ops = set(graph.outputs), []
    for op in reversed(graph.ops):  # Readers go first, so one sweep clears a whole chain.
        if has_effects(op) or not live.isdisjoint(op.outputs) or is_size_check(op):
            if op.name in CONTROL_FLOW:
                _prune_control_flow(op, {i for i, x in enumerate(op.outputs) if x in live})
            ops.append(op)
            live.update(reads(op))
    graph.ops = ops[::-1]


def _prune_control_flow(op: Operator, wanted: set[int]) -> None:
    if op.name == "WHILE":
        cond, body = op.options["condSubgraphIndex"], op.options["bodySubgraphIndex"]
        _, tested = needed(cond, cond.outputs)
        more = {i for i, x in enumerate(cond.inputs) if x in tested}
        while True:
            wanted |= more
            _, live = needed(body, [body.outputs[i] for i in wanted])
            if not (more := {i for i, x in enumerate(body.inputs) if x in live} - wanted):
                break
        lists = [op.inputs, op.outputs, cond.inputs, body.inputs, body.outputs]
    else:
        lists = [op.outputs, *(graph.outputs for graph in op.callees())]
    for tensors in lists:
        tensors[:] = [x for i, x in enumerate(tensors) if i in wanted]
    for graph in op.callees():
        prune(graph)


def close(graph: Subgraph) -> None:
    """Make every subgraph below this one self-contained. Inner ones go first, as what they read must pass through."""
    for op in graph.ops:
        if op.name in CONTROL_FLOW:
            for callee in op.callees():
                close(callee)
            _pass_in(op)


def _pass_in(op: Operator) -> None:
    for graph in op.callees():
        _dequantize_in_place(graph)
    outer = list(dict.fromkeys(x for graph in op.callees() for x in outer_tensors(graph)))
    if op.name == "WHILE" and not op.inputs and not outer:
        outer = [Tensor.constant(np.int32(0))]  # A WHILE needs at least one variable.
    for graph in op.callees():
        twins = {x: _twin(x) for x in outer}
        graph.inputs += twins.values()
        graph.replace_uses(twins)
        is_body = graph is op.options.get("bodySubgraphIndex")
        # Outputs are copied one by one over memory that the inputs share, so each must be a tensor of its own.
        own_outputs(graph, keep=graph.inputs if is_body else [])
        if is_body:
            graph.outputs += twins.values()
            op.outputs += map(_twin, outer)
    op.inputs += outer


def _dequantize_in_place(graph: Subgraph) -> None:
    """XNNPACK packs float16 weights only if the DEQUANTIZE is in the graph that uses them."""
    for tensor in outer_tensors(graph):
        op = tensor.producer
        if op and op.name == "DEQUANTIZE" and op.inputs[0].data is not None:
            twin = _twin(tensor)
            graph.replace_uses({tensor: twin})
            twin.producer = Operator(op.name, list(op.inputs), [twin], version=op.version)
            graph.ops.insert(0, twin.producer)


def widen_operands(graph: Subgraph) -> None:
    """Store as float32 the narrow constants of ops that XNNPACK does not pack weights for.

    In tflite-runtime it widens them into one buffer, which the next subgraph's constants overwrite.
    """
    widened: dict[Tensor, Tensor] = {}
    for op in graph.ops:
        for i, x in enumerate(op.inputs) if op.name in _READ_IN_PLACE else ():
            if x not in widened and (value := _dequantized(x)) is not None:
                widened[x] = Tensor.constant(value)
            op.inputs[i] = widened.get(x, x)
    unread = widened.keys() - {*graph.outputs, *(x for op in graph.ops for x in op.inputs)}
    graph.ops = [op for op in graph.ops if unread.isdisjoint(op.outputs)]


def _dequantized(tensor: Tensor | None) -> np.ndarray | None:
    op = tensor and tensor.producer
    if not op or op.name != "DEQUANTIZE" or (constant := op.inputs[0]).data is None or constant.sparsity:
        return None
    value, quantization = constant.array().astype(np.float32), constant.quantization
    if constant.dtype == "float16":
        return value
    if quantization is None or quantization.scale is None or len(quantization.scale) != 1:
        return None
    zero = 0 if quantization.zeroPoint is None else int(quantization.zeroPoint[0])
    return np.asarray((value - zero) * quantization.scale[0], np.float32)


def _twin(tensor: Tensor) -> Tensor:
    return Tensor(tensor.name, tensor.dtype, tensor.shape, quantization=tensor.quantization)


def own_outputs(graph: Subgraph, keep: list[Tensor]) -> None:
    """Copy each output that is a constant, an input or a repeat, unless it is what `keep` has in that position."""
    seen = set(graph.inputs)
    for i, tensor in enumerate(graph.outputs):
        is_kept = i < len(keep) and keep[i] is tensor
        if not is_kept and (tensor in seen or not tensor.producer) and tensor.dtype not in ("variant", "resource"):
            graph.outputs[i] = copy_of(graph, tensor)
        seen.add(tensor)


def copy_of(graph: Subgraph, tensor: Tensor) -> Tensor:
    if tensor.is_static:
        shape = Tensor.constant(np.array(tensor.shape, np.int32))
    else:
        shape = Tensor("", "int32", (None if tensor.shape is None else len(tensor.shape),))
        graph.add_op("SHAPE", [tensor], [shape], outType=schema.TYPE_NUMBERS["int32"])
    return graph.add_op("RESHAPE", [tensor, shape], [_twin(tensor)]).outputs[0]


def _needs_placeholder(tensor: Tensor, stored: Tensor) -> bool:
    """XNNPACK judges an op by its stored shapes, and fails later if the real one is past its limits."""
    return stored.shape is None and (len(tensor.shape or ()) > 6 or 0 in (tensor.shape or ()))


def _would_keep(tensor: Tensor, stored: Tensor) -> bool:
    """Whether the op that makes a tensor could take a shape that is stored for it in place of the true one."""
    name = tensor.producer.name if tensor.producer else ""
    if name == "SLICE":  # It trusts a shape in which no size is marked as dynamic.
        return (stored.is_static or _needs_placeholder(tensor, stored)) and stored.shape != tensor.shape
    return name.startswith("SELECT") and stored.initial_shape != tensor.initial_shape  # With one-element operands.


def restore_interface(old: Subgraph, new: Subgraph, fixed: bool) -> None:
    """Give the inputs and outputs their old names and indices and, unless shapes were `fixed`, their old shapes."""
    twins = dict(zip(old.inputs, new.inputs))
    taken = set(new.inputs)
    for i, (was, tensor) in enumerate(zip(old.outputs, new.outputs)):
        if was not in twins:
            is_ours = tensor.producer and tensor not in taken and not _would_keep(tensor, was)
            twins[was] = tensor if is_ours or tensor.dtype in ("variant", "resource") else copy_of(new, tensor)
            taken.add(tensor)
        new.outputs[i] = twins[was]
    for was, tensor in reversed(twins.items()):
        tensor.name, tensor.index, tensor.quantization = was.name, was.index, was.quantization
        if not fixed or tensor.shape is None:
            start = tensor.initial_shape if _needs_placeholder(tensor, was) else was.placeholder_shape
            tensor.shape, tensor.placeholder_shape = was.shape, start
