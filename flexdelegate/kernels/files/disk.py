"""Opening the paths that the file policy has allowed, with the system's errors turned into ours."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from flexdelegate import limits
from flexdelegate.errors import DataLossError, InvalidArgumentError, KernelError, NotFoundError
from flexdelegate.models.atomic import atomic_write


@contextmanager
def reporting(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = NotFoundError if isinstance(error, FileNotFoundError) else KernelError
        raise kind(f"cannot {action} {path!r}: {error.strerror or error}") from error


def _require_regular(path: str) -> None:
    # Opening a pipe would block, and replacing a device would break it.
    if os.path.exists(path) and not os.path.isfile(path):
        raise InvalidArgumentError(f"{path!r} is not a regular file")


@contextmanager
def replacing(path: str, *, make_folders: bool) -> Iterator[BinaryIO]:
    _require_regular(path)
    with reporting("write", path):
        if make_folders:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with atomic_write(path) as file:
            yield file


def append(path: str, content: bytes) -> None:
    _require_regular(path)
    with reporting("write", path), open(path, "ab") as file:
        file.write(content)


class Source:
    """An open file, from which a range is read only if the file holds it."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file = file
        self.path = path
        self.size = os.fstat(file.fileno()).st_size

    def read(self, offset: int, size: int) -> bytes:
        if offset >= 0 and size >= 0 and offset + size <= self.size:
            limits.checked_shape([size], 1)
            self._file.seek(offset)
            if len(content := self._file.read(size)) == size:
                return content
        raise DataLossError(f"{self.path!r} is damaged or cut short: it has no {size} bytes at offset {offset}")


@contextmanager
def reading(path: str) -> Iterator[Source]:
    _require_regular(path)
    with reporting("read", path), open(path, "rb") as file:
        yield Source(file, path)
