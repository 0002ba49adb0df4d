"""How a model names its variables."""

from __future__ import annotations

import os

from flexdelegate.models import flex_ops
from subgraphs import Operator

HANDLE_OPS = ("VAR_HANDLE", "FlexVarHandleOp")
Name = tuple[bytes, bytes]
"""The container, and the shared name."""


def name_of(handle: Operator) -> Name:
    if handle.is_flex:
        attrs = flex_ops.node_of(handle).attrs
        container, name = attrs["container"], attrs["shared_name"]
    else:
        container, name = handle.options.get("container"), handle.options.get("sharedName")
    return os.fsencode(container or b""), os.fsencode(name or b"")
