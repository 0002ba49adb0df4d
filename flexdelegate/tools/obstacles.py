"""What keeps a model from running although each of its Flex ops has a kernel: Placeholders, and custom ops."""

from __future__ import annotations

from dataclasses import dataclass, replace

from flexdelegate.delegate.custom_ops import is_served
from flexdelegate.tools.hosts import RUN_ERRORS, Host
from flexdelegate.tools.models import Recorded, Runtime, TfliteFile
from subgraphs import Model, Operator, Subgraph, Tensor

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
UNFED = "no runtime can feed it; convert the model again with its value as an input or a constant"


@dataclass(frozen=True)
class CustomOp:
    """A custom op that is not a Flex op."""

    op: str
    count: int
    is_provided: bool
    """Whether it runs here: the runtime has it, or it is served."""

    @property
    def is_served(self) -> bool:
        """Whether a kernel runs it, so that a stock runtime alone may not."""
        return is_served(self.op)

    @property
    def needs_help(self) -> bool:
        """Whether a stock runtime, as far as we know, lacks it."""
        return self.is_served or not self.is_provided


def custom_ops(model: Model, host: Host) -> list[CustomOp]:
    uses: dict[str, list[Operator]] = {}
    for graph in model.subgraphs:
        for op in graph.ops:
            if op.custom_options is not None and not op.is_flex:
                uses.setdefault(op.name, []).append(op)
    return [CustomOp(op, len(ops), is_served(op) or _is_provided(ops[0], host)) for op, ops in sorted(uses.items())]


def _is_provided(op: Operator, host: Host) -> bool:
    """A runtime tells only as it prepares an op, and it may never reach this one. So it gets the op alone."""

    def blank(tensor: Tensor | None) -> Tensor | None:
        return tensor and Tensor("", tensor.dtype, tensor.initial_shape)

    outputs = [Tensor("", tensor.dtype) for tensor in op.outputs]
    alone = replace(op, inputs=list(map(blank, op.inputs)), outputs=outputs, intermediates=())
    probe = TfliteFile(Model([Subgraph("main", [], outputs, [alone])]).to_bytes())
    try:
        host.results(probe, Runtime(lower=False), [Recorded("", {}, {})])
    except RUN_ERRORS as error:
        return "unresolved custom op" not in str(
            error
        )  # Any other failure is the op's own, on operands with no values.
    return True
