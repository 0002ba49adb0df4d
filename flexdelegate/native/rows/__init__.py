"""The builtins in terms of the primitives. Importing this fills `table.ROWS`."""

from flexdelegate.native.rows import control, elementwise, indexing, joining, layers, reductions, selection, views

__all__ = ["control", "elementwise", "indexing", "joining", "layers", "reductions", "selection", "views"]
