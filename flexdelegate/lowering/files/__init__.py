"""Lowering a model to a file that is shipped."""
