"""The TensorFlow messages that we need, in a private descriptor pool so that TensorFlow can load beside us."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    # The classes are made at run time, so a type checker can know nothing of their fields.
    AttrValue: TypeAlias = Any
    FunctionDef: TypeAlias = Any
    GraphDef: TypeAlias = Any
    NodeDef: TypeAlias = Any
    TensorProto: TypeAlias = Any
    TensorShapeProto: TypeAlias = Any


def __getattr__(name: str) -> Any:
    if not name[:1].isupper():
        raise AttributeError(name)
    from flexdelegate.protos.graph import MESSAGES

    return getattr(MESSAGES, name)
