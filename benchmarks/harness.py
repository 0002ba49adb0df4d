"""What the benchmarks share: TensorFlow, the converted models, and a process for each side."""

from __future__ import annotations

import argparse
import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case

HERE = Path(__file__).parent
WORK = HERE / ".work"
LOG = WORK / "stderr.log"
REQUIREMENTS = ("tensorflow==2.19.1", "tf_keras==2.19.0")


def execute(*command: Any) -> None:
    with LOG.open("a") as log:
        if subprocess.run(list(map(str, command)), stdout=log, stderr=log).returncode:
            sys.exit(f"{' '.join(map(str, command[:4]))} failed; see {LOG}")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def install_tensorflow() -> Path:
    folder = WORK / "tensorflow"
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        progress(f"installing {' and '.join(REQUIREMENTS)} in {folder}")
        execute(sys.executable, "-m", "venv", folder)
        execute(python, "-m", "pip", "install", *REQUIREMENTS)
        done.touch()
    return python


def make_models(tensorflow: Path, cases: list[Case]) -> Path:
    """The folder that holds them. They are kept until a definition or a case changes."""
    sources = [
        HERE / "cases.py",
        HERE / "timed_models.py",
        *sorted((HERE.parent / "fixtures" / "definitions").glob("*.py")),
    ]
    folder = WORK / f"models-{hashlib.sha256(b''.join(path.read_bytes() for path in sources)).hexdigest()[:8]}"
    folder.mkdir(exist_ok=True)
    if missing := [case.title for case in cases if not case.inputs_path(folder).exists()]:
        progress(f"converting the models of {len(missing)} cases")
        execute(tensorflow, HERE / "convert.py", folder, *missing)
    return folder


class Process:
    """A running side.py."""

    def __init__(self, python: Path | str) -> None:
        with LOG.open("a") as log:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen([python, HERE / "side.py"], text=True, **pipes)

    def ask(self, *request: Any) -> Any:
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            sys.exit(f"a side failed at {request[:3]}; see {LOG}")
        return json.loads(answer)

    def close(self) -> None:
        self._process.communicate()

    def open(self, side: str, case: Case, folder: Path, threads: int) -> bool:
        return self.ask("open", side, case.model_path(folder), case.inputs_path(folder), case.signature, threads)


def check(what: str, got: dict[str, Any], want: dict[str, Any]) -> None:
    slack = 2e-2 if "int8" in what else 1e-4  # A last bit can move an activation by a whole step.
    for name, values in want.items():
        if np.shape(got[name]) != np.shape(values) or not np.allclose(got[name], values, rtol=1e-3, atol=slack):
            sys.exit(f"{what}: output {name} differs from the Flex delegate's")


def parser(description: str) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    found.add_argument(
        "--tensorflow",
        type=Path,
        metavar="PYTHON",
        help=f"a Python that has {' and '.join(REQUIREMENTS)}; by default they are installed under benchmarks/.work, "
        "which takes 2 GB and Python 3.12 or older",
    )
    found.add_argument("-k", dest="word", default="", help="only the cases whose titles hold this word")
    found.add_argument("--threads", type=int, default=1, help="num_threads for every side (default: 1)")
    return found


def prepare(options: argparse.Namespace, cases: list[Case]) -> tuple[list[Case], Path, Path]:
    """The cases that were asked for, TensorFlow's Python, and the folder with their models."""
    if not (chosen := [case for case in cases if options.word.lower() in case.title.lower()]):
        sys.exit(f"no case holds {options.word!r}; they are: {'; '.join(case.title for case in cases)}")
    WORK.mkdir(exist_ok=True)
    LOG.write_text("")
    tensorflow = options.tensorflow or install_tensorflow()
    return chosen, tensorflow, make_models(tensorflow, chosen)
