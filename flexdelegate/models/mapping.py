"""A model that is about to run. A large file is mapped, so that forms and processes share its pages."""

from __future__ import annotations

import mmap
import os
from dataclasses import dataclass
from typing import Any

from flexdelegate.models.sources import Source, parse_model, read_source, source_name
from subgraphs import Model
from subgraphs.tables import Content

# A smaller file is read. That costs little, and the model then survives the file being overwritten in place.
_LEAST_MAPPED_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class OpenModel:
    model: Model
    content: Content
    name: str
    path: str | None = None
    """Of a mapped file."""
    identity: tuple[int, ...] = ()

    def current_path(self) -> str | None:
        """The path, unless it has come to name another file."""
        try:
            return self.path if self.path and _identity(os.stat(self.path)) == self.identity else None
        except OSError:
            return None

    def recipe(self) -> tuple[Any, ...]:
        """What `reopen` needs in another process, perhaps on another machine."""
        return self.content[:], self.path, self.identity


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def open_model(source: Source) -> OpenModel:
    name = source_name(source)
    if isinstance(source, str | os.PathLike) and (mapped := _mapped(name)):
        content, identity = mapped
        return OpenModel(parse_model(content, name), content, name, os.path.abspath(name), identity)
    data, name = read_source(source)
    return OpenModel(parse_model(data, name), data, name)


def reopen(data: bytes, path: str | None, identity: tuple[int, ...]) -> OpenModel:
    """Mapped again, if the very file is here."""
    if path and (mapped := _mapped(path)) and mapped[1] == identity:
        return OpenModel(parse_model(mapped[0], path), mapped[0], path, path, identity)
    return open_model(data)


def _mapped(path: str) -> tuple[mmap.mmap, tuple[int, ...]] | None:
    """None leaves it to `read_source` to read the file, or to say why it cannot."""
    try:
        if os.stat(path).st_size < _LEAST_MAPPED_BYTES:
            return None
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), _identity(os.fstat(file.fileno()))
    except (OSError, ValueError):
        return None
