"""Rewrites of one builtin, for speed, which the builder tries as it emits the op."""
