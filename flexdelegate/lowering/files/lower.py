"""`flexdelegate.lower`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from flexdelegate.errors import ModelError, UsageError
from flexdelegate.lowering.files import any_size, options, ports
from flexdelegate.lowering.files.frozen import freeze_variables
from flexdelegate.lowering.files.integers import is_all_integer
from flexdelegate.lowering.job import InputShapes, Job
from flexdelegate.lowering.pipeline import FILE_PASSES, Kept, op_counts, rewrite, run
from flexdelegate.lowering.platforms import gaps, versions
from flexdelegate.lowering.target import FILE, Target
from flexdelegate.models import flex_ops
from flexdelegate.models.sources import Source, read_model
from subgraphs import Model, Tensor

if TYPE_CHECKING:
    from flexdelegate.lowering.files.split import Split


class Remaining(NamedTuple):
    """A Flex op that is still there, or a builtin that the target lacks."""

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
    min_runtime: str
    """The oldest release of TensorFlow Lite that has all its builtins."""
    is_all_integer: bool | None
    """None for a model with no quantized activations."""
    notes: list[str] = field(default_factory=list)
    """What the target made us change about its inputs and outputs."""
    split: Split | None = None


def lower(
    model: Source,
    *,
    target: str = "mobile",
    min_runtime: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signatures: Iterable[str] | None = None,
    float32: bool = False,
    weights_io: bool = False,
    text_bytes: bool = False,
    split: bool = False,
) -> Lowered:
    """Rewrite a model's Flex ops as builtin ops, wherever that can be shown to change nothing.

    target: mobile, web, micro or gpu. All but the first fix the inputs' shapes.
    min_runtime: the oldest release of TensorFlow Lite that must run the result, such as "2.9".
    shapes: fixes inputs' shapes, by NAME or SIGNATURE/NAME. A size of -1 stays dynamic.
    signatures: keeps only these signatures.
    float32: narrows float64, inputs and outputs included, which loses precision.
    weights_io: replaces the signatures that touch files by `get_weights` and `set_weights`.
    text_bytes: each string input becomes its UTF-8 bytes, along one more axis.
    split: leaves out a front end that cannot be lowered. The result's `split` describes it.
    """
    source, content = read_model(model)
    goal, before, original = options.target_for(target, min_runtime), op_counts(source), source
    if text_bytes and split:
        raise UsageError("--text-bytes keeps the text front end and --split leaves it out; choose one")
    if signatures is not None:
        source = options.with_signatures(source, signatures)
    if weights_io:
        from flexdelegate.lowering.files.weights_io import with_weights_io

        source = with_weights_io(source)
    if text_bytes:
        from flexdelegate.lowering.files.text_bytes import with_text_bytes

        source = with_text_bytes(source)
    cut = None
    if split:
        from flexdelegate.lowering.files import split as splitting

        cut = splitting.split(source)
        source = cut.rest
    if signatures is not None or goal.fixes_shapes:
        freeze_variables(source)
    if float32:
        options.narrow_float64(source)
    assert goal.platform
    notes = list(ports.adapt(source, goal.platform))
    fixed = options.input_shapes(source, shapes or {})
    if goal.fixes_shapes:
        notes += options.fix_the_rest(source, fixed)
    result, kept = source, Kept()
    if fixed or float32 or goal is not FILE or source is not original or flex_ops.has_flex(source):
        result, kept = rewrite_for_file(source, fixed, goal)
        notes += ports.adapt(result, goal.platform)  # Only now is it known which outputs are scalars.
        content = result.to_bytes()
    remaining = [Remaining(op.name[4:], graph.name, reason) for op, (graph, reason) in kept.items()]
    # Around a Flex op that stays, shapes are unknown and much else fails with it.
    remaining = remaining or _gaps(result, goal)
    release = "{}.{}".format(*versions.oldest_runtime(result.subgraphs))
    is_quantized = any(x.is_quantized and x.data is None for graph in result.subgraphs for x in graph.tensors())
    is_integer = is_all_integer(result) if is_quantized else None
    return Lowered(content, remaining, before, op_counts(result), release, is_integer, notes, cut)


def rewrite_for_file(model: Model, shapes: InputShapes, target: Target = FILE) -> tuple[Model, Kept]:
    """The result is right at any size of its inputs, or else it fails at all but the sizes that it relies on."""

    def sizes_of(axes: list[any_size.Axis]) -> dict[Tensor, tuple[int | None, ...]]:
        return {x: tuple(n if (x, i) in axes else None for i, n in enumerate(x.shape or ())) for x, _ in axes}

    def attempt(axes: list[any_size.Axis] | None) -> tuple[Model, Kept]:
        return _with_either_variables(model, replace(target, trust_shapes=axes is None), sizes_of(axes or []))

    if shapes or target.fixes_shapes:
        result, kept = _unrolled_if_needed(model, replace(target, fixes_shapes=True), shapes)
        relied_on = any_size.fixed_axes(model)
    else:
        result, kept, relied_on = any_size.loosest(model, attempt)
    if result is not model:
        checked = {} if target.platform and target.platform.is_static else {**sizes_of(relied_on), **shapes}
        run(FILE_PASSES, Job(model, target, checked, model.entry_points(), result=result))
    return result, kept


def _unrolled_if_needed(model: Model, target: Target, shapes: InputShapes) -> tuple[Model, Kept]:
    """An unrolled loop is larger and no faster, but its indices are constants and its shapes may differ by trip."""
    result, kept = _with_either_variables(model, target, shapes)
    obstacles = len(kept), len(_gaps(result, target))
    if target.unrolls or not any(obstacles) or "WHILE" not in op_counts(result):
        return result, kept
    try:
        unrolled, left = _with_either_variables(model, replace(target, unrolls=True), shapes)
    except ModelError:
        return result, kept
    is_better = len(left) < len(kept) or not (left or _gaps(unrolled, target))
    return (unrolled, left) if is_better else (result, kept)


def _with_either_variables(model: Model, target: Target, shapes: InputShapes) -> tuple[Model, Kept]:
    has_variables = "FlexVarHandleOp" in op_counts(model)
    result, kept = rewrite(model, replace(target, variables=has_variables), shapes)
    if kept and has_variables:
        # The first attempt's reasons name the ops that are in the way.
        result, again = rewrite(model, target, shapes)
        kept = again | {op: why for op, why in kept.items() if op in again}
    return result, kept


def _gaps(model: Model, target: Target) -> list[Remaining]:
    assert target.platform
    found = [
        Remaining(op.name, graph.name, reason)
        for graph in model.subgraphs
        for op in graph.ops
        if (reason := gaps.gap(target.platform, op))
    ]
    return found + [Remaining(*fault) for fault in ports.faults(model, target.platform)]
