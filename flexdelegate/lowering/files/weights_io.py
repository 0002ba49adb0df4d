"""Signatures that hand a model's variables to the app and take them back, in place of those that use checkpoints."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from flexdelegate.errors import UsageError
from flexdelegate.kernels.registry import effects_of
from flexdelegate.lowering.build.copies import copy_of
from flexdelegate.lowering.files.options import with_signatures
from flexdelegate.lowering.files.stored_variables import Variable, variables_of
from flexdelegate.models import flex_ops
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType
from subgraphs import Model, Operator, Signature, Subgraph, Tensor

GET, SET = "get_weights", "set_weights"
UNUSED, COUNT = "unused", "count"
"""The input of `GET` and the output of `SET`. Java refuses a signature with none, and some runtimes a scalar."""


def with_weights_io(model: Model) -> Model:
    """A model with `get_weights` and `set_weights`, and without the signatures that touch files."""
    kept = [key for key, signature in model.signatures.items() if not file_effects(model, signature.subgraph)]
    extended = with_weight_signatures(model)
    if len(kept) == len(model.signatures):
        return extended
    if not kept:
        raise UsageError("every signature of the model touches files, so --weights-io would leave none")
    return with_signatures(extended, [*kept, GET, SET])


def with_weight_signatures(model: Model) -> Model:
    """A model with `get_weights` and `set_weights` beside all that it had. The old one is left as it is."""
    if not (variables := variables_of(model)):
        raise UsageError("the model has no variables, so there are no weights to get or set")
    if taken := {GET, SET} & model.signatures.keys():
        raise UsageError(f"the model has a signature {min(taken)!r} of its own; keep only the others with --signature")
    added = {GET: _getter(model, variables), SET: _setter(model, variables)}
    graphs = [*model.subgraphs, *(signature.subgraph for signature in added.values())]
    return replace(model, subgraphs=graphs, signatures=model.signatures | added)


def called_by(model: Model, entry: Subgraph) -> list[Subgraph]:
    """The subgraphs that each call runs: all but those that set the model up once."""
    inits = _initializers(model)
    calls = {graph: [g for g in callees if g not in inits] for graph, callees in flex_ops.callees(model).items()}
    return flex_ops.reachable([entry], calls)


def file_effects(model: Model, entry: Subgraph) -> Effect:
    """Whether each call of an entry point reads files, writes them, both or neither."""
    found = Effect.PURE
    for _, _, node in flex_ops.flex_nodes(Model(called_by(model, entry))):
        if node.op != "PrintV2" or "file://" in str(node.attrs["output_stream"]):
            found |= effects_of(node.op) & (Effect.READS_FILES | Effect.WRITES_FILES)
    return found


def _initializers(model: Model) -> list[Subgraph]:
    calls = [op for graph in model.subgraphs for op in graph.ops if op.name == "CALL_ONCE"]
    return list(dict.fromkeys(init for op in calls for init in op.callees()))


def _new_graph(model: Model, key: str) -> Subgraph:
    """It sets the model up, or the first call of another signature would do so over the weights that were set."""
    graph = Subgraph(key)
    while any(other.name == graph.name for other in model.subgraphs):  # Functions are found by name.
        graph.name += "_"
    for init in _initializers(model):
        graph.add_op("CALL_ONCE", [], [], initSubgraphIndex=init)
    return graph


def _handle(graph: Subgraph, variable: Variable) -> Tensor:
    handle = Tensor(f"{graph.name}/{variable.like.name}/handle", "resource", ())
    graph.append(replace(variable.handle, outputs=[handle]))
    return handle


def _getter(model: Model, variables: dict[str, Variable]) -> Signature:
    graph, outputs = _new_graph(model, GET), {}
    unused = graph.add_input(f"{GET}:{UNUSED}", "float32", [1])
    for name, variable in variables.items():
        handle, value = _handle(graph, variable), replace(variable.like, name=f"{GET}/{name}")
        if variable.handle.is_flex:
            graph.append(flex_ops.flex_operator("ReadVariableOp", [handle], [value], {"dtype": DType.of(value.dtype)}))
        else:
            if not value.is_static:
                value.shape = None  # READ_VARIABLE resizes only an output of unknown rank.
            graph.append(Operator("READ_VARIABLE", [handle], [value]))
        outputs[name] = value
    graph.outputs = list(outputs.values())
    return Signature(graph, {UNUSED: unused}, outputs)


def _setter(model: Model, variables: dict[str, Variable]) -> Signature:
    graph = _new_graph(model, SET)
    inputs = {name: replace(variable.like, name=f"{SET}/{name}") for name, variable in variables.items()}
    graph.inputs = list(inputs.values())
    # A variable takes a value of any size, and its readers then copy the declared size out of it. RESHAPE fails on
    # another size, and does so before anything is assigned.
    values = [copy_of(graph, x) if x.is_static else x for x in graph.inputs]
    for variable, value in zip(variables.values(), values):
        operands = [_handle(graph, variable), value]
        if variable.handle.is_flex:
            graph.append(flex_ops.flex_operator("AssignVariableOp", operands, [], {"dtype": DType.of(value.dtype)}))
        else:
            graph.append(Operator("ASSIGN_VARIABLE", operands, []))
    count = copy_of(graph, Tensor.constant(np.array([len(variables)], np.int32), f"{SET}:{COUNT}"))
    graph.outputs = [count]
    return Signature(graph, inputs, {COUNT: count})
