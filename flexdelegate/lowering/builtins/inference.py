"""The shapes and dtypes of an op's results. An op with no shape rule gets the rank that its file stores."""

from __future__ import annotations

from typing import Any

from flexdelegate import bugs
from flexdelegate.lowering.builtins.shapes import RULES, Call, Knowledge, require
from flexdelegate.lowering.builtins.table import BUILTINS, UNKNOWN
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import Dims, is_known
from subgraphs import Operator, Tensor, schema


def infer_shapes(b: Knowledge, name: str, inputs: list[Any], options: dict[str, Any], count: int) -> list[Dims | None]:
    """An op with operands missing or to spare is declined. Any other fault may lie in a branch that never runs."""
    if name in RULES:
        _check_counts(name, inputs, count)
        try:
            return [*_shapes(b, name, inputs, options, count)]
        except Declined:
            pass
        except Exception as error:
            bugs.report(f"the shape rule of {name}", error)
    return [None] * count


def inferred(b: Knowledge, op: Operator) -> Dims:
    """The first result's shape, with nothing taken from the file. A simplifier calls it to decline an unsound op."""
    return _shapes(b, op.name, op.inputs, op.options, len(op.outputs))[0]


def _check_counts(name: str, inputs: list[Any], count: int) -> None:
    _, operands, is_variadic = RULES[name]
    wanted = operands + operands[-1:] * (len(inputs) - len(operands)) if is_variadic else operands
    given = [*inputs, *[None] * len(wanted)]
    if not count or len(inputs) > len(wanted) or any(x is None and "?" not in rank for x, rank in zip(given, wanted)):
        raise Declined(f"a {name} has the wrong number of inputs or outputs")


def _has_rank(x: Tensor | None, rank: str) -> bool:
    if x is None or rank[0] == "_":
        return True
    if x.shape is None:
        return False
    return rank[0] == "*" or (len(x.shape) >= int(rank[0]) if "+" in rank else len(x.shape) == int(rank[0]))


def _shapes(b: Knowledge, name: str, inputs: list[Any], options: dict[str, Any], count: int) -> list[Dims]:
    function, operands, _ = RULES[name]
    require(all(map(_has_rank, inputs, operands + operands[-1:] * len(inputs))))
    found = function(Call(b, inputs, options, count))
    shapes = found if type(found) is list else [found] * count
    require(len(shapes) == count and not any(is_known(dim) and dim < 0 for shape in shapes for dim in shape))
    return shapes


def infer_dtypes(name: str, inputs: list[Tensor], options: dict[str, Any], count: int) -> list[str]:
    for option in ("outType", "outputType"):
        if option in options:
            return [schema.TYPE_NAMES[options[option]]]
    results = BUILTINS.get(name, UNKNOWN).results
    results += results[-1:] * (count - len(results))
    return [result if isinstance(result, str) else inputs[result].dtype for result in results]
