"""Time flexdelegate beside TensorFlow 2.19.1's Flex delegate, on models that it converts itself.

Run it with the Python that has flexdelegate. TensorFlow is installed under benchmarks/.work the first time (2 GB; it
needs Python 3.12 or older), unless --tensorflow names a Python that has tensorflow==2.19.1 and tf_keras.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import platform
import statistics
import subprocess
import sys
import sysconfig
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import report
from cases import CASES, Case
from worker import read_calls

HERE = Path(__file__).parent
WORK = HERE / ".work"
LOG = WORK / "stderr.log"
REQUIREMENTS = ("tensorflow==2.19.1", "tf_keras==2.19.0")
ROUNDS = 5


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
    sources = [HERE / "cases.py", *sorted((HERE.parent / "fixtures" / "definitions").glob("*.py"))]
    folder = WORK / f"models-{hashlib.sha256(b''.join(path.read_bytes() for path in sources)).hexdigest()[:8]}"
    folder.mkdir(exist_ok=True)
    if missing := [case.title for case in cases if not case.inputs_path(folder).exists()]:
        progress(f"converting the models of {len(missing)} cases")
        execute(tensorflow, HERE / "convert.py", folder, *missing)
    return folder


class Process:
    """A running worker.py."""

    def __init__(self, python: Path | str) -> None:
        with LOG.open("a") as log:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen([python, HERE / "worker.py"], text=True, **pipes)

    def ask(self, *request: Any) -> Any:
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            sys.exit(f"a worker failed at {request[:3]}; see {LOG}")
        return json.loads(answer)

    def close(self) -> None:
        self._process.communicate()


def sides_of(case: Case) -> list[str]:
    """The way of calling shows only in short calls, and set_tensor reaches one signature at one shape."""
    by_tensors = case.size in ("tiny", "small") and case.signature == "serving_default"
    return ["flex", "interpreter", "delegate", "lowered", *["flex+tensors", "interpreter+tensors"] * by_tensors]


def check(what: str, got: dict[str, Any], want: dict[str, Any]) -> None:
    for name, values in want.items():
        if np.shape(got[name]) != np.shape(values) or not np.allclose(got[name], values, rtol=1e-3, atol=1e-4):
            sys.exit(f"{what}: output {name} differs from the Flex delegate's")


class Race:
    def __init__(self, options: argparse.Namespace, tensorflow: Path, folder: Path) -> None:
        self.options, self.tensorflow, self.folder = options, tensorflow, folder

    def _open(self, process: Process, side: str, case: Case) -> bool:
        paths = case.model_path(self.folder), case.inputs_path(self.folder)
        return process.ask("open", side, *paths, case.signature, self.options.threads)

    def steady(self, case: Case, peer: Process, ours: Process) -> dict[str, float]:
        """For each side, the median over the rounds of the seconds that a call takes."""
        sides, first, warm = {}, {}, {}
        for side in sides_of(case):
            process = peer if side.startswith("flex") else ours
            if self._open(process, side, case):
                sides[side], first[side] = process, process.ask("last_results")
                check(f"{case.title}, {side}", first[side], first["flex"])
                process.ask("time", side, self.options.warmup)
                # Warming up may have specialized the model. Training has moved each side's weights by its own count.
                if case.signature != "train":
                    warm[side] = process.ask("last_results")
                    check(f"{case.title}, {side}, once warm", warm[side], warm["flex"])
        turn = self.options.seconds / ROUNDS
        rounds = [{side: process.ask("time", side, turn) for side, process in sides.items()} for _ in range(ROUNDS)]
        for process in (peer, ours):
            process.ask("clear")
        return {side: statistics.median(found[side] for found in rounds) for side in sides}

    def _cold(self, python: Path | str, side: str, case: Case) -> tuple[float, float]:
        start = time.perf_counter()
        with closing(Process(python)) as process:
            self._open(process, side, case)
            return time.perf_counter() - start, process.ask("peak")

    def _command(self, case: Case) -> float:
        program = Path(sysconfig.get_path("scripts")) / "flexdelegate"
        options = ["--signature", case.signature, "--threads", self.options.threads]
        for name, array in read_calls(case.inputs_path(self.folder))[0].items():
            np.save(WORK / f"{name}.npy", array)
            options += ["--input", f"{name}={WORK / name}.npy"]
        start = time.perf_counter()
        execute(program, "run", case.model_path(self.folder), *options)
        return time.perf_counter() - start

    def start(self, case: Case) -> report.Start:
        runs = [
            (
                *self._cold(self.tensorflow, "flex", case),
                *self._cold(sys.executable, "interpreter", case),
                self._command(case),
            )
            for _ in range(self.options.starts)
        ]
        return report.Start(*map(statistics.median, zip(*runs)))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensorflow", type=Path, metavar="PYTHON", help="a Python that has TensorFlow")
    parser.add_argument("-k", dest="word", default="", help="only the cases whose titles hold this word")
    parser.add_argument("--threads", type=int, default=1, help="num_threads for both sides (default: 1)")
    parser.add_argument("--warmup", type=float, default=1, help="seconds before each side is timed (default: 1)")
    parser.add_argument("--seconds", type=float, default=0.4, help="seconds that each side is timed (default: 0.4)")
    parser.add_argument("--starts", type=int, default=1, help="cold starts for each small case (default: 1)")
    parser.add_argument("--markdown", type=Path, metavar="PATH", help="write the tables here too")
    parser.add_argument("--chart", type=Path, metavar="PATH", help="write an SVG chart here")
    options = parser.parse_args()
    options.cases = [case for case in CASES if options.word.lower() in case.title.lower()]
    if not options.cases:
        parser.error(f"no case holds {options.word!r}; they are: {'; '.join(case.title for case in CASES)}")
    return options


def main() -> None:
    options = parse_arguments()
    WORK.mkdir(exist_ok=True)
    LOG.write_text("")
    tensorflow = options.tensorflow or install_tensorflow()
    race = Race(options, tensorflow, make_models(tensorflow, options.cases))
    timings, starts = {}, {}
    with closing(Process(tensorflow)) as peer, closing(Process(sys.executable)) as ours:
        for case in options.cases:
            progress(f"timing {case.title}")
            timings[case.title] = race.steady(case, peer, ours)
    for case in options.cases:
        if case.size == "small" and options.starts:
            progress(f"starting {case.title}")
            starts[case.title] = race.start(case)

    threads = f"{options.threads} thread{'s' * (options.threads > 1)}"
    caption = f"Times the speed of TensorFlow 2.19.1's Flex delegate, {threads}"
    machine = f"{platform.machine()}, {os.cpu_count()} CPUs, Python {platform.python_version()}"
    parts = [
        f"{caption}; ai-edge-litert {version('ai-edge-litert')}, {machine}.\n",
        report.steady_table(timings),
        "A lowered file is timed only if no Flex op remains in it.\n",
        *[report.start_table(starts)] * bool(starts),
    ]
    print(tables := "\n".join(parts), end="")
    if options.markdown:
        options.markdown.write_text(tables, encoding="utf-8")
    if options.chart:
        options.chart.write_text(report.chart(timings, caption), encoding="utf-8")


if __name__ == "__main__":
    main()
