"""`flexdelegate.lower`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from flexdelegate.lowering.files import any_size, options
from flexdelegate.lowering.job import InputShapes, Job
from flexdelegate.lowering.pipeline import FILE_PASSES, Kept, op_counts, rewrite, run
from flexdelegate.lowering.target import FILE, GPU, Target
from flexdelegate.models import flex_ops
from flexdelegate.models.sources import Source, read_model
from subgraphs import Model, Tensor

_MIN_RUNTIME = "min_runtime_version"


class Remaining(NamedTuple):
    """A Flex op that is still there."""

    op: str
    subgraph: str
    reason: str


@dataclass(frozen=True)
class Lowered:
    content: bytes
    remaining: list[Remaining]
    before: dict[str, int]
    """How many ops of each kind the original has."""
    after: dict[str, int]


def lower(
    model: Source,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signatures: Iterable[str] | None = None,
    float32: bool = False,
) -> Lowered:
    """Rewrite a model's Flex ops as builtin ops, wherever that can be shown to change nothing.

    shapes: fixes the named inputs' shapes, then folds and unrolls, as GPU delegates need.
    signatures: keeps only these signatures.
    float32: narrows float64, inputs and outputs included. This alone loses precision.
    """
    source, content = read_model(model)
    before = op_counts(source)
    if signatures is not None:
        source = options.with_signatures(source, signatures)
    if float32:
        options.narrow_float64(source)
    fixed = options.input_shapes(source, shapes or {})
    if not (fixed or float32 or signatures is not None or flex_ops.has_flex(source)):
        return Lowered(content, [], before, before)
    result, kept = rewrite_for_file(source, fixed)
    remaining = [Remaining(op.name[4:], graph.name, reason) for op, (graph, reason) in kept.items()]
    if _MIN_RUNTIME in result.metadata and result is not source:
        version = max(result.metadata[_MIN_RUNTIME].rstrip(b"\0"), FILE.oldest_runtime.encode(), key=_version_key)
        result.metadata[_MIN_RUNTIME] = version.ljust(16, b"\0")
    return Lowered(result.to_bytes(), remaining, before, op_counts(result))


def rewrite_for_file(model: Model, shapes: InputShapes) -> tuple[Model, Kept]:
    """The result is right at any size of its inputs, or else it fails at all but the sizes that it relies on."""

    def sizes_of(axes: list[any_size.Axis]) -> dict[Tensor, tuple[int | None, ...]]:
        return {x: tuple(n if (x, i) in axes else None for i, n in enumerate(x.shape or ())) for x, _ in axes}

    def attempt(axes: list[any_size.Axis] | None) -> tuple[Model, Kept]:
        return _with_either_variables(model, replace(FILE, trust_shapes=axes is None), sizes_of(axes or []))

    if shapes:
        result, kept = _with_either_variables(model, GPU, shapes)
        relied_on = any_size.fixed_axes(model)
    else:
        result, kept, relied_on = any_size.loosest(model, attempt)
    if result is not model:
        run(FILE_PASSES, Job(model, FILE, {**sizes_of(relied_on), **shapes}, model.entry_points(), result=result))
    return result, kept


def _with_either_variables(model: Model, target: Target, shapes: InputShapes) -> tuple[Model, Kept]:
    has_variables = "FlexVarHandleOp" in op_counts(model)
    result, kept = rewrite(model, replace(target, variables=has_variables), shapes)
    if kept and has_variables:
        # The first attempt's reasons name the ops that are in the way.
        result, again = rewrite(model, target, shapes)
        kept = again | {op: why for op, why in kept.items() if op in again}
    return result, kept


def _version_key(version: bytes) -> list[int]:
    return [int(part) for part in version.split(b".") if part.isdigit()]
