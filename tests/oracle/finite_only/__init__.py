"""The ops whose lowered form may depart from TensorFlow on unusual inputs; a module per family.

FINITE_ONLY: it is the builtin that a converter would pick, which treats NaN or infinity in its own way.
SPREADS_NAN: a NaN reaches the result, but not at the same elements as in the kernel.
NONEMPTY_ONLY: it fails if a dynamic size turns out to be zero.
"""
