"""Reading a model or graph from a path or bytes, and saying why a file is not one."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NoReturn

from flexdelegate.errors import ModelError, UsageError

if TYPE_CHECKING:
    import subgraphs
    from subgraphs.tables import Content

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def source_name(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the given content"


def read_source(source: Source) -> tuple[bytes, str]:
    """The bytes, and the name by which messages call them."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), source_name(source)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"expected a path or bytes, not {type(source).__name__}")
    name = os.fspath(source)
    if os.path.isdir(name):
        saved = os.path.exists(os.path.join(name, "saved_model.pb"))
        raise ModelError(
            f"{name} is a {'SavedModel folder: convert or freeze it first' if saved else 'folder, not a file'}"
        )
    try:
        with open(name, "rb") as file:
            return file.read(), name
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def refuse(data: bytes, name: str, wanted: str, detail: str) -> NoReturn:
    """Raise the error for bytes that failed to parse as `wanted`, with the likeliest cause."""
    raise ModelError(f"{name} is not {wanted}: {_cause(data, wanted) or detail}") from None


def _cause(data: bytes, wanted: str) -> str | None:
    start = data[:256].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not data:
        return "it is empty"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull` to fetch the real file"
    if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        return "it is an HTML page; download the raw file, not the page that shows it"
    if data.startswith(b"PK\3\4"):
        keras = b"config.json" in data[:4096] or b"model.weights.h5" in data[-4096:]
        return "it is a Keras archive; convert it first" if keras else "it is a zip archive; unpack it first"
    if data.startswith(b"\x89HDF"):
        return "it is a Keras HDF5 file; convert it first"
    if data.startswith(b"\x1f\x8b"):
        return "it is compressed with gzip; unpack it first"
    if data[4:8] == b"TFL3" and "TFLite" not in wanted:
        return "it is a TFLite model"
    if b"\0" in data and (lines := data.count(b"\n")) > 1 and lines == data.count(b"\r\n"):
        return "its line ends were converted to CRLF, as if it were text; copy it again in binary mode"
    return None


def parse_model(data: Content, name: str) -> subgraphs.Model:
    from subgraphs import FormatError, reader

    try:
        model = reader.read_model(data)
    except FormatError as error:
        refuse(data[:], name, "a TFLite model", str(error))
    check_parsed(model, data, name)
    return model


def check_parsed(model: subgraphs.Model, data: Content, name: str) -> None:
    """It must be safe to hand to a runtime. With Flex ops, it must also be one that can be written back whole."""
    from flexdelegate.models.flex_ops import has_flex
    from flexdelegate.models.validation import check_model
    from subgraphs import FormatError

    try:
        if has_flex(model):
            model.require_whole()
        check_model(model)
    except FormatError as error:
        refuse(data[:], name, "a TFLite model", str(error))


def read_model(source: Source) -> tuple[subgraphs.Model, bytes]:
    """A model that can be rewritten, and its bytes."""
    data, name = read_source(source)
    model = parse_model(data, name)
    if model.unsupported:
        refuse(data, name, "a TFLite model", model.unsupported)
    return model, data
