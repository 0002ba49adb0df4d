# Without XNNPACK, ADD, SUB, MUL and DIV clamp infinities, and so does every formula that has one of them.
_ARITHMETIC = """Add AddV2 AddN Sub Mul Div RealDiv FloorDiv TruncateDiv Reciprocal Inv DivNoNan MulNoNan Xdivy Xlogy
    Xlog1py Pow L2Loss Expm1 Tan Sinh Cosh Asinh Acosh Atanh Selu Softplus Softsign CumulativeLogsumexp Cumprod
    ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad SigmoidGrad TanhGrad SqrtGrad RsqrtGrad
    ReciprocalGrad InvGrad SegmentMean SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentMeanGrad
    SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments SparseSegmentSqrtNGrad"""
# Minima and maxima may lose a NaN. XNNPACK's EXP and TANH lose one too, and its RSQRT makes one of zero.
_NAN = "Maximum Minimum Max Min ArgMax ArgMin Relu6 Exp Tanh Erf Rsqrt"
FINITE_ONLY = {*_ARITHMETIC.split(), *_NAN.split()}

# BATCH_MATMUL, TRANSPOSE, BROADCAST_TO and the softmax builtins raise, abort or write nothing.
NONEMPTY_ONLY = {"MatMul", "SparseMatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "Atan2"}
NONEMPTY_ONLY |= {"Softmax", "LogSoftmax", "SoftmaxCrossEntropyWithLogits"}
