"""Building models that hold Flex ops, with no TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flexdelegate.errors import UsageError
from flexdelegate.models import flex_ops
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def
from subgraphs import Subgraph, Tensor


def add_flex_op(
    graph: Subgraph,
    op: str,
    /,
    *inputs: Tensor | Sequence[Tensor],
    output_dtypes: Sequence[str] | None = None,
    **attrs: Any,
) -> list[Tensor]:
    """Append a TensorFlow op, and give its outputs, whose shapes are unknown.

    A list argument is a list, and type attributes follow from the inputs. An op that TensorFlow does not define
    needs `output_dtypes`.
    """
    groups = [[value] if isinstance(value, Tensor) else list(value) for value in inputs]
    if definition := op_def(op):
        attrs = definition.complete(attrs, [[DType.of(tensor.dtype) for tensor in group] for group in groups])
        if missing := definition.kinds.keys() - attrs.keys():
            raise UsageError(f"{op} needs the attribute {min(missing)}")
        # The schema has no quantized types: only the attributes say that the integers are quantized.
        output_dtypes = [str(dtype).removeprefix("q") for dtype in definition.output_dtypes(attrs)]
    elif output_dtypes is None:
        raise UsageError(f"TensorFlow defines no op {op}, so output_dtypes must be given")
    outputs = [Tensor(f"{op}_{len(graph.ops)}:{i}", dtype, None) for i, dtype in enumerate(output_dtypes)]
    return graph.append(flex_ops.flex_operator(op, [x for group in groups for x in group], outputs, attrs)).outputs
