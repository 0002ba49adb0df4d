"""Which paths a model may touch."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from os.path import normcase

from flexdelegate.errors import FileAccessError, InvalidArgumentError

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# What TensorFlow's savers append to a prefix: a scratch folder, a shard number, and the two kinds of V2 file.
_SHARD = rb"-[0-9?]{5}-of-[0-9]{5}"
_DERIVED = rb"(_temp(_[0-9a-f]{32})?[/\\]part)?(%b)?(\.index|\.data%b)?" % (_SHARD, _SHARD)
_WILDCARD = re.compile(rb"[*?[]")


class FilePolicy:
    """A model may touch the paths that the caller passed as inputs of the running call, and the allowed folders."""

    def __init__(self, allow_files: Folders = ()) -> None:
        folders = [allow_files] if isinstance(allow_files, str | os.PathLike) else allow_files
        self.folders = [os.path.realpath(folder) for folder in folders]
        self.call_inputs: Callable[[], Iterable[bytes]] = tuple
        """Gives the strings that the caller passed to the running call. Whoever runs the model sets it."""

    def check(self, path: bytes, *, checkpoint: bool = False) -> str:
        """The path to open for one that the model named.

        With `checkpoint`, a passed path also stands for the files that a saver derives from it as a prefix.
        """
        if path and b"\0" not in path:
            real = os.path.realpath(_decoded(path))
            if any(normcase(real).startswith(normcase(os.path.join(folder, ""))) for folder in self.folders):
                return real
            for passed in self.call_inputs():
                if _plain(path) == _plain(passed) or (checkpoint and _is_derived(path, passed)):
                    return real
        raise _refusal(path)

    def matches(self, pattern: bytes) -> list[str]:
        """The checkpoint files that a glob names. The caller passed the glob, or else may touch each of them."""
        import glob

        real = self.check(pattern, checkpoint=True)
        drive = os.path.splitdrive(pattern)[0]  # That of a long path on Windows has a question mark.
        wildcard = _WILDCARD.search(pattern, len(drive))
        if wildcard is None or os.path.exists(real):
            return [real] if os.path.exists(real) else []
        folder = os.path.dirname(pattern[: wildcard.start()])
        if b".." in re.split(rb"[/\\]", pattern[len(folder) :]):
            raise _refusal(pattern)
        was_passed = pattern in self.call_inputs()
        if not was_passed and os.path.dirname(pattern) != folder:
            self.check(os.path.join(folder, b"*"))  # Nothing outside is even listed.
        return [
            os.path.realpath(os.fsdecode(path))
            if was_passed and _has_no_links(path, folder)
            else self.check(path, checkpoint=True)
            for path in sorted(glob.glob(pattern))
        ]


def _plain(path: bytes) -> bytes:
    """In one spelling. Windows has two separators, which its globs and savers mix, and ignores case."""
    return path.replace(b"\\", b"/").lower() if os.name == "nt" else path


def _decoded(path: bytes) -> str:
    try:
        return os.fsdecode(path)
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"the path {path!r} is not UTF-8, as this system needs") from None


def _is_derived(path: bytes, prefix: bytes) -> bool:
    if not prefix or not _plain(path).startswith(_plain(prefix)) or not re.fullmatch(_DERIVED, path[len(prefix) :]):
        return False
    return _has_no_links(path, os.path.dirname(prefix))


def _has_no_links(path: bytes, folder: bytes) -> bool:
    """Whether a path that begins with `folder` goes on from there through no symbolic link."""
    rest = _plain(path[len(folder) :]).lstrip(b"/")
    direct = os.path.normpath(os.path.join(os.path.realpath(folder), rest))
    return normcase(os.path.realpath(path)) == normcase(direct)


def _refusal(path: bytes) -> FileAccessError:
    return FileAccessError(
        f"the model may not touch {_decoded(path)!r}: pass the path as an input, or list its folder in allow_files"
    )
