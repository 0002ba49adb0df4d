"""Rewriting Flex ops as builtin ops. A model is never edited in place; `pipeline` lists the passes."""
