"""Ops that stop a lowered file when an input is resized along an axis whose size the rewrite relied on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from flexdelegate.lowering.job import Job
from flexdelegate.lowering.target import Target
from subgraphs import Operator, Subgraph, Tensor, schema

_NAME = "size_check"
_GPU_RANK = 4


def is_size_check(op: Operator) -> bool:
    """Nothing reads its result, yet a later rewrite must keep it."""
    return op.name == "GATHER" and op.outputs[0].name.startswith(f"{_NAME}/")


def check_sizes(job: Job) -> None:
    for old, new in zip(job.entries, job.result.entry_points()):
        _check(job.target, new, {x: job.shapes[was] for was, x in zip(old.inputs, new.inputs) if job.shapes.get(was)})


def _check(target: Target, graph: Subgraph, sizes: dict[Tensor, Sequence[int | None]]) -> None:
    """`sizes` has, for some inputs, the size that each axis must have, or None."""
    checks, read = Subgraph(), graph.readers()
    for x, wanted in sizes.items():
        is_whole = None not in wanted and 0 not in wanted and len(wanted) <= _GPU_RANK
        if is_whole and x in read and x not in graph.outputs and target.supports("MAXIMUM", x.dtype):
            graph.replace_uses({x: _passed_through(checks, x, wanted)})
        else:
            _compare_shape(checks, x, wanted)
    graph.ops[:0] = checks.ops


def _passed_through(graph: Subgraph, x: Tensor, wanted: Sequence[int | None]) -> Tensor:
    """In ops that GPUs take. RESHAPE fails on another count, and any other shape of that count broadcasts to more."""

    def result() -> Tensor:
        return Tensor(f"{_NAME}/{x.name}", x.dtype, tuple(wanted), quantization=x.quantization)

    shape = Tensor.constant(np.array(wanted, np.int32))
    [y] = graph.add_op("RESHAPE", [x, shape], [result()]).outputs
    [y] = graph.add_op("MAXIMUM", [x, y], [result()]).outputs
    return graph.add_op("RESHAPE", [y, shape], [result()]).outputs[0]


def _compare_shape(graph: Subgraph, x: Tensor, wanted: Sequence[int | None]) -> None:
    def add(name: str, inputs: list[Tensor], dtype: str, length: int, **options: int) -> Tensor:
        return graph.add_op(name, inputs, [Tensor("", dtype, (length,))], **options).outputs[0]

    axes = [axis for axis, size in enumerate(wanted) if size is not None]
    numbers = [Tensor.constant(np.array(values, np.int32)) for values in (axes, [wanted[i] for i in axes], [0])]
    shape = add("SHAPE", [x], "int32", len(wanted), outType=schema.TYPE_NUMBERS["int32"])
    sizes = add("GATHER", [shape, numbers[0]], "int32", len(axes), axis=0, batchDims=0)
    differs = add("CAST", [add("NOT_EQUAL", [sizes, numbers[1]], "bool", len(axes))], "int32", len(axes))
    add("GATHER", [numbers[2], differs], "int32", len(axes), axis=0, batchDims=0).name = f"{_NAME}/{x.name}"
