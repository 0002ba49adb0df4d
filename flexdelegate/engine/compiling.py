"""Making the form of an entry point that has generated code in it. Only this imports LLVM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flexdelegate.engine.forms import Settings
from flexdelegate.engine.variables import Variables, without_first_values
from flexdelegate.lowering.pipeline import rewrite
from flexdelegate.lowering.target import in_process
from flexdelegate.native import machine
from flexdelegate.native.boundary import Compiled
from flexdelegate.native.generator import Generator
from subgraphs import Model


def compiled_model(
    model: Model, number: int, shapes: Sequence[Any], is_declared: bool, settings: Settings, variables: Variables | None
) -> tuple[Model, Compiled] | None:
    """None if generated code has nothing to do here. A size in `shapes` may be None, for any."""
    has_variables = bool(variables and variables.first)
    if has_variables:
        model = without_first_values(model)
    entry = model.subgraphs[number]
    generator = Generator(
        machine.host(), settings.threads, variables.make_arrays() if variables and has_variables else None
    )
    target = in_process(settings.runtime, trust_shapes=is_declared, variables=has_variables, generator=generator)
    result, _ = rewrite(model, target, dict(zip(entry.inputs, shapes)), [entry])
    if result is model or not generator.compiled or (variables and _has_other_state(result)):
        return None
    return result, generator.compiled


def _has_other_state(model: Model) -> bool:
    """Whether a call leaves a trace in the form's own interpreter, where the other forms would not see it."""
    from flexdelegate.engine.state import changing_ops

    return any(op.is_flex or op.name == "ASSIGN_VARIABLE" for op in changing_ops(model)[model.subgraphs[0]]) or any(
        op.name == "FlexVarHandleOp" for graph in model.subgraphs for op in graph.ops
    )
