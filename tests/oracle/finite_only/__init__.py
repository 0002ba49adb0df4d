"""Ops whose builtins, as any converter emits them, depart from TensorFlow on NaN or infinity; a module per family."""
