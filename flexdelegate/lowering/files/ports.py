"""Giving a model inputs and outputs of the dtypes and ranks that a platform can pass."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import numpy as np

from flexdelegate.lowering.target import Platform
from subgraphs import Model, Operator, Subgraph, Tensor

_NEVER_PASSED = ("string", "float64", "complex64", "complex128", "uint64", "bfloat16")


def adapt(model: Model, platform: Platform) -> Iterator[str]:
    """It changes the model, and says what it did."""
    for graph in model.entry_points():
        for side, tensors in ("input", graph.inputs), ("output", graph.outputs):
            for old in dict.fromkeys(tensors):
                dtype = platform.passes_as.get(old.dtype, old.dtype)
                if old.is_quantized:
                    dtype = "uint8" if old.dtype == "int8" and dtype != old.dtype else old.dtype
                is_scalar = side == "output" and old.shape == () and not platform.has_scalar_outputs
                if dtype != old.dtype or is_scalar:
                    new = _port(graph, old, dtype, is_scalar, is_input=side == "input")
                    tensors[:] = [new if x is old else x for x in tensors]
                    name = _rename(model, graph, side, old, new)
                    change = "[1], not a scalar" if is_scalar else f", not {old.dtype}"
                    yield f"{side} {name} is {dtype}{change}"


def faults(model: Model, platform: Platform) -> Iterator[tuple[str, str, str]]:
    """The inputs and outputs that no cast can make fit, each with its subgraph and the reason."""
    if platform.is_static and len(entries := model.entry_points()) > 1:
        yield "signatures", entries[1].name, f"{platform.name} runs only the first; choose one with --signature"
    for graph in model.entry_points() if platform.is_static else ():
        for x in graph.outputs:
            if 0 in (x.shape or ()):
                yield x.name, graph.name, "this output is empty at these shapes; give others with --shape"
        for x in graph.inputs + graph.outputs:
            if x.dtype in _NEVER_PASSED or (x.is_quantized and x.dtype in platform.passes_as):
                yield x.name, graph.name, f"{platform.name} cannot pass {x.dtype} in or out"


def _port(graph: Subgraph, old: Tensor, dtype: str, is_scalar: bool, is_input: bool) -> Tensor:
    """The new tensor takes over the name and the index of the old one."""
    new = Tensor(old.name, dtype, old.shape, quantization=copy.copy(old.quantization), index=old.index)
    new.placeholder_shape, old.name, old.index = old.placeholder_shape, f"{old.name}/{old.dtype}", None
    if old.is_quantized and dtype != old.dtype:
        new.quantization.zeroPoint = old.quantization.zeroPoint + 128
    name = "QUANTIZE" if old.is_quantized else "CAST"
    if is_input:
        old.producer = Operator(name, [new], [old])
        graph.ops.insert(0, old.producer)
        return new
    if is_scalar:
        new.shape, shape = (1,), Tensor.constant(np.ones(1, np.int32))
        vector = new if dtype == old.dtype else Tensor("", old.dtype, (1,), quantization=old.quantization)
        [old] = graph.add_op("RESHAPE", [old, shape], [vector]).outputs
    return new if old is new else graph.add_op(name, [old], [new]).outputs[0]


def _rename(model: Model, graph: Subgraph, side: str, old: Tensor, new: Tensor) -> str:
    """Gives the name that callers know it by."""
    name = new.name
    for signature in model.signatures.values():
        named = signature.inputs if side == "input" else signature.outputs
        for key in [key for key, x in named.items() if x is old and signature.subgraph is graph]:
            named[key], name = new, key
    return name
