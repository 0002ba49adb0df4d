"""Reading messages in protobuf's text format."""

from __future__ import annotations

from typing import Any, TypeVar

from google.protobuf import text_format

from flexdelegate.models.sources import Source, read_source, refuse

Message = TypeVar("Message", bound=Any)

_LONGEST_REASON = 200


def parse_text(path: Source, message: Message) -> Message:
    """Fill `message` from a UTF-8 text file, or from its content, and return it."""
    data, name = read_source(path)
    if fault := text_fault(data, message):
        refuse(data, name, f"a {message.DESCRIPTOR.name} in text format", fault)
    return message


def text_fault(data: bytes, message: Any) -> str | None:
    """Fill `message`, or say on which line the text is wrong, and how."""
    try:
        text_format.ParseLines(data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n").split("\n"), message)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return f"line {line} is not UTF-8; save the file in that encoding"
    except text_format.ParseError as error:
        # The parser quotes the whole line, which may hold megabytes of weights, and gives its reason last.
        reason = str(error).partition(" : ")[2] or str(error)
        reason = reason if len(reason) <= _LONGEST_REASON else f"...{reason[-_LONGEST_REASON:]}"
        return f"line {error.GetLine()}: {reason}" if error.GetLine() else reason
    except (ValueError, RecursionError) as error:
        return str(error)
    return None
