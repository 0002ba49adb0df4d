# The segment builtins start from the largest finite value, ADD clamps, and UNIQUE cannot order NaN.
FINITE_ONLY = {"TensorScatterMax", "TensorScatterMin", "MirrorPadGrad"}
FINITE_ONLY |= {"Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"}
# These raise an error: the first two under XNNPACK, the last for an update to a tensor with no rows.
NONEMPTY_ONLY = {"DepthToSpace", "SpaceToDepth", "InplaceUpdate"}
