"""Why a platform cannot run an op."""

from __future__ import annotations

import os
from functools import cache

from flexdelegate.lowering.builtins.table import BROADCASTING, DTYPES, REDUCTIONS
from flexdelegate.lowering.platforms import versions
from flexdelegate.lowering.target import Platform
from subgraphs import Operator

MOST_JOINED = 10
"""The inputs of one CONCATENATION on Micro."""
_QUANTIZED = {"int8": "q8", "int16": "q16"}
# A runtime makes a result dynamic unless these inputs are constants, whatever its shape turns out to be.
SIZE_OPERANDS = {
    **dict.fromkeys(
        ["RESHAPE", "BROADCAST_TO", "TILE", "PAD", "PADV2", "MIRROR_PAD", "TRANSPOSE", "EXPAND_DIMS"], (1,)
    ),
    **dict.fromkeys([*REDUCTIONS, "ARG_MAX", "ARG_MIN", "TOPK_V2", "ONE_HOT", "SPARSE_TO_DENSE", "RFFT2D"], (1,)),
    **dict.fromkeys(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], (1,)),
    **dict.fromkeys(["FILL", "SPLIT", "TRANSPOSE_CONV", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"], (0,)),
    **dict.fromkeys(["SLICE", "SPLIT_V", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"], (1, 2)),
    **dict.fromkeys(["SCATTER_ND", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"], (2,)),
    "STRIDED_SLICE": (1, 2, 3),
    "RANGE": (0, 1, 2),
    "SEGMENT_SUM": (1,),
}


@cache
def micro_builtins() -> dict[str, tuple[int, frozenset[str] | None]]:
    with open(os.path.join(os.path.dirname(__file__), "micro.txt"), encoding="ascii") as file:
        rows = [line.split() for line in file if line[0] != "#"]
    return {
        name: (int(rank), None if words == "any" else frozenset(DTYPES.get(word, word) for word in words.split(",")))
        for name, rank, words in rows
    }


def gap(platform: Platform, op: Operator) -> str | None:
    if op.is_flex:
        return None  # Its rule has given the reason.
    if platform.is_static:
        if not all(x.is_static for x in op.outputs if x.dtype != "resource") or op.name in ("WHERE", "UNIQUE"):
            return f"the shape of its result depends on the data, and {platform.name} has only fixed shapes"
        if any(op.inputs[i:] and op.inputs[i] and op.inputs[i].data is None for i in SIZE_OPERANDS.get(op.name, ())):
            return f"its sizes are computed as it runs, and {platform.name} has only fixed shapes"
    if platform.is_micro:
        return _on_micro(op)
    if not platform.has_state_tensors and any(x is not None and x.is_variable for x in op.inputs):
        return f"it keeps its state in a variable tensor, which {platform.name} lacks; convert the layer unfused"
    if platform.is_static and op.custom_options is not None and op.name != "TFLite_Detection_PostProcess":
        return f"{platform.name} has no such custom op"
    is_old = platform.runtime is not None and platform.runtime < (2, 14)
    if is_old and op.name in BROADCASTING and versions.rank_of(op) > 4 and versions.broadcasts(op):
        return f"{platform.name} broadcasts only up to rank 4"
    release = versions.needs(op)[1]
    if platform.runtime and release > platform.runtime:
        return "it needs runtime {}.{}, and {} has {}.{}".format(*release, platform.name, *platform.runtime)
    return None


def _on_micro(op: Operator) -> str | None:
    if op.custom_options is not None or op.name not in micro_builtins():
        return "TFLite Micro lacks it"
    (top_rank, dtypes), x = micro_builtins()[op.name], versions.operand_of(op)
    for tensor in [x, *op.outputs] if op.name == "CAST" else [x]:
        kind = _QUANTIZED.get(tensor.dtype, tensor.dtype) if tensor.is_quantized else tensor.dtype
        if dtypes is not None and kind not in dtypes:
            return f"TFLite Micro does not have it for {tensor.dtype}"
    rank = max(len(tensor.shape or ()) for tensor in [x, *op.outputs])
    if rank > top_rank and (op.name not in BROADCASTING or versions.broadcasts(op)):
        return f"TFLite Micro has it only up to rank {top_rank}"
    if versions.is_hybrid(op) or (op.name == "DEQUANTIZE" and x.data is not None):
        return "TFLite Micro takes no narrow weights for float layers"
    if op.name.endswith("SEQUENCE_LSTM") and not all(x and x.is_variable and not x.producer for x in op.inputs[18:20]):
        return "TFLite Micro has it only with its state in variable tensors; convert the layer unfused"
    if op.name == "CONCATENATION" and len(op.inputs) > MOST_JOINED:
        return f"TFLite Micro joins at most {MOST_JOINED} tensors"
    if op.name == "STRIDED_SLICE" and (op.options.get("ellipsisMask") or op.options.get("newAxisMask")):
        return "TFLite Micro has no ellipsis and no new axis"
    if op.name in ("ADD", "SUB", "MUL") and x.dtype == "int32" and op.options.get("fusedActivationFunction"):
        return "TFLite Micro has no activation for integers"
    return None
