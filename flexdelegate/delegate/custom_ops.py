"""TFLite custom ops that run on kernels: TensorFlow Text's, and any for which the program has registered one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from flexdelegate.errors import Error, ModelError
from flexdelegate.kernels import registry
from flexdelegate.models import flex_ops
from flexdelegate.models.sources import check_parsed
from flexdelegate.ops.text import TEXT_CUSTOM_OPS
from flexdelegate.protos.op_defs import op_def
from flexdelegate.runtime import abi

if TYPE_CHECKING:
    from flexdelegate.models.mapping import OpenModel
    from subgraphs import Model, Operator


def is_served(name: str) -> bool:
    """A name that only happens to be a TensorFlow op's is not enough: the runtime's own Mfcc is such a one."""
    return registry.is_overridden(name) or (name in TEXT_CUSTOM_OPS and registry.has_kernel(name))


def served_ops(model: Model) -> list[Operator]:
    customs = [op for graph in model.subgraphs for op in graph.ops if op.custom_options is not None]
    return [op for op in customs if not op.is_flex and is_served(op.name)]


def decode(name: str, options: bytes) -> flex_ops.FlexNode:
    """The converter stores attributes as a FlexBuffer map. Options in any other form are one attribute, as bytes."""
    definition, attrs = op_def(name), _map_in(options)
    if definition is None:
        if attrs is None:
            return flex_ops.FlexNode(name, {"custom_options": np.frombuffer(options, np.uint8)})
        types = attrs.keys() & {"T"}
    elif attrs is None:
        raise ModelError(f"the options of the custom op {name} are damaged: they are not a FlexBuffer map")
    else:
        types = {attr for attr in attrs if definition.kinds.get(attr) == "type"}
    for attr in types:
        if type(attrs[attr]) is not int or attrs[attr] not in abi.DTYPES:
            raise ModelError(f"the options of the custom op {name} are damaged: {attr}={attrs[attr]!r} is no type")
        attrs[attr] = abi.DTYPES[attrs[attr]]
    return flex_ops.FlexNode(name, definition.defaults | attrs if definition else attrs)


def _map_in(options: bytes) -> dict[str, Any] | None:
    from flatbuffers import flexbuffers

    if not options:
        return {}
    try:
        root = flexbuffers.GetRoot(options)
        return root.Value if root.IsMap else None
    except Exception:  # The library checks nothing, so other bytes may fail in any way.
        return None


def adopt(source: OpenModel) -> None:
    """Turn the served ops of a model into Flex ops, which the engine knows how to rewrite and run."""
    ops = served_ops(source.model)
    for op in ops:
        node = decode(op.name, op.custom_options or b"")
        try:
            op.custom_options = flex_ops.encode(node.op, node.attrs, len(op.inputs))
        except (Error, TypeError, ValueError) as error:
            raise ModelError(f"the options of the custom op {op.name} are not attributes of an op: {error}") from None
        op.name = f"Flex{op.name}"
    if ops:
        check_parsed(source.model, source.content, source.name)
