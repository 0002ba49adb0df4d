"""Kernels for images: resizing, cropping, colour, codecs and detection."""
