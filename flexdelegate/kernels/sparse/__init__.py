"""Ops on sparse tensors, each of which is three dense ones: indices, values and a shape."""
