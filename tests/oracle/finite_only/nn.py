_POOLS = {"MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool"}

# The pools, DEPTHWISE_CONV_2D and TRANSPOSE_CONV clamp NaN. LOCAL_RESPONSE_NORMALIZATION spreads it over the channels.
FINITE_ONLY = {"Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "LRN", *_POOLS}
# A range that is not yet set gives zeros, but leaves NaN as it is.
SPREADS_NAN = {"FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"}
# LiteRT's XNNPACK raises an error when a pool's input turns out empty.
NONEMPTY_ONLY = {*_POOLS}
# For an empty batch TensorFlow gives NaN for the statistics, even those that inference only passes on.
NONEMPTY_ONLY |= {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}
