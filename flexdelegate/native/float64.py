"""float64 arithmetic, which generated code has and no runtime does."""

from __future__ import annotations

from flexdelegate.lowering.builtins.table import BUILTINS
from flexdelegate.native import rows  # noqa: F401  It fills the table.
from flexdelegate.native.table import ROWS
from subgraphs import Operator

WIDE_BUILTINS = {
    name: builtin._replace(dtypes=builtin.dtypes | {"float64"})
    if "float32" in builtin.dtypes and name in ROWS
    else builtin
    for name, builtin in BUILTINS.items()
}

EXACT_RULES = frozenset(
    """
    Abs Add AddN AddV2 BiasAdd Ceil ClipByValue Cos Div DivNoNan Exp Floor FloorDiv Inv Log Log1p Maximum Minimum Mul
    Neg Pow RealDiv Reciprocal Rint Round Rsqrt Sign Sin Sqrt Square SquaredDifference Sub Tanh Xdivy Xlogy
    Equal Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual NotEqual Select SelectV2
    Elu LeakyRelu LogSoftmax Relu Relu6 Sigmoid Softmax Softplus Softsign ReluGrad SigmoidGrad TanhGrad
    ArgMax ArgMin Cumsum Max Mean Min Prod Sum BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum MatMul
    BroadcastTo ConcatV2 Fill GatherNd GatherV2 Pack Pad PadV2 ReverseV2 Slice Split SplitV StridedSlice Tile
    Transpose Unpack ZerosLike
    """.split()
)
"""The ops whose rules hold no series or constant that is only good for float32."""


def needs_generated_code(op: Operator) -> bool:
    """Whether it is a builtin in float64 that a runtime has only for narrower types."""
    builtin = BUILTINS.get(op.name)
    if builtin is None or builtin is WIDE_BUILTINS[op.name] or "float64" in builtin.dtypes:
        return False
    x = op.inputs[builtin.operand]
    return x is not None and x.dtype == "float64"
