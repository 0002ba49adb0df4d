"""The results of an op that is copied from a file, which may say more of their shapes than can be inferred."""

from __future__ import annotations

from collections.abc import Sequence

from flexdelegate.lowering.build.values import Values
from flexdelegate.ops.dims import Dim, Dims, Symbol, is_known
from subgraphs import Operator, Tensor


def copied_result(b: Values, stored: Tensor, inferred: Dims | None, op: Operator) -> Tensor:
    tensor = b.tensor(stored.dtype, _filled(b, inferred, stored, op), stored.quantization)
    tensor.name = stored.name
    if stored.is_variable:
        tensor.is_variable, tensor.index = True, stored.index
    if tensor.shape and not tensor.is_static and len(tensor.shape) == len(stored.initial_shape):
        starts = zip(tensor.shape, stored.initial_shape)
        tensor.placeholder_shape = tuple([dim if is_known(dim) else start for dim, start in starts])
    return tensor


def _filled(b: Values, inferred: Dims | None, stored: Tensor, op: Operator) -> Sequence[Dim] | None:
    """The inferred shape, with what the file says where inference has nothing."""
    if stored in b.facts.home:  # Not a file's tensor, but one that we made to say the shape.
        return [None if type(dim) is Symbol and dim.tensor is stored else dim for dim in stored.shape or ()]
    if op.name == "READ_VARIABLE" and stored.shape is None and b.target.generator:
        return b.target.generator.shape_of_variable(op.inputs[0])
    if op.name == "READ_VARIABLE" and stored.shape is not None:  # The runtime relies on this shape too.
        return [dim if is_known(dim) else None for dim in stored.shape]
    if stored.shape is None or (inferred is not None and len(inferred) != len(stored.shape)):
        return inferred
    # Some tools store 1 for a dynamic size without marking it, though not the one that writes Flex ops.
    trusted = [
        dim if is_known(dim) and (dim != 1 or op.is_flex or not b.facts.is_draft) else None for dim in stored.shape
    ]
    if not (b.target.trust_shapes and b.target.trust_stored):
        trusted = [None] * len(trusted)
    return trusted if inferred is None else [old if new is None else new for new, old in zip(inferred, trusted)]
