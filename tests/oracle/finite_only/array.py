# TOPK_V2 cannot order NaN. Nor can TensorFlow, whose result for these and for a search among NaN is left to chance.
FINITE_ONLY = {"TopK", "TopKV2", "NthElement"}
# XNNPACK raises an error for the first two. The builtins of the others can end the process.
NONEMPTY_ONLY = {"DepthToSpace", "SpaceToDepth", "Transpose", "ConjugateTranspose", "ReverseSequence", "ReverseV2"}
