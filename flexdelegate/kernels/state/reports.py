"""Ops that report: assertions, printing and the clock."""

from __future__ import annotations

import logging
import re
import sys
import time
from typing import Any

from flexdelegate.errors import InvalidArgumentError, KernelError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.files import disk
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.elements import raw
from flexdelegate.kernels.values import Array, Opaque, Value, require_rank
from flexdelegate.ops.effects import Effect

_LOG_LEVELS = {"log(info)": logging.INFO, "log(warning)": logging.WARNING, "log(error)": logging.ERROR}


def _plain(text: bytes) -> str:
    """Text from a model, with no control character that a terminal would obey."""
    decoded = text.decode(errors="backslashreplace")
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", decoded)


def _summary(tensor: Value, count: int) -> str:
    """The first `count` elements in brackets, or all of them if it is negative."""
    if isinstance(tensor, Opaque):
        return f"[<{tensor.kind}>]"
    items = tensor.ravel()[: count if count >= 0 else None].tolist()
    words = [_plain(x) if isinstance(x, bytes) else f"{x:g}" if isinstance(x, float) else str(x) for x in items]
    rest = "..." if len(items) < tensor.size else ""
    return f"[{' '.join(words)}{rest}]"


@kernel("Assert", effects=Effect.REPORTS)
def check(condition: Array, data: list[Value], *, summarize: int) -> None:
    require_rank(condition, 0, "condition")
    if not condition:
        raise InvalidArgumentError(f"assertion failed: {' '.join(_summary(tensor, summarize) for tensor in data)}")


@kernel("Abort", ignores=("exit_without_error",), effects=Effect.REPORTS)
def abort(*, error_msg: str) -> None:
    """TensorFlow ends the process, which is not a model's to end."""
    raise KernelError(f"the model aborted: {_plain(raw(error_msg))}")


@kernel("Print", effects=Effect.REPORTS)
def print_and_pass_on(
    x: Value, data: list[Value], *, message: str, first_n: int, summarize: int, state: dict[str, Any]
) -> Value:
    state["calls"] = state.get("calls", 0) + 1
    if first_n < 0 or state["calls"] <= first_n:
        print(_plain(raw(message)), *(_summary(tensor, summarize) for tensor in data), sep="", file=sys.stderr)
    return x


@kernel("PrintV2", effects=Effect.REPORTS | Effect.WRITES_FILES)
def print_text(text: Array, *, output_stream: str, end: str, context: KernelContext) -> None:
    require_rank(text, 0, "input")
    line = text.item() + raw(end)
    if output_stream in ("stdout", "stderr"):
        print(_plain(line), end="", file=getattr(sys, output_stream), flush=True)
    elif output_stream in _LOG_LEVELS:
        logging.getLogger("flexdelegate").log(_LOG_LEVELS[output_stream], "%s", _plain(text.item()))
    elif output_stream.startswith("file://"):
        disk.append(context.files.check(raw(output_stream.removeprefix("file://"))), line)
    else:
        raise InvalidArgumentError(f"{output_stream!r} is not stdout, stderr, {', '.join(_LOG_LEVELS)} or file://PATH")


@kernel("Timestamp", effects=Effect.REPORTS)
def timestamp() -> float:
    return time.time()
