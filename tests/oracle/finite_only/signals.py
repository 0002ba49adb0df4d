_RESIZES = {"ResizeBicubic", "ResizeArea", "ScaleAndTranslate"}
_RESIZES |= {"ResizeBilinearGrad", "ResizeBicubicGrad", "ResizeNearestNeighborGrad"}

# A weight of zero, in a matrix or in RESIZE_BILINEAR, carries NaN to pixels that TensorFlow keeps it from.
FINITE_ONLY = {"ResizeBilinear", *_RESIZES}
# In tflite-runtime 2.14, a TRANSPOSE that leaves an empty batch axis in place divides by zero.
NONEMPTY_ONLY = {f"{name}{rank}" for name in ("FFT", "IFFT", "RFFT", "IRFFT") for rank in ("2D", "3D")} | _RESIZES
