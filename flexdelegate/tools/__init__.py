"""The typed library calls behind the commands. Each returns a dataclass, and prints nothing."""

from collections.abc import Callable

Progress = Callable[[str], None]
"""Told what long work is about to start."""


def no_progress(step: str) -> None:
    pass


def plain(text: str) -> str:
    """Text from a model, with whatever a terminal would act on, or could not show, written as an escape."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__
