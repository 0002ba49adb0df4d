"""Which paths a model may touch."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from flexdelegate.errors import FileAccessError

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class FilePolicy:
    """A model may touch the paths that the caller passed as inputs of the running call, and the allowed folders."""

    def __init__(self, allow_files: Folders = ()) -> None:
        folders = [allow_files] if isinstance(allow_files, str | os.PathLike) else allow_files
        self.folders = [os.path.realpath(folder) for folder in folders]
        self.call_inputs: Callable[[], Iterable[bytes]] = tuple
        """Gives the strings that the caller passed to the running call. Whoever runs the model sets it."""

    def check(self, path: bytes) -> str:
        """The path to open for one that the model named."""
        if b"\0" not in path and path:
            real = os.path.realpath(os.fsdecode(path))
            if path in self.call_inputs() or any(os.path.commonpath([real, top]) == top for top in self.folders):
                return real
        raise FileAccessError(
            f"the model may not touch {os.fsdecode(path)!r}: pass the path as an input, or list its folder in allow_files"
        )
