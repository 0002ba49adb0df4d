"""The builtins, and a few Flex ops, in terms of the primitives. Importing this fills `table.ROWS`."""

from importlib import import_module

_FAMILIES = "control elementwise indexing joining layers linalg random reductions resizing selection suppression views"

for _name in _FAMILIES.split():
    import_module(f"{__name__}.{_name}")
