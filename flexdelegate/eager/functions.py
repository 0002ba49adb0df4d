"""Turning a FunctionDef into a plan."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flexdelegate import protos
from flexdelegate.eager.executor import Plan
from flexdelegate.eager.graph import FunctionGraph
from flexdelegate.eager.planner import Planner

if TYPE_CHECKING:
    from flexdelegate.eager.context import EagerContext


def plan_function(function: protos.FunctionDef, context: EagerContext) -> Plan:
    body = FunctionGraph(function, context.get_function_def)
    return Planner(body, context).plan([*body.args], [*body.effects, *body.results])[0]
