"""Convolution, pooling, normalization and patches, with their gradients."""
