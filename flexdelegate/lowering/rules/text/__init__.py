"""Strings as bytes. These rules apply only where the inputs have become bytes, so they are not in the registry."""
