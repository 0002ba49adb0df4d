"""Turning a FunctionDef into a plan."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

from flexdelegate import protos
from flexdelegate.eager.executor import Node, Plan, located
from flexdelegate.errors import Error, InvalidArgumentError
from flexdelegate.kernels.binding import BoundKernel
from flexdelegate.kernels.context import Context
from flexdelegate.protos.convert import attrs_of


def plan_function(function: protos.FunctionDef, context: Context) -> Plan:
    name = function.signature.name
    node_defs = {node.name: node for node in function.node_def}
    sources = {key: [ref.lstrip("^").split(":")[0] for ref in node.input] for key, node in node_defs.items()}
    try:
        order = [node_defs[key] for key in TopologicalSorter(sources).static_order() if key in node_defs]
    except CycleError:
        raise InvalidArgumentError(f"function {name} has a cycle") from None
    nodes = []
    for node in order:
        label = f"{node.op} node {node.name!r} in function {name!r}"
        inputs = [ref for ref in node.input if not ref.startswith("^")]
        try:
            kernel = BoundKernel(node.op, attrs_of(node), context)
            kernel.check_counts(len(inputs))
        except Error as error:
            raise located(error, label) from error
        args = kernel.definition.outputs if kernel.definition else []
        outputs = [f"{node.name}:{arg.name}:{i}" for arg in args for i in range(arg.length(kernel.attrs))]
        nodes.append(Node(label, kernel.run, inputs, outputs))
    signature = function.signature
    return Plan([arg.name for arg in signature.input_arg], nodes, [function.ret[a.name] for a in signature.output_arg])
