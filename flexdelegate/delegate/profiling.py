"""Timing the delegated ops."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from flexdelegate.delegate import callbacks


@contextmanager
def profile_ops() -> Iterator[dict[str, list[float]]]:
    """Collect [calls, seconds] by op name during the block, in every interpreter that exists when it starts.

    An op that calls a subgraph function is charged for the function's builtins, but not for its Flex ops.
    """
    totals: dict[str, list[float]] = {}
    inner = [0.0]

    def timed(op: str, run: Callable[..., Any]) -> Callable[..., Any]:
        def call(*inputs: Any) -> Any:
            before, start = inner[0], time.perf_counter()
            try:
                return run(*inputs)
            finally:
                elapsed, row = time.perf_counter() - start, totals.setdefault(op, [0, 0.0])
                row[:] = row[0] + 1, row[1] + elapsed - (inner[0] - before)
                inner[0] = before + elapsed

        return call

    originals = [(partition, partition.plan.steps) for partition in list(callbacks.partitions.values())]
    for partition, steps in originals:
        partition.plan.steps = [s._replace(run=timed(node.kernel.op, s.run)) for node, s in zip(partition.nodes, steps)]
    try:
        yield totals
    finally:
        for partition, steps in originals:
            partition.plan.steps = steps
