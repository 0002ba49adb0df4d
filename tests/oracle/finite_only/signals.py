# In RESIZE_BILINEAR a weight of zero carries NaN to pixels that TensorFlow keeps it from.
FINITE_ONLY = {"ResizeBilinear"}
# A pixel with NaN in one channel gets it in all, and so does a signal with NaN in one bin.
SPREADS_NAN = {"RGBToHSV", "AdjustHue", "AdjustSaturation", "IRFFT", "IRFFT2D", "IRFFT3D"}
