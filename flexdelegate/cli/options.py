"""The options that several commands share, so that each means the same in all."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from flexdelegate.tools.inputs import InputOptions
    from flexdelegate.tools.models import Runtime

F = TypeVar("F", bound=Callable[..., Any])

POSITIVE = click.IntRange(min=1)
THRESHOLD = click.FloatRange(min=0)


def _pairs(items: Iterable[str], metavar: str, convert: Callable[[str], Any] = str) -> dict[str, Any]:
    found = {}
    for item in items:
        key, equals, value = item.partition("=")
        if key in found:
            raise click.BadParameter(f"{key!r} is given twice")
        try:
            if not key or not equals:
                raise ValueError
            found[key] = convert(value)
        except ValueError:
            raise click.BadParameter(f"{item!r} is not of the form {metavar}") from None
    return found


def _named(flag: str, name: str, metavar: str, text: str, convert: Callable[[str], Any] = str) -> Callable[[F], F]:
    """A repeatable NAME=VALUE option, which arrives as a dict."""

    def parse(context: click.Context, parameter: click.Parameter, items: tuple[str, ...]) -> dict[str, Any]:
        return _pairs(items, metavar, convert)

    return click.option(flag, name, metavar=metavar, multiple=True, callback=parse, help=text)


def _files(context: click.Context, parameter: click.Parameter, items: tuple[str, ...]) -> dict[str, Any]:
    """As the library's keywords. A path may hold an equals sign too."""
    feeds = [item for item in items if "=" not in item or os.path.isfile(item)]
    return {"files": _pairs([item for item in items if item not in feeds], "NAME=FILE"), "feeds": feeds}


def _sizes(text: str, least: int = 0) -> tuple[int, ...]:
    sizes = tuple(int(size) for size in text.split(",")) if text else ()
    if min(sizes, default=0) < least:
        raise ValueError
    return sizes


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
files = click.option(
    "--input",
    "inputs",
    metavar="[NAME=]FILE",
    multiple=True,
    callback=_files,
    help="An input from a .npy, .json or .csv file, or a string from any file. A .npz or .json can name several.",
)
threshold = click.option(
    "--threshold", type=THRESHOLD, metavar="X", help="The absolute error to allow, in place of the default tolerance."
)
shapes = _named("--shape", "shapes", "NAME=1,100,8", "The shape of an input.", _sizes)
fixed_shapes = _named(
    "--shape",
    "shapes",
    "[SIGNATURE/]NAME=1,-1,8",
    "Fix an input's shape; -1 stays dynamic.",
    lambda text: _sizes(text, -1),
)
seed = click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seeds the generated inputs.")
fetches = click.option("--fetch", "fetches", multiple=True, metavar="NODE", help="An output of a GraphDef.")
tensorflow = click.option("--tensorflow", metavar="PYTHON", help="Also run TensorFlow, in this Python.")

_CALL_OPTIONS = [
    click.option("--signature", metavar="KEY", help="By default serving_default, or the first that touches no file."),
    files,
    _named("--value", "values", "NAME=VALUE", "An input in place: JSON, or plain text for one string."),
    shapes,
    click.option("--batch-size", type=POSITIVE, metavar="N", help="The first dimension of generated inputs."),
    seed,
    fetches,
    click.option("--threads", type=POSITIVE, default=1, metavar="N", help="Threads for the runtime; 1 by default."),
    click.option(
        "--runtime", metavar="NAME", help="The stock runtime: ai-edge-litert (the default) or tflite-runtime."
    ),
    click.option("--no-lower", is_flag=True, help="Delegate every Flex op."),
    click.option("--allow-files", multiple=True, metavar="DIR", help="A folder that the model may read and write."),
]


def call_options(command: F) -> F:
    for option in reversed(_CALL_OPTIONS):
        command = option(command)
    return command


def call_settings(
    threads: int, runtime: str | None, no_lower: bool, allow_files: tuple[str, ...], inputs: dict[str, Any], **rest: Any
) -> tuple[InputOptions, Runtime]:
    """What `call_options` parsed, as the library takes it."""
    from flexdelegate.tools.inputs import InputOptions
    from flexdelegate.tools.models import Runtime

    return InputOptions(**inputs, **rest), Runtime(threads, not no_lower, runtime, allow_files)
