"""Time flexdelegate beside TensorFlow 2.19.1's Flex delegate and ONNX Runtime, on models that it converts itself.

Run it with a Python that has flexdelegate and its `bench` extra.
"""

from __future__ import annotations

import argparse
import os
import platform
import statistics
import sys
import sysconfig
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import harness
import numpy as np
import report
from cases import CASES, RECURRENT, Case
from harness import WORK, Process, check, execute, progress
from side import read_calls

ROUNDS = 5


def sides_of(case: Case) -> list[str]:
    """The way of calling shows only in short calls, and set_tensor reaches one signature at one shape."""
    if case.has_twin:
        return ["flex", "onnx", "interpreter"]
    sides = ["flex", "interpreter", "delegate", "lowered"]
    if case.size in ("tiny", "small") and case.signature == "serving_default":
        sides += ["flex+tensors", "interpreter+tensors"]
    return sides


class Race:
    def __init__(self, options: argparse.Namespace, tensorflow: Path, folder: Path) -> None:
        self.options, self.tensorflow, self.folder = options, tensorflow, folder

    def _open(self, process: Process, side: str, case: Case) -> bool:
        return process.open(side, case, self.folder, self.options.threads)

    def steady(self, case: Case, peer: Process, ours: Process) -> dict[str, float]:
        """For each side, the median over the rounds of the seconds that a call takes."""
        sides, first, warm = {}, {}, {}
        ours.ask("lower", case.model_path(self.folder), case.signature)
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
    parser = harness.parser(__doc__)
    parser.add_argument("--warmup", type=float, default=1, help="seconds before each side is timed (default: 1)")
    parser.add_argument("--seconds", type=float, default=0.4, help="seconds that each side is timed (default: 0.4)")
    parser.add_argument("--starts", type=int, default=1, help="cold starts for each small case (default: 1)")
    parser.add_argument("--chart", type=Path, metavar="PATH", help="write an SVG chart here")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    cases, tensorflow, folder = harness.prepare(options, [*CASES, *RECURRENT])
    race = Race(options, tensorflow, folder)
    timings, twins, starts = {}, {}, {}
    with closing(Process(tensorflow)) as peer, closing(Process(sys.executable)) as ours:
        for case in cases:
            progress(f"timing {case.title}")
            (twins if case.has_twin else timings)[case.title] = race.steady(case, peer, ours)
    for case in cases:
        if case.size == "small" and options.starts:
            progress(f"starting {case.title}")
            starts[case.title] = race.start(case)

    threads = "1 thread" if options.threads == 1 else f"{options.threads} threads"
    caption = f"Times the speed of TensorFlow 2.19.1's Flex delegate, {threads}"
    machine = f"{platform.machine()}, {os.cpu_count()} CPUs, Python {platform.python_version()}"
    print(f"{caption}; ai-edge-litert {version('ai-edge-litert')}, {machine}.\n")
    if timings:
        print(report.steady_table(timings))
    if twins:
        print(report.twin_table(twins, f"ONNX Runtime {version('onnxruntime')}"))
    if starts:
        print(report.start_table(starts))
    if options.chart:
        options.chart.write_text(report.chart(timings, caption), encoding="utf-8")


if __name__ == "__main__":
    main()
