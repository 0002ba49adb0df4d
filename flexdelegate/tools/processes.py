"""Starting `worker` and reading its reply."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flexdelegate.errors import Error, UsageError
from flexdelegate.kernels.values import from_user
from flexdelegate.tools import worker
from flexdelegate.tools.models import Arrays, ModelFile


class WorkerError(Error, RuntimeError):
    """A model failed in another process."""


def run_worker(
    backend: str, model: ModelFile, signature: str, calls: Sequence[Arrays], python: str | None = None, **job: Any
) -> dict[str, Any]:
    """The worker's notes, with all that it printed as `log`. A failure, even a crash, is under `error`."""
    job |= {
        "backend": backend,
        "path": sys.path,
        "content": model.content,
        "is_graph": model.is_graph,
        "signature": signature,
        "outputs": [spec.name for spec in model.signatures[signature].outputs],
        "calls": [worker.packed(model.feeds(signature, inputs)) for inputs in calls],
    }
    with tempfile.TemporaryDirectory(prefix="flexdelegate-") as folder:
        request, reply = Path(folder, "job"), Path(folder, "reply")
        request.write_bytes(pickle.dumps(job, protocol=4))
        command = [python or sys.executable, worker.__file__, str(request), str(reply)]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        except OSError as error:
            raise UsageError(f"cannot start the Python {command[0]}: {error.strerror}") from None
        log = done.stdout.decode(errors="replace")
        crash = {"error": f"its process ended with status {done.returncode}: {log.strip()[-300:]}"}
        notes: dict[str, Any] = pickle.loads(reply.read_bytes()) if reply.exists() else crash
    results = [{name: from_user(x) for name, x in worker.unpacked(r).items()} for r in notes.get("results", ())]
    return notes | {"log": log, "results": results}


def run_tensorflow(
    python: str, model: ModelFile, signature: str, calls: Sequence[Arrays], threads: int, **job: Any
) -> dict[str, Any]:
    """TensorFlow puts no bounds on the files that a model touches, so run the same calls on our kernels first."""
    notes = run_worker("tensorflow", model, signature, calls, python, options={"threads": threads}, **job)
    if "error" in notes:
        problem = "fails on" if "version" in notes else "does not start for"
        raise WorkerError(
            f"TensorFlow in {python} {problem} {model.name}: {notes['error']} "
            "(tensorflow 2.19.1 is the last release with the Flex delegate)"
        )
    return notes
