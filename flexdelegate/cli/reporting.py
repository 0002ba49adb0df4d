"""Running a command's work, and turning its result or its failure into output and an exit status."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn, TypeVar

from flexdelegate.errors import Error, UsageError
from flexdelegate.tools import Progress, no_progress, one_line, plain

Result = TypeVar("Result")

_LONGEST_MESSAGE = 2000


def report(work: Callable[[Progress], Result], render: Callable[[Result], None], as_json: bool) -> NoReturn:
    """A result whose `ok` is false exits with 1."""
    try:
        with _stdout_to_stderr(), _progress() as progress:
            result = work(progress)
    except Exception as error:
        if os.environ.get("FLEXDELEGATE_TRACEBACK"):
            raise
        message = _message(error)[:_LONGEST_MESSAGE]
        if as_json:
            print(json.dumps({"ok": False, "error": message}))
        print(f"error: {plain(message)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    if as_json:
        print(json.dumps(_jsonable(result), indent=2))
    else:
        if reconfigure := getattr(sys.stdout, "reconfigure", None):
            reconfigure(errors="backslashreplace")
        render(result)
    sys.exit(0 if getattr(result, "ok", True) else 1)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename!r}: {error.strerror}" if error.filename is not None else error.strerror
    if isinstance(error, Error | RuntimeError | ValueError):
        return one_line(error)
    return f"{type(error).__name__}: {one_line(error)} (FLEXDELEGATE_TRACEBACK=1 shows where)"


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Whatever a model or a runtime prints stays out of the result."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def _progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich.console import Console
    from rich.text import Text

    with Console(file=sys.stderr, markup=False).status("working") as status:
        yield lambda step: status.update(Text(plain(step)))


def _jsonable(value: Any) -> Any:
    """JSON has no NaN, infinity or complex numbers, so those become strings."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    is_special = isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if is_special else value
