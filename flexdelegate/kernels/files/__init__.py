"""Ops that touch files: checkpoints in both of TensorFlow's formats, and whole files."""
