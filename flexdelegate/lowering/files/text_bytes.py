"""Models that take their text as padded UTF-8 bytes, on which builtins can work."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from flexdelegate.errors import UsageError
from flexdelegate.lowering.build.builder import Builder
from flexdelegate.lowering.build.virtual import StartOver
from flexdelegate.lowering.job import Job
from flexdelegate.lowering.passes.assembling import assemble
from flexdelegate.lowering.passes.closing import close
from flexdelegate.lowering.passes.interface import restore_interfaces
from flexdelegate.lowering.passes.pruning import prune
from flexdelegate.lowering.rules.text.tracer import FROM_BYTES, TextTracer, refusal
from flexdelegate.lowering.target import FILE, Declined
from flexdelegate.ops.dims import firmest, is_known
from subgraphs import Model, Operator, Signature, Subgraph, Tensor

# The rewrite that follows decides which of the declared sizes to rely on.
_TARGET = replace(FILE, trust_shapes=False)
_STEPS_PER_OP = 5000


def as_bytes(strings: np.ndarray, length: int | None = None) -> np.ndarray:
    """Strings as uint8, with one more axis for their UTF-8 bytes and the zeros after them.

    length: of that axis. By default it fits the longest string, and is at least 1.
    """
    array = np.asarray(strings, object)
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    for item in items:
        if not isinstance(item, bytes):
            raise UsageError(f"text must be str or bytes, not {type(item).__name__}")
        if b"\0" in item:
            raise UsageError(f"the text {item[:40]!r} holds a NUL byte, which stands for padding")
        if length is not None and len(item) > length:
            raise UsageError(f"the text {item[:40]!r} has {len(item)} bytes, and there is room for {length}")
    if length is None:
        length = max([1, *map(len, items)])
    padded = bytearray().join(item.ljust(length, b"\0") for item in items)
    return np.frombuffer(padded, np.uint8).reshape(*array.shape, length)


def with_text_bytes(model: Model) -> Model:
    """A model whose string inputs are as `as_bytes` makes them, and in which builtins do the work on those strings.

    Flex ops that have nothing to do with text stay. The old model is left as it is.
    """
    source = _with_byte_inputs(model)
    job = Job(source, _TARGET, {}, source.entry_points())
    tracer = _traced(job, set())
    if tracer.kept_tables:
        tracer = _traced(job, tracer.kept_tables)
    job.roots = tracer.roots
    for graph in job.roots.values():
        prune(graph)
        close(graph)
    restore_interfaces(job)
    assemble(job)
    for graph in job.result.subgraphs:
        for tensor in graph.tensors():
            _restore_sizes(tensor, tracer.originals.get(tensor))
    return job.result


def _with_byte_inputs(model: Model) -> Model:
    twins: dict[Subgraph, Subgraph] = {}
    padded: dict[Tensor, Tensor] = {}
    for graph in model.entry_points():
        texts = [x for x in graph.inputs if x.dtype == "string"]
        for x in texts:
            if x.shape is None:
                raise UsageError(f"the rank of input {x.name!r} is unknown; convert the model with a shape for it")
            padded[x] = Tensor(x.name, "uint8", (*x.shape, None), index=x.index)
        ops = [*(Operator(FROM_BYTES, [padded[x]], [x]) for x in texts), *graph.ops]
        twins[graph] = Subgraph(graph.name, [padded.get(x, x) for x in graph.inputs], graph.outputs, ops)
    if not padded:
        raise UsageError("--text-bytes is for models with a string input, and this one has none")
    signatures = {
        key: Signature(twins[old.subgraph], {name: padded.get(x, x) for name, x in old.inputs.items()}, old.outputs)
        for key, old in model.signatures.items()
    }
    # The metadata tells task libraries to feed strings.
    metadata = {name: data for name, data in model.metadata.items() if name != "TFLITE_METADATA"}
    return replace(model.with_subgraphs(twins), signatures=signatures, metadata=metadata)


def _traced(job: Job, kept_tables: set[Hashable]) -> TextTracer:
    facts = job.new_facts(_TARGET)
    facts.peepholes = {"MINIMUM": [_clamped_to_one_value]}
    facts.budget += _STEPS_PER_OP * sum(op.is_flex for graph in job.model.subgraphs for op in graph.ops)
    tracer = TextTracer(facts, job.model, kept_tables)
    try:
        for graph in job.entries:
            tracer.root(graph)
    except StartOver as error:
        raise refusal(f"a loop or branch cannot work on bytes: {error.reason}") from None
    except Declined as reason:
        raise refusal(f"the model cannot work on bytes: {reason}") from None
    return tracer


def _clamped_to_one_value(b: Builder, op: Operator) -> Tensor | None:
    """min(n, max(n, x)) is n. It is how `bincount` spells a size that is fixed."""
    for limit, other in (op.inputs, op.inputs[::-1]):
        raised = b.producer(other, "MAXIMUM")
        if raised and limit in raised.inputs and other.shape == () and other.dtype in ("int32", "int64"):
            return limit
    return None


def _restore_sizes(tensor: Tensor, original: Tensor | None) -> None:
    """As a file would have it: the sizes that the original stores, and None for the others."""
    if tensor.shape is None or tensor.data is not None:
        return
    if original and original.shape is not None and len(original.shape) == len(tensor.shape):
        tensor.shape = tuple(map(firmest, zip(tensor.shape, original.shape)))
    tensor.shape = tuple(size if is_known(size) else None for size in tensor.shape)
