"""What each builtin can do on every runtime that we support. The builder holds every new op to this table.

Past a top rank some builtins abort the process rather than raise, so an op that is not listed is not emitted.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from flexdelegate.lowering.shapes import BROADCASTING
from flexdelegate.lowering.target import Declined
from subgraphs import Tensor


class Limit(NamedTuple):
    dtypes: frozenset[str]
    top_rank: int
    """For a broadcasting op, operands of equal shape may have any rank."""
    operand: int = 0
    """The input that the dtypes apply to."""


def _rows(ops: str, dtypes: str, top_rank: int, operand: int = 0) -> dict[str, Limit]:
    return dict.fromkeys(ops.split(), Limit(frozenset(dtypes.split()), top_rank, operand))


_F, _FI, _FIL = "float32", "float32 int32", "float32 int32 int64"
_MOVED = f"{_FIL} bool uint8 int8 int16"
_ALL = f"{_MOVED} float16 float64 complex64 complex128 uint16 uint32 uint64"
_ANY_RANK = 8

LIMITS: dict[str, Limit] = {
    **_rows("ADD", _FIL, 6),
    **_rows("SUB MAXIMUM MINIMUM", _FIL, 5),
    **_rows("MUL", f"{_FIL} complex64", 4),
    **_rows("DIV", _FI, 5),
    **_rows("POW FLOOR_DIV SQUARED_DIFFERENCE", _FI, 4),
    **_rows("FLOOR_MOD LESS LESS_EQUAL GREATER GREATER_EQUAL", _FIL, 4),
    **_rows("EQUAL NOT_EQUAL", f"{_FIL} bool string", 4),
    **_rows("LOGICAL_AND LOGICAL_OR", "bool", 4),
    **_rows("BITWISE_XOR RIGHT_SHIFT", "int8 uint8 int16 uint16 int32 uint32", 4),
    **_rows("ATAN2", "float32 float64", 0),
    **_rows("ADD_N", _FI, 0),
    **_rows("SELECT_V2 SELECT", _MOVED, 5, operand=1),
    **_rows("LOGICAL_NOT REDUCE_ANY REDUCE_ALL", "bool", _ANY_RANK),
    **_rows("CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC ROUND RSQRT SIN SQRT", _F, _ANY_RANK),
    **_rows("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SQUARE TANH SOFTMAX LOG_SOFTMAX", _F, _ANY_RANK),
    **_rows("ABS", _FI, _ANY_RANK),
    **_rows("SIGN", f"{_FI} float64", _ANY_RANK),
    **_rows("NEG ZEROS_LIKE CUMSUM SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD MEAN", _FIL, _ANY_RANK),
    **_rows("ARG_MAX ARG_MIN", f"{_FI} uint8 int8 bool", _ANY_RANK),
    **_rows("CAST", f"{_MOVED} float16 float64 complex64 uint16 uint32", _ANY_RANK),
    **_rows("REAL IMAG COMPLEX_ABS", "complex64", _ANY_RANK),
    **_rows("DEQUANTIZE", "float16 int8 uint8", _ANY_RANK),
    **_rows("RESHAPE SHAPE RANK EXPAND_DIMS SQUEEZE", f"{_ALL} string", _ANY_RANK),
    **_rows("BROADCAST_TO BITCAST", _ALL, _ANY_RANK),
    **_rows("BROADCAST_ARGS", "int32 int64", 1),
    **_rows("RANGE", _FI, 0),
    **_rows("FILL", f"{_FIL} bool int8 int16 string", _ANY_RANK, operand=1),
    **_rows("TRANSPOSE", _MOVED, 6),
    **_rows("SLICE STRIDED_SLICE", f"{_MOVED} string", 5),
    **_rows("PAD PADV2", f"{_FIL} uint8 int8", 5),
    **_rows("MIRROR_PAD", f"{_FIL} uint8 int8", 5),
    **_rows("TILE", f"{_FIL} bool uint8 int8 string", _ANY_RANK),
    **_rows("GATHER GATHER_ND", _MOVED, _ANY_RANK),
    **_rows("CONCATENATION REVERSE_V2", _MOVED, _ANY_RANK),
    **_rows("PACK", f"{_FIL} uint8 int8 int16", _ANY_RANK),
    **_rows("UNPACK", f"{_FI} bool uint8 int8 int16", _ANY_RANK),
    **_rows("SPLIT", f"{_FI} uint8 int8 int16", _ANY_RANK, operand=1),
    **_rows("SPLIT_V REVERSE_SEQUENCE", f"{_FIL} uint8 int16", _ANY_RANK),
    **_rows("DYNAMIC_UPDATE_SLICE", f"{_FIL} bool int8", _ANY_RANK),
    **_rows("SCATTER_ND", _FIL, _ANY_RANK, operand=1),
    **_rows("ONE_HOT", f"{_FIL} bool", _ANY_RANK, operand=2),
    **_rows("SPARSE_TO_DENSE", _FIL, 4, operand=2),
    **_rows("WHERE", f"{_FIL} bool", _ANY_RANK),
    **_rows("TOPK_V2 MATRIX_DIAG MATRIX_SET_DIAG", f"{_FIL} uint8 int8", _ANY_RANK),
    **_rows("UNIQUE", _FIL, 1),
    **_rows("BUCKETIZE", f"{_FIL} float64", _ANY_RANK),
    **_rows("SEGMENT_SUM UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD", _FI, _ANY_RANK),
    **_rows("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN", _FI, _ANY_RANK),
    **_rows("SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", f"{_FIL} uint8 int8", 4),
    **_rows("FULLY_CONNECTED RFFT2D", _F, 6),
    **_rows("BATCH_MATMUL CONV_3D", _F, 5),
    **_rows("CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D LOCAL_RESPONSE_NORMALIZATION", _F, 4),
    **_rows("RESIZE_BILINEAR L2_NORMALIZATION FAKE_QUANT", _F, 4),
    **_rows("RESIZE_NEAREST_NEIGHBOR", "float32 uint8 int8", 4),
    **_rows("TRANSPOSE_CONV", _F, 4, operand=2),
    **_rows("CONV_3D_TRANSPOSE", _F, 5, operand=2),
    **_rows("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", _F, 2),
}


def supports(name: str, dtype: str, rank: int = 0) -> bool:
    return name in LIMITS and dtype in LIMITS[name].dtypes and rank <= LIMITS[name].top_rank


def check(name: str, inputs: list[Any], outputs: list[Tensor]) -> None:
    if name not in LIMITS:
        raise Declined(f"the limits of {name} are not known")
    dtypes, top_rank, operand = LIMITS[name]
    if (dtype := inputs[operand].dtype) not in dtypes or (name == "CAST" and outputs[0].dtype not in dtypes):
        hint = "; --float32 narrows it" * (dtype == "float64")
        raise Declined(f"the builtin {name} does not take {dtype if dtype not in dtypes else outputs[0].dtype}{hint}")
    if name in BROADCASTING and all(x.shape == inputs[0].shape is not None for x in inputs):
        return
    for tensor in [*inputs, *outputs] if name in BROADCASTING else [inputs[operand], outputs[0]][: 1 + (top_rank > 2)]:
        if tensor.shape is None and top_rank < _ANY_RANK:
            raise Declined(
                f"the builtin {name} stops at rank {top_rank}, and the rank is unknown; --shape would fix it"
            )
        if len(tensor.shape or ()) > top_rank:
            raise Declined(f"the builtin {name} stops at rank {top_rank}, and this is rank {len(tensor.shape)}")
