"""Writing a file so that nothing is lost: neither the old one on a failure, nor an input."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from flexdelegate.errors import UsageError


def require_separate(outputs: Iterable[str | os.PathLike[str]], inputs: Iterable[object]) -> None:
    """Refuse to write over an input, by whatever path, or over a folder or device. Inputs that are not paths pass."""
    paths = [os.fspath(path) for path in inputs if isinstance(path, str | os.PathLike) and os.path.exists(path)]
    for output in outputs:
        target = os.path.realpath(output)
        for path in paths:
            if os.path.exists(target) and os.path.samefile(target, path):
                raise UsageError(f"the output {output} is the input {path}, which would be lost; choose another name")
        if os.path.exists(output) and not os.path.isfile(output):
            raise UsageError(f"the output {output} is not a regular file")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only when the block ends without an error."""
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, os.stat(target).st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename == draft:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise
