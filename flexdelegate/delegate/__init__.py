"""A TfLiteDelegate in ctypes. No pointer travels beyond this package."""
