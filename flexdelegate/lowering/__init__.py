"""Rewriting Flex ops as builtin ops.

A model is not edited in place. `tracer` replays its ops into a `Builder`, which infers shapes, folds constants and
simplifies as each op arrives; `rules` stand in for Flex ops; `finish` drops what nothing reads.
"""
