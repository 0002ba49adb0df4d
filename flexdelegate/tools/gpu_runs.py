"""Running a lowered model on LiteRT's GPU accelerator, in another process, since drivers can crash."""

from __future__ import annotations

import re
from collections.abc import Sequence

from flexdelegate.errors import Error
from flexdelegate.lowering.files.lower import lower
from flexdelegate.tools.hosts import run_apart
from flexdelegate.tools.models import Arrays, Recorded, TfliteFile, positional_signature
from subgraphs import Model

_SIGNATURE = "main"


class GpuError(Error, RuntimeError):
    """The model did not run wholly on a GPU."""


class GpuModel:
    """One signature, lowered for the shapes of these inputs."""

    def __init__(self, model: TfliteFile, signature: str, inputs: Arrays) -> None:
        content, self._signature = model.content, signature or _SIGNATURE
        if not signature:
            named = Model.read(content)
            named.signatures[_SIGNATURE] = positional_signature(named.subgraphs[0])
            content = named.to_bytes()
        shapes = {name: x.shape for name, x in inputs.items()}
        lowered = lower(content, target="gpu", shapes=shapes, signatures=[self._signature])
        if reasons := {left.op: left.reason for left in lowered.remaining}:
            raise GpuError(f"Flex ops remain: {'; '.join(f'{op} ({reason})' for op, reason in reasons.items())}")
        self._loops = [op for op in ("WHILE", "IF") if op in lowered.after]
        self._model = TfliteFile(lowered.content)
        self.adapter = "unknown"

    def run(self, calls: Sequence[Arrays], float16: bool) -> list[Arrays]:
        named = [Recorded(self._signature, inputs, {}) for inputs in calls]
        notes = run_apart("gpu", self._model, named, options={"float16": float16})
        log = notes["log"]
        if adapter := re.search(r"Selected adapter: (.*?), arch=", log):
            self.adapter = adapter[1]
        if re.search("No adapters found|Failed to initialize WebGPU|GPU accelerator could not be loaded", log):
            raise GpuError("no GPU was found")
        refused = re.search(r"not supported by GPU delegate:\n(.*?)\n(?:\d+|No) operations", log, re.DOTALL)
        if refused or notes.get("is_fully_accelerated") is False:
            detail = "; ".join(refused[1].splitlines()) if refused else _logged_error(log) or "LiteRT gave no reason"
            raise GpuError(f"part of the model fell back to the CPU: {detail}")
        if "error" in notes and self._loops:
            raise GpuError(
                f"the GPU accelerator refused it: even for fixed shapes it needs {' and '.join(self._loops)}"
            )
        if "error" in notes:
            raise GpuError(f"the GPU accelerator failed: {_logged_error(log) or notes['error']}")
        return notes["outcomes"]


def _logged_error(log: str) -> str | None:
    """LiteRT's exceptions hold only places in its source. The cause is in its log."""
    found = re.search(r"^(?:E\d{4} [^\]]*\]|ERROR:(?: \[[^\]]*\])?) (\w.*)", log, re.MULTILINE)
    return found[1] if found else None
