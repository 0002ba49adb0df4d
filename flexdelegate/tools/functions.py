"""The FunctionDefs of a model: listing them, storing them in a folder, and checking them against one."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flexdelegate import protos
from flexdelegate.delegate.functions import function_def_for, selected_subgraphs
from flexdelegate.errors import ModelError, UsageError
from flexdelegate.models.atomic import require_separate
from flexdelegate.models.sources import Source
from flexdelegate.tools.function_files import FilePath, as_text, file_differences, file_name, write_function_def
from flexdelegate.tools.models import GraphFile, load


@dataclass(frozen=True)
class Functions:
    model: str
    functions: dict[str, str]
    """In text format, by name."""
    available: list[str]
    written: list[str]
    differences: dict[str, list[str]]
    """By file."""
    ok: bool


def functions(
    source: Source, select: Sequence[str] = (), *, write: FilePath | None = None, check: FilePath | None = None
) -> Functions:
    """Those that the delegate would register, or a GraphDef's library. `write` and `check` are folders."""
    if write is not None and check is not None:
        raise UsageError("--write and --check cannot be given together")
    model = load(source)
    if isinstance(model, GraphFile):
        library = list(model.graph.library.function)
        available = [function.signature.name for function in library]
        chosen = [function for function in library if not select or function.signature.name in select]
    else:
        available = [graph.name for graph in model.model.subgraphs if graph.name != "main"]
        graphs = selected_subgraphs(model.model, (lambda graphs: select) if select else None)
        chosen = [function_def_for(graph) for graph in graphs]
    if unknown := [name for name in select if name not in available]:
        problem = "never registers" if unknown[0] == "main" and not model.is_graph else "has no function"
        raise UsageError(f"{model.name} {problem} {unknown[0]!r}; it has {', '.join(available) or 'none'}")
    if shared := [name for name, count in Counter(f.signature.name for f in chosen).items() if count > 1]:
        raise ModelError(f"{model.name} has two functions named {shared[0]!r}")
    files = {file_name(function.signature.name): function for function in chosen}
    written = {} if write is None else {os.path.join(write, name): function for name, function in files.items()}
    require_separate(written, [source])
    for path, function in written.items():
        write_function_def(function, path)
    differences = {} if check is None else _folder_differences(files, check)
    texts = {function.signature.name: as_text(function) for function in chosen}
    return Functions(model.name, texts, available, list(written), differences, not differences)


def _folder_differences(files: dict[str, protos.FunctionDef], folder: FilePath) -> dict[str, list[str]]:
    extra = sorted({name for name in os.listdir(folder) if name.endswith(".pbtxt")} - files.keys())
    found = {name: file_differences(function, os.path.join(folder, name)) for name, function in files.items()}
    found |= {name: ["the file is extra: no selected function has its name"] for name in extra}
    return {os.path.join(folder, name): lines for name, lines in found.items() if lines}
