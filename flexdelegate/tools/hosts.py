"""Where a model runs: in this process, or in a `worker` whose crash this one survives."""

from __future__ import annotations

import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from flexdelegate import bugs, limits
from flexdelegate.delegate.custom_ops import served_ops
from flexdelegate.errors import Error, ModelError, UsageError
from flexdelegate.kernels import registry
from flexdelegate.kernels.values import from_user
from flexdelegate.models.sources import source_name
from flexdelegate.ops.text import TEXT_CUSTOM_OPS, TEXT_OPS
from flexdelegate.tools import one_line, worker
from flexdelegate.tools.models import Arrays, GraphFile, ModelFile, Recorded, Runtime, TfliteFile
from flexdelegate.tools.worker import Job

RUN_ERRORS = (Error, RuntimeError, ValueError)
"""The stock runtimes raise the last two."""

Outcome = Arrays | Exception
"""A call's outputs, or its error."""


class WorkerError(Error, RuntimeError):
    """A model failed in another process."""


class CrashError(WorkerError):
    """A model ended the process that ran it."""


class Host:
    """Runs models in this process. Each list of calls gets a fresh interpreter, whose state they share."""

    def outcomes(
        self, model: ModelFile, runtime: Runtime, calls: Sequence[Recorded], keeps_going: bool = False
    ) -> list[Outcome]:
        """They end at the first error, unless it `keeps_going`. A model that does not load raises."""
        notes = self.perform("flexdelegate", model, calls, options=runtime.options(), keeps_going=keeps_going)
        if isinstance(error := notes.get("error"), ModelError):
            raise ModelError(str(error).replace(source_name(b""), model.name).replace(model.path or "\0", model.name))
        if error is not None:
            raise error
        for outcome in notes["outcomes"]:
            if isinstance(outcome, Exception) and not isinstance(outcome, RUN_ERRORS):
                raise outcome  # A bug of ours is no verdict on the model.
        return notes["outcomes"]

    def results(self, model: ModelFile, runtime: Runtime, calls: Sequence[Recorded]) -> list[Arrays]:
        return succeeded(self.outcomes(model, runtime, calls))

    def perform(self, way: str, model: ModelFile, calls: Sequence[Recorded], **job: Any) -> Job:
        """The notes of `worker.perform`."""
        job |= {
            "way": way,
            "source": model.source,
            "is_graph": model.is_graph,
            "outputs": {key: [spec.name for spec in face.outputs] for key, face in model.signatures.items()},
            "calls": [(call.signature, model.feeds(call.signature, call.inputs)) for call in calls],
        }
        notes = self._notes(model, job)
        notes["outcomes"] = [
            outcome if isinstance(outcome, Exception) else {name: from_user(x) for name, x in outcome.items()}
            for outcome in notes["outcomes"]
        ]
        return notes

    def _notes(self, model: ModelFile, job: Job) -> Job:
        return worker.perform(job)


class Worker(Host):
    """Runs models in another process, which starts on first use and again after a crash. Use it in a `with`."""

    def __init__(self, python: str | None = None, log: IO[bytes] | None = None) -> None:
        """`log` is a file for all that the process prints, in place of standard error."""
        self._python, self._log = python or sys.executable, log
        self._process: Any = None

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *error: object) -> None:
        if self._process:
            self._process.kill()
            self._reap()

    def outcomes(
        self, model: ModelFile, runtime: Runtime, calls: Sequence[Recorded], keeps_going: bool = False
    ) -> list[Outcome]:
        """A kernel or rule that this program registered exists only here, so a model that needs one runs here."""
        if model.needs_this_process(runtime) or _has_users_custom_op(model):
            return Host().outcomes(model, runtime, calls, keeps_going)
        return super().outcomes(model, runtime, calls, keeps_going)

    def _notes(self, model: ModelFile, job: Job) -> Job:
        job["calls"] = [(key, worker.packed(inputs)) for key, inputs in job["calls"]]
        bounds = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
        job["settings"] = {"path": list(map(str, sys.path)), "strict": bugs.strict, "limits": bounds}
        process = self._process or self._start()
        try:
            pickle.dump(job, process.stdin, protocol=4)
            process.stdin.flush()
            notes = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise CrashError(f"{model.name} crashed the runtime: its process {self._reap()}") from None
        notes["outcomes"] = [x if isinstance(x, Exception) else worker.unpacked(x) for x in notes["outcomes"]]
        return notes

    def _start(self) -> Any:
        command = [self._python, worker.__file__]
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError as error:
            raise UsageError(f"cannot start the Python {self._python}: {error.strerror}") from None
        if not any(line.endswith(worker.READY) for line in self._process.stdout):  # A launcher may print first.
            raise UsageError(f"cannot start the Python {self._python}: it {self._reap()}")
        return self._process

    def _reap(self) -> str:
        """How the process ended."""
        process, self._process = self._process, None
        with suppress(OSError):
            process.stdin.close()
        process.stdout.close()
        status = process.wait()
        if status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"ended with status {status:#x}" if status > 255 else f"ended with status {status}"


def succeeded(outcomes: Sequence[Outcome]) -> list[Arrays]:
    results = []
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
        results.append(outcome)
    return results


def run_apart(way: str, model: ModelFile, calls: Sequence[Recorded], python: str | None = None, **job: Any) -> Job:
    """One job in a fresh process. All that it printed is under `log`, and any failure is text under `error`."""
    with tempfile.TemporaryFile() as file:
        try:
            with Worker(python, file) as host:
                notes = host.perform(way, model, calls, **job)
        except CrashError as error:
            notes = {"error": error, "outcomes": []}
        file.seek(0)
        notes["log"] = file.read().decode(errors="replace")
    failures = [x for x in [notes.get("error"), *notes["outcomes"]] if isinstance(x, Exception)]
    if failures:
        notes["error"] = one_line(failures[0])
        if isinstance(failures[0], CrashError) and notes["log"].strip():
            notes["error"] += f": {notes['log'].strip()[-300:]}"
    return notes


def _needs_text(model: ModelFile) -> bool:
    if isinstance(model, GraphFile):
        functions = model.graph.library.function
        return any(
            node.op in TEXT_OPS for nodes in (model.graph.node, *(f.node_def for f in functions)) for node in nodes
        )
    assert isinstance(model, TfliteFile)
    names = {op.name for graph in model.model.subgraphs for op in graph.ops}
    return any(name in TEXT_CUSTOM_OPS or name.removeprefix("Flex") in TEXT_OPS for name in names)


def _has_users_custom_op(model: ModelFile) -> bool:
    return isinstance(model, TfliteFile) and any(registry.is_overridden(op.name) for op in served_ops(model.model))


def run_tensorflow(python: str, model: ModelFile, calls: Sequence[Recorded], threads: int, **job: Any) -> Job:
    """TensorFlow puts no bounds on the files that a model touches, so run the same calls on our kernels first."""
    needs_text = _needs_text(model)
    notes = run_apart(
        "tensorflow", model, calls, python, options={"num_threads": threads}, needs_text=needs_text, **job
    )
    if "error" in notes:
        problem = "fails on" if "version" in notes else "does not start for"
        text = ", and the model also needs tensorflow-text 2.19.0" if needs_text else ""
        raise WorkerError(
            f"TensorFlow in {python} {problem} {model.name}: {notes['error']} "
            f"(tensorflow 2.19.1 is the last release with the Flex delegate{text})"
        )
    return notes
