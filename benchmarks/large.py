"""Models and batches of real size: private memory and the slowest calls, beside Flex and the stock runtime.

Nothing is warmed up, so the times include every stall after the first call. It needs Linux.
"""

from __future__ import annotations

import sys
import time
from contextlib import closing

import harness
import report
from cases import LARGE
from harness import Process

IMPORTS = {"flex": "tensorflow", "lowered": "ai_edge_litert.interpreter", "interpreter": "ai_edge_litert.interpreter"}


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    cases, tensorflow, folder = harness.prepare(options, list(LARGE))
    runs, results = {}, {}
    for case in cases:
        with closing(Process(sys.executable)) as process:
            process.ask("lower", case.model_path(folder), case.signature)
        for side, module in IMPORTS.items():
            harness.progress(f"timing {case.title}, {side}")
            with closing(Process(tensorflow if side == "flex" else sys.executable)) as process:
                before, start = process.ask("private", module), time.perf_counter()
                process.open(side, case, folder, options.threads)
                first = time.perf_counter() - start
                seconds = process.ask("time_each", side, LARGE[case])
                runs[case.title, side] = report.Run(process.ask("private") - before, first, seconds)
                results[side] = process.ask("last_results")
                harness.check(f"{case.title}, {side}", results[side], results["flex"])
    print(report.large_table(runs))


if __name__ == "__main__":
    main()
