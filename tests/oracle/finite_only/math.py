_PRODUCTS = {"MatMul", "SparseMatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"}

# Minima, maxima, and the EXP and TANH of XNNPACK may lose a NaN. BATCH_MATMUL makes it infinite on tflite-runtime.
FINITE_ONLY = {"Maximum", "Minimum", "Max", "Min", "ArgMax", "ArgMin", "Relu6", "Exp", "Tanh", *_PRODUCTS}
SPREADS_NAN = {"Cholesky", "MatrixTriangularSolve", "MatrixInverse", "MatrixSolve", "LogMatrixDeterminant"}
# In this process, on LiteRT, these give NaN for a forward input that is NaN, where TensorFlow takes it for negative.
SPREADS_NAN |= {"ReluGrad", "Relu6Grad", "LeakyReluGrad"}
# BATCH_MATMUL, TRANSPOSE and the softmax builtins raise, abort or write nothing.
NONEMPTY_ONLY = {"Softmax", "LogSoftmax", "SoftmaxCrossEntropyWithLogits", *_PRODUCTS}
