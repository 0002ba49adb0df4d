"""TFLite models as objects: read, build, edit and write them."""

from subgraphs.builders import build_add, build_binary, build_mul
from subgraphs.graph import Operator, Subgraph, Tensor
from subgraphs.model import FormatError, Model, Signature

__all__ = [
    "FormatError",
    "Model",
    "Operator",
    "Signature",
    "Subgraph",
    "Tensor",
    "build_add",
    "build_binary",
    "build_mul",
]
