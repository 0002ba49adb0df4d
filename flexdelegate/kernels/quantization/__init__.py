"""Ops on quantized tensors, and those that simulate quantization in floating point."""
