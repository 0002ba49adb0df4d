"""Arithmetic, reductions, segments, linear algebra and Fourier transforms."""
