"""The reverse of lowering, in this process only: a builtin next to delegated ops joins them if NumPy is quicker."""

from __future__ import annotations

from flexdelegate.lowering.build.values import is_quantized
from flexdelegate.lowering.builtins import twins
from flexdelegate.lowering.job import Job
from flexdelegate.models import flex_ops
from flexdelegate.protos.dtypes import DType
from flexdelegate.protos.op_defs import op_def
from subgraphs import Operator, Subgraph, Tensor

_VIEWS = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_CUTS = ("SLICE", "STRIDED_SLICE", "UNPACK")
_FEW_CHANNELS = 4


def raise_slow_builtins(job: Job) -> None:
    """Only outside loops, where a call to Python is cheap beside the work."""
    for entry in job.entries:
        if any(op.is_flex for op in job.roots[entry].ops):
            _raise_in(job.roots[entry])


def _raise_in(graph: Subgraph) -> None:
    readers = graph.readers()
    for position, op in enumerate(graph.ops):
        if op.name in (*_VIEWS, *_CUTS, "PACK", "POW") and _gains(op, readers) and (raised := _as_flex(op)):
            graph.ops[position] = raised
            for tensor in op.outputs:
                tensor.producer = raised


def _is_flex(op: Operator | None) -> bool:
    return op is not None and op.is_flex


def _gains(op: Operator, readers: dict[Tensor, list[Operator]]) -> bool:
    x, result = op.inputs[0], op.outputs[0]
    if any(y is None or is_quantized(y) or y.dtype in ("variant", "resource") for y in op.inputs):
        return False
    follows, feeds = _is_flex(x.producer), all(_is_flex(reader) for reader in readers.get(result, [None]))
    if op.name in _VIEWS:  # It would split a partition, and strings would be packed for it.
        return follows and (feeds or x.dtype == "string")
    if op.name == "POW":  # The builtin is not vectorized.
        return follows and x.dtype == "float32" and len(x.shape or ()) > 1
    # These builtins copy an image a pixel, or a channel, at a time. With static shapes, XNNPACK has them instead.
    image = result if op.name == "PACK" else x
    shape = image.shape or ()
    is_image = len(shape) > 2 and shape[-1] in range(1, _FEW_CHANNELS + 1) and not image.is_static
    if op.name in ("PACK", "UNPACK"):
        return is_image and op.options.get("axis", 0) in (-1, len(shape) - 1)
    return is_image and follows


def _as_flex(op: Operator) -> Operator | None:
    if not twins.can_fold(op.name, op.options) or (op.name == "RESHAPE" and len(op.inputs[-1].shape or ()) != 1):
        return None
    name, attrs = twins.tensorflow_op(op.name, op.options, len(op.inputs), [x.dtype for x in op.outputs])
    definition, dtypes = op_def(name), [DType.of(x.dtype) for x in op.inputs]
    if not definition or (op.name != "PACK" and len(dtypes) != len(definition.inputs)):
        return None
    attrs = definition.complete(attrs, [dtypes] if op.name == "PACK" else dtypes)
    return flex_ops.flex_operator(name, op.inputs, op.outputs, attrs)
