"""What each builtin can do on every runtime that we support. The builder holds every new op to this table.

Past a top rank some builtins abort the process rather than raise, so an op that is not listed is not emitted.
"""

from __future__ import annotations

from itertools import zip_longest
from typing import Any, NamedTuple

from flexdelegate.lowering.shapes import BROADCASTING
from flexdelegate.lowering.target import Declined
from flexdelegate.ops.dims import is_known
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
_NUMBERS = f"{_FIL} uint8 int8 int16"
_ANY_RANK = 8
# LiteRT hands some ops of a higher rank to XNNPACK, which then fails.
_XNNPACK_RANK = 6

LIMITS: dict[str, Limit] = {
    **_rows("ADD", _FIL, 6),
    **_rows("SUB", _FIL, 5),
    **_rows("MAXIMUM MINIMUM", _NUMBERS, 5),
    **_rows("MUL", f"{_FIL} complex64", 4),
    **_rows("DIV", _FI, 5),
    **_rows("POW FLOOR_DIV SQUARED_DIFFERENCE", _FI, 4),
    **_rows("FLOOR_MOD LESS LESS_EQUAL GREATER GREATER_EQUAL", _FIL, 4),
    **_rows("EQUAL NOT_EQUAL", f"{_FIL} bool string", 4),
    **_rows("LOGICAL_AND LOGICAL_OR", "bool", 4),
    **_rows("BITWISE_XOR RIGHT_SHIFT", "int8 uint8 int16 uint16 int32 uint32", 4),
    **_rows("ATAN2", "float32 float64", 0),
    **_rows("ADD_N", _FI, 0),
    **_rows("SELECT_V2", f"{_MOVED} uint32", 5, operand=1),
    **_rows("SELECT", f"{_MOVED} uint32", _ANY_RANK, operand=1),
    **_rows("LOGICAL_NOT REDUCE_ANY REDUCE_ALL", "bool", _ANY_RANK),
    **_rows("CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC ROUND RSQRT SIN SQRT", _F, _ANY_RANK),
    **_rows("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SQUARE TANH LOG_SOFTMAX", _F, _ANY_RANK),
    **_rows("SOFTMAX", _F, _XNNPACK_RANK),
    **_rows("ABS", _FI, _ANY_RANK),
    **_rows("SIGN", f"{_FI} float64", _ANY_RANK),
    **_rows("NEG ZEROS_LIKE CUMSUM REDUCE_PROD", _FIL, _ANY_RANK),
    **_rows("SUM MEAN", _FIL, _XNNPACK_RANK),
    **_rows("REDUCE_MAX REDUCE_MIN", _NUMBERS, _XNNPACK_RANK),
    **_rows("ARG_MAX ARG_MIN", f"{_FI} uint8 int8 bool", _ANY_RANK),
    **_rows("CAST", f"{_MOVED} float16 float64 complex64 uint16 uint32", _ANY_RANK),
    **_rows("REAL IMAG COMPLEX_ABS", "complex64", _ANY_RANK),
    **_rows("DEQUANTIZE", "float16 int8 uint8", _ANY_RANK),
    **_rows("RESHAPE SHAPE RANK EXPAND_DIMS SQUEEZE", f"{_ALL} string", _ANY_RANK),
    **_rows("BROADCAST_TO BITCAST", _ALL, _ANY_RANK),
    **_rows("BROADCAST_ARGS", "int32 int64", 1),
    **_rows("RANGE", _FIL, 0),
    **_rows("FILL", f"{_FIL} bool int8 int16 float16 string", _ANY_RANK, operand=1),
    **_rows("TRANSPOSE", _MOVED, 6),
    **_rows("SLICE STRIDED_SLICE", f"{_MOVED} uint32 string", 5),
    **_rows("PAD PADV2", _NUMBERS, 5),
    **_rows("MIRROR_PAD", _NUMBERS, _ANY_RANK),
    **_rows("TILE", f"{_FIL} bool uint8 int8 string", _ANY_RANK),
    **_rows("GATHER REVERSE_V2", _MOVED, _ANY_RANK),
    **_rows("GATHER_ND", f"{_NUMBERS} string", _ANY_RANK),
    **_rows("CONCATENATION", f"{_MOVED} uint32", _XNNPACK_RANK),
    **_rows("PACK", f"{_NUMBERS} uint32", _ANY_RANK),
    **_rows("UNPACK", f"{_FI} bool uint8 int8 int16", _ANY_RANK),
    **_rows("SPLIT", f"{_FI} uint8 int8 int16", _XNNPACK_RANK, operand=1),
    **_rows("SPLIT_V", _NUMBERS, _ANY_RANK),
    **_rows("REVERSE_SEQUENCE", f"{_FIL} uint8 int16", _ANY_RANK),
    **_rows("DYNAMIC_UPDATE_SLICE", f"{_FIL} bool int8", _ANY_RANK),
    **_rows("SCATTER_ND", f"{_FIL} bool uint8 int8", _ANY_RANK, operand=1),
    **_rows("ONE_HOT", f"{_FIL} bool uint8 int8", _ANY_RANK, operand=2),
    **_rows("SPARSE_TO_DENSE", f"{_FIL} uint8 int8", 4, operand=2),
    **_rows("WHERE", f"{_FIL} bool uint8 int8 uint32", _ANY_RANK),
    **_rows("TOPK_V2 MATRIX_DIAG MATRIX_SET_DIAG", _NUMBERS, _ANY_RANK),
    **_rows("UNIQUE", _NUMBERS, 1),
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

_LOWEST_RANKS = {
    **dict.fromkeys("SOFTMAX CUMSUM PAD PADV2 MIRROR_PAD TRANSPOSE REVERSE_V2 CONCATENATION WHERE TOPK_V2".split(), 1),
    **dict.fromkeys("BATCH_MATMUL RFFT2D MATRIX_SET_DIAG".split(), 2),
    **dict.fromkeys("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND".split(), 3),
}
# On an empty tensor these abort, raise, or give other values than TensorFlow.
_NEED_ELEMENTS = frozenset(
    """SOFTMAX LOG_SOFTMAX REDUCE_MAX REDUCE_MIN MEAN ARG_MAX ARG_MIN GATHER_ND SEGMENT_SUM REVERSE_SEQUENCE TRANSPOSE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH DEPTH_TO_SPACE BATCH_TO_SPACE_ND AVERAGE_POOL_2D
    MAX_POOL_2D CONV_2D DEPTHWISE_CONV_2D CONV_3D TRANSPOSE_CONV CONV_3D_TRANSPOSE""".split()
)
# And these abort when their result is empty.
_NEED_RESULTS = ("BROADCAST_TO", "SCATTER_ND", "TOPK_V2")


def supports(name: str, dtype: str, rank: int = 0) -> bool:
    return name in LIMITS and dtype in LIMITS[name].dtypes and rank <= LIMITS[name].top_rank


def check(name: str, inputs: list[Any], outputs: list[Tensor]) -> None:
    """Decline an op that a runtime would refuse, abort on or get wrong, as far as dtypes and shapes tell."""
    if name not in LIMITS:
        raise Declined(f"the limits of {name} are not known")
    dtypes, top_rank, operand = LIMITS[name]
    x = inputs[operand]
    for dtype in [x.dtype, outputs[0].dtype][: 1 + (name == "CAST")]:
        if dtype not in dtypes:
            raise Declined(
                f"the builtin {name} does not take {dtype}" + "; --float32 narrows it" * (dtype == "float64")
            )
    if name not in BROADCASTING:
        _check_ranks(name, [x, outputs[0]][: 1 + (top_rank > 2)], top_rank)
        _check_faults(name, x, inputs, outputs[0])
    elif not all(other.shape == x.shape is not None for other in inputs):
        _check_ranks(name, [*inputs, *outputs], top_rank)
        columns = zip_longest(*(reversed(other.shape or ()) for other in inputs), fillvalue=1)
        if any(len({*filter(is_known, column)} - {1}) > 1 for column in columns):
            raise Declined("the shapes of its inputs do not broadcast")


def _check_ranks(name: str, tensors: list[Tensor], top_rank: int) -> None:
    for tensor in tensors:
        if tensor.shape is None and (top_rank < _XNNPACK_RANK or name == "ADD"):
            raise Declined(
                f"the builtin {name} stops at rank {top_rank}, and the rank is unknown; --shape would fix it"
            )
        if len(tensor.shape or ()) > top_rank:
            raise Declined(f"the builtin {name} stops at rank {top_rank}, and this is rank {len(tensor.shape or ())}")


def _check_faults(name: str, x: Tensor, inputs: list[Any], output: Tensor) -> None:
    if x.shape is not None and len(x.shape) < _LOWEST_RANKS.get(name, 0):
        raise Declined(f"the builtin {name} starts at rank {_LOWEST_RANKS[name]}, and this is rank {len(x.shape)}")
    if (name in _NEED_ELEMENTS and 0 in (x.shape or ())) or (name in _NEED_RESULTS and 0 in (output.shape or ())):
        raise Declined(f"the builtin {name} mishandles an empty tensor")
    if name == "REVERSE_V2" and inputs[1].shape != (1,):
        raise Declined("the builtin REVERSE_V2 is right for one axis only")
