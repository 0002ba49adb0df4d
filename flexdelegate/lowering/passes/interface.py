"""Making a new entry point look like the old one to its callers."""

from __future__ import annotations

from flexdelegate.lowering.build.copies import copy_of
from flexdelegate.lowering.job import Job
from subgraphs import Subgraph, Tensor


def restore_interfaces(job: Job) -> None:
    for old, new in job.roots.items():
        _restore(old, new, job.target.fixes_shapes)


def _needs_placeholder(tensor: Tensor, stored: Tensor) -> bool:
    """XNNPACK judges an op by its stored shapes, and fails later if the real one is past its limits."""
    return stored.shape is None and (len(tensor.shape or ()) > 6 or 0 in (tensor.shape or ()))


def _would_keep(tensor: Tensor, stored: Tensor) -> bool:
    """Whether the op that makes a tensor could take a shape that is stored for it in place of the true one."""
    name = tensor.producer.name if tensor.producer else ""
    if name == "SLICE":  # It trusts a shape in which no size is marked as dynamic.
        return (stored.is_static or _needs_placeholder(tensor, stored)) and stored.shape != tensor.shape
    return name.startswith("SELECT") and stored.initial_shape != tensor.initial_shape  # With one-element operands.


def _restore(old: Subgraph, new: Subgraph, fixed: bool) -> None:
    """Give the inputs and outputs their old names and indices and, unless shapes were `fixed`, their old shapes."""
    twins = dict(zip(old.inputs, new.inputs))
    taken = set(new.inputs)
    for i, (was, tensor) in enumerate(zip(old.outputs, new.outputs)):
        if was not in twins:
            is_ours = tensor.producer and tensor not in taken and not _would_keep(tensor, was)
            twins[was] = tensor if is_ours or tensor.dtype in ("variant", "resource") else copy_of(new, tensor)
            taken.add(tensor)
        new.outputs[i] = twins[was]
    for was, tensor in reversed(twins.items()):
        tensor.name, tensor.index, tensor.quantization = was.name, was.index, was.quantization
        if not fixed or tensor.shape is None:
            start = tensor.initial_shape if _needs_placeholder(tensor, was) else was.placeholder_shape
            tensor.shape, tensor.placeholder_shape = was.shape, start
