"""What happens when an optimization of ours breaks: users get the slower way and a log line, tests get an error."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

strict = os.environ.get("FLEXDELEGATE_STRICT", "0") not in ("", "0")
"""Raise `Bug` where a fallback would hide it."""

_logged: set[str] = set()
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class Bug(Exception):
    """Raised in strict mode. It is no `flexdelegate.Error`, so that nothing takes it for a fault of the model."""


def report(place: str, error: BaseException) -> str:
    """Call it before falling back. It gives the words for a reason that users see."""
    if isinstance(error, Bug):
        raise error
    message = f"a bug in flexdelegate: {place} failed with {_described(error)}"
    if strict:
        raise Bug(message) from error
    if (found := _collected.get()) is not None and message not in found:
        found.append(message)
    if place not in _logged:
        import logging

        _logged.add(place)
        logging.getLogger("flexdelegate").warning("%s. A slower way is used instead; please report this.", message)
    return message


def _described(error: BaseException) -> str:
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    frames = traceback.extract_tb(error.__traceback__)
    return f"{text} ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else text


@contextmanager
def collected() -> Iterator[list[str]]:
    """The messages of the bugs that this thread meets during the block, logged before or not."""
    found: list[str] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)
