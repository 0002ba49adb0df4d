_MAX_POOLS = {"MaxPool", "MaxPoolV2", "MaxPool3D", "MaxPoolWithArgmax"}

# ADD and the pooling builtins clamp infinities, and builtin maxima do not pass over NaN.
FINITE_ONLY = {"BiasAdd", "BiasAddV1", "Dilation2D", "Dilation2DBackpropFilter", "Dilation2DBackpropInput", *_MAX_POOLS}
FINITE_ONLY |= {"AssignAddVariableOp", "AssignSubVariableOp"}
# For an empty batch TensorFlow gives NaN for the statistics, even those that inference only passes on.
FINITE_ONLY |= {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}
# LiteRT's XNNPACK raises an error when a pool's input turns out empty.
NONEMPTY_ONLY = {"AvgPool", "AvgPool3D", *_MAX_POOLS}
