"""The version that an op needs, and the first release of the runtime that has it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from flexdelegate.lowering.builtins.table import BUILTINS, DTYPES, UNKNOWN
from flexdelegate.lowering.job import Job
from flexdelegate.lowering.target import Release
from subgraphs import Operator, Subgraph, Tensor

METADATA = "min_runtime_version"
_FIRST, _UNRELEASED = (1, 5), (2, 23)


class Step(NamedTuple):
    version: int | None
    release: Release
    tests: list[str]


def release_of(text: str) -> Release:
    major, minor, *_ = text.split(".")
    return int(major), int(minor)


def _step(word: str) -> Step:
    version, _, rest = word.partition("=")
    release, _, tests = rest.partition(":")
    return Step(None if version == "+" else int(version), release_of(release), tests.split("|") if tests else [])


with open(os.path.join(os.path.dirname(__file__), "versions.txt"), encoding="ascii") as _file:
    STEPS = {
        name: [_step(f"1={first}:always"), *map(_step, rest)]
        for name, first, *rest in (line.split() for line in _file if line[0] != "#")
    }


def _at(tensors: Sequence[Tensor | None], position: int) -> Tensor:
    """An op of a damaged model may lack any operand."""
    return (tensors[position] if position < len(tensors) else None) or Tensor()


def _ends(op: Operator) -> list[str]:
    return [_at(op.inputs, 0).dtype, _at(op.outputs, 0).dtype]


def operand_of(op: Operator) -> Tensor:
    """The input whose dtype and rank count."""
    return _at(op.inputs, BUILTINS.get(op.name, UNKNOWN).operand)


def rank_of(op: Operator) -> int:
    return max((len(x.shape or ()) for x in op.inputs if x), default=0)


def broadcasts(op: Operator) -> bool:
    return len({x.shape for x in op.inputs if x}) > 1


def is_hybrid(op: Operator) -> bool:
    """Whether it applies quantized weights to floats."""
    has_weights = any(x is not None and x.is_quantized and x.data is not None for x in op.inputs)
    return has_weights and op.name != "DEQUANTIZE" and all(x.dtype == "float32" for x in op.outputs)


def _has_scales(x: Tensor) -> bool:
    return x.is_quantized and x.quantization.scale is not None and len(x.quantization.scale) > 1


def _is_grouped(op: Operator) -> bool:
    depths = [(_at(op.inputs, i).shape or [None])[-1] for i in (0, 1)]
    return all(type(depth) is int for depth in depths) and depths[0] != depths[1]


def _option(*names: str) -> Callable[[Operator], Any]:
    return lambda op: any(op.options.get(name) for name in names)


_TESTS: dict[str, Callable[[Operator], Any]] = {
    "always": lambda op: True,
    "numbers": lambda op: _at(op.inputs, 0).dtype != "bool",
    "plain16": lambda op: _at(op.inputs, 0).dtype == "int16" and not _at(op.inputs, 0).is_quantized,
    "bf16": lambda op: "bfloat16" in _ends(op),
    "rank3": lambda op: rank_of(op) == 3,
    "rank5": lambda op: rank_of(op) >= 5,
    "rank6": lambda op: rank_of(op) >= 6,
    "rank7": lambda op: rank_of(op) >= 7,
    "broadcasts5": lambda op: rank_of(op) >= 5 and broadcasts(op),
    "integers5": lambda op: rank_of(op) >= 5 and broadcasts(op) and operand_of(op).dtype in ("int32", "int64"),
    "two_inputs": lambda op: len(op.inputs) == 2,
    "four_inputs": lambda op: any(op.inputs[3:]),
    "hybrid": is_hybrid,
    "hybrid_per_channel": lambda op: is_hybrid(op) and _has_scales(_at(op.inputs, 1)),
    "asymmetric": lambda op: is_hybrid(op) and op.options.get("asymmetricQuantizeInputs"),
    "per_channel": lambda op: _has_scales(_at(op.inputs, 0)),
    "weights_per_channel": lambda op: _has_scales(_at(op.inputs, 1)),
    "grouped": _is_grouped,
    "dilated": lambda op: (op.options.get("dilationHFactor", 1), op.options.get("dilationWFactor", 1)) != (1, 1),
    "activated": _option("fusedActivationFunction"),
    "adds_axes": _option("ellipsisMask", "newAxisMask"),
    "aligned": _option("alignCorners"),
    "batched": _option("batchDims"),
    "centred": _option("halfPixelCenters"),
    "keeps_dims": _option("keepNumDims"),
    "narrow_range": _option("narrowRange"),
    "offset": _option("offset"),
}


def _holds(test: str, op: Operator) -> bool:
    if test in _TESTS:
        return bool(_TESTS[test](op))
    return DTYPES[test] in (_ends(op) if op.name == "CAST" else [operand_of(op).dtype])


def needs(op: Operator) -> tuple[int, Release]:
    """A converter gives all ops of a kind the highest version among them, so an op's own counts only if it must."""
    if op.custom_options is not None:
        return op.version, _FIRST
    steps = STEPS.get(op.name, [])
    if op.version > max((step.version or 0 for step in steps), default=0):
        return op.version, _UNRELEASED
    # Without knowing the channels, we cannot tell that a convolution has no groups.
    is_opaque = op.name == "CONV_2D" and type((_at(op.inputs, 0).shape or [None])[-1]) is not int
    found = [
        step
        for step in steps
        if any(_holds(test, op) for test in step.tests)
        or (step.version == op.version and (is_opaque or not step.tests))
    ]
    return max(step.version or 0 for step in found), max(step.release for step in found)


def oldest_runtime(graphs: Iterable[Subgraph]) -> Release:
    return max((needs(op)[1] for graph in graphs for op in graph.ops), default=_FIRST)


def mark_versions(job: Job) -> None:
    for graph in job.result.subgraphs:
        for op in graph.ops:
            op.version = needs(op)[0]
    job.result.metadata[METADATA] = "{}.{}.0".format(*oldest_runtime(job.result.subgraphs)).encode().ljust(16, b"\0")
