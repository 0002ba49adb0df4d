# The segment builtins start from the largest finite value, ADD and MUL clamp, and UNIQUE cannot order NaN.
FINITE_ONLY = {"TensorScatterMax", "TensorScatterMin", "MirrorPadGrad", "ConjugateTranspose"}
FINITE_ONLY |= {"Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"}
# These raise an error: the first two under XNNPACK, the last for an update to a tensor with no rows.
NONEMPTY_ONLY = {"DepthToSpace", "SpaceToDepth", "InplaceUpdate"}
# The builtins of tflite-runtime 2.14 divide by a dynamic size that is zero, and so abort.
NONEMPTY_ONLY |= {"Transpose", "ConjugateTranspose", "ReverseSequence"}
