"""The options with which a model would lower. They are tried, so the advice is known to work."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from flexdelegate.delegate.custom_ops import is_served
from flexdelegate.errors import Error
from flexdelegate.lowering.files.lower import Lowered, lower
from flexdelegate.models.variables import HANDLE_OPS
from flexdelegate.tools.inputs import Guess, InputOptions, Inputs
from flexdelegate.tools.models import TfliteFile

Options = dict[str, Any]
"""Keywords of `lower`."""

_MOST_ATTEMPTS = 32
_GUESSES = Guess(), Guess(2048)


def way_out(model: TfliteFile, asked: Mapping[str, Any], may_retarget: bool = True) -> Options | None:
    """What was asked for, with the fewest changes. Giving up the target comes last."""
    changes = list(_changes(model, asked))
    groups = [group for count in range(1, len(changes) + 1) for group in itertools.combinations(changes, count)]
    groups = [group for group in groups if len({key for change in group for key in change}) == len(group)]
    attempts = [{**asked, **{key: value for change in group for key, value in change.items()}} for group in groups]
    attempts = [options for options in attempts if not (options.get("text_bytes") and options.get("split"))]
    if found := next((options for options in attempts[:_MOST_ATTEMPTS] if _works(model, options)), None):
        return found
    if not may_retarget or (asked.get("target", "mobile") == "mobile" and not asked.get("min_runtime")):
        return None
    loose = {**asked, "target": "mobile", "min_runtime": None}
    return loose if _works(model, loose) else way_out(model, loose)


def obstacle(lowered: Lowered) -> str | None:
    """The first thing that keeps it from running on its target."""
    if lowered.remaining:
        return f"{lowered.remaining[0].op}: {lowered.remaining[0].reason}"
    return next((f"{op}: a stock runtime lacks this custom op" for op in lowered.after if is_served(op)), None)


def _works(model: TfliteFile, options: Options) -> bool:
    try:
        return not obstacle(lower(model.content, **options))
    except Error:
        return False


def _changes(model: TfliteFile, asked: Mapping[str, Any]) -> Iterator[Options]:
    """Those that lose the least come first."""
    graphs = model.model.subgraphs
    faces = {key: face for key, face in model.signatures.items() if key in (asked.get("signatures") or [key])}
    plain = [key for key, face in faces.items() if not face.file_ops]
    has_variables = any(op.name in HANDLE_OPS for graph in graphs for op in graph.ops)
    if len(plain) < len(faces) and has_variables and asked.get("target") not in ("web", "micro"):
        yield {"weights_io": True}
    if not asked.get("float32") and any(x.dtype in ("float64", "complex128") for g in graphs for x in g.tensors()):
        yield {"float32": True}
    specs = [spec for key in plain for spec in faces[key].inputs]
    if any(spec.dtype == "string" for spec in specs):
        if not (asked.get("text_bytes") or asked.get("split")):
            yield {"text_bytes": True}
            yield {"split": True}
    elif any(spec.shape is None or None in spec.shape for spec in specs):
        for guess in _GUESSES:
            yield {"shapes": {**_guessed_shapes(model, plain, guess), **(asked.get("shapes") or {})}}
    if 0 < len(plain) < len(faces) and (len(plain) == 1 or asked.get("target") not in ("web", "micro")):
        yield {"signatures": plain}
    if len(plain) > 1:
        yield {"signatures": [model.signature(None) if "infer" not in plain else "infer"]}


def _guessed_shapes(model: TfliteFile, keys: list[str], guess: Guess) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for key in keys:
        try:
            drawn = Inputs(model, InputOptions(key)).draw(0, guess)
        except Error:
            continue
        prefix = f"{key}/" if len(model.signatures) > 1 else ""
        shapes |= {prefix + name: value.shape for name, value in drawn.items()}
    return shapes


def command(path: str, output: str, options: Mapping[str, Any]) -> str:
    words = ["flexdelegate", "lower", path, "-o", output]
    if options.get("target", "mobile") != "mobile":
        words += ["--target", options["target"]]
    if options.get("min_runtime"):
        words += ["--min-runtime", options["min_runtime"]]
    for key in options.get("signatures") or ():
        words += ["--signature", key]
    words += [
        f"--{name.replace('_', '-')}" for name in ("weights_io", "text_bytes", "split", "float32") if options.get(name)
    ]
    for name, shape in (options.get("shapes") or {}).items():
        words += ["--shape", f"{name}={','.join(map(str, shape))}"]
    return shlex.join(words)
