"""The op behind a subgraph function. What it runs is a callable that the delegate stored among the resources."""

from __future__ import annotations

from flexdelegate.errors import NotFoundError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, Value, scalar
from flexdelegate.ops.effects import Effect


def subgraph_key(name: str) -> tuple[str, str, str]:
    return "flex", "subgraph", name


@kernel("TfLiteSubgraphExecute", ignores=("Tout",), effects=Effect.CALLS)
def subgraph_execute(key: Array, args: list[Value], *, context: KernelContext) -> list[Value]:
    name = scalar(key, "subgraph_key").decode(errors="surrogateescape")
    if (function := context.resources.get(subgraph_key(name))) is None:
        raise NotFoundError(f"no subgraph named {name!r} is registered")
    return function(args)
